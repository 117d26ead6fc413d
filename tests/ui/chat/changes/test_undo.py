import asyncio
import subprocess
import sys

import pytest
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QApplication, QLabel

from hookbench.ui.chat.transcript.rows import ChangesRow, ModelNoticeRow, NoticeRow
from tests.support.server import make_error_response, make_text_response
from tests.support.window import wait_until
from tests.support.window_changes import (
    click_child,
    find_child_button,
    get_listed_files,
    make_command_response,
    make_write_response,
    reveal_row,
    run_changing_turn,
    wait_for_review,
)


def list_names(workspace):
    return sorted(path.name for path in workspace.iterdir())


def get_row_types(user):
    return [type(row).__name__ for row in user.chat_page.transcript.rows]


async def get_question_text():
    dialog = await wait_until(QApplication.activeModalWidget)
    return "\n".join(label.text() for label in dialog.findChildren(QLabel))


async def run_palette_command(user, query):
    user.window.open_palette()
    await user.type_text("Find a command", query)
    user.qtbot.keyClick(user.find_widget("Find a command"), Qt.Key.Key_Return)


async def test_undo_is_reported_in_row_trace_and_request_and_can_be_redone_after_restart(
    launch_window, permissive_settings, server, workspace
):
    async with launch_window() as user:
        widget = await run_changing_turn(user, server, make_write_response("a.txt"))
        await user.click_widget("Undo the file changes")
        await wait_until(lambda: widget.report.text == "Undo removed 1 file: a.txt")
        assert widget.subtitle_label.text() == "Undone"
        assert list_names(workspace) == []
        await user.click_item("Trace", "undo")
        summary_view = await user.wait_for_widget("Verdicts")
        await wait_until(lambda: "a.txt" in summary_view.text)
        live_row_types = get_row_types(user)
        assert live_row_types[-3:] == ["ChangesRow", "FooterRow", "ModelNoticeRow"]
    async with launch_window() as user:
        widget = await reveal_row(user, ChangesRow)
        assert get_row_types(user) == live_row_types
        assert widget.report.text == "Undo removed 1 file: a.txt"
        server.queue_responses(make_text_response("Noted."))
        await user.run_turn("Next")
        [notice] = user.get_rows(ModelNoticeRow)
        assert any(notice.text in (m["content"] or "") for m in server.requests[-1]["messages"])
        widget = await reveal_row(user, ChangesRow)
        await user.click_widget("Redo the file changes")
        await wait_until(lambda: widget.report.text == "Redo reapplied 1 file: a.txt")
        assert (workspace / "a.txt").read_text() == "new\n"


async def test_undo_is_disabled_during_a_turn_and_offered_after_a_stop(user, server, workspace):
    await run_changing_turn(user, server, make_write_response("a.txt"))
    server.queue_responses(make_command_response("touch b.txt; sleep 1000"))
    await user.send_message("Again")
    await wait_until((workspace / "b.txt").exists)
    widget = await reveal_row(user, ChangesRow)
    assert widget.report.text == "Undo is unavailable while a turn is running."
    assert not find_child_button(widget, "Undo the file changes").isEnabled()
    await user.click_widget("Stop")
    await wait_until(lambda: [row.turn for row in user.get_rows(ChangesRow)] == [1, 2])
    await run_palette_command(user, "undo")
    await wait_until(lambda: list_names(workspace) == ["a.txt"])


async def test_failed_turn_offers_undo_and_retry(user, server):
    server.queue_responses(make_write_response("a.txt"), make_error_response(400, "broken"))
    await user.run_turn("Go")
    await user.click_widget("Undo the file changes")
    await wait_until(lambda: user.get_rows(ModelNoticeRow))
    assert user.get_rows(NoticeRow)[-1].can_retry


async def test_undo_of_earlier_turn_asks_and_includes_later_turns(user, server, workspace):
    await run_changing_turn(user, server, make_write_response("a.txt"))
    await run_changing_turn(user, server, make_write_response("b.txt"))
    widget = await reveal_row(user, ChangesRow, 0)
    click_child(widget, "Undo the file changes")
    assert "also undoes the file changes of turn 2" in await get_question_text()
    await user.click_widget("Cancel")
    assert list_names(workspace) == ["a.txt", "b.txt"]
    click_child(widget, "Undo the file changes")
    await user.click_widget("Undo 2 turns")
    await wait_until(lambda: "turns 1 to 2 removed 2 files" in widget.report.text)
    assert list_names(workspace) == []
    click_child(widget, "Redo the file changes")
    await wait_until(lambda: list_names(workspace) == ["a.txt", "b.txt"])


async def test_review_undoes_and_redoes_one_file(user, server, workspace):
    await run_changing_turn(user, server, *map(make_write_response, ("a.txt", "b.txt")))
    await run_palette_command(user, "review file")
    dialog = await wait_for_review()
    await user.click_item("Changed files", "b.txt")
    await user.click_widget("Undo this file")
    await wait_until(lambda: get_listed_files(dialog) == {"a.txt": "created", "b.txt": "undone"})
    assert list_names(workspace) == ["a.txt"]
    await user.click_widget("Redo this file")
    await wait_until(lambda: list_names(workspace) == ["a.txt", "b.txt"])
    await user.click_widget("Close")


