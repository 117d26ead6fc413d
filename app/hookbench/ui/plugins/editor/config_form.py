"""The form beside a config's JSON. The JSON text is the model, and each control edits one value."""

import json
import math
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import pairwise
from typing import override

from PySide6.QtCore import Qt, QTimer
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QFrame, QScrollArea, QWidget

from hookbench.engine.errors import FileError
from hookbench.engine.prompts.config import DEFAULT_FORMAT
from hookbench.engine.prompts.config_fields import TRUST_KEY
from hookbench.engine.prompts.editing.config_text import ConfigSection, ConfigText
from hookbench.engine.prompts.function_choice import FUNCTION_CHOICE_KEY
from hookbench.engine.utils.json_values import Json, as_text
from hookbench.engine.utils.pluralize import format_count
from hookbench.ui.plugins.editor.config_controls import ConfigChange, ConfigControls
from hookbench.ui.plugins.editor.source_view import SourceView
from hookbench.ui.plugins.editor.syntax import SYNTAXES
from hookbench.ui.widgets.controls import (
    create_button,
    create_combo_box,
    create_icon_button,
    create_label,
    format_tooltip,
)
from hookbench.ui.widgets.layouts import create_column, create_form, create_frame, create_row

_NUMERIC_SETTINGS = frozendict(
    {
        "Temperature": "temperature",
        "Max tokens": "max_tokens",
        "Top p": "top_p",
        "Presence": "presence_penalty",
        "Frequency": "frequency_penalty",
        "Seed": "seed",
    }
)
_TOOL_CHOICE_LABELS = {"": "Not set", "auto": "Allowed", "required": "Required", "none": "Never"}


