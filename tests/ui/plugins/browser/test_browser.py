import shutil
import sys
from types import SimpleNamespace

import pytest
from PySide6.QtCore import QPoint, Qt
from PySide6.QtGui import QContextMenuEvent
from PySide6.QtWidgets import QApplication, QMenu

from hookbench.engine.prompts.editing.scaffolds import SCAFFOLDS
from hookbench.ui.widgets.banners import Banner
from tests.support.editor import CONFIG, write_function
from tests.support.server import make_text_response
from tests.support.window import find_visible_widgets, wait_until


@pytest.fixture
def trash_directory(tmp_path, monkeypatch):
    if sys.platform != "linux":
        pytest.skip("only the freedesktop.org trash can be redirected to a temporary directory")
    data = tmp_path / "data"  # Not created, as on a new user account.
    monkeypatch.setenv("XDG_DATA_HOME", str(data))
    return data / "Trash" / "files"


def list_user_functions(editor_driver):
    return [name for name in editor_driver.get_rows() if name.startswith("Mine.")]


async def test_search_filters_by_name_and_description(editor_driver, plugin):
    write_function(plugin, "Zebra", "x", '{"description": "Counts STRIPES quickly"}')
    await editor_driver.open_function()
    await editor_driver.press_shortcut("Ctrl+P")
    await editor_driver.type_keys("stripes mine")
    assert list(editor_driver.get_rows()) == ["Mine.Zebra"]
    await editor_driver.press_shortcut("Return")
    await wait_until(
        lambda: editor_driver.editor.prompt.text == "x" and editor_driver.editor.prompt.hasFocus()
    )
    await editor_driver.append_text("Search functions", "!")
    assert editor_driver.get_rows() == {}
    await editor_driver.type_text("Search functions", "")
    assert list_user_functions(editor_driver) == ["Mine.Greet", "Mine.Zebra"]


async def test_tree_and_badges_update_on_disk_changes(editor_driver, plugin):
    await editor_driver.open_function()
    assert editor_driver.get_row_status("Mine.Greet") == "No problems"
    write_function(plugin, "Bad", "{{no.such}} {{$a}} {{$b}}", "{}")
    await wait_until(lambda: editor_driver.get_row_status("Mine.Bad") == "1 error, 2 warnings")
    assert list_user_functions(editor_driver) == ["Mine.Bad", "Mine.Greet"]
    shutil.rmtree(plugin / "Bad")
    await wait_until(lambda: list_user_functions(editor_driver) == ["Mine.Greet"])
    assert editor_driver.page.browser.tree.selectedItems() == [
        editor_driver.get_rows()["Mine.Greet"]
    ]


async def test_arrow_keys_open_functions(editor_driver, plugin):
    write_function(plugin, "Next", "next")
    await editor_driver.open_function()
    await editor_driver.press_shortcut("Down")
    await wait_until(lambda: editor_driver.editor.prompt.text == "next")
    await editor_driver.press_shortcut("Return")
    await wait_until(editor_driver.editor.prompt.hasFocus)


async def test_browser_opens_and_closes_directories(editor_driver, tmp_path):
    write_function(tmp_path / "More", "One", "one")
    (tmp_path / "Empty").mkdir()
    await editor_driver.click_widget("Plugins")
    await editor_driver.click_widget("Open a folder…")
    await editor_driver.select_file(tmp_path / "Empty")
    await wait_until(lambda: editor_driver.find_widget("Close"))
    assert "No functions found" in editor_driver.find_widget("Folder problems").text
    await editor_driver.click_widget("Close")
    await editor_driver.click_menu_item("Folders", "Open a folder")
    await editor_driver.select_file(tmp_path / "More")
    await editor_driver.open_function("More.One")
    await editor_driver.click_menu_item("Folders", "More")
    await editor_driver.wait_for_widget("Open a folder…")
    assert "More.One" not in editor_driver.get_rows()
    assert editor_driver.window.app_context.settings.plugin_folders == [str(tmp_path / "Mine")]


@pytest.mark.parametrize("kind", SCAFFOLDS)
async def test_new_function_has_no_diagnostics(editor_driver, home, kind):
    await editor_driver.click_widget("Plugins")
    await editor_driver.click_widget("New function")
    await editor_driver.select_option("Kind", kind)
    await editor_driver.type_text("Function", "First")
    await editor_driver.press_shortcut("Return")
    await editor_driver.type_text("input", "hi")
    await wait_until(lambda: "[user]\nhi" in editor_driver.page.runner.preview.text)
    assert editor_driver.open_files.function_path.parent == home.prompts / "MyPlugin"
    assert [p for p in editor_driver.diagnostic_messages if "does not load Prompty" not in p] == []
    assert "MyPlugin.First" in editor_driver.get_rows()
    assert not editor_driver.find_widget("Upgrade the config")


