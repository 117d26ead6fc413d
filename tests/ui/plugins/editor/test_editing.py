import json

import pytest
from PySide6.QtCore import QPoint, Qt
from PySide6.QtGui import QHelpEvent
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication, QToolTip

from hookbench.ui.widgets.theme import COLORS
from tests.support.editor import CONFIG, write_function
from tests.support.server import make_text_response
from tests.support.window import wait_until


def get_highlighted_texts(view, line, color_role):
    block = view.document().findBlockByNumber(line - 1)
    utf16_bytes = block.text().encode("utf-16-le")
    return [
        utf16_bytes[2 * span.start : 2 * (span.start + span.length)].decode("utf-16-le")
        for span in block.layout().formats()
        if COLORS[color_role]
        in (span.format.foreground().color(), span.format.background().color())
    ]


def get_underlined_texts(view):
    return [selection.cursor.selectedText() for selection in view.extraSelections()]


def get_completions(editor_driver):
    popup = editor_driver.find_widget("Completions")
    return (
        [popup.model().index(n, 0).data() for n in range(popup.model().rowCount())] if popup else []
    )


async def test_editor_highlights_template_while_typing(editor_driver):
    editor = await editor_driver.open_function()
    await editor_driver.type_text("Prompt", "<message role=\"user\">{{text.trim $name}} {{'x'}}")
    assert get_highlighted_texts(editor.prompt, 1, "accent") == ["$name"]
    assert get_highlighted_texts(editor.prompt, 1, "warn") == ["text.trim"]
    assert get_highlighted_texts(editor.prompt, 1, "good") == ['<message role="user">', "'x'"]


async def test_editor_highlights_lines_when_scrolled_into_view(editor_driver, plugin):
    write_function(plugin, "Greet", "🙂 {{$name}}\n" * 500)
    editor = await editor_driver.open_function()
    assert get_highlighted_texts(editor.prompt, 500, "accent") == []
    await editor_driver.append_text("Prompt", "")
    await wait_until(lambda: get_highlighted_texts(editor.prompt, 500, "accent") == ["$name"])
    assert not editor_driver.find_widget("Save") and not editor_driver.find_widget("Undo")


@pytest.mark.parametrize(
    ("template_format", "typed", "expected_text"),
    [
        ("semantic-kernel", "{{$n", "{{$name}}"),
        ("semantic-kernel", "{{ $n", "{{ $name }}"),
        ("semantic-kernel", "{{upperc", "{{text.uppercase"),
        ("semantic-kernel", "{{text.trim $", "{{text.trim $name"),
        ("semantic-kernel", "{{mine.gr", "{{Mine.Greet"),
        ("handlebars", "{{text-up", "{{text-uppercase"),
        ("jinja2", "{{ text_up", "{{ text_uppercase"),
        ("liquid", "{% if na", "{% if name"),
    ],
)
async def test_completion_uses_template_format_syntax(
    editor_driver, plugin, template_format, typed, expected_text
):
    write_function(
        plugin, "Greet", "", json.dumps(json.loads(CONFIG) | {"template_format": template_format})
    )
    editor = await editor_driver.open_function()
    await editor_driver.append_text("Prompt", typed)
    await editor_driver.press_shortcut("Tab")
    assert (editor.prompt.text, get_completions(editor_driver)) == (expected_text, [])


async def test_completion_does_not_duplicate_closing_braces(editor_driver, plugin):
    write_function(plugin, "Greet", "}}")
    editor = await editor_driver.open_function()
    editor.prompt.setFocus()
    await editor_driver.type_keys("{{$n")
    await editor_driver.press_shortcut("Tab")
    assert editor.prompt.text == "{{$name}}"


async def test_completion_opens_only_inside_blocks_and_closes_on_escape(editor_driver):
    editor = await editor_driver.open_function()
    await editor_driver.type_text("Prompt", "{{$name}} text {{text.trim 'te")
    assert get_completions(editor_driver) == []
    await editor_driver.type_keys("'}}\n{{")
    assert get_completions(editor_driver)[0] == "$name"
    await editor_driver.press_shortcut("Esc")
    assert get_completions(editor_driver) == []
    await editor_driver.press_shortcut("Ctrl+Space")
    second = get_completions(editor_driver)[1]
    await editor_driver.press_shortcut("Down")
    await editor_driver.press_shortcut("Return")
    assert editor.prompt.text == "{{$name}} text {{text.trim 'te'}}\n{{" + second


