"""A Qt item model over a `TraceTree`."""

from collections.abc import Sequence
from typing import Any, overload, override

from PySide6.QtCore import QAbstractItemModel, QModelIndex, QObject, QPersistentModelIndex, Qt

from hookbench.engine.journal.entries import Entry
from hookbench.ui.trace.tree import TraceNode, TraceTree
from hookbench.ui.widgets.controls import format_tooltip
from hookbench.ui.widgets.theme import COLORS

type Index = QModelIndex | QPersistentModelIndex
_ROOT = QModelIndex()
_COLUMN_COUNT = 3
# Roles as ints: the view queries every role of every cell, and enum comparison is slow.
_DISPLAY, _ICON, _COLOR, _TOOLTIP, _ALIGN = (
    Qt.ItemDataRole[f"{name}Role"].value
    for name in ("Display", "Decoration", "Foreground", "ToolTip", "TextAlignment")
)
_ALIGN_RIGHT = Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter


class _ObservedTraceTree(TraceTree):
    def __init__(self, entries: Sequence[Entry], model: TraceModel) -> None:
        super().__init__()
        self._model: TraceModel | None = None
        for entry in entries:
            self.add_entry(entry)
        self._model = model

    @override
    def _insert_node(self, node: TraceNode, parent: TraceNode | None) -> None:
        if model := self._model:
            row = len(parent.children if parent else self.root_nodes)
            model.beginInsertRows(model.get_index(parent) if parent else _ROOT, row, row)
        super()._insert_node(node, parent)
        if model:
            model.endInsertRows()

    @override
    def _notify_changed(self, node: TraceNode) -> None:
        if model := self._model:
            model.dataChanged.emit(model.get_index(node), model.get_index(node, _COLUMN_COUNT - 1))


class TraceModel(QAbstractItemModel):
    def __init__(self) -> None:
        super().__init__()
        self.tree = _ObservedTraceTree((), self)

    @property
    def root_nodes(self) -> list[TraceNode]:
        return self.tree.root_nodes

    def set_entries(self, entries: Sequence[Entry]) -> None:
        self.beginResetModel()
        self.tree = _ObservedTraceTree(entries, self)
        self.endResetModel()

    def prepend_entries(self, entries: Sequence[Entry]) -> list[TraceNode]:
        earlier_tree = TraceTree()
        for entry in entries:
            earlier_tree.add_entry(entry)
        if nodes := earlier_tree.root_nodes:
            self.beginInsertRows(_ROOT, 0, len(nodes) - 1)
            end_index = self.root_nodes[0].row_index if self.root_nodes else 0
            for row_index, node in enumerate(nodes, end_index - len(nodes)):
                node.row_index = row_index
            self.root_nodes[:0] = nodes
            self.endInsertRows()
        return nodes

    def get_node(self, index: Index) -> TraceNode | None:
        return index.internalPointer() if index.isValid() else None

    def get_index(self, node: TraceNode, column: int = 0) -> QModelIndex:
        row = node.row_index - (0 if node.parent else self.root_nodes[0].row_index)
        return self.createIndex(row, column, node)

    @override
    def index(self, row: int, column: int, parent: Index = _ROOT) -> QModelIndex:
        nodes = self._get_children(parent)
        exists = 0 <= row < len(nodes) and 0 <= column < _COLUMN_COUNT
        return self.createIndex(row, column, nodes[row]) if exists else _ROOT

    @overload
    def parent(self, /) -> QObject | None: ...
    @overload
    def parent(self, child: Index, /) -> QModelIndex: ...
    @override
    def parent(self, child: Index | None = None, /) -> QObject | QModelIndex | None:
        if child is None:
            return super().parent()
        node = self.get_node(child)
        return self.get_index(node.parent) if node and node.parent else _ROOT

    @override
    def rowCount(self, parent: Index = _ROOT) -> int:
        return len(self._get_children(parent))

    @override
    def columnCount(self, parent: Index = _ROOT) -> int:
        return _COLUMN_COUNT

    @override
    def data(self, index: Index, role: int = _DISPLAY) -> Any:
        if role not in (_DISPLAY, _ICON, _COLOR, _TOOLTIP, _ALIGN) or not (
            node := self.get_node(index)
        ):
            return None
        column = index.column()
        if role == _DISPLAY:
            return (node.title, node.subject, node.indicator.label)[column]
        if role == _ICON:
            return None if column else node.indicator.icon
        if role == _COLOR:
            return COLORS[("text", "muted", node.indicator.color_role)[column]]
        if role == _ALIGN:
            return _ALIGN_RIGHT if column == 2 else None
        duration_ms = (node.end_time - node.start_time) * 1000
        duration_text = f"{duration_ms:,.0f} ms" if duration_ms > 0 else ""
        return format_tooltip("\n".join(filter(None, (node.subject, duration_text))))

    def _get_children(self, parent: Index) -> list[TraceNode]:
        node = self.get_node(parent)
        if node is None:
            return self.root_nodes
        return node.children if parent.column() == 0 else []
