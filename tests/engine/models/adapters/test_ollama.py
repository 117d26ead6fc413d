import json

import pytest
from ollama import Message

from hookbench.engine.errors import ModelError
from hookbench.engine.events import discard_event
from hookbench.engine.messages import Usage
from hookbench.engine.models.base import Abilities
from tests.engine.models.helpers import LS_TOOL, USER_MESSAGE, make_json_response, request_reply
from tests.support.server import MockResponse

DONE_LINE = {"done": True, "done_reason": "stop", "prompt_eval_count": 7, "eval_count": 2}
MODEL_INFO = {"general.architecture": "x", "x.context_length": 40_000}


def make_ndjson_response(*events):
    chunks = [f"{json.dumps(line, ensure_ascii=False)}\n".encode() for line in events]
    return MockResponse(chunks, headers={"Content-Type": "application/x-ndjson"})


def make_call_line(directory):
    function = {"name": "files-ls", "arguments": {"dir": directory}}
    return {"message": {"tool_calls": [{"function": function}]}}


async def test_reply_is_parsed_and_resent_with_tool_results(create_model, server, queue_responses):
    first_line = {"message": {"thinking": "Hm.", "content": "a\u2028\u2029\x85b"}}
    queue_responses(
        make_ndjson_response(first_line, make_call_line("a"), make_call_line("b"), DONE_LINE),
        make_ndjson_response(DONE_LINE),
    )
    reply = await request_reply(model := create_model("ollama"))
    assert (reply.reasoning, reply.text) == ("Hm.", "a\u2028\u2029\x85b")
    assert reply.calls == [("files.ls", {"dir": "a"}), ("files.ls", {"dir": "b"})]
    assert reply.finish.usage == Usage(7, 2)
    await request_reply(model, USER_MESSAGE, *reply.messages, settings={"max_tokens": 9})
    body = server.requests[1]
    _, assistant_message, tool_message, _ = map(Message.model_validate, body["messages"])
    assert (assistant_message.thinking, assistant_message.tool_calls[1].function.arguments) == (
        "Hm.",
        {"dir": "b"},
    )
    assert (tool_message.role, tool_message.tool_name) == ("tool", "files-ls")
    assert body["messages"][2]["tool_call_id"] == reply.finish.calls[0].id
    assert body["options"] == {"num_predict": 9, "num_ctx": 8192}
    assert body["truncate"] is body["shift"] is False


@pytest.mark.parametrize(
    ("rest", "reason"),
    [
        ([{"error": "runner died"}], "runner died"),
        ([], "cut off"),
        ([{"message": {"tool_calls": [{"function": {"name": 1}}]}}, DONE_LINE], "cannot be parsed"),
    ],
)
async def test_incomplete_reply_raises_with_reason(create_model, queue_responses, rest, reason):
    queue_responses(make_ndjson_response({"message": {"content": "Par"}}, *rest))
    with pytest.raises(ModelError, match=reason):
        await request_reply(create_model("ollama"))


async def test_recursive_schema_references_are_inlined(create_model, server):
    node = {"type": "object", "properties": {"next": {"$ref": "#/$defs/Node"}}}
    schema = {"$defs": {"Node": node}, "properties": {"n": {"$ref": "#/$defs/Node", "title": "N"}}}
    server.queue_responses(make_ndjson_response(DONE_LINE))
    await request_reply(create_model("ollama"), tools=[LS_TOOL | {"schema": schema}])
    sent = server.requests[0]["tools"][0]["function"]["parameters"]
    assert "$ref" not in json.dumps(sent)
    assert sent["properties"]["n"]["title"] == "N"
    assert sent["properties"]["n"]["properties"]["next"]["type"] == "object"


@pytest.mark.parametrize(
    ("requested", "model_details", "loaded", "window"),
    [
        (None, {}, 4096, 8192),
        (None, {}, 32_768, 32_768),
        (None, {"parameters": 'stop "x"\nnum_ctx    2048'}, 0, 2048),
        (1024, {}, 32_768, 1024),
        (99_999, {}, 0, 40_000),
    ],
)
async def test_reported_context_window_equals_num_ctx(
    create_model, server, requested, model_details, loaded, window
):
    server.routes["/api/ps"] = make_json_response(
        {"models": [{"name": "m:latest", "context_length": loaded}]}
    )
    server.queue_responses(
        make_json_response({"model_info": MODEL_INFO, "capabilities": ["tools"], **model_details}),
        make_ndjson_response(DONE_LINE),
    )
    model = create_model("ollama", window=requested)
    assert await model.prepare(discard_event) == Abilities(window, json_schema=True, images=False)
    await request_reply(model, tools=(), settings={"response_format": {"type": "json_object"}})
    assert server.requests[1]["options"] == {"num_ctx": window}
    assert server.requests[1]["format"] == "json"


async def test_unsupported_setting_is_omitted_with_note(create_model, server):
    server.queue_responses(make_ndjson_response(DONE_LINE))
    reply = await request_reply(
        create_model("ollama"), settings={"tool_choice": "required", "seed": 1}
    )
    assert reply.notes == ["Settings that Ollama does not support are omitted: tool_choice."]
    assert server.requests[0]["options"] == {"seed": 1, "num_ctx": 8192}
