"""Reverts, after a command, the changes to protected paths that no mount can prevent.

A mount needs an existing file or directory. That leaves missing paths, symbolic links and new
repositories. Nothing is deleted, because the user may have made the change.
"""

import os
import stat
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

from hookbench.engine.tools.workspace.path_access import resolve_real_path
from hookbench.engine.tools.workspace.sandbox.git_config import (
    GitReader,
    format_config,
    is_inert_key,
)
from hookbench.engine.tools.workspace.sandbox.repositories import (
    CONFIG_NAMES,
    get_common_directory,
)
from hookbench.engine.tools.workspace.sandbox.scanner import TreeScan


@dataclass(slots=True)
class Audit:
    """The state before a command. All its paths have resolved parents."""

    git: GitReader
    scan_tree: Callable[[Path], TreeScan]
    writable_roots: list[Path] = field(default_factory=list)
    known_directories: set[Path] = field(default_factory=set)
    """The git directories and the unlistable directories that already existed."""
    missing_paths: set[Path] = field(default_factory=set)
    symlink_targets: dict[Path, Path] = field(default_factory=dict)

    def revert_changes(self) -> list[Path]:
        """Return the new names of the files that were disabled by renaming them."""
        renamed = [*self._restore_symlinks(), *self._disable_created_paths()]
        for root in self.writable_roots:
            directories = set(self._scan_listable_tree(root).git_directories)
            directories |= set(map(get_common_directory, directories))
            for directory in sorted(directories - self.known_directories):
                if self._is_writable(directory) and directory == resolve_real_path(directory):
                    renamed += self._disable_hooks_and_config(directory)
        return renamed

    def _is_writable(self, path: Path) -> bool:
        return any(map(path.is_relative_to, self.writable_roots))

    def _restore_symlinks(self) -> Iterator[Path]:
        for link, target in self.symlink_targets.items():
            if link.is_symlink() and link.readlink() == target:
                continue
            if link.parent == resolve_real_path(link.parent) and link.parent.is_dir():
                if os.path.lexists(link):
                    yield _disable_path(link)
                _add_owner_permission(link.parent, stat.S_IWUSR)
                link.symlink_to(target)

    def _disable_created_paths(self) -> Iterator[Path]:
        for path in sorted(self.missing_paths):
            # Renaming through a new symbolic link could affect a file outside the workspace.
            created = next(filter(os.path.islink, reversed(path.parents)), path)
            if os.path.lexists(created) and self._is_writable(created):
                yield _disable_path(created)

    def _scan_listable_tree(self, root: Path) -> TreeScan:
        """git can use a directory that is searchable but not readable, so the scan must see it."""
        attempted = set(self.known_directories)
        while True:
            scan = self.scan_tree(root)
            if not (directories := set(scan.unlistable_directories) - attempted):
                return scan
            attempted |= directories
            for directory in directories:
                if os.access(directory, os.X_OK):
                    _add_owner_permission(directory, stat.S_IRUSR)

    def _disable_hooks_and_config(self, git_directory: Path) -> Iterator[Path]:
        hooks = git_directory / "hooks"
        if hooks.is_symlink() or (hooks.is_dir() and _has_active_hooks(hooks)):
            yield _disable_path(hooks)
        for file in (git_directory / name for name in CONFIG_NAMES):
            if not os.path.lexists(file):
                continue
            is_private_file = (
                stat.S_ISREG((result := file.lstat()).st_mode) and result.st_nlink == 1
            )
            entries = self.git.read_config(file) if is_private_file else None
            inert_entries = [
                entry for entry in entries or () if self._is_inert(git_directory, entry)
            ]
            if inert_entries != entries:
                yield _disable_path(file)
                with file.open("xb") as stream:
                    stream.write(format_config(inert_entries))

    def _is_inert(self, git_directory: Path, entry: Sequence[str]) -> bool:
        key, value = entry
        if key == "core.worktree":
            return self._is_writable(resolve_real_path(git_directory / value))
        return is_inert_key(key)


def _has_active_hooks(directory: Path) -> bool:
    if not os.access(directory, os.R_OK):
        return True
    return any(path.suffix != ".sample" for path in directory.iterdir())


def _add_owner_permission(path: Path, permission: int) -> None:
    if (result := path.lstat()).st_uid == os.geteuid() and not result.st_mode & permission:
        path.chmod(stat.S_IMODE(result.st_mode) | permission)


def _disable_path(path: Path) -> Path:
    _add_owner_permission(path.parent, stat.S_IWUSR)
    candidates = (path.with_name(f"{path.name}.{number}.blocked") for number in count(1))
    return path.rename(next(name for name in candidates if not os.path.lexists(name)))
