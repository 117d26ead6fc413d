"""The row widget for a tool call: a card that expands to show its diff and its details."""

from typing import override

from PySide6.QtWidgets import QWidget

from hookbench.engine.hooks.approvals import readable
from hookbench.engine.hooks.approvals.formatting import escape_invisible_characters
from hookbench.engine.utils.json_values import JsonObject, as_text
from hookbench.ui.chat.changes.call_diff import CallDiffView, LineCountLabel
from hookbench.ui.chat.transcript import rows
from hookbench.ui.chat.transcript.base_widgets import (
    MAX_DETAIL_LINES,
    CollapsibleSection,
    RowWidget,
    create_titled_layout,
)
from hookbench.ui.chat.transcript.code_view import IncrementalTextView
from hookbench.ui.chat.transcript.controls import TranscriptControls
from hookbench.ui.engine_client.latest_task import LatestTask
from hookbench.ui.widgets.banners import StatusIndicator, StatusLabel
from hookbench.ui.widgets.controls import ElidedLabel, create_label
from hookbench.ui.widgets.layouts import create_column, create_frame, create_row
lazy from hookbench.ui.engine_client.changes import CallDiff

_STATE_INDICATORS = {
    "running": StatusIndicator("spinner-gap", "running", "muted"),
    "waiting": StatusIndicator("question", "waiting", "warn"),
    "ok": StatusIndicator("check-circle", "done", "good"),
    "error": StatusIndicator("warning-circle", "failed", "bad"),
    "blocked": StatusIndicator("prohibit", "denied", "bad"),
    "cancelled": StatusIndicator("stop-circle", "stopped", "muted"),
}
_WRITE_TOOLS = ("files.write", "files.edit")
_FAILED_STATES = ("error", "blocked")
_MAX_INLINE_RESULT_LENGTH = 60
_MAX_REASON_LENGTH = 160
_IMPORTED_TEXT = "File changes cannot be shown: an imported trace does not contain their content."
_NO_DIFF_TEXT = "No diff is stored: the file did not change, or its checkpoint no longer exists."


