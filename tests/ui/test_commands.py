import re
from collections import Counter
from pathlib import Path

import pytest
from PySide6.QtCore import Qt
from PySide6.QtGui import QKeySequence, QShortcut
from PySide6.QtWidgets import QApplication, QLabel, QPushButton

from tests.support.server import HANG, make_text_response
from tests.support.window import find_visible_widgets, wait_until

MANUAL = Path(__file__).parents[2] / "docs" / "window.md"


def list_commands(user):
    return [command for menu in user.window.command_bar.commands.values() for command in menu]


async def press_shortcut(user, keys):
    user.window.activateWindow()
    await wait_until(user.window.isActiveWindow)
    user.qtbot.keySequence(QApplication.focusWidget() or user.window, QKeySequence(keys))


async def run_palette_command(user, query):
    await user.click_widget("Command palette")
    await user.type_text("Find a command", query)
    user.qtbot.keyClick(await user.wait_for_widget("Find a command"), Qt.Key.Key_Return)


async def test_manual_lists_every_shortcut(user):
    section = MANUAL.read_text("utf-8").partition("## Commands")[2].partition("\n## ")[0]
    rows = re.findall(r"^\| `(.+?)` \| (.+?) \|$", section, re.MULTILINE)
    assert rows == [(c.shortcut, c.name.rstrip("…")) for c in list_commands(user) if c.shortcut]


@pytest.mark.parametrize("view", ["Chats", "Plugins", "Policy"])
async def test_command_names_and_shortcuts_are_unique(user, view):
    await user.click_widget(view)
    shortcut_commands = [command for command in list_commands(user) if command.shortcut]
    assert all(
        QKeySequence(command.shortcut).toString() == command.shortcut
        for command in shortcut_commands
    )
    assert max(Counter(command.shortcut for command in shortcut_commands).values()) == 1
    assert max(Counter(command.name for command in list_commands(user)).values()) == 1
    pane_shortcuts = {
        shortcut.key().toString() for shortcut in user.window.current_page.findChildren(QShortcut)
    }
    assert [
        c.name
        for c in shortcut_commands
        if not c.is_local and c.shortcut in pane_shortcuts and c.is_enabled()
    ] == []


async def test_shortcuts_work_from_composer_only_when_enabled(user, server):
    await press_shortcut(user, "F2")
    assert not user.find_widget("Title")
    server.queue_responses(make_text_response("Well", HANG))
    await user.send_message("Plums")
    await wait_until(lambda: server.requests and user.chat_page.sidebar.current_chat)
    await press_shortcut(user, "Esc")
    await user.wait_until_idle()
    await press_shortcut(user, "Ctrl+N")
    await wait_until(lambda: user.chat_page.live_chat is None)
    await press_shortcut(user, "Ctrl+PgDown")
    await wait_until(lambda: user.chat_page.live_chat)
    await press_shortcut(user, "F2")
    assert (await user.wait_for_widget("Title")).text() == "Plums"


async def test_shortcuts_regenerate_and_copy_last_reply(user, server):
    server.queue_responses(make_text_response("One."), make_text_response("Two."))
    await user.run_turn("Hi")
    await wait_until(lambda: user.replies and user.chat_page.sidebar.current_chat)
    await press_shortcut(user, "Ctrl+R")
    await wait_until(lambda: user.replies == ["Two."])
    await press_shortcut(user, "Ctrl+Shift+C")
    assert QApplication.clipboard().text() == "Two."


async def test_menu_reflects_enabled_and_checked_state(user):
    async def get_action_states():
        menu = user.window.command_bar.actions()[3].menu()
        menu.popup(user.window.pos())
        menu.hide()
        return {a.text(): (a.isEnabled(), a.isChecked()) for a in menu.actions()}

    assert (await get_action_states())["Show the trace"] == (True, True)
    await press_shortcut(user, "Ctrl+3")
    assert (await get_action_states())["Show the trace"] == (False, False)
    assert (await get_action_states())["Policy"] == (True, True)


