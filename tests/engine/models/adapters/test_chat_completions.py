import json
import re

import pytest
from mistralai.client.models import ChatCompletionStreamRequest
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming

from hookbench.engine.errors import ModelError
from hookbench.engine.events import discard_event
from hookbench.engine.messages import Message, Usage
from hookbench.engine.models.base import Abilities, Delta, Request
from tests.engine.models.helpers import (
    API_KEY,
    LS_TOOL,
    USER_MESSAGE,
    make_json_response,
    make_sse_response,
    make_tool_result,
    matches_sdk_type,
    request_reply,
)
from tests.support.server import make_text_response

DONE = "data: [DONE]"
SETTINGS = {"max_tokens": 9, "seed": 1, "top_k": 4, "temperature": 0.5, "stop": ["."]}
HISTORY = [
    Message("system", "Be brief."),
    USER_MESSAGE,
    Message("assistant", "Looking."),
    make_tool_result(dir="a"),
]


def make_chunk(delta=None, finish=None, **fields):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}], **fields}


def make_delta_response(*deltas, finish="stop"):
    return make_sse_response(*map(make_chunk, deltas), make_chunk({}, finish), DONE)


def make_call_delta(arguments=None, name=None, **fields):
    return {"tool_calls": [{**fields, "function": {"name": name, "arguments": arguments}}]}


def make_ls_delta(arguments, **fields):
    return make_call_delta(arguments, "files-ls", **fields)


ARGS_A, ARGS_B = '{"dir":"a"}', '{"dir":"b"}'


@pytest.mark.parametrize(
    ("fragments", "directories"),
    [
        pytest.param(
            [
                make_ls_delta("", index=0, id="1"),
                make_call_delta(ARGS_A[:4], index=0),
                make_call_delta(ARGS_A[4:], index=0),
            ],
            "a",
            id="standard",
        ),
        pytest.param(
            [make_ls_delta(ARGS_A, index=0, id="1"), make_ls_delta(ARGS_B, index=0, id="2")],
            "ab",
            id="shared index",
        ),
        pytest.param(
            [make_ls_delta(ARGS_A, index=0), make_ls_delta(ARGS_B, index=0)],
            "ab",
            id="shared index and no ids",
        ),
        pytest.param(
            [make_ls_delta(ARGS_A, id="1"), make_ls_delta(ARGS_B, id="1")], "ab", id="shared id"
        ),
        pytest.param(
            [make_ls_delta(ARGS_A[:7], id="1"), make_call_delta(ARGS_A[7:])], "a", id="no index"
        ),
        pytest.param(
            [make_ls_delta(ARGS_A[:7], id="1"), make_call_delta(ARGS_A[7:], index=0)],
            "a",
            id="late index",
        ),
        pytest.param(
            [
                make_ls_delta(ARGS_A[:7], id="1"),
                make_ls_delta(ARGS_A[7:], id="1"),
                make_ls_delta("", id="1"),
            ],
            "a",
            id="repeated name",
        ),
        pytest.param([make_ls_delta({"dir": "a"}, index=0)], "a", id="object arguments"),
        pytest.param(
            [
                make_ls_delta("", index=0, id="1"),
                make_ls_delta("", index=1, id="2"),
                make_call_delta(ARGS_B, index=1),
                make_call_delta(ARGS_A, index=0),
            ],
            "ab",
            id="interleaved",
        ),
    ],
)
async def test_accumulator_joins_call_fragments(
    create_model, queue_responses, fragments, directories
):
    queue_responses(make_delta_response(*fragments))
    reply = await request_reply(create_model())
    assert reply.calls == [("files.ls", {"dir": directory}) for directory in directories]
    assert len({call.id for call in reply.finish.calls} - {""}) == len(directories)
    assert not any(call.parse_error for call in reply.finish.calls)


