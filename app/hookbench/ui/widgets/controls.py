"""Widget factories. Text is never parsed as markup, and every control has an accessible name."""

import html
from collections.abc import Callable, Mapping
from typing import override

from PySide6.QtCore import QSize, Qt, QTimer
from PySide6.QtGui import QAction, QIcon, QPainter, QPaintEvent
from PySide6.QtWidgets import (
    QApplication,
    QCheckBox,
    QComboBox,
    QLabel,
    QLineEdit,
    QMenu,
    QPushButton,
    QSizePolicy,
    QTreeWidget,
    QWidget,
)

from hookbench.ui.widgets.theme import get_icon

type Callback = Callable[[], object]


def configure_widget[W: QWidget](
    widget: W, style_class: str = "", name: str = "", **properties: object
) -> W:
    """Set the style class in theme.qss, the accessible `name`, and other Qt `properties`."""
    widget.setProperty("styleClass", style_class)
    widget.setAccessibleName(name)
    for key, value in properties.items():
        widget.setProperty(key, value)
    return widget


def set_style_class(widget: QWidget, style_class: str) -> None:
    _set_style_property(widget, "styleClass", style_class)


def set_color_role(widget: QWidget, color_role: str) -> None:
    """Select the color variant of the widget's style in theme.qss. "" restores the default."""
    _set_style_property(widget, "colorRole", color_role)


def _set_style_property(widget: QWidget, key: str, value: str) -> None:
    if widget.property(key) != value:
        widget.setProperty(key, value)
        widget.style().unpolish(widget)
        widget.style().polish(widget)


def format_tooltip(text: str) -> str:
    """Return `text` escaped for a tooltip, where Qt would otherwise detect and render HTML."""
    return f"<p style='white-space:pre-wrap'>{html.escape(text[:1000])}</p>" if text else ""


def escape_mnemonics(text: str) -> str:
    """Return `text` escaped for a button or a menu, where `&` marks a mnemonic."""
    return text.replace("&", "&&")


def create_label(text: str = "", style_class: str = "", *, wrap: bool = False) -> QLabel:
    label = configure_widget(
        QLabel(text, textFormat=Qt.TextFormat.PlainText, wordWrap=wrap), style_class
    )
    if wrap:
        label.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        label.setMinimumWidth(1)  # A long path must not widen its window.
    return label


class ElidedLabel(QLabel):
    """A single-line label that elides its end if the text is too wide."""

    def __init__(self, text: str = "", style_class: str = "") -> None:
        super().__init__(text, textFormat=Qt.TextFormat.PlainText)
        configure_widget(self, style_class).setSizePolicy(
            QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred
        )

    @override
    def paintEvent(self, event: QPaintEvent) -> None:
        text = self.fontMetrics().elidedText(self.text(), Qt.TextElideMode.ElideRight, self.width())
        with QPainter(self) as painter:
            painter.drawText(self.rect(), Qt.AlignmentFlag.AlignVCenter, text)


class IconView(QWidget):
    def __init__(self, icon: QIcon | None = None, size: int = 16) -> None:
        super().__init__()
        self._icon = icon or QIcon()
        self.setFixedSize(size, size)

    def set_icon(self, icon: QIcon) -> None:
        self._icon = icon
        self.update()

    @override
    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            self._icon.paint(painter, self.rect())


def create_button(
    text: str,
    on_click: Callback | None = None,
    icon_name: str = "",
    style_class: str = "",
    name: str = "",
) -> QPushButton:
    button = configure_widget(
        QPushButton(escape_mnemonics(text), autoDefault=False), style_class, name or text
    )
    button.setToolTip(format_tooltip(name))
    # A click must not take the focus from the field that the user is typing in.
    button.setFocusPolicy(Qt.FocusPolicy.TabFocus)
    if icon_name:
        button.setIcon(get_icon(icon_name, "on_solid" if style_class == "primary" else "muted"))
        button.setIconSize(QSize(20 if text or style_class != "quiet" else 16, 16))
    if on_click:
        button.clicked.connect(lambda: on_click())
    return button


def create_icon_button(icon_name: str, name: str, on_click: Callback | None = None) -> QPushButton:
    return create_button("", on_click, icon_name, "quiet", name)


def create_copy_button(name: str, get_text: Callable[[], str]) -> QPushButton:
    def copy_text() -> None:
        QApplication.clipboard().setText(get_text())
        button.setIcon(get_icon("check", "good"))
        QTimer.singleShot(1200, button, lambda: button.setIcon(get_icon("copy")))

    button = create_icon_button("copy", name, copy_text)
    return button


def attach_menu(button: QPushButton, populate_menu: Callable[[QMenu], object]) -> QPushButton:
    """Give `button` a menu that `populate_menu` fills each time it opens."""
    menu = QMenu(button)

    def repopulate_menu() -> None:
        menu.clear()
        populate_menu(menu)

    menu.aboutToShow.connect(repopulate_menu)
    # The menu receives the mouse-leave event, so the button would keep its hover style.
    menu.aboutToHide.connect(lambda: button.setAttribute(Qt.WidgetAttribute.WA_UnderMouse, False))
    button.setMenu(menu)
    button.setProperty("menu", "true")
    return button


def add_menu_action(menu: QMenu, text: str, on_triggered: Callback, icon_name: str = "") -> QAction:
    action = menu.addAction(get_icon(icon_name) if icon_name else QIcon(), escape_mnemonics(text))
    action.triggered.connect(lambda: on_triggered())
    return action


def create_checkbox(text: str) -> QCheckBox:
    checkbox = configure_widget(QCheckBox(escape_mnemonics(text)), name=text)
    checkbox.setFocusPolicy(Qt.FocusPolicy.TabFocus)  # As for a button.
    return checkbox


def create_line_edit(name: str, text: str = "", placeholder: str = "") -> QLineEdit:
    return configure_widget(QLineEdit(text, placeholderText=placeholder), name=name)


def create_search_field(name: str) -> QLineEdit:
    line_edit = create_line_edit(name, placeholder=name)
    line_edit.addAction(get_icon("magnifying-glass"), QLineEdit.ActionPosition.LeadingPosition)
    return line_edit


def create_combo_box(name: str, options: Mapping[str, str], current: str = "") -> QComboBox:
    """Return a combo box. `options` maps each value to its display text."""
    combo_box = configure_widget(QComboBox(), name=name)
    for value, text in options.items():
        combo_box.addItem(text, value)
    combo_box.setCurrentIndex(max(0, combo_box.findData(current)))
    combo_box.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
    combo_box.setMinimumContentsLength(8)
    return combo_box


def create_table(name: str, *headings: str) -> QTreeWidget:
    table = configure_widget(QTreeWidget(), "card", name, rootIsDecorated=False)
    table.setHeaderLabels(headings)
    return table
