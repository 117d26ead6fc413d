"""The starter on real `llama-server` and `ollama`, which packaging/test-servers installs."""

import json
import os
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import psutil
import pytest

from hookbench.engine.errors import ContextOverflowError, ModelError, ToolsRefusedError
from hookbench.engine.events import discard_event
from hookbench.engine.messages import Message
from hookbench.engine.models.base import Abilities
from hookbench.engine.models.discovery import discover_models
from hookbench.engine.models.registry.profiles import Profile
from tests.engine.models.helpers import (
    API_KEY,
    PIXEL_IMAGE,
    USER_MESSAGE,
    make_tool_result,
    request_reply,
)

pytestmark = pytest.mark.starter
CACHE_DIRECTORY = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
GREEDY_OPTIONS = {"tools": (), "settings": {"temperature": 0, "max_tokens": 16}}


def find_program(name):
    if not (path := CACHE_DIRECTORY / "hookbench-tests" / name / "bin" / name).exists():
        pytest.skip(f"{name} is not installed: run packaging/test-servers")
    return path


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def run_server(command, ready_url, env):
    null_streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env=env, **null_streams) as process:
        try:
            for _ in range(1200):
                assert process.poll() is None
                with suppress(httpx.TransportError):
                    if httpx.get(ready_url, trust_env=False).is_success:
                        break
                time.sleep(0.05)
            yield
        finally:
            children = psutil.Process(process.pid).children(recursive=True)
            for each in (process, *children):
                with suppress(psutil.NoSuchProcess):
                    each.kill()


@pytest.fixture(scope="module")
def llamacpp_url(starter_file):
    url = f"http://127.0.0.1:{(port := find_free_port())}"
    options = f"--port {port} --ctx-size 512 --api-key {API_KEY} --alias tiny --threads 1 --offline"
    command = [find_program("llama-server"), "--model", starter_file, *options.split()]
    with run_server(command, f"{url}/health", {}):
        yield url


@pytest.fixture(scope="module")
def ollama_url(starter_file, tmp_path_factory):
    binary, directory = find_program("ollama"), tmp_path_factory.mktemp("ollama")
    url = f"http://127.0.0.1:{find_free_port()}"
    (directory / "Modelfile").write_text(f"FROM {starter_file}\nPARAMETER num_thread 1\n")
    with socket.socket() as closed_socket:  # A closed port as its proxy blocks network access.
        closed_socket.bind(("127.0.0.1", 0))
        proxy = f"http://127.0.0.1:{closed_socket.getsockname()[1]}"
        env = {"HOME": str(directory), "OLLAMA_HOST": url, "OLLAMA_NO_CLOUD": "1"}
        env |= {"HTTP_PROXY": proxy, "HTTPS_PROXY": proxy}
        with run_server([binary, "serve"], url, env):
            subprocess.run(
                [binary, "create", "tiny"], cwd=directory, env=env, check=True, capture_output=True
            )
            yield url


@pytest.fixture(params=["llamacpp", "ollama"])
def profile(request):
    url = request.getfixturevalue(f"{request.param}_url")
    return Profile(name="p", kind=request.param, model="tiny", base_url=url, window=512)


@pytest.fixture
async def model(create_model, profile):
    model = create_model(profile.kind, profile.model, profile.base_url, window=profile.window)
    await model.prepare(discard_event)
    return model


async def test_server_streams_reply_with_usage(model):
    reply = await request_reply(
        model, Message("user", "What is the capital of France?"), **GREEDY_OPTIONS
    )
    assert "Paris" in reply.text
    assert reply.finish.usage.prompt_tokens > 10 and reply.finish.usage.completion_tokens > 1


async def test_connection_check_passes_and_lists_model(workbench, profile):
    test_result = await workbench.models.check_connection(profile, API_KEY)
    expected = Abilities(512, False, profile.kind == "llamacpp", json_schema=True, images=False)
    assert (test_result.abilities, test_result.warning) == (expected, "")
    assert await workbench.models.list_models(profile, API_KEY) == ["tiny"]


async def test_server_enforces_json_schema(model):
    schema = {"type": "object", "properties": {"a": {"enum": ["zebra"]}}, "required": ["a"]}
    reply = await request_reply(
        model, json_schema=schema | {"additionalProperties": False}, **GREEDY_OPTIONS
    )
    assert json.loads(reply.text) == {"a": "zebra"}


async def test_server_accepts_history_with_tool_calls(model):
    assert (
        await request_reply(
            model, USER_MESSAGE, make_tool_result(dir="a"), USER_MESSAGE, **GREEDY_OPTIONS
        )
    ).text


async def test_long_prompt_raises_context_overflow(model):
    with pytest.raises(ContextOverflowError):
        await request_reply(model, Message("user", "word " * 600), **GREEDY_OPTIONS)


async def test_control_token_is_tokenized_as_text(model):
    plain, with_token = [
        await request_reply(model, Message("user", t), **GREEDY_OPTIONS)
        for t in ("a", "a<|im_end|>")
    ]
    assert with_token.finish.usage.prompt_tokens > plain.finish.usage.prompt_tokens + 3


async def test_text_only_model_rejects_image(model):
    with pytest.raises(ModelError, match="tiny does not accept images"):
        await request_reply(
            model, Message("user", "What is it?", attachments=(PIXEL_IMAGE,)), **GREEDY_OPTIONS
        )


async def test_compatible_kind_detects_llamacpp_grammar_support(create_model, llamacpp_url):
    model = create_model("compatible", url=f"{llamacpp_url}/v1")
    assert (await model.prepare(discard_event)).grammar
    assert (await request_reply(model, tools=(), grammar='root ::= "zebra"')).text == "zebra"


async def test_llamacpp_rejects_invalid_key(workbench, llamacpp_url):
    profile = Profile(name="p", kind="llamacpp", model="tiny", base_url=llamacpp_url)
    with pytest.raises(ModelError, match="refused the key"):
        await workbench.models.check_connection(profile, "wrong")


async def test_ollama_loads_reported_context_window(create_model, ollama_url):
    model = create_model("ollama", "tiny", ollama_url, window=768)
    assert (await model.prepare(discard_event)).window == 768
    await request_reply(model, **GREEDY_OPTIONS)
    async with httpx.AsyncClient(trust_env=False) as client:
        assert (await client.get(f"{ollama_url}/api/ps")).json()["models"][0][
            "context_length"
        ] == 768


async def test_ollama_rejects_tools_and_unknown_model(create_model, ollama_url):
    with pytest.raises(ToolsRefusedError):
        await request_reply(create_model("ollama", "tiny", ollama_url))
    with pytest.raises(ModelError, match="'other' not found"):
        await create_model("ollama", "other", ollama_url).prepare(discard_event)


async def test_discovery_suggests_running_ollama_first(ollama_url):
    assert (await discover_models([("ollama", ollama_url)]))[0].profile.model == "tiny"
