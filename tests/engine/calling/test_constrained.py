import pytest

from hookbench.engine.calling.constrained import PRIOR
from hookbench.engine.calling.modes import CallingModel
from hookbench.engine.errors import ModelError
from hookbench.engine.events import discard_event
from hookbench.engine.messages import Attachment, Message
from hookbench.engine.models.base import Abilities, Delta, Request
from tests.support.calling import (
    collect_stream,
    make_tool_definition,
    make_tool_message,
    make_user_message,
)
from tests.support.scripted import ScriptedModel

HEAT = make_tool_definition(
    "oven.heat",
    "Heat the oven.",
    degrees={"type": "integer", "maximum": 300},
    mode_="string",
    racks_={"type": "array", "items": {"enum": ["top", "bottom"]}},
)
NOTE = make_tool_definition("pad.jot", "Jot down a note.", text="string")
GRAMMAR = Abilities(native_tools=False, grammar=True, json_schema=True)
SCHEMA = Abilities(native_tools=False, json_schema=True)


async def reply(messages, *script, abilities=GRAMMAR, settings=None):
    scripted = ScriptedModel(*script, abilities=abilities)
    model = CallingModel(scripted)
    await model.prepare(discard_event)
    messages = [make_user_message(messages)] if isinstance(messages, str) else messages
    event_recorder = await collect_stream(
        model.stream(Request(messages, [HEAT, NOTE], settings or {}))
    )
    assert not scripted.replies
    return event_recorder, scripted.requests


async def test_a_tool_is_chosen_and_then_filled_in_from_the_same_prompt():
    script = ([Delta(reasoning="Hm."), "Yes"], "Yes(degrees=180); (degrees=90)")
    event_recorder, (choice, filling) = await reply("Heat the oven to 180, then 90", *script)
    assert event_recorder.calls == [("oven.heat", {"degrees": 180}), ("oven.heat", {"degrees": 90})]
    assert (event_recorder.text, event_recorder.reasoning) == ("", "")
    assert choice.grammar == 'root ::= "Yes" | "No" | "Use pad.jot"\n'
    assert choice.settings["logit_bias"] == {"Yes": PRIOR}
    assert choice.messages == filling.messages and not (choice.tools or filling.tools)


async def test_words_come_from_the_conversation_alone_with_the_users_settings():
    event_recorder, (choice, answer) = await reply("Hello", "No", ["Hi", "!"], settings={"seed": 3})
    assert (event_recorder.chunks, event_recorder.calls) == (["Hi", "!"], [])
    assert choice.settings["logit_bias"] == {"No": PRIOR}
    assert answer == Request([make_user_message("Hello")], settings={"seed": 3})


async def test_the_model_can_overrule_the_ranking_either_way():
    event_recorder, _ = await reply("Heat the oven to 180", "No", "I would rather not.")
    assert event_recorder.text == "I would rather not."
    event_recorder, (_, filling) = await reply("Oven: Milch", "Use pad.jot", 'Yes(text="Milch")')
    assert event_recorder.calls == [("pad.jot", {"text": "Milch"})]
    assert "Tool: pad.jot(text: str)" in filling.messages[-1].content


@pytest.mark.parametrize(("verdict", "kept"), [("No", {}), ("Yes", {"mode": "fan"})])
async def test_an_optional_value_that_nobody_mentioned_is_questioned(verdict, kept):
    event_recorder, requests = await reply(
        "Heat the oven to 50", "Yes", 'Yes(degrees=50, mode="fan")', verdict
    )
    assert event_recorder.calls == [("oven.heat", {"degrees": 50} | kept)]
    assert requests[-1].messages[-1].content.endswith('call for mode="fan"?')


async def test_a_pick_from_a_list_that_nobody_mentioned_is_questioned():
    script = ("Yes", 'Yes(degrees=50, racks=["top", "bottom"])', "No")
    event_recorder, _ = await reply("Heat the top of the oven to 50", *script)
    assert event_recorder.calls == [("oven.heat", {"degrees": 50, "racks": ["top"]})]


async def test_an_optional_value_from_the_request_is_not_questioned():
    event_recorder, _ = await reply(
        "Heat the oven to 50 with fans", "Yes", 'Yes(degrees=50, mode="fan")'
    )
    assert event_recorder.calls == [("oven.heat", {"degrees": 50, "mode": "fan"})]


async def test_what_the_grammar_cannot_hold_is_left_to_the_servers_schema():
    event_recorder, requests = await reply(
        "Heat the oven to 900", "Yes", "Yes(degrees=900)", '{"degrees": 300}'
    )
    assert event_recorder.calls == [("oven.heat", {"degrees": 300})]
    assert requests[-1].json_schema == HEAT["schema"]
    assert "900 is greater than the maximum of 300" in event_recorder.notes[0]


async def test_a_long_text_is_written_with_no_bias_and_no_limit():
    poem = "The sea. " * 500
    event_recorder, requests = await reply(
        "Jot down a poem", "Yes", 'Yes(text="The s', f'{{"text": "{poem}"}}'
    )
    assert event_recorder.calls == [("pad.jot", {"text": poem})]
    assert requests[-1].settings == {}


