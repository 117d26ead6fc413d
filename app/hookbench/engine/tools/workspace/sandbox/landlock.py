"""Blocks connections to abstract Unix sockets outside the sandbox, with a Landlock scope.

Those sockets belong to the network namespace, which a command with network access shares. As a
script, this file applies the scope and then executes its arguments. It imports only the standard
library.
"""

import ctypes
import os
import signal
import struct
import sys

_CREATE_RULESET, _RESTRICT_SELF = 444, 446
_QUERY_VERSION = 1
_SCOPE_ABSTRACT_UNIX_SOCKET = 1
_MIN_SCOPE_VERSION = 6
_PR_SET_NO_NEW_PRIVS = 38


def build_launcher_arguments() -> list[str]:
    """Return the prefix that runs a program in the scope, or [] if the kernel has no scopes."""
    if _call_libc("syscall", _CREATE_RULESET, 0, 0, _QUERY_VERSION) < _MIN_SCOPE_VERSION:
        return []
    if getattr(sys, "frozen", False):
        return [sys.executable, "-P", "-m", __name__]
    return [sys.executable, "-I", "-S", __file__]


def _call_libc(function_name: str, *arguments: int | bytes) -> int:
    function = getattr(ctypes.CDLL(None, use_errno=True), function_name)
    return int(function(*(ctypes.c_long(x) if isinstance(x, int) else x for x in arguments)))


def _execute_in_scope(arguments: list[str]) -> None:
    attributes = struct.pack("QQQ", 0, 0, _SCOPE_ABSTRACT_UNIX_SOCKET)
    ruleset = _call_libc("syscall", _CREATE_RULESET, attributes, len(attributes), 0)
    if (
        ruleset < 0
        or _call_libc("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
        or _call_libc("syscall", _RESTRICT_SELF, ruleset, 0)
    ):
        sys.exit(f"Cannot apply the Landlock scope: {os.strerror(ctypes.get_errno())}.")
    for signal_number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them at startup.
        signal.signal(signal_number, signal.SIG_DFL)
    os.execv(arguments[0], arguments)


if __name__ == "__main__":
    _execute_in_scope(sys.argv[1:])
