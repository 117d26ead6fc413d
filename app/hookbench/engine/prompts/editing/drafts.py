"""Drafts: unsaved edits, stored in the data directory so that they survive a crash."""

import hashlib
import json
import threading
from contextlib import suppress
from pathlib import Path

from hookbench.engine.errors import FileError
from hookbench.engine.prompts.editing.buffers import FileBuffer, FunctionBuffer
from hookbench.engine.prompts.loader import FunctionFiles
from hookbench.engine.utils.files import PRIVATE_FILE_MODE, TextFile, write_bytes
from hookbench.engine.utils.json_values import JsonObject, load_json


class DraftStore:
    """The drafts of all functions. Each includes its base text, so conflicts survive a restart.

    `update_draft` and `discard_draft` change only memory. `flush` writes, and is thread-safe.
    """

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self.buffers: dict[Path, FunctionBuffer] = {}
        """The drafts by `function_path`."""
        self._persisted: dict[Path, FunctionBuffer] = {}
        self._write_lock = threading.Lock()

    def load_drafts(self) -> list[FileError]:
        """Load the stored drafts. Return an error for each unreadable file, which is left as is."""
        errors = []
        for path in sorted(self._directory.glob("*.json")):
            try:
                draft = _decode_draft(path.read_bytes())
            except (OSError, ValueError, LookupError, TypeError) as error:
                errors.append(FileError(path, f"cannot be read as a draft ({error!r})"))
            else:
                self.buffers[draft.files.function_path] = draft
                self._persisted[draft.files.function_path] = draft
        return errors

    def update_draft(self, function: FunctionBuffer) -> None:
        if function.is_modified:
            self.buffers[function.files.function_path] = function
        else:
            self.discard_draft(function.files)

    def discard_draft(self, files: FunctionFiles) -> None:
        self.buffers.pop(files.function_path, None)

    def flush(self) -> None:
        with self._write_lock:
            buffers = self.buffers.copy()
            for function_path, draft in buffers.items():
                if draft != self._persisted.get(function_path):
                    write_bytes(
                        self._get_draft_path(function_path), _encode_draft(draft), PRIVATE_FILE_MODE
                    )
                    self._persisted[function_path] = draft
            for function_path in self._persisted.keys() - buffers.keys():
                with suppress(OSError):
                    self._get_draft_path(function_path).unlink()
                del self._persisted[function_path]

    def _get_draft_path(self, function_path: Path) -> Path:
        return self._directory / f"{hashlib.sha256(bytes(function_path)).hexdigest()[:16]}.json"


# The keys below are a released format. They are spelled out so that no rename can change them.


def _encode_draft(draft: FunctionBuffer) -> bytes:
    parts = [_encode_buffer(part) for part in draft.buffers]
    return json.dumps({"plugin": draft.files.plugin, "parts": parts}).encode()


def _encode_buffer(part: FileBuffer) -> JsonObject:
    saved = part.saved
    return {
        "path": str(part.path),
        "saved": saved and {"text": saved.text, "encoding": saved.encoding, "bom": saved.bom},
        "text": part.text,
        "fault": part.read_error,
    }


def _decode_draft(data: bytes) -> FunctionBuffer:
    fields = load_json(data)
    parts = tuple(map(_decode_buffer, fields["parts"]))
    config = parts[1].path if len(parts) > 1 else None
    return FunctionBuffer(FunctionFiles(fields["plugin"], parts[0].path, config), parts)


def _decode_buffer(fields: JsonObject) -> FileBuffer:
    saved = fields["saved"]
    saved_file = saved and TextFile(saved["text"], saved["encoding"], saved["bom"])
    return FileBuffer(Path(fields["path"]), saved_file, fields["text"], fields["fault"])
