"""The HTTP client and OAuth flow for MCP servers."""

import asyncio
import secrets
import threading
from collections.abc import Callable
from pathlib import Path
from urllib.parse import urlsplit

lazy import httpx2
lazy from mcp.client.oauth import BrowserAuth, FileOAuthStore, InMemoryOAuthStore, OAuthStore

from hookbench.engine.keychain import Keychain
from hookbench.engine.utils.addresses import is_loopback

_STORE_KEY = "mcp-oauth-store"


def create_http_client(
    url: str, headers: dict[str, str] | None = None, auth: httpx2.Auth | None = None
) -> httpx2.AsyncClient:
    """Create a client for the server at `url`. Loopback requests bypass any proxy."""
    host = urlsplit(url).hostname or ""
    # The authorization server may be at any of these.
    loopback_hosts = ["*localhost", "[::1]", "127.0.0.1"]
    if is_loopback(host):
        loopback_hosts.append(f"[{host}]" if ":" in host else host)
    return httpx2.AsyncClient(
        headers=headers,
        auth=auth,
        timeout=httpx2.Timeout(30, read=None),
        mounts={f"all://{name}": None for name in loopback_hosts},
    )


class OAuthManager:
    """Runs OAuth in the user's browser. Stored tokens are encrypted with a keychain key."""

    def __init__(
        self, directory: Path, keychain: Keychain, open_url: Callable[[str], object]
    ) -> None:
        self._directory = directory
        self._keychain = keychain
        self._open_url = open_url
        self._store: OAuthStore | None = None
        self._lock = threading.Lock()

    async def create_auth(self, url: str, on_wait: Callable[[], object] = bool) -> BrowserAuth:
        """Create the auth handler for `url`. It calls `on_wait` before it opens the browser."""
        store = await asyncio.to_thread(self._open_store)

        async def open_url(authorization_url: str) -> None:
            on_wait()
            await asyncio.to_thread(self._open_url, authorization_url)

        return BrowserAuth(
            "Hookbench",
            store=store,
            open_url=open_url,
            http_client_factory=lambda: create_http_client(url),
        )

    async def delete_tokens(self, url: str) -> None:
        await (await self.create_auth(url)).for_server(url).delete_tokens()

    def _open_store(self) -> OAuthStore:
        with self._lock:  # Servers start concurrently, and must share one key.
            if self._store is None:
                key = self._keychain.get_key(_STORE_KEY)
                if key or self._keychain.set_key(_STORE_KEY, key := secrets.token_hex(32)):
                    self._store = FileOAuthStore(self._directory, encryption_key=key)
                else:
                    self._store = InMemoryOAuthStore()
            return self._store
