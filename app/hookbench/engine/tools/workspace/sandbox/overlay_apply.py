"""Makes an overlay's changes in the workspace, all or none."""

# Strings are much faster than paths on large trees.
# ruff: noqa: PTH101, PTH115, PTH116, PTH123, PTH211

import os
import shutil
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from hookbench.engine.errors import ToolError
from hookbench.engine.tools.workspace.sandbox.overlay_changes import (
    StagedChange,
    get_version,
    is_directory,
    is_file,
    open_file,
    read_attributes,
    read_stat,
)
from hookbench.engine.tools.workspace.sandbox.overlay_diff import format_path
from hookbench.engine.tools.workspace.sandbox.write_report import FileStat, WriteReport

_MAX_LISTED_PATHS = 5
_DIRECTORY_FLAGS = os.O_DIRECTORY | os.O_NOFOLLOW if os.name == "posix" else 0


def format_paths(paths: Sequence[str]) -> str:
    names = ", ".join(map(format_path, paths[:_MAX_LISTED_PATHS]))
    omitted_count = len(paths) - _MAX_LISTED_PATHS
    return f"{names} and {omitted_count:,} more" if omitted_count > 0 else names


def create_conflict_error(paths: Sequence[str]) -> ToolError:
    return ToolError(
        f"The preview was not applied: {format_paths(paths)} changed after it began. "
        "Run the command again."
    )


def remove_tree(path: Path) -> None:
    """Remove `path`, including directories whose mode denies access to their owner."""
    pending = [str(path)] if is_directory(read_stat(str(path))) else []
    while pending:
        with suppress(OSError):
            os.chmod(directory := pending.pop(), 0o700)
            entries = list(os.scandir(directory))
            pending += [entry.path for entry in entries if entry.is_dir(follow_symlinks=False)]
    shutil.rmtree(path, ignore_errors=True)


