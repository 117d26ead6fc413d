import asyncio
import re
from contextlib import asynccontextmanager

from tests.engine.models.helpers import request_reply
from tests.support.server import HANG, make_text_response


@asynccontextmanager
async def run_keepalive_server(server_name):
    """Run an HTTP/1.1 server. Provide its URL and the request count of each connection."""
    body, counts = b"".join(make_text_response("Hi").chunks), []

    async def handle_connection(reader, writer):
        counts.append(0)
        index = len(counts) - 1
        try:
            while True:
                head = await reader.readuntil(b"\r\n\r\n")
                await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", head)[1]))
                counts[index] += 1
                fields = f"Server: {server_name}\r\nContent-Length: {len(body)}"
                writer.write(f"HTTP/1.1 200 OK\r\n{fields}\r\n\r\n".encode() + body)
        except asyncio.IncompleteReadError, ConnectionError:
            writer.close()

    async with await asyncio.start_server(handle_connection, "127.0.0.1") as server:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", counts


async def count_requests_per_connection(create_model, server_name, request_count):
    async with run_keepalive_server(server_name) as (url, counts):
        model = create_model(url=url)
        for _ in range(request_count):
            assert (await request_reply(model)).text == "Hi"
        await model.aclose()
    return counts


async def test_connection_is_reused(create_model):
    assert len(await count_requests_per_connection(create_model, "any", 5)) < 5


async def test_llamacpp_connection_is_not_reused(create_model):
    assert (await count_requests_per_connection(create_model, "llama.cpp", 5))[-3:] == [1, 1, 1]


async def test_response_left_open_after_last_event_is_closed(create_model, server):
    server.queue_responses(response := make_text_response("Hi"))
    response.chunks.append(HANG)
    assert (await request_reply(create_model())).text == "Hi"
    assert await asyncio.to_thread(server.client_disconnected.wait, 10)
