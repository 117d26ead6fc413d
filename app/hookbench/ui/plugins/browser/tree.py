"""The tree of plugins and functions, with a badge that counts each function's diagnostics."""

import asyncio
from collections.abc import Container, Iterable, Iterator
from itertools import groupby, islice
from pathlib import Path
from typing import override

from PySide6.QtCore import QModelIndex, QPersistentModelIndex, QRectF, QSignalBlocker, Qt, Signal
from PySide6.QtGui import QFont, QPainter
from PySide6.QtWidgets import (
    QHeaderView,
    QStyledItemDelegate,
    QStyleOptionViewItem,
    QTreeWidget,
    QTreeWidgetItem,
)

from hookbench.engine.authoring.catalog import CatalogEntry
from hookbench.engine.prompts.editing.file_operations import is_bundled
from hookbench.ui.plugins.editor.diagnostics_bar import format_diagnostic, summarize_diagnostics
from hookbench.ui.widgets.controls import configure_widget, format_tooltip
from hookbench.ui.widgets.theme import COLORS, get_icon

_ROW_BATCH_SIZE = 100
_NAME_COLUMN = 0
_BADGE_COLUMN = 1
_COUNT_ROLE = Qt.ItemDataRole.UserRole
_COLOR_ROLE = Qt.ItemDataRole.UserRole + 1


class FunctionItem(QTreeWidgetItem):
    entry: CatalogEntry

    def set_entry(self, entry: CatalogEntry, *, is_unsaved: bool) -> None:
        self.entry = entry
        diagnostics = entry.diagnostics
        indicator = summarize_diagnostics(diagnostics)
        bundled = is_bundled(entry.files)
        icon_name = "package" if bundled else "file-text"
        self.setText(_NAME_COLUMN, entry.name)
        self.setIcon(
            _NAME_COLUMN,
            get_icon("pencil-simple-fill", "accent")
            if is_unsaved
            else get_icon(icon_name, "faint"),
        )
        self.setData(_BADGE_COLUMN, _COUNT_ROLE, min(len(diagnostics), 99))
        self.setData(_BADGE_COLUMN, _COLOR_ROLE, indicator.color_role)
        flags = ["Bundled" if bundled else "", "Unsaved edits" if is_unsaved else ""]
        state = ", ".join(filter(None, [*flags, indicator.label]))
        self.setData(_NAME_COLUMN, Qt.ItemDataRole.AccessibleDescriptionRole, state)
        tooltip_lines = (entry.full_name, entry.description, str(entry.files.function_path), state)
        self.setToolTip(_NAME_COLUMN, format_tooltip("\n".join(filter(None, tooltip_lines))))
        self.setToolTip(
            _BADGE_COLUMN, format_tooltip("\n".join(map(format_diagnostic, diagnostics[:8])))
        )


class _BadgeDelegate(QStyledItemDelegate):
    """Paints the diagnostic count, on a solid background if there is an error."""

    @override
    def paint(
        self,
        painter: QPainter,
        option: QStyleOptionViewItem,
        index: QModelIndex | QPersistentModelIndex,
    ) -> None:
        super().paint(painter, option, index)
        if not (count := index.data(_COUNT_ROLE)):
            return
        background, foreground = (
            ("bad", "page") if index.data(_COLOR_ROLE) == "bad" else ("warn_wash", "warn")
        )
        badge_rect = QRectF(0, 0, 20, 16)
        font = QFont(option.font)
        badge_rect.moveCenter(QRectF(option.rect).center())
        font.setPointSizeF(font.pointSizeF() - 2)
        font.setWeight(QFont.Weight.DemiBold)
        painter.save()
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        painter.setPen(Qt.PenStyle.NoPen)
        painter.setBrush(COLORS[background])
        painter.drawRoundedRect(badge_rect, 8, 8)
        painter.setPen(COLORS[foreground])
        painter.setFont(font)
        painter.drawText(badge_rect, Qt.AlignmentFlag.AlignCenter, str(count))
        painter.restore()