class ToolCallWidget(RowWidget):
    def __init__(self, controls: TranscriptControls) -> None:
        self._bridge = controls.bridge
        self._controls = controls
        self._checkpoint_ids: list[int] = []
        self._call_diff: CallDiff | None = None
        self._load_error = ""
        self.diff_section: CallDiffView | None = None
        self.line_count_label: LineCountLabel | None = None
        self.summary_label = ElidedLabel(style_class="muted")
        self._status_label = StatusLabel()
        self._status_row = create_row(self._status_label, spacing=12, margins=(8, 0))
        self._section = CollapsibleSection(
            controls,
            self._create_body,
            self._update_body,
            (self.summary_label, 1),
            self._status_row,
        )
        self.reason_label = create_label(style_class="muted", wrap=True)
        self.reason_label.setContentsMargins(12, 0, 8, 6)
        column = create_column(self._section, self.reason_label, spacing=0, margins=4)
        card = create_frame(column, "card")
        super().__init__(create_column(card), 12)
        self._load_task = LatestTask(controls.bridge, self)
        controls.changes.changed.connect(self._start_diff_load)

    @override
    def update_content(self, row: rows.ToolCallRow) -> None:
        self.row = row
        self.summary_label.setText(escape_invisible_characters(_format_summary(row)))
        self.reason_label.setText(escape_invisible_characters(_format_reason(row)))
        self.reason_label.setVisible(bool(self.reason_label.text()))
        self._status_label.set_indicator(_STATE_INDICATORS[row.state])
        self._section.set_header(row.key, escape_invisible_characters(row.call.name[:60]))
        self._start_diff_load()

    def _start_diff_load(self) -> None:
        """Load the call's diff, once the tracker knows its checkpoints."""
        tracker = self._controls.changes
        if not (self.row and self.row.parent_message_id and tracker.live_chat):
            return
        checkpoint_ids = [
            call.checkpoint_id for call in tracker.get_calls(self.row.parent_message_id)
        ]
        if checkpoint_ids == self._checkpoint_ids:
            return
        # An imported copy of the chat has the same row keys, so it reuses this widget.
        self._checkpoint_ids, self._call_diff = checkpoint_ids, None
        self._load_task.cancel()
        if self.line_count_label:
            self.line_count_label.hide()
        self._update_diff_section()
        if checkpoint_ids:
            self._load_task.start(self._load_diff(tracker.live_chat.id), self._show_load_error)

    async def _load_diff(self, conversation_id: str) -> None:
        service = self._controls.changes.app_context.changes
        self._call_diff = await service.load_call_diff(conversation_id, self._checkpoint_ids)
        if not self.line_count_label:
            self.line_count_label = LineCountLabel()
            self._status_row.insertWidget(0, self.line_count_label)
        self.line_count_label.set_diff(self._call_diff)
        self.line_count_label.show()
        self._update_diff_section()

    def _show_load_error(self, message: str) -> None:
        self._load_error = f"The diff cannot be loaded: {message}"
        self._update_diff_section()

    def _update_diff_section(self) -> None:
        if not (section := self.diff_section):
            return
        name = self.row.call.name
        if self._call_diff:
            section.set_diff(self._call_diff)
        elif self._checkpoint_ids or self.row.state != "ok":
            section.show_message(self._load_error)
        elif self._controls.is_read_only:
            section.show_message(_IMPORTED_TEXT if name in (*_WRITE_TOOLS, "shell.run") else "")
        else:
            section.show_message(_NO_DIFF_TEXT if name in _WRITE_TOOLS else "")

    def _create_body(self) -> QWidget:
        self._arguments_view = IncrementalTextView("Arguments", MAX_DETAIL_LINES)
        self._result_view = IncrementalTextView("Result", MAX_DETAIL_LINES)
        self._result_frame = create_frame(
            create_titled_layout(create_label("Result", "muted"), self._result_view, "result"),
            "code",
        )
        arguments_frame = create_frame(
            create_titled_layout(
                create_label("Arguments", "muted"), self._arguments_view, "arguments"
            ),
            "code",
        )
        self.diff_section = CallDiffView()
        return create_frame(
            create_column(self.diff_section, arguments_frame, self._result_frame, margins=8)
        )

    def _update_body(self) -> None:
        async def show_arguments(args: JsonObject) -> None:
            text = await self._bridge.run_in_thread(readable, args)
            self._arguments_view.set_source(text.rstrip())

        self._bridge.spawn_task(show_arguments(self.row.call.args), owner=self)
        self._result_view.set_source(self.row.result)
        self._result_frame.setVisible(bool(self.row.result))
        self._update_diff_section()


def _format_reason(row: rows.ToolCallRow) -> str:
    """Return the start of a failed or blocked call's result, or "" for any other call."""
    if row.state not in _FAILED_STATES:
        return ""
    suffix = "…" if len(row.result) > _MAX_REASON_LENGTH else ""
    return " ".join(row.result[:_MAX_REASON_LENGTH].split()) + suffix


def _format_summary(row: rows.ToolCallRow) -> str:
    """Return the arguments on one line, followed by the result if it is short."""
    args = row.call.args
    is_write = row.call.name in _WRITE_TOOLS and "path" in args
    values = [args["path"]] if is_write else list(args.values())[:8]
    summary = ", ".join(" ".join(as_text(value)[:100].split()) for value in values)
    result = row.result[:200].strip()
    is_short = len(result) <= _MAX_INLINE_RESULT_LENGTH and "\n" not in result
    if row.state in _FAILED_STATES or (row.state == "ok" and (is_write or not is_short)):
        return summary
    first_line = result.partition("\n")[0]
    return f"{summary}   →  {first_line}" if first_line else summary