@pytest.mark.parametrize(
    ("choice", "expected_names"), [("Keep the changes", ["a.txt"]), ("Undo and continue", [])]
)
async def test_regenerate_offers_to_undo(user, server, workspace, choice, expected_names):
    await run_changing_turn(user, server, make_write_response("a.txt"))
    server.queue_responses(make_text_response("Another."))
    await user.click_widget("Regenerate")
    await user.click_widget(choice)
    await wait_until(lambda: user.replies == ["Another."])
    assert list_names(workspace) == expected_names
    assert not user.get_rows(ChangesRow)
    await run_palette_command(user, "review file")
    assert list(get_listed_files(await wait_for_review())) == ["a.txt"]
    await user.click_widget("Close")


async def test_edit_is_not_sent_if_cancelled_or_if_undo_skips_a_file(user, server, workspace):
    await run_changing_turn(user, server, make_write_response("a.txt"))
    (workspace / "a.txt").write_text("mine\n")
    request_count = len(server.requests)
    user.chat_page.edit_last_message()
    await wait_until(lambda: user.chat_page.composer.text == "Go")
    for choice in ("Cancel", "Undo and continue"):
        await user.send_message("Edited")
        await user.click_widget(choice)
        await wait_until(lambda: user.chat_page.composer.text == "Edited")
    await wait_until(lambda: "skipped 1 file" in user.chat_page.error_banner.text)
    assert len(server.requests) == request_count
    assert (workspace / "a.txt").read_text() == "mine\n"


async def test_undo_from_command_line_appears_in_open_chat(user, server, workspace):
    widget = await run_changing_turn(user, server, make_write_response("a.txt"))
    command = [sys.executable, "-m", "hookbench", "undo", user.chat_page.live_chat.id]
    await asyncio.to_thread(subprocess.run, command, check=True, capture_output=True)
    await wait_until(lambda: widget.report.text == "Undo removed 1 file: a.txt")
    assert len(user.get_rows(ModelNoticeRow)) == 1
    await wait_until(lambda: user.get_trace_steps()[-1][0] == "undo")


async def test_review_lists_and_filters_thousands_of_files(user, server, workspace):
    widget = await run_changing_turn(user, server, make_command_response("seq 5000 | xargs touch"))
    assert widget.title_label.text() == "5,000 files changed"
    await user.click_widget("Review the file changes")
    dialog = await wait_for_review()
    assert dialog.model.rowCount() == 5000
    await user.type_text("Filter the files", "4999")
    assert get_listed_files(dialog) == {"4999": "created"}
    await user.click_widget("Close")


async def test_deleting_chat_deletes_checkpoints_draft_and_attachments(
    user, server, workspace, home, tmp_path
):
    def find_remnants():
        files = (path for path in home.root.rglob("*") if path.is_file())
        return [path for path in files if b"private text" in path.read_bytes()]

    (workspace / "a.txt").write_text("private text of a file\n")
    await run_changing_turn(user, server, make_command_response("rm a.txt"))
    conversation_id = user.chat_page.live_chat.id
    (attachment := tmp_path / "attachment.txt").write_text("private text of an attachment")
    await user.type_text("Message", "private text of a draft")
    user.chat_page.composer.editor.files_received.emit([attachment])
    await wait_until((home.root / "attached" / f"{conversation_id}.jsonl").exists)
    user.chat_page.sidebar.delete_chat()
    await user.wait_for_widget("Undo")
    await wait_until(lambda: not user.chat_page.live_chat)
    await user.window.app_context.purge_deleted_chats()
    assert find_remnants() == []
    assert [
        path for path in home.root.rglob(f"*{conversation_id}*") if path.parent != home.locks
    ] == []


async def test_undo_and_redo_have_distinct_labels(user, server):
    await run_changing_turn(user, server, make_write_response("a.txt"))
    for operation in ("undo", "redo"):
        await user.click_widget(f"{operation.capitalize()} the file changes")
        await wait_until(lambda expected=operation: user.get_trace_steps()[-1][0] == expected)
        await user.wait_for_widget(f"Notice for the model: {operation} of turn 1: show details")


async def test_review_warns_of_edited_file_but_not_of_later_turn(user, server, workspace):
    (workspace / "empty").mkdir()
    await run_changing_turn(user, server, make_command_response("touch a b; rmdir empty"))
    await run_changing_turn(user, server, make_command_response("echo later > b"))
    (workspace / "a").write_text("mine\n")
    click_child(await reveal_row(user, ChangesRow, 0), "Review the file changes")
    dialog = await wait_for_review()
    await wait_until(lambda: dialog.conflict_banner.text == "Undo will skip 1 file: a")
    assert get_listed_files(dialog) == {"a": "conflict", "b": "created", "empty": "deleted"}
    assert dialog.file_pane.banner.text.startswith("Undo will skip this file: it was changed")
    await user.click_item("Changed files", "empty")
    await wait_until(lambda: dialog.file_pane.notes_label.text() == "Deleted directory")
    await user.click_widget("Close")


async def test_skipped_file_is_force_undone_after_confirmation(user, server, workspace):
    path = workspace / "a.txt"
    await run_changing_turn(user, server, make_write_response(path.name))
    path.write_text("mine\n")
    await user.click_widget("Review the file changes")
    await wait_for_review()
    await user.click_widget("Undo this file")
    for choice in ("Cancel", "Revert the file"):
        await user.click_widget("Force undo of this file")
        assert path.read_text() == "mine\n"
        await user.click_widget(choice)
    await wait_until(lambda: not path.exists())
    await user.click_widget("Redo this file")
    await wait_until(path.exists)
    assert path.read_text() == "mine\n"
    await user.click_widget("Close")