async def test_arguments_that_go_round_in_circles_are_written_again_with_a_penalty():
    script = ("Yes", 'Yes(text="The', '{"text": "' + "The sea. " * 20, '{"text": "The sea."}')
    event_recorder, requests = await reply("Jot down a poem", *script)
    assert event_recorder.calls == [("pad.jot", {"text": "The sea."})]
    assert [request.settings for request in requests[-2:]] == [{}, {"frequency_penalty": 1}]


async def test_arguments_that_never_end_are_a_flaw():
    event_recorder, _ = await reply("Jot down a poem", "Yes", 'Yes(text="The s', '{"text": "The s')
    assert "broke off" in event_recorder.finish.calls[0].parse_error


async def test_a_server_with_only_schemas_gets_no_grammar_and_no_bias():
    script = ('{"reply": "Yes"}', '{"degrees": 180}')
    event_recorder, requests = await reply("Heat the oven to 180", *script, abilities=SCHEMA)
    assert event_recorder.calls == [("oven.heat", {"degrees": 180})]
    assert requests[0].json_schema["properties"]["reply"]["enum"] == ["Yes", "No", "Use pad.jot"]
    assert not any(request.grammar or "logit_bias" in request.settings for request in requests)


@pytest.mark.parametrize("abilities", [GRAMMAR, SCHEMA])
async def test_a_server_that_holds_the_model_to_nothing_is_an_error(abilities):
    with pytest.raises(ModelError, match="Use text calling"):
        await reply("Hello", "Well, hello!", abilities=abilities)


async def test_a_later_step_sees_the_whole_conversation_and_is_pointed_at_its_own_part():
    messages = [
        Message("system", "Be careful."),
        make_user_message("Heat the oven to 50 and jot down a note of it"),
        make_tool_message("Now at 50", "oven.heat", degrees=50),
    ]
    _, (choice, _) = await reply(messages, "Yes", 'Yes(text="Now at 50")')
    assert choice.messages[-1].content.splitlines()[-5:] == [
        "System: Be careful.",
        "User: Heat the oven to 50 and jot down a note of it",
        "oven.heat(degrees=50) gave: Now at 50",
        "Tool: pad.jot(text: str) - Jot down a note",
        'Request: Using "Now at 50", jot down a note of it',
    ]


async def test_a_call_that_was_refused_is_reported_and_not_favoured_again():
    refused = Message(
        "tool",
        "Denied.",
        call=make_tool_message("", "oven.heat", degrees=50).call,
        status="blocked",
    )
    _, (choice, answer) = await reply(
        [make_user_message("Heat the oven to 50"), refused], "No", "It failed."
    )
    assert choice.settings["logit_bias"] == {"No": PRIOR}
    assert answer.messages[-1] == make_user_message("oven.heat failed: Denied.")


async def test_the_model_chooses_and_fills_with_the_files_and_images_in_view():
    old, new = (Attachment(name, image=f"https://example.com/{name}") for name in ("old", "new"))
    messages = [
        Message("user", "Look", attachments=(old,)),
        Message(
            "user", "Heat the oven to 50", attachments=(Attachment("pie", "Use the fan."), new)
        ),
    ]
    event_recorder, (choice, _) = await reply(messages, "Yes", 'Yes(degrees=50, mode="fan")')
    assert event_recorder.calls == [("oven.heat", {"degrees": 50, "mode": "fan"})]
    assert [message.images for message in choice.messages[-2:]] == [[old.image], [new.image]]
    assert "User: [File: pie]\nUse the fan.\n[End of file]\nTool: " in choice.messages[-1].content


async def test_a_required_call_leaves_no_way_out_and_is_no_setting_for_the_server():
    settings = {"tool_choice": "required", "seed": 3}
    script = ("Yes", 'Yes(text="H', '{"text": "Hello"}')
    event_recorder, (choice, _, filling) = await reply("Hello", *script, settings=settings)
    assert event_recorder.calls == [("pad.jot", {"text": "Hello"})]
    assert (choice.grammar, filling.settings) == ('root ::= "Yes" | "Use oven.heat"\n', {"seed": 3})


@pytest.mark.parametrize(("settings", "temperature"), [({}, 0.1), ({"temperature": 1}, 1)])
async def test_results_are_reported_soberly_unless_the_user_sets_otherwise(settings, temperature):
    messages = [
        make_user_message("Heat the oven to 50"),
        make_tool_message("Now at 50", "oven.heat", degrees=50),
    ]
    _, (_, answer) = await reply(messages, "No", "Done.", settings=settings)
    assert answer.settings == {"temperature": temperature}


async def test_argument_request_is_biased_toward_words_of_user_message():
    _, (_, filling) = await reply("Jot down the milk", "Yes", 'Yes(text="milk")')
    bias = filling.settings["logit_bias"]
    assert set(bias) == {"Jot", " Jot", "down", " down", "milk", " milk"}
    assert all(0 < logits < PRIOR for logits in bias.values())
