"""Decodes a trapped system call into an operation on resolved paths."""

# pathlib is slow to import.
# ruff: noqa: PTH115

import errno
import os
import sys
from collections.abc import Container

from .seccomp import WRITE_FLAGS, Notification

_AT_FDCWD = -100
_AT_SYMLINK_NOFOLLOW, _AT_SYMLINK_FOLLOW = 0x100, 0x400
_PATH_MAX = 4096
_MAX_SYMLINK_COUNT = 40
_ADDRESS_MASK = (1 << 56) - 1  # aarch64 ignores the top byte of a pointer.
AT_REMOVEDIR = 0x200
RENAME_EXCHANGE = 2

# The indexes of the directory descriptor argument and the path argument.
type _PathIndexes = tuple[int | None, int | None]
_PATH, _DESCRIPTOR, _AT = (None, 0), (0, None), (0, 1)
# By system call: the kind, the path, the index of the flags, and the destination.
_SIGNATURES: dict[str, tuple[str, _PathIndexes, int | None, _PathIndexes | None]] = {
    name: signature
    for names, signature in {
        "open": ("open", _PATH, 1, None),
        "creat": ("open", _PATH, None, None),
        "openat openat2": ("open", _AT, 2, None),
        "mkdir mknod": ("create", _PATH, None, None),
        "mkdirat mknodat": ("create", _AT, None, None),
        "symlink": ("create", (None, 1), None, None),
        "symlinkat": ("create", (1, 2), None, None),
        "link": ("link", _PATH, None, (None, 1)),
        "linkat": ("link", _AT, 4, (2, 3)),
        "unlink rmdir": ("remove", _PATH, None, None),
        "unlinkat": ("remove", _AT, 2, None),
        "rename": ("rename", _PATH, None, (None, 1)),
        "renameat": ("rename", _AT, None, (2, 3)),
        "renameat2": ("rename", _AT, 4, (2, 3)),
        "truncate chmod chown utime utimes setxattr removexattr": ("setattr", _PATH, None, None),
        "lchown lsetxattr lremovexattr": ("setattr", _PATH, None, None),
        "fchmod fchown fsetxattr fremovexattr": ("setattr", _DESCRIPTOR, None, None),
        "fchmodat futimesat": ("setattr", _AT, None, None),
        "fchmodat2 utimensat": ("setattr", _AT, 3, None),
        "fchownat": ("setattr", _AT, 4, None),
        "setxattrat removexattrat": ("setattr", _AT, 2, None),
    }.items()
    for name in names.split()
}


class Operation:
    """Paths are absolute in the command's mount namespace, and empty if they name no file."""

    __slots__ = ("destination", "flags", "kind", "path", "thread_id")

    def __init__(self, kind: str, thread_id: int, path: str, destination: str, flags: int) -> None:
        self.kind = kind
        """`open`, `create`, `link`, `remove`, `rename` or `setattr`."""
        self.thread_id = thread_id
        self.path = path
        self.destination = destination
        """The new name, for `link` and `rename`."""
        self.flags = flags

    def get_sandbox_path(self, path: str) -> str:
        """Return a path by which this process reaches `path` through the command's mounts."""
        return f"/proc/{self.thread_id}/root{path}"


def try_lstat(path: str) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except OSError:
        return None


def decode_operation(notification: Notification, directories: Container[str]) -> Operation | None:
    """Return None if the system call modifies nothing. Raise `OSError` if it cannot be inspected.

    `directories` holds paths that are known to contain no symbolic link.
    """
    name, arguments, thread_id = notification.name, notification.arguments, notification.thread_id
    kind, path_indexes, flags_index, destination_indexes = _SIGNATURES[name]
    flags = 0 if flags_index is None else arguments[flags_index]
    try:
        if name == "creat":
            flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
        elif name == "rmdir":
            flags = AT_REMOVEDIR
        elif name == "openat2":
            flags = int.from_bytes(_read_memory(thread_id, flags, 8), sys.byteorder)
        if kind == "open" and (not flags & WRITE_FLAGS or flags & (os.O_PATH | os.O_DIRECTORY)):
            return None
        follow_symlink = _is_symlink_followed(name, kind, flags)
        path = _read_path(notification, path_indexes, follow_symlink, directories)
        destination = ""
        if destination_indexes:
            destination = _read_path(notification, destination_indexes, False, directories)
    except OSError as error:
        # The thread exited, or passed an invalid descriptor or address.
        if error.errno in (errno.ENOENT, errno.ESRCH, errno.EIO):
            return None
        raise
    return Operation(kind, thread_id, path, destination, flags)


def _is_symlink_followed(name: str, kind: str, flags: int) -> bool:
    match kind:
        case "open":
            return not flags & os.O_NOFOLLOW and not (flags & os.O_CREAT and flags & os.O_EXCL)
        case "setattr":
            return not name.startswith("l") and not flags & _AT_SYMLINK_NOFOLLOW
        case _:
            return kind == "link" and bool(flags & _AT_SYMLINK_FOLLOW)


def _read_memory(thread_id: int, address: int, size: int) -> bytes:
    descriptor = os.open(f"/proc/{thread_id}/mem", os.O_RDONLY)
    try:
        return os.pread(descriptor, size, address & _ADDRESS_MASK)
    finally:
        os.close(descriptor)


def _read_path(
    notification: Notification,
    indexes: _PathIndexes,
    follow_symlink: bool,
    directories: Container[str],
) -> str:
    thread_id, arguments = notification.thread_id, notification.arguments
    descriptor_index, path_index = indexes
    path = base = ""
    if path_index is not None and (address := arguments[path_index]):
        data = _read_memory(thread_id, address, _PATH_MAX)
        path = os.fsdecode(data[: data.find(0)])
    if not path.startswith("/"):
        descriptor = _AT_FDCWD if descriptor_index is None else arguments[descriptor_index]
        descriptor &= 0xFFFFFFFF
        link_name = "cwd" if descriptor == _AT_FDCWD & 0xFFFFFFFF else f"fd/{descriptor}"
        base = os.readlink(f"/proc/{thread_id}/{link_name}")
        if not base.startswith("/"):  # A pipe or a socket.
            return ""
    return _resolve_path(thread_id, base.rstrip("/"), path, follow_symlink, directories)


def _resolve_path(
    thread_id: int, resolved: str, path: str, follow_symlink: bool, directories: Container[str]
) -> str:
    """Resolve `path` from the directory `resolved`. `realpath` would use this process's root."""
    parent, _, name = (f"{resolved}/{path}" if resolved else path).rpartition("/")
    if parent in directories:
        resolved, path = parent, name
    components = path.rstrip("/").split("/")[::-1]
    symlink_count = 0
    while components:
        if (name := components.pop()) in ("", "."):
            continue
        if name == "..":
            resolved = resolved.rpartition("/")[0]
            continue
        candidate = f"{resolved}/{name}"
        if candidate in ("/proc/self", "/proc/thread-self"):
            resolved = f"/proc/{thread_id}"
            continue
        target = ""
        if (components or follow_symlink) and candidate not in directories:
            is_own_proc = candidate.startswith(f"/proc/{thread_id}/")
            try:  # noqa: SIM105
                target = os.readlink(
                    candidate if is_own_proc else f"/proc/{thread_id}/root{candidate}"
                )
            except OSError:  # Not a symbolic link.
                pass
        if not target:
            resolved = candidate
            continue
        if (symlink_count := symlink_count + 1) > _MAX_SYMLINK_COUNT:
            return ""
        if target.startswith("/"):
            resolved = ""
        components += target.split("/")[::-1]
    return resolved
