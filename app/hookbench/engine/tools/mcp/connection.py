"""The lifecycle of one connection to an MCP server."""

import asyncio
import importlib
import logging
import math
import os
import shutil
import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Any, TextIO

lazy import anyio
lazy import httpx2
lazy from mcp import Client
lazy from mcp.client.sse import sse_client
lazy from mcp.client.stdio import StdioServerParameters, stdio_client
lazy from mcp.client.streamable_http import streamable_http_client

from hookbench.engine.errors import ToolError
from hookbench.engine.tools.mcp.config import McpConfig
from hookbench.engine.tools.mcp.http import OAuthManager, create_http_client

CONNECT_TIMEOUT_SECONDS = 60
_SHUTDOWN_TIMEOUT_SECONDS = 3
_MAX_STDERR_BYTES = 16_000

# Without a handler, Python prints a traceback for each non-JSON line on a server's stdout.
logging.getLogger("mcp").addHandler(logging.NullHandler())


def find_executable(config: McpConfig) -> str:
    search_path = config.env.get("PATH", os.environ.get("PATH", ""))
    is_path = Path(config.command).name != config.command
    command = str(Path(config.cwd, config.command).absolute()) if is_path else config.command
    if not (executable := shutil.which(command, path=search_path)):
        detail = "or cannot be run" if is_path else f"in {search_path}"
        raise ToolError(f"the command {command} was not found {detail}")
    return executable


class StderrBuffer:
    """The tail of a server's standard error. It may contain keys, so it stays in memory."""

    def __init__(self) -> None:
        self._tail = b""

    @property
    def text(self) -> str:
        return self._tail.decode(errors="replace")

    @asynccontextmanager
    async def open_pipe(self) -> AsyncIterator[TextIO]:
        read_fd, write_fd = os.pipe()
        reader = threading.Thread(target=self._drain_pipe, args=[read_fd], daemon=True)
        reader.start()
        try:
            with os.fdopen(write_fd, "w") as file:
                yield file
        finally:
            await asyncio.to_thread(reader.join, 0.5)  # An orphan may hold the pipe open.

    def _drain_pipe(self, read_fd: int) -> None:
        while chunk := os.read(read_fd, 1 << 16):
            self._tail = (self._tail + chunk)[-_MAX_STDERR_BYTES:]
        os.close(read_fd)


class McpConnection:
    """Connects on creation, in its own task: one task must enter and exit the SDK's client."""

    def __init__(
        self,
        resolve_config: Callable[[], McpConfig],
        oauth: OAuthManager,
        stderr: StderrBuffer,
        on_connected: Callable[[Client], Awaitable[None]],
    ) -> None:
        """`resolve_config` adds the secrets. `on_connected` is the last step of startup."""
        self.client: Client | None = None
        self.startup_error: Exception | None = None
        self.executable = ""
        self.http_error_status = ""
        """The status of the last response if it was an error, which the SDK does not expose."""
        self._resolve_config = resolve_config
        self._oauth = oauth
        self._stderr = stderr
        self._on_connected = on_connected
        self._startup_finished = asyncio.Event()
        self._close_requested = asyncio.Event()
        # Cancelling the task instead would interrupt the SDK while it terminates the process.
        self._cancel_scope = anyio.CancelScope(
            deadline=anyio.current_time() + CONNECT_TIMEOUT_SECONDS
        )
        self._task = asyncio.create_task(self._run_session())

    @property
    def is_closed(self) -> bool:
        return self._close_requested.is_set()

    async def wait_for_client(self) -> Client | None:
        """Wait for startup to finish. Return `None` if it failed or was closed."""
        await self._startup_finished.wait()
        return self.client

    async def aclose(self) -> None:
        if not self.is_closed:
            self._close_requested.set()
            grace_seconds = _SHUTDOWN_TIMEOUT_SECONDS if self.client else 0
            self._cancel_scope.deadline = asyncio.get_running_loop().time() + grace_seconds
            self.client = None
        await asyncio.wait([self._task])

    async def _run_session(self) -> None:
        startup_error: Exception = TimeoutError()
        try:
            with self._cancel_scope:
                async with AsyncExitStack() as stack:
                    client = await self._open_client(stack)
                    await self._on_connected(client)
                    if not self.is_closed:
                        self._clear_deadline()
                        self.client = client
                        self._startup_finished.set()
                        await self._close_requested.wait()
        except Exception as error:
            startup_error = error
        finally:
            if not (self.is_closed or self._startup_finished.is_set()):
                self.startup_error = startup_error
            self.client = None
            self._close_requested.set()
            self._startup_finished.set()

    def _clear_deadline(self) -> None:
        if not self.is_closed:
            self._cancel_scope.deadline = math.inf

    async def _open_client(self, stack: AsyncExitStack) -> Client:
        await asyncio.to_thread(importlib.import_module, "mcp")  # Takes up to a second.
        config = await asyncio.to_thread(self._resolve_config)
        if config.command:
            transport = await self._create_stdio_transport(config, stack)
        else:
            transport = await self._create_http_transport(config, stack)
        return await stack.enter_async_context(Client(transport, cache=None))

    async def _create_stdio_transport(self, config: McpConfig, stack: AsyncExitStack) -> Any:
        self.executable = find_executable(config)
        parameters = StdioServerParameters(
            command=self.executable, args=config.args, env=config.env, cwd=config.cwd or None
        )
        return stdio_client(parameters, await stack.enter_async_context(self._stderr.open_pipe()))

    async def _create_http_transport(self, config: McpConfig, stack: AsyncExitStack) -> Any:
        has_key = any(name.lower() == "authorization" for name in config.headers)
        auth = None if has_key else await self._oauth.create_auth(config.url, self._clear_deadline)
        client = create_http_client(config.url, config.headers, auth)
        client.event_hooks["response"].append(self._record_http_status)
        if config.uses_sse:
            return sse_client(config.url, httpx_client_factory=lambda *_, **__: client)
        await stack.enter_async_context(client)
        return streamable_http_client(config.url, http_client=client)

    async def _record_http_status(self, response: httpx2.Response) -> None:
        if response.request.method == "POST":
            status = f"HTTP {response.status_code} {response.reason_phrase}"
            self.http_error_status = status if response.is_error else ""
