import json

import pytest

from hookbench.engine.agent.agent import Agent
from hookbench.engine.calling.modes import CallingModel
from hookbench.engine.errors import ModelError, UsageError
from hookbench.engine.models.base import Abilities, Delta, Finish, Note
from hookbench.engine.models.served import ServedModel
from hookbench.engine.tools.pure import PURE_TOOLS
from tests.engine.models.helpers import request_reply
from tests.support.server import make_text_response


async def test_context_manager_closes_model(server):
    server.queue_responses(make_text_response("Hi"))
    async with ServedModel("m", f"{server.url}/") as model:
        assert (await request_reply(model)).text == "Hi"
    with pytest.raises(ModelError, match="closed"):
        await request_reply(model)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"name": None}, "name must be a string, got None"),
        ({"base_url": None}, "base_url must be a non-empty string, got None"),
        ({"base_url": "localhost:8080"}, "base_url must look like .*, got 'localhost:8080'"),
        ({"base_url": "http://[::1"}, "base_url must look like"),
        ({"key": None}, "key must be a string, got NoneType"),
        ({"window": "8k"}, "window must be a positive integer or None, got '8k'"),
        ({"window": 0}, "window must be a positive integer or None, got 0"),
        ({"kind": "typo"}, "kind must be one of ollama, .*, got 'typo'"),
    ],
)
def test_invalid_argument_error_names_parameter_and_value(server, arguments, message):
    with pytest.raises(UsageError, match=message):
        ServedModel(**{"name": "m", "base_url": server.url} | arguments)


@pytest.mark.parametrize("base_url", ["http://me:secret@host", "me:secret@host", "host?key=secret"])
def test_base_url_error_omits_credentials(base_url):
    with pytest.raises(UsageError, match="no user name, password or query") as caught:
        ServedModel("m", base_url)
    assert "secret" not in str(caught.value)


def test_invalid_calling_mode_error_names_value(create_model):
    with pytest.raises(UsageError, match=r"calling must be one of auto, .*, got 'txt'"):
        CallingModel(create_model(), "txt")


async def test_custom_model_uses_protocol_names():
    class CustomModel:
        name = "custom"

        async def prepare(self, sink):
            return Abilities(window=8192, native_tools=True, images=False)

        async def stream(self, request):
            [tool] = json.loads(json.dumps(request.tools))
            assert request.tools[0]["schema"] == tool["schema"]
            assert not (request.must_call or request.grammar or request.json_schema)
            yield Note(text="Replying.")
            yield Delta(text=f"{request.messages[-1].content} {tool['name']}", reasoning="")
            yield Finish(reason="stop", calls=(), usage=None, provider_state={})

        async def aclose(self):
            pass

    async with Agent(CustomModel(), PURE_TOOLS[:1]) as agent:
        assert (await agent.run("Hi")).text == f"Hi {PURE_TOOLS[0].name}"
