"""Drives the real window: finds widgets by accessible name, clicks and types."""

import asyncio
import os
from contextlib import ExitStack, asynccontextmanager

import pytest
import qasync
from PySide6.QtCore import QEvent, QSize, Qt
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication, QFileDialog, QLineEdit, QMenu, QWidget

from hookbench.engine.models.registry.profiles import Profile
from hookbench.engine.settings import SettingsFile
from hookbench.ui.app import open_window
from hookbench.ui.chat.transcript.rows import FooterRow, ToolCallRow
from hookbench.ui.widgets.theme import Theme

TIMEOUT_SECONDS = float(os.environ.get("HOOKBENCH_TEST_TIMEOUT", "120"))
"""Only a failing test waits this long."""


class _QtEventLoop(qasync.QEventLoop):
    def run_until_complete(self, future):
        """Replace qasync's version, which steps the tasks once more after the loop has stopped."""
        task = asyncio.ensure_future(future, loop=self)
        task.add_done_callback(lambda _: self.stop())
        self.run_forever()
        return task.result()


def pytest_asyncio_loop_factories():
    return {"qt": lambda: _QtEventLoop(QApplication.instance() or QApplication([]))}


@pytest.fixture(scope="session")
def theme(qapp):
    qapp.setQuitOnLastWindowClosed(False)
    qapp.setAttribute(Qt.ApplicationAttribute.AA_DontUseNativeDialogs)
    return Theme(qapp)


@pytest.fixture
def launch_window(home, theme, qtbot, monkeypatch):
    """Return a context manager that runs the app. An error or a leaked window fails the test."""
    # Between a test's phases no loop is running, so Qt must not step the window's tasks then.
    monkeypatch.setattr("pytestqt.plugin._process_events", lambda: None)
    # The offscreen platform's screen is 800 pixels wide, which is below any supported size.
    monkeypatch.setattr("hookbench.ui.window.compute_initial_size", lambda _: QSize(1280, 800))

    @asynccontextmanager
    async def open_test_window():
        errors = []
        asyncio.get_running_loop().set_exception_handler(lambda _, error: errors.append(error))
        with ExitStack() as cleanup:  # After a failure too, or its timers fire in later tests.
            async with open_window(home, theme) as window:
                cleanup.callback(delete_widget, window)
                window.app_context.bridge.failed.connect(errors.append)
                window.activateWindow()
                yield WindowDriver(window, qtbot)
        assert errors == [], errors
        assert [w for w in QApplication.topLevelWidgets() if w.isVisible()] == []

    return open_test_window


@pytest.fixture
def default_settings(home, server, workspace):
    """Write settings that select the mock server as the model, and a workspace."""
    home.create()
    profile = Profile(name="tester", kind="compatible", model="tester", base_url=server.url)
    settings = {"profiles": [profile], "model": "tester", "workspace": str(workspace)}
    SettingsFile(home.settings).update(lambda _: settings | {"titles": False})


@pytest.fixture
async def user(launch_window, default_settings):
    async with launch_window() as driver:
        yield driver


def delete_widget(widget):
    widget.deleteLater()
    QApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)


async def wait_until(condition):
    async with asyncio.timeout(TIMEOUT_SECONDS):
        while not (result := condition()):  # noqa: ASYNC110 (widgets have no event to await)
            await asyncio.sleep(0.005)
    return result


def find_visible_widgets(widget_type=QWidget):
    return [w for w in QApplication.allWidgets() if isinstance(w, widget_type) and w.isVisible()]


class WindowDriver:
    def __init__(self, window, qtbot):
        self.window = window
        self.chat_page = window.chat_page
        self.qtbot = qtbot

    def find_widget(self, name):
        """Return the visible, enabled widget with that accessible name, within any modal dialog."""
        modal = QApplication.activeModalWidget()
        candidates = (
            w for w in find_visible_widgets() if w.accessibleName() == name and w.isEnabled()
        )
        return next((w for w in candidates if not modal or w.window() is modal), None)

    async def wait_for_widget(self, name):
        return await wait_until(lambda: self.find_widget(name))

    async def click_widget(self, name):
        self.qtbot.mouseClick(await self.wait_for_widget(name), Qt.MouseButton.LeftButton)

    async def toggle_checkbox(self, name):
        self.qtbot.keyClick(await self.wait_for_widget(name), Qt.Key.Key_Space)

    async def type_text(self, name, text):
        control = await self.wait_for_widget(name)
        control.setFocus()
        control.selectAll()
        self.qtbot.keyClick(control, Qt.Key.Key_Delete)
        self.qtbot.keyClicks(control, text)

    async def select_option(self, name, text):
        combo_box = await self.wait_for_widget(name)
        index = combo_box.findText(text, Qt.MatchFlag.MatchContains)
        assert index >= 0
        combo_box.setCurrentIndex(index)

    async def click_menu_item(self, button_name, text, match_index=0):
        """Open a button's menu, and click an item that contains `text`."""
        menu_button = await self.wait_for_widget(button_name)
        # A click would block in the menu's nested event loop.
        menu_button.menu().popup(menu_button.mapToGlobal(menu_button.rect().bottomLeft()))
        menu = (await wait_until(lambda: find_visible_widgets(QMenu)))[0]
        action = [a for a in menu.actions() if text in a.text()][match_index]
        QTest.mouseClick(menu, Qt.MouseButton.LeftButton, pos=menu.actionGeometry(action).center())

    async def click_item(self, name, text):
        view = await self.wait_for_widget(name)
        model = view.model()
        flags = Qt.MatchFlag.MatchContains | Qt.MatchFlag.MatchRecursive
        role = Qt.ItemDataRole.DisplayRole
        *_, index = await wait_until(lambda: model.match(model.index(0, 0), role, text, -1, flags))
        view.scrollTo(index)
        position = view.visualRect(index).center()
        self.qtbot.mouseClick(view.viewport(), Qt.MouseButton.LeftButton, pos=position)

    async def select_file(self, path):
        """Accept the open file dialog with `path`."""
        dialog = (await wait_until(lambda: find_visible_widgets(QFileDialog)))[0]
        dialog.findChild(QLineEdit, "fileNameEdit").setText(str(path))
        dialog.accept()

    async def send_message(self, text):
        await self.type_text("Message", text)
        self.qtbot.keyClick(self.chat_page.composer.editor, Qt.Key.Key_Return)

    async def wait_until_idle(self):
        transcript = self.chat_page.transcript
        await self.wait_for_widget("Message")
        await wait_until(lambda: not (self.find_widget("Stop") or transcript.is_loading))

    async def run_turn(self, text):
        await self.send_message(text)
        await self.wait_until_idle()

    async def wait_for_approval(self):
        await self.wait_for_widget("Allow once")
        return self.window.approvals.dialog

    def get_rows(self, row_type):
        return [row for row in self.chat_page.transcript.rows if isinstance(row, row_type)]

    @property
    def replies(self):
        return [row.text for row in self.get_rows(FooterRow)]

    @property
    def calls(self):
        return [(row.call.name, row.state) for row in self.get_rows(ToolCallRow)]

    def get_trace_steps(self, page=None):
        nodes = (page or self.chat_page).trace.model.root_nodes
        return [(n.title, n.indicator.label) for top in nodes for n in top.children or [top]]
