import asyncio
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest

from hookbench.engine.errors import (
    ContextOverflowError,
    ModelError,
    RetryableError,
    ToolsRefusedError,
)
from hookbench.engine.events import NoteAdded, discard_event
from hookbench.engine.models import retries
from hookbench.engine.models.adapters.error_mapping import RequestRejectedError
from hookbench.engine.models.base import Delta, Request
from hookbench.engine.models.registry.providers import PROVIDERS
from tests.engine.models.helpers import (
    API_KEY,
    USER_MESSAGE,
    make_json_response,
    make_sse_response,
    request_reply,
)
from tests.support.scripted import EventRecorder
from tests.support.server import (
    HANG,
    ChatServer,
    MockResponse,
    make_error_response,
    make_text_response,
)

ADAPTER_KINDS = ["compatible", "ollama", "openai", "anthropic"]


def make_error_body(message, **fields):
    return {"error": {"message": message, **fields}}


async def capture_error(model, **fields):
    with pytest.raises(ModelError) as caught:
        await request_reply(model, **fields)
    return caught.value


@pytest.mark.parametrize("kind", PROVIDERS)
async def test_connection_error_names_url(create_model, closed_port_url, kind):
    failure = await capture_error(create_model(kind, url=closed_port_url))
    assert type(failure) is ModelError
    assert str(failure).startswith(
        f"Cannot connect to {closed_port_url}: the connection was refused."
    )


@pytest.mark.parametrize("kind", ADAPTER_KINDS)
@pytest.mark.parametrize(("key", "reason"), [(API_KEY, "refused the key"), ("", "needs a key")])
async def test_auth_error_masks_key(create_model, server, kind, key, reason):
    server.queue_responses(make_error_response(401, make_error_body(f"Incorrect key: {key}")))
    message = str(await capture_error(create_model(kind, key=key)))
    assert f"{reason} (HTTP 401): Incorrect key" in message and API_KEY not in message


async def test_key_with_newline_is_rejected(create_model):
    with pytest.raises(ModelError, match="Paste it again"):
        create_model(key="abc\ndef")


async def test_redirect_is_not_followed(create_model, server):
    with ChatServer() as other:
        server.queue_responses(MockResponse([], 307, {"Location": other.url}))
        assert f"redirect to {other.url}" in str(await capture_error(create_model("anthropic")))
        assert other.requests == []


@pytest.mark.parametrize(
    ("response", "message"),
    [
        (make_error_response(400, [make_error_body("In an array")]), "HTTP 400: In an array"),
        (
            make_error_response(422, {"message": {"detail": "An object"}}),
            'HTTP 422: {"detail": "An object"}',
        ),
        (make_error_response(400, {"detail": "A detail"}), "HTTP 400: A detail"),
        (
            make_error_response(404, {"error": "No m."}),
            "No m. Check the model name and the base URL.",
        ),
        (MockResponse([b"<html>...</html>"], 502), "HTTP 502: Bad Gateway"),
        (
            MockResponse([b"<html>"], 200, {"Content-Type": "text/html"}),
            "HTML instead of JSON. Check the base URL.",
        ),
        (make_json_response({"error": "Unexpected endpoint"}), "reported: Unexpected endpoint"),
        (make_sse_response({"choices": "?"}), "Is kind 'compatible' correct for this server?"),
        (
            make_error_response(
                400, make_error_body("Tools are not supported", param="reasoning_effort")
            ),
            "only through the Responses API. Use the kind 'openai' with this base URL.",
        ),
    ],
)
async def test_error_message_includes_server_detail(create_model, server, response, message):
    server.queue_responses(response)
    assert str(await capture_error(create_model())).endswith(message)


