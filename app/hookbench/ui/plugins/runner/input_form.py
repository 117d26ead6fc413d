"""The form for a function's input values."""

from collections.abc import Sequence

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QScrollArea, QSizePolicy

from hookbench.engine.prompts.config import InputVariable
from hookbench.ui.widgets.controls import (
    ElidedLabel,
    configure_widget,
    create_label,
    format_tooltip,
)
from hookbench.ui.widgets.layouts import create_column, create_frame
from hookbench.ui.widgets.text_views import CodeView


def format_input_values(values: dict[str, str]) -> str:
    parts = (f"{name}: {' '.join(value[:200].split())}" for name, value in values.items())
    return " · ".join(parts) or "No values"


class InputForm(QScrollArea):
    """Caches values by input name, so that they survive while an input is temporarily removed."""

    changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        configure_widget(self, widgetResizable=True, minimumWidth=160)
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.fields: dict[str, CodeView] = {}
        self._inputs: Sequence[InputVariable] | None = None
        self._cached_values: dict[str, str] = {}

    @property
    def is_focused(self) -> bool:
        return any(text_edit.hasFocus() for text_edit in self.fields.values())

    def get_values(self) -> dict[str, str]:
        """Return the values by input name. Empty fields are omitted, so that defaults apply."""
        return {name: text for name, text_edit in self.fields.items() if (text := text_edit.text)}

    def focus_first_field(self) -> None:
        if self.fields:
            next(iter(self.fields.values())).setFocus()

    def set_inputs(self, inputs: Sequence[InputVariable]) -> None:
        if inputs == self._inputs:
            return
        self._cached_values |= {name: text_edit.text for name, text_edit in self.fields.items()}
        self._inputs = inputs
        self.fields = {}
        layout = create_column(spacing=4, margins=(12, 4))
        for variable in inputs:
            is_optional = not variable.needs_value
            is_short = bool(variable.default)
            text_edit = self.fields[variable.name] = CodeView(variable.name, "", editable=True)
            text_edit.setFont(self.font())
            text_edit.setPlainText(self._cached_values.get(variable.name, ""))
            text_edit.setPlaceholderText(variable.default or variable.description)
            text_edit.setAccessibleDescription(variable.description)
            text_edit.setToolTip(format_tooltip(variable.description))
            text_edit.setMinimumHeight(40 if is_short else 72)
            text_edit.setMaximumHeight(56 if is_short else 320)
            text_edit.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Ignored)
            text_edit.textChanged.connect(self.changed)
            label = f"{variable.name} (optional)" if is_optional else variable.name
            layout.addWidget(ElidedLabel(label, "muted"))
            layout.addWidget(text_edit, 100)
            layout.addSpacing(4)
        if not inputs:
            layout.addWidget(
                create_label(
                    "No inputs. Each variable of the prompt gets a field here.", "muted", wrap=True
                )
            )
        layout.addStretch(1)
        self.setWidget(create_frame(layout))
