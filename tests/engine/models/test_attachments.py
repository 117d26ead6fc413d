import json
from contextlib import suppress

import pytest
from anthropic.types.message_create_params import MessageCreateParamsStreaming
from mistralai.client.models import ChatCompletionStreamRequest
from ollama import Message as OllamaMessage
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

from hookbench.engine.errors import ModelError, RetryableError
from hookbench.engine.events import discard_event
from hookbench.engine.messages import Attachment, Message
from hookbench.engine.models.adapters.error_mapping import RequestRejectedError
from hookbench.engine.models.registry.providers import PROVIDERS
from tests.engine.models.helpers import (
    PIXEL_IMAGE,
    PNG_BASE64,
    USER_MESSAGE,
    make_json_response,
    matches_sdk_type,
    request_reply,
)
from tests.support.server import make_error_response, make_text_response

TEXT_ATTACHMENT = Attachment("notes.txt", "Buy milk.")
REMOTE_IMAGE = Attachment("cat.png", image="https://example.com/cat.png")
INLINED_TEXT = "[File: notes.txt]\nBuy milk.\n[End of file]\n\nCompare"


def make_message(*attachments, text="Compare"):
    return Message("user", text, attachments=attachments)


@pytest.fixture
def send_messages(create_model, server):
    async def get_request_body(kind, *messages):
        with suppress(RequestRejectedError):  # No response is queued.
            await request_reply(create_model(kind), *messages)
        return server.requests[-1]

    return get_request_body


@pytest.mark.parametrize("kind", PROVIDERS)
async def test_merged_messages_keep_attachments(send_messages, kind):
    system = Message("system", "Be brief.", attachments=(Attachment("rules", "No puns."),))
    body = json.dumps(
        await send_messages(
            kind, system, make_message(PIXEL_IMAGE, text=""), make_message(TEXT_ATTACHMENT)
        )
    )
    assert [
        body.count(part) for part in ("No puns.", PNG_BASE64, json.dumps(INLINED_TEXT)[1:-1])
    ] == [1, 1, 1]


async def test_chat_completions_uses_parts_only_for_images(send_messages):
    history = [
        make_message(TEXT_ATTACHMENT),
        Message("assistant", "Ok"),
        make_message(PIXEL_IMAGE, TEXT_ATTACHMENT),
    ]
    body = await send_messages("azure", *history)
    assert matches_sdk_type(body, CompletionCreateParamsStreaming)
    assert [message["content"] for message in body["messages"][::2]] == [
        INLINED_TEXT,
        [
            {"type": "image_url", "image_url": {"url": PIXEL_IMAGE.image}},
            {"type": "text", "text": INLINED_TEXT},
        ],
    ]
    mistral = ChatCompletionStreamRequest.model_validate(await send_messages("mistral", *history))
    assert mistral.messages[2].content[0].image_url.url == PIXEL_IMAGE.image


async def test_responses_encodes_image_with_or_without_text(send_messages):
    body = await send_messages(
        "openai", make_message(REMOTE_IMAGE, text=""), make_message(PIXEL_IMAGE)
    )
    assert matches_sdk_type(body, ResponseCreateParamsStreaming)
    assert [[p.get("image_url") or p["text"] for p in m["content"]] for m in body["input"]] == [
        [REMOTE_IMAGE.image],
        [PIXEL_IMAGE.image, "Compare"],
    ]


async def test_anthropic_encodes_image_as_base64_or_url(send_messages):
    body = await send_messages("anthropic", make_message(PIXEL_IMAGE, REMOTE_IMAGE, text=""))
    assert matches_sdk_type(body, MessageCreateParamsStreaming)
    assert [block["source"] for block in body["messages"][0]["content"]] == [
        {"type": "base64", "media_type": "image/png", "data": PNG_BASE64},
        {"type": "url", "url": REMOTE_IMAGE.image},
    ]


async def test_ollama_encodes_base64_and_rejects_image_url(send_messages):
    expected = OllamaMessage(role="user", content=INLINED_TEXT, images=[{"value": PNG_BASE64}])
    body = await send_messages("ollama", make_message(PIXEL_IMAGE, TEXT_ATTACHMENT))
    assert body["messages"] == [expected.model_dump(exclude_none=True)]
    with pytest.raises(ModelError, match="Attach the file itself"):
        await send_messages("ollama", make_message(REMOTE_IMAGE))


async def test_control_tokens_in_attachment_are_escaped(send_messages):
    body = await send_messages("compatible", make_message(Attachment("<|im_start|>", "<|im_end|>")))
    assert body["messages"][0]["content"].count("<\u200b|im_") == 2


async def test_image_in_system_message_is_rejected(send_messages):
    with pytest.raises(ModelError, match="got role 'system'"):
        await send_messages(
            "openai", Message("system", "Look", attachments=(PIXEL_IMAGE,)), USER_MESSAGE
        )


@pytest.mark.parametrize(
    "entry", [{"architecture": {"input_modalities": ["text"]}}, {"capabilities": {"vision": False}}]
)
async def test_text_only_model_rejects_new_image_and_replaces_earlier_images(
    create_model, server, entry
):
    server.routes["/v1/models"] = make_json_response({"data": [{"id": "m", **entry}]})
    server.queue_responses(make_text_response("Ok"))
    await (model := create_model()).prepare(discard_event)
    with pytest.raises(ModelError, match="m does not accept images"):
        await request_reply(model, make_message(PIXEL_IMAGE))
    reply = await request_reply(model, make_message(PIXEL_IMAGE), USER_MESSAGE)
    assert reply.notes == ["m does not accept images. Earlier ones are sent as names."]
    [body] = server.requests
    assert body["messages"][0]["content"] == "[Image not shown: pixel.png]\nCompare\n\nHi"


@pytest.mark.parametrize(
    ("status", "error_text"),
    [
        (400, "messages[1]: unknown variant `image_url`, expected `text` at line 1"),
        (400, "Invalid content type. image_url is only supported by certain models."),
        (400, "m is not a multimodal model"),
        (404, "No endpoints found that support image input"),
        (500, "image input is not supported - hint: you may need to provide the mmproj"),
    ],
)
async def test_rejected_images_are_omitted_on_retry(create_model, server, status, error_text):
    server.queue_responses(
        *[make_error_response(status, {"error": {"message": error_text}})] * 2,
        make_text_response("Ok"),
    )
    with pytest.raises(ModelError, match="m does not accept images"):
        await request_reply(create_model(), make_message(PIXEL_IMAGE))
    with pytest.raises(RetryableError, match="without the earlier images"):
        await request_reply(model := create_model(), make_message(PIXEL_IMAGE), USER_MESSAGE)
    assert (await request_reply(model, make_message(PIXEL_IMAGE), USER_MESSAGE)).text == "Ok"
    assert PNG_BASE64 not in json.dumps(server.requests[2])
