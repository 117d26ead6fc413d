"""The editor for an approval's target."""

import json

from PySide6.QtWidgets import QScrollArea, QWidget

from hookbench.engine.hooks.approvals.formatting import escape_invisible_characters
from hookbench.engine.utils.json_values import Json, load_json
from hookbench.ui.widgets.controls import create_label
from hookbench.ui.widgets.layouts import (
    create_column,
    create_form,
    create_frame,
    measure_layout_height,
)
from hookbench.ui.widgets.text_views import CodeView, highlight_invisible_characters

_MAX_FIELD_LENGTH = 200_000
_MAX_FIELD_LINE_LENGTH = 20_000
"""Qt lays out a whole line after each keystroke."""


class TargetEditor(QScrollArea):
    """One field per key of the target. Strings are edited verbatim, other values as JSON."""

    def __init__(self, target: Json) -> None:
        super().__init__(widgetResizable=True)
        self._is_object = isinstance(target, dict) and bool(target)
        self._values: dict[str, Json] = target if self._is_object else {"value": target}
        self._fields: dict[str, tuple[CodeView, str]] = {}
        form = create_form()
        for name, value in self._values.items():
            label = create_label(escape_invisible_characters(name), "muted")
            form.addRow(label, self._create_field(name, value))
        self._body = create_frame(create_column(form, None, spacing=0))
        self.setWidget(self._body)
        if self._fields:
            self.setFocusProxy(next(iter(self._fields.values()))[0])

    def measure_height(self, width: int) -> int:
        return measure_layout_height(self._body, width)

    def get_value(self) -> Json:
        """Return the edited target. Raise `ValueError` if a JSON field is invalid."""
        values = dict(self._values)
        for name, (edit, initial_text) in self._fields.items():
            if edit.text != initial_text:
                original = values[name]
                values[name] = (
                    _unescape_invisible_characters(edit.text, original)
                    if isinstance(original, str)
                    else load_json(edit.text)
                )
        return values if self._is_object else values["value"]

    def _create_field(self, name: str, value: Json) -> QWidget:
        text = value if isinstance(value, str) else json.dumps(value, indent=2)
        if (
            len(text) > _MAX_FIELD_LENGTH
            or max(map(len, text.split("\n"))) > _MAX_FIELD_LINE_LENGTH
        ):
            message = f"Too long to edit here ({len(text):,} characters). It stays unchanged."
            return create_label(message, "muted", wrap=True)
        edit = CodeView(name, "", editable=True)
        escaped = escape_invisible_characters(text)
        edit.set_text(escaped, highlight_invisible_characters if escaped != text else None)
        edit.fit_lines(f"{text}\n\n" if "\n" in text else text, 16, columns=60)
        self._fields[name] = edit, edit.text
        return edit


def _unescape_invisible_characters(edited: str, original: str) -> str:
    """Restore the invisible characters of `original` whose escapes remain in `edited`."""
    for character in set(original):
        if (escaped := escape_invisible_characters(character)) != character:
            edited = edited.replace(escaped, character)
    return edited