async def test_accumulator_separates_calls_without_arguments(create_model, queue_responses):
    queue_responses(
        make_delta_response(
            make_call_delta("", "now", index=0), make_call_delta(None, "today", index=0)
        )
    )
    assert (await request_reply(create_model())).calls == [("now", {}), ("today", {})]


async def test_duplicate_call_id_is_replaced(create_model, server):
    server.queue_responses(
        make_delta_response(make_ls_delta(ARGS_A, id="c1"), make_ls_delta(ARGS_B, id="c2"))
    )
    first, second = (await request_reply(create_model(), *HISTORY)).finish.calls
    assert first.id not in ("", "c1") and second.id == "c2"


@pytest.mark.parametrize(
    ("arguments", "finish"),
    [('{"dir":"a', "tool_calls"), ("[1]", "stop"), ("", "length")],
)
async def test_malformed_arguments_set_parse_error_and_are_resent_empty(
    create_model, server, queue_responses, arguments, finish
):
    queue_responses(
        make_delta_response(make_ls_delta(arguments, id="c1"), finish=finish),
        make_text_response("Sorry"),
    )
    reply = await request_reply(model := create_model())
    assert (
        reply.finish.calls[0].parse_error
        == f"The arguments are not a complete JSON object: {arguments}"
    )
    await request_reply(model, USER_MESSAGE, *reply.messages)
    assert server.requests[1]["messages"][1]["tool_calls"][0]["function"]["arguments"] == "{}"


@pytest.mark.parametrize("value", ["NaN", "1e999", str(2**53 + 1), r'"\ud83d"'])
async def test_unrepresentable_value_sets_parse_error(create_model, server, value):
    server.queue_responses(make_delta_response(make_ls_delta(f'{{"dir": {value}}}')))
    [call] = (await request_reply(create_model())).finish.calls
    assert call.parse_error.startswith("The arguments cannot be parsed") and not call.args


async def test_groq_tool_use_failure_sets_parse_error(create_model, queue_responses):
    queue_responses(
        make_sse_response(
            {"error": {"code": "tool_use_failed", "message": "No", "failed_generation": "<ls a"}}
        )
    )
    [call] = (await request_reply(create_model("groq"))).finish.calls
    assert call.parse_error.endswith("<ls a")


@pytest.mark.parametrize(
    "events",
    [
        pytest.param([": PROCESSING", make_chunk({"content": "Hi"}, "stop"), DONE], id="comment"),
        pytest.param(
            [
                {"choices": []},
                {"choices": None},
                make_chunk(),
                make_chunk({"content": "Hi"}, "stop"),
            ],
            id="empty",
        ),
        pytest.param([make_chunk({"content": "Hi"}), DONE], id="no finish reason"),
        pytest.param([make_chunk({"content": "Hi"}, "stop")], id="no DONE"),
    ],
)
async def test_reader_accepts_nonstandard_streams(create_model, queue_responses, events):
    queue_responses(make_sse_response(*events))
    reply = await request_reply(create_model())
    assert (reply.text, reply.finish.reason) == ("Hi", "stop")


async def test_reader_accepts_non_streaming_response(create_model, server):
    message = {"content": "Hi", **make_ls_delta(ARGS_A)}
    server.queue_responses(
        make_json_response({"choices": [{"message": message, "finish_reason": "tool_calls"}]})
    )
    reply = await request_reply(create_model())
    assert (reply.text, reply.calls) == ("Hi", [("files.ls", {"dir": "a"})])


@pytest.mark.parametrize("separator", ["\u2028", "\u2029", "\x85"])
async def test_unicode_line_separators_do_not_split_event(create_model, queue_responses, separator):
    queue_responses(make_delta_response({"content": f"a{separator}b"}))
    parts = [part async for part in create_model().stream(Request([USER_MESSAGE]))]
    assert parts[:-1] == [Delta(f"a{separator}b")]


BACKEND_ERROR = {"error": {"code": 502, "message": "backend lost"}}


