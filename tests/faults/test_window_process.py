"""Runs the window in a subprocess, to test crashes, signals and concurrent instances."""

import json
import resource
import signal
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path

import psutil
import pytest

from hookbench.engine.journal.store import Journal
from tests.cli.conftest import CommandProcess
from tests.faults.test_corruption import corrupt_conversation, populate_journal
from tests.support.server import HANG, make_text_response, make_tool_call_response
from tests.support.window import default_settings  # noqa: F401

pytestmark = pytest.mark.usefixtures("default_settings")


class WindowProcess(CommandProcess):
    def send_python(self, expression):
        self.stdin.write(expression.encode() + b"\n")
        self.stdin.flush()

    def evaluate_python(self, expression):
        self.send_python(expression)
        return json.loads(self.read_until(self.stdout.fileno(), "\n"))

    def wait_until(self, condition):
        """Return the value of the expression `condition` once it is true."""
        return self.evaluate_python(f"wait_until(lambda: {condition})")

    def type_draft(self, text):
        """Type `text`, and save the drafts as the periodic timer would."""
        self.evaluate_python(f"user.type_text('Message', {text!r})")
        self.evaluate_python("window.save_drafts()")

    def wait_for_error(self, expected_text):
        return self.wait_until(f"{expected_text!r} in (text := window.error_banner.text) and text")

    @property
    def draft(self):
        return self.wait_until("window.chat_page.composer.text")

    def quit_cleanly(self):
        assert self.wait_for_exit().returncode == 0 and "Traceback" not in self.err, self.err


@pytest.fixture
def start_window():
    with ExitStack() as stack:

        def start_window_process():
            pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
            command = [sys.executable, "-m", "tests.faults.window_worker"]
            window = stack.enter_context(
                WindowProcess(command, cwd=Path(__file__).parents[2], **pipes)
            )
            stack.callback(window.kill)
            window.evaluate_python("window.isVisible()")
            return window

        yield start_window_process


def test_crash_preserves_draft_and_is_reported_once_at_next_start(start_window, home):
    first = start_window()
    first.evaluate_python("user.type_text('Message', 'Half a thought')")
    first.wait_until(f"'thought' in open({str(home.root / 'window.ini')!r}).read()")
    first.send_python("trigger_segfault()")
    assert first.wait(60) == -signal.SIGSEGV

    second = start_window()
    error_message = second.wait_for_error("crashed last time")
    (report,) = home.crashes.glob("*.txt")
    assert str(report) in error_message and "in trigger_segfault" in report.read_text()
    assert second.draft == "Half a thought"
    second.quit_cleanly()
    assert list(home.crashes.iterdir()) == [report]


def test_unhandled_exception_saves_draft_and_is_reported_with_keys_masked(
    start_window, home, monkeypatch
):
    monkeypatch.setenv("SOME_KEY", "opensesame")
    app = start_window()
    load_key = "lambda workbench: workbench.keychain.get_environment_key('SOME_KEY')"
    app.evaluate_python(f"app_context.bridge.run_in_engine({load_key})")
    failing_expressions = [
        "QTimer.singleShot(0, raise_test_error)",
        "threading.Thread(target=raise_test_error).start()",
        "app_context.spawn_task(app_context.bridge.run_in_engine(raise_test_error))",
        "app_context.bridge.run_in_engine("
        "lambda _: asyncio.get_running_loop().call_soon(raise_test_error))",
    ]
    for number, expression in enumerate(failing_expressions):
        app.evaluate_python(f"user.type_text('Message', 'Draft {number}')")
        app.evaluate_python("window.error_banner.show_message('')")
        app.evaluate_python(expression)
        assert "test error with [masked:key]" in app.wait_for_error("Internal error")
        assert f"Draft {number}" in (home.root / "window.ini").read_text()
    (report,) = home.crashes.glob("*.txt")
    assert report.read_text().count("ValueError: test error with [masked:key]") == len(
        failing_expressions
    )


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL], ids=["quit", "killed"])
def test_signal_with_dialogs_open_runs_no_tool_and_is_shown_after_restart(
    start_window, server, workspace, signal_number
):
    server.queue_responses(make_tool_call_response("files.write", path="a", content="x"))
    first = start_window()
    first.evaluate_python("user.send_message('Go')")
    first.evaluate_python("user.wait_for_approval()")
    first.evaluate_python("app_context.view_requested.emit('models')")
    first.send_signal(signal_number)
    assert first.wait(60) == (0 if signal_number == signal.SIGTERM else -signal_number)

    second = start_window()
    expected_text = "Stopped" if signal_number == signal.SIGTERM else "This turn was interrupted"
    second.wait_until(
        f"any({expected_text!r} in label.text() for label in find_visible_widgets(QLabel))"
    )
    assert ("did not close properly" in second.evaluate_python("window.error_banner.text")) == (
        signal_number == signal.SIGKILL
    )
    assert (list(workspace.iterdir()), len(server.requests)) == ([], 1)


