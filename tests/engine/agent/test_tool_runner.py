import asyncio
from collections import OrderedDict
from contextlib import suppress
from dataclasses import replace
from functools import reduce

import pytest

from hookbench.engine.agent.agent import Agent
from hookbench.engine.agent.context_window import MAX_RESULT_CHARACTERS
from hookbench.engine.errors import ToolError
from hookbench.engine.hooks import turn as turn_module
from hookbench.engine.hooks.context import MAX_CONTEXT_BYTES
from hookbench.engine.hooks.desk import Authority
from hookbench.engine.messages import ToolCall
from hookbench.engine.tools.functions import function_tool
from tests.support.builders import make_policy, make_rule, make_rules, make_tool, run_turn
from tests.support.scripted import EventRecorder, ScriptedApprover, ScriptedModel, make_call

COUNT = make_tool(effect="read", n={"type": "integer"})


def make_nested_list(depth):
    return reduce(lambda inner, _: [inner], range(depth), [])


@pytest.mark.parametrize(
    ("requested", "expected"),
    [
        (make_call("demo.other"), "There is no tool named demo.other."),
        (make_call("demo.act", n="one"), "n: 'one' is not of type 'integer'"),
        (ToolCall("c", "demo.act", {}, "The arguments are not JSON."), "are not JSON."),
    ],
)
async def test_invalid_call_skips_hooks_and_model_can_retry(requested, expected):
    turn = await run_turn(requested, make_call("demo.act", n=1), tools=[COUNT])
    assert expected in turn.tool_results[0]
    assert (turn.executed_args, len(turn.get_steps("pre_tool_call"))) == ([{"n": 1}], 1)


async def test_arguments_invalidated_by_transform_do_not_run():
    policy = make_policy(make_rules(make_rule("rewrite", set={"n": "one"})))
    turn = await run_turn(make_call("demo.act", n=1), tools=[COUNT], policy=policy)
    assert turn.executed_args == []
    assert "is not of type 'integer'" in turn.tool_results[0]


async def test_model_cannot_call_template_tool():
    turn = await run_turn(make_call("demo.act"), template_tools=[COUNT])
    assert (turn.executed_args, turn.model.requests[0].tools) == ([], [])


async def test_turn_fails_after_five_invalid_rounds():
    turn = await run_turn(*[make_call("demo.other") for _ in range(9)])
    assert (turn.result.outcome, len(turn.model.requests)) == ("error", 5)


async def test_model_call_limit_applies_without_budget(monkeypatch):
    monkeypatch.setattr(turn_module, "MAX_MODEL_CALLS", 4)
    turn = await run_turn(
        *[make_call("demo.act") for _ in range(9)], tools=[COUNT], policy=make_policy()
    )
    assert turn.result.problem == "The turn was stopped after 4 model calls."


@pytest.mark.parametrize(
    ("result", "expected", "failed"),
    [
        (ToolError("No such page."), "No such page.", True),
        (ZeroDivisionError("by \ud800"), "ZeroDivisionError: by \ufffd", True),
        (SystemExit(2), "SystemExit: 2", True),
        ([2**70, float("nan")], '["1180591620717411303424", "nan"]', False),
        (None, "null", False),
    ],
    ids=range(5),
)
async def test_tool_result_or_exception_passes_post_step(result, expected, failed):
    turn = await run_turn(make_call("demo.act"), tools=[make_tool(effect="read", result=result)])
    assert turn.tool_results[0].startswith(expected)
    assert [step.metadata["is_error"] for step in turn.get_steps("post_tool_call")] == [failed]


async def test_tool_cannot_mutate_recorded_arguments():
    async def run_tool(args, scope):
        return args.pop("n")

    turn = await run_turn(make_call("demo.act", n=1), tools=[replace(COUNT, run=run_tool)])
    assert (turn.executed_args, turn.tool_results) == ([{"n": 1}], ["1"])


