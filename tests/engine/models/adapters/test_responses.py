import json

import pytest
from openai.types.responses import ResponseOutputItem
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming
from pydantic import TypeAdapter

from hookbench.engine.errors import ContextOverflowError, ModelError, RetryableError
from hookbench.engine.messages import Message, Usage
from tests.engine.models.helpers import (
    USER_MESSAGE,
    make_sse_response,
    make_tool_result,
    matches_sdk_type,
    request_reply,
)
from tests.support.server import make_error_response

SUMMARY = [{"type": "summary_text", "text": words} for words in ("Look.", "Then list.")]
REASONING_ITEM = {"type": "reasoning", "id": "rs_1", "summary": SUMMARY, "encrypted_content": "eA"}
MESSAGE_ITEM = {
    "type": "message",
    "id": "msg_1",
    "role": "assistant",
    "status": "completed",
    "phase": "commentary",
    "content": [{"type": "output_text", "text": "On it.", "annotations": []}],
}
CALL_ITEM = {
    "type": "function_call",
    "id": "fc_1",
    "call_id": "call_1",
    "name": "files-ls",
    "arguments": '{"dir": "secret"}',
}


def make_response(*items, incomplete_reason=None):
    TypeAdapter(list[ResponseOutputItem]).validate_python(items)
    events = []
    for item in items:
        for part in item.get("summary", ()):
            events += [
                {"type": "response.reasoning_summary_part.added"},
                {"type": "response.reasoning_summary_text.delta", "delta": part["text"]},
            ]
        for part in item.get("content", ()):
            events.append({"type": "response.output_text.delta", "delta": part["text"]})
        events.append({"type": "response.output_item.done", "item": item})
    final_response = {"usage": {"input_tokens": 7, "output_tokens": 2}, "error": None}
    final_response["incomplete_details"] = incomplete_reason and {"reason": incomplete_reason}
    final_type = "response.incomplete" if incomplete_reason else "response.completed"
    return make_sse_response(*events, {"type": final_type, "response": final_response})


async def test_reply_has_reasoning_text_calls_and_usage(create_model, queue_responses):
    queue_responses(make_response(REASONING_ITEM, MESSAGE_ITEM, CALL_ITEM))
    reply = await request_reply(create_model("openai"))
    assert (reply.reasoning, reply.text) == ("Look.\n\nThen list.", "On it.")
    assert reply.calls == [("files.ls", {"dir": "secret"})]
    assert (reply.finish.reason, reply.finish.usage) == ("tool_calls", Usage(7, 2))


async def test_items_are_resent_without_storing_their_text(create_model, server, queue_responses):
    queue_responses(
        make_response(REASONING_ITEM, MESSAGE_ITEM, CALL_ITEM), make_response(MESSAGE_ITEM)
    )
    reply = await request_reply(model := create_model("openai"))
    assert not any(
        word in json.dumps(reply.finish.provider_state) for word in ("Look", "On it", "secret")
    )
    await request_reply(model, USER_MESSAGE, *reply.messages)
    output_item = {"type": "function_call_output", "call_id": "call_1", "output": "done"}
    assert server.requests[1]["input"][1:] == [REASONING_ITEM, MESSAGE_ITEM, CALL_ITEM, output_item]
    assert matches_sdk_type(server.requests[1], ResponseCreateParamsStreaming)


async def test_history_from_other_provider_matches_sdk(create_model, server):
    server.queue_responses(make_response(MESSAGE_ITEM))
    history = [
        Message("developer", "Be brief."),
        USER_MESSAGE,
        Message("assistant", "Hm"),
        make_tool_result("a:0"),
        USER_MESSAGE,
    ]
    settings = {"max_tokens": 99, "seed": 1, "stop": ["."], "temperature": 0.5}
    await request_reply(
        create_model("openai"), *history, settings=settings, json_schema={"type": "object"}
    )
    [body] = server.requests
    assert matches_sdk_type(body, ResponseCreateParamsStreaming)
    assert (body["store"], body["include"]) == (False, ["reasoning.encrypted_content"])
    assert (body["max_output_tokens"], body["tools"][0]["strict"]) == (99, False)
    assert body["text"]["format"]["schema"] == {"type": "object"}
    assert body["input"][3]["call_id"] == body["input"][4]["call_id"] != "a:0"


async def test_truncated_reasoning_is_not_stored(create_model, queue_responses):
    queue_responses(make_response(REASONING_ITEM, incomplete_reason="max_output_tokens"))
    finish = (await request_reply(create_model("openai"))).finish
    assert (finish.reason, finish.provider_state) == ("length", {})


@pytest.mark.parametrize(
    ("param", "field"),
    [("temperature", "temperature"), ("reasoning.summary", "reasoning"), ("include", "include")],
)
async def test_rejected_field_is_omitted_from_later_requests(create_model, server, param, field):
    server.queue_responses(
        make_error_response(400, {"error": {"message": "Unsupported", "param": param}}),
        make_response(MESSAGE_ITEM),
    )
    model, settings = create_model("openai"), {"temperature": 0, "top_p": 1}
    with pytest.raises(RetryableError, match=f"Unsupported. Retrying without {field}.$"):
        await request_reply(model, settings=settings)
    await request_reply(model, settings=settings)
    assert set(server.requests[0]) - set(server.requests[1]) == {field}


@pytest.mark.parametrize(
    ("event", "error_type", "reason"),
    [
        (
            {
                "type": "response.failed",
                "response": {"error": {"code": "server_error", "message": "Oops"}},
            },
            RetryableError,
            "Oops",
        ),
        (
            {"type": "error", "code": "context_length_exceeded", "message": "Long"},
            ContextOverflowError,
            "Long",
        ),
        ({"type": "response.created"}, ModelError, "cut off"),
    ],
)
async def test_incomplete_reply_raises_with_reason(
    create_model, queue_responses, event, error_type, reason
):
    queue_responses(make_sse_response(event))
    with pytest.raises(error_type, match=reason):
        await request_reply(create_model("openai"))
