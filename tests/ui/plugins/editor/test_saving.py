import asyncio
import shutil
import sys
from pathlib import Path
from subprocess import Popen

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hookbench.engine.home import PROMPT_LIBRARY
from hookbench.engine.prompts.editing.line_endings import normalize_newlines
from hookbench.ui.plugins.editor.source_view import SourceView, replace_text
from tests.support.editor import CONFIG, EditorDriver, write_function
from tests.support.window import wait_until

SPECIAL_CHARACTER_TEXT = st.text("a \t\r\n\0\x0c\x85\xa0\u2028\u2029\ufdd0\ufdd1\ufffc🙂🙃")
ENDLESS_TYPING_SCRIPT = """
import asyncio, qasync
from PySide6.QtWidgets import QApplication
from hookbench.engine.home import Home
from hookbench.ui.app import open_window
from hookbench.ui.widgets.theme import Theme
from tests.support.editor import EditorDriver
from tests.support.window import WindowDriver
from PySide6.QtTest import QTest

async def main():
    async with open_window(Home.default(), Theme(app)) as window:
        editor_driver = EditorDriver(WindowDriver(window, QTest))
        await editor_driver.open_function()
        await editor_driver.append_text("Prompt", "Not saved")
        while True:
            await editor_driver.type_keys(".")
            await asyncio.sleep(0.02)

app = QApplication([])
asyncio.Runner(loop_factory=lambda: qasync.QEventLoop(app)).run(main())
"""


@pytest.fixture
def prompt_path(plugin):
    return plugin / "Greet" / "skprompt.txt"


def test_source_view_round_trips_any_text(qapp):
    view = SourceView("Prompt")

    @given(st.sampled_from(["", "\ufeff"]), SPECIAL_CHARACTER_TEXT, SPECIAL_CHARACTER_TEXT)
    def check_round_trip(bom, first, second):
        view.set_text(normalize_newlines(bom + first))
        assert view.text == normalize_newlines(bom + first)
        replace_text(view, normalize_newlines(second))
        assert view.text == normalize_newlines(second)

    check_round_trip()


async def test_save_preserves_encoding_and_writes_no_other_file(editor_driver, plugin):
    directory = write_function(plugin, "Odd", b"\xef\xbb\xbfone\xc2\xa0\ntwo\r\n")
    await editor_driver.open_function("Mine.Odd")
    await editor_driver.append_text("Prompt", "three\n")
    assert editor_driver.get_row_status("Mine.Odd").startswith("Unsaved edits")
    await editor_driver.press_shortcut("Ctrl+S")
    await wait_until(lambda: not editor_driver.find_widget("Save"))
    [file] = directory.iterdir()
    assert file.read_bytes() == b"\xef\xbb\xbfone\xc2\xa0\ntwo\r\nthree\r\n"
    assert not editor_driver.get_row_status("Mine.Odd").startswith("Unsaved edits")


async def test_save_preserves_concurrent_typing(editor_driver, prompt_path):
    editor = await editor_driver.open_function()
    await editor_driver.type_text("Prompt", "first")
    save_task = asyncio.ensure_future(editor_driver.page.document.save_files())
    await asyncio.sleep(0)
    editor_driver.qtbot.keyClicks(editor.prompt, " second")
    await save_task
    assert editor.prompt.text == "first second"
    await editor_driver.save_function()
    assert prompt_path.read_text() == "first second"


async def test_failed_save_reports_error_and_preserves_edits(editor_driver, prompt_path):
    editor = await editor_driver.open_function()
    await editor_driver.type_text("Prompt", "mine")
    shutil.rmtree(prompt_path.parent)
    prompt_path.parent.write_text("in the way")
    await editor_driver.click_widget("Save")
    await wait_until(lambda: "cannot be written" in editor.disk_banner.text)
    prompt_path.parent.unlink()
    await editor_driver.save_function()
    assert (prompt_path.read_text(), editor.prompt.text) == ("mine", "mine")
    await wait_until(lambda: not editor.disk_banner.text)


async def test_external_prompt_change_merges_with_config_edits(editor_driver, prompt_path):
    editor = await editor_driver.open_function()
    await editor_driver.show_config()
    await editor_driver.type_text("Description", "Mine")
    prompt_path.write_text("theirs")
    await wait_until(lambda: editor_driver.page.runner.preview.text == "[user]\ntheirs")
    assert (editor.prompt.text, editor.disk_banner.text) == ("theirs", "")
    assert editor.config.text == CONFIG.replace("Greets", "Mine")


@pytest.mark.parametrize(
    ("button_name", "expected_text"), [("Save mine", "mine"), ("Use theirs", "theirs")]
)
async def test_save_conflict_opens_diff_dialog(
    editor_driver, prompt_path, button_name, expected_text
):
    editor = await editor_driver.open_function()
    await editor_driver.type_text("Prompt", "mine")
    prompt_path.write_text("theirs")
    await editor_driver.click_widget("Save")
    assert (await editor_driver.wait_for_widget("Changes")).text.endswith("-theirs\n+mine")
    await editor_driver.click_widget("Cancel")
    assert (prompt_path.read_text(), editor.prompt.text) == ("theirs", "mine")
    await editor_driver.click_widget("Compare…")
    await editor_driver.click_widget(button_name)
    await wait_until(
        lambda: (
            not editor_driver.find_widget("Changes")
            and not editor_driver.page.document.buffer.is_modified
        )
    )
    assert (prompt_path.read_text(), editor.prompt.text, editor.disk_banner.text) == (
        expected_text,
        expected_text,
        "",
    )


