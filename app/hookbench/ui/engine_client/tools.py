"""The service for MCP servers and trusted Python tool files."""

import asyncio
from dataclasses import dataclass
from pathlib import Path

from hookbench.engine.errors import FileError
from hookbench.engine.tools.mcp.config import McpConfig
from hookbench.ui.engine_client.service import EngineService, engine_method
lazy from hookbench.engine.tools.mcp.server import McpStatus


@dataclass(frozen=True, slots=True)
class TrustedFile:
    path: Path
    tool_names: tuple[str, ...] = ()
    error_message: str = ""
    """Why the file did not load."""


class ToolService(EngineService):
    @engine_method
    async def list_mcp_statuses(self) -> list[McpStatus]:
        """Reload the MCP configuration, and return each server's status without starting it."""
        registry = self._workbench.tool_registry
        await registry.mcp.configure_servers(registry.read_mcp_configs())
        return [server.get_status() for server in registry.mcp.servers.values()]

    @engine_method
    async def add_mcp_servers(self, configs: dict[str, McpConfig]) -> bool:
        """Save `configs`, and return whether their secrets persist after exit."""
        return await self._workbench.add_mcp_servers(configs)

    @engine_method
    async def start_mcp_servers(self) -> None:
        await self._workbench.tool_registry.mcp.refresh_servers()

    @engine_method
    async def restart_mcp_server(self, name: str) -> None:
        # Another process may have removed the server since the view last polled.
        if server := self._workbench.tool_registry.mcp.servers.get(name):
            await server.restart()

    @engine_method
    async def remove_mcp_server(self, name: str) -> None:
        await self._workbench.remove_mcp_server(name)

    @engine_method
    async def trust_file(self, path: Path) -> None:
        await asyncio.to_thread(self._workbench.tool_registry.trust_file, path)

    @engine_method
    async def distrust_file(self, path: Path) -> None:
        await asyncio.to_thread(self._workbench.tool_registry.distrust_file, path)

    @engine_method
    async def list_trusted_files(self) -> list[TrustedFile]:
        """Load each trusted file that is not loaded yet, and return the results."""
        files = []
        for file, toolset in self._workbench.tool_registry.get_python_toolsets().items():
            try:
                tools = await asyncio.to_thread(toolset.get_tools)
            except FileError as error:
                files.append(TrustedFile(Path(file), error_message=error.reason))
            else:
                files.append(TrustedFile(Path(file), tuple(tool.name for tool in tools)))
        return files
