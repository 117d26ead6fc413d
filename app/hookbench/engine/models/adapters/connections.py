"""HTTP connections that can be cancelled at any point.

httpx protects its cleanup only against anyio's cancel scopes. With `Task.cancel`, a connection
can stay open and unusable in the client's pool, and a cancellation can be lost while connecting.
"""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import aclosing, asynccontextmanager
from typing import Any

import httpx

from hookbench.engine.errors import ModelError

KEEPALIVE_SECONDS = 4
"""How long an idle connection can be reused. Many servers close one after five seconds."""


class ClientPool:
    """Gives each request a client of its own, so that a failed request can close its socket.

    A client whose request succeeded is reused, together with its open connection.
    """

    def __init__(self, create_client: Callable[[], httpx.AsyncClient]) -> None:
        self._create_client = create_client
        self._active_clients: set[httpx.AsyncClient] = set()
        self._idle_clients = deque([(create_client(), time.monotonic())])
        """Each with the time when it became idle, oldest first."""
        self._is_closed = False

    @asynccontextmanager
    async def acquire_client(self) -> AsyncIterator[httpx.AsyncClient]:
        """Provide a client for one request, and close it if the block raises."""
        expired_before = time.monotonic() - KEEPALIVE_SECONDS
        while self._idle_clients and self._idle_clients[0][1] < expired_before:
            await self._idle_clients.popleft()[0].aclose()
        if self._is_closed:
            raise ModelError("The model is closed: it cannot be used after aclose().")
        client = self._idle_clients.pop()[0] if self._idle_clients else self._create_client()
        self._active_clients.add(client)
        try:
            yield client
        except BaseException:
            await client.aclose()
            raise
        else:
            self._idle_clients.append((client, time.monotonic()))
        finally:
            self._active_clients.discard(client)

    async def aclose(self) -> None:
        self._is_closed = True
        while self._active_clients:
            await self._active_clients.pop().aclose()
        while self._idle_clients:
            await self._idle_clients.pop()[0].aclose()


@asynccontextmanager
async def open_response(
    client: httpx.AsyncClient, request: httpx.Request, follow_redirects: bool = False
) -> AsyncIterator[httpx.Response]:
    """Send `request` and provide its response, with the body unread.

    anyio's `connect_tcp` cancels the current task internally, and absorbs any other cancellation
    that arrives at the same time. This raises it again, before the request is written.
    """
    task = asyncio.current_task()
    assert task
    initial_cancel_count = task.cancelling()
    new_streams = []

    def raise_if_cancelled() -> None:
        if task.cancelling() > initial_cancel_count:
            raise asyncio.CancelledError

    async def handle_trace_event(name: str, info: Mapping[str, Any]) -> None:
        if name == "connection.connect_tcp.complete":
            new_streams.append(info["return_value"])
        elif name == "http11.send_request_headers.started":
            raise_if_cancelled()

    request.extensions["trace"] = handle_trace_event
    try:
        response = await client.send(request, stream=True, follow_redirects=follow_redirects)
    except httpx.TransportError:
        raise_if_cancelled()
        raise
    except asyncio.CancelledError:
        for stream in new_streams:  # During the TLS handshake, the client does not own it yet.
            await stream.aclose()
        raise
    async with aclosing(response):
        yield response
