"""Form controls bound to values in a JSON document."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from PySide6.QtCore import QSignalBlocker
from PySide6.QtWidgets import QCheckBox, QComboBox, QGridLayout, QLineEdit

from hookbench.engine.utils.json_values import Json, JsonObject, as_text
from hookbench.ui.widgets.controls import (
    configure_widget,
    create_combo_box,
    create_line_edit,
    escape_mnemonics,
)

UNSET = sentinel("UNSET")
"""Passed to `set_value` to remove the key."""


@dataclass(frozen=True, slots=True)
class FieldBinder:
    """Creates controls that edit `document`. The path `a/b` refers to `document["a"]["b"]`."""

    document: JsonObject
    on_change: Callable[[], object]

    def get_value(self, path: str, default: Json = None) -> Json:
        value: Json = self.document
        for key in path.split("/"):
            if not isinstance(value, dict) or key not in value:
                return default
            value = value[key]
        return value

    def set_value(self, path: str, value: Json) -> None:
        *parents, last = path.split("/")
        container = self.document
        for key in parents:
            container = container.setdefault(key, {})
        if value is UNSET:
            container.pop(last, None)
        else:
            container[last] = value
        self.on_change()

    def create_text_field(
        self,
        name: str,
        path: str,
        placeholder: str = "",
        parse: Callable[[str], Json] = str,
    ) -> QLineEdit:
        """Create a line edit for `path`. An empty field removes the key.

        Text that `parse` rejects is stored as a string, so that policy validation reports it.
        """

        def store_value(text: str) -> None:
            try:
                self.set_value(path, parse(text) if text else UNSET)
            except ValueError:
                self.set_value(path, text)

        value = self.get_value(path)
        widget = create_line_edit(name, "" if value is None else as_text(value), placeholder)
        widget.textChanged.connect(store_value)  # A completion does not emit `textEdited`.
        return widget

    def create_list_field(self, name: str, path: str, placeholder: str = "") -> QLineEdit:
        """Create a line edit for a comma-separated list."""
        widget = self.create_text_field(
            name,
            path,
            placeholder,
            lambda text: [item.strip() for item in text.split(",") if item.strip()],
        )
        with QSignalBlocker(widget):
            widget.setText(", ".join(map(as_text, self.get_list(path))))
        return widget

    def create_checkbox(self, name: str, path: str, default: bool = False) -> QCheckBox:
        widget = configure_widget(
            QCheckBox(escape_mnemonics(name)),
            name=name,
            checked=bool(self.get_value(path, default)),
        )
        widget.toggled.connect(partial(self.set_value, path))
        return widget

    def create_combo_box(
        self, name: str, path: str, options: dict[str, str], default: str = ""
    ) -> QComboBox:
        widget = create_combo_box(name, options, self.get_value(path, default))
        widget.currentIndexChanged.connect(lambda _: self.set_value(path, widget.currentData()))
        return widget

    def create_checkbox_grid(
        self, path: str, options: Sequence[str], default: Sequence[str] = ()
    ) -> QGridLayout:
        """Create a checkbox for each of `options`. The value at `path` lists the checked ones."""
        selected = self.get_list(path) if self.get_value(path) is not None else default
        boxes = {
            option: configure_widget(QCheckBox(option), name=option, checked=option in selected)
            for option in options
        }

        def store_selection() -> None:
            self.set_value(path, [option for option, box in boxes.items() if box.isChecked()])

        grid = QGridLayout()
        grid.setContentsMargins(0, 0, 0, 0)
        grid.setSpacing(8)
        for index, box in enumerate(boxes.values()):
            grid.addWidget(box, *divmod(index, 3))
            box.toggled.connect(store_selection)
        return grid

    def get_list(self, path: str) -> list[Json]:
        value = self.get_value(path) or []
        return value if isinstance(value, list) else [value]
