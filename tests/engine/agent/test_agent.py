import asyncio
from types import SimpleNamespace

import pytest
from agent_hooks import ALLOW, Decision, Transform, Verdict

from hookbench.engine import events
from hookbench.engine.agent.agent import Agent
from hookbench.engine.errors import JournalError, ModelError
from hookbench.engine.hooks.desk import Authority
from hookbench.engine.hooks.policy.binding import POINTS
from hookbench.engine.invocation import Invocation
from hookbench.engine.messages import Message
from tests.support.builders import make_policy, make_rule, make_rules, make_tool, run_turn
from tests.support.scripted import EventRecorder, ScriptedApprover, ScriptedModel, make_call

MODEL_CALL = ["pre_model_call", "post_model_call"]
TOOLS = [make_tool(effect="read")]


def make_recording_policy(contexts, policy=None):
    def record_context(context):
        contexts.append(context)
        return ALLOW

    return (policy or make_policy()).with_interceptor("watch", record_context)


async def test_session_emits_points_in_order():
    model, sink = ScriptedModel(make_call("demo.act"), "one", "two"), EventRecorder()
    async with Agent(model, TOOLS, sink=sink) as agent:
        first = await agent.run("first")
        second = await agent.run("second", first.messages)
    assert sink.points == [
        "agent_startup",
        *("input", *MODEL_CALL, "pre_tool_call", "post_tool_call", *MODEL_CALL, "output"),
        *("input", *MODEL_CALL, "output"),
        "agent_shutdown",
    ]
    assert [record["sequence"] for record in sink.records] == list(range(len(sink.records)))
    assert [m.content for m in model.requests[-1].messages] == [
        "first",
        "",
        "done",
        "one",
        "second",
    ]
    chain = [*first.messages, *second.messages]
    assert [message.parent for message in chain] == ["", *(message.id for message in chain[:-1])]


async def test_context_has_budgets_and_host_metadata(workspace):
    acts = make_tool(effect="read", path={"format": "path", "default": "."})
    policy = make_recording_policy(contexts := [])
    await run_turn(make_call("demo.act"), tools=[acts], policy=policy, workspace=workspace)
    [context] = [c for c in contexts if c["interception_point"] == "pre_tool_call"]
    assert context["budgets"]["tool_call_count"] == 1
    assert context["extensions"]["hookbench"] == {
        "source_labels": [],
        "model_calls": 1,
        "repeats": 1,
        "workspace": str(workspace),
        "tool": {
            "effect": "read",
            "source": "builtin",
            "formats": {"path": "path"},
            "defaults": {"path": "."},
        },
    }


@pytest.mark.parametrize(("action", "labels"), [("allow", ["mine"]), ("deny", [])])
async def test_labels_of_permitted_step_persist_across_sessions(action, labels):
    policy = make_policy(make_rules(make_rule(action, at="post_tool_call"))).with_interceptor(
        "label", lambda _: Verdict(Decision.ALLOW, result_labels=("mine",)), ["post_tool_call"]
    )
    history = (await run_turn(make_call("demo.act"), tools=TOOLS, policy=policy)).result.messages
    await run_turn(history=history, policy=make_recording_policy(contexts := []))
    assert contexts[1]["extensions"]["hookbench"]["source_labels"] == labels
    assert history[0].labels == ()


async def test_denied_startup_blocks_every_turn():
    policy, sink = (
        make_recording_policy(
            contexts := [], make_policy(make_rules(make_rule("deny", at=POINTS[0])))
        ),
        EventRecorder(),
    )
    async with Agent(ScriptedModel(), policy=policy, sink=sink) as agent:
        assert [(await agent.run("go")).outcome for _ in range(2)] == ["blocked"] * 2
        assert not agent.can_continue
    assert sink.points == ["agent_startup", "agent_shutdown"]
    assert contexts[-1]["summary"] == {"reason": "error"}


