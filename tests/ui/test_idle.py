"""An idle window must not keep laying itself out: it shares the CPU with a local model."""

import asyncio

from PySide6.QtCore import QEvent, QObject
from PySide6.QtWidgets import QApplication

from tests.support.editor import EditorDriver
from tests.support.server import HANG, make_sse_chunk, make_text_response, make_tool_call_response
from tests.support.window import wait_until

REPLY = "# Title\n\n| a | b |\n|--|--|\n| 1 | 2 |\n\n- item\n\n```python\nx = 1\n```\n\nEnd"


class LayoutCounter(QObject):
    count = 0

    def eventFilter(self, watched, event):
        self.count += event.type() == QEvent.Type.LayoutRequest
        return False


async def is_layout_stable():
    """Return whether the event loop ever runs 100 iterations without a layout request."""
    QApplication.instance().installEventFilter(counter := LayoutCounter())
    try:
        for _ in range(50):
            counter.count = 0
            for _ in range(100):
                await asyncio.sleep(0)
            if not counter.count:
                return True
        return False
    finally:
        QApplication.instance().removeEventFilter(counter)


async def test_layout_is_stable_while_waiting_for_model(user, server):
    server.queue_responses(make_text_response(HANG))
    await user.send_message("Think")
    await wait_until(lambda: server.requests)
    assert await is_layout_stable()


async def test_layout_is_stable_with_every_row_type(user, server):
    reasoning_event = make_sse_chunk({"reasoning_content": "Hm."})
    server.queue_responses(
        make_tool_call_response("math.add", a=1, b=2), make_text_response(reasoning_event, REPLY)
    )
    await user.run_turn("Add")
    assert await is_layout_stable()
    server.queue_responses(
        make_tool_call_response("files.write", path="a", content="b"),
        make_text_response(REPLY, HANG),
    )
    await user.send_message("Write")
    await user.wait_for_approval()
    assert await is_layout_stable()
    await user.click_widget("Allow once")
    await wait_until(lambda: ("post_model_call", "streaming") in user.get_trace_steps())
    assert await is_layout_stable()


async def test_layout_is_stable_in_plugin_and_policy_views(user):
    await EditorDriver(user).open_function("OfficePlugin.ScheduleMeeting")
    assert await is_layout_stable()
    await user.click_widget("Policy")
    await user.wait_for_widget("Add a rule")
    assert await is_layout_stable()
