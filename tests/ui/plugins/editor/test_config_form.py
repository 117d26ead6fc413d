import json

import pytest
from PySide6.QtCore import QPoint, QPointF, Qt
from PySide6.QtGui import QWheelEvent
from PySide6.QtWidgets import QApplication

from tests.support.editor import write_function
from tests.support.window import wait_until

LEGACY_CONFIG = """{
\t// Tuned by hand.
\t"Description": "Greets",
\t"x-owner": ["a", "b"],
\t"completion": {
\t\t"Temperature": 0.50, /* low */
\t\t"max_tokens": 100,
\t},
\t"input": {"parameters": [{"name": "name", "defaultValue": "one\\ntwo"}]}
}
"""


def encode_with_bom_and_crlf(text):
    return b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode()


@pytest.fixture
async def config_path(editor_driver, plugin):
    directory = write_function(
        plugin, "Greet", "{{$name}}", encode_with_bom_and_crlf(LEGACY_CONFIG)
    )
    await editor_driver.open_function()
    await editor_driver.show_config()
    return directory / "config.json"


async def test_form_edit_preserves_all_other_bytes(editor_driver, config_path):
    await editor_driver.type_text("Temperature", "0.9")
    await editor_driver.append_text("Description", ' "you"')
    await editor_driver.append_text("Default of input 1", "!")
    await editor_driver.save_function()
    edited = (
        LEGACY_CONFIG.replace("0.50", "0.9")
        .replace("Greets", 'Greets \\"you\\"')
        .replace("two", "two!")
    )
    assert config_path.read_bytes() == encode_with_bom_and_crlf(edited)


async def test_form_ignores_retyped_equal_value(editor_driver, config_path):
    await editor_driver.type_text("Temperature", "0.5")
    await editor_driver.toggle_checkbox("Require input 1")
    await editor_driver.toggle_checkbox("Require input 1")
    assert editor_driver.editor.config.text == LEGACY_CONFIG and not editor_driver.find_widget(
        "Save"
    )


async def test_form_edit_is_one_undo_step(editor_driver, config_path):
    await editor_driver.type_text("Max tokens", "2048")
    await editor_driver.type_text("Top p", "0.25")
    await editor_driver.click_widget("Undo")
    assert editor_driver.editor.config.text == LEGACY_CONFIG.replace("100", "2048")
    await wait_until(lambda: editor_driver.find_widget("Top p").text() == "")


async def test_form_updates_when_json_changes(editor_driver, config_path):
    services = {"default": {"seed": 1}, "big": {"seed": 2, "stop_sequences": ["\n"]}}
    await editor_driver.type_text(
        "Config", json.dumps({"description": "New", "execution_settings": services})
    )
    await wait_until(
        lambda: (
            editor_driver.find_widget("Service") and editor_driver.find_widget("Seed").text() == "1"
        )
    )
    assert editor_driver.find_widget(
        "Description"
    ).text() == "New" and not editor_driver.find_widget("Name of input 1")
    editor_driver.qtbot.keyClick(editor_driver.find_widget("Service"), Qt.Key.Key_Down)
    await editor_driver.append_text("Stop at", ', "END"')
    editor_driver.qtbot.keyClick(editor_driver.find_widget("Tool calls"), Qt.Key.Key_Down)
    assert json.loads(editor_driver.editor.config.text)["execution_settings"] == {
        "default": {"seed": 1},
        "big": {
            "seed": 2,
            "stop_sequences": ["\n", "END"],
            "function_choice_behavior": {"type": "auto"},
        },
    }


async def test_form_creates_missing_config(editor_driver, plugin):
    directory = write_function(plugin, "Bare", "{{$topic}} {{$TOPIC}}")
    await editor_driver.open_function("Mine.Bare")
    await editor_driver.show_config()
    await editor_driver.click_widget("Declare the variables")
    await editor_driver.click_widget("Add an input")
    await editor_driver.type_keys("tone")
    await editor_driver.toggle_checkbox("Require input 2")
    await editor_driver.click_widget("Add an input")
    await editor_driver.click_widget("Remove input 3")
    await editor_driver.type_text("Temperature", "1")
    await editor_driver.save_function()
    assert json.loads((directory / "config.json").read_text()) == {
        "input_variables": [
            {"name": "topic", "description": ""},
            {"name": "tone", "description": "", "is_required": False},
        ],
        "execution_settings": {"default": {"temperature": 1}},
    }


