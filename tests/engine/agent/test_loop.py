"""A turn and a nested prompt run one loop, so every limit holds for both."""

import asyncio
from contextlib import suppress
from dataclasses import replace

import psutil
import pytest

from hookbench import Agent, Message, ServedModel
from hookbench.engine.agent.loop import MAX_INVALID_ROUNDS
from hookbench.engine.errors import ContextOverflowError
from hookbench.engine.models.base import Abilities
from hookbench.engine.tools.pure import PURE_TOOLS
from tests.support.builders import make_policy, make_tool
from tests.support.scripted import ScriptedModel, make_call
from tests.support.server import make_text_response, make_tool_call_response

READ_LARGE_FILE = make_tool("demo.read", "read", "x" * 200_000)


async def run_prompt(args, context):
    return await context.call_model([Message("user", "Go")], {}, [READ_LARGE_FILE])


@pytest.fixture(params=["turn", "nested"])
def run_loop(request):
    """Return a function that runs `replies` through the loop, and returns that loop's requests."""

    async def run_replies(*replies):
        is_nested = request.param == "nested"
        tool = replace(make_tool("demo.prompt"), run=run_prompt) if is_nested else READ_LARGE_FILE
        script = [make_call("demo.prompt"), *replies, "outer"] if is_nested else replies
        model = ScriptedModel(*script, abilities=Abilities(window=8192))
        await Agent(model, [tool], policy=make_policy()).run("Go")
        return [r for r in model.requests if [t["name"] for t in r.tools] == ["demo.read"]]

    return run_replies


async def test_result_is_truncated_to_context_window(run_loop):
    _, request = await run_loop(make_call("demo.read"), "ok")
    assert 1000 < len(request.messages[-1].content) < 8192


async def test_overflow_is_retried_with_shorter_request(run_loop):
    _, rejected, retried = await run_loop(make_call("demo.read"), ContextOverflowError(""), "ok")
    assert len(retried.messages[-1].content) < len(rejected.messages[-1].content)


async def test_invalid_rounds_are_limited(run_loop):
    invalid_calls = [make_call("demo.unknown") for _ in range(MAX_INVALID_ROUNDS)]
    assert len(await run_loop(*invalid_calls)) == MAX_INVALID_ROUNDS


async def test_stop_works_while_library_has_cancelled_the_task():
    """anyio cancels and uncancels the task while it connects, which can absorb another cancel."""

    class ConnectingModel(ScriptedModel):
        async def prepare(self, sink):
            task = asyncio.current_task()
            task.cancel()
            agent.stop()
            with suppress(asyncio.CancelledError):
                await asyncio.sleep(0)
            task.uncancel()
            return self.abilities

    agent = Agent(model := ConnectingModel("ok"))
    assert ((await agent.run("Go")).outcome, model.requests) == ("cancelled", [])


async def test_stop_at_any_loop_iteration_cancels_turn_and_leaks_no_socket(server):
    async with ServedModel("m", server.url) as model:
        for iteration_count in range(1, 150):
            calls = [make_tool_call_response("math.add", a=n, b=1) for n in range(3)]
            server.responses[:] = [*calls, make_text_response("Done")]
            agent = Agent(model, PURE_TOOLS)
            task = asyncio.create_task(agent.run("Go"))
            for _ in range(iteration_count):
                await asyncio.sleep(0)
            was_running = not task.done()
            agent.stop()
            assert (await task).outcome == ("cancelled" if was_running else "completed")
        connections = psutil.Process().net_connections()
    assert len([c for c in connections if c.raddr and c.raddr.port == server.server_port]) <= 1
