"""The details of one test result: its assertions, the reply and the rendered prompt."""

import html
from collections.abc import Iterator, Sequence

from PySide6.QtCore import QSignalBlocker, Qt, Signal
from PySide6.QtWidgets import QWidget

from hookbench.engine.evals.prompt_tests.cases import PromptTestCase
from hookbench.engine.evals.prompt_tests.results import Attempt, CaseResult
from hookbench.engine.utils.json_values import as_text
from hookbench.ui.plugins.testing.grid import STATUS_INDICATORS
from hookbench.ui.widgets.controls import (
    ElidedLabel,
    IconView,
    create_combo_box,
    create_copy_button,
    create_icon_button,
    create_label,
)
from hookbench.ui.widgets.layouts import (
    LayoutItem,
    create_column,
    create_frame,
    create_row,
    create_scroll_area,
)
from hookbench.ui.widgets.text_views import RichTextView
from hookbench.ui.widgets.theme import get_icon

type _StatusLine = tuple[str, str, str, str]
"""(icon name, color role, text, detail text)."""

_MAX_VISIBLE_CHARACTERS = 4000
_MAX_VISIBLE_ROWS = 30


class CaseDetails(QWidget):
    changed = Signal()
    """Emitted when a different attempt is shown."""
    run_requested = Signal()
    edit_requested = Signal()
    closed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.attempt: Attempt | None = None
        self._case: PromptTestCase | None = None
        self._result: CaseResult | None = None
        self._displayed: object = None
        self._is_user_selection = False
        self._title = ElidedLabel(style_class="strong")
        self._attempt_box = create_combo_box("Which run", {})
        self._attempt_box.setMinimumContentsLength(12)
        self.run_button = create_icon_button("play", "Run this case", self.run_requested.emit)
        edit_button = create_icon_button(
            "pencil-simple", "Edit this case…", self.edit_requested.emit
        )
        close_button = create_icon_button("x", "Close the details", self.closed.emit)
        self._body = create_scroll_area(QWidget())
        self._body.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self._body.setAccessibleName("Details of the case")
        self._body.setMinimumHeight(60)
        top = create_row(
            (self._title, 1),
            self._attempt_box,
            self.run_button,
            edit_button,
            close_button,
            spacing=0,
        )
        top.setContentsMargins(12, 4, 4, 0)
        self.setLayout(create_column(top, (self._body, 1), spacing=0))
        self._attempt_box.currentIndexChanged.connect(self._on_attempt_selected)

    def set_case(self, case: PromptTestCase, result: CaseResult | None) -> None:
        """Show `case` with its first failed attempt, unless the user selected another attempt."""
        attempts = result.attempts if result else ()
        self._is_user_selection &= any(attempt is self.attempt for attempt in attempts)
        first_failure_index = next(
            (n for n, attempt in enumerate(attempts) if attempt.status != "passed"), 0
        )
        self._case = case
        self._result = result
        self._title.setText(" ".join(case.name.split()))
        with QSignalBlocker(self._attempt_box):
            current = (
                self._attempt_box.currentIndex() if self._is_user_selection else first_failure_index
            )
            self._attempt_box.clear()
            for number, attempt in enumerate(attempts, 1):
                indicator = STATUS_INDICATORS[attempt.status]
                self._attempt_box.addItem(indicator.icon, f"Run {number} {indicator.label}")
            self._attempt_box.setCurrentIndex(current)
        self._attempt_box.setVisible(len(attempts) > 1)
        self._show_attempt(attempts[current] if attempts else None)

    def _on_attempt_selected(self, index: int) -> None:
        assert self._result
        self._is_user_selection = True
        self._show_attempt(self._result.attempts[index])

    def _show_attempt(self, attempt: Attempt | None) -> None:
        assert self._case
        if self._displayed != (self._case, attempt):
            self.attempt = attempt
            self._displayed = (self._case, attempt)
            items = (
                _create_result_items(self._result, attempt)
                if self._result and attempt
                else _create_pending_items(self._case)
            )
            self._body.setWidget(
                create_frame(create_column(*items, None, spacing=6, margins=(12, 4)))
            )
            self.changed.emit()


def _create_pending_items(case: PromptTestCase) -> Iterator[LayoutItem]:
    yield from _create_status_rows(
        [("circle-dashed", "faint", str(a), "") for a in case.assertions]
    )
    for name, value in list(case.inputs.items())[:_MAX_VISIBLE_ROWS]:
        yield _create_text_card(name, as_text(value))


def _create_result_items(result: CaseResult, attempt: Attempt) -> Iterator[LayoutItem]:
    """Yield the failures, the reply, the passed assertions and the prompt, in that order."""
    failures = list[_StatusLine]()
    passes = list[_StatusLine]()
    if attempt.error_message:
        indicator = STATUS_INDICATORS["blocked" if attempt.blocked else "error"]
        failures.append((indicator.icon_name, indicator.color_role, attempt.error_message, ""))
    for check in attempt.checks:
        indicator = STATUS_INDICATORS[check.status]
        passed = check.status == "passed"
        detail = check.detail if not passed or check.assertion.kind == "judge" else ""
        (passes if passed else failures).append(
            (indicator.icon_name, indicator.color_role, str(check.assertion), detail)
        )
    yield from _create_status_rows(
        failures + [("info", "muted", n, "") for n in (*result.warnings, *attempt.notes)]
    )
    if attempt.reply:
        yield _create_text_card("Reply", attempt.reply, f", in {attempt.duration_seconds:.1f} s")
    yield from _create_status_rows(passes)
    for message in attempt.prompt[-_MAX_VISIBLE_ROWS:]:
        yield _create_text_card(f"Prompt: {message.role}", message.content)


def _create_status_rows(lines: Sequence[_StatusLine]) -> Iterator[LayoutItem]:
    for icon_name, color_role, text, detail in lines[:_MAX_VISIBLE_ROWS]:
        texts = [
            create_label(text[:1000], wrap=True),
            *([create_label(detail, "muted", wrap=True)] if detail else []),
        ]
        yield create_row(
            create_column(IconView(get_icon(icon_name, color_role)), None, margins=(0, 1)),
            (create_column(*texts, spacing=0), 1),
        )
    if len(lines) > _MAX_VISIBLE_ROWS:
        yield create_label(f"and {len(lines) - _MAX_VISIBLE_ROWS:,} more", "muted")


def _create_text_card(title: str, text: str, title_suffix: str = "") -> QWidget:
    hidden_count = len(text) - _MAX_VISIBLE_CHARACTERS
    visible_text = (
        f"{text[:_MAX_VISIBLE_CHARACTERS]}\n\n[Copy it to see {hidden_count:,} more characters.]"
        if hidden_count > 0
        else text
    )
    text_view = RichTextView(title)
    text_view.set_html(
        f"<div style='white-space:pre-wrap'>{html.escape(visible_text.strip())}</div>"
    )
    top = create_row(
        (ElidedLabel(title + title_suffix, "muted"), 1),
        create_copy_button(f"Copy: {title}", lambda: text),
    )
    layout = create_column(top, text_view, spacing=0)
    layout.setContentsMargins(12, 0, 4, 8)
    return create_frame(layout, "code")
