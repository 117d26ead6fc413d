"""Prints a turn's events: the reply to standard output, and the rest to standard error."""

import sys

from hookbench.cli.output import escape_control_characters, print_stderr, print_stdout
from hookbench.engine import events
from hookbench.engine.agent.result import TurnResult
from hookbench.engine.journal.entries import Entry
from hookbench.engine.messages import Message, ToolCall
from hookbench.engine.utils.json_values import JsonObject
lazy from hookbench.engine.traces.formatting import describe_masking

_MAX_ERROR_CHARACTERS = 300


class TurnReporter:
    def __init__(self, stream_reply: bool) -> None:
        """If `stream_reply` is false, nothing is printed to standard output."""
        self.records: list[JsonObject] = []
        self._stream_reply = stream_reply
        self._reply = self._progress = ""
        self._is_line_open = False

    def handle_event(self, event: events.Event, entry: Entry | None) -> None:
        match event:
            case events.StepRecorded(record, is_partial=is_partial):
                self.records.append(record)
                if not is_partial:
                    self._show_warnings(record["verdict"])
            case events.TextReleased(text=text):
                self._show_reply(self._reply + text)
            case events.MessageAdded(message):
                self._show_message(message)
                if entry and entry.masked_count:
                    self._print_notice(describe_masking(entry.masked_count))
            case events.NoteAdded(text, warning=True):
                self._print_notice(text)
            case events.Progress(text):
                self._show_progress(text)
            case events.ApprovalPending():
                self._clear_progress()
                self._end_line()

    def report_outcome(self, result: TurnResult) -> None:
        self._clear_progress()
        if result.outcome != "completed":
            self._print_notice(f"hookbench: {result.problem or 'Stopped.'}")

    def _show_warnings(self, verdict: JsonObject) -> None:
        for warning in verdict.get("warnings", ()):
            self._print_notice(f"Warning: {warning.get('message') or warning.get('reason')}")

    def _show_message(self, message: Message) -> None:
        match message:
            case Message("assistant", text):
                self._show_reply(text)
                self._end_line()
                self._reply = ""
            case Message("tool", call=ToolCall(name=name), status="ok"):
                self._print_notice(f"{name} ran")
            case Message("tool", text, call=ToolCall(name=name), status=status):
                self._print_notice(f"{name} {status}: {text[:_MAX_ERROR_CHARACTERS]}")
            case Message("notice", text, status="ok"):
                self._print_notice(text)

    def _show_reply(self, reply: str) -> None:
        """Print the new part of `reply`. A trailing CR is withheld, since it may begin a CRLF."""
        printed_text = self._reply.removesuffix("\r")
        full_text = reply.removesuffix("\r")
        self._reply = reply
        if not full_text.startswith(printed_text):  # A verdict rewrote it.
            self._end_line()
            printed_text = ""
        if self._stream_reply and (new_text := full_text[len(printed_text) :]):
            self._clear_progress()
            print_stdout(new_text, end="")
            self._is_line_open = not new_text.endswith("\n")

    def _show_progress(self, text: str) -> None:
        """On a terminal, overwrite the progress line. Otherwise, print one line per activity."""
        if sys.stderr.isatty():
            self._clear_progress()
            self._end_line()
            print_stderr(text, end="")
        elif text.partition(":")[0] != self._progress.partition(":")[0]:
            print_stderr(text)
        self._progress = text

    def _clear_progress(self) -> None:
        if self._progress and sys.stderr.isatty():
            padding = " " * len(escape_control_characters(self._progress))
            print_stderr("", end=f"\r{padding}\r")
        self._progress = ""

    def _end_line(self) -> None:
        if self._is_line_open:
            print_stdout("")
        self._is_line_open = False

    def _print_notice(self, text: str) -> None:
        self._clear_progress()
        self._end_line()
        print_stderr(text)
