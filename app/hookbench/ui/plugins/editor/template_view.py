"""The template editor, with completion of variable and function names."""

import re
from collections.abc import Sequence
from typing import override

from PySide6.QtCore import QEvent, QModelIndex, QSize, Qt
from PySide6.QtGui import QKeyEvent, QStandardItem, QStandardItemModel, QTextCursor
from PySide6.QtWidgets import QCompleter, QListView

from hookbench.engine.prompts.config import DEFAULT_FORMAT, InputVariable
from hookbench.engine.tools.base import Tool
from hookbench.ui.plugins.editor.source_view import SourceView, is_escape_override
from hookbench.ui.plugins.editor.syntax import SYNTAXES
from hookbench.ui.widgets.controls import configure_widget, format_tooltip
from hookbench.ui.widgets.theme import get_icon

_OPEN_BLOCK = re.compile(r"""\{[{%](?:[^{}'"]|'[^']*+'|"[^"]*+")*+$""")
_NAME_PREFIX = re.compile(r"[$\w.-]*\Z", re.ASCII)
_LOOKBEHIND_LENGTH = 400
_MAX_COMPLETIONS = 50
_POPUP_KEYS = (Qt.Key.Key_Return, Qt.Key.Key_Enter, Qt.Key.Key_Tab, Qt.Key.Key_Escape)
_MODIFIERS = (Qt.Key.Key_Shift, Qt.Key.Key_Control, Qt.Key.Key_Alt, Qt.Key.Key_AltGr)


class TemplateView(SourceView):
    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.syntax = SYNTAXES[DEFAULT_FORMAT]
        self.inputs: Sequence[InputVariable] = ()
        self.tools: Sequence[Tool] = ()
        self._completions = QStandardItemModel(self)
        self._popup = configure_widget(
            QListView(uniformItemSizes=True), "popup", "Completions", iconSize=QSize(14, 14)
        )
        self._popup.setStyleSheet("::item { padding: 2px 6px; border-radius: 0; }")
        self._popup.setFont(self.font())
        self._completer = QCompleter(self._completions, self)
        self._completer.setCompletionMode(QCompleter.CompletionMode.UnfilteredPopupCompletion)
        self._completer.setPopup(self._popup)
        self._completer.setWidget(self)
        self._completer.setMaxVisibleItems(8)
        self._completer.activated[QModelIndex].connect(self._insert_completion)  # type: ignore[index]

    @override
    def keyPressEvent(self, event: QKeyEvent) -> None:
        is_popup_visible = self._popup.isVisible()
        if is_popup_visible and event.key() in _POPUP_KEYS:
            event.ignore()  # The completer handles ignored events.
        elif event.key() == Qt.Key.Key_Space and event.modifiers() & (
            Qt.KeyboardModifier.ControlModifier | Qt.KeyboardModifier.MetaModifier
        ):
            self._show_completions()
        else:
            super().keyPressEvent(event)
            typed = event.text()
            if (
                typed == "{"
                or _NAME_PREFIX.fullmatch(typed or " ")
                or (is_popup_visible and typed == "\b")
            ):
                self._show_completions()
            elif event.key() not in _MODIFIERS:
                self._popup.hide()

    @override
    def event(self, event: QEvent) -> bool:
        if is_escape_override(event) and self._popup.isVisible():
            event.accept()
            return True
        return super().event(event)

    @override
    def focusNextPrevChild(self, forward: bool) -> bool:
        return not self._popup.isVisible() and super().focusNextPrevChild(forward)

    def _get_prefix(self) -> str | None:
        """Return the partial name before the cursor, or None outside a block or in a string."""
        cursor = self.textCursor()
        cursor.clearSelection()
        cursor.setPosition(
            max(0, cursor.position() - _LOOKBEHIND_LENGTH), QTextCursor.MoveMode.KeepAnchor
        )
        block = _OPEN_BLOCK.search(cursor.selectedText())
        prefix = block and _NAME_PREFIX.search(block[0])
        return prefix[0] if prefix else None

    def _list_candidates(self) -> list[tuple[str, str, str]]:
        """Return (name, icon name, description) for each variable and callable function."""
        sigil = self.syntax.sigil
        separator = self.syntax.call_separator
        variables = [(sigil + i.name, "brackets-curly", i.description) for i in self.inputs]
        calls = [(t.name.replace(".", separator, 1), "gear-six", t.description) for t in self.tools]
        return variables + sorted(calls if separator else [], key=lambda call: call[0].lower())

    def _show_completions(self) -> None:
        if (prefix := self._get_prefix()) is None:
            self._popup.hide()
            return
        query = prefix.lower()
        matches = [n for n in self._list_candidates() if query in n[0].lower() and n[0] != prefix]
        matches.sort(key=lambda name: not name[0].lower().startswith(query))
        self._completions.clear()
        for name, icon_name, description in matches[:_MAX_COMPLETIONS]:
            self._completions.appendRow(item := QStandardItem(get_icon(icon_name, "accent"), name))
            item.setToolTip(format_tooltip(description))
        rect = self.cursorRect().translated(self.viewport().pos())
        rect.translate(-self.fontMetrics().horizontalAdvance(prefix), 4)
        rect.setWidth(max(220, self._popup.sizeHintForColumn(0) + 24))
        self._completer.complete(rect)
        self._popup.setCurrentIndex(self._popup.model().index(0, 0))

    def _insert_completion(self, index: QModelIndex) -> None:
        cursor = self.textCursor()
        start = cursor.position() - len(self._get_prefix() or "")
        cursor.setPosition(start, QTextCursor.MoveMode.KeepAnchor)
        cursor.insertText(name := index.data())
        self.setTextCursor(cursor)
        if self.syntax.sigil and name.startswith(self.syntax.sigil):
            self._close_block(name)

    def _close_block(self, variable: str) -> None:
        """Append `}}` if `variable` starts an unclosed block, since nothing else may follow it."""
        before = self.textCursor()
        after = self.textCursor()
        before.movePosition(QTextCursor.MoveOperation.StartOfBlock, QTextCursor.MoveMode.KeepAnchor)
        after.movePosition(QTextCursor.MoveOperation.EndOfBlock, QTextCursor.MoveMode.KeepAnchor)
        opener = before.selectedText().removesuffix(variable)
        if opener.rstrip().endswith("{{") and "}}" not in after.selectedText().partition("{{")[0]:
            self.insertPlainText(" }}" if opener.endswith(" ") else "}}")