@pytest.mark.parametrize(
    ("field", "name", "expected_error"),
    [("Function", "greet", "has Greet"), ("Function", "a b", "A-Z"), ("Plugin", "../x", "A-Z")],
)
async def test_create_dialog_rejects_invalid_name(
    editor_driver, plugin, field, name, expected_error
):
    await editor_driver.open_function()
    await editor_driver.click_widget("New function")
    await editor_driver.type_text("Function", "Fine")
    await editor_driver.type_text(field, name)
    await editor_driver.click_widget("Create")
    await wait_until(
        lambda: any(expected_error in banner.text for banner in find_visible_widgets(Banner))
    )
    await editor_driver.type_text("Plugin", "Mine")
    await editor_driver.type_text("Function", "Fine")
    await editor_driver.click_widget("Create")
    await wait_until(
        lambda: (
            editor_driver.open_files and editor_driver.open_files.function_path == plugin / "Fine"
        )
    )


async def test_rename_preserves_unsaved_edits_and_runs(editor_driver, plugin, server):
    await editor_driver.open_function()
    await editor_driver.type_text("name", "you")
    server.queue_responses(make_text_response("Hi"))
    await editor_driver.click_widget("Run")
    await wait_until(
        lambda: ("output", "allowed") in editor_driver.get_trace_steps(editor_driver.page)
    )
    conversation_id = editor_driver.page.live_chat.id
    await editor_driver.type_text("Prompt", "mine")
    editor_driver.page.browser.tree.setFocus()
    await editor_driver.press_shortcut("F2")
    await editor_driver.type_text("Function", "Welcome")
    await editor_driver.click_widget("Rename")
    await wait_until(
        lambda: editor_driver.open_files and editor_driver.open_files.name == "Welcome"
    )
    assert (list_user_functions(editor_driver), editor_driver.editor.prompt.text) == (
        ["Mine.Welcome"],
        "mine",
    )
    await editor_driver.save_function()
    assert [path.name for path in plugin.iterdir()] == ["Welcome"]
    assert (plugin / "Welcome" / "skprompt.txt").read_text() == "mine"
    await wait_until(
        lambda: editor_driver.page.live_chat and editor_driver.page.live_chat.id == conversation_id
    )


async def test_rename_updates_open_function_directory(editor_driver, tmp_path):
    directory = write_function(tmp_path / "Lone", "One", "one")
    await editor_driver.click_widget("Plugins")
    await editor_driver.click_menu_item("Folders", "Open a folder")
    await editor_driver.select_file(directory)
    await editor_driver.open_function("Lone.One")
    await editor_driver.run_function_command("Rename")
    await editor_driver.type_text("Function", "Two")
    await editor_driver.click_widget("Rename")
    await wait_until(lambda: editor_driver.open_files and editor_driver.open_files.name == "Two")
    assert editor_driver.window.app_context.settings.plugin_folders[1:] == [
        str(directory.with_name("Two"))
    ]


async def test_context_menu_duplicates_function(editor_driver, plugin):
    await editor_driver.open_function(button=Qt.MouseButton.RightButton)
    tree = editor_driver.page.browser.tree
    position = tree.visualItemRect(tree.currentItem()).center()
    menu_event = QContextMenuEvent(QContextMenuEvent.Reason.Mouse, position, QPoint())
    QApplication.sendEvent(tree.viewport(), menu_event)
    await editor_driver.click_menu_action("Duplicate")
    await editor_driver.click_widget("Duplicate")
    await wait_until(
        lambda: editor_driver.open_files and editor_driver.open_files.name == "GreetCopy"
    )
    assert (plugin / "GreetCopy" / "config.json").read_text() == CONFIG


async def test_delete_confirms_then_moves_to_trash(editor_driver, plugin, trash_directory, home):
    await editor_driver.open_function()
    await editor_driver.type_text("Prompt", "mine")
    await editor_driver.run_function_command("trash")
    await editor_driver.click_widget("Cancel")
    assert (plugin / "Greet").exists()
    editor_driver.page.browser.tree.setFocus()
    await editor_driver.press_shortcut("Del")
    await editor_driver.click_widget("Move to the trash")
    await wait_until(
        lambda: not list_user_functions(editor_driver) and not list(home.root.glob("drafts/*"))
    )
    assert (trash_directory / "Greet" / "config.json").read_text() == CONFIG
    assert list(plugin.iterdir()) == [] and not editor_driver.find_widget("Prompt")


