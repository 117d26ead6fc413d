"""A text view that paints line numbers, line backgrounds and changed words for its visible rows."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import cast, override

from PySide6.QtCore import QMimeData, QRectF, Qt
from PySide6.QtGui import (
    QFont,
    QPainter,
    QPaintEvent,
    QResizeEvent,
    QTextBlock,
    QTextCharFormat,
    QTextCursor,
)
from PySide6.QtWidgets import QApplication, QWidget

from hookbench.ui.widgets.diff_rows import Row, Span, find_changed_spans
from hookbench.ui.widgets.text_views import CodeView, to_utf16_offset
from hookbench.ui.widgets.theme import COLORS

_PADDING = 8
_MAX_MEASURED_LENGTH = 100
_ROW_BACKGROUNDS = frozendict(added="good_wash", removed="bad_wash", hunk="wash", file="hover")
_WORD_BACKGROUNDS = frozendict(added="good_strong_wash", removed="bad_strong_wash")
_MARKER = re.compile(r"⟨(?:U\+[0-9A-F]+|[\d,]+ unchanged characters)⟩")
_MAX_HIGHLIGHTED_MARKERS = 20


class RowView(CodeView):
    _rows: Sequence[Row] = ()

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._highlighter.setDocument(None)  # It would lay out every row, visible or not.
        self._column_width = 0
        self._gutter = _Gutter(self)
        self.updateRequest.connect(lambda *_: self._gutter.update())

    def set_rows(self, rows: Sequence[Row]) -> None:
        self._rows = rows
        max_number = max((max(row.old_number, row.new_number) for row in rows), default=0)
        digits = "0" * max(len(str(max_number)), 2)
        self._column_width = (
            self.fontMetrics().horizontalAdvance(digits) + _PADDING if max_number else 0
        )
        self.setViewportMargins(self._get_gutter_width(), 0, 0, 0)
        self._gutter.resize(self._get_gutter_width(), self.height())
        self.setPlainText("\n".join(row.text for row in rows))
        self._emphasize_file_rows()

    def measure_height(self, width: int, max_line_count: int) -> int:
        """Estimate the height of the rows when wrapped at `width`, up to `max_line_count` lines."""
        metrics = self.fontMetrics()
        text_width = max(width - self._get_gutter_width() - 3 * _PADDING, 1)
        line_count = 0
        for row in self._rows:
            if line_count >= max_line_count:
                break
            text = row.text.expandtabs(4)
            sample = text[:_MAX_MEASURED_LENGTH]
            advance = metrics.horizontalAdvance(sample) * len(text) // max(len(sample), 1)
            # Wrapping at word boundaries leaves part of each line empty.
            line_count += 1 if advance <= text_width else int(advance * 1.1) // text_width + 1
        self.blockBoundingRect(self.firstVisibleBlock())  # Lays out the block.
        layout = self.firstVisibleBlock().layout()
        line_height = layout.lineAt(0).height() if layout.lineCount() else metrics.lineSpacing()
        return round(min(max(line_count, 1), max_line_count) * line_height) + _PADDING + 4

    def paint_gutter(self, painter: QPainter) -> None:
        painter.setFont(self.font())
        painter.setPen(COLORS["muted"])
        for row, _, bounds in self._iter_visible_rows():
            if color_role := _ROW_BACKGROUNDS.get(row.kind):
                area = QRectF(0, bounds.top(), self._gutter.width(), bounds.height())
                painter.fillRect(area, COLORS[color_role])
            for column, number in enumerate((row.old_number, row.new_number)):
                if number:
                    left = column * self._column_width
                    area = QRectF(left, bounds.top(), self._column_width, bounds.height())
                    painter.drawText(area, Qt.AlignmentFlag.AlignRight, str(number))

    @override
    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self.viewport()) as painter:
            for row, block, bounds in self._iter_visible_rows():
                if color_role := _ROW_BACKGROUNDS.get(row.kind):
                    area = QRectF(0, bounds.top(), self.viewport().width(), bounds.height())
                    painter.fillRect(area, COLORS[color_role])
                for span, span_color_role in _iter_highlights(row):
                    for area in _iter_span_areas(row.text, span, block):
                        painter.fillRect(area.translated(bounds.topLeft()), COLORS[span_color_role])
        super().paintEvent(event)

    @override
    def resizeEvent(self, event: QResizeEvent) -> None:
        super().resizeEvent(event)
        self._gutter.resize(self._get_gutter_width(), self.height())

    @override
    def createMimeDataFromSelection(self) -> QMimeData:
        """Join the rows of a long line again, so that a copy has no extra line breaks."""
        cursor = self.textCursor()
        start = self.document().findBlock(cursor.selectionStart()).blockNumber()
        first, *others = cursor.selectedText().split("\u2029")
        parts = (
            text if row.is_continuation else f"\n{text}"
            for text, row in zip(others, self._rows[start + 1 :], strict=False)
        )
        data = QMimeData()
        data.setText(first + "".join(parts))
        return data

    def _emphasize_file_rows(self) -> None:
        title_format = QTextCharFormat()
        title_format.setFontWeight(QFont.Weight.Bold)
        title_format.setFontFamilies([QApplication.font().family()])
        cursor = QTextCursor(self.document())
        cursor.beginEditBlock()
        for index, row in enumerate(self._rows):
            if row.kind == "file":
                cursor.setPosition(self.document().findBlockByNumber(index).position())
                cursor.movePosition(cursor.MoveOperation.EndOfBlock, cursor.MoveMode.KeepAnchor)
                cursor.mergeCharFormat(title_format)
        cursor.endEditBlock()

    def _get_gutter_width(self) -> int:
        return 2 * self._column_width + _PADDING // 2

    def _iter_visible_rows(self) -> Iterator[tuple[Row, QTextBlock, QRectF]]:
        block = self.firstVisibleBlock()
        while block.isValid() and block.blockNumber() < len(self._rows):
            bounds = self.blockBoundingGeometry(block).translated(self.contentOffset())
            if bounds.top() > self.viewport().height():
                return
            yield self._rows[block.blockNumber()], block, bounds
            block = block.next()


def _iter_highlights(row: Row) -> Iterator[tuple[Span, str]]:
    """Yield each highlighted span of `row`, with its color role."""
    yield from ((span, _WORD_BACKGROUNDS[row.kind]) for span in find_changed_spans(row))
    for match in islice(_MARKER.finditer(row.text), _MAX_HIGHLIGHTED_MARKERS):
        yield match.span(), "warn_wash"


def _iter_span_areas(text: str, span: Span, block: QTextBlock) -> Iterator[QRectF]:
    """Yield one rectangle for each wrapped line of `span`, relative to `block`."""
    start, stop = (to_utf16_offset(text, offset) for offset in span)
    while start < stop and (line := block.layout().lineForTextPosition(start)).isValid():
        line_stop = min(stop, line.textStart() + line.textLength())
        left, right = (cast("tuple[float, int]", line.cursorToX(x))[0] for x in (start, line_stop))
        yield QRectF(left, line.y(), right - left, line.height()).normalized()
        start = max(line_stop, start + 1)


class _Gutter(QWidget):
    @override
    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            cast("RowView", self.parent()).paint_gutter(painter)
