"""The tree view of a trace, with a timing bar under each model call and tool call."""

from collections.abc import Iterable
from typing import override

from PySide6.QtCore import QRectF
from PySide6.QtGui import QPainter
from PySide6.QtWidgets import QHeaderView, QStyleOptionViewItem, QTreeView

from hookbench.ui.trace.model import Index, TraceModel
from hookbench.ui.trace.tree import TraceNode
from hookbench.ui.widgets.controls import configure_widget
from hookbench.ui.widgets.theme import COLORS

_BAR_HEIGHT = 3


class TraceView(QTreeView):
    def __init__(self, model: TraceModel, name: str) -> None:
        super().__init__(uniformRowHeights=True, headerHidden=True, indentation=14)
        configure_widget(self, name=name).setModel(model)
        self._model = model
        self.header().setStretchLastSection(False)
        self.header().setSectionResizeMode(1, QHeaderView.ResizeMode.Stretch)
        self.header().setMinimumSectionSize(8)
        self.setColumnWidth(0, self.fontMetrics().horizontalAdvance("agent_shutdown") + 64)
        self.setColumnWidth(2, self.fontMetrics().horizontalAdvance("would deny") + 10)

    def expand_turns(self, nodes: Iterable[TraceNode]) -> None:
        self.scheduleDelayedItemsLayout()  # One layout pass instead of one per `expand`.
        for node in (*root.iter_subtree() for root in nodes if root.turn_number):
            if node.children:
                self.expand(self._model.get_index(node))

    def select_node(self, node: TraceNode) -> None:
        index = self._model.get_index(node)
        self.setCurrentIndex(index)
        self.scrollTo(index)

    @override
    def rowsInserted(self, parent: Index, start: int, end: int) -> None:
        super().rowsInserted(parent, start, end)
        if start == 0 and (node := self._model.get_node(parent)) and node.turn.turn_number:
            self.expand(parent)

    @override
    def drawRow(self, painter: QPainter, options: QStyleOptionViewItem, index: Index) -> None:
        super().drawRow(painter, options, index)
        node = self._model.get_node(index)
        if not (node and node.parent and node.end_time > node.start_time):
            return
        turn = node.turn
        left = self.columnViewportPosition(1) + 4
        scale = (self.viewport().width() - left - 6) / max(turn.end_time - turn.start_time, 1e-6)
        top = self.visualRect(index).bottom() + 1 - _BAR_HEIGHT
        start = (node.start_time - turn.start_time) * scale
        length = (node.end_time - node.start_time) * scale
        color_role = "accent" if node.title == "pre_model_call" else "good"
        painter.fillRect(QRectF(left + start, top, max(length, 2), _BAR_HEIGHT), COLORS[color_role])
