import asyncio
import os
import sys
from subprocess import PIPE

import httpx
import psutil
import pytest

from hookbench.engine.errors import ContextOverflowError, ModelError
from hookbench.engine.events import discard_event
from hookbench.engine.messages import Message
from hookbench.engine.models.base import Abilities, Request
from hookbench.engine.models.registry.profiles import STARTER_PROFILE, Profile
from tests.engine.models.helpers import USER_MESSAGE, request_reply

pytestmark = pytest.mark.starter
SHORT_REPLY_OPTIONS = {"tools": (), "settings": {"max_tokens": 4, "temperature": 0}}
ENDLESS_REQUEST = Request([USER_MESSAGE], settings={"ignore_eos": True})
PARENT_SCRIPT = """
import asyncio, pathlib, sys
from hookbench.engine.events import discard_event
from hookbench.engine.models.local import embedded

async def fetch_file(_):
    print("opening", flush=True)
    return pathlib.Path(sys.argv[1])

async def main():
    await embedded.EmbeddedModel("m", fetch_file, 512).prepare(discard_event)
    print("loaded", flush=True)
    await asyncio.to_thread(sys.stdin.read)

asyncio.run(main())
"""


def find_runtime_processes(parent=None):
    children = psutil.Process(parent).children()
    return [child for child in children if "llama_process" in " ".join(child.cmdline())]


def make_local_profile(path):
    return Profile(name="m", kind="local", model=str(path))


async def wait_until(condition):
    async with asyncio.timeout(30):
        while not condition():  # noqa: ASYNC110 (There is no event to await.)
            await asyncio.sleep(0.01)


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.fixture
async def model(workbench, starter):
    async with workbench.models.acquire_model(STARTER_PROFILE) as model:
        await model.prepare(discard_event)
        yield model


async def test_starter_replies_and_reports_abilities(model):
    expected = Abilities(8192, False, grammar=True, json_schema=True, images=False)
    assert await model.prepare(discard_event) == expected
    question = Message("user", "What is the capital of France?")
    reply = await request_reply(
        model, question, tools=(), settings={"temperature": 0, "max_tokens": 12}
    )
    assert "Paris" in reply.text and reply.finish.usage.prompt_tokens > 10
    assert (await request_reply(model, tools=(), grammar='root ::= "zebra"')).text == "zebra"


async def test_runtime_listens_on_loopback_with_key_and_no_ui_or_cors(model):
    [address] = [
        c.laddr for c in find_runtime_processes()[0].net_connections() if c.status == "LISTEN"
    ]
    assert address.ip == "127.0.0.1"
    url, origin = f"http://127.0.0.1:{address.port}", {"Origin": "https://page.test"}
    async with httpx.AsyncClient(base_url=url, headers=origin, trust_env=False) as client:
        for headers in ({}, {"Authorization": "Bearer wrong"}):
            response = await client.post("/v1/chat/completions", json={}, headers=headers)
            assert response.status_code == 401
        assert not (await client.get("/")).is_success
        preflight = await client.options("/v1/chat/completions")
        assert not preflight.headers.get("Access-Control-Allow-Origin")


async def test_control_token_is_tokenized_as_text(model):
    async def count_tokens(text):
        return (
            await request_reply(model, Message("user", text), **SHORT_REPLY_OPTIONS)
        ).finish.usage.prompt_tokens

    plain = await count_tokens("a")
    for token in ("<|im_end|>", "<repo_name>"):
        assert await count_tokens(f"a{token}") > plain + 3


async def test_closing_stream_closes_socket(model):
    [process] = find_runtime_processes()
    await anext(stream := model.stream(ENDLESS_REQUEST))
    assert "ESTABLISHED" in [c.status for c in process.net_connections()]
    await stream.aclose()
    await wait_until(lambda: [c.status for c in process.net_connections()] == ["LISTEN"])


async def test_crash_is_reported_and_runtime_restarts(model):
    with pytest.raises(ContextOverflowError):  # It logs an error, which is not the crash's cause.
        await request_reply(model, Message("user", "word " * 9000), **SHORT_REPLY_OPTIONS)
    await anext(stream := model.stream(ENDLESS_REQUEST))
    find_runtime_processes()[0].kill()
    with pytest.raises(ModelError, match="starter crashed: killed by signal 9, possibly"):
        _ = [part async for part in stream]
    await model.prepare(discard_event)
    assert (await request_reply(model, **SHORT_REPLY_OPTIONS)).text


async def test_context_window_is_capped_at_trained_length(workbench, starter):
    async with workbench.models.acquire_model(
        STARTER_PROFILE.model_copy(update={"window": 100_000})
    ) as model:
        assert (await model.prepare(discard_event)).window == 8192
        assert find_runtime_processes()[0].memory_info().rss < 1 << 30


async def test_idle_model_stays_loaded_until_another_is_acquired(workbench, starter):
    await workbench.models.check_connection(STARTER_PROFILE)
    [first] = find_runtime_processes()
    await workbench.models.check_connection(STARTER_PROFILE.model_copy(update={"calling": "text"}))
    assert find_runtime_processes() == [first]
    test_result = await workbench.models.check_connection(
        STARTER_PROFILE.model_copy(update={"window": 512})
    )
    assert test_result.abilities.window == 512 and has_exited(first)
    await workbench.models.delete_download(*workbench.models.list_downloads())
    assert find_runtime_processes() == []


async def test_cancellation_during_load_leaves_no_process(workbench, starter):
    loading = asyncio.create_task(workbench.models.check_connection(STARTER_PROFILE))
    await wait_until(find_runtime_processes)
    loading.cancel()
    with pytest.raises(asyncio.CancelledError):
        await loading
    assert find_runtime_processes() == []


@pytest.mark.parametrize("scenario", ["exits", "is killed", "is killed while loading"])
async def test_runtime_exits_with_parent(starter_file, tmp_path, scenario):
    path = starter_file
    if stalls := scenario.endswith("loading"):
        os.mkfifo(path := tmp_path / "slow.gguf")
    command = (sys.executable, "-c", PARENT_SCRIPT, path)
    parent = await asyncio.create_subprocess_exec(*command, stdin=PIPE, stdout=PIPE, stderr=PIPE)
    # Otherwise, a parent that fails to start would leave the FIFO without a reader.
    assert await parent.stdout.readline() == b"opening\n"
    if stalls:
        await asyncio.to_thread(path.write_bytes, b"GGUF")
        await wait_until(lambda: find_runtime_processes(parent.pid))
        fifo_writer = await asyncio.to_thread(path.open, "wb")  # llama.cpp now blocks on it.
    else:
        assert await parent.stdout.readline() == b"loaded\n"
    [child] = find_runtime_processes(parent.pid)
    if scenario != "exits":
        parent.kill()
    await parent.communicate(b"" if scenario != "exits" else b"\n")
    await wait_until(lambda: has_exited(child))
    if stalls:
        fifo_writer.close()


@pytest.mark.parametrize(
    ("size", "message"),
    [
        (None, "Cannot open the model file .*No such file"),
        (0, "is not a GGUF model file"),
        (100, "Cannot load .*(read|key)"),
        (5_000_000, "Cannot load .*corrupted or incomplete"),
    ],
)
async def test_invalid_model_file_error_gives_reason(
    workbench, starter_file, tmp_path, size, message
):
    path = tmp_path / "broken.gguf"
    if size is not None:
        with starter_file.open("rb") as source_file:
            path.write_bytes(source_file.read(size))
    with pytest.raises(ModelError, match=message):
        await workbench.models.check_connection(make_local_profile(path))
    assert find_runtime_processes() == []
