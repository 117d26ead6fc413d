import asyncio
import json

import pytest
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QApplication, QCheckBox, QMenu

from hookbench.engine.hooks.approvals import Approval, DenyReason, Remember
from hookbench.engine.hooks.policy import DEFAULT_POLICY_PATH
from hookbench.ui.approvals.dialog import ApprovalDialog
from hookbench.ui.widgets.text_views import CodeView
from tests.support.server import (
    make_text_response,
    make_tool_call_response,
)
from tests.support.tool_calls import make_calls_response
from tests.support.window import find_visible_widgets, wait_until
from tests.ui.approvals.helpers import get_label_text


def make_write_response(path="a.txt", content="new\n"):
    return make_tool_call_response("files.write", path=path, content=content)


def add_rule(home, **rule):
    policy = json.loads(DEFAULT_POLICY_PATH.read_text())
    policy["bindings"][0]["config"]["rules"].insert(0, {"id": "mine", **rule})
    home.policy.write_text(json.dumps(policy))


async def test_dialog_shows_rule_diff_and_escaped_arguments(user, server, workspace):
    (workspace / "a.txt").write_text("old\n")
    server.queue_responses(make_write_response(content="<b>new</b>\u202e\n"))
    await user.send_message("Go")
    dialog = await user.wait_for_approval()
    assert not user.find_widget("Arguments")
    (await user.wait_for_widget("What would happen")).setCurrentIndex(1)
    views = {view.accessibleName(): view.text for view in dialog.findChildren(CodeView)}
    assert "Writing files needs approval." in get_label_text(dialog)
    assert views["Changes"].endswith("-old\n+<b>new</b>⟨U+202E⟩")
    assert "a.txt" in views["Arguments"]
    assert "<b>new</b>⟨U+202E⟩" in views["Arguments"]
    assert not dialog.isModal()


async def test_keystrokes_do_not_approve(user, server, workspace):
    server.queue_responses(make_write_response(), make_text_response("Fine."))
    await user.send_message("Go")
    dialog = await wait_until(lambda: user.window.approvals.dialog)
    await user.wait_for_approval()
    assert dialog.testAttribute(Qt.WidgetAttribute.WA_ShowWithoutActivating)
    # Simulate a window manager that focuses the dialog anyway.
    user.qtbot.keyClicks(dialog.focusWidget(), "yes a y ")
    user.qtbot.keyClick(dialog.focusWidget(), Qt.Key.Key_Return)
    assert user.window.approvals.dialog is dialog
    assert not user.chat_page.live_chat.pending_approval.decision.done()


@pytest.mark.parametrize("action", ["button", "closing"])
async def test_denial_note_is_sent_to_model(user, server, workspace, action):
    server.queue_responses(make_write_response(), make_text_response("Understood."))
    await user.send_message("Go")
    dialog = await user.wait_for_approval()
    await user.type_text("Note for the model", "Use b.txt")
    await user.click_widget("Deny") if action == "button" else dialog.close()
    await user.wait_until_idle()
    assert "Use b.txt" in server.requests[1]["messages"][-1]["content"]
    assert user.calls == [("files.write", "blocked")]
    assert list(workspace.iterdir()) == []


async def test_denied_edit_reopens_dialog(user, server, workspace, home):
    add_rule(home, action="deny", args={"path": {"glob": "*.sh"}}, message="No scripts.")
    server.queue_responses(make_write_response(content="x\u200by"), make_text_response("Done."))
    await user.send_message("Go")
    await user.wait_for_approval()
    await user.click_widget("Edit…")
    await user.type_text("path", "run.sh")
    await user.click_widget("Allow as edited")
    await wait_until(
        lambda: (d := user.window.approvals.dialog) and "No scripts." in get_label_text(d)
    )
    await user.type_text("path", "b.txt")
    (await user.wait_for_widget("content")).appendPlainText("z")
    await user.click_widget("Allow as edited")
    await user.click_widget("Allow once")  # The edit targets another file, so its diff is shown.
    await user.wait_until_idle()
    assert {path.name: path.read_text() for path in workspace.iterdir()} == {"b.txt": "x\u200by\nz"}


