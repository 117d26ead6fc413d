"""Status displays: empty states, message banners and status labels."""

from dataclasses import dataclass

from PySide6.QtCore import Qt
from PySide6.QtGui import QIcon
from PySide6.QtWidgets import QFrame, QWidget

from hookbench.ui.widgets.controls import (
    Callback,
    IconView,
    create_button,
    create_label,
    set_color_role,
    set_style_class,
)
from hookbench.ui.widgets.layouts import LayoutItem, create_column, create_frame, create_row
from hookbench.ui.widgets.theme import get_icon

_BANNER_ICONS = frozendict(bad="warning-circle", warn="warning", good="check-circle")


def create_empty_state(icon: str | QIcon, title: str, text: str, *extras: LayoutItem) -> QFrame:
    """Return a centered placeholder for an empty pane. `text` should say what to do next."""
    if isinstance(icon, str):
        icon_view = IconView(get_icon(icon, "faint"), 32)
        heading = create_label(title, "heading")
    else:
        icon_view = IconView(icon, 56)
        heading = create_label(title, "title")
    description = create_label(text, "muted", wrap=True)
    for label in (heading, description):
        label.setAlignment(Qt.AlignmentFlag.AlignCenter)
    body = create_frame(
        create_column(create_row(None, icon_view, None), heading, description, *extras, spacing=12)
    )
    body.setMaximumWidth(480)
    return create_frame(create_column(None, create_row(None, (body, 100), None), None, margins=24))


class Banner(QFrame):
    """An inline message, with an optional button for the action that resolves it."""

    def __init__(self) -> None:
        super().__init__()
        self._icon_view = IconView()
        self._message_label = create_label(wrap=True)
        self._on_action: Callback | None = None
        self._action_button = create_button("", lambda: self._on_action and self._on_action())
        self.setLayout(
            create_row(
                self._icon_view, (self._message_label, 1), self._action_button, margins=(12, 8)
            )
        )
        self.hide()

    @property
    def text(self) -> str:
        return "" if self.isHidden() else self._message_label.text()

    def show_message(
        self,
        text: str,
        color_role: str = "bad",
        action_label: str = "",
        on_action: Callback | None = None,
    ) -> None:
        """Show `text`, or hide the banner if `text` is empty."""
        set_style_class(self, color_role if color_role in ("bad", "warn") else "bubble")
        self._icon_view.set_icon(get_icon(_BANNER_ICONS.get(color_role, "info"), color_role))
        self._message_label.setText(text)
        self._on_action = on_action
        self._action_button.setText(action_label)
        self._action_button.setAccessibleName(action_label or "Fix")
        self._action_button.setVisible(bool(action_label))
        self.setVisible(bool(text))


@dataclass(frozen=True, slots=True)
class StatusIndicator:
    """The icon, label and color that together represent a status."""

    icon_name: str
    label: str
    color_role: str

    @property
    def icon(self) -> QIcon:
        return get_icon(self.icon_name, self.color_role)


class StatusLabel(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self._icon_view = IconView()
        self.text_label = create_label()
        self.setLayout(create_row(self._icon_view, self.text_label, spacing=4))

    def set_indicator(self, indicator: StatusIndicator) -> None:
        self._icon_view.set_icon(indicator.icon)
        self.text_label.setText(indicator.label)
        set_color_role(self.text_label, indicator.color_role)
