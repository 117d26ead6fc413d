import socket
from contextlib import AsyncExitStack, aclosing

import pytest

from hookbench.engine.models.served import ServedModel
from tests.engine.models.helpers import API_KEY, split_into_bytes


@pytest.fixture
async def create_model(server):
    """Return a factory of models, which use the mock server unless given `url`."""
    async with AsyncExitStack() as stack:

        def create_served_model(kind="compatible", name="m", url=None, key=API_KEY, window=None):
            model = ServedModel(name, url or server.url, key, window, kind)
            stack.push_async_exit(aclosing(model))
            return model

        yield create_served_model


@pytest.fixture(params=["at once", "byte by byte"])
def queue_responses(request, server):
    encode_response = (
        split_into_bytes if request.param == "byte by byte" else lambda response: response
    )
    return lambda *responses: server.queue_responses(*map(encode_response, responses))


@pytest.fixture
def closed_port_url():
    """Reserve a loopback port that nothing listens on."""
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{bound_socket.getsockname()[1]}"