@pytest.mark.parametrize(
    ("final_events", "reason"),
    [
        ([make_chunk({}, "error", **BACKEND_ERROR)], "backend lost"),
        ([BACKEND_ERROR], "backend lost"),
        (['error: {"message": "backend lost"}'], "backend lost"),
        ([make_chunk({}, "error"), DONE], "with an error"),
        ([make_chunk({}, "content_filter"), DONE], "content filter"),
        (['data: {"choices": [{"del'], "truncated JSON"),
        ([], "cut off"),
    ],
)
async def test_mid_stream_error_is_raised_after_partial_text(
    create_model, queue_responses, final_events, reason
):
    queue_responses(make_sse_response(make_chunk({"content": "Par"}), *final_events))
    stream = create_model().stream(Request([USER_MESSAGE]))
    assert await anext(stream) == Delta("Par")
    with pytest.raises(ModelError, match=reason):
        await anext(stream)


def make_usage(completion):
    return {"prompt_tokens": 7, "completion_tokens": completion}


@pytest.mark.parametrize(
    "events",
    [
        [make_chunk({}, "stop"), {"choices": [], "usage": make_usage(2)}],
        [make_chunk({}, usage=make_usage(1)), make_chunk({}, "stop", usage=make_usage(2))],
        [make_chunk({}, "stop", x_groq={"usage": make_usage(2)})],
    ],
)
async def test_last_reported_usage_is_used(create_model, server, queue_responses, events):
    queue_responses(make_sse_response(*events, DONE))
    assert (await request_reply(create_model())).finish.usage == Usage(7, 2)
    assert server.requests[0]["stream_options"] == {"include_usage": True}


@pytest.mark.parametrize("count", [-1, 10**30, True, "7", None])
async def test_invalid_token_count_becomes_zero(create_model, server, count):
    server.queue_responses(make_sse_response(make_chunk({}, "stop", usage=make_usage(count))))
    assert (await request_reply(create_model())).finish.usage == Usage(7, 0)


@pytest.mark.parametrize("detail", [{"type": {"$span": 1}}, {"text": {"$span": 1}}, {"id": 1e999}])
async def test_malformed_provider_state_does_not_break_next_request(create_model, server, detail):
    server.queue_responses(
        make_delta_response({"content": "Hi", "reasoning_details": [detail]}),
        make_text_response("Ok"),
    )
    reply = await request_reply(model := create_model("openrouter"))
    json.dumps(reply.finish.provider_state, allow_nan=False)
    assert (await request_reply(model, USER_MESSAGE, *reply.messages, USER_MESSAGE)).text == "Ok"


@pytest.mark.parametrize(
    "deltas",
    [
        [{"reasoning_content": "Hm."}, {"content": "Hi"}],
        [{"reasoning": "Hm.", "content": "Hi"}],
        [{"content": "<th"}, {"content": "ink>Hm.</thi"}, {"content": "nk>\n\nHi"}],
        [
            {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}]},
            {"content": [{"type": "text", "text": "Hi"}]},
        ],
    ],
)
async def test_reasoning_is_separated_from_text_in_each_format(
    create_model, queue_responses, deltas
):
    queue_responses(make_delta_response(*deltas))
    reply = await request_reply(create_model())
    assert (reply.reasoning, reply.text) == ("Hm.", "Hi")


async def test_gemini_receives_own_signature_or_placeholder(create_model, server, queue_responses):
    signed = {"google": {"thought_signature": "c2ln"}}
    queue_responses(
        make_delta_response(
            make_ls_delta(ARGS_A[:7], id="g1"),
            make_call_delta(ARGS_A[7:]),
            {"tool_calls": [{"extra_content": signed}]},
        )
    )
    queue_responses(make_text_response("Ok"), make_text_response("Ok"))
    reply = await request_reply(create_model("gemini"))
    assert reply.calls == [("files.ls", {"dir": "a"})]
    for kind in ("gemini", "groq"):
        await request_reply(create_model(kind), *HISTORY, *reply.messages)
    gemini, groq = (
        [call.get("extra_content") for m in sent["messages"] for call in m.get("tool_calls", ())]
        for sent in server.requests[1:]
    )
    assert gemini == [{"google": {"thought_signature": "skip_thought_signature_validator"}}, signed]
    assert groq == [None, None]


