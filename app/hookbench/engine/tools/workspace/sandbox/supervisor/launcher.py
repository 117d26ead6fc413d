"""Installs the filter, sends its listener to the supervisor, and executes the command in place."""

# pathlib is slow to import.
# ruff: noqa: PTH123

# `socket` and `signal` import `enum`, which would double the start time.
import _signal  # type: ignore[import-not-found]
import _socket
import os
import struct
import sys

from .seccomp import install_filter


def _read_original_environment() -> dict[bytes, bytes]:
    """Python may have added LC_CTYPE at its start."""
    if getattr(sys, "frozen", False):  # The bundle's entry point removed its loader's variables.
        return dict(os.environb)
    with open("/proc/self/environ", "rb") as file:
        entries = [entry.partition(b"=") for entry in file.read().split(b"\0")]
    return {name: value for name, _, value in entries if name}


def main() -> None:
    """Take the supervisor's socket descriptor, the guard's rules file, then the command."""
    descriptor, rules_path, *arguments = sys.argv[1:]
    connection = _socket.socket(fileno=int(descriptor))
    if connection.recv(1):  # EOF means that the supervisor did not start: run without a filter.
        try:
            rights = struct.pack("i", install_filter())
        except OSError as error:
            connection.send(str(error.strerror).encode())
        else:
            message = os.fsencode(f"{os.getpid()} {rules_path}")
            connection.sendmsg([message], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, rights)])
    connection.close()
    for number in (_signal.SIGPIPE, _signal.SIGXFSZ):  # Python ignores them at its start.
        _signal.signal(number, _signal.SIG_DFL)
    try:
        os.execvpe(arguments[0], arguments, _read_original_environment())
    except OSError as error:
        print(f"{arguments[0]}: {error.strerror}", file=sys.stderr)
        sys.exit(127)


if __name__ == "__main__":
    main()
