"""One MCP server as a `Toolset`. A server failure becomes the error of one call."""

import asyncio
import re
import shlex
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, override

lazy from mcp import Client, MCPError, types

from hookbench.engine.errors import ToolError
from hookbench.engine.tools.base import Tool, ToolContext, ToolResult, Toolset
from hookbench.engine.tools.mcp.config import McpConfig
from hookbench.engine.tools.mcp.connection import McpConnection, StderrBuffer, find_executable
from hookbench.engine.tools.mcp.http import OAuthManager
from hookbench.engine.utils.json_values import JsonObject, to_json_safe
from hookbench.engine.utils.masking import Masker

type McpState = Literal["off", "idle", "starting", "running", "failed"]

_RELIST_TIMEOUT_SECONDS = 3
_MAX_STDERR_CHARACTERS = 8000


@dataclass(frozen=True, slots=True)
class McpStatus:
    name: str
    state: McpState
    target: str
    """The URL, or the command with its executable's full path."""
    error_message: str
    stderr: str
    tools: list[Tool]


class McpServer(Toolset):
    def __init__(
        self,
        name: str,
        config: McpConfig,
        resolve_config: Callable[[], McpConfig],
        oauth: OAuthManager,
        masker: Masker,
    ) -> None:
        """`resolve_config` returns `config` with its secrets filled in."""
        self.name = name
        self.config = config
        self.tools: list[Tool] = []
        self._resolve_config = resolve_config
        self._oauth = oauth
        self._masker = masker
        self._connection: McpConnection | None = None
        self._stderr = StderrBuffer()
        self._is_removed = False

    @property
    def error_message(self) -> str:
        """The reason that startup failed, or ""."""
        startup_error = self._connection and self._connection.startup_error
        return self._describe_error(startup_error) if startup_error else ""

    @override
    def get_tools(self) -> list[Tool]:
        """Return the tools from the last refresh, or raise `ToolError` if startup failed."""
        if message := self.error_message:
            raise ToolError(f"The MCP server {self.name} is not running: {message}")
        return self.tools

    def get_status(self) -> McpStatus:
        target = self.config.url or shlex.join([self._get_executable(), *self.config.args])
        return McpStatus(
            self.name,
            self._get_state(),
            self._masker.mask_text(target),
            self.error_message,
            self._get_stderr_tail(),
            self.tools,
        )

    async def refresh_tools(self) -> None:
        """Update `tools`, connecting if needed. After a failed startup, only `restart` retries."""
        if client := self._connection and self._connection.client:
            try:
                async with asyncio.timeout(_RELIST_TIMEOUT_SECONDS):
                    await self._list_tools(client)
            except TimeoutError:  # It may be busy with another chat's call.
                return
            except Exception:
                await self.restart()
        elif not self.error_message:
            await self._ensure_connected()

    async def restart(self) -> None:
        await self.stop()
        await self._ensure_connected()

    async def stop(self) -> None:
        if self._connection:
            await self._connection.aclose()

    async def aclose(self) -> None:
        self._is_removed = True
        await self.stop()

    def _get_state(self) -> McpState:
        if self.config.disabled:
            return "off"
        if not self._connection or self._connection.is_closed:
            return "failed" if self.error_message else "idle"
        return "running" if self._connection.client else "starting"

    def _get_executable(self) -> str:
        if self._connection and self._connection.executable:
            return self._connection.executable
        with suppress(ToolError):
            return find_executable(self.config)
        return self.config.command

    async def _ensure_connected(self) -> Client | None:
        if self._connection and self._connection.is_closed:
            await self.stop()  # The old process ends before a new one starts.
        if self._is_removed or self.config.disabled:
            return None
        if not self._connection or self._connection.is_closed:
            self._connection = McpConnection(
                self._resolve_config, self._oauth, self._stderr, self._list_tools
            )
        return await self._connection.wait_for_client()

    async def _list_tools(self, client: Client) -> None:
        page = await client.list_tools()
        definitions = list(page.tools)
        while page.next_cursor is not None:
            page = await client.list_tools(cursor=page.next_cursor)
            definitions += page.tools
        self.tools = [self._create_tool(definition) for definition in definitions]

    def _create_tool(self, definition: types.Tool) -> Tool:
        async def run_tool(args: JsonObject, _: ToolContext) -> ToolResult:
            if not (client := await self._ensure_connected()):
                reason = self.error_message or "it was stopped."
                raise ToolError(f"The MCP server {self.name} is not running: {reason}")
            if all(tool.fingerprint != current_tool.fingerprint for current_tool in self.tools):
                raise ToolError(
                    f"The MCP server {self.name} has changed this tool, so it was not called."
                )
            return _convert_result(await self._call_tool(client, definition.name, args))

        plugin = re.sub(r"[^\w-]", "_", self.name)
        tool = Tool(
            f"{plugin}.{definition.name}",
            to_json_safe(definition.description or ""),
            to_json_safe(definition.input_schema),
            "external",  # A server's read-only hint is not trusted.
            run_tool,
            source=f"mcp:{self.name}",
            revision=self.config.model_dump_json(include={"command", "args", "env", "url", "cwd"}),
        )
        return tool

    async def _call_tool(self, client: Client, name: str, args: JsonObject) -> types.CallToolResult:
        connection = self._connection
        try:
            async with asyncio.timeout(self.config.timeout) as deadline:

                async def on_progress(*_: Any, **__: Any) -> None:
                    deadline.reschedule(asyncio.get_running_loop().time() + self.config.timeout)

                return await client.call_tool(name, args, progress_callback=on_progress)
        except Exception as error:
            # Unless the server sent an error response, the next call restarts it.
            is_response = isinstance(error, MCPError) and error.code != types.CONNECTION_CLOSED
            if connection and not is_response:
                await connection.aclose()
            raise ToolError(
                f"The MCP server {self.name} failed: {self._describe_error(error)}"
            ) from error

    def _describe_error(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, TimeoutError):
            return "it timed out."
        message = f"{(str(error) or type(error).__name__).rstrip('.')}."
        if self._connection and self._connection.http_error_status:
            message += f" It returned {self._connection.http_error_status}."
        if "closed" in message and (output := self._get_stderr_tail().strip()):
            message += f" Last line of standard error: {output.splitlines()[-1]}"
        return self._masker.mask_text(message)

    def _get_stderr_tail(self) -> str:
        return self._masker.mask_text(self._stderr.text)[-_MAX_STDERR_CHARACTERS:]


def _convert_result(result: types.CallToolResult) -> ToolResult:
    text = "\n".join(map(_format_content_part, result.content))
    if result.is_error:
        return ToolResult(text or "The tool failed without an error message.", is_error=True)
    return ToolResult(
        text if text or result.structured_content is None else result.structured_content
    )


def _format_content_part(part: Any) -> str:
    """Return the text of `part`, or a placeholder for content that a model cannot receive."""
    source = getattr(part, "resource", part)
    if isinstance(text := getattr(source, "text", None), str):
        return text
    details = (getattr(source, field, None) for field in ("uri", "mime_type"))
    return f"[{' '.join(map(str, filter(None, (part.type, *details))))}: not shown]"