class FunctionTree(QTreeWidget):
    function_selected = Signal(object)
    """Emitted with the `FunctionFiles` of the selected function."""

    def __init__(self, unsaved_paths: Container[Path]) -> None:
        """`unsaved_paths` is a live view of the function paths that have unsaved edits."""
        super().__init__(columnCount=2)
        configure_widget(
            self, name="Plugins list", headerHidden=True, uniformRowHeights=True, indentation=14
        )
        self._unsaved_paths = unsaved_paths
        self._rows: dict[Path, FunctionItem] = {}
        self._groups: dict[str, QTreeWidgetItem] = {}
        self.header().setStretchLastSection(False)
        self.header().setSectionResizeMode(_NAME_COLUMN, QHeaderView.ResizeMode.Stretch)
        self.header().setMinimumSectionSize(0)
        self.setColumnWidth(_BADGE_COLUMN, 28)
        self.setItemDelegateForColumn(_BADGE_COLUMN, _BadgeDelegate(self))
        self.setAllColumnsShowFocus(True)
        self.currentItemChanged.connect(self._on_current_item_changed)

    async def set_entries(self, entries: Iterable[CatalogEntry]) -> None:
        """Update the rows that differ from `entries`, in batches that keep the UI responsive."""
        changes = self._iter_row_updates(sorted(entries, key=_get_sort_key))
        while True:
            with QSignalBlocker(self):
                if not list(islice(changes, _ROW_BATCH_SIZE)):
                    return
            await asyncio.sleep(0.001)

    def select_function(self, function_path: Path | None) -> None:
        with QSignalBlocker(self):
            if row := function_path and self._rows.get(function_path):
                self.setCurrentItem(row)
            else:
                self.selectionModel().clear()

    def scroll_to_function(self, function_path: Path) -> None:
        if row := self._rows.get(function_path):
            self.scrollToItem(row, QTreeWidget.ScrollHint.PositionAtCenter)

    def update_row(self, function_path: Path) -> None:
        if row := self._rows.get(function_path):
            row.set_entry(row.entry, is_unsaved=function_path in self._unsaved_paths)

    def filter_functions(self, query: str) -> list[CatalogEntry]:
        """Show and return the functions whose name or description has every term of `query`."""
        terms = query.casefold().split()
        matches = []
        for row in self._rows.values():
            text = f"{row.entry.full_name} {row.entry.description}".casefold()
            is_match = all(term in text for term in terms)
            if row.isHidden() == is_match:
                row.setHidden(not is_match)
            if is_match:
                matches.append(row.entry)
        plugins = {entry.files.plugin for entry in matches}
        for plugin, group in self._groups.items():
            group.setHidden(plugin not in plugins)
            if terms:
                group.setExpanded(True)
        return sorted(matches, key=_get_sort_key) if terms else matches

    def _iter_row_updates(self, entries: list[CatalogEntry]) -> Iterator[None]:
        names = {entry.files.function_path: entry.full_name for entry in entries}
        for function_path, row in reversed([*self._rows.items()]):
            if names.get(function_path) != row.entry.full_name:
                self._groups[row.entry.files.plugin].removeChild(self._rows.pop(function_path))
                yield
        for plugin, group in [*self._groups.items()]:
            if not group.childCount():
                self.takeTopLevelItem(self.indexOfTopLevelItem(self._groups.pop(plugin)))
        for group_index, (plugin, members) in enumerate(groupby(entries, lambda f: f.files.plugin)):
            group = self._groups.get(plugin) or self._add_group(group_index, plugin)
            for index, entry in enumerate(members):
                if (function_path := entry.files.function_path) not in self._rows:
                    self._rows[function_path] = FunctionItem()
                    self._rows[function_path].set_entry(
                        entry, is_unsaved=function_path in self._unsaved_paths
                    )
                    group.insertChild(index, self._rows[function_path])
                elif self._rows[function_path].entry != entry:
                    self._rows[function_path].set_entry(
                        entry, is_unsaved=function_path in self._unsaved_paths
                    )
                yield

    def _add_group(self, group_index: int, plugin: str) -> QTreeWidgetItem:
        group = self._groups[plugin] = QTreeWidgetItem([plugin])
        font = self.font()
        font.setWeight(font.Weight.DemiBold)
        group.setFont(_NAME_COLUMN, font)
        group.setFlags(Qt.ItemFlag.ItemIsEnabled)
        self.insertTopLevelItem(group_index, group)
        group.setFirstColumnSpanned(True)
        group.setExpanded(True)
        return group

    def _on_current_item_changed(self, item: QTreeWidgetItem | None) -> None:
        if isinstance(item, FunctionItem):
            self.function_selected.emit(item.entry.files)


def _get_sort_key(entry: CatalogEntry) -> tuple[str, ...]:
    plugin = entry.files.plugin
    return plugin.lower(), plugin, entry.name.lower(), str(entry.files.prompt)