@pytest.mark.parametrize("point", ["input", "post_model_call", "post_tool_call", "output"])
async def test_denied_content_appears_in_no_event(point):
    turn = await run_turn(
        make_call("demo.act"),
        "fine" if point == "post_tool_call" else "FORBIDDEN",
        request="FORBIDDEN" if point == "input" else "go",
        tools=[make_tool(result="FORBIDDEN" if point == "post_tool_call" else "fine")],
        policy=make_policy(make_rules(make_rule("deny", at=point, text="FORBID+EN"))),
    )
    assert turn.get_verdict(point)["decision"] == "deny"
    assert "FORBIDDEN" not in repr((turn.sink.events, turn.result))


async def test_transform_with_invalid_target_blocks_turn():
    verdict = Verdict(Decision.TRANSFORM, transform=Transform("$target", [{"content": 1}]))
    turn = await run_turn(
        policy=make_policy().with_interceptor("bad", lambda _: verdict, MODEL_CALL[:1])
    )
    assert (turn.result.outcome, turn.model.requests) == ("blocked", [])


@pytest.mark.parametrize("point", POINTS[:-1])
@pytest.mark.parametrize("waits_on", ["interceptor", "approver", "nothing"])
async def test_stop_at_each_point_cancels_turn(point, waits_on):
    """With "nothing", Stop arrives together with the verdict."""

    async def stop_agent(_):
        agent.stop()
        return ALLOW if waits_on == "nothing" else await asyncio.Event().wait()

    if waits_on == "approver":
        policy = make_policy(make_rules(make_rule("ask", at=point)))
    else:
        policy = make_policy().with_interceptor("stop", stop_agent, [point])
    model, sink, contexts = ScriptedModel(make_call("demo.act"), "ok"), EventRecorder(), []
    authority = Authority(SimpleNamespace(decide=stop_agent))
    async with Agent(
        model, TOOLS, policy=make_recording_policy(contexts, policy), authority=authority, sink=sink
    ) as agent:
        result = await agent.run("go")
    assert result.outcome == "cancelled"
    assert sink.points[-2:] == [point, "agent_shutdown"]
    assert sink.get_events(events.StepRecorded)[-2].metadata == {"stopped": True}
    assert [record["sequence"] for record in sink.records] == list(range(len(sink.records)))
    assert contexts[-1]["summary"] == {"reason": "cancelled"}
    assert any(result.ran for result in result.calls) == (point in ("post_tool_call", "output"))
    assert [m.role for m in result.messages].count("tool") == len(result.calls)
    assert sink.released_text == ""


async def test_stop_during_verdict_skips_approver():
    async def stop_agent(_):
        agent.stop()
        return Verdict.escalate(reason="ask")

    policy, approver = (
        make_policy().with_interceptor("stop", stop_agent, ["input"]),
        ScriptedApprover(),
    )
    async with Agent(ScriptedModel(), policy=policy, authority=Authority(approver)) as agent:
        assert ((await agent.run("go")).outcome, approver.approvals) == ("cancelled", [])


class TextWaiter(EventRecorder):
    def __init__(self):
        super().__init__()
        self.text_released = asyncio.Event()

    async def __call__(self, event):
        await super().__call__(event)
        if isinstance(event, events.TextReleased):
            self.text_released.set()


@pytest.fixture
async def streaming_turn():
    """An agent that is streaming an endless reply, its turn's task and its sink."""
    sink = TextWaiter()
    async with Agent(ScriptedModel(["So far", asyncio.Event()], "next"), sink=sink) as agent:
        turn = asyncio.create_task(agent.run("go"))
        await sink.text_released.wait()
        yield agent, turn, sink
    await asyncio.wait([turn])


async def test_stop_keeps_released_text_and_session(streaming_turn):
    agent, turn, _ = streaming_turn
    agent.stop()
    messages = (await turn).messages
    assert [(m.content, m.status) for m in messages[1:]] == [
        ("So far", "cancelled"),
        ("Stopped.", "cancelled"),
    ]
    assert (await agent.run("again", messages)).text == "next"


async def test_caller_cancellation_ends_turn_and_propagates(streaming_turn):
    _, turn, sink = streaming_turn
    turn.cancel()
    with pytest.raises(asyncio.CancelledError):
        await turn
    assert sink.events[-1] == events.TurnEnded("cancelled")


