"""Times the window: startup, long chats, long traces and long replies.

Usage, from the checkout: python -m benchmarks.window
"""

import asyncio
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from PySide6.QtWidgets import QApplication

from benchmarks.qt import configure_environment, configure_model, run_in_qt
from benchmarks.workloads import MARKDOWN_REPLY
from hookbench.engine.events import TextReleased
from hookbench.engine.home import Home
from hookbench.ui.app import open_window, tune_interpreter
from hookbench.ui.engine_client.live_chat import PendingTurn
from tests.support.history import fill_conversation
from tests.support.server import ChatServer, make_text_response

REPLY_TEMPLATES = {
    "mixed": ("", MARKDOWN_REPLY),
    "one code block": ("```python\n", "def f(x):\n    return x + 1\n\n"),
    "one table": ("| a | b |\n|--|--|\n", "| 12 | some words |\n"),
    "one list": ("", "1. an item with *some* words\n"),
}
ON_FIRST_PAINT = """
from PySide6.QtCore import QTimer
Window.paintEvent = lambda *_: QTimer.singleShot(0, lambda: print(flush=True))
"""
EMPTY_WINDOW_PROGRAM = f"""
from PySide6.QtWidgets import QApplication, QMainWindow
class Window(QMainWindow): pass
{ON_FIRST_PAINT}
app = QApplication([]); window = Window(); window.resize(1280, 800); window.show(); app.exec()
"""
HOOKBENCH_PROGRAM = f"""
import gc; gc.disable()  # As `main` does before these imports.
from hookbench.cli.main import main
from hookbench.ui.window import MainWindow as Window
{ON_FIRST_PAINT}
main([])
"""


def measure_process_startup(program, home, idle_seconds=0):
    """Return the seconds until the first paint, and the PSS in MiB after `idle_seconds` more."""
    environment = os.environ | {"HOOKBENCH_HOME": str(home.root), "PYTHONDONTWRITEBYTECODE": ""}
    start_time = time.perf_counter()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], env=environment, **pipes) as child:
        child.stdout.readline()
        seconds = time.perf_counter() - start_time
        time.sleep(idle_seconds)
        memory = psutil.Process(child.pid).memory_full_info()
        child.kill()
    return seconds, getattr(memory, "pss", memory.rss) / 2**20


def measure_with_repaint(action):
    """Return the milliseconds that `action` and the resulting repaint take."""
    start_time = time.perf_counter()
    action()
    QApplication.processEvents()
    return (time.perf_counter() - start_time) * 1000


async def measure_until(action, condition):
    start_time = time.perf_counter()
    action()
    while not condition():  # noqa: ASYNC110 (widgets have no event to await)
        await asyncio.sleep(0.001)
    return (time.perf_counter() - start_time) * 1000


async def measure_chat(page, server, conversation_id):
    """Return the median ms to open, send and type, and the p99 ms to scroll chat and trace."""
    transcript = page.transcript
    editor = page.composer.editor

    def is_loaded():
        return transcript.rows and page.trace.model.root_nodes

    def is_answered():
        return not server.responses and not page.live_chat.pending_turn

    open_times = []
    send_times = []
    for _ in range(7):
        await measure_until(lambda: page.open_chat(""), lambda: not transcript.rows)
        open_times.append(await measure_until(lambda: page.open_chat(conversation_id), is_loaded))
        server.queue_responses(make_text_response("Done."))
        page.composer.set_text("Next")
        send_times.append(await measure_until(editor.enter_pressed.emit, is_answered))
    key_times = [await measure_in_callback(editor.insertPlainText, "a") for _ in range(50)]
    scroll_times = [
        [await measure_scroll(view.verticalScrollBar(), step) for _ in range(300)]
        for view, step in ((transcript, 120), (page.trace.view, 9))
    ]
    medians = map(statistics.median, (open_times, send_times, key_times))
    return [*medians, *map(compute_p99, scroll_times)]


async def measure_scroll(bar, step):
    await asyncio.sleep(0.005)  # Let an earlier page load.
    return await measure_in_callback(bar.setValue, bar.value() - step)


async def measure_in_callback(action, *args):
    """Time `action` outside any task, because repainting re-enters the event loop."""
    loop = asyncio.get_running_loop()
    duration = loop.create_future()
    loop.call_soon(lambda: duration.set_result(measure_with_repaint(lambda: action(*args))))
    return await duration


async def measure_stream(page, chunk_count, template_name):
    """Return the p99 ms of an update, for four-character chunks that arrive ten per update."""
    prefix, repeated_text = REPLY_TEMPLATES[template_name]
    text = prefix + repeated_text * (chunk_count * 4 // len(repeated_text) + 1)
    live_chat = page.live_chat
    live_chat.pending_turn = PendingTurn()
    page.transcript.scroll_to_end()
    samples = []
    for offset in range(0, chunk_count * 4, 40):
        event = TextReleased(f"{template_name}-{chunk_count}", text[offset : offset + 40])
        live_chat.pending_turn.apply_event(event)
        samples.append(await measure_in_callback(live_chat.events_received.emit, [(event, None)]))
    live_chat.pending_turn = None
    live_chat.events_received.emit([])
    return compute_p99(samples)


def compute_p99(samples):
    return statistics.quantiles(samples, n=100, method="inclusive")[98]


def measure_startup():
    configure_environment()
    programs = {"an empty Qt window": EMPTY_WINDOW_PROGRAM, "Hookbench": HOOKBENCH_PROGRAM}
    with tempfile.TemporaryDirectory() as directory, ChatServer() as server:
        home = Home(Path(directory))
        configure_model(home, server)
        runs = [
            {name: measure_process_startup(code, home)[0] for name, code in programs.items()}
            for _ in range(10)
        ]
        for name, code in programs.items():
            startup_ms = statistics.median(run[name] for run in runs[1:]) * 1000
            _, idle_mib = measure_process_startup(code, home, idle_seconds=5)
            print(f"startup of {name}: {startup_ms:.0f} ms; idle: {idle_mib:.0f} MiB")


async def main(directory, theme):
    home = Home(directory)
    conversations = {
        "100 messages": fill_conversation(home, 50, calls=0, answer=MARKDOWN_REPLY),
        "10,000 messages": fill_conversation(home, 5000, calls=0, answer=MARKDOWN_REPLY),
        "100,000 steps": fill_conversation(home, 6250, calls=3, answer=MARKDOWN_REPLY),
    }
    with ChatServer() as server:
        configure_model(home, server)
        async with open_window(home, theme) as window:
            tune_interpreter()
            print("ms: open, send, key (medians); scroll chat, scroll trace (99th percentile)")
            for name, conversation in conversations.items():
                times = await measure_chat(window.chat_page, server, conversation)
                print(f"{name:>16}", *(f"{ms:6.1f}" for ms in times))
            print("ms: an update in a reply of 500, 5,000 and 20,000 chunks (99th percentile)")
            for template_name in REPLY_TEMPLATES:
                await measure_stream(window.chat_page, 200, template_name)
                times = [
                    await measure_stream(window.chat_page, n, template_name)
                    for n in (500, 5000, 20000)
                ]
                print(f"{template_name:>16}", *(f"{ms:6.1f}" for ms in times))


if __name__ == "__main__":
    measure_startup()
    run_in_qt(main)