async def test_grant_is_applied_listed_and_revoked(user, server, workspace):
    server.queue_responses(
        make_write_response("notes/a.txt"),
        make_write_response("notes/b.txt"),
        make_text_response("Done."),
    )
    await user.send_message("Go")
    await user.wait_for_approval()
    await user.click_menu_item("Remember", "under notes")
    await user.wait_until_idle()
    assert [status for point, status in user.get_trace_steps() if point == "pre_tool_call"] == [
        "approved",
        "granted",
    ]
    await user.click_widget("Policy")
    await user.click_item("Parts of the policy", "Remembered")
    table = await user.wait_for_widget("Remembered approvals")
    assert table.topLevelItem(0).text(0) == "files.write when path is under notes"
    await user.click_widget("Revoke")
    await wait_until(lambda: not table.isVisible())
    await user.click_widget("Chats")
    server.queue_responses(make_write_response("notes/c.txt"))
    await user.send_message("Again")
    assert await user.wait_for_approval()


async def test_parallel_calls_get_separate_dialogs(user, server, workspace):
    calls = [("files.write", {"path": path, "content": "x"}) for path in "ab"]
    server.queue_responses(make_calls_response(*calls), make_text_response("Done."))
    await user.send_message("Go")
    first = await user.wait_for_approval()
    await user.click_widget("Deny")
    await wait_until(lambda: user.window.approvals.dialog not in (None, first))
    await user.click_widget("Allow once")
    await user.wait_until_idle()
    assert [path.name for path in workspace.iterdir()] == ["b"]


async def test_output_is_buffered_until_approved(user, server, home):
    add_rule(home, action="ask", at=["output"])
    server.queue_responses(make_text_response("The ", "answer."))
    await user.send_message("Go")
    assert (await user.wait_for_approval()).windowTitle() == "Release this answer?"
    assert user.find_widget("Reply") is None
    await user.click_widget("Allow once")
    await user.wait_until_idle()
    assert user.replies == ["The answer."]


async def test_approval_stays_pending_while_other_chat_is_active(user, server, workspace):
    server.queue_responses(
        make_write_response(), make_text_response("Other."), make_text_response("Done.")
    )
    await user.send_message("Go")
    await user.wait_for_approval()
    await user.click_widget("New chat")
    await wait_until(lambda: user.window.approvals.dialog is None)
    await user.run_turn("Meanwhile")
    await user.click_widget("Approval waiting")
    await user.click_widget("Allow once")
    await wait_until(lambda: user.replies == ["Done."])
    assert (workspace / "a.txt").exists()


async def test_inactive_window_is_alerted(user, server, monkeypatch):
    alerted = []
    monkeypatch.setattr(QApplication, "activeWindow", lambda: None)
    monkeypatch.setattr(QApplication, "alert", alerted.append)
    server.queue_responses(make_write_response())
    await user.send_message("Go")
    await user.wait_for_approval()
    assert alerted == [user.window]


async def test_quit_cancels_pending_call(launch_window, default_settings, server, workspace):
    server.queue_responses(make_write_response())
    async with launch_window() as user:
        await user.send_message("Go")
        await user.wait_for_approval()
    async with launch_window() as user:
        await wait_until(lambda: user.calls)
        assert user.calls == [("files.write", "cancelled")]
    assert list(workspace.iterdir()) == []


async def test_discarding_edit_restores_original_call(user, server, workspace):
    server.queue_responses(make_write_response(), make_text_response("Fine."))
    await user.send_message("Go")
    dialog = await user.wait_for_approval()
    width = dialog.width()
    await user.click_widget("Edit…")
    await user.type_text("content", "edited")
    await user.click_widget("Discard the edit")
    assert dialog.width() == width
    assert user.find_widget("Changes")
    assert dialog.focusWidget() is dialog.note
    await user.click_widget("Allow once")
    await user.wait_until_idle()
    assert (workspace / "a.txt").read_text() == "new\n"


