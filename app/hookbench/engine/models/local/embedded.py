"""Runs a GGUF file on demand with llama.cpp in a child process."""

import asyncio
import json
import re
import secrets
import signal
import sys
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from pathlib import Path
from subprocess import PIPE

from hookbench.engine.errors import ModelError, RetryableError
from hookbench.engine.events import Progress, Sink
from hookbench.engine.models.adapters.base import DEFAULT_CONTEXT_WINDOW
from hookbench.engine.models.base import Abilities, Request, Stream
from hookbench.engine.models.served import ServedModel

_MAX_LOG_BYTES = 1 << 14
# The GGUF metadata key `<architecture>.context_length`, its type code (uint32) and its value.
_CONTEXT_LENGTH_PATTERN = re.compile(rb"\.context_length\x04\0\0\0(.{4})", re.DOTALL)


class _ServerProcess:
    """One run of the child process."""

    def __init__(self, process: asyncio.subprocess.Process) -> None:
        self.process = process
        self._log = b""
        self._log_task = asyncio.create_task(self._read_log())

    async def _read_log(self) -> None:
        assert self.process.stderr
        while data := await self.process.stderr.read(1 << 16):
            self._log = (self._log + data)[-_MAX_LOG_BYTES:]

    async def stop(self) -> None:
        assert self.process.stdin
        self.process.stdin.close()
        with suppress(ProcessLookupError):
            self.process.kill()
        await self.process.wait()
        await self._log_task

    async def get_exit_reason(self) -> str:
        """Wait for the exit, and find its reason in the log: llama.cpp's exception is generic."""
        status = await self.process.wait()
        await self._log_task
        log = self._log.decode(errors="replace").strip().splitlines()
        if status < 0:
            assertion = next((line for line in log if "GGML_ASSERT" in line), "")
            hint = "possibly for lack of memory" if status == -9 else assertion
            return f"killed by signal {-status}, {hint or signal.strsignal(-status)}"
        errors = [match[1] for line in log if (match := re.search(r"\d E (.+)", line))]
        if errors:
            return re.sub(r"^(\w+: )+", "", errors[0].strip())
        return log[-1] if log else f"exited with status {status}"


class EmbeddedModel:
    def __init__(
        self,
        name: str,
        fetch_file: Callable[[Sink], Awaitable[Path]],
        context_window: int | None = None,
    ) -> None:
        """`fetch_file` returns the path of the model file, downloading it if necessary."""
        self.name = name
        self._fetch_file = fetch_file
        self._context_window = context_window or DEFAULT_CONTEXT_WINDOW
        self._start_lock = asyncio.Lock()
        self._server: _ServerProcess | None = None
        self._client: ServedModel | None = None

    async def prepare(self, sink: Sink) -> Abilities:
        async with self._start_lock:
            if not (self._client and self._server and self._server.process.returncode is None):
                await self.aclose()
                path = await self._fetch_file(sink)
                await sink(Progress(f"Loading {self.name}"))
                try:
                    self._client = await self._start_server(path)
                except BaseException:
                    await self.aclose()
                    raise
            return await self._client.prepare(sink)

    async def stream(self, request: Request) -> Stream:
        server, client = self._server, self._client
        if not (server and client):
            raise ModelError(f"{self.name} was unloaded. Resend the message to load it.")
        try:
            async with aclosing(client.stream(request)) as stream:
                async for part in stream:
                    yield part
        except ModelError as error:
            if type(error) not in (ModelError, RetryableError):  # The server responded.
                raise
            try:
                reason = await asyncio.wait_for(server.get_exit_reason(), 0.5)
            except TimeoutError:
                raise error from None
            raise ModelError(
                f"The process that runs {self.name} crashed: {reason}. Resend to restart it."
            ) from error

    async def aclose(self) -> None:
        server, client = self._server, self._client
        self._server = self._client = None
        if server:
            await server.stop()
        if client:
            await client.aclose()

    async def _start_server(self, path: Path) -> ServedModel:
        window = min(self._context_window, _read_trained_window(path) or self._context_window)
        # -P: a module in the working directory must not shadow an installed one.
        command = (sys.executable, "-P", "-m", f"{__package__}.llama_process")
        process = await asyncio.create_subprocess_exec(
            *command, stdin=PIPE, stdout=PIPE, stderr=PIPE, start_new_session=True
        )
        self._server = _ServerProcess(process)
        assert process.stdin and process.stdout
        key = secrets.token_urlsafe(32)
        config = {"path": str(path), "window": window, "key": key}
        process.stdin.write(json.dumps(config).encode() + b"\n")
        async for line in process.stdout:
            if line.startswith(b"http://"):
                return ServedModel(self.name, f"{line.decode().strip()}/v1", key, kind="llamacpp")
        raise ModelError(f"Cannot load {path}: {await self._server.get_exit_reason()}")


def _read_trained_window(path: Path) -> int:
    """Return the trained context length, or 0. llama.cpp would allocate but not use any more."""
    try:
        with path.open("rb") as file:
            head = file.read(1 << 20)  # A full parser spends seconds on the vocabulary.
    except OSError as error:
        raise ModelError(f"Cannot open the model file {path}: {error.strerror}.") from error
    if not head.startswith(b"GGUF"):
        raise ModelError(f"{path} is not a GGUF model file.")
    match = _CONTEXT_LENGTH_PATTERN.search(head)
    return int.from_bytes(match[1], "little") if match else 0
