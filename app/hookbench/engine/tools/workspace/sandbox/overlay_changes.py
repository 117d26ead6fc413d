"""Compares an overlay's upper directory with the workspace."""

# Strings are much faster than paths on large trees.
# ruff: noqa: PTH101, PTH115, PTH208

import os
import stat
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import BinaryIO

from hookbench.engine.tools.workspace.sandbox.write_report import FileStat

_OVERLAY_ATTRIBUTE_PREFIX = "user.overlay."
_CHUNK_SIZE = 1 << 18
_MAX_RENAME_CANDIDATES = 4


@dataclass(slots=True)
class StagedChange:
    path: str
    """Relative to the workspace."""
    before: os.stat_result | None
    after: os.stat_result | None
    is_metadata_only: bool = False
    """Whether the entry keeps its inode, and gets at most a new mode and new times."""
    link_source: str = ""
    """The workspace path whose inode this file gets, after a rename or a hard link."""

    @property
    def is_effective(self) -> bool:
        if not (self.is_metadata_only and self.before and self.after):
            return True
        is_touched = self.before.st_mtime_ns != self.after.st_mtime_ns
        return self.before.st_mode != self.after.st_mode or (is_touched and is_file(self.after))


def is_directory(result: os.stat_result | None) -> bool:
    return result is not None and stat.S_ISDIR(result.st_mode)


def is_file(result: os.stat_result | None) -> bool:
    return result is not None and stat.S_ISREG(result.st_mode)


def read_stat(path: str) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except FileNotFoundError, NotADirectoryError:
        return None


def get_version(result: os.stat_result | None) -> FileStat | None:
    """Omit a directory's size and times, which change with its entries."""
    if result and is_directory(result):
        return FileStat(result.st_mode, result.st_ino, 0, 0, 0)
    return FileStat.from_stat(result) if result else None


def walk_tree(root: Path, top: str = "") -> Iterator[tuple[str, os.stat_result]]:
    """Yield each descendant of `top` with its path relative to `root`, parents first."""
    pending = [top]
    while pending:
        directory = pending.pop()
        try:
            entries = list(os.scandir(f"{root}/{directory}"))
        except FileNotFoundError, NotADirectoryError, PermissionError:
            continue
        for entry in entries:
            if result := read_stat(entry.path):
                path = f"{directory}/{entry.name}" if directory else entry.name
                yield path, result
                if is_directory(result):
                    pending.append(path)


def read_attributes(path: str) -> dict[str, bytes]:
    """Return the extended attributes of `path`, except those of overlayfs and security modules."""
    try:
        return {
            name: os.getxattr(path, name, follow_symlinks=False)
            for name in os.listxattr(path, follow_symlinks=False)
            if not name.startswith((_OVERLAY_ATTRIBUTE_PREFIX, "security."))
        }
    except OSError:
        return {}