async def test_form_reports_non_numeric_value(editor_driver, config_path):
    await editor_driver.type_text("Max tokens", "many")
    await editor_driver.editor.wait_for_analysis()
    assert "max_tokens must be a whole number" in editor_driver.diagnostic_messages[0]
    await editor_driver.type_text("Max tokens", "")
    assert "max_tokens" not in editor_driver.editor.config.text


async def test_form_ignores_wheel_events(editor_driver, config_path):
    format_box, position = editor_driver.find_widget("Format"), QPointF(5, 5)
    default_arguments = (
        Qt.MouseButton.NoButton,
        Qt.KeyboardModifier.NoModifier,
        Qt.ScrollPhase.NoScrollPhase,
    )
    QApplication.sendEvent(
        format_box,
        QWheelEvent(position, position, QPoint(), QPoint(0, -120), *default_arguments, False),
    )
    assert editor_driver.editor.config.text == LEGACY_CONFIG
    editor_driver.qtbot.keyClick(format_box, Qt.Key.Key_Down)
    assert '"template_format": "handlebars"' in editor_driver.editor.config.text


async def test_config_upgrade_shows_diff_before_saving(editor_driver, config_path):
    await editor_driver.click_widget("Upgrade the config")
    diff = (await editor_driver.wait_for_widget("Changes")).text.splitlines()
    assert '-\t"completion": {' in diff and '+\t"execution_settings": {' in diff
    await editor_driver.click_widget("Cancel")
    assert editor_driver.editor.config.text == LEGACY_CONFIG

    await editor_driver.click_widget("Upgrade the config")
    await editor_driver.click_widget("Upgrade and save")
    await wait_until(lambda: config_path.read_bytes() != encode_with_bom_and_crlf(LEGACY_CONFIG))
    data = config_path.read_bytes()
    assert data.startswith(b"{\r\n")
    assert json.loads(data)["input_variables"] == [{"name": "name", "default": "one\ntwo"}]
    assert json.loads(data)["x-owner"] == ["a", "b"]
    await wait_until(lambda: not editor_driver.find_widget("Upgrade the config"))
    await editor_driver.click_widget("Undo")
    assert editor_driver.editor.config.text == LEGACY_CONFIG


async def test_form_keeps_json_valid_with_paragraph_separator(editor_driver, plugin):
    directory = write_function(plugin, "Greet", "Hi", '{"Description": "a\\u2029b"}')
    await editor_driver.open_function()
    await editor_driver.show_config()
    await editor_driver.append_text("Description", "c")
    await editor_driver.click_widget("Upgrade the config")
    await editor_driver.click_widget("Upgrade and save")
    await wait_until(lambda: '"description"' in (directory / "config.json").read_text())
    assert json.loads((directory / "config.json").read_text()) == {"description": "a\u2029bc"}


async def test_form_tab_order_is_top_to_bottom(editor_driver, config_path):
    await editor_driver.append_text("Description", "")
    focused_names = []
    for _ in range(9):
        await editor_driver.press_shortcut("Tab")
        focused_names.append(QApplication.focusWidget().accessibleName().removesuffix(" input 1"))
    card = ["Name of", "Remove", "Description of", "Default of", "Require", "Trust"]
    assert focused_names == ["Format", "Add an input", *card, "Temperature"]


async def test_form_clears_previous_values_for_invalid_config(editor_driver, plugin):
    write_function(plugin, "Broken", "Hello", "{")
    await editor_driver.open_function()
    await editor_driver.show_config()
    description = await editor_driver.wait_for_widget("Description")
    assert description.text() == "Greets"
    await editor_driver.open_function("Mine.Broken")
    assert (description.text(), description.isEnabled()) == ("", False)
    assert editor_driver.page.runner.inputs.fields == {}
