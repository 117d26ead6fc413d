"""The `web.fetch` tool, which reads pages from public addresses only."""

import asyncio
import ipaddress
import re
import socket
import zlib
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import cast, override

import httpx
import webencodings

from hookbench.engine.errors import ToolError
from hookbench.engine.tools.base import Tool, Toolset
from hookbench.engine.tools.documents.html_to_text import convert_html_to_text
from hookbench.engine.tools.functions import wrap_function
from hookbench.engine.version import __version__

MAX_BYTES = 2 << 20
MAX_REDIRECTS = 5
_CONNECT_TIMEOUT_SECONDS = 10
_IETF_NETWORK = ipaddress.ip_network("192.0.0.0/24")  # `is_global` accepts part of it.
_NAT64_NETWORK = ipaddress.ip_network("64:ff9b::/96")
_TEXT_CONTENT_TYPE = re.compile(r"text/|application/(.+\+)?(json|xml|javascript|yaml)|$")


async def resolve_host(host: str) -> list[str]:
    address_infos = await asyncio.get_running_loop().getaddrinfo(
        host, None, type=socket.SOCK_STREAM
    )
    return [str(address[0]) for *_, address in address_infos]


def is_public_address(address: str) -> bool:
    ip = ipaddress.ip_address(address)
    if isinstance(ip, ipaddress.IPv6Address):
        nat64 = ipaddress.IPv4Address(ip.packed[-4:]) if ip in _NAT64_NETWORK else None
        if embedded_address := ip.ipv4_mapped or ip.sixtofour or nat64:
            return is_public_address(str(embedded_address))
        if ip.is_site_local:
            return False
    return ip.is_global and not (ip.is_multicast or ip.is_reserved or ip in _IETF_NETWORK)


@dataclass(frozen=True, slots=True)
class WebToolset(Toolset):
    private_hosts: Sequence[str] = ()
    resolver: Callable[[str], Awaitable[list[str]]] = resolve_host
    transport: httpx.AsyncBaseTransport | None = None
    timeout_seconds: float = 30

    @override
    def get_tools(self) -> list[Tool]:
        return [wrap_function(self.fetch_page, "web.fetch", "network")]

    # The signature and the docstring are the tool's definition: a change expires its grants.
    async def fetch_page(self, url: str) -> str:
        """Fetch a web page from its URL, as text."""
        try:
            # A proxy would resolve the host name again, bypassing the address check.
            timeout = httpx.Timeout(None, connect=_CONNECT_TIMEOUT_SECONDS)
            client = httpx.AsyncClient(transport=self.transport, trust_env=False, timeout=timeout)
            async with asyncio.timeout(self.timeout_seconds), client:
                return await self._follow_redirects(client, httpx.URL(url))
        except TimeoutError as error:
            raise ToolError(f"{url} timed out after {self.timeout_seconds:g} seconds.") from error
        except (httpx.HTTPError, httpx.InvalidURL, OSError, UnicodeError, zlib.error) as error:
            raise ToolError(f"Cannot fetch {url}: {str(error) or type(error).__name__}") from error

    async def _follow_redirects(self, client: httpx.AsyncClient, url: httpx.URL) -> str:
        site = url.host.removeprefix("www.")
        for _ in range(MAX_REDIRECTS + 1):
            addresses = await self._resolve_allowed_addresses(url)
            if url.host.removeprefix("www.") != site:  # Only the first site was authorized.
                return f"The page has moved to another site. To read it, fetch {url}"
            response = await self._send_request(client, url, addresses)
            try:
                if not response.has_redirect_location:
                    return await _read_text(response, url)
                url = url.join(response.headers["location"])
            finally:
                await response.aclose()
        raise ToolError(f"The page redirected more than {MAX_REDIRECTS} times.")

    async def _resolve_allowed_addresses(self, url: httpx.URL) -> list[str]:
        if url.scheme not in ("http", "https") or not url.host or (url.port or 0) > 65535:
            raise ToolError(f"{url} is not an http or https address.")
        addresses = await self.resolver(url.raw_host.decode())
        for address in addresses:
            if not (is_public_address(address) or self._is_allowed_private_host(url.host, address)):
                raise ToolError(
                    f"Refused: {url.host} is the private address {address}. "
                    "To allow it, list it in the policy's private_hosts."
                )
        return addresses

    def _is_allowed_private_host(self, host: str, address: str) -> bool:
        def matches_entry(entry: str) -> bool:
            try:
                return ipaddress.ip_address(address) in ipaddress.ip_network(entry, strict=False)
            except ValueError:
                return entry.lower() == host

        return any(map(matches_entry, self.private_hosts))

    @staticmethod
    async def _send_request(
        client: httpx.AsyncClient, url: httpx.URL, addresses: list[str]
    ) -> httpx.Response:
        """Connect only to `addresses`, which were checked, to prevent DNS rebinding."""
        headers = {
            "Host": url.netloc.decode(),
            "User-Agent": f"Hookbench/{__version__}",
            "Accept-Encoding": "gzip",
        }
        last_error: Exception = ToolError(f"{url.host} has no address.")
        for address in addresses:
            request = client.build_request(
                "GET",
                url.copy_with(host=address),
                headers=headers,
                extensions={"sni_hostname": url.raw_host.decode()},
            )
            try:
                return await client.send(request, stream=True)
            except (httpx.ConnectError, httpx.ConnectTimeout) as error:
                last_error = error
        raise last_error


async def _read_text(response: httpx.Response, url: httpx.URL) -> str:
    content_type = response.headers.get("content-type", "").lower()
    if not response.is_success:
        raise ToolError(f"{url} returned HTTP {response.status_code}.")
    if not _TEXT_CONTENT_TYPE.match(content_type):
        raise ToolError(f"{url} is not text but {content_type}.")
    data, is_complete = await _read_body(response, url)
    encoding = webencodings.lookup(response.charset_encoding or "") or "utf-8"
    text: str = webencodings.decode(data, encoding)[0]
    if "html" in content_type:
        text = await asyncio.to_thread(convert_html_to_text, text)
    if not is_complete:
        text += f"\n[Truncated: the page exceeds the limit of {MAX_BYTES >> 20} MiB.]"
    return text


async def _read_body(response: httpx.Response, url: httpx.URL) -> tuple[bytes, bool]:
    """Return up to `MAX_BYTES` of the body, and whether that is all of it.

    This decompresses the body itself, because httpx would do so without a size limit.
    """
    content_encoding = response.headers.get("content-encoding", "").lower()
    if content_encoding not in ("", "identity", "gzip"):
        raise ToolError(f"{url} uses the unsupported Content-Encoding {content_encoding}.")
    received = bytearray()
    async for chunk in cast(httpx.AsyncByteStream, response.stream):
        received += chunk
        if len(received) > MAX_BYTES:
            break
    data = bytes(received)
    if content_encoding == "gzip":
        data = zlib.decompressobj(16 + zlib.MAX_WBITS).decompress(data, MAX_BYTES + 1)
    return data[:MAX_BYTES], max(len(received), len(data)) <= MAX_BYTES
