import json

import pytest

from tests.support.server import (
    DONE_EVENT,
    HANG,
    MockResponse,
    make_sse_chunk,
    make_text_response,
    make_tool_call_response,
)
from tests.support.window import wait_until


def with_token_usage(token_count, response):
    usage = json.dumps({"usage": {"prompt_tokens": token_count - 1, "completion_tokens": 1}})
    return MockResponse([*response.chunks[:-1], f"data: {usage}\n\n".encode(), DONE_EVENT])


async def wait_for_meter_text(user, expected_text):
    meter = user.chat_page.setup_bar.meter
    await wait_until(
        lambda: (meter.usage_label.text() if meter.isVisible() else "") == expected_text
    )


@pytest.mark.parametrize(("has_props", "expected_text"), [(True, "25%"), (False, "1,024 tokens")])
async def test_meter_shows_usage_of_reported_context_window(user, server, has_props, expected_text):
    if has_props:
        server.routes["/props"] = MockResponse(
            [b'{"default_generation_settings": {"n_ctx": 4096}}']
        )
    server.queue_responses(with_token_usage(1024, make_text_response("Hi")))
    await user.run_turn("Hi")
    await wait_for_meter_text(user, expected_text)


async def test_meter_tracks_active_branch_and_chat(user, server):
    server.queue_responses(
        with_token_usage(100, make_text_response("Red.")),
        with_token_usage(200, make_text_response("Blue.")),
    )
    await user.run_turn("A colour")
    conversation_id = user.chat_page.live_chat.id
    await user.click_widget("Regenerate")
    await wait_for_meter_text(user, "200 tokens")
    await user.click_widget("Previous version of the reply")
    await wait_for_meter_text(user, "100 tokens")
    await user.click_widget("New chat")
    await wait_for_meter_text(user, "")
    user.chat_page.open_chat(conversation_id)
    await wait_for_meter_text(user, "100 tokens")


async def test_meter_counts_tool_call_reply_and_ignores_cancelled_reply(user, server):
    server.queue_responses(
        with_token_usage(300, make_tool_call_response("time.now")),
        MockResponse([make_sse_chunk({"content": "It is "}), HANG]),
    )
    await user.send_message("When?")
    await wait_for_meter_text(user, "300 tokens")
    await wait_until(lambda: len(server.requests) == 2)
    await user.click_widget("Stop")
    await user.wait_until_idle()
    conversation_id = user.chat_page.live_chat.id
    await user.click_widget("New chat")
    await wait_for_meter_text(user, "")
    user.chat_page.open_chat(conversation_id)
    await wait_for_meter_text(user, "300 tokens")