@pytest.mark.parametrize(
    ("kind", "echoed"), [("deepseek", ["", "Look first."]), ("groq", []), ("mistral", [])]
)
async def test_reasoning_is_resent_only_to_same_provider(
    create_model, server, queue_responses, kind, echoed
):
    queue_responses(
        make_delta_response({"reasoning_content": "Look first."}, make_ls_delta("{}", id="d1")),
        make_text_response("Ok"),
    )
    reply = await request_reply(create_model("deepseek"))
    await request_reply(create_model(kind), *HISTORY, *reply.messages)
    sent = server.requests[1]["messages"]
    assert [m["reasoning_content"] for m in sent if "reasoning_content" in m] == echoed


async def test_openrouter_receives_joined_reasoning_details(create_model, server, queue_responses):
    text, encrypted = (
        {"type": "reasoning.text", "index": 0},
        {"type": "reasoning.encrypted", "data": "eA"},
    )
    queue_responses(
        make_delta_response(
            {"reasoning": "Look ", "reasoning_details": [text | {"text": "Look "}]},
            {"reasoning": "first.", "reasoning_details": [text | {"text": "first."}]},
            {"reasoning_details": [text | {"signature": "c2ln"}, encrypted], "content": "Hi"},
        ),
        make_text_response("Ok"),
    )
    reply = await request_reply(model := create_model("openrouter"))
    assert "Look" not in json.dumps(reply.finish.provider_state)
    await request_reply(model, USER_MESSAGE, *reply.messages, USER_MESSAGE)
    assert server.requests[1]["messages"][1]["reasoning_details"] == [
        text | {"text": "Look first.", "signature": "c2ln"},
        encrypted,
    ]


@pytest.mark.parametrize(
    ("kind", "id_pattern"), [("mistral", "[A-Za-z0-9]{9}"), ("azure", ".{1,40}")]
)
async def test_call_ids_are_hashed_to_match_provider_pattern(
    create_model, server, kind, id_pattern
):
    server.queue_responses(make_text_response("Ok"))
    await request_reply(
        create_model(kind),
        USER_MESSAGE,
        make_tool_result("call_" * 9 + "1"),
        make_tool_result("call_" * 9 + "2"),
    )
    _, assistant_message, *tool_messages = server.requests[0]["messages"]
    ids = [call["id"] for call in assistant_message["tool_calls"]]
    assert ids == [tool_message["tool_call_id"] for tool_message in tool_messages]
    assert len(set(ids)) == 2 and all(re.fullmatch(id_pattern, each) for each in ids)


@pytest.mark.parametrize("name", ["a.b.c", "server." + "x" * 120, "café.thé"])
async def test_tool_name_encoding_round_trips(create_model, server, name):
    model, tools = create_model(), [LS_TOOL | {"name": name}]
    server.queue_responses(make_text_response("Ok"))
    await request_reply(model, tools=tools)
    sent = server.requests[0]["tools"][0]["function"]["name"]
    server.queue_responses(make_delta_response(make_call_delta("{}", sent)))
    assert re.fullmatch("[A-Za-z0-9_-]{1,64}", sent)
    assert (await request_reply(model, tools=tools)).calls == [(name, {})]


