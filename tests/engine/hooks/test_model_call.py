import asyncio

import pytest
from agent_hooks import ALLOW, Decision, Transform, Verdict

from hookbench.engine import events
from hookbench.engine.agent.agent import Agent
from hookbench.engine.errors import ModelError
from hookbench.engine.hooks import model_call
from hookbench.engine.hooks.segments import segment_by_time
from hookbench.engine.models.base import Delta, Finish, Note
from tests.support.builders import (
    make_policy,
    make_rule,
    make_rules,
    make_tool,
    run_turn,
    segment_by_delta,
)
from tests.support.scripted import EventRecorder, ScriptedModel, make_call


def make_denying_policy(at="post_model_call", **keys):
    return make_policy(make_rules(make_rule("deny", at=at, text="forbidden", **keys)))


def get_released_segments(turn):
    return [event.text for event in turn.sink.get_events(events.TextReleased)]


async def test_live_segment_is_released_after_its_verdict():
    turn = await run_turn(["One ", "two"], segmenter=segment_by_delta)
    assert get_released_segments(turn) == ["One ", "two"]
    seen = turn.sink.events
    assert all(
        seen[i - 1].is_partial for i, e in enumerate(seen) if isinstance(e, events.TextReleased)
    )
    assert {e.reply_id for e in turn.sink.get_events(events.TextReleased)} == {
        turn.result.messages[-1].id
    }


async def test_held_reply_reports_progress_and_is_released_after_output():
    turn = await run_turn(["One ", "two"], policy=make_denying_policy(), segmenter=segment_by_delta)
    assert get_released_segments(turn) == ["One two"]
    assert turn.sink.get_events(events.Progress)[-1].text.endswith("7 characters")
    order = turn.sink.events.index
    assert order(turn.get_steps("output")[0]) < order(turn.sink.get_events(events.TextReleased)[0])


@pytest.mark.parametrize(("prefix_safe", "released"), [(False, ""), (True, "It is for")])
async def test_split_pattern_leaks_prefix_only_if_prefix_safe(prefix_safe, released):
    policy = make_denying_policy(prefix_safe=prefix_safe)
    turn = await run_turn(["It is for", "bidden", "."], policy=policy, segmenter=segment_by_delta)
    assert (turn.result.outcome, turn.sink.released_text) == ("blocked", released)
    assert [message.role for message in turn.result.messages] == ["user", "notice"]


async def test_reasoning_is_checked_like_text():
    turn = await run_turn(
        [Delta(reasoning="forbidden"), "fine"], policy=make_denying_policy("output")
    )
    assert turn.result.outcome == "blocked"
    assert turn.sink.get_events(events.TextReleased) == []


async def test_transform_keeps_reasoning_separate_from_text():
    policy = make_policy(make_rules(make_rule("rewrite", at="output", text="cat", replace="dog")))
    turn = await run_turn([Delta(reasoning="a cat?"), "a cat"], policy=policy)
    answer = turn.result.messages[-1]
    assert (answer.reasoning, answer.content) == ("a dog?", "a dog")


@pytest.mark.parametrize(("at", "released"), [("output", "ok"), ("post_model_call", "Looking.ok")])
async def test_preamble_is_withheld_when_policy_checks_output(at, released):
    turn = await run_turn(
        ["Looking.", make_call("demo.act")], tools=[make_tool()], policy=make_denying_policy(at)
    )
    assert turn.sink.released_text == released


async def test_transformed_prefix_holds_rest_until_final_verdict():
    def shout(context):
        text = context["target"]["content"]
        change = Transform("$target.content", text.replace("two", "TWO"))
        return Verdict(Decision.TRANSFORM, transform=change) if "two" in text else ALLOW

    policy = make_policy().with_interceptor("shout", shout, ["post_model_call"], prefix_safe=True)
    turn = await run_turn(["one ", "two ", "three"], policy=policy, segmenter=segment_by_delta)
    assert get_released_segments(turn) == ["one ", "TWO three"]


