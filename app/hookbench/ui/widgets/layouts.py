"""Layout factories: rows, columns, forms and splitters."""

from collections.abc import Iterable

from PySide6.QtCore import Qt
from PySide6.QtWidgets import (
    QBoxLayout,
    QFormLayout,
    QFrame,
    QLayout,
    QScrollArea,
    QSplitter,
    QWidget,
)

from hookbench.ui.widgets.controls import configure_widget, create_label

type LayoutItem = QWidget | QLayout | tuple[QWidget | QLayout, int] | None
"""An item of a row or column. A tuple adds a stretch factor, and `None` is a stretching spacer."""


def _create_box_layout(
    direction: QBoxLayout.Direction,
    items: Iterable[LayoutItem],
    spacing: int,
    margins: int | tuple[int, int],
) -> QBoxLayout:
    layout = QBoxLayout(direction)
    layout.setSpacing(spacing)
    horizontal, vertical = (margins, margins) if isinstance(margins, int) else margins
    layout.setContentsMargins(horizontal, vertical, horizontal, vertical)
    for item in items:
        child, stretch = item if isinstance(item, tuple) else (item, 0)
        if child is None:
            layout.addStretch(1)
        elif isinstance(child, QLayout):
            layout.addLayout(child, stretch)
        else:
            layout.addWidget(child, stretch)
    return layout


def create_row(
    *items: LayoutItem, spacing: int = 8, margins: int | tuple[int, int] = 0
) -> QBoxLayout:
    return _create_box_layout(QBoxLayout.Direction.LeftToRight, items, spacing, margins)


def create_column(
    *items: LayoutItem, spacing: int = 8, margins: int | tuple[int, int] = 0
) -> QBoxLayout:
    return _create_box_layout(QBoxLayout.Direction.TopToBottom, items, spacing, margins)


def create_form(*fields: tuple[str, QWidget | QLayout]) -> QFormLayout:
    layout = QFormLayout(horizontalSpacing=16, verticalSpacing=8)
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setFieldGrowthPolicy(QFormLayout.FieldGrowthPolicy.AllNonFixedFieldsGrow)
    for name, control in fields:
        layout.addRow(create_label(name, "muted"), control)
    return layout


def create_frame(layout: QLayout, style_class: str = "") -> QFrame:
    frame = configure_widget(QFrame(), style_class)
    frame.setLayout(layout)
    return frame


def create_header(*items: LayoutItem) -> QFrame:
    header = create_frame(create_row(*items, spacing=4, margins=(12, 0)), "header")
    header.setFixedHeight(48)
    return header


def create_scroll_area(content: QWidget) -> QScrollArea:
    area = QScrollArea(widgetResizable=True)
    area.setFocusPolicy(Qt.FocusPolicy.NoFocus)
    area.setWidget(content)
    return area


def create_splitter(*panes: tuple[QWidget, int], vertical: bool = False) -> QSplitter:
    """Return a splitter of `panes`, each paired with its relative size."""
    orientation = Qt.Orientation.Vertical if vertical else Qt.Orientation.Horizontal
    splitter = QSplitter(orientation, handleWidth=1, childrenCollapsible=False)
    for pane, _ in panes:
        splitter.addWidget(pane)
    splitter.setSizes([size * 10 for _, size in panes])  # Qt scales down in proportion, but not up.
    return splitter


def measure_layout_height(widget: QWidget, width: int) -> int:
    """Return the preferred height of the layout of `widget` at `width`, even while it is hidden."""
    widget.ensurePolished()
    # Qt discards its cached sizes only when it next processes events.
    for child in widget.findChildren(QWidget):
        child.updateGeometry()
    for layout in widget.findChildren(QLayout):
        layout.invalidate()
    if widget.hasHeightForWidth():
        return widget.heightForWidth(width)
    return widget.sizeHint().height()
