"""Lists the calls of one reply, so that the user can review them together and decide each."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QListWidget, QListWidgetItem, QStackedWidget, QWidget

from hookbench.engine.hooks.approvals import Approval, Approved, Denied
from hookbench.engine.hooks.approvals.advance_decisions import DecidedCall
from hookbench.engine.hooks.approvals.formatting import escape_invisible_characters
from hookbench.engine.hooks.approvals.run_details import summarize_arguments
from hookbench.ui.approvals.request_view import RequestView
from hookbench.ui.widgets.banners import Banner, StatusIndicator
from hookbench.ui.widgets.controls import (
    ElidedLabel,
    configure_widget,
    create_button,
    create_label,
    create_line_edit,
)
from hookbench.ui.widgets.layouts import create_column, create_frame, create_row

type Decision = Approved | Denied | None

_LIST_WIDTH = 232
_INDICATORS = frozendict(
    {
        Approved: StatusIndicator("check-circle", "Allow", "good"),
        Denied: StatusIndicator("prohibit", "Deny", "bad"),
        type(None): StatusIndicator("circle-dashed", "Undecided", "muted"),
    }
)


class QueueView(QWidget):
    """No decision takes effect until the user submits them all."""

    closed = Signal()
    submitted = Signal(object, object)
    """Emitted with the decision on the first call or None, and a `DecidedCall` for each other."""

    def __init__(
        self, approvals: Sequence[Approval], find_decision: Callable[[Approval], Decision]
    ) -> None:
        """`approvals` starts with the pending request. `find_decision` gives earlier decisions."""
        super().__init__()
        self._approvals = approvals
        self._decisions = [find_decision(approval) for approval in approvals]
        self._views: dict[int, RequestView] = {}
        self._list = configure_widget(QListWidget(), "card", "Queued calls")
        self._list.setFixedWidth(_LIST_WIDTH)
        self._list.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self._stack = QStackedWidget()
        self._title_label = ElidedLabel(style_class="strong")
        self._error_banner = Banner()
        self._summary_label = create_label(style_class="muted")
        self._note = create_line_edit("Note for this call", placeholder="Optional note if you deny")
        self._deny_button = create_button(
            "Deny", self._deny_call, "prohibit", name="Deny this call"
        )
        self._reset_button = create_button("Decide later", partial(self._decide_call, None))
        self._allow_button = create_button(
            "Allow", self._allow_call, "check", name="Allow this call"
        )
        self._submit_button = create_button("Submit decisions", self._submit, style_class="primary")
        call_column = create_column(
            self._title_label,
            self._error_banner,
            (self._stack, 1),
            create_row((self._note, 1), self._deny_button, self._reset_button, self._allow_button),
        )
        footer = create_row(
            create_button("Back", self.closed.emit, "arrow-left"),
            None,
            self._summary_label,
            self._submit_button,
            spacing=12,
        )
        footer.setContentsMargins(0, 12, 0, 0)
        calls = create_row(self._list, (call_column, 1), spacing=16)
        self.setLayout(create_column((calls, 1), create_frame(footer, "footer"), spacing=12))
        self.setFocusProxy(self._list)
        for index in range(len(approvals)):
            self._list.addItem(QListWidgetItem())
            self._update_item(index)
        self._update_summary()
        self._list.currentRowChanged.connect(self._show_call)
        self._list.setCurrentRow(0)

    def estimate_height(self) -> int:
        """Return one height for all calls, so that the buttons do not move between them."""
        line_count = max(approval.diff.count("\n", 0, 100_000) for approval in self._approvals)
        return max(400, 280 + line_count * self.fontMetrics().lineSpacing())

    def _show_call(self, index: int) -> None:
        approval, decision = self._approvals[index], self._decisions[index]
        if index not in self._views:
            view = RequestView(approval, decision.options if isinstance(decision, Approved) else ())
            view.options_changed.connect(partial(self._set_decision, index, None))
            self._views[index] = view
            self._stack.addWidget(view)
            view.measure_height(self.width() - _LIST_WIDTH)
        self._stack.setCurrentWidget(self._views[index])
        self._title_label.setText(f"{approval.position}. {approval.title}")
        self._note.setText(decision.note if isinstance(decision, Denied) else "")
        is_decidable = index == 0 or not approval.error_message
        suffix = "" if is_decidable else " You decide it when its turn comes."
        message = escape_invisible_characters(approval.error_message)
        self._error_banner.show_message(message + suffix, "warn")
        if not is_decidable:
            self._list.setFocus()  # Otherwise the focus would move to the submit button.
        for control in (self._note, self._deny_button, self._reset_button, self._allow_button):
            control.setEnabled(is_decidable)

    def _allow_call(self) -> None:
        self._decide_call(Approved(options=self._views[self._list.currentRow()].selected_options))

    def _deny_call(self) -> None:
        self._decide_call(Denied(self._note.text().strip()))

    def _decide_call(self, decision: Decision) -> None:
        index = self._list.currentRow()
        self._set_decision(index, decision)
        self._list.setCurrentRow(min(index + 1, len(self._approvals) - 1))

    def _set_decision(self, index: int, decision: Decision) -> None:
        self._decisions[index] = decision
        self._update_item(index)
        self._update_summary()

    def _update_item(self, index: int) -> None:
        approval, indicator = self._approvals[index], _INDICATORS[type(self._decisions[index])]
        subject = escape_invisible_characters(approval.subject)
        item = self._list.item(index)
        item.setIcon(indicator.icon)
        item.setText(
            f"{approval.position}. {summarize_arguments(approval)}\n{indicator.label} · {subject}"
        )

    def _update_summary(self) -> None:
        counts = Counter(map(type, self._decisions))
        self._summary_label.setText(
            f"{counts[Approved]} to allow · {counts[Denied]} to deny · "
            f"{counts[type(None)]} to decide later"
        )
        self._submit_button.setEnabled(any(self._decisions))

    def _submit(self) -> None:
        calls = zip(self._approvals[1:], self._decisions[1:], strict=True)
        decided_calls: list[DecidedCall] = [
            (call, decision) for call, decision in calls if decision
        ]
        self.submitted.emit(self._decisions[0], decided_calls)
