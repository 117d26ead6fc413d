"""Cancelling a request at each iteration of the event loop, from its start to its end."""

import asyncio
from contextlib import asynccontextmanager
from itertools import count

import httpx
import psutil
import pytest

from hookbench.engine.errors import ModelError
from hookbench.engine.models.adapters import connections
from tests.engine.models.helpers import request_reply
from tests.support.server import make_text_response

BODY = b"".join(make_text_response("Hi").chunks)


@asynccontextmanager
async def run_server():
    """Answer one request for each connection, on this event loop so that timing is repeatable."""

    class ReplyProtocol(asyncio.Protocol):
        def connection_made(self, transport):
            self.transport = transport

        def data_received(self, data):
            if b'"stream":true' in data:  # A TLS handshake is never answered.
                self.transport.write(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n" + BODY)
                self.transport.close()

    server = await asyncio.get_running_loop().create_server(ReplyProtocol, "127.0.0.1")
    try:
        yield server.sockets[0].getsockname()[1]
    finally:
        await asyncio.sleep(0.01)  # Finish accepting connections before closing them.
        server.close()
        server.abort_clients()
        await server.wait_closed()


def count_client_sockets(port):
    sockets = psutil.Process().net_connections()
    return sum(1 for entry in sockets if entry.raddr and entry.raddr.port == port)


async def cancel_after(iteration_count, model):
    """Return the request's finished task, and whether it was still running when cancelled."""
    task = asyncio.create_task(request_reply(model))
    for _ in range(iteration_count):
        await asyncio.sleep(0)
    was_running = task.cancel()
    await asyncio.wait([task], timeout=5)
    await asyncio.sleep(0)  # A closed transport releases its socket in the next iteration.
    return task, was_running


async def test_cancellation_is_never_lost_and_leaks_no_socket(create_model):
    async with run_server() as port:
        model = create_model(url=f"http://127.0.0.1:{port}")
        for iteration_count in count():
            task, was_running = await cancel_after(iteration_count, model)
            assert count_client_sockets(port) == 0, iteration_count
            if not was_running:
                break
            assert task.cancelled(), iteration_count
    assert iteration_count > 10 and task.result().text == "Hi"


async def test_cancellation_during_tls_handshake_leaks_no_socket(create_model):
    async with run_server() as port:
        model = create_model(url=f"https://127.0.0.1:{port}")
        for iteration_count in range(30):
            task, _ = await cancel_after(iteration_count, model)
            assert (task.cancelled(), count_client_sockets(port)) == (True, 0), iteration_count


async def test_pool_closes_expired_clients(monkeypatch):
    pool = connections.ClientPool(httpx.AsyncClient)
    async with pool.acquire_client() as first, pool.acquire_client() as second:
        assert first is not second
    monkeypatch.setattr(connections, "KEEPALIVE_SECONDS", -1)
    async with pool.acquire_client() as third:
        assert (first.is_closed, second.is_closed, third.is_closed) == (True, True, False)
    await pool.aclose()
    assert third.is_closed


async def test_closed_model_raises_model_error(create_model):
    await (model := create_model()).aclose()
    with pytest.raises(ModelError, match="cannot be used after aclose"):
        await request_reply(model)
