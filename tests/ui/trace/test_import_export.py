import pytest
from PySide6.QtCore import QPoint, Qt
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QMenu

from hookbench.engine.traces.exports.verify import verify_trace
from tests.support.server import make_text_response
from tests.support.window import find_visible_widgets, wait_until


@pytest.fixture
async def two_turn_user(user, server):
    server.queue_responses(make_text_response("One."), make_text_response("Two."))
    await user.run_turn("First")
    await user.run_turn("Second")
    return user


async def wait_for_status(user):
    return await wait_until(lambda: user.chat_page.trace.status_banner.text)


@pytest.mark.parametrize(
    ("menu_text", "expected_prefix"),
    [
        ("HTML report", "<!"),
        ("Records only", '{"interception_point"'),
        ("spans", '{"resourceSpans"'),
    ],
)
async def test_export_menu_writes_each_format(two_turn_user, tmp_path, menu_text, expected_prefix):
    await two_turn_user.click_menu_item("Export", menu_text)
    await two_turn_user.select_file(path := tmp_path / "out")
    assert await wait_for_status(two_turn_user) == f"Exported to {path}"
    assert path.read_text().startswith(expected_prefix)


async def test_context_menu_exports_single_turn(two_turn_user, tmp_path):
    await two_turn_user.click_item("Trace", "Turn 2")
    two_turn_user.chat_page.trace.view.customContextMenuRequested.emit(QPoint(5, 5))
    [menu] = await wait_until(lambda: find_visible_widgets(QMenu))
    formats = menu.actions()[-1].menu()
    formats.popup(menu.pos())
    position = formats.actionGeometry(formats.actions()[0]).center()
    QTest.mouseClick(formats, Qt.MouseButton.LeftButton, pos=position)
    menu.close()
    await two_turn_user.select_file(path := tmp_path / "turn.jsonl")
    await wait_for_status(two_turn_user)
    assert verify_trace(path).turn == 2


async def test_import_accepts_signed_trace_and_rejects_tampered_trace(two_turn_user, tmp_path):
    await two_turn_user.click_menu_item("Export", "Signed JSONL")
    await two_turn_user.select_file(path := tmp_path / "trace.jsonl")
    await wait_for_status(two_turn_user)
    tampered_path = tmp_path / "tampered.jsonl"
    tampered_path.write_text(path.read_text().replace("Two.", "Six."))
    status = two_turn_user.chat_page.trace.status_banner
    await two_turn_user.click_menu_item("Export", "Import")
    await two_turn_user.select_file(tampered_path)
    await wait_until(
        lambda: "tampered.jsonl" in status.text and status.text.startswith("Not imported: ")
    )
    await two_turn_user.click_menu_item("Export", "Import")
    await two_turn_user.select_file(path)
    await wait_until(lambda: status.text.endswith("signed by this installation."))
    stored = await two_turn_user.window.app_context.conversations.list_chats()
    assert sorted(conversation.is_imported for conversation in stored) == [False, True]