class ChangeApplier:
    """Copies the new files beside the workspace's, then renames them. A failure rolls back."""

    def __init__(self, root: Path, upper_directory: Path, temporary_directory: Path) -> None:
        """`temporary_directory` is an unused path on the workspace's file system."""
        self._root = root
        self._upper_directory = upper_directory
        self._temporary_directory = temporary_directory
        self._rollback = ExitStack()
        self._unlocked_modes: dict[str, int] = {}

    def apply_changes(
        self, changes: Sequence[StagedChange], reject_conflicts: Callable[[], None]
    ) -> WriteReport:
        """`changes` lists parents first. Raise `ToolError` or `OSError` with nothing changed."""
        reject_conflicts()
        self._temporary_directory.mkdir(0o700)
        try:
            self._copy_files(changes)
            reject_conflicts()  # Copying takes time, and the next step changes ctimes.
            self._link_files(changes)
            with self._rollback:
                self._commit_changes(changes)
                self._rollback.pop_all()
        finally:
            remove_tree(self._temporary_directory)
        final_stats = {change.path: change.after for change in changes}
        for change in changes:
            if change.after:
                with suppress(OSError):  # The command may have made its directory inaccessible.
                    final_stats[change.path] = os.lstat(f"{self._root}/{change.path}")
        return WriteReport(
            {change.path: _to_file_stat(change.before) for change in changes},
            {path: _to_file_stat(result) for path, result in final_stats.items()},
            origins={change.path: [change.link_source] for change in changes if change.link_source},
        )

    def _get_temporary_path(self, index: int, suffix: str = "new") -> str:
        return f"{self._temporary_directory}/{index}.{suffix}"

    def _copy_files(self, changes: Sequence[StagedChange]) -> None:
        copies_by_inode: dict[int, str] = {}
        for index, change in enumerate(changes):
            after = change.after
            if not after or is_directory(after) or change.is_metadata_only or change.link_source:
                continue
            path = self._get_temporary_path(index)
            if after.st_ino in copies_by_inode:
                os.link(copies_by_inode[after.st_ino], path, follow_symlinks=False)
            else:
                self._copy_entry(change, after, path)
                copies_by_inode[after.st_ino] = path

    def _link_files(self, changes: Sequence[StagedChange]) -> None:
        for index, change in enumerate(changes):
            if change.link_source and change.after:
                path = self._get_temporary_path(index)
                with self._open_parent(change.link_source) as (parent, name):
                    try:
                        os.link(name, path, src_dir_fd=parent, follow_symlinks=False)
                    except PermissionError:  # The file system has no hard links.
                        self._copy_entry(change, change.after, path)

    def _copy_entry(self, change: StagedChange, after: os.stat_result, path: str) -> None:
        source = f"{self._upper_directory}/{change.path}"
        if stat.S_ISLNK(after.st_mode):
            os.symlink(os.readlink(source), path)
            return
        if is_file(after):
            with open_file(source) as original, open(path, "xb") as copy:
                shutil.copyfileobj(original, copy)
                if change.before:
                    copy.flush()
                    os.fsync(copy.fileno())
        else:
            os.mkfifo(path)
        _copy_metadata(source, after, path)
        os.chmod(path, stat.S_IMODE(after.st_mode))
        os.utime(path, ns=(after.st_atime_ns, after.st_mtime_ns))

    def _commit_changes(self, changes: Sequence[StagedChange]) -> None:
        for change in changes:
            if not change.is_metadata_only:
                self._unlock_directory(change.path.rpartition("/")[0])
        for index, change in reversed(list(enumerate(changes))):
            if change.before and not change.is_metadata_only:
                self._remove_entry(change, change.before, index)
        for index, change in enumerate(changes):
            if change.after and not change.is_metadata_only:
                self._create_entry(change, change.after, index)
        for change in changes:
            self._unlocked_modes.pop(change.path, None)
        for path, mode in self._unlocked_modes.items():
            self._set_mode(path, mode)
        for change in reversed(changes):
            if change.after and (change.is_metadata_only or is_directory(change.after)):
                self._update_metadata(change, change.after)

    def _unlock_directory(self, path: str) -> None:
        """Make a read-only directory writable for the apply, as the command must have done."""
        result = read_stat(f"{self._root}/{path}")
        if path and result and is_directory(result) and not result.st_mode & stat.S_IWUSR:
            self._unlocked_modes[path] = result.st_mode
            self._set_mode(path, result.st_mode | stat.S_IRWXU)
            self._rollback.callback(self._set_mode, path, result.st_mode)

    def _remove_entry(self, change: StagedChange, before: os.stat_result, index: int) -> None:
        """Keep a backup for the rollback. A file keeps its name until it is replaced."""
        backup_path = self._get_temporary_path(index, "old")
        with self._open_parent(change.path) as (parent, name):
            if is_directory(before):
                mode = os.lstat(name, dir_fd=parent).st_mode  # It may have been unlocked.
                os.rmdir(name, dir_fd=parent)
                self._rollback.callback(self._restore_directory, change.path, mode)
                return
            is_linked = False
            if change.after and not is_directory(change.after):
                with suppress(PermissionError):
                    os.link(name, backup_path, src_dir_fd=parent, follow_symlinks=False)
                    is_linked = True
            if not is_linked:
                os.rename(name, backup_path, src_dir_fd=parent)
                self._rollback.callback(self._move_into_workspace, backup_path, change.path)
        _reject_new_version(change, os.lstat(backup_path))

    def _create_entry(self, change: StagedChange, after: os.stat_result, index: int) -> None:
        with self._open_parent(change.path) as (parent, name):
            if is_directory(after):
                os.mkdir(name, 0o700, dir_fd=parent)
                self._rollback.callback(self._delete_entry, change.path, os.rmdir)
                source = f"{self._upper_directory}/{change.path}"
                _copy_metadata(source, after, f"/proc/self/fd/{parent}/{name}")
                return
            if current := read_stat(f"/proc/self/fd/{parent}/{name}"):
                _reject_new_version(change, current)
            os.rename(self._get_temporary_path(index), name, dst_dir_fd=parent)
        if current:
            backup_path = self._get_temporary_path(index, "old")
            self._rollback.callback(self._move_into_workspace, backup_path, change.path)
        else:
            self._rollback.callback(self._delete_entry, change.path, os.unlink)

    def _update_metadata(self, change: StagedChange, after: os.stat_result) -> None:
        before = change.before if change.is_metadata_only else None
        self._set_mode(change.path, after.st_mode, after)
        self._rollback.callback(
            self._set_mode, change.path, before.st_mode if before else 0o700, before
        )

    def _set_mode(self, path: str, mode: int, times: os.stat_result | None = None) -> None:
        with self._open_parent(path) as (parent, name):
            descriptor = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=parent)
        try:
            if stat.S_ISLNK(os.stat(descriptor).st_mode):
                raise create_conflict_error([path])
            os.chmod(link := f"/proc/self/fd/{descriptor}", stat.S_IMODE(mode))
            if times:
                os.utime(link, ns=(times.st_atime_ns, times.st_mtime_ns))
        finally:
            os.close(descriptor)

    def _restore_directory(self, path: str, mode: int) -> None:
        with self._open_parent(path) as (parent, name):
            os.mkdir(name, dir_fd=parent)
        self._set_mode(path, mode)

    def _move_into_workspace(self, source: str, path: str) -> None:
        with self._open_parent(path) as (parent, name):
            os.rename(source, name, dst_dir_fd=parent)

    def _delete_entry(self, path: str, delete: Callable[..., None]) -> None:
        with self._open_parent(path) as (parent, name):
            delete(name, dir_fd=parent)

    @contextmanager
    def _open_parent(self, path: str) -> Iterator[tuple[int, str]]:
        """Yield the parent's descriptor and the name of `path`. No symbolic link is followed."""
        *directories, name = path.split("/")
        descriptor = os.open(self._root, os.O_PATH | _DIRECTORY_FLAGS)
        try:
            for directory in directories:
                child = os.open(directory, os.O_PATH | _DIRECTORY_FLAGS, dir_fd=descriptor)
                os.close(descriptor)
                descriptor = child
            yield descriptor, name
        finally:
            os.close(descriptor)


def _to_file_stat(result: os.stat_result | None) -> FileStat | None:
    return FileStat.from_stat(result) if result else None


def _reject_new_version(change: StagedChange, current: os.stat_result) -> None:
    """Catch a save during the apply. The ctime is ignored, since a backup link changes it."""
    expected = get_version(change.before)
    if not expected or expected[:4] != FileStat.from_stat(current)[:4]:
        raise create_conflict_error([change.path])


def _copy_metadata(source: str, result: os.stat_result, destination: str) -> None:
    with suppress(PermissionError):
        os.chown(destination, result.st_uid, result.st_gid, follow_symlinks=False)
    for name, value in read_attributes(source).items():
        os.setxattr(destination, name, value, follow_symlinks=False)
