import pytest
from hypothesis import given
from hypothesis import strategies as st

from hookbench.engine.agent.agent import Agent
from hookbench.engine.agent.context_window import ContextWindow, MeasuredHistory, truncate_result
from hookbench.engine.errors import ContextOverflowError
from hookbench.engine.messages import Message
from hookbench.engine.models.base import Abilities
from hookbench.engine.models.tokens import estimate_tokens
from tests.support.builders import run_turn
from tests.support.scripted import ScriptedModel, make_call

CURRENT_TURN = [Message("user", "now", id="now")]


def make_history(turns, size=100, start=0):
    """Turns of four messages, with a call in each."""
    return [
        message
        for n in range(start, start + turns)
        for message in (
            Message("user", f"question {n}", id=f"u{n}"),
            Message("assistant", "", id=f"c{n}"),
            Message("tool", "r" * size, call=make_call("demo.act"), id=f"t{n}"),
            Message("assistant", "a" * size, id=f"a{n}"),
        )
    ]


def make_window(size):
    (window := ContextWindow()).resize(size)
    return window


def test_short_history_is_sent_without_notices():
    history = [Message("system", "Be brief."), *make_history(3)]
    fitted = make_window(4096).fit_request(
        MeasuredHistory([*history, Message("notice", "Stopped.")]), CURRENT_TURN, ()
    )
    assert (fitted.messages, fitted.truncated_at) == (history + CURRENT_TURN, None)


def test_long_history_is_read_lazily():
    history, read = make_history(2500), set()

    class Stored:
        def __reversed__(self):
            for message in reversed(history):
                read.add(message.id)
                yield message

    fitted = make_window(4096).fit_request(MeasuredHistory(Stored()), CURRENT_TURN, ())
    assert 40 < len(fitted.messages) < len(read) < 200
    assert fitted.messages == history[1 - len(fitted.messages) :] + CURRENT_TURN
    assert fitted.truncated_at == fitted.messages[0]


async def test_history_beyond_context_limit_is_truncated():
    turn = await run_turn(history=make_history(2500, size=2000))
    assert turn.result.text == "ok"
    assert turn.result.messages[1].content.startswith("What came before “question ")


@given(st.integers(0, 60), st.integers(0, 3000), st.sampled_from([512, 2048, 8192]))
def test_request_fits_window_with_instructions_and_whole_turns(turns, size, tokens):
    history = [Message("system", "Be brief."), *make_history(turns, size)]
    fitted = make_window(tokens).fit_request(MeasuredHistory(history), CURRENT_TURN, ())
    first, *earlier, last = fitted.messages
    assert (first, last) == (history[0], CURRENT_TURN[0])
    assert estimate_tokens(fitted.messages) <= tokens * 0.75
    assert [m.role for m in earlier] == ["user", "assistant", "tool", "assistant"] * (
        len(earlier) // 4
    )
    assert (fitted.truncated_at is None) == (len(earlier) == 4 * turns)


def test_prefix_is_stable_after_truncation_until_resize():
    window, history = make_window(4096), make_history(100)
    start = window.fit_request(MeasuredHistory(history), CURRENT_TURN, ()).truncated_at
    later = window.fit_request(
        MeasuredHistory(history + make_history(3, start=100)), CURRENT_TURN, ()
    )
    assert (later.messages[0], later.truncated_at) == (start, None)
    window.resize(100_000)
    assert (
        window.fit_request(MeasuredHistory(history), CURRENT_TURN, ()).messages
        == history + CURRENT_TURN
    )


@pytest.mark.parametrize("results", [1, 3, 20])
def test_large_results_share_token_budget(results):
    turn = CURRENT_TURN + [Message("tool", "x" * 100_000, call=make_call("demo.act"))] * results
    assert (
        1500
        < estimate_tokens(make_window(8192).fit_request(MeasuredHistory(()), turn, ()).messages)
        < 6144
    )


async def test_overflow_retries_shorter_request_through_hooks():
    turn = await run_turn(ContextOverflowError("too long"), history=make_history(50))
    first, second = (len(request.messages) for request in turn.model.requests)
    assert (turn.result.text, first) == ("ok", 201)
    assert 50 < second < 150
    assert len(turn.get_steps("pre_model_call")) == 2


async def test_overflow_retries_are_limited():
    turn = await run_turn(*[ContextOverflowError("too long")] * 9, history=make_history(500))
    assert (turn.result.outcome, len(turn.model.requests)) == ("error", 4)


async def test_oversized_input_fails_without_shrinking_later_requests():
    model = ScriptedModel(*[ContextOverflowError("")] * 5, "ok", abilities=Abilities(window=4096))
    async with Agent(model) as agent:
        for _ in range(5):
            assert "window of 4,096 tokens" in (await agent.run("word " * 10_000)).problem
        await agent.run("short", make_history(20))
    assert len(model.requests[-1].messages) == 81


async def test_only_notice_marked_for_model_is_sent():
    notices = [Message("notice", "Stopped."), Message("notice", "Undone.", is_for_model=True)]
    [request] = (await run_turn(history=[*make_history(1), *notices])).model.requests
    assert [(m.role, m.content) for m in request.messages[4:]] == [
        ("user", "[Notice from Hookbench] Undone."),
        ("user", "go"),
    ]


def test_truncated_result_has_only_whole_lines():
    lines = [f"line {number} of the file" for number in range(1000)]
    truncated = truncate_result(Message("tool", "\n".join(lines)), 1000).content.splitlines()
    [marker] = set(truncated) - set(lines)
    assert marker.endswith("characters are left out here: lines 39 to 989 of 1000 in this result]")
