"""The real app, controlled through its standard input.

Each line is a Python expression. Its value, awaited if necessary, is printed as one line of JSON.
"""

import asyncio
import ctypes
import inspect
import json
import os
import resource
import sys
import threading
from contextlib import asynccontextmanager

from PySide6.QtCore import QTimer
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QLabel

from hookbench.cli.main import main
from hookbench.ui import app
from tests.support.window import WindowDriver, find_visible_widgets, wait_until


def raise_test_error(*_):
    raise ValueError("test error with " + os.environ.get("SOME_KEY", "nothing"))


def trigger_segfault():
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    ctypes.string_at(0)


async def evaluate_stdin(window):
    loop = asyncio.get_running_loop()
    lines = asyncio.Queue()
    loop.add_reader(0, lambda: lines.put_nowait(os.read(0, 1 << 16)))
    names = {
        "user": WindowDriver(window, QTest),
        "window": window,
        "app_context": window.app_context,
    }
    helpers = {
        "threading": threading,
        "QTimer": QTimer,
        "QLabel": QLabel,
        "find_visible_widgets": find_visible_widgets,
        "wait_until": wait_until,
    }
    while line := await lines.get():
        value = eval(line, globals() | names | helpers)
        value = await value if inspect.iscoroutine(value) else value
        print(json.dumps(value, default=str), flush=True)
    loop.remove_reader(0)
    window.close()


@asynccontextmanager
async def open_window(*args, original_open_window=app.open_window):
    async with original_open_window(*args) as window:
        window.activateWindow()
        evaluation_task = asyncio.create_task(evaluate_stdin(window))
        evaluation_task.add_done_callback(lambda task: task.cancelled() or task.result())
        yield window
        evaluation_task.cancel()


if __name__ == "__main__":
    app.open_window = open_window
    sys.exit(main([]))