async def test_aclose_cancels_turn_before_shutdown(streaming_turn):
    agent, turn, sink = streaming_turn
    await agent.aclose()
    assert sink.events[-2] == events.TurnEnded("cancelled")
    assert ((await turn).outcome, sink.points[-1]) == ("cancelled", "agent_shutdown")
    assert (await agent.run("again")).problem == "The session has ended."


async def test_agent_rejects_concurrent_turn(streaming_turn):
    with pytest.raises(RuntimeError, match="one turn at a time"):
        await streaming_turn[0].run("meanwhile")


@pytest.mark.parametrize(
    ("point", "requests", "ran"),
    [
        ("agent_startup", 0, False),
        ("input", 0, False),
        ("pre_model_call", 0, False),
        ("post_model_call", 1, False),
        ("pre_tool_call", 1, False),
        ("post_tool_call", 1, True),
    ],
)
async def test_journal_error_prevents_action(point, requests, ran):
    async def handle_event(event):
        if isinstance(event, events.StepRecorded) and event.record["interception_point"] == point:
            raise JournalError("The disk is full.")

    model = ScriptedModel([make_call("demo.act", n=1), make_call("demo.act", n=2)], "ok")
    async with Agent(model, TOOLS, sink=handle_event) as agent:
        result = await agent.run("go")
    assert (result.outcome, result.problem) == ("error", "The disk is full.")
    assert (len(model.requests), any(result.ran for result in result.calls)) == (requests, ran)


async def test_other_sink_error_ends_turn_and_propagates():
    async def handle_event(event):
        if isinstance(event, events.MessageAdded):
            raise OSError("broken")

    async with Agent(model := ScriptedModel("ok"), sink=handle_event) as agent:
        with pytest.raises(OSError, match="broken"):
            await agent.run("go")
    assert model.requests == []


async def test_model_error_leaves_input_and_notice():
    result = (await run_turn(ModelError("The server is down."))).result
    assert (result.outcome, result.problem) == ("error", "The server is down.")
    assert [(m.role, m.content) for m in result.messages] == [
        ("user", "go"),
        ("notice", "The server is down."),
    ]
    again = await run_turn(history=result.messages)
    assert [m.role for m in again.model.requests[0].messages] == ["user", "user"]


async def test_lone_surrogate_in_input_is_replaced():
    turn = await run_turn(request="a\ud800", history=[Message("system", "Be brief.")])
    assert [m.content for m in turn.model.requests[0].messages] == ["Be brief.", "a\ufffd"]


async def test_system_prompt_starts_each_request_and_is_not_in_history():
    async with Agent(model := ScriptedModel(make_call("demo.act"), "done"), TOOLS) as agent:
        result = await agent.run("go", system="Be brief.")
    assert [r.messages[0] for r in model.requests] == [Message("system", "Be brief.")] * 2
    assert "system" not in [message.role for message in result.messages]


async def test_custom_interceptor_gets_tools_in_isolated_context():
    seen = []

    def mutate_context(context):
        seen.extend(declared["name"] for declared in context["tools"])
        context["messages"][0]["content"] = "mutated"
        return ALLOW

    policy = make_policy().with_interceptor("mutate", mutate_context, at=["pre_model_call"])
    turn = await run_turn(tools=TOOLS, policy=make_recording_policy(contexts := [], policy))
    assert seen == ["demo.act"]
    assert contexts[2]["messages"][0]["content"] == turn.model.requests[0].messages[0].content


async def test_prompt_system_message_is_omitted_from_later_turns():
    async def render_prompt(arguments, scope):
        return [Message("system", "Translate everything."), Message("user", "Hallo")], {}

    async with Agent(model := ScriptedModel("Hello", "Fine")) as agent:
        first = await agent.run(Invocation("Writing.Translate", {}, render_prompt))
        await agent.run("How are you?", first.messages)
    own, later = ([message.role for message in sent.messages] for sent in model.requests)
    assert (own, later) == (["system", "user"], ["user", "assistant", "user"])