async def test_save_does_not_overwrite_unreviewed_version(editor_driver, prompt_path):
    await editor_driver.open_function()
    await editor_driver.type_text("Prompt", "mine")
    prompt_path.write_text("theirs")
    await editor_driver.click_widget("Compare…")
    await editor_driver.wait_for_widget("Changes")
    prompt_path.write_text("newer")
    await editor_driver.click_widget("Save mine")
    await wait_until(
        lambda: (changes := editor_driver.find_widget("Changes")) and "-newer" in changes.text
    )
    assert prompt_path.read_text() == "newer"
    await editor_driver.click_widget("Cancel")


async def test_editor_restores_externally_deleted_function(editor_driver, prompt_path):
    editor = await editor_driver.open_function()
    shutil.rmtree(prompt_path.parent)
    await editor_driver.click_widget("Restore files")
    await wait_until(lambda: not editor.disk_banner.text)
    assert prompt_path.read_text() == "Hello, {{$name}}.\n"
    assert prompt_path.with_name("config.json").read_text() == CONFIG


async def test_save_skips_unreadable_file(editor_driver, prompt_path):
    prompt_path.write_bytes(b"caf\xe9")
    editor = await editor_driver.open_function()
    assert "skprompt.txt is not UTF-8" in editor.disk_banner.text
    await editor_driver.append_text("Prompt", "x")
    await editor_driver.show_config()
    await editor_driver.type_text("Description", "Mine")
    await editor_driver.save_function()
    assert prompt_path.read_bytes() == b"caf\xe9"
    prompt_path.write_bytes("café".encode())
    await wait_until(lambda: editor.prompt.text == "café")
    assert not editor.prompt.isReadOnly() and not editor.disk_banner.text


async def test_unsaved_edits_persist_across_function_switch(editor_driver, plugin, prompt_path):
    write_function(plugin, "Other", "other")
    editor = await editor_driver.open_function()
    await editor_driver.type_text("Prompt", "mine")
    await editor_driver.open_function("Mine.Other")
    assert editor.prompt.text == "other" and not editor_driver.find_widget("Save")
    await editor_driver.open_function()
    assert (editor.prompt.text, prompt_path.read_text()) == ("mine", "Hello, {{$name}}.\n")


async def test_draft_survives_process_kill(launch_window, default_settings, plugin, home):
    def has_draft():
        return any(b"Not saved..." in path.read_bytes() for path in home.root.glob("drafts/*.json"))

    checkout = Path(__file__).parents[4]
    app = await asyncio.to_thread(
        Popen, [sys.executable, "-c", ENDLESS_TYPING_SCRIPT], cwd=checkout
    )
    try:
        await wait_until(lambda: has_draft() or app.poll())
    finally:
        app.kill()
        app.wait()
    async with launch_window() as user:
        await user.click_widget("Plugins")
        editor_driver = EditorDriver(user)
        await wait_until(lambda: editor_driver.open_files)
        assert editor_driver.editor.prompt.text.startswith("Hello, {{$name}}.\nNot saved...")
        await user.click_widget("Revert")
        assert editor_driver.editor.prompt.text == "Hello, {{$name}}.\n"
    assert not has_draft()


@pytest.mark.parametrize("button", ["Compare…", "Restore files"])
async def test_editor_detects_disk_changes_between_launches(
    launch_window, plugin, prompt_path, button
):
    async with launch_window() as user:
        await EditorDriver(user).open_function()
        await user.type_text("Prompt", "mine")
    prompt_path.write_text("theirs") if button == "Compare…" else shutil.rmtree(prompt_path.parent)
    async with launch_window() as user:
        editor = await EditorDriver(user).open_function()
        assert editor.prompt.text == "mine" and user.find_widget(button)


async def test_saving_bundled_function_creates_copy(editor_driver, home):
    bundled = PROMPT_LIBRARY / "WritingPlugin" / "Proofread"
    before = {path.name: path.read_bytes() for path in bundled.iterdir()}
    await editor_driver.open_function("WritingPlugin.Proofread")
    await editor_driver.type_text("Prompt", "Fix {{$input}}")
    assert editor_driver.find_widget("Save").text() == "Save a copy"
    await editor_driver.save_function()
    copy = home.prompts / "WritingPlugin" / "Proofread"
    assert {p.name: p.read_bytes() for p in copy.iterdir()} == before | {
        "skprompt.txt": b"Fix {{$input}}"
    }
    assert {path.name: path.read_bytes() for path in bundled.iterdir()} == before
    tree = editor_driver.page.browser.tree
    await wait_until(
        lambda: (rows := tree.selectedItems()) and rows[0].entry.files.function_path == copy
    )
    assert bundled not in editor_driver.page.browser.functions


async def test_save_as_plain_utf8_removes_bom(editor_driver, plugin, prompt_path):
    write_function(plugin, "Greet", "\ufeff{{$name}}\r\n".encode("utf-16-le"))
    await editor_driver.open_function()
    assert "byte order mark" in editor_driver.diagnostic_messages[0]
    await editor_driver.run_function_command("plain UTF-8")
    await wait_until(
        lambda: (
            editor_driver.get_row_status("Mine.Greet") == "No problems"
            and not editor_driver.diagnostic_messages
        )
    )
    assert prompt_path.read_bytes() == b"{{$name}}\r\n"
