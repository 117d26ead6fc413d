"""Selectable views of rich text and code. They never load external resources."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import override

from PySide6.QtCore import QEvent, QSize, Qt, QUrl
from PySide6.QtGui import (
    QDesktopServices,
    QMouseEvent,
    QSyntaxHighlighter,
    QTextCharFormat,
    QTextCursor,
    QTextOption,
)
from PySide6.QtWidgets import QApplication, QPlainTextEdit, QSizePolicy, QTextBrowser, QWidget

from hookbench.ui.widgets.controls import configure_widget, format_tooltip
from hookbench.ui.widgets.theme import COLORS, LIST_INDENT, get_monospace_font

type HighlightSpan = tuple[int, int, str]
"""The start offset, end offset and color role of a span in a line."""
type LineHighlighter = Callable[[int, str], Iterable[HighlightSpan]]
"""Returns a line's spans, given its index and its text."""

_WIDTH_TOLERANCE = 8
"""Pixels by which rounded column widths may exceed the width of a table that fits."""
_MAX_HIGHLIGHTED_LINE_LENGTH = 5000
_RICH_TEXT_STYLE = """
p { line-height: 125%; }
p { margin-top: 6px; margin-bottom: 10px; }
p.item { margin-top: 0; margin-bottom: 5px; }
span.marker { white-space: pre; }
h1, h2, h3, h4, h5, h6 { margin-top: 16px; margin-bottom: 8px; font-weight: 600; }
h1 { font-size: x-large; } h2, h3 { font-size: large; } h4, h5, h6 { font-size: medium; }
a { text-decoration: none; }
code { background-color: rgba(128, 128, 150, 0.16); }
table { border-collapse: collapse; }
th, td { border-bottom: 1px solid rgba(128, 128, 150, 0.25); padding: 7px 10px; }
th { border-bottom: 2px solid rgba(128, 128, 150, 0.35); font-weight: 600; }
hr { background-color: rgba(128, 128, 150, 0.3); }
table.quote { margin-top: 6px; margin-bottom: 8px; }
td.quote { border: none; border-left: 3px solid rgba(128, 128, 150, 0.4); padding: 2px 14px; }
"""


def _open_link(url: QUrl) -> None:
    if url.scheme() in ("http", "https", "mailto"):
        QDesktopServices.openUrl(url)


def select_range(view: QTextBrowser | QPlainTextEdit, anchor: int, position: int) -> None:
    cursor = view.textCursor()
    max_position = view.document().characterCount() - 1
    cursor.setPosition(min(anchor, max_position))
    cursor.setPosition(min(position, max_position), QTextCursor.MoveMode.KeepAnchor)
    view.setTextCursor(cursor)


def is_selecting(container: QWidget) -> bool:
    """Return whether the user is dragging a text selection inside `container`."""
    view = QApplication.focusWidget()
    return (
        bool(QApplication.mouseButtons() & Qt.MouseButton.LeftButton)
        and isinstance(view, QTextBrowser | QPlainTextEdit)
        and container.isAncestorOf(view)
        and view.textCursor().hasSelection()
    )


class RichTextView(QTextBrowser):
    """Rich text that is as tall as its content, so that its parent does the scrolling."""

    _html = ""  # A class default, because `changeEvent` can run during `__init__`.

    def __init__(self, name: str) -> None:
        super().__init__(openLinks=False)
        configure_widget(self, "bare", name)
        self.setFocusPolicy(Qt.FocusPolicy.ClickFocus)
        self.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Preferred)
        font = self.font()
        font.setPointSizeF(size := font.pointSizeF() + 0.5)
        self.setFont(font)
        self.document().setDocumentMargin(0)
        self.setTabStopDistance(LIST_INDENT)
        code_style = (
            f"code {{ font-family: '{get_monospace_font().family()}'; font-size: {size - 1}pt; }}"
        )
        self.document().setDefaultStyleSheet(_RICH_TEXT_STYLE + code_style)
        self.anchorClicked.connect(_open_link)
        self.highlighted.connect(self._show_link_tooltip)

    def set_html(self, html: str) -> None:
        """Replace the text, keeping the selection."""
        anchor = self.textCursor().anchor()
        position = self.textCursor().position()
        self._html = html
        self.setHtml(html)
        self.updateGeometry()
        if anchor != position:
            select_range(self, anchor, position)

    def set_wrap_at_words_only(self, enabled: bool) -> None:
        """If `enabled`, never break inside a word. Content that is too wide scrolls instead."""
        modes = QTextOption.WrapMode
        self.setWordWrapMode(modes.WordWrap if enabled else modes.WrapAtWordBoundaryOrAnywhere)

    @override
    def mousePressEvent(self, event: QMouseEvent) -> None:
        super().mousePressEvent(event)
        event.ignore()  # Propagate the click to the parent widget.

    @override
    def changeEvent(self, event: QEvent) -> None:
        """Reload the HTML after a change of theme, since links keep their original color."""
        super().changeEvent(event)
        if event.type() == QEvent.Type.PaletteChange and "<a " in self._html:
            self.set_html(self._html)

    @override
    def loadResource(self, kind: int, name: QUrl | str) -> None:
        return None

    @override
    def hasHeightForWidth(self) -> bool:
        return True

    @override
    def heightForWidth(self, width: int) -> int:
        if self.document().textWidth() != width:
            self.document().setTextWidth(width)
        size = self.document().size()
        policies = Qt.ScrollBarPolicy
        overflows = size.width() > width + _WIDTH_TOLERANCE
        self.setHorizontalScrollBarPolicy(
            policies.ScrollBarAlwaysOn if overflows else policies.ScrollBarAlwaysOff
        )
        scroll_bar_height = self.horizontalScrollBar().sizeHint().height() if overflows else 0
        return int(size.height()) + 1 + scroll_bar_height

    @override
    def minimumSizeHint(self) -> QSize:
        return QSize(1, 1)

    def _show_link_tooltip(self, url: QUrl) -> None:
        self.setToolTip(format_tooltip(url.toString()))


