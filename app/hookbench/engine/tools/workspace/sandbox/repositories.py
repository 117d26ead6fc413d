"""Locates git directories, and the files in them that make git run programs."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from hookbench.engine.tools.workspace.path_access import resolve_real_path
from hookbench.engine.tools.workspace.sandbox.git_config import (
    ConfigEntry,
    GitReader,
    is_include_key,
)

CONFIG_NAMES = ("config", "config.worktree")
_MAX_POINTER_BYTES = 8192


def find_git_directory(working_tree: Path) -> Path | None:
    """Return the resolved directory that the `.git` entry of `working_tree` stands for."""
    entry = working_tree / ".git"
    directory = resolve_real_path(entry) if entry.is_dir() else _read_pointer(entry)
    return directory if directory and directory.is_dir() else None


def get_common_directory(git_directory: Path) -> Path:
    """Return the directory with the objects, hooks and configuration."""
    return _read_pointer(git_directory / "commondir") or git_directory


def find_external_git_directory(working_tree: Path, git: GitReader) -> Path | None:
    """Return the common directory of a linked worktree or submodule, if it is outside the tree.

    It must refer back to `working_tree`, because a command can write any path into a new `.git`.
    """
    directory = find_git_directory(working_tree)
    if not directory or directory.is_relative_to(working_tree):
        return None
    common_directory = get_common_directory(directory)
    if _read_pointer(directory / "gitdir") == working_tree / ".git":
        return common_directory if common_directory == directory.parent.parent else None
    configured_tree = dict(git.read_config(directory / "config") or ()).get("core.worktree")
    if configured_tree and resolve_real_path(directory / configured_tree) == working_tree:
        return directory
    return None


def find_enclosing_working_tree(workspace: Path, home: Path) -> Path | None:
    """Return the user's repository of which `workspace` is a subdirectory, unless it is `home`."""
    if os.path.lexists(workspace / ".git"):
        return None
    for parent in workspace.parents:
        if home.is_relative_to(parent):
            break
        if find_git_directory(parent):
            return parent if parent.stat().st_uid == workspace.stat().st_uid else None
    return None


def iter_control_paths(git_directory: Path, git: GitReader) -> Iterator[Path]:
    """Yield the paths, existing or not, from which git loads hooks and configuration."""
    yield git_directory / "commondir"
    yield from _iter_hook_paths(git_directory / "hooks")
    yield from (file for file, _ in _iter_config_files(git_directory, git))


def iter_configured_hook_paths(
    working_tree: Path, git: GitReader, global_config: Sequence[ConfigEntry]
) -> Iterator[Path]:
    """Yield the directories that `core.hooksPath` names, and the links in them."""
    entries = list(global_config)
    if directory := find_git_directory(working_tree):
        for source in {directory, get_common_directory(directory)}:
            entries += [*file_entries for _, file_entries in _iter_config_files(source, git)]
    for key, value in entries:
        path = working_tree / expand_home(value) if key == "core.hookspath" else None
        if path and resolve_real_path(path) != working_tree:
            yield from _iter_hook_paths(path)


def expand_home(value: str) -> Path:
    """Unlike `Path.expanduser`, this does not raise for an unknown user."""
    return Path(os.path.expanduser(value))  # noqa: PTH111


def _iter_hook_paths(directory: Path) -> Iterator[Path]:
    yield directory
    if directory.is_dir() and os.access(directory, os.R_OK):
        yield from filter(os.path.islink, directory.iterdir())


def _iter_config_files(
    git_directory: Path, git: GitReader
) -> Iterator[tuple[Path, list[ConfigEntry]]]:
    pending, visited = [git_directory / name for name in CONFIG_NAMES], set()
    while pending:
        file = pending.pop()
        if (target := resolve_real_path(file)) in visited:
            continue
        visited.add(target)
        entries = git.read_config(file) or []
        yield file, entries
        pending += [
            file.parent / expand_home(value) for key, value in entries if is_include_key(key)
        ]


def _read_pointer(file: Path) -> Path | None:
    """Return the resolved path that a `.git`, `gitdir` or `commondir` file contains."""
    if not (file.is_file() and os.access(file, os.R_OK)):
        return None
    with file.open("rb") as stream:
        text = os.fsdecode(stream.read(_MAX_POINTER_BYTES).partition(b"\0")[0])
    return resolve_real_path(file.parent / text.removeprefix("gitdir: ").rstrip("\r\n"))
