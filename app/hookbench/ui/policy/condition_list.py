"""The rows of argument conditions in the rule dialog."""

import json
from collections.abc import Iterable

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QWidget

from hookbench.engine.utils.json_values import Json, JsonObject, as_text, load_json
from hookbench.ui.policy.known_tools import NameCompleter
from hookbench.ui.widgets.controls import (
    create_button,
    create_combo_box,
    create_icon_button,
    create_line_edit,
)
from hookbench.ui.widgets.layouts import create_column, create_row

_OPERATOR_LABELS = {
    "glob": "matches glob",
    "equals": "equals",
    "pattern": "matches pattern",
    "under": "is a path under",
    "host": "is a URL on host",
}


def _parse_literal(text: str) -> Json:
    try:
        return load_json(text)
    except ValueError:
        return text


class _ConditionRow(QWidget):
    def __init__(self, name: str, operator: str, operand: Json) -> None:
        super().__init__()
        # Quote a string that would otherwise be parsed as another JSON value, or be altered.
        needs_quotes = (
            operator == "equals"
            and isinstance(operand, str)
            and (_parse_literal(operand) != operand or not operand or not operand.isprintable())
        )
        text = json.dumps(operand) if needs_quotes else as_text(operand)
        self.name_edit = create_line_edit("Argument", name, "argument")
        self.completer = NameCompleter(self.name_edit)
        self.operator_box = create_combo_box("Test", _OPERATOR_LABELS, operator)
        self.value_edit = create_line_edit("Value", text, "value")
        self.remove_button = create_icon_button("x", "Remove the condition")
        controls = (self.name_edit, self.operator_box, self.value_edit)
        self.setLayout(create_row(*((control, 1) for control in controls), self.remove_button))


class ConditionList(QWidget):
    name_edited = Signal()

    def __init__(self, conditions: JsonObject) -> None:
        """`conditions` is a rule's `args`: by name, one condition or a list of them."""
        super().__init__()
        self._rows: list[_ConditionRow] = []
        self._argument_names: list[str] = []
        self._add_button = create_button("Add a condition", self._add_empty_row, "plus", "quiet")
        self._layout = create_column(create_row(self._add_button, None), spacing=4)
        self.setLayout(self._layout)
        for name, value in conditions.items():
            for condition in value if isinstance(value, list) else [value]:
                self._add_row(name, *next(iter(condition.items())))

    @property
    def is_filled(self) -> bool:
        return any(row.name_edit.text() or row.value_edit.text() for row in self._rows)

    def set_argument_names(self, names: Iterable[str]) -> None:
        self._argument_names = list(names)
        for row in self._rows:
            row.completer.set_names(self._argument_names)

    def get_conditions(self) -> JsonObject:
        """Return the rule's `args`. Raise `ValueError` if a row is only partly filled."""
        conditions: dict[str, list[JsonObject]] = {}
        for row in self._rows:
            name, text = row.name_edit.text().strip(), row.value_edit.text()
            if bool(name) != bool(text):
                raise ValueError("Each condition needs an argument and a value.")
            if name:
                operator = row.operator_box.currentData()
                operand = _parse_literal(text) if operator == "equals" else text
                conditions.setdefault(name, []).append({operator: operand})
        return {name: each[0] if len(each) == 1 else each for name, each in conditions.items()}

    def _add_empty_row(self) -> None:
        self._add_row("", "glob", "")
        self._rows[-1].name_edit.setFocus()

    def _add_row(self, name: str, operator: str, operand: Json) -> None:
        row = _ConditionRow(name, operator, operand)
        row.completer.set_names(self._argument_names)
        row.name_edit.editingFinished.connect(self.name_edited)
        row.remove_button.clicked.connect(lambda: self._remove_row(row))
        self._layout.insertWidget(len(self._rows), row)
        self._rows.append(row)
        # A new widget is last in the dialog's focus chain, so move it before the button.
        previous: QWidget = self._add_button
        for control in (row.name_edit, row.operator_box, row.value_edit, row.remove_button):
            QWidget.setTabOrder(previous, control)
            previous = control
        QWidget.setTabOrder(row.remove_button, self._add_button)

    def _remove_row(self, row: _ConditionRow) -> None:
        self._rows.remove(row)
        self._add_button.setFocus()
        row.hide()
        row.deleteLater()
        self.name_edited.emit()
