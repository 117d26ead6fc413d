"""The state of one path, as a checkpoint records it."""

import os
import stat
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from operator import attrgetter
from typing import Any, Literal, NamedTuple, Self

from hookbench.engine.tools.checkpointer import FileVersion
from hookbench.engine.tools.workspace.checkpoints.limits import MAX_FILE_BYTES

type FileKind = Literal["absent", "file", "symlink", "directory", "special"]
type ContentSink = Callable[[bytes], str]
"""Returns the digest of a file's content, and may store the content."""

get_file_version: Callable[[os.stat_result], FileVersion] = attrgetter(
    "st_mode", "st_ino", "st_size", "st_mtime_ns", "st_ctime_ns"
)

_SECOND_NS = 10**9
_FINE_TICK_NS = 20_000_000
_COARSE_TICK_NS = 2 * _SECOND_NS
_READ_ATTEMPTS = 3


class FileState(NamedTuple):
    """Stored as a JSON array, so a new field must be added last."""

    kind: FileKind
    mode: int = 0
    """The permission bits."""
    uid: int = 0
    gid: int = 0
    size: int = 0
    inode: int = 0
    mtime_ns: int = 0
    ctime_ns: int = 0
    """0 if a later write could have the same timestamp, so that the file is read again."""
    link_count: int = 1
    digest: str = ""
    target: str = ""
    """Of a symbolic link."""
    gap: str = ""
    """If the content is not stored, a key of `GAP_DESCRIPTIONS`."""
    attributes: Sequence[Sequence[str]] = ()
    """The name and hexadecimal value of each extended attribute."""
    links: Sequence[str] = ()
    """In a recorded change, the other workspace paths of this inode."""

    @classmethod
    def from_json(cls, fields: list[Any]) -> Self:
        return cls._make(fields)

    def has_same_content(self, other: Self) -> bool:
        if self.kind != other.kind:
            return False
        if self.kind == "file" and not (self.digest and other.digest):
            return self._identity == other._identity
        return (self.digest, self.target, self.gap) == (other.digest, other.target, other.gap)

    def is_equivalent(self, other: Self) -> bool:
        """Return whether the type, content and mode are equal."""
        return self.mode == other.mode and self.has_same_content(other)

    def is_unchanged_in(self, later: Self) -> bool:
        """Like `is_equivalent`, but a hard link that was split or joined is a change too."""
        is_relinked = self.inode != later.inode and max(self.link_count, later.link_count) > 1
        return not is_relinked and self.is_equivalent(later)

    def matches_version(self, version: FileVersion | None) -> bool:
        """Ignore `st_ctime_ns`, which also changes with the link count."""
        if version is None or self.kind == "absent":
            return version is None and self.kind == "absent"
        mode, *identity, _ = version
        if self.kind == "directory":
            return stat.S_ISDIR(mode) and stat.S_IMODE(mode) == self.mode
        return stat.S_IMODE(mode) == self.mode and tuple(identity) == self._identity

    def is_current(self, result: os.stat_result) -> bool:
        """Return whether `result` proves that the file need not be read again."""
        is_same = self.ctime_ns == result.st_ctime_ns
        return is_same and not self.gap and self.matches_version(get_file_version(result))

    @property
    def _identity(self) -> tuple[int, int, int]:
        return self.inode, self.size, self.mtime_ns


ABSENT = FileState("absent")


def read_state(directory_fd: int, name: str, add_content: ContentSink) -> FileState:
    """Return the state of `name`, without following a symbolic link or opening a special file."""
    state = ABSENT
    for _ in range(_READ_ATTEMPTS):
        try:
            result = os.lstat(name, dir_fd=directory_fd)
            state = build_state(result)
            if state.kind == "symlink":
                return state._replace(target=os.readlink(name, dir_fd=directory_fd))
            if state.kind != "file" or state.gap:
                return state
            content = _read_unchanged_file(directory_fd, name, result)
        except FileNotFoundError:
            return ABSENT
        except OSError:
            if state is ABSENT:
                raise
            return state._replace(gap="unreadable")
        if content:
            return state._replace(digest=add_content(content[0]), attributes=content[1])
    return state._replace(gap="unstable")


def build_state(result: os.stat_result) -> FileState:
    """Return the state that `result` describes, without content or link target."""
    mode, gap = stat.S_IMODE(result.st_mode), ""
    kind: FileKind
    if stat.S_ISDIR(result.st_mode):
        return FileState("directory", mode, result.st_uid, result.st_gid)
    if stat.S_ISREG(result.st_mode):
        kind, gap = "file", "size" if result.st_size > MAX_FILE_BYTES else ""
    elif stat.S_ISLNK(result.st_mode):
        kind = "symlink"
    else:
        kind, gap = "special", "" if stat.S_ISFIFO(result.st_mode) else "special"
    return FileState(
        kind,
        mode,
        result.st_uid,
        result.st_gid,
        result.st_size,
        result.st_ino,
        result.st_mtime_ns,
        0 if _is_racy(result) else result.st_ctime_ns,
        result.st_nlink,
        gap=gap,
    )


def _is_racy(result: os.stat_result) -> bool:
    """Return whether a write from now on could leave the timestamps in `result` unchanged."""
    if result.st_mtime_ns % _SECOND_NS:
        return result.st_ctime_ns > time.time_ns() - _FINE_TICK_NS
    return max(result.st_ctime_ns, result.st_mtime_ns) > time.time_ns() - _COARSE_TICK_NS


def _read_unchanged_file(
    directory_fd: int, name: str, expected: os.stat_result
) -> tuple[bytes, list[list[str]]] | None:
    """Return the content and extended attributes, or None if the file differs from `expected`."""
    descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=directory_fd)
    try:
        chunks, remaining = [], expected.st_size
        while remaining and (chunk := os.read(descriptor, remaining)):
            chunks.append(chunk)
            remaining -= len(chunk)
        if get_file_version(os.fstat(descriptor)) != get_file_version(expected):
            return None
        return b"".join(chunks), _read_attributes(descriptor)
    finally:
        os.close(descriptor)


def _read_attributes(descriptor: int) -> list[list[str]]:
    with suppress(OSError, AttributeError):  # The file system or the platform has none.
        return [[name, os.getxattr(descriptor, name).hex()] for name in os.listxattr(descriptor)]
    return []
