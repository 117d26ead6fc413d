"""Reads answers from the terminal without blocking the event loop."""

import asyncio
import os
import sys
import threading
from concurrent.futures import Future
from contextlib import suppress

from hookbench.cli.output import print_stderr

if sys.platform == "win32":
    import msvcrt
else:
    import termios


class LineReader:
    """Reads lines in a daemon thread, so that a blocked read does not delay exit on Ctrl+C."""

    def __init__(self) -> None:
        self._pending_line: Future[bytes] | None = None

    async def read_line(self, prompt: str) -> str:
        # Reuse the read of a prompt that timed out: a second read would compete for input.
        if not self._pending_line or self._pending_line.done():
            self._pending_line = Future()
            self._pending_line.set_running_or_notify_cancel()
            threading.Thread(
                target=_read_stdin_line, args=(self._pending_line,), daemon=True
            ).start()
        print_stderr(prompt, end="")
        if not (line := await asyncio.wrap_future(self._pending_line)).endswith(b"\n"):
            raise EOFError
        return line.decode(os.device_encoding(0) or sys.stdin.encoding, "replace").strip()

    @staticmethod
    def discard_pending_input() -> None:
        """Discard keystrokes from before the prompt, so that they cannot answer it."""
        if sys.platform == "win32":
            while msvcrt.kbhit():
                msvcrt.getwch()
        else:
            termios.tcflush(sys.stdin, termios.TCIFLUSH)


def _read_stdin_line(result: Future[bytes]) -> None:
    """Read a line unbuffered: a daemon thread must not hold `sys.stdin`'s lock at exit."""
    line = b""
    with suppress(OSError):  # The terminal was closed.
        while not line.endswith(b"\n") and (chunk := os.read(sys.stdin.fileno(), 1 << 16)):
            line += chunk
    result.set_result(line)
