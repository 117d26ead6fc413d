"""Temporary mount points for the protected paths that a git directory lacks."""

import os
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


class Placeholders:
    """Counts the users of each: deleting a mount point unmounts it in every other sandbox."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._user_counts = Counter[Path]()

    @contextmanager
    def hold_path(self, path: Path, *, is_directory: bool) -> Iterator[None]:
        """If `path` is missing, create it empty for the duration of the block."""
        with self._lock:
            if not os.path.lexists(path):
                with suppress(OSError):
                    path.mkdir() if is_directory else path.touch(exist_ok=False)
                    self._user_counts[path] += 1
            elif path in self._user_counts:
                self._user_counts[path] += 1
            is_held = path in self._user_counts
        try:
            yield
        finally:
            if is_held:
                self._release_path(path)

    def _release_path(self, path: Path) -> None:
        with self._lock, suppress(OSError):
            self._user_counts -= Counter([path])
            if path in self._user_counts:
                return
            if path.is_dir():
                path.rmdir()
            elif not path.stat().st_size:
                path.unlink()