async def test_large_result_is_truncated_for_model_and_stored_whole():
    whole = "start " + "x" * 1_000_000 + " end"
    turn = await run_turn(make_call("demo.act"), tools=[make_tool(effect="read", result=whole)])
    [expected] = turn.tool_results
    assert expected.startswith("start ") and expected.endswith(" end")
    assert "[960,010 of 1,000,010 characters are left out here: " in expected
    assert len(expected) < MAX_RESULT_CHARACTERS + 100
    assert turn.result.messages[2].content == whole


@pytest.mark.parametrize(
    "result",
    ["x" * MAX_CONTEXT_BYTES, make_nested_list(200), make_nested_list(50_000)],
    ids=["large", "deep", "very deep"],
)
async def test_result_beyond_context_limits_is_denied(result):
    turn = await run_turn(make_call("demo.act"), tools=[make_tool(effect="read", result=result)])
    assert "host_error:context_invalid" in turn.tool_results[0]
    assert turn.result.outcome == "completed"


async def test_reads_run_concurrently_and_results_keep_call_order():
    second_done = asyncio.Event()

    async def read(n: int):
        if n == 1:
            await second_done.wait()
        second_done.set()
        return n

    requested = [make_call("read", n=1), make_call("read", n=2)]
    turn = await run_turn(requested, tools=[function_tool(read, effect="read")])
    assert turn.tool_results == ["1", "2"]
    assert [step.action for step in turn.get_steps("post_tool_call")] == [
        requested[1].id,
        requested[0].id,
    ]
    sequences = [record["sequence"] for record in turn.sink.records]
    assert sorted(sequences) == list(range(len(sequences)))


async def test_write_overlaps_no_other_call():
    log = []

    async def work(n: int):
        log.append(n)
        await asyncio.sleep(0)
        log.append(n)

    tools = [function_tool(work, name, name) for name in ("read", "write")]
    requested = [make_call(name, n=n) for n, name in enumerate(["read", "write", "write", "read"])]
    await run_turn(requested, tools=tools, policy=make_policy())
    assert log == [0, 0, 1, 1, 2, 2, 3, 3]


async def test_stop_during_tools_closes_steps_and_answers_every_call():
    both_running = asyncio.Barrier(2)

    async def hang(n: int):
        if await both_running.wait():
            agent.stop()
        await asyncio.Event().wait()

    model = ScriptedModel([make_call("hang", n=1), make_call("hang", n=2), make_call("demo.act")])
    tools, sink, approver = (
        [function_tool(hang, effect="read"), make_tool()],
        EventRecorder(),
        ScriptedApprover(),
    )
    policy = make_policy(make_rules(make_rule("ask", at="post_tool_call")))
    async with Agent(
        model, tools, policy=policy, authority=Authority(approver), sink=sink
    ) as agent:
        result = await agent.run("go")
    assert (result.outcome, approver.approvals) == ("cancelled", [])
    assert sink.points.count("pre_tool_call") == sink.points.count("post_tool_call") == 2
    assert [m.content for m in result.messages if m.role == "tool"] == [
        *["Stopped by the user while the tool ran. It may have had its effect."] * 2,
        "Stopped by the user.",
    ]


async def test_no_call_runs_after_tool_suppresses_cancellation():
    async def stubborn():
        agent.stop()
        with suppress(asyncio.CancelledError):
            await asyncio.Event().wait()

    model = ScriptedModel([make_call("stubborn"), make_call("demo.act")], "ok")
    async with Agent(model, [function_tool(stubborn), make_tool()], policy=make_policy()) as agent:
        result = await agent.run("go")
    assert (result.outcome, [result.ran for result in result.calls]) == ("cancelled", [True, False])


async def test_schema_with_non_json_numbers_does_not_block_turn():
    odd = make_tool(effect="read", n=OrderedDict(maximum=2**64, minimum=float("-inf")))
    turn = await run_turn(make_call("demo.act", n=1), tools=[odd])
    assert turn.executed_args == [{"n": 1}]
    assert turn.model.requests[0].tools == [odd.definition]
