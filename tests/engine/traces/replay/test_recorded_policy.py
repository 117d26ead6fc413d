"""With the policy that a trace was recorded under, nothing changes."""

import asyncio
from dataclasses import replace

import pytest
from agent_hooks import Verdict

from hookbench.engine.agent.side_call import run_side_call
from hookbench.engine.errors import ContextOverflowError, ModelError, RetryableError, ToolError
from hookbench.engine.events import ApprovalPending, CallStarted, StepRecorded, TextReleased
from hookbench.engine.hooks.approvals import Approved, Denied, Remember
from hookbench.engine.hooks.breakpoints import Breakpoints
from hookbench.engine.hooks.policy.rules import Rule
from hookbench.engine.invocation import Invocation
from hookbench.engine.messages import Attachment, Message, ToolCall
from hookbench.engine.models.base import Delta
from hookbench.engine.tools.pure import PURE_TOOLS
from hookbench.engine.traces.replay.comparer import CONTENT_NOT_STORED, DEPENDS_ON_SYMLINK, STOPPED
from hookbench.engine.traces.replay.policy import MASKED_CONFIG, RUNS_CODE, TIME_BUDGET
from hookbench.engine.traces.replay.run import replay_conversation, replay_file
from tests.support.builders import (
    KEY,
    make_binding,
    make_policy,
    make_rule,
    make_rules,
    make_tool,
    segment_by_delta,
)
from tests.support.scripted import ScriptedApprover, ScriptedModel, make_call

ACT = make_tool()
WEB = make_tool("web.get", "network", "a page")
LABELS = make_binding("labels", ["post_tool_call"])


async def get_skipped_steps(tape):
    """Replays the journal and its export, which must agree and show no change."""
    report = await asyncio.to_thread(replay_conversation, *tape.location)
    assert report == await asyncio.to_thread(replay_file, tape.save_export())
    assert report.changed == []
    assert report.steps >= sum(
        entry.kind == "step" and "aside" not in entry.data.get("facts", {})
        for entry in tape.journal.read_entries(tape.conversation_id)
    )
    return [(step.point, step.reason) for step in report.unreplayable]


def expect_not_stored(*points):
    return [(point, CONTENT_NOT_STORED) for point in points]


def delay_tool(base, iterations):
    async def run_tool(args, scope):
        for _ in range(iterations):
            await asyncio.sleep(0)
        return await base.run(args, scope)

    return replace(base, run=run_tool)


async def test_replay_reproduces_text_attachments_errors_and_invalid_calls(trace_recorder):
    files = Attachment("a.txt", "text"), Attachment("a.png", image="data:image/png;base64,AA")
    tools = [
        *PURE_TOOLS,
        make_tool("t.fail", "pure", ToolError("No")),
        make_tool("t.none", "pure", None),
    ]
    await trace_recorder.run_turns(
        [
            Delta("Let me add.", "Hm"),
            make_call("math.add", a=1, b=2),
            make_call("t.fail"),
            make_call("t.none"),
        ],
        [
            make_call("no.such"),
            make_call("math.add", a="x"),
            ToolCall("c", "math.add", {}, "Not JSON"),
        ],
        ["Three", " it is"],
        prompt=Message("user", "Add", attachments=files),
        system="Be kind",
        tools=tools,
        segmenter=segment_by_delta,
    )
    assert await get_skipped_steps(trace_recorder) == []


async def test_replay_reproduces_approvals_grants_edits_and_denials(trace_recorder):
    approver = ScriptedApprover(Denied("No"), Approved({"x": 5}), Approved(remember=Remember()))
    calls = [make_call("demo.act", x=x) for x in (1, 1, 2, 3, 4)]
    await trace_recorder.run_turns(*calls, "Done", tools=[ACT], approver=approver)
    await trace_recorder.run_turns(make_call("web.get"), "Nobody was there", tools=[WEB])
    by = [
        e.data.get("facts", {}).get("approval", {}).get("by")
        for e in trace_recorder.journal.read_entries(trace_recorder.conversation_id)
    ]
    assert set(by) == {None, "user", "earlier_refusal", "grant", "nobody"}
    assert await get_skipped_steps(trace_recorder) == []


