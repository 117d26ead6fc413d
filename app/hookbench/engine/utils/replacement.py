"""Atomic replacement of a file by a temporary file that has the same metadata."""

import errno
import os
import secrets
import stat
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

_CONTENT_HASH_ATTRIBUTES = frozenset({"security.ima", "security.evm"})
"""The kernel derives these from the content, so a copy would be invalid."""


@dataclass(frozen=True, slots=True)
class FileMetadata:
    user_id: int
    group_id: int
    mode: int
    link_count: int
    attributes: Mapping[str, bytes]
    """The extended attributes, which on Linux include the ACL and the security label."""


def read_metadata(file: Path | int) -> FileMetadata:
    """Read the metadata of `file`, a path or a file descriptor."""
    status = os.fstat(file) if isinstance(file, int) else file.stat()
    mode = stat.S_IMODE(status.st_mode)
    return FileMetadata(status.st_uid, status.st_gid, mode, status.st_nlink, _read_attributes(file))


def _read_attributes(file: Path | int) -> dict[str, bytes]:
    if not hasattr(os, "listxattr"):
        return {}
    try:
        names = os.listxattr(file)
    except OSError as error:
        if error.errno in (errno.ENOTSUP, errno.ENOSYS):
            return {}
        raise
    return {name: os.getxattr(file, name) for name in names if name not in _CONTENT_HASH_ATTRIBUTES}


@dataclass(frozen=True, slots=True)
class Replacement:
    """A temporary file next to its target. Write to `file`, then call `sync` and `commit`."""

    file: BinaryIO
    _name: str
    _target_name: str
    _directory_fd: int | None
    _metadata: FileMetadata | None
    _is_strict: bool

    def sync(self) -> None:
        """Apply the target's metadata, flush the file to the disk, and close it."""
        self.file.flush()  # First, because a write clears the set-user-ID bit.
        if self._metadata:
            self._apply_metadata(self.file.fileno(), self._metadata)
        os.fsync(self.file.fileno())
        self.file.close()

    def commit(self, *, overwrite: bool = True) -> None:
        """Rename the file to its target. Without `overwrite`, raise `FileExistsError` for one."""
        fd = self._directory_fd
        if not overwrite:
            try:
                os.link(self._name, self._target_name, src_dir_fd=fd, dst_dir_fd=fd)
            except FileExistsError:
                raise
            except OSError:
                pass  # The file system has no hard links.
            else:
                return
        os.replace(self._name, self._target_name, src_dir_fd=fd, dst_dir_fd=fd)

    def _apply_metadata(self, fd: int, metadata: FileMetadata) -> None:
        current = read_metadata(fd)
        # In this order: a change of owner clears capabilities and the set-user-ID bit, and an ACL
        # changes the mode, which may then forbid setting other attributes.
        if (current.user_id, current.group_id) != (metadata.user_id, metadata.group_id):
            with self._report_failure("owner and group"):
                os.fchown(fd, metadata.user_id, metadata.group_id)
        names = {*current.attributes, *metadata.attributes}
        for name in sorted(names, key=lambda name: name.startswith("system.")):
            with self._report_failure(f"extended attribute {name}"):
                if name not in metadata.attributes:  # Inherited from the directory.
                    os.removexattr(fd, name)
                elif metadata.attributes[name] != current.attributes.get(name):
                    os.setxattr(fd, name, metadata.attributes[name])
        if stat.S_IMODE(os.fstat(fd).st_mode) != metadata.mode:
            with self._report_failure("mode"):
                os.fchmod(fd, metadata.mode)

    @contextmanager
    def _report_failure(self, subject: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if self._is_strict:
                message = f"its {subject} cannot be preserved ({error.strerror})"
                raise OSError(error.errno, message) from error


@contextmanager
def open_replacement(
    target_name: str,
    metadata: FileMetadata | None,
    mode: int = 0o666,
    *,
    directory_fd: int | None = None,
    is_strict: bool = True,
) -> Iterator[Replacement]:
    """Create a replacement for a file, and delete it unless it is committed.

    Args:
        target_name: The file's name in `directory_fd`, or its path.
        metadata: That of the existing file, or None for a new file.
        mode: The mode of a new file, before the umask.
        directory_fd: The open directory of the file.
        is_strict: Whether `sync` raises `OSError` if it cannot apply all of `metadata`.
    """
    name = str(Path(target_name).with_name(f".hookbench-{secrets.token_hex(6)}.tmp"))

    def open_descriptor(path: str, flags: int) -> int:
        # The content stays private until the target's own permissions are applied.
        return os.open(path, flags, 0o600 if metadata else mode, dir_fd=directory_fd)

    try:
        with open(name, "xb", opener=open_descriptor) as file:
            yield Replacement(file, name, target_name, directory_fd, metadata, is_strict)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(name, dir_fd=directory_fd)
