"""The files in which the window keeps a conversation's unsent message. This module uses no Qt."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hookbench.engine.errors import FileError
from hookbench.engine.utils.files import PRIVATE_FILE_MODE, write_bytes

DRAFT_GROUP = "drafts"
"""The section of `window.ini` that maps a conversation id to the text of its draft."""

_LOCK_ATTEMPTS = 20
_LOCK_RETRY_SECONDS = 0.01


def get_ui_state_path(data_directory: Path) -> Path:
    return data_directory / "window.ini"


def get_attachments_directory(data_directory: Path) -> Path:
    return data_directory / "attached"


def get_attachments_path(data_directory: Path, key: str) -> Path:
    """Return the file that stores the attachments of the draft `key`, one JSON object per line."""
    return get_attachments_directory(data_directory) / f"{key}.jsonl"


def delete_draft(data_directory: Path, conversation_id: str) -> None:
    """Delete the text and the attachments of the conversation's draft, if it has one."""
    path = get_ui_state_path(data_directory)
    try:
        get_attachments_path(data_directory, conversation_id).unlink(missing_ok=True)
        if path.exists() and conversation_id.encode() in path.read_bytes():
            with _lock_settings_file(path):
                content = _remove_draft_key(path.read_bytes(), conversation_id)
                write_bytes(path, content, PRIVATE_FILE_MODE)
    except OSError as error:
        reason = f"cannot delete the draft of {conversation_id}: {error.strerror}"
        raise FileError(Path(error.filename or path), reason) from error


def _remove_draft_key(content: bytes, conversation_id: str) -> bytes:
    """`QSettings` writes each key on one line, and `configparser` would not preserve the others."""
    key_line = re.compile(b"^%b=.*\n?" % re.escape(conversation_id.encode()), re.MULTILINE)
    return b"".join(
        key_line.sub(b"", section) if section.startswith(f"[{DRAFT_GROUP}]".encode()) else section
        for section in re.split(rb"^(?=\[)", content, flags=re.MULTILINE)
    )


@contextmanager
def _lock_settings_file(path: Path) -> Iterator[None]:
    """Hold the lock file that `QSettings` holds while it writes. Take over a stale lock."""
    lock_path = path.with_name(f"{path.name}.lock")
    for _ in range(_LOCK_ATTEMPTS):
        try:
            lock_path.touch(PRIVATE_FILE_MODE, exist_ok=False)
            break
        except FileExistsError:
            time.sleep(_LOCK_RETRY_SECONDS)
    try:
        yield
    finally:
        lock_path.unlink(missing_ok=True)