def test_quit_event_stops_turn_and_saves_draft(start_window, server, home):
    server.queue_responses(make_text_response("Half", HANG))
    app = start_window()
    app.evaluate_python("user.send_message('Go')")
    app.wait_until("(chat := window.live_chat) and chat.pending_turn and chat.pending_turn.text")
    app.evaluate_python("user.type_text('Message', 'And then')")
    app.evaluate_python("qApp.quit()")
    assert app.wait(60) == 0 and list(home.crashes.iterdir()) == []
    assert "And then" in (home.root / "window.ini").read_text()
    with closing(Journal(home.journal)) as journal:
        assert [c.is_running for c in journal.list_conversations()] == [False]


def test_two_windows_merge_drafts_and_settings(start_window):
    one, two = start_window(), start_window()
    # A running window must not be reported as crashed.
    assert two.evaluate_python("window.error_banner.text") == ""
    one.type_draft("a")
    two.evaluate_python("window.save_drafts()")
    two.type_draft("a banana")
    one.type_draft("an apple")
    one.evaluate_python("app_context.update_settings(lambda _: {'theme': 'dark'})")
    two.evaluate_python("app_context.update_settings(lambda _: {'plugin_folders': ['.']})")
    for window in (one, two):
        window.quit_cleanly()
    three = start_window()
    assert sorted(three.draft.split("\n\n")) == ["a banana", "an apple"]
    assert three.evaluate_python(
        "[app_context.settings.theme, app_context.settings.plugin_folders]"
    ) == ["dark", ["."]]


def test_window_and_command_share_conversation(start_window, server, hookbench):
    server.queue_responses(
        make_text_response("One"), make_text_response("Two"), make_text_response("Thr", HANG)
    )
    app = start_window()
    app.evaluate_python("user.run_turn('1')")
    conversation = app.evaluate_python("window.chat_page.live_chat.id")
    assert hookbench("ask", "2", "--conversation", conversation).out == "Two\n"
    app.evaluate_python("user.send_message('3')")
    app.wait_until("(turn := window.live_chat.pending_turn) and turn.text")
    assert [m["content"] for m in server.requests[2]["messages"]] == ["1", "One", "2", "Two", "3"]
    assert "another turn" in hookbench("ask", "4", "--conversation", conversation).err
    app.wait_until("'Two' in user.replies")


def test_full_disk_is_reported_and_message_can_be_resent(start_window, server):
    server.queue_responses(make_text_response("One"), make_text_response("Two"))
    app = start_window()
    app.evaluate_python("user.run_turn('1')")
    unlimited = resource.RLIM_INFINITY
    psutil.Process(app.pid).rlimit(resource.RLIMIT_FSIZE, (0, unlimited))
    app.evaluate_python("user.run_turn('A long message')")
    app.wait_until("'disk full' in window.chat_page.error_banner.text")
    app.wait_for_error("Drafts cannot be saved")
    assert (app.draft, len(server.requests)) == ("A long message", 1)
    psutil.Process(app.pid).rlimit(resource.RLIMIT_FSIZE, (unlimited, unlimited))
    app.evaluate_python("user.click_widget('Send')")
    app.wait_until("user.replies == ['One', 'Two']")
    app.quit_cleanly()


def test_journal_corruption_is_reported_then_salvaged_at_next_start(start_window, home):
    populate_journal(home.journal, ["apples", "pears"])
    corrupt_conversation(home.journal, "pears")
    first = start_window()
    first.evaluate_python("user.click_item('Chats list', 'pears')")
    first.wait_for_error("is damaged")
    first.quit_cleanly()
    second = start_window()
    assert "Recovered 1 of" in second.wait_for_error(f"moved to {home.journal}.1.damaged")
    second.evaluate_python("user.click_item('Chats list', 'apples')")
    second.wait_until("bool(window.chat_page.transcript.rows)")


def test_settings_corrupted_at_runtime_are_reported_and_not_overwritten(start_window, home):
    app = start_window()
    home.settings.write_text('{"theme": ')
    app.evaluate_python("user.run_turn('Go')")
    app.wait_until("'settings.json:1' in window.chat_page.error_banner.text")
    assert app.draft == "Go"
    app.evaluate_python(
        "app_context.spawn_task(app_context.update_settings(lambda _: {'theme': 'dark'}))"
    )
    app.wait_for_error("settings.json:1")
    app.evaluate_python("window.restore_session()")
    app.evaluate_python("user.click_widget('Set it aside')")
    app.wait_for_error(quarantined_path := f"{home.settings}.1.damaged")
    assert Path(quarantined_path).read_text() == '{"theme": '


def test_corrupt_files_are_quarantined_and_reported_at_startup(start_window, home):
    for file in (files := (home.settings, home.journal, home.root / "window.ini")):
        file.write_text("Garbage " * 99)
    app = start_window()
    for file in files:
        app.wait_for_error(quarantined_path := f"{file}.1.damaged")
        assert Path(quarantined_path).read_text() == "Garbage " * 99
