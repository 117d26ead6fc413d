"""A scrolling list of any length that creates widgets only for rows near the viewport."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import override

from PySide6.QtCore import QEvent, QSize, Qt, Signal
from PySide6.QtGui import QKeyEvent, QMouseEvent, QPainter, QPaintEvent, QResizeEvent
from PySide6.QtWidgets import QAbstractScrollArea, QApplication, QWidget

from hookbench.ui.chat.transcript.base_widgets import RowWidget
from hookbench.ui.chat.transcript.row_widgets import estimate_row_height
from hookbench.ui.chat.transcript.rows import TranscriptRow
from hookbench.ui.widgets.controls import configure_widget, create_button
from hookbench.ui.widgets.theme import COLORS

MAX_CONTENT_WIDTH = 720
_MARGIN = 20
_REVEAL_OFFSET = 60
"""The distance in pixels from the viewport's top to a row that is scrolled into view."""
_OVERSCAN = 80
_END_BUTTON_SIZE = 32


class VirtualList(QAbstractScrollArea):
    """A list whose scroll position is an anchor: a row index and a pixel offset in that row.

    Replacing other rows' estimated heights with measured ones therefore never moves the view.
    """

    top_reached = Signal()
    row_clicked = Signal(str)
    """Emitted with the row's key."""

    def __init__(self, name: str, create_widget: Callable[[TranscriptRow], RowWidget]) -> None:
        super().__init__()
        configure_widget(self, "bare", name)
        self.rows: list[TranscriptRow] = []
        self._create_widget = create_widget
        self._heights: list[int] = []
        self._widgets: dict[str, RowWidget] = {}
        self._measured_rows: dict[str, TranscriptRow] = {}
        self._anchor: tuple[int, int] | None = None  # `None` anchors to the end.
        self._bottom_inset = 0
        self._highlighted_keys: Sequence[str] = ()
        self._is_updating_layout = False
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOn)
        self.verticalScrollBar().setSingleStep(24)
        self._end_button = create_button(
            "", self.scroll_to_end, "arrow-down", "floating", "Go to the end"
        )
        self._end_button.setParent(self)
        self._end_button.setFixedSize(_END_BUTTON_SIZE, _END_BUTTON_SIZE)
        self._end_button.setIconSize(QSize(16, 16))
        self._end_button.hide()

    def set_rows(
        self, rows: Sequence[TranscriptRow], index: int | None = None, y: int = _REVEAL_OFFSET
    ) -> None:
        """Replace all rows. Scroll so that row `index` starts at `y`, or to the end if `None`."""
        self._anchor = None if index is None else (index, -y)
        self.replace_rows_from(0, rows)

    def prepend_rows(self, rows: Sequence[TranscriptRow]) -> None:
        self.rows[:0] = rows
        self._heights[:0] = map(estimate_row_height, rows)
        if self._anchor:
            self._anchor = (self._anchor[0] + len(rows), self._anchor[1])
        self._update_layout()

    def replace_placeholder(self, index: int, rows: Sequence[TranscriptRow]) -> None:
        """Replace the row at `index` with `rows`, without moving the visible content."""
        self._delete_widget(self.rows[index].key)
        height = self._heights[index]
        self.rows[index : index + 1] = rows
        self._heights[index : index + 1] = map(estimate_row_height, rows)
        match self._anchor:
            case (anchor_index, offset) if anchor_index > index:
                self._anchor = (anchor_index + len(rows) - 1, offset)
            case (anchor_index, offset) if anchor_index == index and offset > height // 2:
                self._anchor = (
                    anchor_index + len(rows),
                    max(offset - height, -self.viewport().height()),
                )
            case (anchor_index, offset) if anchor_index == index:
                self._anchor = (anchor_index, min(offset, 0))
        self._update_layout()

    def find_row_widget(self, key: str) -> RowWidget | None:
        return self._widgets.get(key)

    def get_row_bottom(self, key: str) -> int:
        """Return the bottom of the visible row `key`, in the coordinates of `set_rows`'s `y`."""
        return self._widgets[key].y() + self._widgets[key].height() - _MARGIN

    def replace_rows_from(self, index: int, rows: Sequence[TranscriptRow]) -> None:
        """Replace the rows from `index` on. A row with an unchanged key keeps its widget."""
        old_heights = {
            row.key: height
            for row, height in zip(self.rows[index:], self._heights[index:], strict=True)
        }
        self.rows[index:] = rows
        self._heights[index:] = [
            old_heights.pop(row.key, 0) or estimate_row_height(row) for row in rows
        ]
        for key in old_heights:
            self._delete_widget(key)
        if self._anchor and self._anchor[0] >= len(self.rows):
            self._anchor = None
        self._update_layout()

    def scroll_to_end(self) -> None:
        self._anchor = None
        self._update_layout()

    def stop_auto_scroll(self) -> None:
        """Anchor to the current position, so that rows grow downwards."""
        self._anchor = self._anchor or self._find_anchor(self.verticalScrollBar().value())

    def highlight_rows(self, keys: Sequence[str]) -> None:
        """Draw a bar beside the rows with `keys`, and scroll the first into view."""
        self._highlighted_keys = keys
        self.viewport().update()
        widget = self._widgets.get(keys[0]) if keys else None
        if keys and not (widget and self.viewport().rect().contains(widget.pos())):
            self._anchor = ([row.key for row in self.rows].index(keys[0]), -_REVEAL_OFFSET)
        self._update_layout()

    @override
    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self.viewport()) as painter:
            for widget in filter(None, map(self._widgets.get, self._highlighted_keys)):
                painter.fillRect(widget.x() - 10, widget.y(), 3, widget.height(), COLORS["accent"])

    @override
    def mousePressEvent(self, event: QMouseEvent) -> None:
        for key, widget in self._widgets.items():
            if widget.geometry().contains(event.position().toPoint()):
                self.row_clicked.emit(key)
                return

    def set_bottom_inset(self, pixels: int) -> None:
        """Reserve `pixels` below the last row, for a widget that overlaps the viewport."""
        self._bottom_inset = pixels
        self._update_layout()

    @override
    def scrollContentsBy(self, dx: int, dy: int) -> None:
        if self._is_updating_layout:
            return
        scroll_bar = self.verticalScrollBar()
        self._anchor = (
            None
            if scroll_bar.value() >= scroll_bar.maximum()
            else self._find_anchor(scroll_bar.value())
        )
        self._update_layout()

    @override
    def resizeEvent(self, event: QResizeEvent) -> None:
        self._measured_rows.clear()
        self._update_layout()

    @override
    def viewportEvent(self, event: QEvent) -> bool:
        if event.type() == QEvent.Type.LayoutRequest:  # A row widget changed its own size.
            self._measured_rows.clear()
            self._update_layout()
        return super().viewportEvent(event)

    @override
    def keyPressEvent(self, event: QKeyEvent) -> None:
        scroll_bar = self.verticalScrollBar()
        scroll_values = {Qt.Key.Key_Home: 0, Qt.Key.Key_End: scroll_bar.maximum()}
        if (scroll_value := scroll_values.get(Qt.Key(event.key()))) is None:
            super().keyPressEvent(event)
        else:
            scroll_bar.setValue(scroll_value)

    def _find_anchor(self, y: int) -> tuple[int, int]:
        tops = list(accumulate(self._heights[:-1], initial=0))
        index = bisect_right(tops, y) - 1
        return index, y - tops[index]

    def _update_layout(self) -> None:
        if self._is_updating_layout:
            return
        self._is_updating_layout = True
        try:
            self._arrange_widgets()
        finally:
            self._is_updating_layout = False

    def _arrange_widgets(self) -> None:
        viewport_height = self.viewport().height()
        available_height = max(viewport_height - 2 * _MARGIN - self._bottom_inset, _REVEAL_OFFSET)
        width = min(self.viewport().width() - 2 * _MARGIN, MAX_CONTENT_WIDTH)
        index, offset = self._anchor or (len(self.rows), -available_height)
        first_index = index
        y = -offset
        while first_index > 0 and y > -_OVERSCAN:
            first_index -= 1
            y -= self._measure_row(first_index, width)
        y = min(y, 0)  # A short list starts at the top.
        scroll_value = sum(self._heights[:first_index]) - y
        visible_keys: set[str] = set()
        for index in range(first_index, len(self.rows)):
            if y > viewport_height + _OVERSCAN:
                break
            height = self._measure_row(index, width)
            key = self.rows[index].key
            self._widgets[key].setGeometry(
                (self.viewport().width() - width) // 2, y + _MARGIN, width, height
            )
            visible_keys.add(key)
            y += height
        if self._anchor and y < available_height and scroll_value > 0:
            # The anchor is past the last full page, and would leave space below the last row.
            self._anchor = None
            self._arrange_widgets()
            return
        for key in self._widgets.keys() - visible_keys:
            if _contains_focus(widget := self._widgets[key]):
                widget.move(widget.x(), -widget.height())
            else:
                self._delete_widget(key)
        self._update_scroll_controls(scroll_value, available_height)
        if self._highlighted_keys:
            self.viewport().update()
        if first_index == 0:
            self.top_reached.emit()

    def _update_scroll_controls(self, scroll_value: int, available_height: int) -> None:
        scroll_bar = self.verticalScrollBar()
        if not scroll_bar.isSliderDown():
            scroll_bar.setPageStep(available_height)
            scroll_bar.setRange(0, max(scroll_value, sum(self._heights) - available_height))
            scroll_bar.setValue(scroll_value)
            scroll_bar.setEnabled(scroll_bar.maximum() > 0)
        self._end_button.move(
            (self.viewport().width() - _END_BUTTON_SIZE) // 2,
            self.viewport().height() - _END_BUTTON_SIZE - 8,
        )
        self._end_button.setVisible(scroll_bar.maximum() - scroll_value > available_height // 2)

    def _measure_row(self, index: int, width: int) -> int:
        """Return the height of row `index`, creating or updating its widget if necessary."""
        row = self.rows[index]
        if row.key in self._widgets and type(self._widgets[row.key].row) is not type(row):
            self._delete_widget(row.key)
        if self._measured_rows.get(row.key) != row:
            if not (widget := self._widgets.get(row.key)):
                widget = self._widgets[row.key] = self._create_widget(row)
                widget.setParent(self.viewport())
            widget.set_row(row)
            widget.show()
            self._measured_rows[row.key] = row
            self._heights[index] = widget.compute_height(width)
        return self._heights[index]

    def _delete_widget(self, key: str) -> None:
        self._measured_rows.pop(key, None)
        if widget := self._widgets.pop(key, None):
            widget.hide()
            widget.deleteLater()


def _contains_focus(widget: QWidget) -> bool:
    focused = QApplication.focusWidget()
    return focused is not None and (focused is widget or widget.isAncestorOf(focused))
