"""The dialog that asks the user to approve one step."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Literal, override

from PySide6.QtCore import Qt, QTimer, Signal
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QDialog, QLayout, QMenu, QSizePolicy, QWidget

from hookbench.engine.hooks.approvals import Approval, Approved, Denied, Remember
from hookbench.engine.hooks.approvals.advance_decisions import DecidedCall
from hookbench.engine.hooks.approvals.formatting import escape_invisible_characters
from hookbench.engine.hooks.approvals.run_details import describe_trial, format_position
from hookbench.ui.approvals.editor import TargetEditor
from hookbench.ui.approvals.grant_menu import populate_grant_menu
from hookbench.ui.approvals.queue_view import QueueView
from hookbench.ui.approvals.request_view import RequestView
from hookbench.ui.engine_client.bridge import EngineBridge
from hookbench.ui.engine_client.live_chat import LiveChat
from hookbench.ui.widgets.banners import Banner
from hookbench.ui.widgets.controls import (
    IconView,
    attach_menu,
    configure_widget,
    create_button,
    create_label,
    create_line_edit,
    format_tooltip,
)
from hookbench.ui.widgets.layouts import (
    create_column,
    create_frame,
    create_row,
    measure_layout_height,
)
from hookbench.ui.widgets.progress import JobView
from hookbench.ui.widgets.theme import get_icon

type _Mode = Literal["request", "editing", "trial", "queue"]

ENABLE_DELAY_MS = 500
"""How long the allow buttons stay disabled, so that input meant for another widget is ignored."""
REPEAT_ENABLE_DELAY_MS = 1500
"""For a repeated request, which looks like the one that the user has just answered."""
_MARGIN = 16
_MIN_BODY_HEIGHT = 24


class ApprovalDialog(QDialog):
    """To prevent accidents, it takes no focus and has no default button or allow shortcut."""

    answered = Signal(object)
    content_changed = Signal()
    """Emitted when `measure_height` may return another value."""

    def __init__(
        self, parent: QWidget, approval: Approval, live_chat: LiveChat, bridge: EngineBridge
    ) -> None:
        super().__init__(parent)
        configure_widget(self, windowTitle=approval.title)
        self.setAttribute(Qt.WidgetAttribute.WA_ShowWithoutActivating)
        self._approval = approval
        self._live_chat = live_chat
        self._mode: _Mode = "request"
        self._is_busy = False
        self._is_trial_refused = False
        self._editor: TargetEditor | None = None
        self._queue_view: QueueView | None = None
        self._enable_timer = QTimer(self, singleShot=True)
        self._enable_timer.timeout.connect(self._update_enabled_states)
        self._request_view = RequestView(approval)
        self._error_banner = Banner()
        self._job_view = JobView(bridge)
        self.note = create_line_edit(
            "Note for the model", placeholder="Optional note, sent to the model if you deny"
        )
        heading, actions = self._create_heading(), self._create_actions()
        self._footer = create_frame(create_column(self.note, actions))
        self._column = create_column(heading, self._error_banner, margins=_MARGIN)
        self._add_body(self._request_view)
        self._column.addWidget(self._job_view)
        self._column.addWidget(self._footer)
        self.setLayout(self._column)

        self._request_view.options_changed.connect(self._update_controls)
        self._request_view.content.view_added.connect(self.content_changed)
        self._job_view.busy_changed.connect(self._on_busy_changed)
        # A draft that equals the target was accepted, and its new diff is what needs review.
        if approval.draft not in (None, approval.target):
            self._start_editing()
        else:
            self._set_mode("request")

    @property
    def is_showing_queue(self) -> bool:
        return self._mode == "queue"

    def measure_height(self, width: int) -> int:
        """Return the height that fits the content at `width`. It may exceed the screen's."""
        body_width = width - 2 * _MARGIN
        if self._queue_view:
            body_height = self._queue_view.estimate_height()
        else:
            body_height = self._request_view.measure_height(body_width)
        return measure_layout_height(self, width) + body_height  # The layout ignores the body.

    @override
    def showEvent(self, event: QShowEvent) -> None:
        super().showEvent(event)
        # It receives keystrokes if the window manager focuses the dialog.
        (self._queue_view or self.note).setFocus()
        self._delay_approval()

    @override
    def reject(self) -> None:
        """Deny the step. Closing the dialog and Escape also call this."""
        self.answered.emit(Denied(self.note.text().strip()))
        super().reject()

    def _add_body(self, body: QWidget) -> None:
        body.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Ignored)
        body.setMinimumHeight(_MIN_BODY_HEIGHT)
        self._column.insertWidget(2, body, 1)

    def _create_heading(self) -> QLayout:
        approval = self._approval
        icon = get_icon("pause-circle" if approval.is_breakpoint else "shield-warning", "warn")
        self._title_label = create_label(approval.title, "heading", wrap=True)
        self._origin_label = create_label(_format_origin(approval), "muted")
        self._position_label = create_label(format_position(approval), "counter")
        self._queue_button = create_button("Review all", self._start_loading_queue, "list-bullets")
        return create_row(
            IconView(icon, 20),
            (self._title_label, 1),
            self._origin_label,
            self._position_label,
            self._queue_button,
        )

    def _create_actions(self) -> QLayout:
        icon_name = "play" if self._approval.is_breakpoint else "check"
        self._allow_button = create_button("", self._emit_approval, icon_name, "primary")
        self._step_button = create_button(
            "Step", partial(self._emit_approval, step=True), "skip-forward"
        )
        self._edit_button = create_button("Edit…", self._start_editing)
        self._discard_button = create_button("", self._discard_changes)
        self._preview_button = create_button("Preview", self._start_trial, "eye")
        self._remember_button = attach_menu(create_button("Remember"), self._populate_grant_menu)
        return create_row(
            create_button("Deny", self.reject, "prohibit"),
            None,
            self._edit_button,
            self._discard_button,
            self._preview_button,
            self._remember_button,
            self._step_button,
            self._allow_button,
        )

    def _set_mode(self, mode: _Mode) -> None:
        self._mode = mode
        message = escape_invisible_characters(self._approval.error_message)
        is_for_draft = self._approval.draft not in (None, self._approval.target)
        is_relevant = mode == "editing" if is_for_draft else mode in ("request", "editing")
        self._error_banner.show_message(message if is_relevant else "")
        self._job_view.status_banner.show_message("")
        self._update_controls()

    def _update_controls(self) -> None:
        approval, mode = self._approval, self._mode
        is_request = mode == "request"
        visibilities = {
            self._request_view: mode != "queue",
            self._job_view: self._is_busy or bool(self._job_view.status_banner.text),
            self._footer: mode != "queue",
            self._origin_label: mode != "queue" and bool(self._origin_label.text()),
            self._position_label: mode != "queue" and bool(self._position_label.text()),
            self._queue_button: is_request and bool(approval.load_queued),
            self._edit_button: is_request and approval.is_editable,
            self._preview_button: is_request and bool(approval.preview.run_trial),
            self._remember_button: is_request and bool(approval.suggested_conditions),
            self._discard_button: mode in ("editing", "trial"),
            self._step_button: approval.is_breakpoint,
            self._allow_button: not (mode == "trial" and self._is_trial_refused),
        }
        # Hide before showing: with all buttons visible at once, the dialog would grow.
        for widget, is_visible in sorted(visibilities.items(), key=lambda item: item[1]):
            widget.setVisible(is_visible)
        unedited = "Continue" if approval.is_breakpoint else "Allow once"
        allow_text = {"editing": "Allow as edited", "trial": "Apply"}.get(mode, unedited)
        discard_text = "Discard" if mode == "trial" else "Discard the edit"
        for button, text in (
            (self._allow_button, allow_text),
            (self._discard_button, discard_text),
        ):
            button.setText(text)
            button.setAccessibleName(text)
        self._title_label.setText("Review the queued calls" if mode == "queue" else approval.title)
        self._update_enabled_states()
        self.content_changed.emit()

    def _delay_approval(self) -> None:
        is_repeated = self._mode == "request" and self._approval.error_message
        self._enable_timer.start(REPEAT_ENABLE_DELAY_MS if is_repeated else ENABLE_DELAY_MS)
        self._update_enabled_states()

    def _update_enabled_states(self) -> None:
        is_idle = not self._is_busy
        can_approve = is_idle and not self._enable_timer.isActive()
        for button in (self._allow_button, self._step_button, self._remember_button):
            button.setEnabled(can_approve)
        self._edit_button.setEnabled(is_idle)
        self._queue_button.setEnabled(is_idle)
        self._request_view.set_options_enabled(is_idle and self._mode != "trial")
        has_options = bool(self._request_view.selected_options)
        self._preview_button.setEnabled(can_approve and not has_options)
        tooltip = (
            "A preview runs without the checked options."
            if has_options
            else "Run it without changing your files, then apply or discard its changes."
        )
        self._preview_button.setToolTip(format_tooltip(tooltip))

    def _on_busy_changed(self, is_busy: bool) -> None:
        self._is_busy = is_busy
        if not is_busy:
            (self._queue_view or self.note).setFocus()
            self._delay_approval()
        self._update_controls()

    def _start_editing(self) -> None:
        approval = self._approval
        self._editor = TargetEditor(approval.target if approval.draft is None else approval.draft)
        self._request_view.show_editor(self._editor)
        self._set_mode("editing")
        self._editor.setFocus()

    def _discard_changes(self) -> None:
        """Leave the edit, the preview's result or the queue, and show the request again."""
        if self._queue_view:
            self._queue_view.hide()
            self._queue_view.deleteLater()
        self._editor = None
        self._queue_view = None
        self._request_view.show_request()
        self._set_mode("request")
        self.note.setFocus()  # Otherwise the focus would move to the allow button.
        self._delay_approval()

    def _start_trial(self) -> None:
        async def run_trial() -> None:
            trial = await self._live_chat.run_trial(self._approval)
            self._is_trial_refused = bool(trial.refusal_reason)
            self._request_view.show_trial(trial.diff, trial.output)
            self._set_mode("trial")
            color_role = "warn" if trial.refusal_reason else "accent"
            self._job_view.status_banner.show_message(describe_trial(trial), color_role)

        self.note.setFocus()
        self._job_view.start_job("Running the preview…", run_trial())

    def _start_loading_queue(self) -> None:
        async def load_queue() -> None:
            approvals = [self._approval, *await self._live_chat.load_queued(self._approval)]
            self._queue_view = QueueView(approvals, self._live_chat.advance_decisions.find_decision)
            self._queue_view.closed.connect(self._discard_changes)
            self._queue_view.submitted.connect(self._submit_queue)
            self._add_body(self._queue_view)
            self._queue_view.show()
            self._set_mode("queue")

        self.note.setFocus()
        self._job_view.start_job("Loading the queued calls…", load_queue())

    def _submit_queue(
        self, decision: Approved | Denied | None, decided_calls: Sequence[DecidedCall]
    ) -> None:
        self._live_chat.advance_decisions.set_decisions(decided_calls)
        if decision:
            self.answered.emit(decision)
            return
        if self._live_chat.advance_decisions.has_denial(self._approval):
            self._approval = replace(self._approval, suggested_conditions=())
        self._discard_changes()

    def _populate_grant_menu(self, menu: QMenu) -> None:
        options = self._request_view.selected_options

        def emit_grant(remember: Remember) -> None:
            self.answered.emit(Approved(remember=remember, options=options))

        populate_grant_menu(menu, self._approval, bool(options), emit_grant)

    def _emit_approval(self, step: bool = False) -> None:
        try:
            edited = self._editor.get_value() if self._editor else None
        except ValueError as error:
            self._error_banner.show_message(f"The edit is not JSON: {error}")
            self.content_changed.emit()
            return
        options = self._request_view.selected_options
        self.answered.emit(
            Approved(edited, step=step, options=options, apply_trial=self._mode == "trial")
        )


def _format_origin(approval: Approval) -> str:
    """Return the hook point of a breakpoint, or the source of a tool that is not built in."""
    if approval.is_breakpoint:
        return approval.point
    if approval.source in ("", "builtin"):
        return ""
    if approval.source == "python":
        return "Python tool"
    return escape_invisible_characters(approval.source.replace("mcp:", "MCP server "))
