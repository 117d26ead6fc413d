"""The seccomp filter that traps modifying system calls, and its notification descriptor."""

import ctypes
import errno
import fcntl
import os
import struct

_LIBC = ctypes.CDLL(None, use_errno=True)

# By name, the numbers on x86-64 and aarch64.
_SYSCALL_NUMBERS: dict[str, tuple[int, int | None]] = {
    "open": (2, None),
    "creat": (85, None),
    "openat": (257, 56),
    "openat2": (437, 437),
    "mkdir": (83, None),
    "mkdirat": (258, 34),
    "mknod": (133, None),
    "mknodat": (259, 33),
    "symlink": (88, None),
    "symlinkat": (266, 36),
    "link": (86, None),
    "linkat": (265, 37),
    "unlink": (87, None),
    "rmdir": (84, None),
    "unlinkat": (263, 35),
    "rename": (82, None),
    "renameat": (264, 38),
    "renameat2": (316, 276),
    "truncate": (76, 45),
    "chmod": (90, None),
    "fchmod": (91, 52),
    "fchmodat": (268, 53),
    "fchmodat2": (452, 452),
    "chown": (92, None),
    "lchown": (94, None),
    "fchown": (93, 55),
    "fchownat": (260, 54),
    "utime": (132, None),
    "utimes": (235, None),
    "futimesat": (261, None),
    "utimensat": (280, 88),
    "setxattr": (188, 5),
    "lsetxattr": (189, 6),
    "fsetxattr": (190, 7),
    "setxattrat": (463, 463),
    "removexattr": (197, 14),
    "lremovexattr": (198, 15),
    "fremovexattr": (199, 16),
    "removexattrat": (466, 466),
}
# By machine: the column above, the audit architecture, and the number of `seccomp`.
_ARCHITECTURES = {"x86_64": (0, 0xC000003E, 317), "aarch64": (1, 0xC00000B7, 277)}
# On i386 and ARM: open, creat, brk, exit_group and openat. Any 32-bit program calls one of them.
_COMPAT_SYSCALL_NUMBERS = (5, 8, 45, 248, 252, 295, 322)
_X32_SYSCALL_BIT = 0x40000000
_IO_URING_SETUP = 425
WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC

_BPF_LOAD, _BPF_JUMP_EQUAL, _BPF_JUMP_SET, _BPF_RETURN = 0x20, 0x15, 0x45, 0x06
_NUMBER_OFFSET, _ARCHITECTURE_OFFSET, _ARGUMENTS_OFFSET = 0, 4, 16
_RET_ALLOW, _RET_USER_NOTIF, _RET_ERRNO = 0x7FFF0000, 0x7FC00000, 0x00050000
_PR_SET_NO_NEW_PRIVS = 38
_SET_MODE_FILTER = 1
_FLAG_SPEC_ALLOW, _FLAG_NEW_LISTENER, _FLAG_WAIT_KILLABLE_RECV = 4, 8, 32
_IOCTL_RECV, _IOCTL_SEND, _IOCTL_SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082104
_FLAG_CONTINUE = _FLAG_SYNC_WAKE_UP = 1
_NOTIFICATION = struct.Struct("QIIiIQ6Q")
_RESPONSE = struct.Struct("QqiI")
_MIN_KERNEL_VERSION = (5, 8)  # For _FLAG_CONTINUE, and POLLHUP when the last process exits.


def _get_architecture(machine: str) -> tuple[dict[str, int], int, int]:
    if machine not in _ARCHITECTURES or struct.calcsize("P") != 8:
        raise OSError(errno.ENOSYS, f"only 64-bit x86_64 and aarch64 are supported, got {machine}")
    column, audit_architecture, seccomp_number = _ARCHITECTURES[machine]
    numbers = {
        name: number
        for name, row in _SYSCALL_NUMBERS.items()
        if (number := row[column]) is not None
    }
    return numbers, audit_architecture, seccomp_number


