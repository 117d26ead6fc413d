"""The menu button that selects the models under test and the judge model."""

import json
from functools import partial

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QMenu, QWidget

from hookbench.engine.authoring.run_setup import list_model_names
from hookbench.ui.engine_client.app_context import AppContext
from hookbench.ui.widgets.controls import add_menu_action, attach_menu, create_button
from hookbench.ui.widgets.elision import set_elided_text
from hookbench.ui.widgets.layouts import create_row

_MODELS_KEY = "prompt-tests/models"
_JUDGE_KEY = "prompt-tests/judge"


class ModelsButton(QWidget):
    changed = Signal()

    def __init__(self, app_context: AppContext) -> None:
        super().__init__()
        self._app_context = app_context
        self._button = attach_menu(
            create_button("", None, "cube", "quiet", "Models to test"), self._populate_menu
        )
        self.setLayout(create_row(self._button))
        app_context.settings_changed.connect(self._update_button)
        self._update_button()

    @property
    def models(self) -> list[str]:
        """The selected model names, initially only the default model."""
        settings = self._app_context.settings
        stored_value = self._app_context.load_ui_state(_MODELS_KEY)
        selected = json.loads(stored_value) if stored_value else [settings.model]
        return [name for name in list_model_names(settings) if name in selected]

    @property
    def judge(self) -> str:
        name = self._app_context.load_ui_state(_JUDGE_KEY)
        return name if name in list_model_names(self._app_context.settings) else ""

    def _populate_menu(self, menu: QMenu) -> None:
        names = list_model_names(self._app_context.settings)
        for name in names:
            toggled = json.dumps(sorted({*self.models} ^ {name}))
            add_menu_action(
                menu,
                name,
                partial(self._store_selection, _MODELS_KEY, toggled),
                "check" if name in self.models else "",
            )
        menu.addSeparator()
        for name in ("", *names):
            text = f"Judge with {name or 'the first selected model'}"
            add_menu_action(
                menu,
                text,
                partial(self._store_selection, _JUDGE_KEY, name),
                "check" if name == self.judge else "",
            )
        menu.addSeparator()
        add_menu_action(
            menu,
            "Add or change models…",
            lambda: self._app_context.view_requested.emit("models"),
            "gear",
        )

    def _store_selection(self, key: str, value: str) -> None:
        self._app_context.save_ui_state(key, value)
        self._update_button()

    def _update_button(self) -> None:
        models = self.models
        set_elided_text(
            self._button, models[0] if len(models) == 1 else f"{len(models) or 'No'} models"
        )
        self.changed.emit()