async def test_delete_moves_single_file_and_tests_to_trash(editor_driver, plugin, trash_directory):
    (plugin / "__tests__").mkdir()
    (plugin / "__tests__" / "One.yaml").write_text("cases: []")
    (plugin / "One.yaml").write_text("template: Hi")
    await editor_driver.open_function("Mine.One")
    await editor_driver.run_function_command("trash")
    await editor_driver.click_widget("Move to the trash")
    await wait_until(
        lambda: (
            list_user_functions(editor_driver) == ["Mine.Greet"] and not editor_driver.open_files
        )
    )
    assert sorted(path.read_text() for path in trash_directory.iterdir()) == [
        "cases: []",
        "template: Hi",
    ]
    assert [path.name for path in plugin.iterdir()] == ["Greet"]


async def test_delete_fails_without_system_trash(editor_driver, plugin, monkeypatch):
    no_trash = SimpleNamespace(moveToTrash=lambda: False, errorString=lambda: "There is none")
    monkeypatch.setattr("hookbench.ui.plugins.editor.document.QFile", lambda _: no_trash)
    editor = await editor_driver.open_function()
    await editor_driver.run_function_command("trash")
    await editor_driver.click_widget("Move to the trash")
    await wait_until(lambda: "cannot be moved to the trash" in editor.disk_banner.text)
    assert (plugin / "Greet" / "skprompt.txt").exists()


async def test_bundled_function_allows_only_duplicate(editor_driver, home):
    await editor_driver.open_function("WritingPlugin.Proofread")
    await editor_driver.click_widget("Function commands")
    [menu] = await wait_until(lambda: find_visible_widgets(QMenu))
    assert [a.text() for a in menu.actions() if not a.isEnabled()] == [
        "Rename…",
        "Move to the trash…",
    ]
    await editor_driver.click_menu_action("Duplicate")
    await editor_driver.click_widget("Duplicate")
    await wait_until(
        lambda: editor_driver.open_files and editor_driver.open_files.name == "ProofreadCopy"
    )
    assert editor_driver.open_files.directory == home.prompts / "WritingPlugin" / "ProofreadCopy"


async def test_trace_opens_on_first_run_and_links_to_prompt(editor_driver, plugin, server):
    write_function(plugin, "Other", "other")
    await editor_driver.open_function("Mine.Other")
    assert not editor_driver.page.trace.isVisible()
    server.queue_responses(make_text_response("Hi"))
    await editor_driver.click_widget("Run")
    await wait_until(
        lambda: ("output", "allowed") in editor_driver.get_trace_steps(editor_driver.page)
    )
    assert editor_driver.page.trace.isVisible()
    await editor_driver.click_widget("Show the trace")
    await editor_driver.open_function()
    await editor_driver.open_function("Mine.Other")
    await wait_until(lambda: editor_driver.page.live_chat)
    assert not editor_driver.page.trace.isVisible()
    await editor_driver.press_shortcut("Ctrl+J")
    assert (
        editor_driver.page.trace.isVisible()
        and editor_driver.find_widget("Show the trace").isChecked()
    )
    await editor_driver.type_text("Search functions", "other")
    editor_driver.window.app_context.prompt_requested.emit("Mine.Greet")
    await wait_until(lambda: editor_driver.open_files and editor_driver.open_files.name == "Greet")
    assert editor_driver.page.browser.tree.currentItem() is editor_driver.get_rows()["Mine.Greet"]


async def test_deleting_user_copy_restores_bundled_function(editor_driver, trash_directory):
    await editor_driver.open_function("WritingPlugin.Proofread")
    await editor_driver.append_text("Prompt", "!")
    await editor_driver.save_function()
    await wait_until(
        lambda: (
            "Bundled" not in (editor_driver.get_row_status("WritingPlugin.Proofread") or "Bundled")
        )
    )
    await editor_driver.run_function_command("trash")
    await editor_driver.click_widget("Move to the trash")
    await wait_until(lambda: "Bundled" in editor_driver.get_row_status("WritingPlugin.Proofread"))
    assert not editor_driver.find_widget("Folder problems")
    assert not (await editor_driver.open_function("WritingPlugin.Proofread")).prompt.text.endswith(
        "!"
    )


@pytest.mark.parametrize("command", ["Rename", "Duplicate"])
async def test_typing_replaces_suggested_name(editor_driver, command):
    await editor_driver.open_function()
    await editor_driver.run_function_command(command)
    await editor_driver.wait_for_widget("Function")
    await editor_driver.type_keys("Wave\n")
    await wait_until(lambda: "Mine.Wave" in editor_driver.get_rows())