@pytest.mark.parametrize(
    ("point", "skipped_points"),
    [
        ("agent_startup", []),
        ("input", ["input"]),
        ("pre_model_call", []),
        ("post_model_call", ["post_model_call"]),
        ("pre_tool_call", []),
        ("post_tool_call", ["post_tool_call"]),
        ("output", ["post_model_call", "output"]),
        ("agent_shutdown", []),
    ],
)
async def test_replay_reproduces_deny_at_each_point(trace_recorder, point, skipped_points):
    denying = make_policy(make_rules(make_rule("deny", at=point)))
    await trace_recorder.run_turns(make_call("demo.act"), "Done", tools=[ACT], policy=denying)
    assert await get_skipped_steps(trace_recorder) == expect_not_stored(*skipped_points)


@pytest.mark.parametrize(
    ("point", "skipped_points"),
    [
        ("input", ["input"]),
        ("pre_model_call", []),
        ("post_model_call", ["post_model_call", "post_model_call"]),
        ("pre_tool_call", ["post_model_call", "pre_tool_call"]),
        ("post_tool_call", ["post_tool_call"]),
        ("output", ["post_model_call", "output"]),
    ],
)
async def test_replay_reproduces_rewrite_at_each_point(trace_recorder, point, skipped_points):
    rewriting = make_policy(make_rules(make_rule("rewrite", at=point, text="cat", replace="dog")))
    options = {"tools": [make_tool(result="cat")], "policy": rewriting, "system": "Be kind"}
    await trace_recorder.run_turns(make_call("demo.act", x="cat"), "cat", prompt="cat", **options)
    assert await get_skipped_steps(trace_recorder) == expect_not_stored(*skipped_points)


async def test_replay_skips_repeats_of_rewritten_calls(trace_recorder):
    same = make_policy(
        make_rules(make_rule("rewrite", set={"x": 0})), make_binding("budget", repeats=1)
    )
    await trace_recorder.run_turns(
        *(make_call("demo.act", x=x) for x in (1, 2)), "Done", tools=[ACT], policy=same
    )
    assert {reason for _, reason in await get_skipped_steps(trace_recorder)} == {CONTENT_NOT_STORED}


@pytest.mark.parametrize("limit", [{"steps": 2}, {"repeats": 1}, {"tokens": 12}])
async def test_replay_reproduces_exhausted_budget(trace_recorder, limit):
    limited = make_policy(make_rules(), make_binding("budget", **limit))
    result = await trace_recorder.run_turns(
        *(make_call("demo.act") for _ in range(9)), tools=[ACT], policy=limited
    )
    assert result.outcome == "blocked"
    assert await get_skipped_steps(trace_recorder) == []


async def test_replay_skips_steps_with_masked_keys(trace_recorder):
    tools = [make_tool(result=KEY), make_tool("sh.run", "command")]
    replies = make_call("demo.act"), make_call("sh.run", line=KEY), "Done"
    await trace_recorder.run_turns(
        *replies, tools=tools, approver=ScriptedApprover(Approved(), Approved())
    )
    await trace_recorder.run_turns(
        "Done", policy=make_policy(make_rules(make_rule("deny", at="input", text=KEY)))
    )
    assert {reason for _, reason in await get_skipped_steps(trace_recorder)} == {
        CONTENT_NOT_STORED,
        MASKED_CONFIG,
    }


async def test_replay_reproduces_denied_broken_and_retried_streams(trace_recorder):
    safe = make_policy(
        make_rules(make_rule("deny", at="post_model_call", text="bad", prefix_safe=True))
    )
    await trace_recorder.run_turns("Fine", segmenter=segment_by_delta)
    await trace_recorder.run_turns(RetryableError("Busy", 0), ContextOverflowError("Long"), "Fine")
    await trace_recorder.run_turns(
        ["Half", ModelError("Down")],
        ModelError("Down"),
        "",
        turn_count=3,
        segmenter=segment_by_delta,
    )
    assert await get_skipped_steps(trace_recorder) == []
    await trace_recorder.run_turns(["Good", " bad"], policy=safe, segmenter=segment_by_delta)
    assert await get_skipped_steps(trace_recorder) == expect_not_stored("post_model_call")


