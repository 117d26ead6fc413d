"""Reads and writes of a resolved path that follow no symbolic link below the workspace root.

`PathAccess` checks a path by name. These functions open it one component at a time, so a
component that is replaced by a link after that check causes an error, and is not followed.
"""

import errno
import hashlib
import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from hookbench.engine.errors import FileError
from hookbench.engine.utils.files import MAX_TEXT_BYTES
from hookbench.engine.utils.replacement import FileMetadata, open_replacement, read_metadata

_HAS_DIRECTORY_FDS = os.open in os.supports_dir_fd


def _combine_flags(*names: str) -> int:
    """Combine those of the `os` flags `names` that this platform has."""
    return sum(getattr(os, name, 0) for name in names)


_DIRECTORY_FLAGS = _combine_flags("O_PATH", "O_DIRECTORY", "O_NOFOLLOW")
_FILE_FLAGS = _combine_flags("O_RDONLY", "O_NOFOLLOW", "O_NONBLOCK", "O_BINARY")


class FileChangedError(FileError):
    """The file is no longer in the state that a write was planned for."""

    def __init__(self, path: Path) -> None:
        super().__init__(
            path, "changed just before the write, so nothing was written. Read it again"
        )


@dataclass(frozen=True)
class FileSnapshot:
    data: bytes
    """The content, up to one byte past `MAX_TEXT_BYTES`."""
    status: os.stat_result

    @cached_property
    def digest(self) -> str:
        return hash_content(self.data)


def hash_content(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def read_snapshot(root: Path, target: Path) -> FileSnapshot:
    """Read the regular file `target`. Raise `OSError` or `FileError`."""
    with (
        _open_parent(root, target) as (directory_fd, name),
        _open_file(directory_fd, name, target) as fd,
    ):
        return _read_open_file(fd)


def write_file(root: Path, target: Path, data: bytes, expected: FileSnapshot | None) -> None:
    """Atomically replace `target`, which must have the content `expected`, or be absent if None."""
    with _open_parent(root, target, create=expected is None) as (directory_fd, name):
        metadata = _verify_file(directory_fd, name, target, expected)[0] if expected else None
        with open_replacement(name, metadata, directory_fd=directory_fd) as replacement:
            replacement.file.write(data)
            replacement.sync()
            # The sync can take seconds, so everything is verified again after it.
            current_metadata, status = (
                _verify_file(directory_fd, name, target, expected) if expected else (None, None)
            )
            if not (
                current_metadata == metadata
                and _is_parent_unchanged(root, target, directory_fd)
                and _get_stat_key(status) == _get_stat_key(_stat_entry(directory_fd, name))
            ):
                raise FileChangedError(target)
            try:
                replacement.commit(overwrite=expected is not None)
            except FileExistsError as error:
                raise FileChangedError(target) from error


def _verify_file(
    directory_fd: int | None, name: str, target: Path, expected: FileSnapshot
) -> tuple[FileMetadata, os.stat_result]:
    try:
        with _open_file(directory_fd, name, target) as fd:
            current, metadata = _read_open_file(fd), read_metadata(fd)
    except FileNotFoundError as error:
        raise FileChangedError(target) from error
    if current.data != expected.data or metadata.link_count != 1:
        raise FileChangedError(target)
    return metadata, current.status


def _is_parent_unchanged(root: Path, target: Path, directory_fd: int | None) -> bool:
    """Return whether `directory_fd` is still the parent of `target`, and was not moved away."""
    with _open_parent(root, target) as (current_fd, _):
        return (
            directory_fd is None
            or current_fd is None
            or os.path.sameopenfile(directory_fd, current_fd)
        )


def _stat_entry(directory_fd: int | None, name: str) -> os.stat_result | None:
    try:
        return os.stat(name, dir_fd=directory_fd, follow_symlinks=False)
    except FileNotFoundError:
        return None


def _get_stat_key(status: os.stat_result | None) -> tuple[int, ...] | None:
    return status and (status.st_ino, status.st_size, status.st_mtime_ns, status.st_nlink)


def _read_open_file(fd: int) -> FileSnapshot:
    status = os.fstat(fd)
    with open(fd, "rb", closefd=False) as file:
        # A read allocates the size that it is given, which would dominate a search of small files.
        data = file.read(min(status.st_size, MAX_TEXT_BYTES) + 1)
        if len(data) > status.st_size:
            data += file.read(MAX_TEXT_BYTES + 1 - len(data))
    return FileSnapshot(data, status)


@contextmanager
def _open_file(directory_fd: int | None, name: str, target: Path) -> Iterator[int]:
    # Checked before the open too, since opening a device or a pipe has side effects.
    _require_regular_file(os.stat(name, dir_fd=directory_fd, follow_symlinks=False), target)
    fd = os.open(name, _FILE_FLAGS, dir_fd=directory_fd)
    try:
        _require_regular_file(os.fstat(fd), target)
        yield fd
    finally:
        os.close(fd)


def _require_regular_file(status: os.stat_result, target: Path) -> None:
    if not stat.S_ISREG(status.st_mode):
        raise FileError(target, "is not a regular file")


@contextmanager
def _open_parent(
    root: Path, target: Path, *, create: bool = False
) -> Iterator[tuple[int | None, str]]:
    """Yield the descriptor of the parent of `target` and its name, or None and its whole path."""
    if target == root:
        raise FileError(target, "is not a regular file")
    if not _HAS_DIRECTORY_FDS:
        if Path(os.path.realpath(target)) != target:
            raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
        if create:
            target.parent.mkdir(parents=True, exist_ok=True)
        yield None, str(target)
        return
    with ExitStack() as descriptors:
        descriptors.callback(os.close, fd := os.open(root, _DIRECTORY_FLAGS))
        for name in target.parts[len(root.parts) : -1]:
            if create:
                with suppress(FileExistsError):
                    os.mkdir(name, dir_fd=fd)
            descriptors.callback(os.close, fd := os.open(name, _DIRECTORY_FLAGS, dir_fd=fd))
        yield fd, target.name