class ConfigForm(QScrollArea):
    def __init__(self, view: SourceView) -> None:
        super().__init__(widgetResizable=True)
        self.setMinimumWidth(250)
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self._view = view
        self._config: ConfigText | None = None
        self._variables: Sequence[str] = ()
        self._controls = ConfigControls(view)
        self._cards: list[QFrame] = []
        self._inputs_layout = create_column()
        self._declare_button = create_button(
            "", self._declare_variables, "magic-wand", "quiet", "Declare the variables"
        )
        self._invalid_json_label = create_label(
            "Fix the JSON to enable the form.", "muted", wrap=True
        )
        self._service_box = create_combo_box("Service", {})
        self._service_box.installEventFilter(self._controls)
        self._service_box.activated.connect(self._on_service_selected)
        self._add_input_button = create_button(
            "Add", self._append_input, "plus", "quiet", "Add an input"
        )
        parts = (
            create_form(*self._create_general_rows()),
            create_row(create_label("Inputs", "strong"), None, self._add_input_button),
            self._inputs_layout,
            self._declare_button,
            create_row(create_label("Model settings", "strong"), None, self._service_box),
            create_form(*self._create_setting_rows()),
        )
        self._body = create_frame(create_column(*parts))
        self.setWidget(
            create_frame(create_column(self._invalid_json_label, self._body, None, margins=12))
        )

    def set_config(self, config: ConfigText | None, variables: Sequence[str]) -> None:
        """Show `config`, or disable the form if it is None. `variables` come from the template."""
        self._config = config
        self._variables = variables
        if self.isVisible():
            self._update_controls()

    def clear_config(self) -> None:
        """Reset the controls, so that an invalid config does not show the previous function."""
        self._config = ConfigText("")
        self._variables = ()
        self._controls.end_edit()
        self._update_controls()

    @override
    def showEvent(self, event: QShowEvent) -> None:
        self._update_controls()

    def _create_general_rows(self) -> list[tuple[str, QWidget]]:
        def get_root_section(config: ConfigText) -> ConfigSection:
            return config.top_level

        format_box = self._controls.create_combo_box(
            "Format",
            {name: syntax.title for name, syntax in SYNTAXES.items()},
            lambda config: config.top_level.get_value("template_format") or DEFAULT_FORMAT,
            lambda value, config: config.with_value(config.top_level, "template_format", value),
        )
        description_field = self._controls.create_text_field(
            "Description", get_root_section, "description", "What it is for", str
        )
        return [("Description", description_field), ("Format", format_box)]

    def _create_setting_rows(self) -> list[tuple[str, QWidget]]:
        def get_service_section(config: ConfigText) -> ConfigSection:
            first = next(iter(config.services.values()))
            return config.services.get(self._service_box.currentText(), first)

        def get_tool_choice(config: ConfigText) -> Json:
            section = get_service_section(config)
            return (
                section.get_subsection(FUNCTION_CHOICE_KEY, "type").get_value("type")
                or section.get_value(FUNCTION_CHOICE_KEY)
                or ""
            )

        def set_tool_choice(value: str, config: ConfigText) -> str:
            if value:
                return config.with_value(
                    get_service_section(config).get_subsection(FUNCTION_CHOICE_KEY, "type"),
                    "type",
                    value,
                )
            return config.with_value(get_service_section(config), FUNCTION_CHOICE_KEY, None)

        create_field = self._controls.create_text_field
        numeric_rows = [
            (label, create_field(label, get_service_section, key, "Default", _parse_number))
            for label, key in _NUMERIC_SETTINGS.items()
        ]
        stop_field = create_field(
            "Stop at", get_service_section, "stop_sequences", "None", _parse_stop_sequences
        )
        system_field = create_field(
            "System prompt", get_service_section, "chat_system_prompt", "None"
        )
        tool_choice_box = self._controls.create_combo_box(
            "Tool calls", _TOOL_CHOICE_LABELS, get_tool_choice, set_tool_choice
        )
        return [
            *numeric_rows,
            ("Stop at", stop_field),
            ("System", system_field),
            ("Tool calls", tool_choice_box),
        ]

    def _create_input_card(self, index: int) -> QFrame:
        def get_input_section(config: ConfigText) -> ConfigSection:
            return config.inputs[index]

        title = f"input {index + 1}"
        name_field = self._controls.create_text_field(
            f"Name of {title}", get_input_section, "name", "Name", str
        )
        remove_input = partial(
            self._apply_structural_change, lambda config: config.with_input_removed(index)
        )
        required_box = self._controls.create_checkbox(
            "Required", f"Require {title}", get_input_section, "is_required", default=True
        )
        trusted_box = self._controls.create_checkbox(
            "Trusted", f"Trust {title}", get_input_section, TRUST_KEY, default=False
        )
        trusted_box.setToolTip(
            format_tooltip("Markup in this input's value can start a message of any role.")
        )
        rows = (
            create_row(
                (name_field, 1),
                create_icon_button("trash", f"Remove {title}", remove_input),
                spacing=4,
            ),
            self._controls.create_text_field(
                f"Description of {title}", get_input_section, "description", "Description", str
            ),
            self._controls.create_text_field(
                f"Default of {title}", get_input_section, "default", "Default value"
            ),
            create_row(required_box, trusted_box, None, spacing=12, margins=2),
        )
        card = create_frame(create_column(*rows, spacing=4, margins=8), "code")
        card.setFocusProxy(name_field)
        return card

    def _apply_structural_change(self, change: ConfigChange) -> None:
        self._controls.apply_change(None, change)
        with suppress(FileError):
            self.set_config(ConfigText(self._view.text), self._variables)

    def _append_input(self) -> None:
        used_names = self._get_declared_names()
        candidates = (f"input{n + 1 if n else ''}" for n in range(len(used_names) + 1))
        name = next(candidate for candidate in candidates if candidate not in used_names)
        self._apply_structural_change(lambda config: config.with_added_inputs([name]))
        if self._cards:
            card = self._cards[-1]
            card.show()
            card.setFocus(Qt.FocusReason.TabFocusReason)
            # Scroll after the layout has positioned the card.
            QTimer.singleShot(50, card, lambda: self.ensureWidgetVisible(card))

    def _on_service_selected(self) -> None:
        self._controls.end_edit()
        self._update_controls()

    def _get_declared_names(self) -> set[str]:
        inputs = self._config.inputs if self._config else ()
        return {as_text(entry.get_value("name")).lower() for entry in inputs}

    def _update_controls(self) -> None:
        self._invalid_json_label.setVisible(self._config is None)
        self._body.setEnabled(self._config is not None)
        if not (config := self._config):
            return
        self._set_card_count(len(config.inputs))
        undeclared_count = len(undeclared := self._find_undeclared_names())
        self._declare_button.setText(f"Declare {format_count(undeclared_count, 'variable')} in use")
        self._declare_button.setToolTip(format_tooltip(", ".join(undeclared)))
        self._declare_button.setVisible(bool(undeclared_count))
        services = list(config.services)
        if services != [self._service_box.itemText(i) for i in range(self._service_box.count())]:
            self._service_box.clear()
            self._service_box.addItems(services)
        self._service_box.setVisible(len(services) > 1)
        self._controls.update_controls(config)

    def _set_card_count(self, card_count: int) -> None:
        for card in self._cards[card_count:]:
            self._controls.unregister_controls(card)
            card.hide()
            card.deleteLater()
        del self._cards[card_count:]
        for index in range(len(self._cards), card_count):
            self._cards.append(card := self._create_input_card(index))
            self._inputs_layout.addWidget(card)
        order = (
            self._add_input_button,
            *(*_get_tab_stops(card) for card in self._cards),
            self._declare_button,
        )
        for first, second in pairwise(order):  # By default, new widgets come last in tab order.
            QWidget.setTabOrder(first, second)

    def _find_undeclared_names(self) -> list[str]:
        declared = self._get_declared_names()
        first_spellings = {name.lower(): name for name in reversed(self._variables)}
        return [
            first_spellings[key]
            for key in dict.fromkeys(map(str.lower, self._variables))
            if key not in declared
        ]

    def _declare_variables(self) -> None:
        self._apply_structural_change(
            lambda config: config.with_added_inputs(self._find_undeclared_names())
        )


def _get_tab_stops(card: QFrame) -> list[QWidget]:
    return [w for w in card.findChildren(QWidget) if w.focusPolicy() & Qt.FocusPolicy.TabFocus]


def _parse_number(text: str) -> Json:
    """Parse `text` as a finite number. Other text stays a string, which the linter reports."""
    for number_type in (int, float):
        with suppress(ValueError, OverflowError):
            if math.isfinite(number := number_type(text)):
                return number
    return text.strip() or None


def _parse_stop_sequences(text: str) -> Json:
    """Parse `text` as comma-separated JSON strings, or else as one literal stop sequence."""
    with suppress(ValueError):
        if text.lstrip().startswith('"'):
            return json.loads(f"[{text}]")
    return [text] if text else None