def build_filter(machine: str) -> bytes:
    """Return the classic BPF program for `machine`, as `uname` names it."""
    numbers, audit_architecture, _ = _get_architecture(machine)
    # An instruction is (opcode, operand, label if true, label if false). "" falls through.
    blocks: dict[str, list[tuple[int, int, str, str]]] = {
        "start": [
            (_BPF_LOAD, _ARCHITECTURE_OFFSET, "", ""),
            (_BPF_JUMP_EQUAL, audit_architecture, "", "compat"),
            (_BPF_LOAD, _NUMBER_OFFSET, "", ""),
            (_BPF_JUMP_SET, _X32_SYSCALL_BIT, "notify", ""),
            *[
                (_BPF_JUMP_EQUAL, number, name if name in ("open", "openat") else "notify", "")
                for name, number in numbers.items()
            ],
            # io_uring bypasses seccomp. Its users fall back to system calls, as under Docker.
            (_BPF_JUMP_EQUAL, _IO_URING_SETUP, "unsupported", "allow"),
        ],
        **{
            name: [
                (_BPF_LOAD, _ARGUMENTS_OFFSET + 8 * flags_index, "", ""),
                (_BPF_JUMP_SET, WRITE_FLAGS, "notify", "allow"),
            ]
            for name, flags_index in (("open", 1), ("openat", 2))
        },
        "compat": [
            (_BPF_LOAD, _NUMBER_OFFSET, "", ""),
            *[(_BPF_JUMP_EQUAL, number, "notify", "") for number in _COMPAT_SYSCALL_NUMBERS],
        ],
        "allow": [(_BPF_RETURN, _RET_ALLOW, "", "")],
        "notify": [(_BPF_RETURN, _RET_USER_NOTIF, "", "")],
        "unsupported": [(_BPF_RETURN, _RET_ERRNO | errno.ENOSYS, "", "")],
    }
    instructions: list[tuple[int, int, str, str]] = []
    label_indexes = {}
    for label, block in blocks.items():
        label_indexes[label] = len(instructions)
        instructions += block
    program = b""
    for index, (opcode, operand, *labels) in enumerate(instructions):
        offsets = [label_indexes[label] - index - 1 if label else 0 for label in labels]
        program += struct.pack("HBBI", opcode, *offsets, operand)
    return program


def install_filter() -> int:
    """Install the filter on this process and return its listener, or raise `OSError`."""
    system = os.uname()
    major, minor, *_ = system.release.replace("-", ".").split(".")
    if minor.isdigit() and (int(major), int(minor)) < _MIN_KERNEL_VERSION:
        raise OSError(errno.ENOSYS, f"Linux 5.8 or later is required, got {system.release}")
    *_, seccomp_number = _get_architecture(system.machine)
    program = build_filter(system.machine)
    buffer = ctypes.create_string_buffer(program)
    header = struct.pack("HP", len(program) // 8, ctypes.addressof(buffer))
    _LIBC.prctl(*map(ctypes.c_ulong, (_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)))
    for optional_flags in (_FLAG_WAIT_KILLABLE_RECV, 0):  # The flag needs Linux 5.19.
        flags = _FLAG_SPEC_ALLOW | _FLAG_NEW_LISTENER | optional_flags
        arguments = map(ctypes.c_long, (seccomp_number, _SET_MODE_FILTER, flags))
        if (descriptor := _LIBC.syscall(*arguments, header)) >= 0:
            return int(descriptor)
    code = ctypes.get_errno()
    raise OSError(code, f"seccomp failed: {os.strerror(code)}")


class Notification:
    """A trapped system call, which blocks until `Listener.resume_syscall`."""

    __slots__ = ("arguments", "id", "name", "thread_id")

    def __init__(self, identifier: int, thread_id: int, name: str, arguments: list[int]) -> None:
        self.id = identifier
        self.thread_id = thread_id
        self.name = name
        """Empty for a system call of a 32-bit ABI."""
        self.arguments = arguments


class Listener:
    """Once its descriptor is closed, trapped system calls fail with ENOSYS instead of blocking."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        numbers, self._audit_architecture, _ = _get_architecture(os.uname().machine)
        self._names = {number: name for name, number in numbers.items()}
        try:  # noqa: SIM105
            fcntl.ioctl(descriptor, _IOCTL_SET_FLAGS, _FLAG_SYNC_WAKE_UP)
        except OSError:  # An optimization of Linux 6.6.
            pass

    def receive_notification(self) -> Notification | None:
        """Return None if a signal interrupted the system call first."""
        buffer = bytearray(_NOTIFICATION.size)
        try:
            fcntl.ioctl(self.descriptor, _IOCTL_RECV, buffer)
        except FileNotFoundError, InterruptedError:
            return None
        identifier, thread_id, _, number, architecture, _, *arguments = _NOTIFICATION.unpack(buffer)
        name = self._names.get(number, "") if architecture == self._audit_architecture else ""
        return Notification(identifier, thread_id, name, arguments)

    def fail_syscall(self, notification: Notification, code: int) -> None:
        """Make the system call return the errno `code` without executing."""
        try:  # noqa: SIM105
            fcntl.ioctl(self.descriptor, _IOCTL_SEND, _RESPONSE.pack(notification.id, 0, -code, 0))
        except FileNotFoundError:
            pass

    def resume_syscall(self, notification: Notification) -> bool:
        """Return False if the system call was interrupted, and will not execute."""
        try:
            response = _RESPONSE.pack(notification.id, 0, 0, _FLAG_CONTINUE)
            fcntl.ioctl(self.descriptor, _IOCTL_SEND, response)
        except FileNotFoundError:
            return False
        return True
