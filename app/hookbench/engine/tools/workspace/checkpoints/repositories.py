"""Detects that a git directory changed. Checkpoints do not cover it, and an undo must say so."""

import os
import stat
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress

from hookbench.engine.tools.workspace.checkpoints.directories import join_path
from hookbench.engine.tools.workspace.checkpoints.limits import GIT_DIRECTORY_NAME

# The index is left out, because `git status` rewrites it.
_DEPTH_BY_NAME = frozendict({"HEAD": 0, "config": 0, "packed-refs": 0, "refs": 16, "objects": 1})


def compute_repository_signature(root: os.PathLike[str], directory: str) -> int:
    """Return a checksum of the `lstat` results of the refs and object directories."""
    git_directory = f"{os.fspath(root)}/{directory}/{GIT_DIRECTORY_NAME}"
    entries = [
        entry
        for name, depth in _DEPTH_BY_NAME.items()
        for entry in _iter_entries(f"{git_directory}/{name}", depth)
    ]
    return zlib.crc32(ascii([os.path.lexists(git_directory), *sorted(entries)]).encode())


def list_changed_repositories(before: Mapping[str, int], after: Mapping[str, int]) -> list[str]:
    """The arguments map each directory that contains a `.git` to its signature."""
    changed = (d for d in before.keys() | after.keys() if before.get(d) != after.get(d))
    return sorted(join_path(directory, GIT_DIRECTORY_NAME) for directory in changed)


def _iter_entries(path: str, depth: int) -> Iterator[tuple[str, int, int]]:
    with suppress(OSError):
        result = os.lstat(path)
        if not (depth and stat.S_ISDIR(result.st_mode)):
            yield path, result.st_size, result.st_mtime_ns
            return
        for name in os.listdir(path):  # noqa: PTH208
            yield from _iter_entries(f"{path}/{name}", depth - 1)
