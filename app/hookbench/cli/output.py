"""Command output and exit statuses. Text from a model or a file cannot control the terminal."""

import io
import json
import os
import re
import sys
from argparse import Namespace
from collections.abc import Buffer, Sequence
from functools import cache
from typing import TextIO, override

from hookbench.engine.utils.json_values import to_json_safe

EXIT_SUCCESS = 0
EXIT_FAILURE = 1
EXIT_USAGE_ERROR = 2
EXIT_BLOCKED = 3

_CONTROL_CHARACTERS = re.compile(r"\r(?!\n)|[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")


class OutputError(Exception):
    """Standard output cannot be written. `__cause__` is the `OSError`.

    It is neither an `OSError` nor a `HookbenchError`, so that the engine does not handle it as a
    failure of the step whose event was being printed.
    """


class _ResultFile(io.FileIO):
    @override
    def write(self, data: Buffer, /) -> int:
        try:
            return super().write(data)
        except OSError as error:
            _discard_output(self.fileno())
            raise OutputError(f"Cannot write to standard output: {error.strerror}.") from error


@cache
def get_result_stream() -> TextIO:
    """Return a stream for the original standard output, whose write errors are `OutputError`s.

    The first call redirects descriptor 1 to standard error, so that `print` in a user's tool cannot
    corrupt the result.
    """
    descriptor = os.dup(1)
    os.dup2(2, 1)
    file: io.RawIOBase = _ResultFile(descriptor, "w", closefd=False)
    encoding = None
    if sys.platform == "win32":
        encoding = "utf-8"  # A pipe would get a legacy code page.
        if os.isatty(descriptor):  # The console needs its own raw stream, which `open` selects.
            file = open(descriptor, "wb", buffering=0, closefd=False)  # noqa: SIM115
    return io.TextIOWrapper(io.BufferedWriter(file), encoding, errors="backslashreplace")


def escape_control_characters(text: str) -> str:
    """Return `text` with its control characters, which begin escape sequences, as hex codes."""
    return _CONTROL_CHARACTERS.sub(lambda match: f"\\x{ord(match[0]):02x}", text)


def print_stdout(text: str, end: str = "\n") -> None:
    print(escape_control_characters(text), end=end, file=get_result_stream(), flush=True)


def print_stderr(text: str, end: str = "\n") -> None:
    """Print `text`, escaped, and then `end`, which is not escaped."""
    try:
        print(escape_control_characters(text), end=end, file=sys.stderr, flush=True)
    except OSError:  # The terminal may have closed. The command must still clean up.
        _discard_output(sys.stderr.fileno())


def print_result(args: Namespace, value: object, lines: Sequence[str] = ()) -> int:
    """Print `value` as JSON if `args.json` is set, or else `lines`. Return `EXIT_SUCCESS`."""
    if args.json:
        print_json(value)
    elif lines:
        print_stdout("\n".join(lines))
    return EXIT_SUCCESS


def print_json(value: object) -> None:
    print(json.dumps(to_json_safe(value)), file=get_result_stream(), flush=True)


def _discard_output(descriptor: int) -> None:
    """Point `descriptor` at the null device. Otherwise the flush at exit would fail again."""
    null_descriptor = os.open(os.devnull, os.O_WRONLY)
    os.dup2(null_descriptor, descriptor)
    os.close(null_descriptor)
