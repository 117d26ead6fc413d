"""A button that shows the selected model and opens a menu of the others."""

from functools import partial

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QFrame, QMenu

from hookbench.engine.models.registry.profiles import STARTER_PROFILE
from hookbench.ui.engine_client.app_context import AppContext
from hookbench.ui.widgets.controls import add_menu_action, attach_menu, create_button
from hookbench.ui.widgets.elision import set_elided_text
from hookbench.ui.widgets.layouts import create_row


class ModelPicker(QFrame):
    model_selected = Signal(str)

    def __init__(self, app_context: AppContext) -> None:
        super().__init__()
        self._app_context = app_context
        self._model_name = ""
        self._button = attach_menu(
            create_button("", icon_name="cube", style_class="quiet", name="Model"),
            self._populate_menu,
        )
        self.setLayout(create_row(self._button))

    def set_model_name(self, model_name: str) -> None:
        self._model_name = model_name
        set_elided_text(self._button, model_name or "Choose a model")

    def open_menu(self) -> None:
        self._button.menu().popup(self.mapToGlobal(self.rect().bottomLeft()))

    def _populate_menu(self, menu: QMenu) -> None:
        profiles = (*self._app_context.settings.profiles, STARTER_PROFILE)
        for name in dict.fromkeys(profile.name for profile in profiles):
            text = f"{name} (very small, for demos only)" if name == STARTER_PROFILE.name else name
            add_menu_action(
                menu,
                text,
                partial(self.model_selected.emit, name),
                "check" if name == self._model_name else "",
            )
        menu.addSeparator()
        add_menu_action(
            menu,
            "Add or change models…",
            lambda: self._app_context.view_requested.emit("models"),
            "gear",
        )