async def test_palette_lists_and_runs_enabled_commands(user):
    await press_shortcut(user, "Ctrl+K")
    await user.type_text("Find a command", "delete chat")
    assert not user.find_widget("Commands found")
    await user.type_text("Find a command", "theme")
    for key in (Qt.Key.Key_Down, Qt.Key.Key_Return):
        user.qtbot.keyClick(await user.wait_for_widget("Find a command"), key)
    await wait_until(lambda: user.window.app_context.settings.theme == "light")
    assert not user.find_widget("Find a command")


@pytest.mark.parametrize(
    ("query", "expected"),
    [("shortcuts", "Command palette"), ("about", "MIT"), ("settings gen", "Data folder")],
)
async def test_palette_opens_dialogs(user, query, expected):
    await run_palette_command(user, query)
    await wait_until(lambda: expected in [label.text() for label in find_visible_widgets(QLabel)])
    await user.click_widget("Close")


async def test_exported_trace_is_imported_as_labeled_chat(user, server, tmp_path):
    server.queue_responses(make_text_response("In autumn."))
    await user.run_turn("Plums?")
    await press_shortcut(user, "Ctrl+J")
    await press_shortcut(user, "Ctrl+E")
    await user.select_file(path := tmp_path / "plums.jsonl")
    await wait_until(path.exists)
    assert user.chat_page.trace.isVisible()
    await user.click_widget("Policy")
    await run_palette_command(user, "import")
    await user.select_file(path)
    sidebar = user.chat_page.sidebar
    await wait_until(lambda: sidebar.current_chat.is_imported)
    accessible_text = sidebar.view.currentIndex().data(Qt.ItemDataRole.AccessibleTextRole)
    assert (user.window.current_view, accessible_text) == ("chats", "Plums?\nImported trace")
    hits = await user.window.app_context.bridge.run_in_engine(
        lambda workbench: workbench.journal.search_messages("autumn")
    )
    assert len({hit.conversation for hit in hits}) == 2


async def test_requested_prompt_opens_in_plugins_view(user):
    await user.click_widget("Plugins")
    await user.click_widget("Chats")
    user.window.app_context.prompt_requested.emit("WritingPlugin.Translate")
    assert user.window.current_view == "plugins"
    await user.wait_for_widget("language")


async def test_prompt_commands_control_editor(user):
    await run_palette_command(user, "go to a function")
    assert user.window.current_view == "plugins"
    user.window.app_context.prompt_requested.emit("WritingPlugin.Translate")
    await user.wait_for_widget("language")
    page = user.window.current_page
    bound = {shortcut.key().toString() for shortcut in page.findChildren(QShortcut)}
    assert {c.shortcut for c in list_commands(user) if c.is_local and c.shortcut} <= bound
    await run_palette_command(user, "find in the prompt")
    assert page.editor.find_bar.isVisible()


async def test_top_bar_fits_1024_pixels_with_all_buttons_visible(user):
    user.window.resize(1024, 700)
    await wait_until(lambda: user.chat_page.width() == 1024)
    for control in user.window.findChildren(QPushButton):
        if control.text() in ("Approval waiting", "Evaluate only"):
            control.show()
    await user.wait_for_widget("Approval waiting")
    assert user.window.minimumSizeHint().width() <= 1024


async def test_layout_and_last_chat_are_restored(launch_window, default_settings, server):
    server.queue_responses(make_text_response("Hello."))
    async with launch_window() as user:
        await user.run_turn("Hi")
        await user.type_text("Message", "Unsent")
        user.chat_page.panes.splitter.moveSplitter(250, 1)
        await press_shortcut(user, "Ctrl+J")
        await wait_until(lambda: user.window.minimumWidth() < 780)
        user.window.resize(780, 560)
        await wait_until(lambda: user.chat_page.panes.splitter.width() == 780)
        before = (
            user.chat_page.live_chat.id,
            user.chat_page.panes.splitter.sizes(),
            user.window.size(),
        )
    async with launch_window() as user:
        assert (
            user.chat_page.live_chat.id,
            user.chat_page.panes.splitter.sizes(),
            user.window.size(),
        ) == before
        assert (user.chat_page.composer.text, user.chat_page.trace.isVisible()) == ("Unsent", False)
        await press_shortcut(user, "Ctrl+B")
        assert not user.find_widget("Search chats")
        await press_shortcut(user, "Ctrl+Shift+F")
        assert (await user.wait_for_widget("Search chats")).hasFocus()
