"""Formats an overlay's changes as a unified diff."""

import os
import stat
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from hookbench.engine.errors import FileError
from hookbench.engine.tools.workspace.sandbox.overlay_changes import (
    StagedChange,
    is_directory,
    is_file,
    open_file,
)
from hookbench.engine.utils.diff import escape_multiline_name, format_unified_diff
from hookbench.engine.utils.files import decode_text
from hookbench.engine.utils.pluralize import format_count

MAX_DIFF_FILE_BYTES = 1 << 20
MAX_DIFF_CHARACTERS = 4 << 20
"""Past this length, files are named without their content."""
MAX_NAMED_PATHS = 20_000


def format_path(path: str) -> str:
    """Return `path` as one line of valid Unicode."""
    return escape_multiline_name(os.fsencode(path).decode(errors="backslashreplace"))


class DiffFormatter:
    def __init__(
        self, root: Path, upper_directory: Path, is_readable: Callable[[Path], bool]
    ) -> None:
        self._root = root
        self._upper_directory = upper_directory
        self._is_readable = is_readable
        self._length = 0

    def format_changes(self, changes: Sequence[StagedChange]) -> str:
        git_changes: dict[str, list[StagedChange]] = defaultdict(list)
        visible_changes = []
        for change in changes:
            repository, separator, _ = f"/{change.path}/".partition("/.git/")
            if separator:
                git_changes[f"{repository}/.git"[1:]].append(change)
            else:
                visible_changes.append(change)
        removed_paths = {change.path for change in visible_changes if not is_file(change.after)}
        renamed_paths = removed_paths & {change.link_source for change in visible_changes}
        parents = {change.path.rpartition("/")[0] for change in changes}
        visible_changes = [
            change
            for change in visible_changes
            if not (change.path in renamed_paths and not change.after)
            and not (change.path in parents and _is_implied_directory(change))
        ]
        sections = []
        for change in visible_changes[:MAX_NAMED_PATHS]:
            sections.append("\n".join(self._iter_lines(change, renamed_paths)))
            self._length += len(sections[-1])
        if omitted_count := len(visible_changes[MAX_NAMED_PATHS:]):
            sections.append(f"\\ {format_count(omitted_count, 'more path')} changed, not listed")
        sections += ["\n".join(_iter_git_summary(*item)) for item in git_changes.items()]
        return "\n".join(sections)

    def _iter_lines(self, change: StagedChange, renamed_paths: set[str]) -> Iterator[str]:
        before, after, name = change.before, change.after, format_path(change.path)
        if change.link_source in renamed_paths and not before:
            yield from (f"--- {format_path(change.link_source)}", f"+++ {name}", "\\ Renamed")
            return
        yield f"--- {name if before else '(new file)'}"
        yield f"+++ {name if after else '(deleted)'}"
        if before and after and stat.S_IFMT(before.st_mode) == stat.S_IFMT(after.st_mode):
            if before.st_mode != after.st_mode:
                yield f"\\ Mode {stat.S_IMODE(before.st_mode):o} to {stat.S_IMODE(after.st_mode):o}"
            elif change.is_metadata_only:
                yield "\\ Only the modification time changed"
        elif after and is_file(after) and after.st_mode & 0o7111:
            yield f"\\ Mode {stat.S_IMODE(after.st_mode):o}"
        if change.is_metadata_only:
            return
        if before and not is_file(before):
            yield f"\\ Removed {_describe_entry(self._root / change.path, before)}"
        if after and not is_file(after):
            yield f"\\ Created {_describe_entry(self._upper_directory / change.path, after)}"
        elif after and after.st_nlink > 1:
            yield f"\\ One of {after.st_nlink} hard links"
        if is_file(before) or is_file(after):
            yield from self._iter_content_lines(change)

    def _iter_content_lines(self, change: StagedChange) -> Iterator[str]:
        sizes = [
            result.st_size if result and is_file(result) else None
            for result in (change.before, change.after)
        ]
        summary = " to ".join(format_count(size, "byte") for size in sizes if size is not None)
        if not any(sizes):
            yield "\\ Empty file"
        elif not self._is_readable(self._root / change.path):
            yield f"\\ Content withheld by the policy, {summary}"
        elif max(size or 0 for size in sizes) > MAX_DIFF_FILE_BYTES:
            yield f"\\ Large file, {summary}"
        elif self._length > MAX_DIFF_CHARACTERS:
            yield f"\\ Content omitted because the diff is too long, {summary}"
        else:
            old, new = (
                _read_text(directory / change.path) if size else ""
                for directory, size in zip((self._root, self._upper_directory), sizes, strict=True)
            )
            if old is None or new is None:
                yield f"\\ Binary or unreadable file, {summary}"
            elif old == new:
                yield "\\ Replaced by a file with the same text"
            else:
                yield format_unified_diff("", old, new).split("\n", 2)[2]


def _is_implied_directory(change: StagedChange) -> bool:
    """Whether the changes of its entries already show that the directory was created or removed."""
    return not (change.before and change.after) and is_directory(change.before or change.after)


def _describe_entry(path: Path, result: os.stat_result) -> str:
    if stat.S_ISLNK(result.st_mode):
        return f"a symbolic link to {format_path(os.readlink(path))}"  # noqa: PTH115
    return "a directory" if is_directory(result) else "a special file"


def _read_text(path: Path) -> str | None:
    try:
        with open_file(str(path)) as file:
            text = decode_text(file.read(MAX_DIFF_FILE_BYTES), path).text
    except OSError, FileError:
        return None
    return None if "\0" in text else text


def _iter_git_summary(directory: str, changes: Sequence[StagedChange]) -> Iterator[str]:
    """Count the objects, and name every other file: refs, the index, logs and the like."""
    yield from (f"--- {format_path(directory)}", f"+++ {format_path(directory)}")
    files = [change for change in changes if not is_directory(change.after or change.before)]
    object_counts: dict[str, int] = defaultdict(int)
    for change in files:
        verb = "Created" if not change.before else "Changed" if change.after else "Removed"
        name = change.path.removeprefix(f"{directory}/")
        if name.startswith("objects/") and not name.startswith("objects/info/"):
            object_counts[verb] += 1
        else:
            yield f"\\ {verb} {format_path(name)}"
    for verb, count in object_counts.items():
        yield f"\\ {verb} {format_count(count, 'object file')}"
    if not files:
        yield "\\ Only directories changed"
