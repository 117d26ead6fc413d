"""Read-only views of a diff or a text of any size. They hold one page in Qt's document."""

import marshal
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from typing import override

from PySide6.QtCore import QSize, QTimer
from PySide6.QtWidgets import QFrame

from hookbench.engine.utils.pluralize import format_count
from hookbench.ui.widgets.controls import (
    configure_widget,
    create_icon_button,
    create_label,
    set_color_role,
)
from hookbench.ui.widgets.diff_rows import Row, iter_diff_rows, split_line
from hookbench.ui.widgets.layouts import create_column, create_frame, create_row
from hookbench.ui.widgets.row_view import RowView

_MAX_PAGE_ROWS = 1000
_MAX_PAGE_CHARACTERS = 100_000
_MAX_IMMEDIATE_DIFF_LENGTH = 20_000


class PagedTextView(QFrame):
    """Wraps lines and escapes invisible characters. Later pages are parsed one per event cycle."""

    def __init__(self, name: str, max_line_count: int = 200) -> None:
        """`max_line_count` limits the preferred height. More lines scroll."""
        super().__init__()
        configure_widget(self, "card")
        self.row_view = RowView(name)
        self._max_line_count = max_line_count
        self._pages: list[bytes] = []
        """Serialized, because an object per row would trigger long garbage collections."""
        self._page_index = 0
        self._deferred_line_count = 0
        """An estimate, for sizing the view before its first page is loaded."""
        self._pending_rows: Iterator[Row] = iter(())
        self._next_row: Row | None = None
        self._load_timer = QTimer(self)
        self._load_timer.timeout.connect(self._load_page)
        self._page_label = create_label(style_class="muted")
        self._page_buttons = [
            create_icon_button(icon_name, f"{label} page", partial(self._move_page, offset))
            for icon_name, label, offset in (
                ("caret-double-left", "First", -(10**9)),
                ("caret-left", "Previous", -1),
                ("caret-right", "Next", 1),
                ("caret-double-right", "Last", 10**9),
            )
        ]
        self._pager = create_frame(
            create_row(self._page_label, None, *self._page_buttons, spacing=0, margins=(12, 0)),
            "footer",
        )
        self._column = create_column((self.row_view, 1), self._pager, spacing=0, margins=(0, 2))
        self.setLayout(self._column)
        self.setFocusProxy(self.row_view)
        self._pager.hide()

    @property
    def text(self) -> str:
        """The text of the current page."""
        return self.row_view.text

    @property
    def is_loading(self) -> bool:
        return self._load_timer.isActive()

    def set_lines(self, lines: Iterable[str]) -> None:
        """Show unescaped `lines`, which contain no line feeds. They are consumed lazily."""
        self._set_rows(row for line in lines for row in split_line(line))

    def measure_height(self, width: int) -> int:
        """Return the height that shows the first page at `width`, up to `max_line_count` lines."""
        self.ensurePolished()
        bars = (bar for bar in self.findChildren(QFrame) if bar.parent() is self)
        bar_height = sum(
            max(bar.heightForWidth(width), bar.minimumSizeHint().height())
            for bar in bars
            if bar is not self.row_view and not bar.isHidden()
        )
        height = self.row_view.measure_height(width, self._max_line_count)
        if not self._pages:
            line_count = min(self._deferred_line_count, self._max_line_count)
            height += line_count * self.row_view.fontMetrics().lineSpacing()
        return height + bar_height + 6

    @override
    def sizeHint(self) -> QSize:
        return QSize(480, self.measure_height(max(self.width(), 480)))

    @override
    def minimumSizeHint(self) -> QSize:
        return QSize(120, min(self.sizeHint().height(), 96))

    def _set_rows(self, rows: Iterator[Row], *, is_deferred: bool = False) -> None:
        """If `is_deferred`, even the first page loads in a later event cycle."""
        self._pending_rows = rows
        self._pages = []
        self._page_index = 0
        self._load_timer.start()
        if is_deferred:
            self.row_view.set_rows([])
            self._update_labels()
        else:
            self._load_page()
        self.updateGeometry()

    def _load_page(self) -> None:
        page, length = list[tuple[object, ...]](), 0
        if not self._pages:
            self._next_row = next(self._pending_rows, None)
        while self._next_row and len(page) < _MAX_PAGE_ROWS and length < _MAX_PAGE_CHARACTERS:
            page.append(tuple(self._next_row))
            length += len(self._next_row.text)
            self._next_row = next(self._pending_rows, None)
        if not self._next_row:
            self._load_timer.stop()
        self._pages.append(marshal.dumps(page))
        if len(self._pages) == 1:
            self._move_page(0)
            self.updateGeometry()
        self._update_labels()

    def _move_page(self, offset: int) -> None:
        if not self._pages:
            return
        self._page_index = max(0, min(self._page_index + offset, len(self._pages) - 1))
        rows = marshal.loads(self._pages[self._page_index])
        self.row_view.set_rows(list(map(Row._make, rows)))
        self._update_labels()

    def _update_labels(self) -> None:
        page_count = "…" if self.is_loading else len(self._pages)
        self._page_label.setText(f"Page {self._page_index + 1} of {page_count}")
        self._pager.setVisible(page_count != 1)
        for button in self._page_buttons[:2]:
            button.setEnabled(self._page_index > 0)
        for button in self._page_buttons[2:]:
            button.setEnabled(self._page_index < len(self._pages) - 1)


class DiffView(PagedTextView):
    """A unified diff of one or more files, under a header with its title and line counts."""

    def __init__(self, name: str, max_line_count: int = 200, *, has_header: bool = True) -> None:
        super().__init__(name, max_line_count)
        self._row_counts = Counter[str]()
        self._file_title = ""
        self._title_label = create_label(style_class="strong", wrap=True)
        self._added_label = create_label()
        self._removed_label = create_label()
        set_color_role(self._added_label, "good")
        set_color_role(self._removed_label, "bad")
        labels = ((self._title_label, 1), self._added_label, self._removed_label)
        header = create_frame(create_row(*labels, margins=(12, 6)), "header")
        self._column.insertWidget(0, header)
        header.setVisible(has_header)

    def set_diff(self, diff: str) -> None:
        """Show the unescaped unified `diff`."""
        self._row_counts.clear()
        self._file_title = ""
        is_deferred = len(diff) > _MAX_IMMEDIATE_DIFF_LENGTH
        self._deferred_line_count = diff.count("\n", 0, _MAX_PAGE_CHARACTERS) + len(diff) // 500
        self._set_rows(self._count_rows(diff), is_deferred=is_deferred)

    def _count_rows(self, diff: str) -> Iterator[Row]:
        """Yield the rows of `diff`. The header replaces the title row of a single file."""
        is_single_file = diff.startswith("--- ") and diff.find("\n+++ ") == diff.rfind("\n+++ ")
        is_empty = True
        for row in iter_diff_rows(diff):
            self._row_counts[row.kind] += not row.is_continuation
            if row.kind == "file" and is_single_file:
                self._file_title += row.text
            else:
                is_empty = False
                yield row
        if is_empty:
            yield Row("No line changes.", "note")

    @override
    def _update_labels(self) -> None:
        super()._update_labels()
        counts, suffix = self._row_counts, "…" if self.is_loading else ""
        file_count = counts["file"]
        count_text = f"{format_count(file_count, 'file')}{suffix}" if file_count else "Changes"
        self._title_label.setText(self._file_title or count_text)
        self._added_label.setText(f"+{counts['added']:,}{suffix}")
        self._removed_label.setText(f"\u2212{counts['removed']:,}{suffix}")
