"""The layout and message drafts, in a file that several windows may share."""

import json
import logging
from contextlib import suppress
from pathlib import Path

from PySide6.QtCore import QSettings, Signal

from hookbench.engine.journal.drafts import DRAFT_GROUP
from hookbench.engine.utils.files import PRIVATE_FILE_MODE, quarantine_file

_DRAFT_KEY_PREFIX = f"{DRAFT_GROUP}/"
_log = logging.getLogger(__name__)


class UiState(QSettings):
    """A window replaces only the texts that it loaded or saved, so it never erases another's draft.

    Each key maps to a list of texts. Only a draft can have several, one for each window.
    """

    failed = Signal(str)

    def __init__(self, path: Path) -> None:
        if _is_corrupt(path):
            _log.warning("%s is corrupt, and was renamed to %s.", path, quarantine_file(path))
        with suppress(OSError):  # `_write_file` reports the error.
            path.touch(PRIVATE_FILE_MODE)
        super().__init__(str(path), QSettings.Format.IniFormat)
        self._known_texts: dict[str, list[str]] = {}
        self._has_reported_error = False

    def load_text(self, key: str) -> str:
        self._known_texts[key] = self._read_texts(key)
        return "\n\n".join(self._known_texts[key])

    def list_draft_keys(self) -> list[str]:
        keys = (key for key in self.allKeys() if key.startswith(_DRAFT_KEY_PREFIX))
        return [key.removeprefix(_DRAFT_KEY_PREFIX) for key in keys]

    def save_text(self, key: str, text: str) -> None:
        """Replace what this window last loaded or saved under `key`. An empty `text` removes it."""
        known_texts = self._known_texts.get(key)
        new_texts = [text] if text else []
        if known_texts == new_texts:
            return
        self._known_texts[key] = new_texts
        foreign_texts = []
        if known_texts is not None and key.startswith(_DRAFT_KEY_PREFIX):
            self.sync()
            foreign_texts = [
                stored for stored in self._read_texts(key) if stored not in (*known_texts, text)
            ]
        if texts := foreign_texts + new_texts:
            self.setValue(key, json.dumps(texts))
        else:
            self.remove(key)
        self._write_file()

    def _read_texts(self, key: str) -> list[str]:
        try:
            return list(map(str, json.loads(str(self.value(key, "[]")))))
        except ValueError, TypeError:
            return []

    def _write_file(self) -> None:
        self.sync()
        if self.status() is QSettings.Status.AccessError and not self._has_reported_error:
            self._has_reported_error = True
            self.failed.emit(f"Drafts cannot be saved to {self.fileName()}. Is the disk full?")


def _is_corrupt(path: Path) -> bool:
    settings = QSettings(str(path), QSettings.Format.IniFormat)
    settings.allKeys()  # QSettings parses the sections lazily.
    return settings.status() is QSettings.Status.FormatError