async def test_diagnostics_have_underline_tooltip_and_list_entry(editor_driver, plugin):
    write_function(plugin, "Greet", "{{$name}}\r\n🙂 {{$other}}\r\n")
    editor = await editor_driver.open_function()
    await editor_driver.append_text("Prompt", "{{text.uppercas $name}}")
    await editor.wait_for_analysis()
    assert [text.strip("{$}").split()[0] for text in get_underlined_texts(editor.prompt)] == [
        "text.uppercas",
        "other",
    ]
    assert editor.diagnostics_bar.count_button.text() == "1 error, 1 warning"
    assert [color_role for _, color_role, _ in editor.prompt.gutter.get_lines()] == [
        "",
        "warn",
        "bad",
    ]

    position = editor.prompt.cursorRect(editor.prompt.markers[0][0]).center() - QPoint(12, 0)
    QApplication.sendEvent(
        editor.prompt.viewport(), QHelpEvent(QHelpEvent.Type.ToolTip, position, position)
    )
    assert "text.uppercase" in QToolTip.text()
    QToolTip.hideText()

    await editor_driver.click_widget("Problems")
    await editor_driver.click_item("Problems list", "other")
    assert editor.prompt.textCursor().blockNumber() == 1
    await editor_driver.press_shortcut("F8")
    assert editor.prompt.textCursor().blockNumber() == 2
    await wait_until(lambda: not QToolTip.isVisible())


async def test_invalid_template_opens_at_error_and_is_editable(editor_driver, plugin):
    directory = write_function(plugin, "Bad", "ok\n{{$a b}}")
    editor = await editor_driver.open_function("Mine.Bad")
    assert editor_driver.diagnostic_messages[0].startswith("{{$a b}}")
    assert editor.prompt.textCursor().blockNumber() == 1
    assert editor_driver.find_widget("Run") is None
    await editor_driver.type_text("Prompt", "Say {{text.uppercase $word}}")
    await editor_driver.type_text("word", "hi")
    await wait_until(lambda: editor_driver.page.runner.preview.text == "[user]\nSay HI")
    assert (directory / "skprompt.txt").read_text() == "ok\n{{$a b}}"


async def test_invalid_json_opens_at_error_and_is_editable(editor_driver, plugin):
    write_function(plugin, "Bad", "Hi", '{\n  "description": "d"\n  "schema": 1\n}')
    editor = await editor_driver.open_function("Mine.Bad")
    assert editor_driver.get_row_status("Mine.Bad") == "1 error"
    assert editor_driver.find_widget("Config") and not editor_driver.find_widget("Description")
    assert editor.config.textCursor().blockNumber() == 2
    editor.config.setFocus()
    await editor_driver.type_keys(",")
    await editor_driver.wait_for_widget("Description")
    await editor_driver.save_function()
    await wait_until(lambda: editor_driver.get_row_status("Mine.Bad") == "No problems")


async def test_find_counts_matches_and_wraps_around(editor_driver, plugin):
    write_function(plugin, "Greet", "🙂 one a.b\nOne axb\nnone")
    view = (await editor_driver.open_function()).prompt
    count_label = editor_driver.editor.find_bar.count_label
    await editor_driver.press_shortcut("Ctrl+F")
    await editor_driver.type_keys("one")
    assert (count_label.text(), view.textCursor().selectedText()) == ("1 of 3", "one")
    assert get_highlighted_texts(view, 2, "warn_wash") == ["One"]
    await editor_driver.press_shortcut("Return")
    assert (count_label.text(), view.textCursor().selectedText()) == ("2 of 3", "One")
    await editor_driver.click_widget("Previous match")
    await editor_driver.press_shortcut("Shift+Return")
    assert (count_label.text(), view.textCursor().blockNumber()) == ("3 of 3", 2)
    await editor_driver.type_text("Text to find", "a.b")
    assert count_label.text() == "1 of 1"
    await editor_driver.show_config()
    assert count_label.text() == "0 found"
    (await editor_driver.wait_for_widget("Text to find")).setFocus()
    await editor_driver.press_shortcut("Esc")
    assert not editor_driver.find_widget("Text to find") and editor_driver.editor.config.hasFocus()


async def test_replace_all_is_one_undo_step(editor_driver, plugin):
    write_function(plugin, "Greet", "cat cat Cat")
    view = (await editor_driver.open_function()).prompt
    await editor_driver.press_shortcut("Ctrl+H")
    await editor_driver.type_keys("cat")
    await editor_driver.type_text("Replace with", "\\1")
    await editor_driver.click_widget("Replace")
    assert view.text == "\\1 cat Cat"
    await editor_driver.click_widget("Replace all")
    assert view.text == "\\1 \\1 \\1"
    await editor_driver.click_widget("Undo")
    assert view.text == "\\1 cat Cat"


