"""A source editor with line numbers, syntax highlighting and diagnostic underlines."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import override

from PySide6.QtCore import QEvent, QPoint, QRect, QSignalBlocker, Qt, QTimer
from PySide6.QtGui import (
    QHelpEvent,
    QKeyEvent,
    QKeySequence,
    QPainter,
    QPaintEvent,
    QResizeEvent,
    QTextBlock,
    QTextCharFormat,
    QTextCursor,
)
from PySide6.QtWidgets import QPlainTextEdit, QTextEdit, QToolTip, QWidget

from hookbench.engine.prompts.diagnostics import Diagnostic
from hookbench.engine.utils.diff import count_common_ends
from hookbench.ui.widgets.controls import format_tooltip
from hookbench.ui.widgets.text_views import CodeView, HighlightSpan, LineHighlighter
from hookbench.ui.widgets.theme import COLORS

_MAX_MARKERS = 200
_MAX_MATCHES_PER_LINE = 200
_OVERSCAN_LINES = 30
_NEWLINE_KEYS = (
    QKeySequence.StandardKey.InsertParagraphSeparator,
    QKeySequence.StandardKey.InsertLineSeparator,
)
_KEEP_ANCHOR = QTextCursor.MoveMode.KeepAnchor


def count_utf16_units(text: str) -> int:
    """Return the length of `text` in UTF-16 code units, the unit of Qt's cursor positions."""
    return len(text.encode("utf-16-le", "surrogatepass")) // 2


def to_character_offset(text: str, position: int) -> int:
    """Convert a Qt cursor `position` to an index into `text`."""
    return len(
        text.encode("utf-16-le", "surrogatepass")[: position * 2].decode("utf-16-le", "replace")
    )


def replace_text(view: CodeView, text: str, *, join: bool = False, reveal: bool = False) -> None:
    """Set the text of `view` by replacing only the changed range, which keeps the scroll position.

    The change is one undo step. `join` merges it into the previous step, and `reveal` moves the
    cursor to it.
    """
    if (old_text := view.text) == text:
        return
    prefix_length, suffix_length = count_common_ends(old_text, text)
    cursor = QTextCursor(view.document())
    (cursor.joinPreviousEditBlock if join else cursor.beginEditBlock)()
    cursor.setPosition(count_utf16_units(old_text[:prefix_length]))
    cursor.setPosition(count_utf16_units(old_text[: len(old_text) - suffix_length]), _KEEP_ANCHOR)
    cursor.insertText(text[prefix_length : len(text) - suffix_length])
    cursor.endEditBlock()
    if reveal:
        view.setTextCursor(cursor)


def get_visible_lines(view: QPlainTextEdit) -> list[tuple[QTextBlock, QRect]]:
    """Return each visible line with its rectangle in viewport coordinates."""
    lines = []
    block = view.firstVisibleBlock()
    while block.isValid():
        rect = view.blockBoundingGeometry(block).translated(view.contentOffset()).toRect()
        if rect.top() > view.viewport().height():
            break
        lines.append((block, rect))
        block = block.next()
    return lines


def is_escape_override(event: QEvent) -> bool:
    """Return whether `event` is the shortcut override for Esc. Accepting it suppresses Stop."""
    is_override = event.type() == QEvent.Type.ShortcutOverride
    return is_override and isinstance(event, QKeyEvent) and event.key() == Qt.Key.Key_Escape


def get_severity_color_role(diagnostic: Diagnostic) -> str:
    return "bad" if diagnostic.severity == "error" else "warn"


