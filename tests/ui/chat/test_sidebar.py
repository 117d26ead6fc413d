import asyncio
from contextlib import closing
from datetime import datetime

import pytest
from PySide6.QtCore import QPoint, Qt
from PySide6.QtWidgets import QApplication, QMenu

from hookbench.engine.journal import chat_list
from hookbench.engine.journal.store import Journal
from hookbench.ui.chat.sidebar.chat_list import group_chats_by_date
from hookbench.ui.chat.transcript.rows import PromptRow
from tests.support.history import fill_conversation
from tests.support.server import HANG, make_text_response
from tests.support.window import find_visible_widgets, wait_until


def get_row_texts(user):
    model = user.chat_page.sidebar.view.model()
    return [model.index(row).data() for row in range(model.rowCount())]


async def wait_for_rows(user, *rows):
    await wait_until(lambda: get_row_texts(user) == list(rows))


async def create_chats(user, server, *texts):
    for text in texts:
        if user.chat_page.live_chat:
            await user.click_widget("New chat")
            await wait_until(lambda: user.chat_page.live_chat is None)
        server.queue_responses(make_text_response(f"All about {text[::-1]}."))
        await user.run_turn(text)
    await wait_for_rows(user, "Today", *texts[::-1])


async def click_row_menu_item(user, item_text):
    """Click the selected row's menu button, then the item that starts with `item_text`."""
    view = user.chat_page.sidebar.view
    row = view.visualRect(view.currentIndex())
    menu_position = QPoint(row.right() - 16, row.center().y())
    user.qtbot.mouseClick(view.viewport(), Qt.MouseButton.LeftButton, pos=menu_position)
    (menu,) = await wait_until(lambda: find_visible_widgets(QMenu))
    (action,) = (action for action in menu.actions() if action.text().startswith(item_text))
    position = menu.actionGeometry(action).center()
    user.qtbot.mouseClick(menu, Qt.MouseButton.LeftButton, pos=position)
    user.window.activateWindow()  # On the offscreen platform, a popup does not return focus.
    await wait_until(lambda: menu not in QApplication.allWidgets() and user.window.isActiveWindow())


def read_stored_titles(home):
    with closing(Journal(home.journal)) as journal, journal.database.begin_read() as db:
        return [title for (title,) in db.execute("SELECT title FROM conversations")]


def test_list_groups_chats_by_calendar_day():
    def make_chat(day, hour, pinned=False):
        return chat_list.ChatListItem(
            "", f"{day}/{hour}", make_datetime(day, hour).timestamp(), pinned, False
        )

    def make_datetime(day, hour):
        return datetime(2030, 3, day, hour).astimezone()

    chats = [
        make_chat(1, 5, True),
        make_chat(31, 9),
        make_chat(31, 0),
        make_chat(30, 23),
        make_chat(24, 0),
        make_chat(23, 23),
    ]
    items = group_chats_by_date(chats, make_datetime(31, 1))
    assert [item if isinstance(item, str) else item.title for item in items] == [
        *("Pinned", "1/5", "Today", "31/9", "31/0", "Yesterday", "30/23"),
        *("Previous 7 days", "24/0", "Previous 30 days", "23/23"),
    ]
    assert group_chats_by_date(chats[-1:], make_datetime(31, 1).replace(year=2031)) == [
        "Earlier",
        chats[-1],
    ]


async def test_sidebar_renames_and_pins_chat(user, server):
    await create_chats(user, server, "Plums", "Pears")
    await user.click_item("Chats list", "Plums")
    await wait_until(user.window.isActiveWindow)
    user.qtbot.keyClick(user.chat_page.sidebar.view, Qt.Key.Key_F2)
    await user.type_text("Title", "<b>Stone</b> fruit")
    user.qtbot.keyClick(await user.wait_for_widget("Title"), Qt.Key.Key_Return)
    await wait_for_rows(user, "Today", "Pears", "<b>Stone</b> fruit")
    await click_row_menu_item(user, "Pin")
    await wait_for_rows(user, "Pinned", "<b>Stone</b> fruit", "Today", "Pears")
    assert user.chat_page.sidebar.view.currentIndex().row() == 1
    await click_row_menu_item(user, "Unpin")
    await wait_for_rows(user, "Today", "Pears", "<b>Stone</b> fruit")


async def test_search_matches_titles_and_messages(user, server):
    await create_chats(user, server, "Plums", "Pears")
    conversation_id = user.chat_page.sidebar.view.model().items[2].id
    await user.type_text("Search chats", "plu")
    await wait_for_rows(user, "Titles", "Plums", "Messages", "Plums")
    await user.type_text("Search chats", '"nothing')
    await wait_for_rows(user)
    await user.type_text("Search chats", "smulp")
    user.qtbot.keyClick(user.chat_page.sidebar.search_input, Qt.Key.Key_Return)
    await wait_until(lambda: user.chat_page.live_chat.id == conversation_id)
    accessible_text = user.chat_page.sidebar.view.currentIndex().data(
        Qt.ItemDataRole.AccessibleTextRole
    )
    assert accessible_text == "Plums\nAll about smulP."
    user.qtbot.keyClick(user.chat_page.sidebar.search_input, Qt.Key.Key_Escape)
    await wait_for_rows(user, "Today", "Pears", "Plums")


