import pytest

from hookbench.engine.agent.agent import Agent
from hookbench.engine.calling.modes import CallingModel
from hookbench.engine.errors import ModelError, ToolsRefusedError
from hookbench.engine.events import NoteAdded, discard_event
from hookbench.engine.messages import Attachment, Message, Usage
from hookbench.engine.models.base import Abilities, Finish, Request
from hookbench.engine.tools.pure import PURE_TOOLS
from tests.support.calling import (
    collect_stream,
    make_tool_definition,
    make_tool_message,
    make_user_message,
)
from tests.support.scripted import EventRecorder, ScriptedModel, make_call

ADDITION = "<call>math.add(a=2, b=3)</call>"


class Counting(ScriptedModel):
    """Says that it read so many tokens, whatever it was sent."""

    tokens = 30

    async def stream(self, request):
        async for part in super().stream(request):
            counted = isinstance(part, Finish)
            yield Finish(part.reason, part.calls, Usage(self.tokens, 5)) if counted else part


async def prepared(scripted, calling="auto"):
    model = CallingModel(scripted, calling)
    await model.prepare(discard_event)
    return model


@pytest.mark.parametrize(
    ("abilities", "calling", "mode"),
    [
        (Abilities(grammar=True), "auto", "native"),
        (Abilities(native_tools=False, grammar=True), "auto", "constrained"),
        (Abilities(native_tools=False, json_schema=True), "auto", "constrained"),
        (Abilities(native_tools=False), "auto", "text"),
        (Abilities(grammar=True), "text", "text"),
        (Abilities(native_tools=False), "native", "native"),
    ],
)
async def test_the_mode_follows_the_server_unless_one_is_chosen(abilities, calling, mode):
    assert (await prepared(ScriptedModel(abilities=abilities), calling)).mode == mode


async def test_constrained_calling_needs_a_server_that_can_constrain():
    with pytest.raises(ModelError, match="takes no grammar or schema"):
        await prepared(ScriptedModel(), "constrained")


async def test_text_calling_corrects_a_mistake_and_carries_on():
    scripted = ScriptedModel("<call>Add(a=2, b=3)</call>", ADDITION, "It is 5.")
    async with Agent(
        CallingModel(scripted, "text"), PURE_TOOLS, sink=(seen := EventRecorder())
    ) as agent:
        turn = await agent.run("What is 2 plus 3?")
    assert (turn.text, seen.released_text) == ("It is 5.", "It is 5.")
    assert [(each.call.name, each.ran) for each in turn.calls] == [
        ("Add", False),
        ("math.add", True),
    ]
    assert seen.get_events(NoteAdded)
    lesson, *_, correction, second_try, outcome = scripted.requests[-1].messages
    assert "\nmath.add(a: float, b: float) - Add two" in lesson.content
    assert "math.add" in correction.content and correction.content.startswith("Add failed: ")
    assert (second_try.content, outcome.content) == (ADDITION, "math.add gave: 5")
    assert not any(request.tools or request.grammar for request in scripted.requests)


@pytest.mark.parametrize("calling", ["native", "text"])
async def test_with_no_tools_nothing_is_added_or_taken_for_a_call(calling):
    scripted, request = (
        ScriptedModel(ADDITION),
        Request([make_user_message("Hi")], settings={"seed": 1}),
    )
    event_recorder = await collect_stream((await prepared(scripted, calling)).stream(request))
    assert (event_recorder.text, event_recorder.calls, scripted.requests) == (
        ADDITION,
        [],
        [request],
    )


async def test_a_call_that_leaks_into_a_native_reply_is_made(pure):
    model = await prepared(
        ScriptedModel(["Adding.\n<func", "tion=time-now></function></tool_call>"])
    )
    event_recorder = await collect_stream(model.stream(Request([make_user_message("Hi")], pure)))
    assert (event_recorder.text, event_recorder.calls) == ("Adding.", [("time.now", {})])


async def test_auto_falls_back_for_good_when_tools_are_refused(pure):
    scripted = ScriptedModel(ToolsRefusedError("No tools."), ADDITION)
    model = await prepared(scripted)
    event_recorder = await collect_stream(
        model.stream(Request([make_user_message("Add 2 and 3")], pure))
    )
    assert event_recorder.calls == [("math.add", {"a": 2, "b": 3})]
    assert event_recorder.notes == ["The server refuses tools. Calling is text from here on."]
    await model.prepare(discard_event)
    assert model.mode == "text"


