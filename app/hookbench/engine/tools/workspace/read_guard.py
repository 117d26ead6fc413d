"""Which files the tools must not reveal without a permitted `files.read`, under any name."""

import os
from collections import defaultdict
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from hookbench.engine.tools.read_filter import ReadFilter
from hookbench.engine.tools.workspace.path_access import PathAccess
from hookbench.engine.utils.secret_files import is_secret_file


class ReadGuard:
    """For one call, in a worker thread."""

    def __init__(self, access: PathAccess, read_filter: ReadFilter) -> None:
        self._access = access
        self._read_filter = read_filter

    def is_name_protected(self, *paths: Path) -> bool:
        """Return whether one of `paths` is a secret file, or is rejected by the read filter."""
        return any(
            is_secret_file(path) or not self._read_filter.is_readable(path) for path in {*paths}
        )

    def has_protected_link(self, target: Path, status: os.stat_result) -> bool:
        """Return whether another hard link of `target` in the workspace is protected or hidden."""
        if status.st_nlink == 1:
            return False
        for name in self._paths_by_inode.get(status.st_ino, ()):
            with suppress(OSError):
                if (
                    (path := Path(name)) != target
                    and os.path.samestat(status, path.lstat())
                    and (self.is_name_protected(path) or self._access.is_hidden(path))
                ):
                    return True
        return False

    @cached_property
    def _paths_by_inode(self) -> dict[int, list[str]]:
        paths = defaultdict(list)
        directories = [os.fspath(self._access.root)]
        while directories:
            with suppress(OSError), os.scandir(directories.pop()) as entries:
                for entry in entries:
                    if entry.is_dir(follow_symlinks=False):
                        directories.append(entry.path)
                    else:
                        paths[entry.inode()].append(entry.path)
        return paths