async def test_replay_skips_unchecked_text_of_broken_stream(trace_recorder):
    async def drop_segments(deltas):
        async for delta in deltas:
            if delta.text == "shown":
                yield delta

    replies = ["lost", RetryableError("Busy", 0)], ["shown", "lost", ModelError("Down")]
    await trace_recorder.run_turns(*replies, segmenter=drop_segments)
    assert await get_skipped_steps(trace_recorder) == expect_not_stored(
        "post_model_call", "post_model_call"
    )


@pytest.mark.parametrize(
    ("event_type", "expected"),
    [(TextReleased, []), (ApprovalPending, [("pre_tool_call", STOPPED)]), (CallStarted, [])],
)
async def test_replay_reproduces_stopped_turn(trace_recorder, event_type, expected):
    class BlockedApprover:
        async def decide(self, _):
            await asyncio.Event().wait()

    record, tools = (
        trace_recorder.record_event,
        [delay_tool(make_tool("t.wait", "read"), 10**9), WEB],
    )

    async def record_event(event):
        await record(event)
        if isinstance(event, event_type):
            asyncio.get_running_loop().call_soon(agent.stop)

    trace_recorder.record_event = record_event
    calls = [
        make_call("t.wait"),
        make_call("web.get" if event_type is ApprovalPending else "t.wait", x=1),
    ]
    reply = ["Half", asyncio.Event()] if event_type is TextReleased else calls
    async with trace_recorder.open_session(
        reply, tools=tools, approver=BlockedApprover(), segmenter=segment_by_delta
    ) as agent:
        assert (await agent.run("Go")).outcome == "cancelled"
    assert await get_skipped_steps(trace_recorder) == expected


@pytest.mark.parametrize("steps", range(1, 11))
async def test_replay_reproduces_interrupted_turn(trace_recorder, steps):
    record, remaining_steps = trace_recorder.record_event, steps

    async def record_event(event):
        nonlocal remaining_steps
        if remaining_steps > 0:
            await record(event)
        remaining_steps -= isinstance(event, StepRecorded)

    trace_recorder.record_event, tools = (
        record_event,
        [delay_tool(make_tool("t.slow", "read"), 5), make_tool("t.quick", "read")],
    )
    await trace_recorder.run_turns([make_call("t.slow"), make_call("t.quick")], "Done", tools=tools)
    assert {point for point, _ in await get_skipped_steps(trace_recorder)} <= {
        "input",
        "post_model_call",
    }


async def test_replay_reproduces_labels_of_concurrent_calls(trace_recorder):
    tools = [
        delay_tool(WEB, 5),
        delay_tool(make_tool("t.read", "read"), 2),
        delay_tool(make_tool("t.late", "read"), 9),
    ]
    label_rules = make_rule("warn", at=["pre_tool_call", "post_tool_call"], labels="untrusted:*")
    calls = [make_call("web.get"), make_call("t.read"), make_call("t.late")]
    await trace_recorder.run_turns(
        calls,
        make_call("t.read"),
        "Done",
        tools=tools,
        policy=make_policy(make_rules(label_rules), LABELS),
    )
    assert await get_skipped_steps(trace_recorder) == []


async def test_replay_reproduces_branches_and_sessions(trace_recorder):
    label_rules = make_policy(make_rules(make_rule("deny", labels="untrusted:*")), LABELS)
    first = await trace_recorder.run_turns(
        make_call("web.get"), "Read", tools=[WEB], policy=label_rules
    )
    await run_side_call(
        "title",
        "Name it",
        model=ScriptedModel("Title"),
        policy=label_rules,
        sink=trace_recorder.record_event,
    )
    for after in (None, first.messages[0].id, ""):
        await trace_recorder.run_turns(
            make_call("demo.act"), "Done", tools=[ACT], policy=label_rules, after=after
        )
    evaluating = make_policy(
        make_rules(make_rule("deny"), make_rule("ask", at="input")), mode="evaluate_only"
    )
    async with trace_recorder.open_session("One", "Three") as window:
        await window.run("1", trace_recorder.get_branch())
        await trace_recorder.run_turns(make_call("demo.act"), "Two", tools=[ACT], policy=evaluating)
        await window.run("3", trace_recorder.get_branch())
    assert await get_skipped_steps(trace_recorder) == []
    for turn in range(1, 8):
        report = await asyncio.to_thread(replay_file, trace_recorder.save_export(turn=turn))
        assert (report.changed, report.unreplayable, report.steps >= 5) == ([], [], True)


