"""Application startup and shutdown."""

import asyncio
import gc
import logging
import os
import signal
import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from importlib import import_module
from typing import override

from PySide6.QtCore import QEvent
from PySide6.QtWidgets import QApplication, QDialog  # qasync uses the Qt that is imported first.

# isort: split
import qasync

from hookbench.engine.errors import HookbenchError
from hookbench.engine.home import Home
from hookbench.engine.utils.masking import Masker
from hookbench.ui.crash_log import CrashLog
from hookbench.ui.engine_client.bridge import EngineBridge
from hookbench.ui.widgets.controls import configure_widget, create_button, create_label
from hookbench.ui.widgets.layouts import create_column, create_row
from hookbench.ui.widgets.theme import Theme
lazy from hookbench.bootstrap import open_workbench
lazy from hookbench.ui.engine_client.app_context import AppContext
lazy from hookbench.ui.window import MainWindow

_ENGINE_PRELOAD_MODULES = (
    "models.served",
    "calling.modes",
    "tools.web",
    "tools.pure",
    "prompts.lint.linter",
)
_VIEW_PRELOAD_MODULES = (
    "plugins.editor.function_editor",
    "plugins.runner.function_runner",
    "plugins.page",
    "policy.page",
)


class _Application(QApplication):
    """Turns a quit event into `quit_requested`, so that the engine can shut down first."""

    def __init__(self) -> None:
        super().__init__(["hookbench"])
        self.quit_requested = asyncio.Event()
        self.setDesktopFileName("hookbench")  # Wayland finds the window's icon by this name.
        self.setQuitOnLastWindowClosed(False)

    @override
    def event(self, event: QEvent) -> bool:
        if event.type() != QEvent.Type.Quit:  # Sent by the macOS Dock, and at logout.
            return super().event(event)
        event.ignore()
        self.quit_requested.set()
        return True


def run_application() -> int:
    """Open the window and run until it closes. Return the exit status."""
    display_variables = ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM")
    if sys.platform == "linux" and not any(map(os.environ.get, display_variables)):
        print(
            "hookbench: cannot open the window: neither DISPLAY nor WAYLAND_DISPLAY is set. "
            "See: hookbench --help",
            file=sys.stderr,
        )
        return 1
    app = _Application()
    with asyncio.Runner(loop_factory=lambda: qasync.QEventLoop(app)) as runner:
        return runner.run(_run_main_window(Theme(app), app.quit_requested))


@asynccontextmanager
async def open_window(
    home: Home, theme: Theme, masker: Masker | None = None
) -> AsyncIterator[MainWindow]:
    """Show the window. On exit, stop every turn, hook session and child process."""
    bridge = EngineBridge()
    try:
        with _WarningCollector() as warnings:
            await bridge.open_workbench(lambda: open_workbench(home, masker=masker))
            app_context = AppContext(bridge, home)
        window = MainWindow(app_context, theme)
        try:
            for warning in warnings:
                bridge.failed.emit(warning)
            await window.restore_session()
            theme.apply_style(window)
            window.show()
            bridge.spawn_task(_preload_modules(window))
            yield window
        finally:
            await app_context.aclose()
            window.close()
            app_context.ui_state.sync()
    finally:
        await bridge.aclose()


def tune_interpreter() -> None:
    """Shorten the interpreter's pauses. Call this once startup is complete."""
    gc.freeze()  # Later collections skip the objects created during startup.
    gc.set_threshold(10_000)
    gc.enable()
    # A repaint reacquires the GIL many times, and waits this long each time if the engine is busy.
    sys.setswitchinterval(0.0005)


async def _preload_modules(window: MainWindow) -> None:
    """Import the modules that startup skips, one at a time, so that no first use waits."""
    await asyncio.sleep(1)
    for name in _ENGINE_PRELOAD_MODULES:
        await asyncio.to_thread(import_module, f"hookbench.engine.{name}")
    # PySide initializes a class on first use, which is not thread-safe, so these use the UI thread.
    for name in _VIEW_PRELOAD_MODULES:
        await asyncio.sleep(0.1)
        import_module(f"hookbench.ui.{name}")
    await asyncio.sleep(0.1)
    window.build_page("plugins")


class _WarningCollector(logging.Handler):
    """Collects the warnings that are logged before the window exists."""

    def __enter__(self) -> list[str]:
        self._messages: list[str] = []
        logging.getLogger("hookbench").addHandler(self)
        return self._messages

    def __exit__(self, *_: object) -> None:
        logging.getLogger("hookbench").removeHandler(self)

    @override
    def emit(self, record: logging.LogRecord) -> None:
        self._messages.append(record.getMessage())


async def _run_main_window(theme: Theme, quit_requested: asyncio.Event) -> int:
    home = Home.default()
    masker = Masker()
    if sys.platform != "win32":
        for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(signal_number, quit_requested.set)
    crash_log = CrashLog(home, masker.mask_text)
    async with AsyncExitStack() as stack:
        stack.enter_context(crash_log.capture_errors())
        try:
            window = await stack.enter_async_context(open_window(home, theme, masker))
        except Exception as error:
            is_expected = isinstance(error, HookbenchError)
            error_message = str(error) if is_expected else crash_log.record_error(error)
            await _show_startup_error(error_message, theme, quit_requested)
            return 1
        tune_interpreter()
        crash_log.error_recorded.connect(window.save_drafts)
        crash_log.error_recorded.connect(window.app_context.bridge.failed)
        if previous_crash_message := crash_log.collect_previous_crashes():
            window.app_context.bridge.failed.emit(previous_crash_message)
        window.closed.connect(quit_requested.set)
        await quit_requested.wait()
    return 0


async def _show_startup_error(
    error_message: str, theme: Theme, quit_requested: asyncio.Event
) -> None:
    print(f"hookbench: {error_message}", file=sys.stderr)
    dialog = configure_widget(QDialog(), windowTitle="Hookbench cannot start", minimumWidth=480)
    button_row = create_row(None, create_button("Close", dialog.reject))
    dialog.setLayout(
        create_column(create_label(error_message, wrap=True), button_row, spacing=16, margins=20)
    )
    dialog.finished.connect(lambda _: quit_requested.set())
    theme.apply_style(dialog)
    dialog.show()
    await quit_requested.wait()