async def test_undo_history_survives_save_and_revert(editor_driver):
    view = (await editor_driver.open_function()).prompt
    await editor_driver.append_text("Prompt", "Bye")
    await editor_driver.press_shortcut("Ctrl+Z")
    assert view.text == "Hello, {{$name}}.\n" and not editor_driver.find_widget("Save")
    await editor_driver.click_widget("Redo")
    await editor_driver.click_widget("Revert")
    await editor_driver.press_shortcut("Ctrl+Z")
    assert view.text.endswith("Bye")
    await editor_driver.save_function()
    await editor_driver.press_shortcut("Ctrl+Z")
    assert view.text == "Hello, {{$name}}.\n" and editor_driver.find_widget("Save")


async def test_undo_history_resets_on_function_switch(editor_driver, plugin):
    write_function(plugin, "Other", "other")
    await editor_driver.open_function()
    await editor_driver.append_text("Prompt", "Bye")
    editor = await editor_driver.open_function("Mine.Other")
    await editor_driver.append_text("Prompt", "")
    await editor_driver.press_shortcut("Ctrl+Z")
    assert editor.prompt.text == "other"


async def test_preview_matches_model_request(editor_driver, server):
    await editor_driver.open_function()
    preview = editor_driver.page.runner.preview
    chat = '<message role="system">A &amp; B</message><message role="user">{{$name}}</message>'
    await editor_driver.type_text("Prompt", chat)
    await editor_driver.type_text("name", "<b> & " + "x" * 400)
    await wait_until(lambda: preview.text == "[system]\nA & B\n\n[user]\n<b> & " + "x" * 400)
    token_count = int(preview.summary_label.text().removeprefix("2 messages · about ").split()[0])
    assert 80 < token_count < 200
    await editor_driver.click_widget("Copy the messages as JSON")
    server.queue_responses(make_text_response("Hi"))
    await editor_driver.click_widget("Run")
    await wait_until(lambda: server.requests)
    assert server.requests[0]["messages"] == json.loads(QApplication.clipboard().text())


async def test_preview_skips_nested_prompt_calls(editor_driver, plugin, server):
    write_function(plugin, "Outer", "{{Mine.Greet name='x'}}!")
    await editor_driver.open_function("Mine.Outer")
    await wait_until(
        lambda: editor_driver.page.runner.preview.text == "[user]\n[result of Mine.Greet]!"
    )
    assert (
        "not run in the preview: Mine.Greet"
        in editor_driver.page.runner.preview.summary_label.text()
    )
    assert server.requests == []


async def test_return_inserts_line_feed_and_indentation(editor_driver):
    editor = await editor_driver.open_function()
    await editor_driver.type_text("Prompt", "  a")
    QTest.keyClick(editor.prompt, Qt.Key.Key_Return, Qt.KeyboardModifier.ShiftModifier)
    await editor_driver.type_keys("b\nc")
    assert editor.prompt.text == "  a\n  b\n  c"


@pytest.mark.parametrize(
    ("name", "text", "typed", "expected_message"),
    [
        ("One.yaml", "# mine\r\nname: One\r\ntemplate: |\r\n  Hi\r\n", "  {{$x}}", "Hi\nvalue"),
        ("One.prompty", "---\r\nname: One\r\n---\r\nuser:\r\n", "{{x}}", "value"),
    ],
)
async def test_editor_saves_single_file_function(
    editor_driver, plugin, name, text, typed, expected_message
):
    (plugin / name).write_bytes(text.encode())
    editor = await editor_driver.open_function("Mine.One")
    assert (editor.tabs.tabText(0), editor.tabs.isTabVisible(1)) == (name, False)
    await editor_driver.append_text("Prompt", typed)
    await editor_driver.type_text("x", "value")
    await wait_until(
        lambda: editor_driver.page.runner.preview.text.rstrip() == f"[user]\n{expected_message}"
    )
    assert editor.prompt.markers[0][0].blockNumber() == 4
    await editor_driver.save_function()
    assert (plugin / name).read_bytes() == (text + typed).encode()


async def test_preview_shows_image_placeholder(editor_driver, plugin):
    image = "<image>data:image/png;base64,AAAA</image>"
    write_function(plugin, "Greet", f'<message role="user"><text>Look</text>{image}</message>')
    await editor_driver.open_function()
    await wait_until(
        lambda: editor_driver.page.runner.preview.text.startswith("[user]\nLook\n[image: ")
    )


async def test_preview_error_names_file_without_directory(editor_driver, plugin):
    write_function(plugin, "Greet", "ok\n{{no.such}}")
    await editor_driver.open_function()
    text = await wait_until(lambda: editor_driver.page.runner.preview.banner.text)
    assert text.startswith("skprompt.txt:2: ")
    assert "no.such" in text and str(plugin) not in text
