import pytest
from PySide6.QtCore import QMimeData, QPointF, Qt, QUrl
from PySide6.QtGui import QDragEnterEvent, QDropEvent, QImage
from PySide6.QtWidgets import QApplication, QLabel

from hookbench.engine.messages import Attachment
from hookbench.ui.chat.composer.images import decode_image
from hookbench.ui.chat.transcript.rows import NoticeRow, PromptRow
from tests.support.documents import write_pdf, write_png
from tests.support.history import fill_conversation
from tests.support.server import HANG, MockResponse, make_sse_chunk, make_text_response
from tests.support.window import wait_until
from tests.ui.approvals.test_dialog import add_rule

# Both are the output of the first release, with ID in place of the conversation id.
FIRST_RELEASE_WINDOW_INI = r"""
[General]
chat=[\"ID\"]
collector=[\"http://localhost:4319\"]

[drafts]
ID="[\"Line \\\"1\\\",\\n\\u00fcber\"]"
new=[\"New chat\"]
"""
FIRST_RELEASE_ATTACHMENTS = '{"name": "notes.txt", "text": "Buy milk", "image": ""}\n'


def drop_files(user, *paths, target=None):
    data = QMimeData()
    data.setUrls([QUrl.fromLocalFile(path) for path in paths])
    event_arguments = (
        Qt.DropAction.CopyAction,
        data,
        Qt.MouseButton.LeftButton,
        Qt.KeyboardModifier.NoModifier,
    )
    QApplication.sendEvent(
        target or user.chat_page, QDragEnterEvent(QPointF(9, 9), *event_arguments)
    )
    QApplication.sendEvent(target or user.chat_page, QDropEvent(QPointF(9, 9), *event_arguments))


def press_paste(user):
    control = Qt.KeyboardModifier.ControlModifier
    user.qtbot.keyClick(user.chat_page.composer.editor, Qt.Key.Key_V, control)


def get_attachment_names(user):
    return [attachment.name for attachment in user.chat_page.composer.draft_message.attachments]


@pytest.fixture
def notes_path(tmp_path):
    (path := tmp_path / "notes.txt").write_text("Buy <b>milk</b>")
    return path


async def test_attachments_are_sent_displayed_and_regenerated(user, server, notes_path, tmp_path):
    await user.click_widget("Attach files")
    await user.select_file(notes_path)
    drop_files(user, write_pdf(tmp_path / "paper.pdf", "Results"), write_png(tmp_path / "red.png"))
    await wait_until(lambda: get_attachment_names(user) == ["notes.txt", "paper.pdf", "red.png"])
    server.queue_responses(make_text_response("Seen."), make_text_response("Again."))
    await user.run_turn("Look")
    request_text = str(server.requests[0]["messages"])
    assert all(
        part in request_text for part in ("Buy <b>milk</b>", "Results", "data:image/png;base64,")
    )
    assert get_attachment_names(user) == []
    await user.click_widget("Show notes.txt")
    assert (await user.wait_for_widget("Attached text")).text == "Buy <b>milk</b>"
    await user.click_widget("Close")
    await user.click_widget("Show red.png")
    image_view = await user.wait_for_widget("Attached image")
    await wait_until(lambda: not image_view.image.isNull())
    assert image_view.image.pixelColor(0, 0).name() == "#ff0000"
    await user.click_widget("Close")
    await user.click_widget("Regenerate")
    await wait_until(lambda: user.replies == ["Again."])
    assert server.requests[1]["messages"] == server.requests[0]["messages"]


