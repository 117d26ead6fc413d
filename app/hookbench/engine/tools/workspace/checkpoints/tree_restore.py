"""Puts paths of one workspace back into recorded states. Each path is replaced atomically."""

import errno
import os
import stat
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from hookbench.engine.errors import FileError
from hookbench.engine.tools.workspace.checkpoints.directories import (
    is_missing_directory,
    open_parent,
    read_path_state,
)
from hookbench.engine.tools.workspace.checkpoints.file_state import (
    ABSENT,
    FileState,
    get_file_version,
)
from hookbench.engine.tools.workspace.checkpoints.store import CheckpointStore, compute_digest

CHANGED_SINCE = "changed since its recorded version"
_MAX_SYNCED_FILES = 200


@dataclass(slots=True)
class RestoreStep:
    path: str
    expected: FileState
    target: FileState
    skip_reason: str = ""
    is_done: bool = False
    current: FileState = ABSENT

    @property
    def is_mode_change(self) -> bool:
        is_same_inode = self.expected.inode == self.target.inode
        return is_same_inode and self.expected.has_same_content(self.target)


class TreeRestore:
    """No file is written in place, and no link is followed, so nothing outside `root` changes."""

    def __init__(
        self, store: CheckpointStore, root: Path, temporary_name: str, *, is_resuming: bool
    ) -> None:
        """With `is_resuming`, a killed process may have applied any part of the same steps."""
        self._store = store
        self._root = root
        self._temporary_name = temporary_name
        self._is_resuming = is_resuming
        self._should_sync_files = True
        self._step_paths: set[str] = set()
        self._paths_by_current_inode: defaultdict[int, set[str]] = defaultdict(set)
        self._paths_by_target_inode: defaultdict[tuple[int, int], list[str]] = defaultdict(list)

    def apply_steps(self, steps: Sequence[RestoreStep]) -> None:
        """Set either `is_done` or `skip_reason` on each of `steps`."""
        steps = sorted(steps, key=lambda step: step.path.split("/"))
        self._should_sync_files = len(steps) <= _MAX_SYNCED_FILES
        if self._is_resuming:
            for step in steps:
                with suppress(OSError), self._open_writable_parent(step.path) as (descriptor, _):
                    self._remove_temporary(descriptor)
        # Every path is checked first, because a change to one hard link shows in the others.
        self._run_phase(steps, self._check_step)
        self._index_inodes(steps)
        self._run_phase(steps, self._check_links)
        self._run_phase([step for step in steps if step.is_mode_change], self._change_mode)
        removals = [step for step in reversed(steps) if step.target.kind == "absent"]
        self._run_phase(removals, self._remove_path)
        self._run_phase(steps, self._replace_path)
        if not self._should_sync_files:
            os.sync()

    def _run_phase(self, steps: Sequence[RestoreStep], run: Callable[[RestoreStep], None]) -> None:
        for step in steps:
            try:
                if not (step.is_done or step.skip_reason):
                    run(step)
            except FileError as error:
                step.skip_reason = f"its stored {error.reason}"
            except OSError as error:
                step.skip_reason = _describe_os_error(error)

    def _check_step(self, step: RestoreStep) -> None:
        current = step.current = read_path_state(self._root, step.path, compute_digest)
        kinds = {step.expected.kind, step.target.kind}
        if current.is_equivalent(step.expected):
            return
        if current.is_equivalent(step.target) and (
            self._is_resuming or kinds == {"absent", "directory"}
        ):
            step.is_done = True
        # A change to or from a directory takes two system calls, with nothing there in between.
        elif not (self._is_resuming and current.kind == "absent" and "directory" in kinds):
            step.skip_reason = CHANGED_SINCE

    def _index_inodes(self, steps: Sequence[RestoreStep]) -> None:
        """A state's `links` are those at its own change, and other changes can outdate them."""
        self._step_paths = {step.path for step in steps}
        linked_inodes = {step.target.inode for step in steps if step.target.link_count > 1}
        for step in steps:
            self._paths_by_current_inode[step.current.inode].add(step.path)
            if step.target.inode in linked_inodes:
                key = step.target.inode, step.target.mtime_ns
                self._paths_by_target_inode[key].append(step.path)

    def _check_links(self, step: RestoreStep) -> None:
        """Refuse to split or change a hard link whose other names cannot be restored with it."""
        current, expected, target = step.current, step.expected, step.target
        if current.link_count == 1 or target.kind != "file":
            return
        if expected.inode != target.inode and expected.link_count > 1:
            return  # The change itself linked this path to another file.
        links = {*expected.links, *target.links}
        known_paths = {link for link in links if self._get_inode(link) == current.inode}
        if current.link_count > len(known_paths | self._paths_by_current_inode[current.inode]):
            step.skip_reason = "has a hard link that is outside the workspace or was made since"

    def _get_inode(self, path: str) -> int | None:
        with suppress(OSError), open_parent(self._root, path) as (descriptor, name):
            return os.lstat(name, dir_fd=descriptor).st_ino
        return None

    def _change_mode(self, step: RestoreStep) -> None:
        with open_parent(self._root, step.path) as (descriptor, name):
            if stat.S_ISLNK(os.lstat(name, dir_fd=descriptor).st_mode):
                step.skip_reason = CHANGED_SINCE
                return
            follows = os.chmod not in os.supports_follow_symlinks
            os.chmod(name, step.target.mode, dir_fd=descriptor, follow_symlinks=follows)
        step.is_done = True

    def _remove_path(self, step: RestoreStep) -> None:
        with self._open_writable_parent(step.path) as (descriptor, name):
            if _verify_unchanged(step, descriptor, name):
                remove = os.rmdir if step.current.kind == "directory" else os.unlink
                remove(name, dir_fd=descriptor)
                step.is_done = True

    def _replace_path(self, step: RestoreStep) -> None:
        with self._open_writable_parent(step.path) as (descriptor, name):
            try:
                if not self._link_to_peer(descriptor, step):
                    self._create_temporary(descriptor, step.target)
                if not _verify_unchanged(step, descriptor, name):
                    return
                if step.current.kind == "directory":
                    os.rmdir(name, dir_fd=descriptor)
                elif step.target.kind == "directory" and step.current.kind != "absent":
                    os.unlink(name, dir_fd=descriptor)
                os.rename(self._temporary_name, name, src_dir_fd=descriptor, dst_dir_fd=descriptor)
                step.is_done = True
            finally:
                self._remove_temporary(descriptor)

    def _create_temporary(self, directory_fd: int, target: FileState) -> None:
        name = self._temporary_name
        if target.kind == "file":
            self._write_temporary(directory_fd, target)
            return
        if target.kind == "symlink":
            os.symlink(target.target, name, dir_fd=directory_fd)
        else:
            create = os.mkdir if target.kind == "directory" else os.mkfifo
            create(name, 0o700, dir_fd=directory_fd)
        with suppress(PermissionError):
            os.chown(name, target.uid, target.gid, dir_fd=directory_fd, follow_symlinks=False)
        if target.kind != "symlink":
            os.chmod(name, target.mode, dir_fd=directory_fd)

    def _write_temporary(self, directory_fd: int, target: FileState) -> None:
        content = self._store.read_content(target.digest)
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        descriptor = os.open(self._temporary_name, flags, 0o600, dir_fd=directory_fd)
        with os.fdopen(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            with suppress(PermissionError):
                os.fchown(descriptor, target.uid, target.gid)
            for name, value in target.attributes:
                with suppress(OSError):  # Some namespaces need privileges.
                    os.setxattr(descriptor, name, bytes.fromhex(value))
            os.fchmod(descriptor, target.mode)
            if self._should_sync_files:
                os.fsync(descriptor)

    def _link_to_peer(self, directory_fd: int, step: RestoreStep) -> bool:
        """Link to another name of the recorded inode, if one still has the recorded content."""
        target = step.target
        peers = self._paths_by_target_inode.get((target.inode, target.mtime_ns), ())
        for link in (*(path for path in target.links if path not in self._step_paths), *peers):
            if link == step.path:
                continue
            with suppress(OSError), open_parent(self._root, link) as (descriptor, name):
                if read_path_state(self._root, link, compute_digest).is_equivalent(target):
                    os.link(
                        name,
                        self._temporary_name,
                        src_dir_fd=descriptor,
                        dst_dir_fd=directory_fd,
                        follow_symlinks=False,
                    )
                    return True
        return False

    def _remove_temporary(self, directory_fd: int) -> None:
        with suppress(FileNotFoundError):
            mode = os.lstat(self._temporary_name, dir_fd=directory_fd).st_mode
            remove = os.rmdir if stat.S_ISDIR(mode) else os.unlink
            remove(self._temporary_name, dir_fd=directory_fd)

    @contextmanager
    def _open_writable_parent(self, path: str) -> Iterator[tuple[int, str]]:
        """Like `open_parent`, but make a read-only directory writable inside the block."""
        with open_parent(self._root, path) as (descriptor, name), ExitStack() as stack:
            if not os.access(".", os.W_OK, dir_fd=descriptor):
                mode = stat.S_IMODE(os.fstat(descriptor).st_mode)
                os.fchmod(descriptor, mode | stat.S_IWUSR)
                stack.callback(os.fchmod, descriptor, mode)
            yield descriptor, name


def _verify_unchanged(step: RestoreStep, directory_fd: int, name: str) -> bool:
    """Check again just before the path is replaced, since a large restore takes time."""
    try:
        mode, *other_fields = get_file_version(os.lstat(name, dir_fd=directory_fd))
    except FileNotFoundError:
        is_unchanged = step.current.kind == "absent"
    else:  # The mode may have been restored through another hard link.
        inode, size, mtime_ns, ctime_ns = other_fields
        version = stat.S_IFMT(mode) | step.current.mode, inode, size, mtime_ns, ctime_ns
        is_unchanged = step.current.matches_version(version)
    if not is_unchanged:
        step.skip_reason = CHANGED_SINCE
    return is_unchanged


def _describe_os_error(error: OSError) -> str:
    if is_missing_directory(error):
        return "its directory was removed or replaced since"
    if error.errno in (errno.ENOTEMPTY, errno.EEXIST):
        return "the directory is not empty"
    return f"cannot be restored: {error.strerror}"