class ChangeCollector:
    def __init__(
        self, root: Path, upper_directory: Path, hard_links: Mapping[str, bool] | None
    ) -> None:
        """`hard_links` holds each copied-up path that has several links, and whether it was
        modified in place. It is None if that is unknown.
        """
        self._root = root
        self._upper_directory = upper_directory
        self._hard_links = hard_links
        self._upper_stats: dict[int, os.stat_result] = {}
        self._changes: list[StagedChange] = []

    def collect_changes(self) -> list[StagedChange]:
        """Return an item for every entry that the overlay covers, parents first."""
        self._add_change(".", os.lstat(self._root), self._read_upper_stat("."))
        pending = [("", True, False)]
        while pending:
            pending += self._compare_directory(*pending.pop())
        self._changes.sort(key=lambda change: change.path.split("/"))
        self._detect_renames()
        self._detect_hard_links()
        return self._changes

    def _compare_directory(
        self, directory: str, has_lower: bool, is_opaque: bool
    ) -> Iterator[tuple[str, bool, bool]]:
        """Yield the arguments for each subdirectory."""
        prefix = f"{directory}/" if directory else ""
        names = os.listdir(self._upper_directory / directory)
        if has_lower and is_opaque:
            for name in set(os.listdir(self._root / directory)).difference(names):
                self._add_change(prefix + name, read_stat(f"{self._root}/{prefix}{name}"), None)
        for name in names:
            path = prefix + name
            before = read_stat(f"{self._root}/{path}") if has_lower else None
            self._add_change(path, before, after := self._read_upper_stat(path))
            if is_directory(after):
                yield path, is_directory(before), is_opaque or self._is_opaque(path)

    def _add_change(
        self, path: str, before: os.stat_result | None, after: os.stat_result | None
    ) -> None:
        if is_directory(before) and not is_directory(after):
            self._changes += [StagedChange(*item, None) for item in walk_tree(self._root, path)]
        if before or after:
            change = StagedChange(path, before, after)
            change.is_metadata_only = self._is_metadata_only(change)
            self._changes.append(change)

    def _read_upper_stat(self, path: str) -> os.stat_result | None:
        """Return None for a whiteout or a socket. Make the entry readable for its owner."""
        upper_path = f"{self._upper_directory}/{path}"
        result = os.lstat(upper_path)
        if stat.S_ISCHR(result.st_mode) or stat.S_ISSOCK(result.st_mode):
            return None
        required_mode = stat.S_IRUSR | (stat.S_IXUSR if is_directory(result) else 0)
        if result.st_mode & required_mode != required_mode:
            self._upper_stats[result.st_ino] = result
            os.chmod(upper_path, stat.S_IMODE(result.st_mode) | required_mode)
        return self._upper_stats.get(result.st_ino, result)

    def _is_opaque(self, path: str) -> bool:
        name = f"{_OVERLAY_ATTRIBUTE_PREFIX}opaque"
        upper_path = self._upper_directory / path
        return name in os.listxattr(upper_path) and os.getxattr(upper_path, name) == b"y"

    def _is_metadata_only(self, change: StagedChange) -> bool:
        before, after = change.before, change.after
        if not (before and after) or stat.S_IFMT(before.st_mode) != stat.S_IFMT(after.st_mode):
            return False
        if stat.S_ISLNK(after.st_mode):
            old_target = os.readlink(self._root / change.path)
            return old_target == os.readlink(self._upper_directory / change.path)
        if not is_file(after):
            return True
        links = self._hard_links
        if before.st_nlink > 1 and links is not None and change.path not in links:
            return False  # It was replaced, so its other names keep the old inode.
        return before.st_size == after.st_size and self._has_same_content(change.path, change.path)

    def _has_same_content(self, lower_path: str, upper_path: str) -> bool:
        paths = f"{self._root}/{lower_path}", f"{self._upper_directory}/{upper_path}"
        try:
            with open_file(paths[0]) as old, open_file(paths[1]) as new:
                while (chunk := old.read(_CHUNK_SIZE)) == new.read(_CHUNK_SIZE):
                    if not chunk:
                        return read_attributes(paths[0]) == read_attributes(paths[1])
        except OSError:
            pass
        return False

    def _detect_renames(self) -> None:
        """A rename appears as a removal and a copy with the same content, mode and mtime."""
        sources: dict[tuple[int, int, int], dict[str, list[str]]] = defaultdict(dict)
        replaced = [change for change in self._changes if not change.is_metadata_only]
        for change in reversed(replaced):
            if not ((before := change.before) and is_file(before)):
                continue
            if before.st_nlink == 1 or change.path in (self._hard_links or ()):
                by_name = sources[before.st_size, before.st_mtime_ns, before.st_mode]
                by_name.setdefault(change.path.rpartition("/")[2], []).append(change.path)
        for change in replaced:
            if not ((after := change.after) and is_file(after)):
                continue
            by_name = sources.get((after.st_size, after.st_mtime_ns, after.st_mode), {})
            names = [change.path.rpartition("/")[2], *islice(by_name, _MAX_RENAME_CANDIDATES)]
            for name in names:
                paths = by_name.get(name)
                if paths and self._has_same_content(paths[-1], change.path):
                    change.link_source = paths.pop()
                    if not paths:
                        del by_name[name]
                    break

    def _detect_hard_links(self) -> None:
        """Give all names of one upper inode the same workspace inode."""
        groups: dict[int, list[StagedChange]] = defaultdict(list)
        for change in self._changes:
            if change.after and is_file(change.after) and change.after.st_nlink > 1:
                groups[change.after.st_ino].append(change)
        for group in groups.values():
            first = max(group, key=lambda item: (item.is_metadata_only, bool(item.link_source)))
            source = first.path if first.is_metadata_only else first.link_source
            for change in group:
                if change is not first:
                    change.is_metadata_only, change.link_source = False, source


def open_file(path: str) -> BinaryIO:
    """Open `path` for reading, without following a final symbolic link or blocking on a FIFO."""
    flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
    return open(path, "rb", opener=lambda name, _: os.open(name, flags))


def remove_mount_points(
    changes: Collection[StagedChange], is_protected: Callable[[str], bool]
) -> list[StagedChange]:
    """Omit the empty entries, and their parents, that bubblewrap created for protected paths."""
    retained_changes = []
    retained_parents, omitted_parents = set(), set()
    for change in reversed(list(changes)):
        after, parent = change.after, change.path.rpartition("/")[0]
        is_empty = after is not None and (
            change.path not in retained_parents if is_directory(after) else after.st_size == 0
        )
        if (
            not change.before
            and is_empty
            and (change.path in omitted_parents or is_protected(change.path))
        ):
            omitted_parents.add(parent)
        else:
            retained_parents.add(parent)
            retained_changes.append(change)
    return retained_changes[::-1]
