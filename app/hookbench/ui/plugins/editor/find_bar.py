"""The bar that finds and replaces text in a file."""

import re
from bisect import bisect_left
from functools import lru_cache
from typing import override

from PySide6.QtCore import QEvent, Qt
from PySide6.QtGui import QKeyEvent, QTextCursor
from PySide6.QtWidgets import QFrame

from hookbench.ui.plugins.editor.source_view import (
    SourceView,
    count_utf16_units,
    is_escape_override,
    replace_text,
    to_character_offset,
)
from hookbench.ui.widgets.controls import (
    configure_widget,
    create_button,
    create_icon_button,
    create_label,
    create_line_edit,
    create_search_field,
)
from hookbench.ui.widgets.layouts import create_column, create_frame, create_row


class FindBar(QFrame):
    """Searches incrementally for literal text, ignoring case."""

    def __init__(self, view: SourceView) -> None:
        super().__init__()
        self._view = view
        self._query_field = create_search_field("Text to find")
        self.count_label = create_label(style_class="muted")
        self._replacement_field = create_line_edit("Replace with", placeholder="Replace with")
        self._replace_toggle = create_icon_button("swap", "Show replace")
        self._replace_toggle.setCheckable(True)
        buttons = (
            create_icon_button(
                "arrow-up", "Previous match", lambda: self.select_next_match(backward=True)
            ),
            create_icon_button("arrow-down", "Next match", self.select_next_match),
            self._replace_toggle,
            create_icon_button("x", "Close find", self.close_search),
        )
        find_row = create_row(
            (self._query_field, 1),
            create_row(self.count_label, margins=(8, 0)),
            *buttons,
            spacing=0,
        )
        replace_all_button = create_button("All", self._replace_all, name="Replace all")
        replace_row = create_frame(
            create_row(
                (self._replacement_field, 1),
                create_button("Replace", self._replace_match),
                replace_all_button,
                spacing=4,
            )
        )
        configure_widget(self, "footer").setLayout(
            create_column(find_row, replace_row, spacing=4, margins=(8, 4))
        )
        self._query_field.textEdited.connect(self._on_query_edited)
        self._replace_toggle.toggled.connect(replace_row.setVisible)
        replace_row.hide()
        self.hide()

    def start_search(self, *, with_replace: bool = False) -> None:
        selected = self._view.textCursor().selectedText()
        if selected and "\u2029" not in selected:
            self._query_field.setText(selected)
        self._replace_toggle.setChecked(with_replace)
        self.show()
        self._query_field.setFocus()
        self._query_field.selectAll()
        self.update_match_count()

    def close_search(self) -> None:
        self.hide()
        self._view.set_search_pattern(None)
        self._view.setFocus()

    def set_view(self, view: SourceView) -> None:
        self._view.set_search_pattern(None)
        self._view = view
        self.update_match_count()

    def select_next_match(self, *, backward: bool = False) -> None:
        """Select the next match, or the previous one if `backward`, wrapping around."""
        text = self._view.text
        cursor = self._view.textCursor()
        if spans := self._find_spans(text):
            offset = to_character_offset(
                text, cursor.selectionStart() if backward else cursor.selectionEnd()
            )
            index = bisect_left(spans, (offset, 0))
            if backward:
                index -= 1
            start, end = spans[index % len(spans)]
            cursor.setPosition(count_utf16_units(text[:start]))
            cursor.setPosition(count_utf16_units(text[:end]), QTextCursor.MoveMode.KeepAnchor)
            self._view.setTextCursor(cursor)
        self.update_match_count()

    def update_match_count(self) -> None:
        if self.isHidden():
            return
        self._view.set_search_pattern(self._pattern)
        spans = self._find_spans(self._view.text)
        if (selected := self._get_selected_span()) in spans:
            self.count_label.setText(f"{spans.index(selected) + 1:,} of {len(spans):,}")
        else:
            self.count_label.setText(f"{len(spans):,} found" if self._pattern else "")

    @override
    def event(self, event: QEvent) -> bool:
        if is_escape_override(event):
            event.accept()
            return True
        return super().event(event)

    @override
    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() == Qt.Key.Key_Escape:
            self.close_search()
        elif event.key() not in (Qt.Key.Key_Return, Qt.Key.Key_Enter):
            super().keyPressEvent(event)
        elif self._replacement_field.hasFocus():
            self._replace_match()
        else:
            self.select_next_match(
                backward=bool(event.modifiers() & Qt.KeyboardModifier.ShiftModifier)
            )

    @property
    def _pattern(self) -> re.Pattern[str] | None:
        query = self._query_field.text()
        return re.compile(re.escape(query), re.IGNORECASE) if query else None

    def _find_spans(self, text: str) -> list[tuple[int, int]]:
        return _find_match_spans(self._pattern, text) if self._pattern else []

    def _get_selected_span(self) -> tuple[int, int]:
        text = self._view.text
        cursor = self._view.textCursor()
        start = to_character_offset(text, cursor.selectionStart())
        return start, to_character_offset(text, cursor.selectionEnd())

    def _on_query_edited(self) -> None:
        cursor = self._view.textCursor()
        cursor.setPosition(cursor.selectionStart())
        self._view.setTextCursor(cursor)
        self.select_next_match()

    def _replace_match(self) -> None:
        if (
            self._get_selected_span() in self._find_spans(self._view.text)
            and not self._view.isReadOnly()
        ):
            self._view.insertPlainText(self._replacement_field.text())
        self.select_next_match()

    def _replace_all(self) -> None:
        if self._pattern and not self._view.isReadOnly():
            replacement = self._replacement_field.text()
            replace_text(self._view, self._pattern.sub(lambda _: replacement, self._view.text))
            self.update_match_count()


@lru_cache(maxsize=1)
def _find_match_spans(pattern: re.Pattern[str], text: str) -> list[tuple[int, int]]:
    return [match.span() for match in pattern.finditer(text)]
