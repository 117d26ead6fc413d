"""The bar under the editor that counts a function's diagnostics, and expands to list them."""

from collections.abc import Sequence

from PySide6.QtCore import QSize, Qt, Signal
from PySide6.QtWidgets import QFrame, QListWidget, QListWidgetItem, QWidget

from hookbench.engine.prompts.diagnostics import Diagnostic
from hookbench.engine.utils.pluralize import format_count
from hookbench.ui.widgets.banners import StatusIndicator
from hookbench.ui.widgets.controls import (
    ElidedLabel,
    configure_widget,
    create_button,
    format_tooltip,
)
from hookbench.ui.widgets.layouts import create_column, create_row

_MAX_LISTED_DIAGNOSTICS = 200
_MAX_VISIBLE_LINES = 4


def summarize_diagnostics(diagnostics: Sequence[Diagnostic]) -> StatusIndicator:
    """Return an indicator with a label such as "1 error, 2 warnings"."""
    error_count = sum(diagnostic.severity == "error" for diagnostic in diagnostics)
    counts = {"error": error_count, "warning": len(diagnostics) - error_count}
    text = ", ".join(format_count(count, severity) for severity, count in counts.items() if count)
    if error_count:
        return StatusIndicator("warning-circle", text, "bad")
    return (
        StatusIndicator("warning", text, "warn")
        if text
        else StatusIndicator("check-circle", "No problems", "good")
    )


def format_diagnostic(diagnostic: Diagnostic) -> str:
    name = diagnostic.path.name
    location = f"{name}:{diagnostic.line}" if diagnostic.line else name
    return f"{location}  {diagnostic.message}"


class DiagnosticsBar(QFrame):
    diagnostic_selected = Signal(object)
    """Emitted with the selected `Diagnostic`."""

    def __init__(self, *extra_widgets: QWidget) -> None:
        super().__init__()
        self.diagnostics: Sequence[Diagnostic] = ()
        self.count_button = configure_widget(
            create_button("", style_class="quiet"), "quiet", "Problems", checkable=True
        )
        self.count_button.setToolTip(format_tooltip("List the problems. F8 goes to the next one."))
        self._message_label = ElidedLabel(style_class="muted")
        self._list = configure_widget(
            QListWidget(), name="Problems list", wordWrap=True, iconSize=QSize(14, 14)
        )
        self._list.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self._list.setResizeMode(QListWidget.ResizeMode.Adjust)
        self._list.setStyleSheet("::item { padding: 2px 6px; }")
        line = create_row(self.count_button, (self._message_label, 1), *extra_widgets, spacing=4)
        configure_widget(self, "footer").setLayout(
            create_column(line, self._list, spacing=0, margins=(4, 2))
        )
        self.count_button.toggled.connect(self._update_layout)
        self._list.itemClicked.connect(self._select_item)
        self._list.itemActivated.connect(self._select_item)
        self._update_layout()

    def set_diagnostics(self, diagnostics: Sequence[Diagnostic]) -> None:
        indicator = summarize_diagnostics(diagnostics)
        self.count_button.setIcon(indicator.icon)
        self.count_button.setText(indicator.label)
        self.count_button.setAccessibleDescription(indicator.label)
        if diagnostics != self.diagnostics:
            self.diagnostics = diagnostics
            self._list.clear()
            for diagnostic in diagnostics[:_MAX_LISTED_DIAGNOSTICS]:
                QListWidgetItem(
                    summarize_diagnostics([diagnostic]).icon,
                    format_diagnostic(diagnostic),
                    self._list,
                )
            self._update_layout()

    def select_next(self) -> None:
        if self.diagnostics:
            self._list.setCurrentRow((self._list.currentRow() + 1) % self._list.count())
            self._select_item(self._list.currentItem())

    def _select_item(self, item: QListWidgetItem) -> None:
        self._update_layout()
        self.diagnostic_selected.emit(self.diagnostics[self._list.row(item)])

    def _update_layout(self) -> None:
        is_expanded = self.count_button.isChecked() and bool(self.diagnostics)
        self._list.setVisible(is_expanded)
        # The extra line leaves space for a wrapped message.
        line_count = min(len(self.diagnostics) + 1, _MAX_VISIBLE_LINES)
        self._list.setFixedHeight(line_count * (self.fontMetrics().height() + 6))
        has_message = bool(self.diagnostics) and not is_expanded
        text = self.diagnostics[max(0, self._list.currentRow())].message if has_message else ""
        self._message_label.setText(" ".join(text.split()))
        self._message_label.setToolTip(format_tooltip(text))
