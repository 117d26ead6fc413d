"""The controls that filter a trace by text, hook point, verdict and tool."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

from PySide6.QtCore import QTimer, Signal
from PySide6.QtWidgets import QMenu, QWidget

from hookbench.engine.hooks.policy.binding import POINTS
from hookbench.engine.traces.queries.filters import VERDICT_CONDITIONS, TraceFilter
from hookbench.ui.widgets.controls import (
    ElidedLabel,
    add_menu_action,
    attach_menu,
    create_button,
    create_icon_button,
    create_search_field,
)
from hookbench.ui.widgets.layouts import create_column, create_frame, create_row

_DEBOUNCE_MS = 200
_MAX_QUERY_LENGTH = 500


class TraceFilterBar(QWidget):
    changed = Signal()

    def __init__(self, get_tool_names: Callable[[], Iterable[str]]) -> None:
        """`get_tool_names` returns the tool names to list in the filter menu."""
        super().__init__()
        self.trace_filter = TraceFilter()
        self._get_tool_names = get_tool_names
        self._search_input = create_search_field("Filter the steps")
        self._summary_label = ElidedLabel(style_class="muted")
        self._search_input.setMaxLength(_MAX_QUERY_LENGTH)
        menu_button = attach_menu(
            create_button("", None, "funnel", "quiet", "Filter by"), self._populate_menu
        )
        menu_button.setProperty("menu", "bare")
        clear_button = create_icon_button("x", "Clear the filter", self.clear_filter)
        self._summary = create_frame(
            create_row((self._summary_label, 1), clear_button, margins=(4, 0))
        )
        self._summary.hide()
        self.setLayout(
            create_column(
                create_row((self._search_input, 1), menu_button, spacing=4),
                self._summary,
                spacing=0,
                margins=(8, 4),
            )
        )
        self.setFocusProxy(self._search_input)
        debounce_timer = QTimer(self, singleShot=True, interval=_DEBOUNCE_MS)
        debounce_timer.timeout.connect(
            lambda: self._set_field("text", self._search_input.text().strip())
        )
        self._search_input.textEdited.connect(lambda: debounce_timer.start())

    def clear_filter(self) -> None:
        self._search_input.clear()
        self._set_filter(TraceFilter())

    def _populate_menu(self, menu: QMenu) -> None:
        sections = (
            ("Hook point", "point", POINTS),
            ("Verdict", "verdict", VERDICT_CONDITIONS),
            ("Tool", "tool", sorted(self._get_tool_names())),
        )
        for heading, field, values in sections:
            menu.addAction(heading).setEnabled(False)
            for value in values:
                is_selected = getattr(self.trace_filter, field) == value
                add_menu_action(
                    menu,
                    value,
                    partial(self._set_field, field, "" if is_selected else value),
                    "check" if is_selected else "",
                )

    def _set_field(self, field: str, value: str) -> None:
        self._set_filter(replace(self.trace_filter, **{field: value}))

    def _set_filter(self, trace_filter: TraceFilter) -> None:
        if trace_filter != self.trace_filter:
            self.trace_filter = trace_filter
            parts = (
                trace_filter.point,
                trace_filter.verdict,
                trace_filter.tool,
                trace_filter.text and f"“{trace_filter.text}”",
            )
            self._summary_label.setText("Filter: " + " · ".join(filter(None, parts)))
            self._summary.setVisible(bool(trace_filter))
            self.changed.emit()
