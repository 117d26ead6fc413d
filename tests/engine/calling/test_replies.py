import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hookbench.engine.calling.replies import with_written_calls
from hookbench.engine.models.base import Delta, Request
from tests.support.calling import (
    collect_stream,
    make_tool_definition,
    make_tool_message,
    make_user_message,
)
from tests.support.scripted import ScriptedModel, make_call

TOOLS = [
    make_tool_definition("disk.find", name="string", depth_="integer"),
    make_tool_definition("ping"),
]
ARGS = {"name": "7", "depth": 2}
JSON = json.dumps(ARGS)
OBJECT = f'{{"name": "disk.find", "arguments": {JSON}}}'
PYTHON = 'disk.find(name="7", depth=2)'
XML = (
    "<function=disk-find>\n<parameter=name>\n7\n</parameter>\n"
    "<parameter=depth>\n2\n</parameter>\n</function>"
)


def wide(text):
    return text.replace("|", "\uff5c").replace("~", "\u2581")


DIALECTS = {
    "ours": f"<call>{PYTHON}</call>",
    "ours, unclosed": f"<call>{PYTHON}",
    "hermes": f"<tool_call>\n{OBJECT}\n</tool_call>",
    "hermes, name last": f'<tool_call>{{"arguments": {JSON}, "name": "disk-find"}}</tool_call>',
    "arguments as text": f'<tool_call>{{"name": "disk.find", "arguments": {json.dumps(JSON)}}}',
    "qwen coder": f"<tool_call>\n{XML}\n</tool_call>",
    "qwen coder, unopened": f"{XML}\n</tool_call>",
    "llama json": f'<|python_tag|>{{"name": "disk.find", "parameters": {JSON}}}',
    "llama json, bare": f'{{"type": "function", "name": "disk.find", "parameters": {JSON}}}',
    "llama python": f"[{PYTHON}]",
    "old mistral": f"[TOOL_CALLS][{OBJECT}]",
    "new mistral": f"[TOOL_CALLS]disk-find[ARGS]{JSON}",
    "gemma 3": f"```tool_code\n{PYTHON}\n```",
    "gemma 4": '<|tool_call>call:disk.find{name:<|"|>7<|"|>,depth:2}<tool_call|>',
    "gpt-oss": "<|channel|>commentary to=functions.disk-find <|constrain|>json"
    f"<|message|>{JSON}<|call|>",
    "deepseek 3": wide(
        f"<|tool~calls~begin|><|tool~call~begin|>disk.find<|tool~sep|>{JSON}"
        "<|tool~call~end|><|tool~calls~end|>"
    ),
    "deepseek 4": wide(
        '<|DSML|tool_calls><|DSML|invoke name="disk.find">'
        '<|DSML|parameter name="name" string="true">7</|DSML|parameter>'
        '<|DSML|parameter name="depth" string="false">2</|DSML|parameter>'
        "</|DSML|invoke></|DSML|tool_calls>"
    ),
    "phi": f"functools[{OBJECT}]",
    "phi, tagged": f"<|tool_call|>[{OBJECT}]<|/tool_call|>",
    "fenced": f"```json\n{OBJECT}\n```",
}


async def read(*parts, history=()):
    request = Request([make_user_message("Go"), *history], TOOLS)
    return await collect_stream(
        with_written_calls(ScriptedModel([*parts]).stream(request), request)
    )


@pytest.mark.parametrize("size", [1, 7, 1000])
@pytest.mark.parametrize("before", ["", "Looking.\n"])
@pytest.mark.parametrize("markup", DIALECTS.values(), ids=DIALECTS)
async def test_a_call_in_any_dialect_is_found_and_never_shown(markup, before, size):
    text = before + markup
    event_recorder = await read(*(text[i : i + size] for i in range(0, len(text), size)))
    assert (event_recorder.text, event_recorder.calls) == (before.strip(), [("disk.find", ARGS)])
    assert (event_recorder.finish.reason, event_recorder.finish.calls[0].parse_error) == (
        "tool_calls",
        "",
    )


@pytest.mark.parametrize("markup", [m for name, m in DIALECTS.items() if "ours" not in name])
async def test_a_dialects_call_to_a_tool_that_was_not_offered_stays_text(markup):
    text = "Looking.\n" + markup.replace("disk", "tape")
    event_recorder = await read(*text)
    assert (event_recorder.text, event_recorder.calls) == (text, [])


@pytest.mark.parametrize("quote", [str, json.dumps, "As they say, {} is how.".format])
@pytest.mark.parametrize("markup", DIALECTS.values(), ids=DIALECTS)
async def test_a_call_repeated_from_a_tools_result_stays_text(markup, quote):
    event_recorder = await read(
        f"It says:\n{markup}", history=[make_tool_message(quote(markup), "ping")]
    )
    assert (event_recorder.text, event_recorder.calls) == (f"It says:\n{markup}", [])


