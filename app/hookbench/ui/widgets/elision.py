"""Elides long names on toolbar buttons."""

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QPushButton

from hookbench.ui.widgets.controls import escape_mnemonics

_MAX_TEXT_WIDTH = 130


def set_elided_text(button: QPushButton, text: str, suffix: str = "") -> None:
    """Set the button's text to `text`, elided in the middle, followed by all of `suffix`."""
    metrics = button.fontMetrics()
    available_width = _MAX_TEXT_WIDTH - metrics.horizontalAdvance(suffix)
    elided_text = metrics.elidedText(text, Qt.TextElideMode.ElideMiddle, available_width)
    button.setText(escape_mnemonics(elided_text + suffix))