async def test_roles_alternate_after_single_system_message(create_model, server):
    server.queue_responses(make_text_response("Ok"))
    await request_reply(
        create_model(),
        Message("system", "One."),
        USER_MESSAGE,
        Message("notice", "Stopped."),
        Message("developer", "Two."),
        Message("user", "Again"),
        make_tool_result(content="Stopped.", status="cancelled"),
        Message("user", "Go on"),
    )
    assert [(m["role"], m["content"]) for m in server.requests[0]["messages"]] == [
        ("system", "One.\n\nTwo."),
        ("user", "Hi\n\nAgain"),
        ("assistant", ""),
        ("tool", "Stopped."),
        ("assistant", "(The turn ended here.)"),
        ("user", "Go on"),
    ]


async def test_body_omits_unset_fields(create_model, server):
    server.queue_responses(make_text_response("Ok"))
    await request_reply(create_model("deepseek"), tools=(), settings={"max_tokens": 9})
    assert set(server.requests[0]) == {
        "model",
        "messages",
        "stream",
        "stream_options",
        "max_tokens",
    }
    assert server.headers[0]["Authorization"] == f"Bearer {API_KEY}"


async def test_azure_body_matches_openai_sdk(create_model, server):
    server.queue_responses(make_text_response("Ok"))
    await request_reply(
        create_model("azure"), *HISTORY, settings=SETTINGS, json_schema={"type": "object"}
    )
    [body], [headers] = server.requests, server.headers
    assert matches_sdk_type(body, CompletionCreateParamsStreaming)
    assert not matches_sdk_type(body | {"top_k": 4}, CompletionCreateParamsStreaming)
    assert (body["max_completion_tokens"], "max_tokens" in body) == (9, False)
    assert (headers["api-key"], headers["Authorization"]) == (API_KEY, None)


async def test_mistral_body_matches_sdk(create_model, server):
    server.queue_responses(make_text_response("Ok"))
    await request_reply(
        create_model("mistral"), *HISTORY, settings=SETTINGS, json_schema={"type": "object"}
    )
    [body] = server.requests
    assert set(body) <= set(ChatCompletionStreamRequest.model_fields)
    assert ChatCompletionStreamRequest.model_validate(body).random_seed == 1


@pytest.mark.parametrize(
    ("kind", "path", "entry", "expected"),
    [
        ("vllm", "/v1/models", {"max_model_len": 900}, Abilities(900, json_schema=True)),
        ("compatible", "/v1/models", {"max_model_len": 900}, Abilities(900)),
        ("groq", "/v1/models", {"context_window": 900}, Abilities(900)),
        ("deepseek", "/v1/models", {}, Abilities()),
        (
            "openrouter",
            "/v1/models",
            {"context_length": 900, "supported_parameters": []},
            Abilities(900, False),
        ),
        (
            "mistral",
            "/v1/models",
            {"max_context_length": 900, "capabilities": {"function_calling": False}},
            Abilities(900, False),
        ),
        (
            "lmstudio",
            "/api/v0/models",
            {"max_context_length": 9000, "loaded_context_length": 900},
            Abilities(900, json_schema=True),
        ),
        ("lmstudio", "/api/v0/models", {"max_context_length": 9000}, Abilities(json_schema=True)),
    ],
)
async def test_abilities_come_from_model_list(create_model, server, kind, path, entry, expected):
    server.routes[path] = make_json_response(
        {"data": [{"id": "other", "context_length": 1}, {"id": "m", **entry}]}
    )
    assert await create_model(kind).prepare(discard_event) == expected


@pytest.mark.parametrize("kind", ["llamacpp", "compatible"])
async def test_llamacpp_is_detected_after_loading(create_model, server, kind):
    model = create_model(kind, window=4096)
    assert await model.prepare(discard_event) == Abilities(4096)
    server.routes["/props"] = make_json_response(
        {"role": "router", "default_generation_settings": {"n_ctx": 0}}
    )
    server.routes["/props?model=m"] = make_json_response(
        {"default_generation_settings": {"n_ctx": 512}}
    )
    assert await model.prepare(discard_event) == Abilities(512, grammar=True, json_schema=True)
