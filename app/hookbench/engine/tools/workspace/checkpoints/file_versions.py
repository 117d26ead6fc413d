"""The stored form of `WorkspaceState.file_versions`."""

import json
import os
import threading
from collections.abc import Iterator, MutableMapping
from contextlib import suppress
from pathlib import Path
from typing import override

from hookbench.engine.utils.files import PRIVATE_FILE_MODE


class StoredFileVersions(MutableMapping[str, str]):
    """A mapping that is stored as an append-only log of `[path, version or null]` lines.

    It is separate from the checkpoint store, so that a read never waits for that store's lock. A
    line that is lost makes the model read the file again.
    """

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._path: Path | None = None
        self._versions: dict[str, str] | None = None
        self._lock = threading.Lock()

    def select_conversation(self, conversation_id: str) -> None:
        """Call this after locking the conversation, since another process may have continued it."""
        self._path, self._versions = get_versions_path(self._directory, conversation_id), None

    @override
    def __getitem__(self, path: str) -> str:
        return self._load_versions()[path]

    @override
    def __setitem__(self, path: str, version: str) -> None:
        if self.get(path) != version:
            self._load_versions()[path] = version
            self._append_line(path, version)

    @override
    def __delitem__(self, path: str) -> None:
        del self._load_versions()[path]
        self._append_line(path, None)

    @override
    def __iter__(self) -> Iterator[str]:
        return iter(self._load_versions())

    @override
    def __len__(self) -> int:
        return len(self._load_versions())

    def _load_versions(self) -> dict[str, str]:
        with self._lock:
            if self._versions is None:
                entries = {}
                with suppress(OSError):
                    for line in self._path.read_bytes().splitlines() if self._path else ():
                        with suppress(ValueError, TypeError):  # A crash can truncate a line.
                            path, entries[path] = json.loads(line)
                self._versions = {path: v for path, v in entries.items() if v is not None}
            return self._versions

    def _append_line(self, path: str, version: str | None) -> None:
        if not self._path:
            return
        with suppress(OSError):
            self._directory.mkdir(mode=0o700, exist_ok=True)
            flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT
            with os.fdopen(os.open(self._path, flags, PRIVATE_FILE_MODE), "wb") as file:
                file.write(f"\n{json.dumps([path, version])}".encode())


def get_versions_path(directory: Path, conversation_id: str) -> Path:
    return directory / f"{conversation_id}.jsonl"