async def test_a_call_in_reasoning_is_not_made():
    event_recorder = await read(Delta(reasoning=DIALECTS["hermes"]), "No need.")
    assert (event_recorder.text, event_recorder.reasoning, event_recorder.calls) == (
        "No need.",
        DIALECTS["hermes"],
        [],
    )


@pytest.mark.parametrize(("answer", "calls"), [("No need.", []), ("ping()", [("ping", {})])])
async def test_nor_is_one_in_reasoning_whose_opening_tag_was_in_the_prompt(answer, calls):
    thought = f"I could write {DIALECTS['hermes']}\n</think>"
    event_recorder = await read(*thought, answer)
    assert (event_recorder.text, event_recorder.calls) == (thought + answer * (not calls), calls)


@pytest.mark.parametrize(
    "text",
    [
        f"<call>{PYTHON}</call>\n<call>ping()</call>",
        f"[{PYTHON}, ping()]",
        f"{PYTHON}\nping()",
        f'[TOOL_CALLS][{OBJECT}, {{"name": "ping"}}]',
        f"[TOOL_CALLS]disk.find[ARGS]{JSON}[TOOL_CALLS]ping[ARGS]{{}}",
    ],
)
async def test_several_calls_are_read_in_order(text):
    event_recorder = await read(*text)
    assert (event_recorder.text, event_recorder.calls) == ("", [("disk.find", ARGS), ("ping", {})])


async def test_the_words_around_calls_are_kept():
    event_recorder = await read("First. <call>ping()</call> Then. <call>ping()</call> [Done]")
    assert (event_recorder.text, len(event_recorder.calls)) == ("First.  Then.  [Done]", 2)


async def test_markup_inside_a_string_belongs_to_the_string():
    event_recorder = await read('<call>disk.find(name="</call><call>ping()</call>")</call>')
    assert (event_recorder.text, event_recorder.calls) == (
        "",
        [("disk.find", {"name": "</call><call>ping()</call>"})],
    )


@pytest.mark.parametrize(
    "text",
    [
        f"Write `<call>{PYTHON}</call>` to search.",
        f"Like this:\n```json\n{OBJECT}\n```\nThat is all there is to it.",
        f"In Python:\n```python\n{PYTHON}\n```",
        'Her record:\n```json\n{"name": "Ada", "arguments": {}}\n```',
        "ping() is the tool for that.",
        "The <tool_call> tag opens a call.",
        "a < b, [1, 2] and {x}\n\n",
        "Use functools[0] or <call",
    ],
)
async def test_talk_about_calls_stays_text(text):
    event_recorder = await read(*text)
    assert (event_recorder.text, event_recorder.calls) == (text, [])


async def test_text_and_code_are_passed_on_as_they_come():
    pieces = ["Half", " of it:", "\n```json\n[1,", " 2]\n``` and", " <b>"]
    assert (await read(*pieces)).chunks == pieces


@pytest.mark.parametrize(
    ("text", "name", "flaw"),
    [
        ("<call>disk.find(name=seven)</call>", "disk.find", "expected a JSON value"),
        ('<call>disk.find(name="sev', "disk.find", 'It began: disk.find(name="sev'),
        ('<tool_call>{"name": "ping", "arguments": {,}}</tool_call>', "ping", "cannot be read"),
        ('<tool_call>{"name": "ping", "arguments": [1]}</tool_call>', "ping", "arguments by name"),
        ('<tool_call>{"arguments": {}}</tool_call>', "(unnamed)", "a tool's name"),
        (r'<call>ping(a="\ud83d")</call>', "ping", "half of a surrogate pair"),
        ("<call>ping</call>", "(unnamed)", "name(parameter=value)"),
        ("<function=ping><parameter=a>1", "ping", "a closing tag is missing"),
        (f"<call>ping(a={'[' * 5000}", "ping", "nested too deeply"),
    ],
    ids=range(9),
)
async def test_a_broken_call_says_what_is_wrong_with_it(text, name, flaw):
    event_recorder = await read(text)
    assert (event_recorder.text, event_recorder.calls) == ("", [(name, {})])
    assert flaw in event_recorder.finish.calls[0].parse_error


async def test_a_call_that_is_both_printed_and_reported_is_made_once():
    event_recorder = await read(DIALECTS["hermes"], make_call("disk.find", **ARGS))
    assert (event_recorder.text, event_recorder.calls) == ("", [("disk.find", ARGS)])


SCRAPS = [
    "<call>",
    "</call>",
    "<tool_call>",
    "```json",
    "```",
    "ping",
    "()",
    "(",
    OBJECT,
    *'\n [{"x',
]


@given(st.lists(st.sampled_from(SCRAPS), max_size=8))
async def test_how_a_reply_is_cut_up_makes_no_difference(scraps):
    text = "".join(scraps)
    whole, letters = await read(text), await read(*text)
    assert (whole.text, whole.calls) == (letters.text, letters.calls)
    assert whole.calls or whole.text == text
