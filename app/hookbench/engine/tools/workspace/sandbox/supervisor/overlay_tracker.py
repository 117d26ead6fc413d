"""Compensates for two differences between an unprivileged overlay and a real directory.

A rename of a lower directory fails with EXDEV, and a copy-up separates a file from its hard links.
"""

# pathlib is slow to import.
# ruff: noqa: PTH123, PTH208

import errno
import os
import stat

from .operations import RENAME_EXCHANGE, Operation, try_lstat

_DIRECTORY_FLAGS = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


class OverlayTracker:
    def __init__(self, root: str, upper_directory: str) -> None:
        self.event_descriptor: int | None = None
        self.directories: dict[str, int] = {}
        self._prefix = f"{root}/"
        self._upper_directory = upper_directory
        self._link_origins: dict[str, str] = {}
        """By current path, the lower path of each copied-up file that had several hard links."""
        self._written_links: set[str] = set()

    def handle_operation(self, operation: Operation) -> None:
        path, destination = operation.path, operation.destination
        if not path.startswith(self._prefix):
            return
        if operation.kind == "remove":
            self._link_origins.pop(path, None)
        elif operation.kind in ("open", "setattr"):
            if origin := self._find_link_origin(operation, path):
                self._written_links.update((path, origin))
        elif destination.startswith(self._prefix):
            if operation.kind == "rename":
                self._prepare_rename(operation, path, destination)
                if operation.flags & RENAME_EXCHANGE:
                    self._prepare_rename(operation, destination, path)
            if origin := self._find_link_origin(operation, path):
                self._link_origins[destination] = origin

    def cancel_operation(self, operation: Operation) -> None:
        """A copy-up has no visible effect, so there is nothing to revert."""

    def process_events(self) -> None:
        """There are no watches."""

    def build_records(self) -> list[tuple[object, ...]]:
        """Return (path, is modified in place) for each copied-up file with several hard links."""
        return [
            (path.removeprefix(self._prefix), path in self._written_links)
            for path in self._written_links.union(self._link_origins.values())
        ]

    def _find_link_origin(self, operation: Operation, path: str) -> str | None:
        if path not in self._link_origins:
            result = try_lstat(path)
            if not (result and stat.S_ISREG(result.st_mode) and result.st_nlink > 1):
                return None
            upper_path = f"{self._upper_directory}/{path.removeprefix(self._prefix)}"
            if try_lstat(upper_path) or not try_lstat(operation.get_sandbox_path(path)):
                return None  # It was replaced or removed.
        return self._link_origins.setdefault(path, path)

    def _prepare_rename(self, operation: Operation, source: str, destination: str) -> None:
        result = try_lstat(operation.get_sandbox_path(source))
        if not (result and stat.S_ISDIR(result.st_mode)):
            return
        if try_lstat(source) and not _contains_mount_point(operation.thread_id, source):
            parent, _, name = source.rpartition("/")
            try:
                descriptor = _open_sandbox_directory(operation, parent)
                try:
                    self._copy_up_directory(operation, descriptor, name, source)
                finally:
                    os.close(descriptor)
            except OSError:  # The rename fails with EXDEV, upon which `mv` copies.
                return
        for path in [name for name in self._link_origins if name.startswith(f"{source}/")]:
            self._link_origins[destination + path.removeprefix(source)] = self._link_origins[path]

    def _copy_up_directory(self, operation: Operation, parent: int, name: str, path: str) -> None:
        """Replace the directory `name` with an equal one that exists only in the upper layer."""
        temporary_name = f".hookbench-{os.urandom(6).hex()}.tmp"
        try:
            os.rename(name, temporary_name, src_dir_fd=parent, dst_dir_fd=parent)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
        else:
            os.rename(temporary_name, name, src_dir_fd=parent, dst_dir_fd=parent)
            return
        source = os.open(name, _DIRECTORY_FLAGS, dir_fd=parent)
        try:
            os.mkdir(temporary_name, 0o700, dir_fd=parent)
            copy = os.open(temporary_name, _DIRECTORY_FLAGS, dir_fd=parent)
            try:
                self._move_entries(operation, source, copy, path)
                os.rename(temporary_name, name, src_dir_fd=parent, dst_dir_fd=parent)
            except OSError:
                for entry_name in os.listdir(copy):
                    os.rename(entry_name, entry_name, src_dir_fd=copy, dst_dir_fd=source)
                os.rmdir(temporary_name, dir_fd=parent)
                raise
            finally:
                os.close(copy)
        finally:
            os.close(source)

    def _move_entries(self, operation: Operation, source: int, copy: int, path: str) -> None:
        result = os.fstat(source)
        for entry in list(os.scandir(source)):
            if entry.is_dir(follow_symlinks=False):
                self._copy_up_directory(operation, source, entry.name, f"{path}/{entry.name}")
            else:
                self._find_link_origin(operation, f"{path}/{entry.name}")
            os.rename(entry.name, entry.name, src_dir_fd=source, dst_dir_fd=copy)
        for attribute in os.listxattr(source):
            if not attribute.startswith("security."):
                os.setxattr(copy, attribute, os.getxattr(source, attribute))
        os.chown(copy, result.st_uid, result.st_gid)
        os.chmod(copy, stat.S_IMODE(result.st_mode))
        os.utime(copy, ns=(result.st_atime_ns, result.st_mtime_ns))


def _open_sandbox_directory(operation: Operation, path: str) -> int:
    """Follow no symbolic link: an absolute one would resolve outside the sandbox."""
    descriptor = os.open(operation.get_sandbox_path("/"), os.O_PATH)
    for name in path.split("/")[1:]:
        parent = descriptor
        try:
            descriptor = os.open(name, os.O_PATH | _DIRECTORY_FLAGS, dir_fd=parent)
        finally:
            os.close(parent)
    return descriptor


def _contains_mount_point(thread_id: int, directory: str) -> bool:
    """A mount protects its path only from processes in the sandbox, and not from this one."""
    prefix = os.fsencode(f"{directory}/")
    for character in b"\\ \t\n":
        prefix = prefix.replace(bytes([character]), b"\\%03o" % character)
    with open(f"/proc/{thread_id}/mountinfo", "rb") as file:
        return any((line.split(b" ")[4] + b"/").startswith(prefix) for line in file)
