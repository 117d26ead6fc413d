"""Read-only views for text that may be very long or still streaming."""

import asyncio
import re
from typing import override

from PySide6.QtCore import QMimeData, QTimer, Signal
from PySide6.QtGui import QResizeEvent, QTextCursor
from PySide6.QtWidgets import QPlainTextEdit

from hookbench.ui.chat.transcript.highlighting import compute_line_spans, find_restart_line
from hookbench.ui.engine_client.bridge import EngineBridge
from hookbench.ui.widgets.text_views import CodeView, HighlightSpan, select_range

_CHUNK_LENGTH = 8000
_MAX_LINE_LENGTH = 1000
"""Qt lays out each line at once, so longer lines get a `_SOFT_BREAK`, which copying removes."""
_SOFT_BREAK = "\u2060\n"
_LONG_LINE = re.compile(rf"(?<![^\n])[^\n]{{{_MAX_LINE_LENGTH + 1},}}")
_MAX_HIGHLIGHT_LENGTH = 100_000
_MAX_SPANS_PER_LINE = 40
"""A line with more spans is treated as minified and not highlighted, since it paints slowly."""
_HIGHLIGHT_INTERVAL_SECONDS = 0.2


class IncrementalTextView(CodeView):
    """A text view that loads in chunks and only appends, which preserves the selection."""

    source_loaded = Signal()

    def __init__(self, name: str, max_lines: int | None = None) -> None:
        """Fit the height to the text, up to `max_lines`. With `None`, the layout sets it."""
        super().__init__(name)
        self.source = ""
        self._max_lines = max_lines
        self._loaded_length = 0
        self._is_streaming = False
        self._lines = [""]
        self._append_timer = QTimer(self, singleShot=True)
        self._append_timer.timeout.connect(self._append_chunk)
        self.setUndoRedoEnabled(False)
        self.horizontalScrollBar().rangeChanged.connect(self._update_height)

    def set_source(self, source: str, *, is_streaming: bool = False) -> None:
        """Display `source`. While `is_streaming`, scroll to its end unless the user scrolls up."""
        if not source.startswith(self.source):
            self.clear()
            self._loaded_length = 0
            self._lines = [""]
        self.source = source
        self._is_streaming = is_streaming
        self._append_chunk()

    @override
    def createMimeDataFromSelection(self) -> QMimeData:
        mime_data = super().createMimeDataFromSelection()
        text = mime_data.text()
        mime_data.clear()
        mime_data.setText(text.replace(_SOFT_BREAK, ""))
        return mime_data

    @override
    def resizeEvent(self, event: QResizeEvent) -> None:
        super().resizeEvent(event)
        self._update_height()

    def _append_chunk(self) -> None:
        chunk = self.source[self._loaded_length : self._loaded_length + _CHUNK_LENGTH]
        self._loaded_length += len(chunk)
        last_line = self._lines.pop()
        text = _LONG_LINE.sub(_split_long_line, last_line + chunk.replace("\r", ""))
        self._lines += text.split("\n")
        scroll_bar = self.verticalScrollBar()
        should_follow = self._is_streaming and scroll_bar.value() == scroll_bar.maximum()
        end_cursor = QTextCursor(self.document())
        end_cursor.movePosition(QTextCursor.MoveOperation.End)
        user_cursor = self.textCursor()
        anchor, position = user_cursor.anchor(), user_cursor.position()
        end_cursor.insertText(text[len(last_line) :])
        if self.textCursor().position() != position or self.textCursor().anchor() != anchor:
            scroll_value = scroll_bar.value()
            select_range(self, anchor, position)
            scroll_bar.setValue(scroll_value)
        self._update_height()
        if should_follow:
            scroll_bar.setValue(scroll_bar.maximum())
        if self._loaded_length < len(self.source):
            self._append_timer.start(0)
        else:
            self.source_loaded.emit()

    def _update_height(self) -> None:
        if not (max_lines := self._max_lines):
            return
        layout = self.document().documentLayout()
        block = self.document().begin()
        height = 0.0
        max_height = max_lines * self.fontMetrics().lineSpacing()
        while block.isValid() and height < max_height and self.blockCount() <= max_lines:
            height += layout.blockBoundingRect(block).height()
            block = block.next()
        height = max_height if block.isValid() else min(height, max_height)
        scroll_bar = self.horizontalScrollBar()
        if scroll_bar.maximum() > 0:
            height += scroll_bar.sizeHint().height()
        self.setFixedHeight(int(height) + 10)


def _split_long_line(line: re.Match[str]) -> str:
    starts = range(0, len(line[0]), _MAX_LINE_LENGTH)
    return _SOFT_BREAK.join(line[0][start : start + _MAX_LINE_LENGTH] for start in starts)


class HighlightedCodeView(IncrementalTextView):
    """A code view that lexes in a worker thread and highlights only the visible lines."""

    def __init__(self, bridge: EngineBridge, max_lines: int) -> None:
        super().__init__("Code", max_lines)
        self.language = ""
        self._bridge = bridge
        self._spans: list[list[HighlightSpan]] = []
        self._painted_spans: dict[int, list[HighlightSpan]] = {}
        self._is_stale = False
        self._highlight_task: asyncio.Task[None] | None = None
        self.setLineWrapMode(QPlainTextEdit.LineWrapMode.NoWrap)
        self.set_highlighter(lambda line_index, _: self._painted_spans.get(line_index, ()))
        self.source_loaded.connect(self._schedule_highlighting)
        self.verticalScrollBar().valueChanged.connect(self._paint_visible_lines)

    def _schedule_highlighting(self) -> None:
        self._is_stale = bool(self.language)
        if self._is_stale and (self._highlight_task is None or self._highlight_task.done()):
            self._highlight_task = self._bridge.spawn_task(self._update_highlighting(), owner=self)

    async def _update_highlighting(self) -> None:
        """Lex the source until the spans are current. While streaming, lex only the last lines."""
        while self._is_stale and len(self.source) <= _MAX_HIGHLIGHT_LENGTH:
            self._is_stale = False
            first_line = find_restart_line(self._spans) if self._is_streaming else 0
            self._spans[first_line:] = await self._compute_spans(
                "\n".join(self._lines[first_line:])
            )
            self._paint_visible_lines()
            await asyncio.sleep(_HIGHLIGHT_INTERVAL_SECONDS if self._is_streaming else 0)

    async def _compute_spans(self, source: str) -> list[list[HighlightSpan]]:
        return await self._bridge.run_in_thread(compute_line_spans, self.language, source)

    def _paint_visible_lines(self) -> None:
        first_line = self.firstVisibleBlock().blockNumber()
        end_line = min(first_line + (self._max_lines or 0) + 2, len(self._spans))
        for line_index in range(first_line, end_line):
            spans = self._spans[line_index]
            if len(spans) > _MAX_SPANS_PER_LINE:
                spans = []
            if spans != self._painted_spans.get(line_index, []):
                self._painted_spans[line_index] = spans
                self.rehighlight_line(line_index)
