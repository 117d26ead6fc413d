"""The engine's side of the helper processes in `supervisor/`."""

import asyncio
import io
import marshal
import os
import socket
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO

_REPORT_TIMEOUT_SECONDS = 30


def _build_python_arguments(module_name: str) -> list[str]:
    if getattr(sys, "frozen", False):
        return [sys.executable, "-P", "-m", f"{__package__}.supervisor.{module_name}"]
    code = (
        f"import sys; sys.path.append({str(Path(__file__).parent)!r}); "
        f"from supervisor.{module_name} import main; main()"
    )
    return [sys.executable, "-I", "-S", "-X", f"utf8={sys.flags.utf8_mode}", "-c", code]


class SupervisorProcess:
    """Supervises one command. If it cannot start, the command runs without it."""

    def __init__(self, output_file: BinaryIO | None = None) -> None:
        """With `output_file` in place of a pipe, the records outlast this process."""
        self._output_file = output_file
        self._connection: socket.socket | None = None
        self._process: subprocess.Popen[bytes] | None = None
        self._start_error = "the supervisor was not started"

    @property
    def pass_fds(self) -> tuple[int, ...]:
        return (self._connection.fileno(),) if self._connection else ()

    def wrap_arguments(self, arguments: Sequence[str], rules_path: Path | None = None) -> list[str]:
        if not self._connection:
            return list(arguments)
        launcher = _build_python_arguments("launcher")
        return [*launcher, str(self._connection.fileno()), str(rules_path or ""), *arguments]

    def start_process(self, *directories: Path) -> None:
        try:
            self._connection, peer = socket.socketpair()
            with peer:
                self._process = subprocess.Popen(
                    [*_build_python_arguments("server"), str(peer.fileno()), *directories],
                    stdin=subprocess.PIPE,
                    stdout=self._output_file or subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                    pass_fds=[peer.fileno()],
                    cwd="/",
                    env={
                        name: value
                        for name, value in os.environ.items()
                        if name.startswith(("LANG", "LC_", "LD_LIBRARY_PATH"))
                    },
                    start_new_session=True,  # Ctrl-C in a terminal must not lose the report.
                )
        except OSError as error:
            self._start_error = f"the supervisor cannot start: {error.strerror}"
            self._close_connection()

    async def stop_process(self) -> tuple[list[Any], str]:
        """Return the supervisor's records, and the reason why they are incomplete, if any."""
        self._close_connection()
        process, self._process = self._process, None
        if not process:
            return [], self._start_error
        return await asyncio.to_thread(_read_records, process, self._output_file)

    def _close_connection(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None


def _read_records(
    process: subprocess.Popen[bytes], output_file: BinaryIO | None
) -> tuple[list[Any], str]:
    with process:
        try:
            output, _ = process.communicate(timeout=_REPORT_TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()
            return [], f"the supervisor did not report within {_REPORT_TIMEOUT_SECONDS} seconds"
    if process.returncode:
        return [], f"the supervisor exited with status {process.returncode}"
    if output_file:
        output_file.seek(0)
        output = output_file.read()
    return parse_records(output)


def parse_records(output: bytes) -> tuple[list[Any], str]:
    stream = io.BytesIO(output)
    records = []
    try:
        while not isinstance(batch := marshal.load(stream), str):
            records += batch
    except EOFError, ValueError, TypeError:
        return [], "the supervisor's output is truncated"
    return records, batch