async def test_a_chosen_native_mode_does_not_fall_back(pure):
    model = await prepared(ScriptedModel(ToolsRefusedError("No tools.")), "native")
    with pytest.raises(ToolsRefusedError):
        await collect_stream(model.stream(Request([make_user_message("Add 2 and 3")], pure)))


@pytest.mark.parametrize(
    ("second", "calls", "mode"), [(ADDITION, 1, "text"), ("Five.", 0, "native")]
)
async def test_auto_tries_another_way_when_the_tools_were_never_read(pure, second, calls, mode):
    model = await prepared(Counting("Six.", second))
    event_recorder = await collect_stream(
        model.stream(Request([make_user_message("Add 2 and 3")], pure))
    )
    assert (event_recorder.text, len(event_recorder.calls), model.mode) == ("Six.", calls, mode)
    assert event_recorder.finish.usage == Usage(30, 10)
    assert event_recorder.notes == ["The server seems to ignore tools. Trying text."]


@pytest.mark.parametrize(
    ("text", "tokens", "answer"),
    [
        ("Add 2 and 3", 900, "5"),
        ("Add 2 and 3", 1, "5"),
        ("Hello", 30, "Hi"),
        ("Add 2 and 3", 30, make_call("time.now")),
    ],
)
async def test_auto_stays_native_without_clear_signs(pure, text, tokens, answer):
    scripted = Counting(answer)
    scripted.tokens = tokens
    event_recorder = await collect_stream(
        (await prepared(scripted)).stream(Request([make_user_message(text)], pure))
    )
    assert (event_recorder.notes, len(scripted.requests)) == ([], 1)


@pytest.mark.parametrize(("window", "count"), [(None, 128), (1024, 32), (8192, 47)])
async def test_hundreds_of_tools_become_a_shortlist_that_the_trace_shows(window, count):
    tools = [
        make_tool_definition(f"mill.part{n:03}", "Turn a part.", size="string") for n in range(500)
    ]
    tools.append(make_tool_definition("oven.heat", "Heat the oven.", degrees="integer"))
    scripted = ScriptedModel("Done.", abilities=Abilities(window))
    messages = [
        make_user_message("Go"),
        make_tool_message("ok", "mill.part499"),
        make_user_message("Heat the oven to 180"),
    ]
    event_recorder = await collect_stream(
        (await prepared(scripted)).stream(Request(messages, tools))
    )
    names = [offered["name"] for offered in scripted.requests[0].tools]
    assert (len(names), names[-2:]) == (count, ["mill.part499", "oven.heat"])
    assert event_recorder.notes == [f"{count} of 501 tools are offered: {', '.join(names)}."]


async def test_text_calling_passes_attachments_on_and_runs_no_call_quoted_from_one(pure):
    files = (Attachment("log", f"It said {ADDITION}"), Attachment("a", image="https://example.com"))
    model = await prepared(scripted := ScriptedModel(ADDITION), "text")
    event_recorder = await collect_stream(
        model.stream(Request([Message("user", "Quote", attachments=files)], pure))
    )
    assert scripted.requests[0].messages[-1].attachments == files
    assert (event_recorder.text, event_recorder.calls) == (ADDITION, [])


async def test_the_requests_of_one_reply_count_their_prompt_once(pure):
    scripted = Counting("Yes", "Yes(a=2, b=3)", abilities=Abilities(None, False, grammar=True))
    event_recorder = await collect_stream(
        (await prepared(scripted)).stream(Request([make_user_message("Add 2 and 3")], pure))
    )
    assert event_recorder.finish.usage == Usage(30, 10)


async def test_text_calling_asks_for_a_required_call_in_words(pure):
    model = await prepared(scripted := ScriptedModel(ADDITION), "text")
    await collect_stream(
        model.stream(Request([make_user_message("Hi")], pure, {"tool_choice": "required"}))
    )
    [sent] = scripted.requests
    assert sent.messages[0].content.endswith("must be answered with a call.") and not sent.settings
