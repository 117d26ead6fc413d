"""Base class and building blocks of the transcript's row widgets."""

from collections.abc import Callable
from typing import Any

from PySide6.QtWidgets import QApplication, QLayout, QWidget

from hookbench.ui.chat.transcript.code_view import IncrementalTextView
from hookbench.ui.chat.transcript.controls import TranscriptControls
from hookbench.ui.widgets.controls import create_button, create_copy_button, escape_mnemonics
from hookbench.ui.widgets.layouts import LayoutItem, create_column, create_row
from hookbench.ui.widgets.theme import get_icon

MAX_DETAIL_LINES = 16


class RowWidget(QWidget):
    """Base class of the widgets that each display one `TranscriptRow`."""

    def __init__(self, content: QLayout, bottom_margin: int) -> None:
        super().__init__()
        self.row: Any = None
        self._content_layout = content
        content.setContentsMargins(0, 0, 0, bottom_margin)
        self.setLayout(content)

    def set_row(self, row: Any) -> None:
        if row != self.row:
            self.update_content(row)
            self.row = row
            # Only when the row changes: invalidating posts a layout request, which measures the
            # row again and would otherwise loop.
            self._content_layout.invalidate()

    def update_content(self, row: Any) -> None:
        raise NotImplementedError

    def compute_height(self, width: int) -> int:
        return self.heightForWidth(width) if self.hasHeightForWidth() else self.sizeHint().height()


class CollapsibleSection(QWidget):
    """A header that expands to show a body, which is created on first expansion."""

    def __init__(
        self,
        controls: TranscriptControls,
        create_body: Callable[[], QWidget],
        update_body: Callable[[], object],
        *header_items: LayoutItem,
    ) -> None:
        super().__init__()
        self._toggle_button = create_button(
            "", self._toggle_expanded, "caret-right", "quiet", "Show details"
        )
        self._toggle_button.setProperty("fold", "call" if header_items else "words")
        self._controls = controls
        self._create_body = create_body
        self._update_body = update_body
        self._key = ""
        self._body: QWidget | None = None
        self._layout = create_column(
            create_row(self._toggle_button, *(header_items or [None])), spacing=0
        )
        self.setLayout(self._layout)

    def set_header(self, key: str, title: str) -> None:
        self._key = key
        self._toggle_button.setText(escape_mnemonics(title))
        self._toggle_button.setAccessibleName(f"{title}: show details")
        self._update_view()

    def _toggle_expanded(self) -> None:
        self._controls.expanded_keys ^= {self._key}
        self._controls.section_toggled.emit()
        self._update_view()

    def _update_view(self) -> None:
        if is_expanded := self._key in self._controls.expanded_keys:
            if not self._body:
                self._body = self._create_body()
                self._layout.addWidget(self._body)
            self._update_body()
        if self._body:
            self._body.setVisible(is_expanded)
            self._toggle_button.setIcon(get_icon("caret-down" if is_expanded else "caret-right"))


def create_titled_layout(title: QWidget, view: IncrementalTextView, noun: str) -> QLayout:
    """Return a layout of `view` under `title` and a button named "Copy the `noun`"."""
    title_row = create_row(
        (title, 1), create_copy_button(f"Copy the {noun}", lambda: view.source), margins=(4, 0)
    )
    return create_column(title_row, view, spacing=0, margins=(8, 2))


def create_plain_text_view(name: str) -> IncrementalTextView:
    view = IncrementalTextView(name, MAX_DETAIL_LINES)
    view.setFont(QApplication.font())
    return view
