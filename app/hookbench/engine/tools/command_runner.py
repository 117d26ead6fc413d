"""The `CommandRunner` interface, and the runner that starts commands on this machine."""

import asyncio
import os
import signal
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT, Popen
from typing import Any, Protocol, override

from pydantic import BaseModel, ConfigDict
lazy import psutil

from hookbench.engine.errors import ToolError
from hookbench.engine.tools.command_variables import build_command_variables
from hookbench.engine.tools.read_filter import ALLOW_ALL_READS, ReadFilter

_CREATION_FLAGS = 0x08000000 if os.name == "nt" else 0  # CREATE_NO_WINDOW
_OUTPUT_ENCODING = "oem" if os.name == "nt" else "utf-8"
_EXIT_TIMEOUT_SECONDS = 1
_REPORT_GROUP_ARGUMENTS = ("/bin/sh", "-c", 'echo $$ >&0 && exec "$@" < /dev/null', "sh")


class SandboxSettings(BaseModel):
    """`extensions.hookbench.sandbox` in a policy. It applies to every command."""

    model_config = ConfigDict(frozen=True, extra="forbid", strict=True)

    enabled: bool = True
    network: bool = False
    readable_paths: list[str] = []
    """Paths outside the workspace that commands can read, in addition to the toolchains."""


@dataclass(frozen=True, slots=True)
class Restrictions:
    """What a sandbox must enforce on one command. Paths are absolute."""

    is_directory_writable: bool = True
    has_network: bool = False
    hidden_paths: tuple[Path, ...] = ()
    read_only_paths: tuple[Path, ...] = ()
    readable_paths: tuple[Path, ...] = ()
    read_filter: ReadFilter = ALLOW_ALL_READS
    data_directory: Path | None = None
    """Where a sandbox keeps what must outlast a crash. It must be in `hidden_paths`."""


@dataclass(frozen=True, slots=True)
class Command:
    command_line: str
    """Interpreted by the system shell."""
    working_directory: Path
    timeout_seconds: float
    max_output_bytes: int
    variables: Mapping[str, str] = field(
        default_factory=build_command_variables, compare=False, repr=False
    )
    """The complete environment of the command. It contains no credentials."""
    restrictions: Restrictions = field(default_factory=Restrictions, compare=False)


@dataclass(frozen=True, slots=True)
class CommandResult:
    output: str
    """Standard output and standard error, interleaved."""
    exit_code: int | None
    """`None` if the runner killed the command for exceeding a limit."""
    is_truncated: bool = False
    """Whether the output exceeded `max_output_bytes`."""
    sandbox_notes: tuple[str, ...] = ()
    """Tell the model how a sandbox affected the command."""

    def add_notes(self, notes: Sequence[str]) -> CommandResult:
        """Return a copy with further `sandbox_notes`."""
        return replace(self, sandbox_notes=(*self.sandbox_notes, *notes))


class CommandRunner(Protocol):
    """Decides where and how the commands of `shell.run` are executed."""

    async def run_command(self, command: Command) -> CommandResult:
        """Run `command` without standard input, and enforce its limits.

        When this returns or is cancelled, the command's processes must have been killed.
        """


class LocalCommandRunner(CommandRunner):
    """Runs commands with Hookbench's own permissions. It ignores `Command.restrictions`."""

    @override
    async def run_command(self, command: Command) -> CommandResult:
        return await run_process(command)


async def run_process(
    command: Command, arguments: Sequence[str] | None = None, pass_fds: Sequence[int] = ()
) -> CommandResult:
    """Run the program `arguments`, or else the system shell, within the limits of `command`."""
    if "\0" in command.command_line:
        raise ToolError("command must not contain a NUL character.")
    with ExitStack() as stack:
        stdin = DEVNULL
        if sys.platform != "win32":
            stdin = stack.enter_context(_kill_group_with_parent())
            arguments = [
                *_REPORT_GROUP_ARGUMENTS,
                *(arguments or ["/bin/sh", "-c", command.command_line]),
            ]
        spawn_task = asyncio.create_task(_spawn_process(command, arguments, stdin, pass_fds))
        try:
            # If cancelled during the spawn, asyncio would kill the shell but not its children.
            transport, protocol = await asyncio.shield(spawn_task)
            with suppress(TimeoutError):
                await asyncio.wait_for(protocol.finished.wait(), command.timeout_seconds)
            exit_code = transport.get_returncode()
        finally:
            await _terminate_process(*await spawn_task)
    output = protocol.data[: command.max_output_bytes].decode(_OUTPUT_ENCODING, "replace")
    return CommandResult(output, exit_code, len(protocol.data) > command.max_output_bytes)


@contextmanager
def _kill_group_with_parent() -> Iterator[int]:
    """Run a watchdog that kills a process group if this process dies inside the block.

    The group's leader writes its id to the yielded descriptor first, so it never runs unwatched.
    """
    arguments = ["/bin/sh", "-c", 'read group || exit; read line; kill -s KILL -- "-$group"']
    with Popen(arguments, stdin=PIPE, stderr=DEVNULL, env={}, start_new_session=True) as watchdog:
        try:
            assert watchdog.stdin
            yield watchdog.stdin.fileno()
        finally:
            watchdog.kill()


class _OutputProtocol(asyncio.SubprocessProtocol):
    """Unlike a stream, it reports the exit even while a background child keeps the pipe open."""

    def __init__(self, max_bytes: int) -> None:
        self.data = bytearray()
        self.finished = asyncio.Event()
        """Set when the process exits or its output exceeds `max_bytes`."""
        self.exited = asyncio.Event()
        self.drained = asyncio.Event()
        self._max_bytes = max_bytes

    @override
    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self.data += data[: self._max_bytes + 1 - len(self.data)]
        if len(self.data) > self._max_bytes:
            self.finished.set()

    @override
    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        self.drained.set()

    @override
    def process_exited(self) -> None:
        self.exited.set()
        self.finished.set()


async def _spawn_process(
    command: Command, arguments: Sequence[str] | None, stdin: int, pass_fds: Sequence[int]
) -> tuple[asyncio.SubprocessTransport, _OutputProtocol]:
    loop = asyncio.get_running_loop()
    create_protocol = partial(_OutputProtocol, command.max_output_bytes)
    options: dict[str, Any] = {
        "cwd": command.working_directory,
        "env": command.variables,
        "stdin": stdin,
        "stdout": PIPE,
        "stderr": STDOUT,
        "pass_fds": pass_fds,
        "start_new_session": True,
        "creationflags": _CREATION_FLAGS,
    }
    if arguments is None:
        return await loop.subprocess_shell(create_protocol, command.command_line, **options)
    return await loop.subprocess_exec(create_protocol, *arguments, **options)


async def _terminate_process(
    transport: asyncio.SubprocessTransport, protocol: _OutputProtocol
) -> None:
    _kill_process_tree(transport.get_pid(), is_running=transport.get_returncode() is None)
    with closing(transport), suppress(TimeoutError):
        async with asyncio.timeout(_EXIT_TIMEOUT_SECONDS):
            await protocol.exited.wait()
            await protocol.drained.wait()


def _kill_process_tree(pid: int, is_running: bool) -> None:
    """Kill the process group, which includes orphans, and descendants that left the group."""
    processes = []
    with suppress(psutil.Error):
        if is_running:
            parent = psutil.Process(pid)
            processes = [parent, *parent.children(recursive=True)]
    if sys.platform != "win32":
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(pid, signal.SIGKILL)
    for process in processes:
        with suppress(psutil.Error):
            process.kill()
