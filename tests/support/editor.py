"""Drives the Plugins view's editor with simulated mouse and keyboard input."""

import pytest
from PySide6.QtCore import Qt
from PySide6.QtGui import QKeySequence
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication, QMenu, QTreeWidgetItemIterator

from hookbench.engine.settings import SettingsFile
from tests.support.window import find_visible_widgets, wait_until

CONFIG = '{\n  "description": "Greets",\n  "input_variables": [{"name": "name"}]\n}\n'


@pytest.fixture
def plugin(tmp_path, home):
    """An open plugin directory that contains the function Mine.Greet."""
    write_function(directory := tmp_path / "Mine", "Greet", "Hello, {{$name}}.\n", CONFIG)
    home.create()
    SettingsFile(home.settings).update(lambda _: {"plugin_folders": [str(directory)]})
    return directory


@pytest.fixture
async def editor_driver(plugin, user):
    return EditorDriver(user)


def write_function(plugin, name, prompt, config=None):
    (directory := plugin / name).mkdir(parents=True, exist_ok=True)
    for file_name, content in (("skprompt.txt", prompt), ("config.json", config)):
        if content is not None:
            (directory / file_name).write_bytes(
                content if isinstance(content, bytes) else content.encode()
            )
    return directory


class EditorDriver:
    def __init__(self, window_driver):
        self.window_driver = window_driver

    def __getattr__(self, name):
        return getattr(self.window_driver, name)

    @property
    def page(self):
        return self.window_driver.window.pages["plugins"]

    @property
    def editor(self):
        return self.page.editor

    @property
    def diagnostic_messages(self):
        return [diagnostic.message for diagnostic in self.editor.diagnostics_bar.diagnostics]

    @property
    def open_files(self):
        buffer = self.page.document.buffer
        return buffer.files if buffer and self.editor.isEnabled() else None

    def get_rows(self):
        """Return the tree's unfiltered function items, keyed by full name."""
        items = (iterator.value() for iterator in QTreeWidgetItemIterator(self.page.browser.tree))
        visible_items = (item for item in items if item.parent() and not item.isHidden())
        return {f"{item.parent().text(0)}.{item.text(0)}": item for item in visible_items}

    def get_row_status(self, name):
        """Return the accessible description of the row of function `name`."""
        row = self.get_rows().get(name)
        return row.data(0, Qt.ItemDataRole.AccessibleDescriptionRole) if row else ""

    async def open_function(self, name="Mine.Greet", button=Qt.MouseButton.LeftButton):
        await self.click_widget("Plugins")
        tree = await self.wait_for_widget("Plugins list")
        row = await wait_until(lambda: self.get_rows().get(name))
        files = row.entry.files
        tree.scrollToItem(row)
        QTest.mouseClick(tree.viewport(), button, pos=tree.visualItemRect(row).center())
        await wait_until(lambda: self.open_files == files)
        await self.editor.wait_for_analysis()
        return self.editor

    async def show_config(self):
        bar = self.editor.tabs.tabBar()
        QTest.mouseClick(bar, Qt.MouseButton.LeftButton, pos=bar.tabRect(1).center())
        await self.wait_for_widget("Config")

    async def append_text(self, name, text):
        control = await self.wait_for_widget(name)
        control.setFocus()
        QTest.keyClick(control, Qt.Key.Key_End, Qt.KeyboardModifier.ControlModifier)
        QTest.keyClick(control, Qt.Key.Key_End)
        await self.type_keys(text)

    async def type_keys(self, text):
        for character in text:
            target = await self._get_key_target()
            QTest.keyClick(target, Qt.Key.Key_Return if character == "\n" else character)

    async def press_shortcut(self, keys):
        QTest.keySequence(await self._get_key_target(), QKeySequence(keys))

    async def run_function_command(self, text):
        await self.click_widget("Function commands")
        await self.click_menu_action(text)

    async def click_menu_action(self, text):
        [menu] = await wait_until(lambda: find_visible_widgets(QMenu))
        [action] = (action for action in menu.actions() if text in action.text())
        QTest.mouseClick(menu, Qt.MouseButton.LeftButton, pos=menu.actionGeometry(action).center())

    async def save_function(self):
        await self.click_widget("Save")
        await wait_until(lambda: not self.page.document.buffer.is_modified)

    async def _get_key_target(self):
        if popup := QApplication.activePopupWidget():
            return popup
        window = QApplication.activeModalWidget() or self.window_driver.window
        window.activateWindow()  # Tests run without a window manager.
        return await wait_until(
            lambda: QApplication.activeWindow() is window and window.focusWidget()
        )
