"""The path restrictions of the file tools, which apply under any policy."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from hookbench.engine.errors import FileError, ToolError

_GIT_CODE_NAMES = ("hooks", "config")


def resolve_real_path(path: Path) -> Path:
    """Resolve symbolic links in `path`, without raising for a link cycle."""
    return Path(os.path.realpath(path))


@dataclass(frozen=True, slots=True)
class PathAccess:
    """Allows paths below `root`, except hidden ones. All of its paths are resolved."""

    root: Path
    hidden_paths: tuple[Path, ...]
    read_only_paths: tuple[Path, ...]

    def with_read_only_paths(self, paths: Iterable[Path]) -> Self:
        return replace(
            self, read_only_paths=(*self.read_only_paths, *map(resolve_real_path, paths))
        )

    def resolve_path(self, path: str, *, for_writing: bool = False) -> Path:
        """Resolve `path` against `root`, or raise `ToolError` if access is not allowed."""
        if "\0" in path:
            raise ToolError(f"path must not contain a NUL character, got {path!r}.")
        # On Windows, merely resolving a network path authenticates to its host.
        if Path(path).drive.casefold() not in ("", self.root.drive.casefold()):
            raise ToolError(f"{path} is outside the workspace.")
        target = resolve_real_path(self.root / path)
        # At a link cycle, `realpath` stops and leaves the remaining links unresolved.
        if (
            target != resolve_real_path(target)
            or not target.is_relative_to(self.root)
            or path.startswith("~/")
        ):
            raise ToolError(f"{path} is outside the workspace.")
        if self.is_hidden(target):
            raise ToolError(f"{path} is hidden from tools, like Hookbench's own data.")
        if for_writing and _is_within(target, self.read_only_paths):
            raise ToolError(f"{path} is read-only for tools, like any policy or trusted code.")
        if for_writing and self._is_git_metadata(self.root / path, target):
            raise ToolError(
                f"{path} is part of a git directory, whose hooks and configuration run commands. "
                "File tools cannot write there."
            )
        return target

    def get_relative_name(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()

    def is_hidden(self, path: Path) -> bool:
        return _is_within(path, self.hidden_paths)

    def _is_git_metadata(self, given: Path, target: Path) -> bool:
        """A git directory can have any name, and its hooks or configuration can be links."""
        for path in (Path(os.path.normpath(given)), target):
            parts = path.relative_to(self.root).parts if path.is_relative_to(self.root) else ()
            if ".git" in map(str.casefold, parts):
                return True
        directories = [parent for parent in target.parents if parent.is_relative_to(self.root)]
        link_targets = [resolve_real_path(self.root / ".git" / name) for name in _GIT_CODE_NAMES]
        return any(map(_is_git_directory, directories)) or _is_within(target, link_targets)


@contextmanager
def translate_file_errors(path: str) -> Iterator[None]:
    """Raise file errors as `ToolError`, with `path` as the model wrote it."""
    try:
        yield
    except FileError as error:
        raise ToolError(f"{path}: {error.reason}.") from error
    except OSError as error:
        raise ToolError(f"{path}: {error.strerror}.") from error


def _is_git_directory(directory: Path) -> bool:
    return all(os.path.lexists(directory / name) for name in ("HEAD", "objects", "refs"))


def _is_within(path: Path, ancestors: Iterable[Path]) -> bool:
    """Compare by device and inode, because a file system may be case-insensitive."""
    file_ids = {_get_file_id(part) for part in (path, *path.parents)}
    return any(_get_file_id(ancestor) in file_ids for ancestor in ancestors)


def _get_file_id(path: Path) -> object:
    try:
        stat_result = path.stat()
    except OSError:
        return str(path).casefold()
    return stat_result.st_dev, stat_result.st_ino
