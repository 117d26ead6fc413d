"""The files that a call may expose, by whatever route, under the policy's rules on `files.read`."""

from collections.abc import Hashable
from pathlib import Path
from typing import Protocol


class ReadFilter(Protocol):
    """Every path is absolute. A method that runs interceptors must be called in a worker thread."""

    @property
    def cache_key(self) -> Hashable:
        """Equal keys give equal results of `is_readable`, for a path that involves no link."""

    def is_readable(self, path: Path) -> bool:
        """Return whether the rules on paths permit the file, as named and as resolved."""

    def is_content_readable(self, path: Path, text: str) -> bool:
        """Like `is_readable`, but also apply rules on content and Python interceptors."""

    def is_directory_withheld(self, path: Path) -> bool:
        """Return true only if no file at any depth in the directory can be readable."""

    def find_intercepted_files(self, root: Path) -> list[Path]:
        """Return the files near `root` that Python interceptors withhold."""

    @property
    def warning(self) -> str:
        """The parts of the policy that cannot be decided by path for a whole tree, if any."""


class _AllowAllReads:
    cache_key = None
    warning = ""

    def is_readable(self, path: Path) -> bool:
        return True

    def is_content_readable(self, path: Path, text: str) -> bool:
        return True

    def is_directory_withheld(self, path: Path) -> bool:
        return False

    def find_intercepted_files(self, root: Path) -> list[Path]:
        return []


ALLOW_ALL_READS: ReadFilter = _AllowAllReads()
