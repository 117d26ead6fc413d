"""The seccomp filter for what mounts and namespaces do not isolate."""

import errno
import platform
import struct
from typing import NamedTuple


class _Architecture(NamedTuple):
    audit_id: int
    socket: int
    socketpair: int
    clone: int
    unshare: int
    keyring_calls: tuple[int, ...]


_ARCHITECTURES = {
    "x86_64": _Architecture(0xC000003E, 41, 53, 56, 272, (248, 249, 250)),
    "aarch64": _Architecture(0xC00000B7, 198, 199, 220, 97, (217, 218, 219)),
}
_IO_URING_SETUP, _CLONE3, _FIRST_X32_CALL = 425, 435, 0x40000000
_AF_UNIX, _AF_VSOCK, _SOCK_STREAM, _SOCK_SEQPACKET, _SOCKET_TYPE_MASK = 1, 40, 1, 5, 0xF
_CLONE_NEWUSER = 0x10000000

# Offsets in `struct seccomp_data`, and classic BPF opcodes.
_NUMBER, _ARCHITECTURE, _FIRST_ARGUMENT, _SECOND_ARGUMENT = 0, 4, 16, 24
_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _IF_ANY_BIT, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x45, 0x06


def _encode(opcode: int, operand: int, true_offset: int = 0, false_offset: int = 0) -> bytes:
    return struct.pack("HBBI", opcode, true_offset, false_offset, operand)


_ALLOW = _encode(_RETURN, 0x7FFF0000)
_DENY = _encode(_RETURN, 0x00050000 | errno.EPERM)
_NOT_IMPLEMENTED = _encode(_RETURN, 0x00050000 | errno.ENOSYS)


def is_architecture_supported() -> bool:
    return platform.machine() in _ARCHITECTURES


def build_syscall_filter(*, allow_unix_sockets: bool) -> bytes:
    """Return the BPF program for bubblewrap's `--seccomp`."""
    calls = _ARCHITECTURES[platform.machine()]
    denied_families = [_AF_VSOCK] if allow_unix_sockets else [_AF_VSOCK, _AF_UNIX]
    # In a mount namespace of its own, a process could rename or delete a protected mount point.
    deny_user_namespace = [
        _encode(_LOAD, _FIRST_ARGUMENT),
        *_branch(_IF_ANY_BIT, _CLONE_NEWUSER, _DENY),
        _ALLOW,
    ]
    program = [
        _encode(_LOAD, _ARCHITECTURE),
        _encode(_IF_EQUAL, calls.audit_id, true_offset=1),
        _NOT_IMPLEMENTED,
        _encode(_LOAD, _NUMBER),
        *_branch(_IF_AT_LEAST, _FIRST_X32_CALL, _NOT_IMPLEMENTED),
        # A filter cannot inspect the arguments of the first two. Their callers have fallbacks.
        *(
            *_branch(_IF_EQUAL, number, _NOT_IMPLEMENTED)
            for number in (_IO_URING_SETUP, _CLONE3, *calls.keyring_calls)
        ),
        *_branch(_IF_EQUAL, calls.clone, *deny_user_namespace),
        *_branch(_IF_EQUAL, calls.unshare, *deny_user_namespace),
        *_branch(
            _IF_EQUAL,
            calls.socket,
            _encode(_LOAD, _FIRST_ARGUMENT),
            *(*_branch(_IF_EQUAL, family, _DENY) for family in denied_families),
            _ALLOW,
        ),
    ]
    if not allow_unix_sockets:  # One socket of a datagram pair can send to any address.
        program += _branch(
            _IF_EQUAL,
            calls.socketpair,
            _encode(_LOAD, _SECOND_ARGUMENT),
            _encode(_AND, _SOCKET_TYPE_MASK),
            *_branch(_IF_EQUAL, _SOCK_STREAM, _ALLOW),
            *_branch(_IF_EQUAL, _SOCK_SEQPACKET, _ALLOW),
            _DENY,
        )
    return b"".join([*program, _ALLOW])


def _branch(comparison: int, operand: int, *body: bytes) -> list[bytes]:
    """Return instructions that execute `body` if the comparison holds, and skip it otherwise."""
    return [_encode(comparison, operand, false_offset=len(body)), *body]
