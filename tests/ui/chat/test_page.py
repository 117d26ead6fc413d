import json
import threading
from contextlib import closing

import pytest
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QAbstractButton, QApplication, QComboBox, QLineEdit

from hookbench.engine.hooks.policy import DEFAULT_POLICY_PATH
from hookbench.engine.hooks.policy.coverage import UNCHECKED_CALLS_WARNING
from hookbench.engine.journal.store import Journal
from hookbench.engine.tools.mcp.config import McpConfig
from hookbench.ui.chat.transcript.base_widgets import RowWidget
from hookbench.ui.chat.transcript.rows import GapRow, NoticeRow, PromptRow, RichTextRow
from hookbench.ui.widgets.banners import Banner
from tests.support.history import fill_conversation
from tests.support.server import (
    HANG,
    MockResponse,
    make_error_response,
    make_sse_chunk,
    make_text_response,
    make_tool_call_response,
)
from tests.support.window import find_visible_widgets, wait_until


async def test_authentication_error_shows_notice_and_can_be_retried(user, server):
    server.queue_responses(
        make_error_response(401, {"error": {"message": "Incorrect key"}}),
        make_text_response("Hello."),
    )
    await user.run_turn("Hi")
    [notice] = user.get_rows(NoticeRow)
    assert "HTTP 401" in notice.text
    assert "Incorrect key" in notice.text
    await user.click_widget("Try again")
    await wait_until(lambda: user.replies)
    assert [row.text for row in user.get_rows(PromptRow)] == ["Hi"]
    assert user.get_rows(NoticeRow) == []
    assert server.requests[1]["messages"] == server.requests[0]["messages"]


async def test_send_error_restores_message_to_composer(user, home):
    home.policy.write_text("{")
    await user.run_turn("Do not lose me")
    await wait_until(lambda: user.chat_page.composer.text)
    assert user.chat_page.composer.text == "Do not lose me"
    assert "policy.json:1" in user.chat_page.error_banner.text
    with closing(Journal(home.journal)) as journal:
        await wait_until(lambda: journal.list_conversations() == [])


async def test_stop_closes_socket_and_keeps_partial_reply(user, server):
    server.queue_responses(MockResponse([make_sse_chunk({"content": "So far"}), HANG]))
    await user.send_message("Go")
    await wait_until(lambda: user.get_rows(RichTextRow))
    await user.click_widget("Stop")
    await user.wait_until_idle()
    await wait_until(server.client_disconnected.is_set)
    assert user.replies == ["So far"]
    assert [row.status for row in user.get_rows(NoticeRow)] == ["cancelled"]


async def test_selection_and_copy_work_during_streaming(user, server):
    more, end = threading.Event(), threading.Event()
    server.queue_responses(
        make_text_response("```py\nx = '<1>'\n```\n\nAlpha beta", more, " gamma", end)
    )
    await user.send_message("Go")
    text_view = await user.wait_for_widget("Reply")
    assert text_view.find("Alpha")
    more.set()
    await wait_until(lambda: "gamma" in text_view.toPlainText())
    assert text_view.textCursor().selectedText() == "Alpha"
    await user.click_widget("Copy the code")
    assert QApplication.clipboard().text() == "x = '<1>'"
    end.set()
    await user.wait_until_idle()
    assert text_view.textCursor().selectedText() == "Alpha"


async def test_streaming_code_is_highlighted_and_keeps_selection(user, server):
    more, end = threading.Event(), threading.Event()
    server.queue_responses(
        make_text_response(
            "```py\nimport os", more, "\n" + "x = 1\n" * 3000 + "``", end, "`\nDone."
        )
    )
    await user.send_message("Go")
    code = await user.wait_for_widget("Code")
    await wait_until(lambda: code.document().firstBlock().layout().formats())
    code.selectAll()
    more.set()
    await wait_until(lambda: code.blockCount() == 3001)
    end.set()
    await wait_until(lambda: user.replies)
    assert code.textCursor().selectedText() == "import os"
    await wait_until(lambda: code.document().lastBlock().layout().formats())


async def test_long_code_line_is_wrapped_and_copied_intact(user, server):
    line = "a=1;" * 5000
    server.queue_responses(make_text_response(f"```\n{line}\n```"))
    await user.run_turn("Go")
    await wait_until(lambda: user.replies)
    code = await user.wait_for_widget("Code")
    await wait_until(lambda: len(code.text) > len(line))
    assert code.blockCount() == 20
    code.selectAll()
    code.copy()
    assert QApplication.clipboard().text() == line