async def test_composer_reports_invalid_files_and_attaches_valid_files(user, notes_path, tmp_path):
    (binary := tmp_path / "a.zip").write_bytes(b"PK\0\0")
    (broken := tmp_path / "b.png").write_bytes(b"\x89PNG\r\n\x1a\nnothing")
    drop_files(
        user,
        binary,
        notes_path,
        broken,
        notes_path,
        target=user.chat_page.composer.editor.viewport(),
    )
    errors = (await wait_until(lambda: user.chat_page.error_banner.text)).split("\n")
    assert [error[:18] for error in errors] == ["a.zip: is not text", "b.png: the image i"]
    assert get_attachment_names(user) == ["notes.txt"]
    await user.click_widget("Remove notes.txt")
    assert get_attachment_names(user) == []
    assert not user.find_widget("Send")


async def test_composer_limits_attachment_count(user, tmp_path):
    drop_files(user, *(write_png(tmp_path / f"{n}.png") for n in range(12)))
    assert (
        await wait_until(lambda: user.chat_page.error_banner.text)
        == "A message can have at most 10 attachments."
    )
    assert len(get_attachment_names(user)) == 10


async def test_composer_scales_down_large_image(user, tmp_path):
    drop_files(user, write_png(tmp_path / "wide.png", 4096, 100))
    [image] = await wait_until(lambda: user.chat_page.composer.draft_message.attachments)
    assert decode_image(image.image, 9000).size().toTuple() == (2048, 50)


async def test_composer_attaches_large_paste_and_pasted_image(user, server):
    clipboard = QApplication.clipboard()
    text = "".join(f"line {index}\n" for index in range(20_000))
    clipboard.setText("short")
    press_paste(user)
    clipboard.setText(text)
    press_paste(user)
    image = QImage(4, 4, QImage.Format.Format_RGB32)
    image.fill(0)
    clipboard.setImage(image)
    press_paste(user)
    clipboard.clear()
    await wait_until(lambda: get_attachment_names(user) == ["Pasted text", "Pasted image"])
    assert user.chat_page.composer.text == "short"
    assert user.chat_page.composer.draft_message.attachments[0].text == text


async def test_draft_attachments_survive_error_chat_switch_and_restart(
    launch_window, default_settings, home, notes_path, server
):
    async with launch_window() as user:
        server.queue_responses(make_text_response("Hello."))
        await user.run_turn("Hi")
        conversation_id = user.chat_page.live_chat.id
        drop_files(user, notes_path)
        await wait_until(lambda: get_attachment_names(user))
        home.policy.write_text("{")
        await user.run_turn("Keep me")
        assert (user.chat_page.composer.text, get_attachment_names(user)) == (
            "Keep me",
            ["notes.txt"],
        )
        home.policy.unlink()
        await user.click_widget("New chat")
        await wait_until(lambda: user.chat_page.live_chat is None)
        assert (user.chat_page.composer.text, get_attachment_names(user)) == ("", [])
        user.chat_page.open_chat(conversation_id)
        await wait_until(lambda: get_attachment_names(user))
    notes_path.unlink()
    async with launch_window() as user:
        assert (user.chat_page.composer.text, get_attachment_names(user)) == (
            "Keep me",
            ["notes.txt"],
        )
        server.queue_responses(make_text_response("Kept."))
        await user.click_widget("Send")
        await wait_until(lambda: len(user.replies) == 2)
        assert user.get_rows(PromptRow)[1].attachments[0].text == "Buy <b>milk</b>"
        await wait_until(lambda: not list((home.root / "attached").iterdir()))


async def test_drafts_in_first_release_format_are_restored(launch_window, default_settings, home):
    conversation_id = fill_conversation(home, turns=1)
    window_ini = FIRST_RELEASE_WINDOW_INI.replace("ID", conversation_id)
    (home.root / "window.ini").write_text(window_ini)
    (home.root / "attached").mkdir()
    (home.root / "attached" / f"{conversation_id}.jsonl").write_text(FIRST_RELEASE_ATTACHMENTS)
    async with launch_window() as user:
        composer = user.chat_page.composer
        assert user.chat_page.live_chat.id == conversation_id
        assert composer.text == 'Line "1",\nüber'
        assert composer.draft_message.attachments == (Attachment("notes.txt", "Buy milk"),)
        await user.click_widget("New chat")
        await wait_until(lambda: composer.text == "New chat")


