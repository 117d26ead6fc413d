"""The list of a turn's changed files. Qt queries only the visible rows."""

from collections.abc import Mapping, Sequence
from typing import Any, override

from PySide6.QtCore import QAbstractTableModel, QModelIndex, QPersistentModelIndex, Qt
from PySide6.QtWidgets import QHeaderView, QTreeView

from hookbench.engine.tools.workspace.checkpoints.results import FileChange
from hookbench.ui.chat.changes.formatting import format_path
from hookbench.ui.widgets.banners import StatusIndicator
from hookbench.ui.widgets.controls import configure_widget, format_tooltip
from hookbench.ui.widgets.theme import COLORS

type Index = QModelIndex | QPersistentModelIndex
_ROOT = QModelIndex()
_CHANGE_INDICATORS = frozendict(
    created=StatusIndicator("plus-circle", "created", "good"),
    modified=StatusIndicator("pencil-simple", "modified", "accent"),
    deleted=StatusIndicator("minus-circle", "deleted", "bad"),
)
_UNDONE = StatusIndicator("arrow-counter-clockwise", "undone", "muted")
_CONFLICT = StatusIndicator("warning", "conflict", "warn")
_SKIPPED = StatusIndicator("warning", "skipped", "warn")


class FileListModel(QAbstractTableModel):
    def __init__(self) -> None:
        super().__init__()
        self.changes: Sequence[FileChange] = ()
        self.skip_reasons: Mapping[str, str] = {}
        """By path, why the last undo or redo skipped the file."""
        self.predicted_skips: Mapping[str, str] = {}
        """By path, why an undo would skip the file."""

    def set_changes(self, changes: Sequence[FileChange], skip_reasons: Mapping[str, str]) -> None:
        self.beginResetModel()
        self.changes, self.skip_reasons = changes, skip_reasons
        self.endResetModel()

    @override
    def rowCount(self, parent: Index = _ROOT) -> int:
        return 0 if parent.isValid() else len(self.changes)

    @override
    def columnCount(self, parent: Index = _ROOT) -> int:
        return 2

    @override
    def data(self, index: Index, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        change = self.changes[index.row()]
        indicator = get_indicator(change, self.skip_reasons, self.predicted_skips)
        match index.column(), role:
            case 0, Qt.ItemDataRole.DisplayRole:
                return format_path(change.path)
            case 0, Qt.ItemDataRole.DecorationRole:
                return indicator.icon
            case 0, Qt.ItemDataRole.AccessibleTextRole:
                return f"{format_path(change.path)}, {indicator.label}"
            case 0, Qt.ItemDataRole.ToolTipRole:
                return format_tooltip(format_path(change.path))
            case 1, Qt.ItemDataRole.DisplayRole:
                return indicator.label
            case 1, Qt.ItemDataRole.ForegroundRole:
                return COLORS[indicator.color_role]
        return None


def get_indicator(
    change: FileChange, skip_reasons: Mapping[str, str], predicted_skips: Mapping[str, str]
) -> StatusIndicator:
    if change.path in skip_reasons:
        return _SKIPPED
    if change.path in predicted_skips:
        return _CONFLICT
    return _UNDONE if change.is_undone else _CHANGE_INDICATORS[change.change_type]


def create_file_list(model: FileListModel) -> QTreeView:
    view = QTreeView(rootIsDecorated=False, uniformRowHeights=True, headerHidden=True)
    configure_widget(view, "card", "Changed files").setModel(model)
    view.setTextElideMode(Qt.TextElideMode.ElideLeft)
    view.header().setStretchLastSection(False)
    view.header().setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)
    view.setColumnWidth(1, view.fontMetrics().horizontalAdvance("modified") + 20)
    return view