class SourceView(CodeView):
    """Highlights only the lines near the viewport, so that a long file opens quickly."""

    def __init__(self, name: str) -> None:
        super().__init__(name, editable=True)
        self.markers: list[tuple[QTextCursor, Diagnostic]] = []
        """Each cursor selects its diagnostic's range, and tracks that range through edits."""
        self.gutter = _Gutter(self)
        self._highlight_line: LineHighlighter | None = None
        self._search_pattern: re.Pattern[str] | None = None
        self._highlighted_lines = range(0)
        self._highlight_timer = QTimer(self, singleShot=True)
        self._highlighter.highlight_line = self._iter_spans
        self.document().setDocumentMargin(8)
        self._highlight_timer.timeout.connect(self._highlight_visible_lines)
        self.updateRequest.connect(lambda *_: self.gutter.update())
        self.blockCountChanged.connect(self._update_gutter_geometry)
        self.verticalScrollBar().valueChanged.connect(lambda _: self._highlight_timer.start())

    @override
    def set_text(self, text: str, highlighter: LineHighlighter | None = None) -> None:
        self.set_diagnostics(())
        self._highlight_line = highlighter
        self._highlighted_lines = range(0)
        self.setPlainText(text)
        self._highlight_visible_lines()

    @override
    def set_highlighter(self, highlighter: LineHighlighter | None) -> None:
        self._highlight_line = highlighter
        self._highlight_visible_lines()

    def set_diagnostics(self, diagnostics: Sequence[Diagnostic]) -> None:
        self.markers = [
            (self.get_diagnostic_span(diagnostic), diagnostic)
            for diagnostic in diagnostics[:_MAX_MARKERS]
            if diagnostic.line
        ]
        self._update_underlines()

    def set_search_pattern(self, pattern: re.Pattern[str] | None) -> None:
        if pattern != self._search_pattern:
            self._search_pattern = pattern
            self._highlight_visible_lines()

    def reveal_diagnostic(self, diagnostic: Diagnostic) -> None:
        cursor = self.get_diagnostic_span(diagnostic)
        cursor.setPosition(cursor.selectionStart())
        self.setTextCursor(cursor)
        self.centerCursor()

    def get_diagnostic_span(self, diagnostic: Diagnostic) -> QTextCursor:
        """Return a cursor that selects the range of `diagnostic`, or its line if it has none."""
        block = self.document().findBlockByNumber(min(diagnostic.line or 1, self.blockCount()) - 1)
        line = block.text()
        start = diagnostic.column - 1 if diagnostic.column else len(line) - len(line.lstrip())
        end = start + diagnostic.length if diagnostic.length else len(line)
        cursor = QTextCursor(block)
        cursor.setPosition(block.position() + count_utf16_units(line[:start]))
        cursor.setPosition(block.position() + count_utf16_units(line[:end]), _KEEP_ANCHOR)
        return cursor

    def show_diagnostic_tooltip(
        self, position: QPoint, global_position: QPoint, *, whole_line: bool = False
    ) -> None:
        """Show the messages of the diagnostics at `position`, or on its line if `whole_line`."""
        cursor = self.cursorForPosition(position)
        messages = (
            diagnostic.message
            for span, diagnostic in self.markers
            if span.selectionStart() <= cursor.position() <= span.selectionEnd()
            or (whole_line and span.block() == cursor.block())
        )
        QToolTip.showText(global_position, format_tooltip("\n".join(messages)), self)

    @override
    def viewportEvent(self, event: QEvent) -> bool:
        if isinstance(event, QHelpEvent) and event.type() == QEvent.Type.ToolTip:
            self.show_diagnostic_tooltip(event.pos(), event.globalPos())
            return True
        return super().viewportEvent(event)

    @override
    def keyPressEvent(self, event: QKeyEvent) -> None:
        """Auto-indent new lines, and insert LF for Shift+Return, where Qt inserts U+2028."""
        if any(map(event.matches, _NEWLINE_KEYS)) and not self.isReadOnly():
            cursor = self.textCursor()
            cursor.setPosition(cursor.selectionStart())
            line = cursor.block().text()[: cursor.positionInBlock()]
            self.insertPlainText("\n" + line.removesuffix(line.lstrip(" \t")))
            self.ensureCursorVisible()
        else:
            super().keyPressEvent(event)

    @override
    def resizeEvent(self, event: QResizeEvent) -> None:
        super().resizeEvent(event)
        self._update_gutter_geometry()

    def _update_gutter_geometry(self) -> None:
        self._highlight_timer.start()
        width = self.fontMetrics().horizontalAdvance(f"{self.blockCount():02}") + 24
        self.setViewportMargins(width, 0, 0, 0)
        self.gutter.setGeometry(0, 0, width, self.height())

    def _iter_spans(self, line_index: int, line: str) -> Iterator[HighlightSpan]:
        if line_index not in self._highlighted_lines:
            return
        if self._highlight_line:
            yield from self._highlight_line(line_index, line)
        if self._search_pattern:
            for match in islice(self._search_pattern.finditer(line), _MAX_MATCHES_PER_LINE):
                yield *match.span(), "warn_wash"

    def _highlight_visible_lines(self) -> None:
        first = self.firstVisibleBlock().blockNumber()
        last = first + self.viewport().height() // self.fontMetrics().lineSpacing()
        end = min(last + _OVERSCAN_LINES, self.blockCount())
        self._highlighted_lines = range(max(0, first - _OVERSCAN_LINES), end)
        with QSignalBlocker(self):  # Qt would report each line as an edit.
            for number in self._highlighted_lines:
                self._highlighter.rehighlightBlock(self.document().findBlockByNumber(number))
        self.viewport().update()

    def _update_underlines(self) -> None:
        selections = []
        for span, diagnostic in self.markers:
            underline = QTextCharFormat()
            underline.setUnderlineStyle(QTextCharFormat.UnderlineStyle.WaveUnderline)
            underline.setUnderlineColor(COLORS[get_severity_color_role(diagnostic)])
            selections.append(selection := QTextEdit.ExtraSelection())
            selection.cursor = span
            selection.format = underline
        self.setExtraSelections(selections)
        self.gutter.update()

    @override
    def changeEvent(self, event: QEvent) -> None:
        super().changeEvent(event)
        if event.type() == QEvent.Type.PaletteChange and self.extraSelections():
            self._update_underlines()


class _Gutter(QWidget):
    def __init__(self, view: SourceView) -> None:
        super().__init__(view)
        self._view = view

    def get_lines(self) -> list[tuple[int, str, int]]:
        """Return (line number, color role of the worst diagnostic, top y) per visible line."""
        markers = sorted(self._view.markers, key=lambda marker: marker[1].severity == "error")
        color_roles = {
            span.blockNumber(): get_severity_color_role(diagnostic) for span, diagnostic in markers
        }
        return [
            (block.blockNumber() + 1, color_roles.get(block.blockNumber(), ""), rect.top())
            for block, rect in get_visible_lines(self._view)
        ]

    @override
    def event(self, event: QEvent) -> bool:
        if isinstance(event, QHelpEvent) and event.type() == QEvent.Type.ToolTip:
            self._view.show_diagnostic_tooltip(event.pos(), event.globalPos(), whole_line=True)
            return True
        return super().event(event)

    @override
    def paintEvent(self, event: QPaintEvent) -> None:
        height = self._view.fontMetrics().height()
        current = self._view.textCursor().blockNumber() + 1
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.setFont(self._view.font())
            for number, color_role, top in self.get_lines():
                painter.setPen(COLORS[color_role or ("text" if number == current else "faint")])
                rect = QRect(0, top, self.width() - 4, height)
                painter.drawText(rect, Qt.AlignmentFlag.AlignRight, str(number))
                if color_role:
                    painter.setBrush(COLORS[color_role])
                    painter.drawEllipse(QPoint(11, top + height // 2), 2, 2)