async def test_draft_persists_until_journal_stores_message(user, server):
    server.queue_responses(make_text_response("Hello."))
    await user.send_message("On its way")
    user.chat_page.save_draft()
    assert (user.chat_page.composer.text, user.window.app_context.load_ui_state("drafts/new")) == (
        "",
        "On its way",
    )
    await user.wait_until_idle()
    assert not any(
        user.window.app_context.load_ui_state(f"drafts/{key}")
        for key in ("new", user.chat_page.live_chat.id)
    )


async def test_message_is_visible_during_approval_and_restored_on_deny(user, home):
    add_rule(home, action="ask", at=["input"])
    await user.send_message("May I?")
    await user.wait_for_approval()
    assert [row.text for row in user.get_rows(PromptRow)] == ["May I?"]
    await user.click_widget("Deny")
    assert await wait_until(lambda: user.chat_page.composer.text) == "May I?"
    assert user.get_rows(PromptRow) == []


async def test_slash_command_completes_and_receives_attached_text(user, server, notes_path):
    await user.type_text("Message", "/transl")
    popup = await user.wait_for_widget("Prompts")
    editor = user.chat_page.composer.editor
    name = popup.topLevelItem(0).text(0)
    assert name.endswith(".Translate")
    user.qtbot.keyClick(editor, Qt.Key.Key_Tab)
    assert (user.chat_page.composer.text, popup.isVisible()) == (f"{name} ", False)
    user.qtbot.keyClicks(editor, "language=Welsh")
    drop_files(user, notes_path)
    server.queue_responses(make_text_response("Llaeth."))
    await wait_until(lambda: get_attachment_names(user))
    await user.click_widget("Send")
    await wait_until(lambda: user.replies == ["Llaeth."])
    request_text = str(server.requests[0]["messages"])
    assert "Welsh" in request_text
    assert "milk" in request_text
    assert name not in request_text


async def test_unknown_command_shows_error_and_path_is_sent_as_message(user, server):
    await user.run_turn("/No.Such thing")
    assert "There is no prompt named No.Such" in await wait_until(
        lambda: user.chat_page.error_banner.text
    )
    assert (user.chat_page.composer.text, user.chat_page.live_chat) == ("/No.Such thing", None)
    server.queue_responses(make_text_response("A file."))
    await user.run_turn("/etc/hosts is what?")
    assert user.replies == ["A file."]


async def test_escape_closes_command_popup_before_stopping_turn(user, server):
    server.queue_responses(MockResponse([make_sse_chunk({"content": "So far"}), HANG]))
    await user.send_message("Go")
    await user.wait_for_widget("Reply")
    await user.type_text("Message", "/")
    popup = await user.wait_for_widget("Prompts")
    editor = user.chat_page.composer.editor
    user.qtbot.keyClick(editor, Qt.Key.Key_Up)
    assert popup.currentIndex().row() == popup.topLevelItemCount() - 1
    user.qtbot.keyClick(editor, Qt.Key.Key_Escape)
    assert (popup.isVisible(), user.chat_page.composer.text) == (False, "/")
    assert user.chat_page.live_chat.pending_turn
    user.qtbot.keyClick(editor, Qt.Key.Key_Escape)
    assert [row.status for row in await wait_until(lambda: user.get_rows(NoticeRow))] == [
        "cancelled"
    ]


async def test_composer_keeps_message_and_shows_hint_during_turn(user, server):
    server.queue_responses(make_text_response(HANG))
    await user.send_message("First")
    await wait_until(lambda: server.requests)
    await user.send_message("Second")
    composer = user.chat_page.composer
    assert composer.text == "Second"
    assert "Wait for the reply, or stop it" in [
        label.text() for label in composer.findChildren(QLabel)
    ]