class _SpanHighlighter(QSyntaxHighlighter):
    highlight_line: LineHighlighter | None = None

    @override
    def highlightBlock(self, text: str) -> None:
        if not self.highlight_line:
            return
        for start, end, color_role in self.highlight_line(self.currentBlock().blockNumber(), text):
            style = QTextCharFormat()
            if color_role.endswith("wash"):
                style.setBackground(COLORS[color_role])
            else:
                style.setForeground(COLORS[color_role])
            utf16_start = to_utf16_offset(text, start)
            self.setFormat(utf16_start, to_utf16_offset(text, end) - utf16_start, style)


def to_utf16_offset(text: str, offset: int) -> int:
    """Convert an `offset` in code points to UTF-16 code units, which Qt counts."""
    return offset if text.isascii() else len(text[:offset].encode("utf-16-le")) // 2


class CodeView(QPlainTextEdit):
    """Monospace text with optional highlighting."""

    _highlighted_text_color = 0
    """Identifies the theme of the current highlighting. Not every palette change is a new theme."""

    def __init__(self, name: str, style_class: str = "bare", *, editable: bool = False) -> None:
        super().__init__(readOnly=not editable, tabChangesFocus=True)
        configure_widget(self, style_class, name).setFont(get_monospace_font())
        self.setWordWrapMode(QTextOption.WrapMode.WrapAtWordBoundaryOrAnywhere)
        self.setTabStopDistance(self.fontMetrics().horizontalAdvance("    "))
        if not editable:
            flags = Qt.TextInteractionFlag
            self.setTextInteractionFlags(
                flags.TextSelectableByMouse | flags.TextSelectableByKeyboard
            )
        self._highlighter = _SpanHighlighter(self.document())
        self._highlighted_text_color = COLORS["text"].rgb()

    @property
    def text(self) -> str:
        """The text with its no-break spaces, which `toPlainText` would replace."""
        return self.document().toRawText().replace("\u2029", "\n")

    def set_text(self, text: str, highlighter: LineHighlighter | None = None) -> None:
        self._highlighter.highlight_line = highlighter
        self.setPlainText(text)

    def set_highlighter(self, highlighter: LineHighlighter | None) -> None:
        self._highlighter.highlight_line = highlighter
        self._highlighter.rehighlight()

    def rehighlight_line(self, line_index: int) -> None:
        self._highlighter.rehighlightBlock(self.document().findBlockByNumber(line_index))

    def fit_lines(self, text: str, max_lines: int, columns: int = 1_000_000) -> None:
        """Set the height to that of `text` wrapped at `columns`, up to `max_lines` lines."""
        line_count = sum(
            len(line) // columns + 1 for line in text.split("\n", max_lines)[:max_lines]
        )
        self.setFixedHeight(min(line_count, max_lines) * self.fontMetrics().lineSpacing() + 22)

    @override
    def changeEvent(self, event: QEvent) -> None:
        super().changeEvent(event)
        if event.type() == QEvent.Type.PaletteChange:
            text_color = COLORS["text"].rgb()
            if self._highlighted_text_color not in (0, text_color):
                self._highlighted_text_color = text_color
                self._highlighter.rehighlight()


def create_pattern_highlighter(*patterns: tuple[str, str]) -> LineHighlighter:
    """Return a highlighter for `(regex, color role)` pairs. Later pairs take precedence."""

    def highlight_line(_: int, line: str) -> Iterator[HighlightSpan]:
        if len(line) >= _MAX_HIGHLIGHTED_LINE_LENGTH:
            return
        for pattern, color_role in patterns:
            yield from ((*match.span(), color_role) for match in re.finditer(pattern, line))

    return highlight_line


_INVISIBLE_CHARACTER_PATTERN = (r"⟨U\+[0-9A-F]+⟩", "warn_wash")
highlight_invisible_characters = create_pattern_highlighter(_INVISIBLE_CHARACTER_PATTERN)
highlight_diff = create_pattern_highlighter(
    (r"^\+.*", "good_wash"),
    (r"^-.*", "bad_wash"),
    (r"^@@.*", "muted"),
    _INVISIBLE_CHARACTER_PATTERN,
)
highlight_json = create_pattern_highlighter(
    (r"\b(true|false|null|\d[\d.]*)\b", "warn"),
    (r'"(?:[^"\\]|\\.)*+"', "good"),
    (r'(?<![^\s{,])"(?:[^"\\]|\\.)*+"(?=\s*:)', "accent"),
)
