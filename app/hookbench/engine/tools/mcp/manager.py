"""The set of configured MCP servers."""

import asyncio
import webbrowser
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

from hookbench.engine.errors import ToolError
from hookbench.engine.keychain import Keychain
from hookbench.engine.tools.mcp.config import McpConfig
from hookbench.engine.tools.mcp.http import OAuthManager
from hookbench.engine.tools.mcp.secret_store import McpSecretStore
from hookbench.engine.tools.mcp.server import McpServer
from hookbench.engine.utils.masking import Masker


class McpManager:
    def __init__(
        self,
        oauth_directory: Path,
        keychain: Keychain,
        masker: Masker,
        open_url: Callable[[str], object] = webbrowser.open,
    ) -> None:
        self.servers: dict[str, McpServer] = {}
        self.secrets = McpSecretStore(keychain, masker)
        self._oauth = OAuthManager(oauth_directory, keychain, open_url)
        self._masker = masker
        self._closing_servers: set[McpServer] = set()

    async def configure_servers(self, configs: Mapping[str, McpConfig]) -> None:
        """Make `servers` match `configs`, closing the others. This starts no server."""
        unchanged_servers = {
            name: server
            for name, server in self.servers.items()
            if configs.get(name) == server.config
        }
        self._closing_servers |= set(self.servers.values()) - set(unchanged_servers.values())
        self.servers = {
            name: unchanged_servers.get(name) or self._create_server(name, config)
            for name, config in configs.items()
        }
        await asyncio.gather(*map(self._close_server, self._closing_servers))

    async def refresh_servers(self) -> list[McpServer]:
        """Start the enabled servers, refresh their tools, and return them."""
        enabled_servers = [server for server in self.servers.values() if not server.config.disabled]
        await asyncio.gather(*(server.refresh_tools() for server in enabled_servers))
        return enabled_servers

    async def delete_credentials(self, name: str, config: McpConfig) -> None:
        """Delete the secrets and OAuth tokens of the server `name`."""
        if config.url:
            with suppress(ToolError):  # Without a resolvable URL, it has no tokens.
                resolved_config = await asyncio.to_thread(self.secrets.resolve_config, name, config)
                await self._oauth.delete_tokens(resolved_config.url)
        await asyncio.to_thread(self.secrets.delete_secrets, name, config)

    async def aclose(self) -> None:
        await self.configure_servers({})

    def _create_server(self, name: str, config: McpConfig) -> McpServer:
        resolve_config = partial(self.secrets.resolve_config, name, config)
        return McpServer(name, config, resolve_config, self._oauth, self._masker)

    async def _close_server(self, server: McpServer) -> None:
        """Close `server`. On cancellation it stays in `_closing_servers` for the next call."""
        await server.aclose()
        self._closing_servers.discard(server)