async def test_reasoning_is_collapsed_and_streams_when_expanded(user, server):
    more = threading.Event()
    first, second = (make_sse_chunk({"reasoning_content": text}) for text in ("Let me", " see."))
    server.queue_responses(make_text_response(first, more, second, "Yes."))
    await user.send_message("Go")
    await user.click_widget("Thinking…: show details")
    reasoning = await user.wait_for_widget("Reasoning")
    more.set()
    await wait_until(lambda: user.replies == ["Yes."])
    assert reasoning.text == "Let me see."
    await user.click_widget("Reasoning: show details")
    assert not reasoning.isVisible()


async def test_tool_call_card_stays_expanded_after_scrolling(user, server):
    server.queue_responses(
        make_tool_call_response("math.add", a=1, b=2), make_text_response("Line.\n\n" * 200)
    )
    await user.run_turn("Add")
    transcript = user.chat_page.transcript
    user.qtbot.keyClick(transcript, Qt.Key.Key_Home)
    await user.click_widget("math.add: show details")
    user.qtbot.keyClick(transcript, Qt.Key.Key_End)
    assert not user.find_widget("Result")
    user.qtbot.keyClick(transcript, Qt.Key.Key_Home)
    assert (await user.wait_for_widget("Result")).text == "3"


async def test_transcript_keeps_scroll_position_during_streaming(user, server):
    server.queue_responses(
        make_text_response("Line.\n\n" * 200, more := threading.Event(), "More.\n\n" * 200)
    )
    await user.send_message("Go")
    scroll_bar = user.chat_page.transcript.verticalScrollBar()
    await wait_until(lambda: scroll_bar.maximum() > 1000)
    scroll_bar.setValue(0)
    more.set()
    await wait_until(lambda: user.replies)
    assert scroll_bar.value() == 0
    await user.click_widget("Go to the end")
    assert scroll_bar.value() == scroll_bar.maximum() > 0
    assert not user.find_widget("Go to the end")


async def test_turn_continues_in_background_chat(user, server):
    resume = threading.Event()
    server.queue_responses(
        make_text_response("First ", resume, "done."), make_text_response("Second.")
    )
    await user.send_message("One")
    await wait_until(lambda: user.get_rows(RichTextRow))
    await user.click_widget("New chat")
    await wait_until(lambda: user.chat_page.live_chat is None)
    await user.run_turn("Two")
    assert user.replies == ["Second."]
    await user.click_item("Chats list", "One")
    await wait_until(lambda: [row.html for row in user.get_rows(RichTextRow)] == ["<p>First</p>\n"])
    resume.set()
    await wait_until(lambda: user.replies == ["First done."])


async def test_long_reply_creates_widgets_only_near_viewport(user, server):
    text = "".join(f"Step {i}\n\n```\ncode {i}\n```\n\n" for i in range(400))
    server.queue_responses(make_text_response(text))
    await user.run_turn("Go")
    await wait_until(lambda: user.replies == [text])
    assert len(user.chat_page.transcript.rows) == 802
    assert len(find_visible_widgets(RowWidget)) < 40


async def test_long_chat_loads_pages_on_scroll(launch_window, default_settings, home):
    fill_conversation(home, turns=150)
    async with launch_window() as user:
        await user.click_item("Chats list", "Question 0")
        await wait_until(lambda: user.get_rows(PromptRow) and user.get_trace_steps())
        assert len(user.get_rows(PromptRow)) < 50
        assert len(user.chat_page.trace.model.root_nodes) < 100

        def scroll_to_start():
            user.qtbot.keyClick(user.chat_page.transcript, Qt.Key.Key_Home)
            user.chat_page.trace.view.scrollToTop()
            first = user.get_rows(PromptRow)[0].text, user.get_trace_steps()[0][0]
            return first == ("Question 0", "agent_startup")

        await wait_until(scroll_to_start)
        scroll_bar = user.chat_page.transcript.verticalScrollBar()

        def scroll_through_gaps():
            gaps = user.get_rows(GapRow)
            if gaps and not user.chat_page.transcript.find_row_widget(gaps[0].key):
                scroll_bar.setValue(scroll_bar.value() + 600)
            return not gaps

        await wait_until(scroll_through_gaps)
        assert [row.text for row in user.get_rows(PromptRow)] == [
            f"Question {i}" for i in range(150)
        ]
        turns = [node.title for node in user.chat_page.trace.model.root_nodes[1:-1]]
        assert turns == [f"Turn {i}" for i in range(1, 151)]
        assert len(find_visible_widgets(RowWidget)) < 60


