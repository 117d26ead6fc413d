"""Helpers for the benchmarks of the window."""

import asyncio
import os
import sys
import tempfile
import time
from contextlib import asynccontextmanager
from itertools import pairwise
from pathlib import Path

from PySide6.QtCore import Qt, QTimer
from PySide6.QtWidgets import QApplication

# isort: split
import qasync

from hookbench.engine.models.registry.profiles import Profile
from hookbench.engine.settings import SettingsFile
from hookbench.ui.widgets.theme import Theme


def configure_environment():
    """Render offscreen if there is no display, and do not probe for the user's model servers."""
    if sys.platform == "linux" and not any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY"))):
        os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")
    os.environ["HOOKBENCH_LOCAL_SERVERS"] = ""


def run_in_qt(main):
    """Run `main(directory, theme)` in Qt's event loop, with a temporary `directory`."""
    configure_environment()
    application = QApplication([])
    application.setQuitOnLastWindowClosed(False)
    application.setAttribute(Qt.ApplicationAttribute.AA_DontUseNativeDialogs)
    with (
        tempfile.TemporaryDirectory() as temporary_directory,
        asyncio.Runner(loop_factory=lambda: qasync.QEventLoop(application)) as runner,
    ):
        runner.run(main(Path(temporary_directory), Theme(application)))


def configure_model(home, server, **settings):
    """Make `server` the default model, with a context window of 8,000 tokens."""
    home.create()
    profile = Profile(name="m", kind="compatible", model="m", base_url=server.url, window=8000)
    defaults = {"profiles": [profile], "model": "m", "titles": False}
    SettingsFile(home.settings).update(lambda _: defaults | settings)


@asynccontextmanager
async def measure_stall(description):
    """Print the longest gap between the ticks of a 1 ms timer while the block runs."""
    ticks = [time.perf_counter()]
    timer = QTimer(interval=1, timerType=Qt.TimerType.PreciseTimer)
    timer.timeout.connect(lambda: ticks.append(time.perf_counter()))
    timer.start()
    yield
    elapsed_seconds = time.perf_counter() - ticks[0]
    await asyncio.sleep(0.15)
    timer.stop()
    stall = max(later - earlier for earlier, later in pairwise(ticks)) * 1000
    print(f"{description:<44} {elapsed_seconds:5.2f} s; longest stall {stall:4.0f} ms", flush=True)
