"""Takes the manual's screenshots, by clicking through the app with the real starter model.

Usage, from the checkout: python -m docs.screenshots [DIRECTORY [THEME [WIDTHxHEIGHT]]]

Run it on a display, such as Xvfb. QT_SCALE_FACTOR=2 renders at 200%.
"""

import argparse
import asyncio
from functools import partial
from pathlib import Path

import platformdirs
from PySide6.QtCore import Qt
from PySide6.QtGui import QPainter
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QDialog

from benchmarks.qt import run_in_qt
from hookbench.engine.events import discard_event
from hookbench.engine.home import Home
from hookbench.engine.models.local.starter import fetch_starter
from hookbench.ui.app import open_window
from hookbench.ui.widgets.theme import COLORS
from tests.support.editor import EditorDriver
from tests.support.window import WindowDriver, find_visible_widgets, wait_until


async def save_screenshot(window, directory, name):
    """Save the window as `name`.png, with its open dialogs drawn over it."""
    await asyncio.sleep(0.8)
    pixmap = window.grab()
    with QPainter(pixmap) as painter:
        painter.setPen(COLORS["edge"])
        for dialog in find_visible_widgets(QDialog):
            dialog_rect = dialog.geometry().translated(-window.geometry().topLeft())
            painter.drawPixmap(dialog_rect, dialog.grab())
            painter.drawRect(dialog_rect)
    pixmap.save(str(directory / f"{name}.png"))


async def capture_chat_views(user, workspace, capture):
    await capture("welcome")
    await user.click_widget("Get the starter model")
    await user.wait_for_widget("Message")
    await user.click_menu_item("Workspace", "Choose a folder")
    await user.select_file(workspace)
    await user.run_turn("What is 17 plus 25?")
    await user.send_message("Write hello world to hello.txt")
    await user.wait_for_approval()
    await capture("approval")
    await user.click_widget("Allow once")
    await user.wait_until_idle()
    await user.click_item("Trace", "pre_tool_call")
    await capture("trace")


async def capture_prompt_views(user, capture):
    await EditorDriver(user).open_function("OfficePlugin.ScheduleMeeting")
    await user.type_text("topic", "Release planning")
    await capture("editor")
    bar = await user.wait_for_widget("Ways to try the prompt")
    QTest.mouseClick(bar, Qt.MouseButton.LeftButton, pos=bar.tabRect(bar.count() - 1).center())
    tests = user.window.plugin_page.runner.tests
    await wait_until(lambda: tests.cases)
    await user.click_widget("Run")
    await wait_until(lambda: "passed" in tests.summary_label.text())
    await capture("prompt-tests")


async def main(output_directory, theme_name, size, directory, theme):
    home = Home(directory / "home")
    starter = await fetch_starter(platformdirs.user_cache_path("hookbench-tests"), discard_event)
    home.models.mkdir(parents=True)
    (home.models / starter.name).symlink_to(starter)
    (workspace := directory / "notes").mkdir()
    output_directory.mkdir(exist_ok=True)
    async with open_window(home, theme) as window:
        await window.app_context.update_settings(lambda _: {"theme": theme_name})
        window.resize(*map(int, size.split("x")))
        user = WindowDriver(window, QTest)
        capture = partial(save_screenshot, window, output_directory)
        await capture_chat_views(user, workspace, capture)
        await capture_prompt_views(user, capture)
        await user.click_widget("Policy")
        await capture("policy")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Take the manual's screenshots.")
    parser.add_argument("directory", nargs="?", type=Path, default=Path("docs/images"))
    parser.add_argument("theme", nargs="?", choices=["light", "dark"], default="light")
    parser.add_argument("size", nargs="?", default="1280x800")
    args = parser.parse_args()
    run_in_qt(partial(main, args.directory, args.theme, args.size))
