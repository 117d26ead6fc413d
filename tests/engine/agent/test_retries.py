from hookbench.engine.errors import RetryableError
from hookbench.engine.events import NoteAdded
from hookbench.engine.tools.base import Tool
from tests.support.builders import run_turn, segment_by_delta
from tests.support.scripted import make_call

BUSY = RetryableError("The server is busy.")


async def test_each_retry_passes_hooks_and_adds_note():
    turn = await run_turn(BUSY, BUSY, "Hello")
    assert turn.result.text == "Hello"
    assert len(turn.get_steps("pre_model_call")) == 3
    assert [note.text[:12] for note in turn.sink.get_events(NoteAdded)] == [
        "Retry 1 of 4",
        "Retry 2 of 4",
    ]


async def test_exhausted_retries_report_cause():
    turn = await run_turn(*[BUSY] * 5)
    assert turn.result.problem == "The server is busy. It was tried 5 times."


async def test_partly_released_reply_is_not_retried():
    turn = await run_turn(["Half", BUSY], segmenter=segment_by_delta)
    assert (turn.result.outcome, len(turn.model.requests)) == ("error", 1)
    assert turn.sink.released_text == "Half"


async def test_nested_model_call_is_retried():
    async def run_tool(args, scope):
        return await scope.call_model([], {})

    nested = Tool("demo.ask", "", {"type": "object"}, "read", run_tool)
    turn = await run_turn(make_call("demo.ask"), BUSY, "inner", tools=[nested])
    assert turn.tool_results == ["inner"]