async def test_tool_toggles_apply_to_one_chat(user, server):
    await user.click_widget("Tools")
    tree = await user.wait_for_widget("Tools for this chat")
    await wait_until(tree.topLevelItemCount)
    for name, state in (("math", Qt.CheckState.Unchecked), ("shell", Qt.CheckState.Checked)):
        tree.findItems(name, Qt.MatchFlag.MatchExactly)[0].setCheckState(0, state)
    tree.window().hide()
    server.queue_responses(make_text_response("One."), make_text_response("Two."))
    await user.run_turn("Hi")
    await user.click_widget("New chat")
    await wait_until(lambda: user.chat_page.live_chat is None)
    await user.run_turn("Hi")
    first, second = ({t["function"]["name"] for t in r["tools"]} for r in server.requests)
    assert first - second == {"shell-run"}
    assert "math-add" in second - first


async def test_item_models_pass_qt_model_tester(user, server, qtmodeltester):
    server.queue_responses(make_tool_call_response("math.add", a=1, b=2), make_text_response("3"))
    await user.run_turn("Add")
    qtmodeltester.check(user.chat_page.trace.model)
    server.queue_responses(make_text_response("Again."))
    await user.run_turn("More")
    qtmodeltester.check(user.chat_page.sidebar.view.model())
    assert user.replies == ["3", "Again."]


async def test_inspector_shows_verdicts_and_model_input(user, server):
    server.queue_responses(make_tool_call_response("math.add", a=1, b=2), make_text_response("3"))
    await user.run_turn("Add them")
    await user.click_item("Trace", "pre_model_call")
    verdicts = await user.wait_for_widget("Verdicts")
    assert "budget: allow" in await wait_until(lambda: verdicts.text)
    (await user.wait_for_widget("The selected step")).setCurrentIndex(1)
    content = await user.wait_for_widget("Context")
    await wait_until(lambda: content.text)
    assert content.text == '[user]\nAdd them\n\n[assistant]\nmath.add {"a": 1, "b": 2}\n\n[tool]\n3'


@pytest.mark.parametrize("view", ["Chats", "Plugins", "Policy", "Settings"])
async def test_view_has_accessible_names_and_fits_small_screen(user, view):
    await user.click_widget(view)
    if view == "Plugins":
        await user.click_item("Plugins list", "Translate")
        await user.wait_for_widget("language")
    controls = find_visible_widgets(QAbstractButton | QLineEdit | QComboBox)
    top_level_controls = [
        control for control in controls if not isinstance(control.parent(), QLineEdit | QComboBox)
    ]
    assert [control for control in top_level_controls if not control.accessibleName()] == []
    assert user.window.minimumSizeHint().width() <= 1024
    assert user.window.minimumSizeHint().height() <= 700
    if view == "Settings":
        await user.click_widget("Close")


async def test_banner_names_each_unavailable_mcp_server(user, server):
    servers = {name: McpConfig(command=f"no-such-{name}") for name in ("one", "two")}
    await user.window.app_context.update_settings(lambda _: {"mcp_servers": servers})
    server.queue_responses(make_text_response("Hello."))
    await user.run_turn("Hi")
    assert user.replies == ["Hello."]
    assert all(f"no-such-{name}" in user.chat_page.error_banner.text for name in servers)


async def test_setup_change_clears_error_banner(user, workspace):
    workspace.rmdir()
    await user.run_turn("Hi")
    await wait_until(lambda: "is not a directory" in user.chat_page.error_banner.text)
    await wait_until(lambda: not user.chat_page.live_chat)
    await user.click_menu_item("Workspace", "No workspace")
    assert (user.chat_page.error_banner.text, user.chat_page.composer.text) == ("", "Hi")


async def test_banner_warns_when_no_rule_checks_tool_calls(user, home):
    policy = json.loads(DEFAULT_POLICY_PATH.read_text())
    del policy["bindings"][0]
    home.policy.write_text(json.dumps(policy))
    user.window.app_context.policy_changed.emit()
    await wait_until(
        lambda: UNCHECKED_CALLS_WARNING in [b.text for b in find_visible_widgets(Banner)]
    )
