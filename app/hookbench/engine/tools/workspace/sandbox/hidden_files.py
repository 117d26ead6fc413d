"""Hides files in a tree so that git sees no change in them.

A tracked file is replaced by a blank one of equal size, and a clean filter maps that back to the
blob in the index. An untracked file is excluded. The real index and configuration stay as they are.
"""

import os
import re
import shutil
import stat
import tempfile
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from hookbench.engine.tools.workspace.sandbox.mounts import MountTable
from hookbench.engine.tools.workspace.sandbox.scanner import TreeScan

FILTER_CONFIG = (
    ("filter.hookbench-hidden.clean", "git cat-file blob :0:%f"),
    ("filter.hookbench-hidden.smudge", "cat"),
    ("filter.hookbench-hidden.required", "true"),
)
_ATTRIBUTES = "filter=hookbench-hidden -diff -text -ident !eol !working-tree-encoding"
_MAX_PADDED_BYTES = 1 << 16
"""Up to this size a blank file consists of newlines, which parsers accept. Above, it is sparse."""


def group_by_working_tree(
    files: Iterable[Path], working_trees: Iterable[Path]
) -> dict[Path, list[str]]:
    """Return the relative names of `files`, by the innermost working tree that contains each."""
    trees = sorted(working_trees, reverse=True)
    names_by_tree: dict[Path, list[str]] = {}
    for file in map(str, files):
        if tree := next((tree for tree in trees if file.startswith(f"{tree}/")), None):
            names_by_tree.setdefault(tree, []).append(file.removeprefix(f"{tree}/"))
    return names_by_tree


def mount_blank_files(
    table: MountTable, scan: TreeScan, tracked_files: Collection[Path], staging_directory: Path
) -> None:
    """Hide what `scan` found. A hidden directory keeps its links, and its tracked files' names."""
    for directory in filter(table.is_visible, sorted(scan.hidden_directories)):
        blank_directory, prefix = Path(tempfile.mkdtemp(dir=staging_directory)), f"{directory}/"
        for file in {*tracked_files, *scan.hidden_links}:
            if str(file).startswith(prefix):
                _create_blank_file(blank_directory / str(file).removeprefix(prefix), file)
        table.replace_path(directory, blank_directory)
    prefixes = tuple(f"{directory}/" for directory in scan.hidden_directories)
    for file in scan.hidden_files:
        if str(file).startswith(prefixes) or not table.is_visible(file):
            continue
        if file in tracked_files:
            blank_file = Path(tempfile.mkdtemp(dir=staging_directory), "blank")
            _create_blank_file(blank_file, file)
            table.replace_path(file, blank_file)
        else:
            table.hide_path(file)


def mount_git_info(
    table: MountTable, info_directory: Path, names: Sequence[str], staging_directory: Path
) -> None:
    """Replace `info_directory` with a copy that excludes `names`, and assigns them the filter."""
    copy = Path(tempfile.mkdtemp(dir=staging_directory))
    for name in ("exclude", "attributes", "sparse-checkout", "grafts"):
        # A command could have made it a link to a hidden file.
        if (file := info_directory / name).is_file(follow_symlinks=False):
            shutil.copyfile(file, copy / name)
    patterns = [_format_pattern(name) for name in names]
    for name, suffix in (("exclude", ""), ("attributes", f" {_ATTRIBUTES}")):
        with (copy / name).open("ab") as stream:
            stream.write(
                os.fsencode("".join(f"\n{pattern}{suffix}" for pattern in patterns)) + b"\n"
            )
    table.replace_path(info_directory, copy)


def _format_pattern(name: str) -> str:
    """Return a pattern for `name`. Attribute files end a pattern at whitespace, even if escaped."""
    escaped = re.sub(r"[\\*?\[]", r"\\\g<0>", name).replace(" ", "[[:space:]]")
    return "/" + re.sub(r"[\t\r\n]", "?", escaped)


def _create_blank_file(path: Path, original: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if original.is_symlink():
        path.symlink_to(original.readlink())
        return
    with suppress(FileNotFoundError), path.open("wb", buffering=0) as stream:
        result = original.stat()
        stream.write(b"\n" * result.st_size if result.st_size <= _MAX_PADDED_BYTES else b"")
        stream.truncate(result.st_size)
        path.chmod(stat.S_IMODE(result.st_mode) | stat.S_IRUSR)
        os.utime(path, ns=(result.st_atime_ns, result.st_mtime_ns))