@pytest.mark.parametrize(
    ("kind", "status", "error_body", "expected"),
    [
        *(("compatible", status, "Later", RetryableError) for status in (408, 429, 500, 503)),
        ("anthropic", 529, make_error_body("Overloaded"), RetryableError),
        ("compatible", 400, "No", RequestRejectedError),
        ("openai", 429, make_error_body("Pay", code="insufficient_quota"), RequestRejectedError),
        (
            "anthropic",
            429,
            make_error_body("You have reached your spend limit"),
            RequestRejectedError,
        ),
        ("ollama", 500, {"error": "invalid JSON schema in format"}, RequestRejectedError),
        ("llamacpp", 503, make_error_body("Loading model"), RetryableError),
        *(
            (
                "compatible",
                status,
                make_error_body("Big", type="exceed_context_size_error"),
                ContextOverflowError,
            )
            for status in (200, 400, 500)
        ),
        ("anthropic", 400, make_error_body("prompt is too long: 9 > 8"), ContextOverflowError),
        (
            "vllm",
            400,
            make_error_body("This model's maximum context length is 8"),
            ContextOverflowError,
        ),
        ("ollama", 400, {"error": "m does not support tools"}, ToolsRefusedError),
        ("llamacpp", 500, make_error_body("tools param requires --jinja flag"), ToolsRefusedError),
        (
            "compatible",
            500,
            make_error_body("tools param requires --jinja flag"),
            ToolsRefusedError,
        ),
        (
            "vllm",
            400,
            make_error_body('"auto" tool choice requires --enable-auto-tool-choice'),
            ToolsRefusedError,
        ),
        (
            "openrouter",
            404,
            make_error_body("No endpoints found that support tool use."),
            ToolsRefusedError,
        ),
        (
            "groq",
            400,
            make_error_body("`tool calling` is not supported with this model"),
            ToolsRefusedError,
        ),
        (
            "mistral",
            400,
            make_error_body("Function calling is not enabled for this model"),
            ToolsRefusedError,
        ),
        (
            "compatible",
            400,
            make_error_body("Unrecognized request argument supplied: tools"),
            ToolsRefusedError,
        ),
        (
            "compatible",
            400,
            make_error_body("Invalid schema for tool files-ls"),
            RequestRejectedError,
        ),
    ],
)
async def test_error_response_maps_to_exception_type(
    create_model, server, kind, status, error_body, expected
):
    server.queue_responses(make_error_response(status, error_body))
    assert type(await capture_error(create_model(kind))) is expected


async def test_broken_connection_is_retryable(create_model, server):
    server.queue_responses(MockResponse([b"data: "], headers={"Content-Length": "99"}))
    assert isinstance(await capture_error(create_model()), RetryableError)


async def test_rejected_stream_options_are_omitted_on_retry(create_model, server):
    server.queue_responses(
        make_error_response(422, {"detail": [{"loc": ["body", "stream_options"]}]}),
        make_text_response("Hi"),
    )
    assert (await capture_error(model := create_model())).delay == 0
    assert (await request_reply(model)).text == "Hi"
    assert "stream_options" not in server.requests[1]


@pytest.mark.parametrize(
    ("headers", "error_body", "delay"),
    [
        ({"retry-after-ms": "250", "Retry-After": "9"}, "", 0.25),
        ({"Retry-After": "9"}, "", 9),
        ({"Retry-After": timedelta(hours=1)}, "", pytest.approx(3600, abs=600)),
        ({"Retry-After": timedelta(hours=-1)}, "", 0),
        ({"Retry-After": "soon"}, "", None),
        ({}, [make_error_body("Quota", details=[{"retryDelay": "23s"}])], 23),
    ],
)
async def test_retry_delay_comes_from_response(create_model, server, headers, error_body, delay):
    server.queue_responses(response := make_error_response(429, error_body))
    for name, value in headers.items():
        is_date = isinstance(value, timedelta)
        response.headers[name] = (
            format_datetime(datetime.now(UTC) + value, True) if is_date else value
        )
    assert (await capture_error(create_model())).delay == delay


async def test_backoff_doubles_delay_until_max_retries(monkeypatch):
    monkeypatch.setattr(retries, "FIRST_DELAY", 0.001)
    backoff = retries.RetryBackoff(sink := EventRecorder())
    for delay in (None, None, 0, 0.003):
        await backoff.wait_before_retry(RetryableError("Busy.", delay))
    assert [note.text for note in sink.get_events(NoteAdded)] == [
        "Retry 1 of 4 in 0.001 s: Busy.",
        "Retry 2 of 4 in 0.002 s: Busy.",
        "Retry 3 of 4: Busy.",
        "Retry 4 of 4 in 0.003 s: Busy.",
    ]
    with pytest.raises(ModelError, match=r"Busy\. It was tried 5 times\."):
        await backoff.wait_before_retry(RetryableError("Busy"))


async def test_backoff_rejects_delay_above_maximum():
    with pytest.raises(ModelError, match="a delay of 3,600 seconds"):
        await retries.RetryBackoff(discard_event).wait_before_retry(RetryableError("Busy", 3600))


async def test_closing_stream_closes_socket(create_model, server):
    server.queue_responses(make_text_response("Hi", HANG))
    stream = create_model().stream(Request([USER_MESSAGE]))
    assert await anext(stream) == Delta("Hi")
    await stream.aclose()
    assert await asyncio.to_thread(server.client_disconnected.wait, 10)
