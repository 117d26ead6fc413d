"""Crash reports and unhandled exceptions in the window's process."""

import asyncio
import faulthandler
import os
import platform
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock
from PySide6.QtCore import QObject, Signal

from hookbench.engine.home import Home
from hookbench.engine.utils.files import PRIVATE_FILE_MODE
from hookbench.engine.version import __version__


class CrashLog(QObject):
    """Each process has a `.running` marker until it exits cleanly, and a `.txt` report on error.

    The process also holds a file lock, so a marker whose lock is free belongs to a crashed process.
    """

    error_recorded = Signal(str)
    """Emitted with a message for the user after an unhandled exception that was not fatal."""

    def __init__(self, home: Home, mask: Callable[[str], str]) -> None:
        super().__init__()
        self._home = home
        self._mask = mask
        timestamp = time.strftime("%Y-%m-%d-%H%M%S")
        self._marker_path = home.crashes / f"{timestamp}-{os.getpid()}.running"
        self._reported_tracebacks: set[str] = set()

    def collect_previous_crashes(self) -> str:
        """Remove the markers of crashed processes. Return a message for the user, or ""."""
        message = ""
        for marker_path in sorted(self._home.crashes.glob("*.running")):
            # A lock that a running process holds also raises OSError.
            with suppress(OSError), self._create_lock(marker_path):
                dump = marker_path.read_text("utf-8", errors="replace")
                if dump:
                    report_path = _append_report(marker_path, dump)
                    message = f"Hookbench crashed last time: see {report_path}."
                message = message or "Hookbench did not close properly last time."
                marker_path.unlink()
        return f"{message} Your chats and drafts were saved." if message else ""

    @contextmanager
    def capture_errors(self) -> Iterator[None]:
        """Record crashes and unhandled exceptions. The exception hooks are not restored on exit."""
        sys.excepthook = lambda _, error, __: self._report_once(error)
        threading.excepthook = lambda args: self._report_once(args.exc_value)
        asyncio.get_running_loop().set_exception_handler(self._handle_loop_exception)
        with ExitStack() as stack:
            with suppress(OSError):  # A full disk must not prevent the window from opening.
                self._home.create()
                self._home.crashes.mkdir(exist_ok=True)
                stack.enter_context(self._create_lock(self._marker_path))
                self._marker_path.touch(PRIVATE_FILE_MODE)
                faulthandler.enable(stack.enter_context(self._marker_path.open("a")))
                stack.callback(faulthandler.disable)
            try:
                yield
            except Exception as error:
                with suppress(OSError):
                    self._marker_path.write_text(self._format_traceback(error), "utf-8")
                raise
        with suppress(OSError):
            self._marker_path.unlink()

    def record_error(self, error: Exception) -> str:
        """Append `error` to this process's report, and return a message for the user."""
        print(text := self._format_traceback(error), file=sys.stderr)
        message = f"Internal error: {self._mask(repr(error))[:200]}."
        try:
            return f"{message} The details are in {_append_report(self._marker_path, text)}."
        except OSError:
            return message

    def _handle_loop_exception(
        self, loop: asyncio.AbstractEventLoop, context: dict[str, Any]
    ) -> None:
        if error := context.get("exception"):
            self._report_once(error)
        else:
            loop.default_exception_handler(context)

    def _report_once(self, error: BaseException | None) -> None:
        """Report each distinct traceback once, since a paint error would recur. Thread-safe."""
        if (
            isinstance(error, Exception)
            and (text := self._format_traceback(error)) not in self._reported_tracebacks
        ):
            self._reported_tracebacks.add(text)
            self.error_recorded.emit(self.record_error(error))

    def _format_traceback(self, error: Exception) -> str:
        return self._mask("".join(traceback.format_exception(error)))

    def _create_lock(self, marker_path: Path) -> filelock.BaseFileLock:
        return filelock.FileLock(
            self._home.locks / marker_path.stem, mode=PRIVATE_FILE_MODE, blocking=False
        )


def _append_report(marker_path: Path, text: str) -> Path:
    """Append `text` to the report for `marker_path`, and return the report's path."""
    (report_path := marker_path.with_suffix(".txt")).touch(PRIVATE_FILE_MODE)
    with report_path.open("a", encoding="utf-8", errors="backslashreplace") as file:
        file.write(f"Hookbench {__version__} on {platform.platform()}\n{text}\n")
    return report_path
