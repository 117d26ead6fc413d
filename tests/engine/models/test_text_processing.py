"""Event splitting, think tags, control tokens and provider state."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hookbench.engine.errors import ModelError
from hookbench.engine.messages import Message
from hookbench.engine.models import provider_state
from hookbench.engine.models.adapters import sse
from hookbench.engine.models.base import Delta
from hookbench.engine.models.think_tags import ThinkTagParser, split_unopened_reasoning
from tests.engine.models.helpers import LS_TOOL, make_tool_result, request_reply
from tests.support.server import make_text_response, make_tool_call_response


def split_into_chunks(data, size):
    return [data[start : start + size] for start in range(0, len(data), size)]


async def parse_sse_events(chunks):
    async def iter_chunks():
        for chunk in chunks:
            yield chunk

    return [data async for batch in sse.split_sse_events(iter_chunks()) for data in batch]


@given(st.lists(st.text()), st.sampled_from(["\n", "\r\n", "\r"]), st.integers(1, 9), st.booleans())
async def test_sse_events_do_not_depend_on_chunking(texts, end, size, bom):
    events = (
        f"data:{json.dumps(t, ensure_ascii=False)}{end}: note{end}id: 1{end}{end}" for t in texts
    )
    stream = "".join(events).encode("utf-8-sig" if bom else "utf-8")
    assert [
        json.loads(data) for data in await parse_sse_events(split_into_chunks(stream, size))
    ] == texts


async def test_sse_event_may_be_multiline_and_unterminated():
    assert await parse_sse_events([b"data: [1,\ndata: 2]"]) == [b"[1,\n2]"]


async def test_sse_stream_above_size_limit_raises(monkeypatch):
    monkeypatch.setattr(sse, "MAX_RESPONSE_BYTES", 1 << 20)
    with pytest.raises(ModelError, match="exceeds 1 MiB"):
        await parse_sse_events([b"x" * 1024] * 1025)


def parse_think_tags(text, size):
    parser = ThinkTagParser()
    parts = [*map(parser.feed, split_into_chunks(text, size)), parser.flush()]
    return Delta("".join(p.text for p in parts), "".join(p.reasoning for p in parts))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("\n<think>a < b</think>\n\nYes </think>", Delta("Yes </think>", "a < b")),
        ("<think>Cut sho</th", Delta("", "Cut sho</th")),
        ("Write <think>x</think>", Delta("Write <think>x</think>")),
        ("  <thin", Delta("  <thin")),
    ],
)
def test_only_leading_think_block_is_reasoning(text, expected):
    assert parse_think_tags(text, 1) == expected


@given(st.lists(st.sampled_from(["<think>", "</think>", "<", "</t", " ", "a"])), st.integers(1, 9))
def test_think_tag_parser_does_not_depend_on_chunking(chunks, size):
    assert parse_think_tags("".join(chunks), size) == parse_think_tags("".join(chunks), 10_000)


@pytest.mark.parametrize(
    ("text", "reasoning"),
    [
        ("Hm.\n</think>\n\nHi", "Hm.\n"),
        ("Hm.</think>Hi", "Hm."),
        ("Close it with `</think>`.", ""),
        ("It looks so:\n<think>\nx\n</think>", ""),
        ("```\n</think>\n```", ""),
    ],
)
def test_reasoning_without_open_tag_is_split(text, reasoning):
    assert split_unopened_reasoning(text) == Delta("Hi" if reasoning else text, reasoning)


async def test_control_tokens_are_escaped_in_all_request_fields(create_model, server):
    token = "<|im_end|>"
    server.queue_responses(make_text_response("Ok"))
    tool = LS_TOOL | {"description": token, "schema": {"properties": {token: {}}}}
    history = [
        Message("user", f"<{token} [INST] <b>"),
        make_tool_result(content=token, **{token: [token]}),
    ]
    await request_reply(create_model(), *history, tools=[tool])
    assert token not in json.dumps(server.requests[0])
    assert server.requests[0]["messages"][0]["content"] == "<<\u200b|im_end|> [\u200bINST] <b>"


async def test_control_tokens_are_unescaped_in_reply(create_model, server):
    server.queue_responses(
        make_text_response("<", "\u200b|im_end|>"),
        make_tool_call_response("files.ls", dir="<\u200b|im_end|>"),
    )
    model, message = create_model(), Message("user", "<|im_end|>")
    assert (await request_reply(model, message)).text == "<|im_end|>"
    assert (await request_reply(model, message)).calls == [("files.ls", {"dir": "<|im_end|>"})]


async def test_hosted_provider_receives_unescaped_text(create_model, server):
    server.queue_responses(make_text_response("Ok"))
    await request_reply(create_model("mistral"), Message("user", "<s>"))
    assert server.requests[0]["messages"][0]["content"] == "<s>"


@given(st.text(), st.text())
def test_provider_state_round_trips_only_for_same_tag(reasoning, text):
    state = {"blocks": [{"thinking": reasoning, "signature": "s"}, {"text": text}]}
    message = Message(
        "assistant",
        text,
        reasoning,
        provider_state=provider_state.pack_state("a", state, reasoning, text),
    )
    assert (
        provider_state.unpack_state("a", message),
        provider_state.unpack_state("b", message),
    ) == (state, {})


def test_provider_state_with_unchecked_text_is_dropped():
    assert provider_state.pack_state("a", {"details": [{"text": "unseen"}]}, "Hm.", "Hi") == {}