async def test_edit_and_note_persist_across_chat_switch(user, server, workspace):
    server.queue_responses(make_write_response(), make_text_response("Fine."))
    await user.send_message("Go")
    await user.wait_for_approval()
    await user.type_text("Note for the model", "Not sure")
    await user.click_widget("Edit…")
    await user.type_text("content", "edited")
    await user.click_widget("New chat")
    await user.click_widget("Approval waiting")
    assert (await user.wait_for_widget("Note for the model")).text() == "Not sure"
    await user.click_widget("Allow as edited")
    await user.wait_until_idle()
    assert (workspace / "a.txt").read_text() == "edited"
    await wait_until(lambda: not user.window.findChildren(ApprovalDialog))


async def test_shortcuts_leave_dialog_without_deciding(user, server):
    server.queue_responses(make_write_response())
    await user.send_message("Go")
    dialog = await user.wait_for_approval()
    live = user.chat_page.live_chat
    user.window.show_pending_approval()
    await wait_until(dialog.isActiveWindow)
    user.qtbot.keyClick(dialog.note, Qt.Key.Key_L, Qt.KeyboardModifier.ControlModifier)
    await wait_until(user.chat_page.composer.editor.hasFocus)
    user.window.show_pending_approval()
    await wait_until(dialog.isActiveWindow)
    user.qtbot.keyClick(dialog.note, Qt.Key.Key_N, Qt.KeyboardModifier.ControlModifier)
    await wait_until(lambda: not user.chat_page.live_chat)
    assert not live.pending_approval.decision.done()


@pytest.mark.parametrize(("line_count", "is_scrollable"), [(1, False), (12, False), (300, True)])
async def test_dialog_fits_its_content_and_the_screen(user, server, line_count, is_scrollable):
    server.queue_responses(make_write_response(content="line\n" * line_count))
    await user.send_message("Go")
    dialog = await user.wait_for_approval()
    view = await user.wait_for_widget("Changes")
    screen = dialog.screen().availableGeometry()
    assert screen.contains(dialog.geometry())
    assert bool(view.verticalScrollBar().maximum()) == is_scrollable
    if is_scrollable:
        assert dialog.height() > 0.9 * screen.height()
    else:
        assert view.height() < (line_count + 4) * view.fontMetrics().lineSpacing()


async def test_repeated_request_shows_new_diff_and_starts_disabled(user, server, workspace):
    server.queue_responses(make_write_response(), make_text_response("Done."))
    await user.send_message("Go")
    await user.wait_for_approval()
    await user.click_widget("Edit…")
    (workspace / "b.txt").write_text("mine\n")
    await user.type_text("path", "b.txt")
    previous_dialog = user.window.approvals.dialog
    enabled_states = []

    def record_button_state(dialog):
        dialog.show()
        enabled_states.append(bool(user.find_widget("Allow once")))

    user.window.approvals.dialog_created.connect(record_button_state)
    await user.click_widget("Allow as edited")
    await wait_until(lambda: user.window.approvals.dialog not in (None, previous_dialog))
    dialog = await user.wait_for_approval()
    assert enabled_states == [False]
    assert "Review the new diff." in get_label_text(dialog)
    assert "-mine" in (await user.wait_for_widget("Changes")).text
    assert (workspace / "b.txt").read_text() == "mine\n"


async def test_hard_deny_is_marked_and_trust_option_goes_into_grant(user, server):
    server.queue_responses(make_text_response("Hello."))
    await user.run_turn("Hello")
    reasons = [DenyReason("rule:never", "Production files.", is_hard=True)]
    approval = Approval(
        "pre_tool_call", "git.log", reasons, {}, suggested_conditions=[{}], trust_option="Trust git"
    )
    request = user.window.app_context.bridge.run_in_engine(
        lambda _, live_chat=user.chat_page.live_chat: live_chat.decide(approval)
    )
    decision = asyncio.ensure_future(request)
    assert "Denied by the policy" in get_label_text(await user.wait_for_approval())
    assert not user.window.approvals.dialog.findChildren(QCheckBox)
    await user.click_menu_item("Remember", "Trust git")
    [submenu] = await wait_until(
        lambda: [menu for menu in find_visible_widgets(QMenu) if menu.title() == "Trust git"]
    )
    position = submenu.actionGeometry(submenu.actions()[-1]).center()
    user.qtbot.mouseClick(submenu, Qt.MouseButton.LeftButton, pos=position)
    assert (await decision).remember == Remember(True, {}, trust_mcp_results=True)
