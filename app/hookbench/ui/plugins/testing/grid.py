"""The grid of test results, with a row per case and a column per model."""

from collections.abc import Sequence
from dataclasses import replace
from typing import override

from PySide6.QtCore import Signal
from PySide6.QtGui import QResizeEvent
from PySide6.QtWidgets import QHeaderView, QTreeWidget, QTreeWidgetItem

from hookbench.engine.evals.prompt_tests.results import CaseResult, CaseStatus
from hookbench.ui.trace.indicators import OUTCOME_INDICATORS, RUNNING
from hookbench.ui.widgets.banners import StatusIndicator
from hookbench.ui.widgets.controls import configure_widget, format_tooltip

STATUS_INDICATORS: dict[CaseStatus, StatusIndicator] = {
    "waiting": StatusIndicator("clock", "waiting", "muted"),
    "running": RUNNING,
    "passed": StatusIndicator("check-circle", "passed", "good"),
    "failed": StatusIndicator("x-circle", "failed", "bad"),
    "error": StatusIndicator("warning-circle", "error", "warn"),
    "blocked": OUTCOME_INDICATORS["blocked"],
    "skipped": StatusIndicator("minus-circle", "no model", "muted"),
    "cancelled": OUTCOME_INDICATORS["cancelled"],
}
_NOT_RUN = StatusIndicator("circle-dashed", "not run", "faint")
_COLUMN_WIDTH = 124


def get_result_indicator(result: CaseResult | None) -> StatusIndicator:
    if not result:
        return _NOT_RUN
    indicator = STATUS_INDICATORS[result.status]
    counts = {
        "running": f" {len(result.attempts)}/{result.run_count}",
        "passed": f" {result.pass_count}/{result.run_count}",
        "failed": f", {result.pass_count}/{result.run_count} ok",
    }
    return (
        replace(indicator, label=indicator.label + counts.get(result.status, ""))
        if result.run_count > 1
        else indicator
    )


class CaseGrid(QTreeWidget):
    selection_changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        configure_widget(self, name="Test results", rootIsDecorated=False, uniformRowHeights=True)
        self.setSelectionBehavior(QTreeWidget.SelectionBehavior.SelectItems)
        self.setMinimumHeight(80)
        self.header().setStretchLastSection(False)
        self.header().setSectionsMovable(False)
        self.header().setMinimumSectionSize(_COLUMN_WIDTH)
        self.header().setDefaultSectionSize(_COLUMN_WIDTH)
        self._shape: tuple[Sequence[str], Sequence[str]] = ((), ())
        self._indicators: dict[tuple[int, int], StatusIndicator] = {}
        self.selectionModel().selectionChanged.connect(self.selection_changed)

    @property
    def selected_cell(self) -> tuple[int, int] | None:
        """The selected (case index, model index). The name column maps to the first model."""
        indexes = self.selectedIndexes()
        return (indexes[0].row(), max(0, indexes[0].column() - 1)) if indexes else None

    def set_headers(self, cases: Sequence[str], models: Sequence[str]) -> None:
        if self._shape == (cases, models):
            return
        self.clear()
        self._shape = (cases, models)
        self._indicators = {}
        self.setColumnCount(1 + len(models))
        self.setHeaderLabels(["Case", *(model or "Result" for model in models)])
        self.header().setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)
        for column, model in enumerate(models, 1):
            self.headerItem().setToolTip(column, format_tooltip(model))
        for name in cases:
            QTreeWidgetItem(self, [" ".join(name.split())]).setToolTip(0, format_tooltip(name))

    def set_result(
        self,
        case_index: int,
        model_index: int,
        result: CaseResult | None,
        *,
        is_stale: bool = False,
    ) -> None:
        indicator = get_result_indicator(result)
        if is_stale:
            indicator = replace(indicator, color_role="faint")
        if self._indicators.get((case_index, model_index)) == indicator:
            return
        self._indicators[case_index, model_index] = indicator
        item = self.topLevelItem(case_index)
        assert item
        item.setText(1 + model_index, indicator.label)
        item.setToolTip(1 + model_index, indicator.label)
        item.setIcon(1 + model_index, indicator.icon)

    def select_cell(self, case_index: int, model_index: int) -> None:
        self.setCurrentIndex(self.model().index(case_index, 1 + model_index))

    @override
    def resizeEvent(self, event: QResizeEvent) -> None:
        """Keep the selected cell visible when the details pane shrinks the grid."""
        super().resizeEvent(event)
        if self.selected_cell:
            self.scrollTo(self.currentIndex())
