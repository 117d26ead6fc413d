import asyncio

import pytest
from agent_hooks import ALLOW

from hookbench import (
    BlockedError,
    ClientInfo,
    PolicyEnforcer,
    ToolCall,
    ToolError,
    ToolResult,
    UsageError,
    events,
)
from tests.support.builders import make_binding, make_policy, make_rule, make_rules, make_tool
from tests.support.scripted import EventRecorder, ScriptedModel, make_call

TOOLS = [make_tool(result=AssertionError("The enforcer ran a tool."), n={"type": "integer"})]


@pytest.fixture
def sink():
    return EventRecorder()


def make_enforcer(*rules, sink=None):
    return PolicyEnforcer(make_policy(make_rules(*rules)), TOOLS, sink=sink)


async def test_model_call_returns_calls_unrun_and_next_request_has_results(sink):
    model = ScriptedModel([make_call("demo.act", n=1), make_call("demo.act", n=2)], "Done")
    async with make_enforcer(sink=sink) as enforcer, enforcer.create_turn() as turn:
        await turn.check_input("Go")
        reply = await turn.call_model(model)
        assert sink.points[-1] == "post_model_call"
        first, second = [await turn.authorize_tool_call(call) for call in reply.calls]
        await turn.check_tool_result(second, "two")
        await turn.check_tool_result(first, ToolResult("failed", is_error=True))
        assert (await turn.check_output(await turn.call_model(model))).text == "Done"
    results = [(m.content, m.status) for m in model.requests[1].messages if m.role == "tool"]
    assert results == [("failed", "error"), ("two", "ok")]
    assert (turn.outcome, sink.points[-2:]) == ("completed", ["output", "agent_shutdown"])


async def test_authorization_and_result_can_come_from_separate_tasks(sink):
    rewrite_call = make_rule("rewrite", id="call", set={"n": 0})
    rewrite_result = make_rule("rewrite", at="post_tool_call", text="cat", replace="dog")
    async with make_enforcer(rewrite_call, rewrite_result, sink=sink) as enforcer:
        turn = enforcer.create_turn()
        call = await asyncio.create_task(turn.authorize_tool_call(make_call("demo.act", n=1)))
        result = await asyncio.create_task(turn.check_tool_result(call, "a cat"))
        await turn.end()
    assert (call.args, result.value) == ({"n": 0}, "a dog")
    assert sink.points == ["agent_startup", "pre_tool_call", "post_tool_call", "agent_shutdown"]


@pytest.mark.parametrize(
    ("rules", "call", "error_type"),
    [
        ([make_rule("deny")], make_call("demo.act"), BlockedError),
        ([make_rule("ask")], make_call("demo.act"), BlockedError),
        ([], make_call("demo.unknown"), ToolError),
        ([], make_call("demo.act", n="one"), ToolError),
        ([make_rule("rewrite", set={"n": "one"})], make_call("demo.act", n=1), ToolError),
        ([], ToolCall("id", "demo.act", {"x": object}), UsageError),
    ],
    ids=["deny", "no approver", "unknown tool", "schema", "schema after rewrite", "not JSON"],
)
async def test_unauthorized_call_raises(rules, call, error_type):
    async with make_enforcer(*rules) as enforcer, enforcer.create_turn() as turn:
        with pytest.raises(error_type):
            await turn.authorize_tool_call(call)
    assert not any(result.ran for result in turn.calls)


async def test_one_authorization_covers_one_result():
    async with make_enforcer() as enforcer, enforcer.create_turn() as turn:
        call = await turn.authorize_tool_call(make_call("demo.act"))
        await turn.check_tool_result(call, "first")
        with pytest.raises(UsageError, match="already checked"):
            await turn.check_tool_result(call, "second")
    assert turn.calls[0].value == "first"
    with pytest.raises(UsageError, match="has ended"):
        await turn.check_input("Late")


async def test_request_with_unanswered_call_is_refused():
    model = ScriptedModel(ToolCall("c1", "demo.act", {}))
    async with make_enforcer() as enforcer, enforcer.create_turn() as turn:
        await turn.call_model(model, [])
        with pytest.raises(UsageError, match=r"'c1' .* authorize_tool_call"):
            await turn.call_model(model)
    assert len(model.requests) == 1


async def test_closing_enforcer_closes_open_call_and_turn(sink):
    async with make_enforcer(sink=sink) as enforcer:
        turn = enforcer.create_turn()
        await turn.authorize_tool_call(make_call("demo.act"))
    assert sink.points[-2:] == ["post_tool_call", "agent_shutdown"]
    assert sink.get_events(events.TurnEnded) == [events.TurnEnded("cancelled")]


async def test_concurrent_turns_have_separate_budgets_labels_and_stops(sink):
    policy = make_policy(
        make_rules(make_rule("deny", labels="untrusted:*")), make_binding("budget", steps=1)
    )

    async def run_turn(turn):
        async with turn:
            await turn.call_model(ScriptedModel("ok"), [])
            await turn.authorize_tool_call(make_call("demo.act"))

    async with PolicyEnforcer(policy, TOOLS, sink=sink) as enforcer:
        turns = [enforcer.create_turn(labels=labels) for labels in ([], ["untrusted:web"], [])]
        turns[2].stop()
        await asyncio.gather(*map(run_turn, turns), return_exceptions=True)
    assert [turn.outcome for turn in turns] == ["completed", "blocked", "cancelled"]
    assert sink.points.count("agent_startup") == 1


async def test_stop_interrupts_block_and_leaves_task_uncancelled():
    async with make_enforcer() as enforcer, enforcer.create_turn() as turn:
        asyncio.get_running_loop().call_soon(turn.stop)
        await asyncio.Event().wait()
    assert (turn.outcome, asyncio.current_task().cancelling()) == ("cancelled", 0)


async def test_interceptor_sees_client():
    agents = []
    policy = make_policy().with_interceptor("record", lambda c: agents.append(c["agent"]) or ALLOW)
    client = ClientInfo("aider", "1.2")
    async with PolicyEnforcer(policy, client=client) as enforcer, enforcer.create_turn() as turn:
        await turn.check_output("Hi")
    assert {(agent["id"], agent["version"]) for agent in agents} == {("aider", "1.2")}
