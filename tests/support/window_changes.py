"""Runs turns that change files in the real window, and finds the widgets that show them."""

import json

from PySide6.QtCore import Qt
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QPushButton

from hookbench.engine.hooks.policy import DEFAULT_POLICY_PATH
from hookbench.engine.settings import Preset, SettingsFile
from hookbench.ui.chat.changes.review_dialog import ReviewDialog
from hookbench.ui.chat.transcript.rows import ChangesRow, ToolCallRow
from tests.support.server import make_text_response, make_tool_call_response
from tests.support.window import find_visible_widgets, wait_until


def enable_shell(home):
    preset = {"presets": {"Shell": Preset(switches={"shell.run": True})}, "preset": "Shell"}
    SettingsFile(home.settings).update(lambda _: preset)


def disable_approvals(home):
    policy = json.loads(DEFAULT_POLICY_PATH.read_text())
    rule = {"id": "allow-changes", "effect": ["write", "command"], "action": "allow"}
    policy["bindings"][0]["config"]["rules"].insert(0, rule)
    home.policy.write_text(json.dumps(policy))


def make_write_response(path, content="new\n"):
    return make_tool_call_response("files.write", path=path, content=content)


def make_command_response(command):
    return make_tool_call_response("shell.run", command=command)


async def run_changing_turn(user, server, *responses):
    """Run a turn that makes the calls in `responses`, and return its `ChangesWidget`."""
    row_count = len(user.get_rows(ChangesRow))
    server.queue_responses(*responses, make_text_response("Done."))
    await user.run_turn("Go")
    await wait_until(lambda: len(user.get_rows(ChangesRow)) > row_count)
    return await reveal_row(user, ChangesRow)


async def reveal_row(user, row_type, index=-1):
    """Scroll to a row of `row_type`, and return its widget."""
    row = (await wait_until(lambda: user.get_rows(row_type)))[index]
    user.chat_page.transcript.highlight_rows([row.key])
    return await wait_until(lambda: user.chat_page.transcript.find_row_widget(row.key))


async def expand_card(user, index=-1):
    card = await reveal_row(user, ToolCallRow, index)
    click_child(card, f"{card.row.call.name}: show details")
    return card


def find_child_button(widget, name):
    buttons = find_visible_widgets(QPushButton)
    return next((b for b in buttons if b.accessibleName() == name and widget.isAncestorOf(b)), None)


def click_child(widget, name):
    QTest.mouseClick(find_child_button(widget, name), Qt.MouseButton.LeftButton)


async def wait_for_review():
    [dialog] = await wait_until(lambda: find_visible_widgets(ReviewDialog))
    await wait_until(lambda: dialog.model.changes)
    return dialog


def get_listed_files(dialog):
    model = dialog.model
    return {
        model.index(index, 0).data(): model.index(index, 1).data()
        for index in range(model.rowCount())
    }
