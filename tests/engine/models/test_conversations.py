"""Known provider bugs and provider switches, through a stored chat and a real socket."""

import pytest

from hookbench.engine.chat import Chat
from hookbench.engine.settings import ChatSetup
from tests.engine.models.adapters.test_anthropic import (
    make_message_response,
    make_text_block,
    make_thinking_block,
    make_tool_use_block,
)
from tests.engine.models.adapters.test_chat_completions import make_call_delta, make_delta_response
from tests.support.server import MockResponse, make_text_response

ADD_ARGUMENTS = '{"a": 2, "b": 3}'


@pytest.fixture
def send_message(workbench, server):
    """Return a function that reopens the conversation and runs a turn with a given kind."""
    conversation = Chat.create(workbench, ChatSetup())

    async def run_turn(kind, user_text):
        setup = ChatSetup(model=f"{kind}:m", base_url=server.url)
        async with Chat(workbench, conversation) as chat:
            chat.setup = setup
            return await chat.send(user_text)

    return run_turn


async def test_signature_is_resent_after_conversation_reopens(
    send_message, server, queue_responses
):
    signed = {"google": {"thought_signature": "c2ln"}}
    call = make_delta_response(
        make_call_delta(ADD_ARGUMENTS, "math-add", id="c1"),
        {"tool_calls": [{"extra_content": signed}]},
    )
    queue_responses(call, make_text_response("5"), make_text_response("Bye"))
    assert [each.value for each in (await send_message("gemini", "Add")).calls] == [5]
    await send_message("gemini", "Thanks")
    assert server.requests[2]["messages"][1]["tool_calls"][0]["extra_content"] == signed


async def test_conversation_can_switch_provider(send_message, server):
    start, *argument_deltas = make_tool_use_block("toolu_01", ADD_ARGUMENTS)
    call = make_message_response(
        make_thinking_block("Hm.", "sig"),
        [start | {"name": "math-add"}, *argument_deltas],
        stop="tool_use",
    )
    server.queue_responses(
        call,
        make_message_response(make_text_block("5")),
        make_text_response("Sure."),
        make_message_response(make_text_block("Bye")),
    )
    for kind in ("anthropic", "mistral", "anthropic"):
        assert (await send_message(kind, "Go on")).outcome == "completed"
    _, _, mistral, anthropic = server.requests
    _, assistant_message, tool_message, *_ = mistral["messages"]
    assert assistant_message["tool_calls"][0]["id"] == tool_message["tool_call_id"] != "toolu_01"
    assert "Hm." not in str(mistral)
    assert anthropic["messages"][1]["content"][0]["signature"] == "sig"


async def test_malformed_calls_never_run_and_end_turn(send_message, server):
    server.queue_responses(
        *[make_delta_response(make_call_delta('{"a": 2', "math-add", id="c1"), finish="tool_calls")]
        * 9
    )
    turn = await send_message("vllm", "Add")
    assert "no valid tool call in 5 replies" in turn.problem and not any(
        each.ran for each in turn.calls
    )
    _, assistant_message, tool_message = server.requests[1]["messages"]
    assert assistant_message["tool_calls"][0]["function"]["arguments"] == "{}"
    assert "not a complete JSON object" in tool_message["content"]


async def test_empty_reply_error_mentions_context_size(send_message, queue_responses):
    queue_responses(make_delta_response())
    assert "context size" in (await send_message("lmstudio", "Hi")).problem


async def test_call_markup_in_text_is_run_and_hidden(send_message, queue_responses):
    rest = "tion=text-uppercase>\n<parameter=input>\na\n</parameter>\n</function>\n</tool_call>"
    queue_responses(make_text_response("Checking.\n<func", rest), make_text_response("Done."))
    turn = await send_message("compatible", "Shout a")
    assert [m.content for m in turn.messages] == ["Shout a", "Checking.", "A", "Done."]


async def test_large_round_number_passes_hooks(send_message, server):
    server.queue_responses(
        make_delta_response(make_call_delta(f'{{"a": {6 * 10**24}, "b": 0}}', "math-add")),
        make_text_response("Done"),
    )
    assert [each.call.args["a"] for each in (await send_message("compatible", "Add")).calls] == [
        6e24
    ]


@pytest.mark.parametrize("depth", [129, 5000, 100_000])
async def test_deeply_nested_arguments_never_run_and_turn_continues(send_message, server, depth):
    arguments = f'{{"a": {"[" * (depth - 1)}{"]" * (depth - 1)}}}'
    call = make_delta_response(make_call_delta(arguments, "math-add"))
    server.queue_responses(call, make_text_response("Sorry"))
    turn = await send_message("vllm", "Add")
    assert (turn.outcome, [each.ran for each in turn.calls]) == ("completed", [False])
    assert "nested more than 128 levels" in server.requests[1]["messages"][-1]["content"]


@pytest.mark.parametrize("status", [200, 400])
async def test_deeply_nested_response_ends_turn_with_error(send_message, server, status):
    nested = "[" * 5000 + "]" * 5000
    event = '{"choices": [{"delta": {"reasoning_details": [{"a": NESTED}]}}]}'.replace(
        "NESTED", nested
    )
    body = f"data: {event}\n\ndata: [DONE]\n\n" if status == 200 else nested
    server.queue_responses(MockResponse([body.encode()], status))
    turn = await send_message("vllm", "Hi")
    assert turn.outcome == "error" and server.url in turn.problem