@pytest.mark.parametrize(
    ("policy", "stored"), [(make_policy(), ["So far"]), (make_denying_policy(), [])]
)
async def test_broken_stream_stores_only_released_text(policy, stored):
    turn = await run_turn(["So far", ModelError("It broke.")], policy=policy)
    assert (turn.result.outcome, get_released_segments(turn)) == ("error", stored)
    assert [m.content for m in turn.result.messages if m.role == "assistant"] == stored


async def test_stop_at_output_keeps_released_text():
    async def stop_agent(_):
        agent.stop()
        await asyncio.Event().wait()

    policy = make_policy().with_interceptor("stop", stop_agent, ["output"], prefix_safe=True)
    async with Agent(ScriptedModel("Shown"), policy=policy) as agent:
        assert (await agent.run("go")).messages[1].content == "Shown"


async def test_deny_closes_stream():
    closed = []

    class Endless(ScriptedModel):
        async def stream(self, request):
            try:
                yield Delta("forbidden")
                await asyncio.Event().wait()
            finally:
                closed.append(True)

    async with Agent(Endless(), policy=make_denying_policy(prefix_safe=True)) as agent:
        assert ((await agent.run("go")).outcome, closed) == ("blocked", [True])


async def test_surrogate_pair_split_across_deltas_is_joined():
    turn = await run_turn(["a\ud83d", "\ude42"], segmenter=segment_by_delta)
    assert get_released_segments(turn) == ["a", "🙂"]


async def test_empty_and_oversized_replies_are_errors(monkeypatch):
    monkeypatch.setattr(model_call, "MAX_REPLY_CHARACTERS", 10)
    assert "empty reply" in (await run_turn([])).result.problem
    assert "exceeded 10 characters" in (await run_turn(["word "] * 3)).result.problem


async def test_reply_at_token_limit_adds_notice():
    class Cut(ScriptedModel):
        async def stream(self, request):
            yield Delta("Once upon")
            yield Finish("length")

    async with Agent(Cut()) as agent:
        assert "limit of tokens" in (await agent.run("go")).messages[-1].content


async def test_burst_of_deltas_needs_few_verdicts():
    async with Agent(ScriptedModel(["x"] * 20_000), sink=(sink := EventRecorder())) as agent:
        await agent.run("go")
    assert sink.released_text == "x" * 20_000
    assert len(sink.records) < 10


async def test_segmenter_yields_when_stream_pauses():
    resume = asyncio.Event()

    async def deltas():
        yield Delta("a")
        yield Delta("b", "c")
        await resume.wait()

    async for segment in segment_by_time(deltas(), 0.001):
        assert segment == Delta("ab", "c")
        resume.set()
    assert resume.is_set()


async def test_model_note_is_event_and_not_reply_text():
    class Noting(ScriptedModel):
        async def stream(self, request):
            yield Note("Fewer tools were offered.")
            yield Delta("ok")

    async with Agent(Noting(), sink=(sink := EventRecorder())) as agent:
        assert (await agent.run("go")).text == "ok"
    assert sink.get_events(events.NoteAdded) == [events.NoteAdded("Fewer tools were offered.")]


SIGNED = ["Hello", Finish(provider_state={"vendor": {"signature": "abc"}})]


async def test_reply_keeps_provider_state():
    turn = await run_turn(SIGNED)
    assert turn.result.messages[-1].provider_state == {"vendor": {"signature": "abc"}}


@pytest.mark.parametrize("point", ["post_model_call", "output"])
async def test_transform_drops_provider_state(point):
    rewriting = make_policy(
        make_rules(make_rule("rewrite", at=point, text="Hello", replace="Howdy"))
    )
    answer = (await run_turn(SIGNED, policy=rewriting)).result.messages[-1]
    assert (answer.content, answer.provider_state) == ("Howdy", {})


async def test_unopened_think_block_becomes_reasoning():
    answer = (await run_turn(["Hm.\n</think>\n", "Hi"])).result.messages[-1]
    assert (answer.reasoning.strip(), answer.content) == ("Hm.", "Hi")