async def test_replay_reproduces_template_calls_and_nested_prompts(trace_recorder, load_prompts):
    functions = load_prompts(
        Outer="{{P.Inner $input}} {{time.now}}", Inner="Rhyme {{text.uppercase $input}}"
    )
    run = functions["Outer"].invocation({"input": "cat"})
    replies = RetryableError("Busy", 0), "hat", "Done"
    await trace_recorder.run_turns(
        *replies, prompt=run, template_tools=[functions["Inner"].as_tool()]
    )
    twice = [make_call("P.Inner", input="a"), make_call("P.Inner", input="b")]
    options = {"tools": [functions["Inner"].as_tool()], "template_tools": PURE_TOOLS}
    await trace_recorder.run_turns(twice, "one", "two", "Done", **options)
    assert await get_skipped_steps(trace_recorder) == []
    denying = make_policy(make_rules(make_rule("deny", tool="text.*")))
    await trace_recorder.run_turns(
        prompt=run, template_tools=[functions["Inner"].as_tool()], policy=denying
    )
    assert await get_skipped_steps(trace_recorder) == expect_not_stored("pre_tool_call")


async def test_replay_reproduces_tool_calls_of_nested_prompts(trace_recorder):
    async def call_model(args, scope):
        return await scope.call_model([Message("user", "Add")], {}, PURE_TOOLS)

    async def render_prompt(arguments, scope):
        return [Message("system", "Rules"), Message("user", "Go")], {"tool_choice": "required"}

    nested = replace(make_tool("P.Ask", "read"), run=call_model)
    run = Invocation("P.Top", {}, render_prompt, lambda scope: [nested])
    replies = make_call("P.Ask"), make_call("math.add", a=1, b=2), "Three", "Done"
    await trace_recorder.run_turns(*replies, prompt=run, tools=[nested, *PURE_TOOLS])
    assert await get_skipped_steps(trace_recorder) == []


async def test_replay_ignores_breakpoints(trace_recorder):
    points = ["agent_startup", "input", "pre_model_call", "pre_tool_call", "output"]
    breakpoints = Breakpoints([Rule(id="pause", action="ask", at=points)])
    answers = (
        *[Approved()] * 3,
        Approved({"a": 2, "b": 2}),
        Approved(),
        Denied(),
        Approved(),
        Approved(),
    )
    replies = make_call("math.add", a=1, b=2), make_call("math.add", a=3, b=4), "Done"
    await trace_recorder.run_turns(
        *replies, approver=ScriptedApprover(*answers), breakpoints=breakpoints
    )
    assert await get_skipped_steps(trace_recorder) == []


async def test_replay_skips_interceptor_code_and_time_budgets(trace_recorder):
    coded = make_policy().with_interceptor("mine", lambda _: Verdict.deny(), at=["pre_tool_call"])
    await trace_recorder.run_turns(make_call("demo.act"), "Done", tools=[ACT], policy=coded)
    for seconds in (1e9, 0.001):
        timed = make_policy(make_rules(), make_binding("budget", seconds=seconds))
        async with trace_recorder.open_session("Done", policy=timed) as agent:
            agent.model.prepare = lambda _: asyncio.sleep(0.01, agent.model.abilities)
            await agent.run("Go")
    assert await get_skipped_steps(trace_recorder) == [
        ("pre_tool_call", RUNS_CODE),
        *[("pre_model_call", TIME_BUDGET)] * 2,
    ]


async def test_replay_skips_verdict_that_depended_on_symlink(trace_recorder, workspace):
    (workspace / "notes").symlink_to(".env")
    guarded = make_policy(make_rules(make_rule("deny", args={"path": {"glob": "*/.env"}})))
    calls = [make_call("demo.act", path=path) for path in ("notes", ".env", "other")]
    options = {"tools": [make_tool(path={"format": "path"})], "workspace": workspace}
    await trace_recorder.run_turns(calls, "Done", policy=guarded, **options)
    assert await get_skipped_steps(trace_recorder) == [("pre_tool_call", DEPENDS_ON_SYMLINK)]
