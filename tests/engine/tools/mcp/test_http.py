import asyncio
import os
import secrets
import socket
import time
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext

import httpx
import pytest
import uvicorn
from mcp.server.auth import provider
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions
from mcp.server.mcpserver import Context, MCPServer
from mcp.shared.auth import OAuthToken

from hookbench.engine.errors import ToolError
from hookbench.engine.keychain import Keychain
from hookbench.engine.tools.mcp.config import McpConfig
from hookbench.engine.tools.mcp.manager import McpManager
from hookbench.engine.utils.masking import Masker


class FakeAuthorizationServer:
    """An authorization server that grants every request."""

    def __init__(self):
        self.clients, self.codes, self.tokens = {}, {}, {}

    async def register_client(self, client):
        self.clients[client.client_id] = client

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def authorize(self, client, params):
        code = secrets.token_hex()
        fields = params.model_dump(exclude={"state", "scopes"})
        self.codes[code] = provider.AuthorizationCode(
            code=code, scopes=[], expires_at=time.time() + 60, client_id=client.client_id, **fields
        )
        return provider.construct_redirect_uri(
            str(params.redirect_uri), code=code, state=params.state
        )

    async def load_authorization_code(self, client, code):
        return self.codes.pop(code, None)

    async def exchange_authorization_code(self, client, code):
        token = secrets.token_hex()
        self.tokens[token] = provider.AccessToken(
            token=token, client_id=client.client_id, scopes=[], resource=code.resource
        )
        return OAuthToken(access_token=token)

    async def load_access_token(self, token):
        return self.tokens.get(token)


class SignalFreeServer(uvicorn.Server):
    capture_signals = staticmethod(nullcontext)


@asynccontextmanager
async def serve_mcp(issuer=None, path="/mcp", port=0):
    server_socket = socket.create_server(("127.0.0.1", port))
    origin = f"http://127.0.0.1:{server_socket.getsockname()[1]}"
    auth = issuer and AuthSettings(
        issuer_url=origin,
        resource_server_url=origin + path,
        validate_token_resource=True,
        client_registration_options=ClientRegistrationOptions(enabled=True),
    )
    server = MCPServer("test", auth=auth, auth_server_provider=issuer, log_level="CRITICAL")

    @server.tool()
    def header(name: str, context: Context) -> str:
        return context.request_context.request.headers.get(name, "none")

    app = server.sse_app() if path == "/sse" else server.streamable_http_app()
    http_server = SignalFreeServer(
        uvicorn.Config(app, log_config=None, ws="none", timeout_graceful_shutdown=2)
    )
    server_task = asyncio.create_task(http_server.serve([server_socket]))
    try:
        yield origin + path
    finally:
        http_server.should_exit = True
        await server_task


@pytest.fixture(autouse=True)
def refusing_proxy(monkeypatch):
    """A proxy that refuses every connection, so that any use of it fails."""
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{bound_socket.getsockname()[1]}"
        monkeypatch.setenv("HTTP_PROXY", address)
        monkeypatch.setenv("ALL_PROXY", address)
        yield address


@pytest.fixture
def opened_urls():
    return []


@pytest.fixture
def connect_server(home, opened_urls):
    """Connect through a new `McpManager`, with a fake browser that follows redirects."""

    def open_url(url):
        opened_urls.append(url)
        httpx.get(url, follow_redirects=True, trust_env=False)

    @asynccontextmanager
    async def open_connection(url, **config):
        masker = Masker()
        manager = McpManager(home.oauth, Keychain(masker), masker, open_url)
        try:
            await manager.configure_servers({"s": McpConfig(url=url, **config)})
            [server] = await manager.refresh_servers()
            yield manager, server
        finally:
            await manager.aclose()

    return open_connection


@pytest.mark.parametrize("path", ["/mcp", "/sse"])
async def test_headers_reach_loopback_server_without_proxy(connect_server, run_tool, path):
    async with (
        serve_mcp(path=path) as url,
        connect_server(url, headers={"X-Team": "a"}) as (_, server),
    ):
        assert (server.error_message, server.get_status().target) == ("", url)
        assert await run_tool(server.tools, "s.header", name="x-team") == "a"


async def test_oauth_token_persists_until_server_is_removed(
    connect_server, run_tool, opened_urls, home
):
    async with serve_mcp(issuer := FakeAuthorizationServer()) as url:
        for _ in range(2):
            async with connect_server(url) as (manager, server):
                assert server.error_message == ""
                [token] = issuer.tokens
                assert (
                    await run_tool(server.tools, "s.header", name="authorization")
                    == f"Bearer {token}"
                )
        assert len(opened_urls) == 1
        assert token.encode() not in (home.oauth / "oauth.sqlite3").read_bytes()
        await manager.delete_credentials("s", server.config)
        async with connect_server(url):
            assert len(opened_urls) == 2


async def test_revoked_token_restarts_oauth_flow_during_call(connect_server, run_tool, opened_urls):
    async with (
        serve_mcp(issuer := FakeAuthorizationServer()) as url,
        connect_server(url) as (_, server),
    ):
        issuer.tokens.clear()
        sent = await run_tool(server.tools, "s.header", name="authorization")
        assert (len(opened_urls), [sent]) == (2, [f"Bearer {token}" for token in issuer.tokens])


async def test_invalid_key_reports_401_without_opening_browser(connect_server, opened_urls):
    headers = {"Authorization": "Bearer wrong"}
    async with (
        serve_mcp(FakeAuthorizationServer()) as url,
        connect_server(url, headers=headers) as (_, server),
    ):
        assert "401" in server.error_message
        assert not opened_urls


async def test_unreachable_server_reports_connection_error(connect_server, refusing_proxy):
    async with connect_server(f"{refusing_proxy}/mcp") as (_, server):
        assert server.get_status().state == "failed"
        assert "connect" in server.error_message.lower()


async def test_server_reconnects_after_one_failed_call(connect_server, run_tool):
    async with AsyncExitStack() as stack:
        async with serve_mcp() as url:
            _, server = await stack.enter_async_context(connect_server(url))
            tools = server.tools
        with socket.socket() as reserved_socket:  # Reserves the port.
            reserved_socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            reserved_socket.bind(("127.0.0.1", port := httpx.URL(url).port))
            with pytest.raises(ToolError, match="The MCP server s failed"):
                await run_tool(tools, "s.header", name="a")
        async with serve_mcp(port=port):
            assert await run_tool(tools, "s.header", name="a") == "none"
