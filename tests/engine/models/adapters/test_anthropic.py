import json
from dataclasses import replace

import pytest
from anthropic.types import ModelInfo, RawMessageStreamEvent
from anthropic.types.beta import message_create_params as beta
from anthropic.types.message_create_params import MessageCreateParamsStreaming
from pydantic import TypeAdapter

from hookbench.engine.errors import ModelError, RetryableError
from hookbench.engine.events import discard_event
from hookbench.engine.messages import Message, Usage
from tests.engine.models.helpers import (
    API_KEY,
    USER_MESSAGE,
    make_json_response,
    make_sse_response,
    make_tool_result,
    matches_sdk_type,
    request_reply,
)
from tests.support.server import make_error_response

USAGE = {"input_tokens": 1, "cache_creation_input_tokens": 20, "cache_read_input_tokens": 300}
START = {"id": "msg", "type": "message", "role": "assistant", "model": "m", "content": []}


def make_message_response(*blocks, stop="end_turn"):
    """Build a response from blocks, each a start and its deltas, validated by the SDK's types."""
    events = [{"type": "message_start", "message": START | {"usage": USAGE | {"output_tokens": 1}}}]
    for index, (start, *deltas) in enumerate(blocks):
        events += [
            {"type": "content_block_start", "index": index, "content_block": start},
            *({"type": "content_block_delta", "index": index, "delta": d} for d in deltas),
            {"type": "content_block_stop", "index": index},
        ]
    usage = {"output_tokens": 9, "input_tokens": None}
    events += [{"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage}]
    TypeAdapter(list[RawMessageStreamEvent]).validate_python(events)
    return make_sse_response(
        {"type": "ping"}, *events, {"type": "something_new"}, {"type": "message_stop"}
    )


def make_text_block(content):
    return {"type": "text", "text": ""}, {"type": "text_delta", "text": content}


def make_thinking_block(content, signature):
    return (
        {"type": "thinking", "thinking": "", "signature": ""},
        {"type": "thinking_delta", "thinking": content},
        {"type": "signature_delta", "signature": signature},
    )


def make_tool_use_block(call_id, *chunks):
    start = {"type": "tool_use", "id": call_id, "name": "files-ls", "input": {}}
    return start, *({"type": "input_json_delta", "partial_json": chunk} for chunk in chunks)


REDACTED = {"type": "redacted_thinking", "data": "eA"}
THINKING_BLOCKS = (
    make_thinking_block("Look first.", "s1"),
    [REDACTED],
    make_text_block("On it."),
    make_thinking_block("", "s2"),
)


@pytest.fixture
def prepare_model(create_model, server):
    async def create_prepared_model(thinking_type="adaptive"):
        types = {name: {"supported": name == thinking_type} for name in ("adaptive", "enabled")}
        info = {"max_input_tokens": 200_000, "max_tokens": 64_000}
        info["capabilities"] = {"thinking": {"types": types}}
        assert set(info) <= set(ModelInfo.model_fields)
        server.routes["/v1/models/m"] = make_json_response(info)
        model = create_model("anthropic")
        assert (await model.prepare(discard_event)).window == 200_000
        return model

    return create_prepared_model


async def test_reply_has_reasoning_text_calls_and_cached_tokens(prepare_model, queue_responses):
    queue_responses(
        make_message_response(
            *THINKING_BLOCKS,
            make_tool_use_block("t1", '{"dir"', ':"a"}'),
            make_tool_use_block("t2", ""),
            stop="tool_use",
        )
    )
    reply = await request_reply(await prepare_model())
    assert (reply.reasoning, reply.text) == ("Look first.", "On it.")
    assert reply.calls == [("files.ls", {"dir": "a"}), ("files.ls", {})]
    assert (reply.finish.reason, reply.finish.usage) == ("tool_calls", Usage(321, 9))


async def test_thinking_blocks_are_resent_unchanged_in_order(
    prepare_model, server, queue_responses
):
    queue_responses(
        make_message_response(
            *THINKING_BLOCKS, make_tool_use_block("t1", '{"dir":"secret"}'), stop="tool_use"
        ),
        make_message_response(make_text_block("Ok")),
    )
    reply = await request_reply(model := await prepare_model())
    assert not any(
        word in json.dumps(reply.finish.provider_state) for word in ("Look", "On it", "secret")
    )
    await request_reply(model, USER_MESSAGE, *reply.messages)
    assert server.requests[1]["messages"][1]["content"] == [
        {"type": "thinking", "thinking": "Look first.", "signature": "s1"},
        REDACTED,
        {"type": "text", "text": "On it."},
        {"type": "thinking", "thinking": "", "signature": "s2"},
        {"type": "tool_use", "id": "t1", "name": "files-ls", "input": {"dir": "secret"}},
    ]
    assert matches_sdk_type(server.requests[1], MessageCreateParamsStreaming)


async def test_modified_reply_is_resent_as_plain_text(prepare_model, server):
    server.queue_responses(
        make_message_response(*THINKING_BLOCKS), make_message_response(make_text_block("Ok"))
    )
    [assistant_message] = (await request_reply(model := await prepare_model())).messages
    await request_reply(
        model, USER_MESSAGE, replace(assistant_message, content="[masked]"), USER_MESSAGE
    )
    assert server.requests[1]["messages"][1]["content"] == [{"type": "text", "text": "[masked]"}]


async def test_history_from_other_provider_matches_sdk(prepare_model, server):
    server.queue_responses(make_message_response(make_text_block("Ok")))
    history = [
        Message("system", "Be brief."),
        USER_MESSAGE,
        Message("assistant", "\n", "Another model's thought", provider_state={"gemini:0": {}}),
        make_tool_result("functions.ls:0", dir="a"),
        make_tool_result("c2", "Denied.", "blocked"),
        Message("user", "Go on"),
    ]
    settings = {"temperature": 0, "seed": 1, "stop": ["."]}
    await request_reply(
        await prepare_model(), *history, settings=settings, json_schema={"type": "object"}
    )
    [body], [headers] = server.requests, server.headers
    assert matches_sdk_type(body, MessageCreateParamsStreaming)
    assert (body["system"], body["stop_sequences"]) == ("Be brief.", ["."])
    assert body["cache_control"] == {"type": "ephemeral"}
    assert body["output_config"]["format"]["schema"] == {"type": "object"}
    _, call_blocks, result_blocks = (m["content"] for m in body["messages"])
    assert [(b["type"], b.get("tool_use_id"), b.get("is_error")) for b in result_blocks] == [
        ("tool_result", call_blocks[0]["id"], False),
        ("tool_result", "c2", True),
        ("text", None, None),
    ]
    assert call_blocks[0]["id"].isalnum()
    assert (headers["x-api-key"], headers["anthropic-version"]) == (API_KEY, "2023-06-01")


@pytest.mark.parametrize(
    ("thinking_type", "history", "settings", "expected"),
    [
        ("adaptive", [USER_MESSAGE], {}, {"type": "adaptive", "display": "summarized"}),
        ("enabled", [USER_MESSAGE], {}, {"type": "enabled", "budget_tokens": 16_000}),
        ("enabled", [USER_MESSAGE, make_tool_result()], {}, None),
        ("adaptive", [USER_MESSAGE], {"max_tokens": 100}, None),
        ("never", [USER_MESSAGE], {}, None),
    ],
)
async def test_thinking_config_follows_model_capabilities(
    prepare_model, server, thinking_type, history, settings, expected
):
    server.queue_responses(make_message_response(make_text_block("Ok")))
    await request_reply(await prepare_model(thinking_type), *history, settings=settings)
    assert server.requests[0].get("thinking") == expected
    assert server.requests[0]["max_tokens"] == settings.get("max_tokens", 32_000)


async def test_prefix_mismatch_enables_drop_block(prepare_model, server):
    bound = {"type": "invalid_request_error", "message": "It is bound to a different conversation"}
    server.queue_responses(
        make_error_response(400, {"type": "error", "error": bound}),
        make_message_response(make_text_block("Ok")),
    )
    with pytest.raises(RetryableError, match="drop reasoning"):
        await request_reply(model := await prepare_model())
    await request_reply(model)
    body = server.requests[1]
    assert body["thinking"]["block_binding"] == {"prefix_mismatch_behavior": "drop_block"}
    assert server.headers[1]["anthropic-beta"] == "thinking-binding-controls-2026-08-01"
    assert matches_sdk_type(body, beta.MessageCreateParamsStreaming)


async def test_stale_signature_is_omitted_and_retried_once(prepare_model, server):
    stale = make_error_response(
        400, {"error": {"message": "Invalid `signature` in `thinking` block"}}
    )
    server.queue_responses(make_message_response(*THINKING_BLOCKS), stale, stale)
    history = [
        USER_MESSAGE,
        *(await request_reply(model := await prepare_model())).messages,
        USER_MESSAGE,
    ]
    with pytest.raises(RetryableError, match="without the earlier reasoning"):
        await request_reply(model, *history)
    with pytest.raises(ModelError) as second_error:
        await request_reply(model, *history)
    assert not isinstance(second_error.value, RetryableError)
    assert server.requests[2]["messages"][1]["content"] == [{"type": "text", "text": "On it."}]


@pytest.mark.parametrize(
    ("stop", "reason"),
    [
        ("end_turn", "stop"),
        ("stop_sequence", "stop"),
        ("max_tokens", "length"),
        ("model_context_window_exceeded", "length"),
    ],
)
async def test_stop_reason_maps_to_finish_reason(prepare_model, queue_responses, stop, reason):
    queue_responses(make_message_response(make_text_block("Hi"), stop=stop))
    assert (await request_reply(await prepare_model())).finish.reason == reason


@pytest.mark.parametrize(
    ("response", "error_type", "error_text"),
    [
        (make_message_response(stop="refusal"), ModelError, "content filter"),
        (make_message_response(stop="pause_turn"), RetryableError, "paused"),
        (make_message_response(make_text_block("Par"), stop=None), ModelError, "cut off"),
        (
            make_sse_response(
                {"type": "error", "error": {"type": "overloaded_error", "message": "Busy"}}
            ),
            RetryableError,
            "Busy",
        ),
    ],
)
async def test_incomplete_reply_raises_with_reason(
    prepare_model, queue_responses, response, error_type, error_text
):
    queue_responses(response)
    with pytest.raises(error_type, match=error_text):
        await request_reply(await prepare_model())


async def test_list_models_returns_ids(create_model, server):
    server.routes["/v1/models?limit=1000"] = make_json_response(
        {"data": [{"id": "a"}, {"id": "b"}]}
    )
    assert await create_model("anthropic").list_models() == ["a", "b"]


async def test_required_call_disables_thinking_until_tool_choice_is_rejected(prepare_model, server):
    rejection = make_error_response(
        400, {"error": {"message": 'tool_choice: type "any" is not supported'}}
    )
    server.queue_responses(rejection, make_message_response(make_text_block("Ok")))
    model, settings = await prepare_model(), {"tool_choice": "required"}
    with pytest.raises(RetryableError, match="Retrying without tool_choice"):
        await request_reply(model, settings=settings)
    await request_reply(model, settings=settings)
    forced, free = server.requests
    assert matches_sdk_type(forced, MessageCreateParamsStreaming)
    assert (forced["tool_choice"], "thinking" in forced) == ({"type": "any"}, False)
    assert "tool_choice" not in free