async def test_search_result_opens_old_message_in_long_chat(launch_window, home):
    fill_conversation(home, 120, calls=0)
    async with launch_window() as user:
        await user.type_text("Search chats", "question 17")
        await wait_for_rows(user, "Messages", "Question 0 of 120")
        await user.click_item("Chats list", "Question")
        await wait_until(lambda: "Question 17" in [row.text for row in user.get_rows(PromptRow)])


async def test_undo_restores_last_deleted_chat_until_timeout(user, server, home):
    await create_chats(user, server, "Plums", "Pears")
    await user.type_text("Message", "A draft")
    await click_row_menu_item(user, "Delete")
    await wait_for_rows(user, "Today", "Plums")
    await user.click_item("Chats list", "Plums")
    user.qtbot.keyClick(user.chat_page.sidebar.view, Qt.Key.Key_Delete)
    await wait_for_rows(user)
    await user.click_widget("Undo")
    await wait_for_rows(user, "Today", "Plums")
    await wait_until(lambda: user.replies == ["All about smulP."])
    user.chat_page.sidebar.undo_bar.purge_timer.start(0)
    await wait_until(lambda: read_stored_titles(home) == ["Plums"])
    await wait_until(lambda: b"A draft" not in (home.root / "window.ini").read_bytes())
    assert not user.find_widget("Undo")


async def test_delete_cancels_turn_and_quit_purges_chat(
    launch_window, default_settings, server, home
):
    server.queue_responses(make_text_response("Well", HANG))
    async with launch_window() as user:
        await user.send_message("Plums")
        await wait_for_rows(user, "Today", "Plums")
        await wait_until(lambda: server.requests)
        await click_row_menu_item(user, "Delete")
        await user.wait_for_widget("Undo")
        await wait_until(server.client_disconnected.is_set)
        assert read_stored_titles(home) == ["Plums"]
    assert read_stored_titles(home) == []


async def test_startup_purges_chat_deleted_before_crash(launch_window, home):
    conversation_id = fill_conversation(home, 1)
    with closing(Journal(home.journal)) as journal:
        chat_list.discard_chat(journal, conversation_id)
    async with launch_window() as user:
        assert get_row_texts(user) == []
        await wait_until(lambda: read_stored_titles(home) == [])


async def test_sidebar_exports_chat_as_markdown(user, server, tmp_path):
    await create_chats(user, server, "Plums")
    await click_row_menu_item(user, "Export")
    await user.select_file(path := tmp_path / "plums.md")
    await wait_until(path.exists)
    assert path.read_text().endswith("## User\n\nPlums\n\n## Assistant\n\nAll about smulP.\n")


async def test_list_keeps_scroll_position_on_reload(launch_window, home):
    home.create()
    with closing(Journal(home.journal)) as journal:
        chats = [journal.create_conversation({}) for _ in range(200)]
    async with launch_window() as user:
        sidebar = user.chat_page.sidebar
        user.chat_page.open_chat(chats[-1])
        await wait_until(lambda: user.chat_page.live_chat)
        scroll_bar = sidebar.view.verticalScrollBar()
        scroll_bar.setValue(scroll_value := await wait_until(scroll_bar.maximum) // 2)
        sidebar.toggle_pin()
        await wait_until(lambda: get_row_texts(user)[0] == "Pinned")
        sidebar.view.doItemsLayout()
        assert scroll_bar.value() == scroll_value


@pytest.fixture
async def titles_enabled(user):
    await user.window.app_context.update_settings(lambda _: {"titles": True})


async def test_title_is_generated_after_first_turn(user, server, titles_enabled):
    server.queue_responses(make_text_response("In autumn."), make_text_response("Plum season"))
    await user.run_turn("When are plums ripe?")
    await wait_for_rows(user, "Today", "Plum season")
    assert user.replies == ["In autumn."]


async def test_turn_in_other_chat_preempts_title_generation(user, server, titles_enabled):
    server.queue_responses(
        make_text_response("In autumn."),
        make_text_response(HANG),
        make_text_response("Soon."),
        *[make_text_response("Ripe fruit")] * 2,
    )
    await user.run_turn("When are plums ripe?")
    await wait_until(lambda: len(server.requests) == 2)
    await user.click_widget("New chat")
    await wait_until(lambda: user.chat_page.live_chat is None)
    await user.run_turn("When are pears ripe?")
    await wait_until(server.client_disconnected.is_set)
    await wait_for_rows(user, "Today", "Ripe fruit", "Ripe fruit")


async def test_undo_during_deletion_restores_that_chat(user, server):
    await create_chats(user, server, "Plums", "Pears")
    sidebar = user.chat_page.sidebar
    sidebar.delete_chat()
    await user.wait_for_widget("Undo")
    await wait_for_rows(user, "Today", "Plums")
    await user.click_item("Chats list", "Plums")
    sidebar.delete_chat()
    await asyncio.sleep(0)  # Starts the deletion task, which then waits for the engine.
    sidebar.undo_bar.undo_delete()
    await wait_until(lambda: user.replies == ["All about smulP."])
    await wait_for_rows(user, "Today", "Plums")
