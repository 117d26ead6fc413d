"""Controls that each show and edit one value in a config's JSON."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import override

from PySide6.QtCore import QEvent, QObject
from PySide6.QtWidgets import QCheckBox, QComboBox, QLineEdit, QWidget

from hookbench.engine.errors import FileError
from hookbench.engine.prompts.editing.config_text import ConfigSection, ConfigText
from hookbench.engine.utils.json_values import Json, as_text
from hookbench.ui.plugins.editor.source_view import SourceView, replace_text
from hookbench.ui.widgets.controls import (
    configure_widget,
    create_combo_box,
    create_line_edit,
    format_tooltip,
)

type SectionGetter = Callable[[ConfigText], ConfigSection]
type ConfigChange = Callable[[ConfigText], str]


@dataclass(frozen=True, slots=True)
class _ActiveEdit:
    """The edit in progress in `control`.

    Each keystroke is applied to `before` again, so a cleared and retyped key keeps its position.
    """

    control: QWidget | None
    before: ConfigText
    after: str


class ConfigControls(QObject):
    def __init__(self, view: SourceView) -> None:
        super().__init__(view)
        self._view = view
        self._active_edit: _ActiveEdit | None = None
        self._updaters: dict[QWidget, Callable[[ConfigText], object]] = {}

    def create_text_field(
        self,
        name: str,
        get_section: SectionGetter,
        key: str,
        placeholder: str,
        parse_value: Callable[[str], Json] = lambda text: text or None,
    ) -> QLineEdit:
        def update_control(config: ConfigText) -> None:
            if (text := _format_value(get_section(config).get_value(key))) != line_edit.text():
                line_edit.setText(text)
                line_edit.setCursorPosition(0)

        def store_value(config: ConfigText) -> str:
            if line_edit.text() == _format_value(get_section(config).get_value(key)):
                return config.text
            return config.with_value(get_section(config), key, parse_value(line_edit.text()))

        line_edit = configure_widget(
            create_line_edit(name, placeholder=placeholder), name=name, maxLength=2**31 - 1
        )
        line_edit.setToolTip(format_tooltip(key))
        line_edit.textEdited.connect(lambda _: self.apply_change(line_edit, store_value))
        self._updaters[line_edit] = update_control
        return line_edit

    def create_checkbox(
        self, text: str, name: str, get_section: SectionGetter, key: str, *, default: bool
    ) -> QCheckBox:
        def is_enabled(config: ConfigText) -> bool:
            value = get_section(config).get_value(key)
            return default if value is None else str(value).lower() == "true"

        def store_value(config: ConfigText) -> str:
            if checkbox.isChecked() == is_enabled(config):
                return config.text
            return config.with_value(get_section(config), key, checkbox.isChecked())

        checkbox = configure_widget(QCheckBox(text), name=name)
        checkbox.clicked.connect(lambda _: self.apply_change(checkbox, store_value))
        self._updaters[checkbox] = lambda config: checkbox.setChecked(is_enabled(config))
        return checkbox

    def create_combo_box(
        self,
        name: str,
        options: dict[str, str],
        get_value: Callable[[ConfigText], Json],
        set_value: Callable[[str, ConfigText], str],
    ) -> QComboBox:
        def find_index(config: ConfigText) -> int:
            return combo_box.findData(as_text(get_value(config)).lower())

        def store_value(config: ConfigText) -> str:
            is_unchanged = combo_box.currentIndex() == find_index(config)
            return config.text if is_unchanged else set_value(combo_box.currentData(), config)

        combo_box = create_combo_box(name, options)
        combo_box.installEventFilter(self)
        combo_box.activated.connect(lambda _: self.apply_change(combo_box, store_value))
        self._updaters[combo_box] = lambda config: combo_box.setCurrentIndex(find_index(config))
        return combo_box

    def apply_change(self, control: QWidget | None, change: ConfigChange) -> None:
        text = self._view.text
        last_edit = self._active_edit
        with suppress(FileError, IndexError):  # The JSON may have changed since the last analysis.
            continued_edit = (
                last_edit
                if last_edit and control and (last_edit.control, last_edit.after) == (control, text)
                else None
            )
            before = continued_edit.before if continued_edit else ConfigText(text)
            self._active_edit = _ActiveEdit(control, before, change(before))
            replace_text(self._view, self._active_edit.after, join=before.text != text, reveal=True)

    def update_controls(self, config: ConfigText) -> None:
        """Show the values of `config` in every control except the one being edited."""
        active_control = (
            self._active_edit.control
            if self._active_edit and self._active_edit.after == config.text
            else None
        )
        for control, update_control in self._updaters.items():
            if control is not active_control:
                update_control(config)

    def end_edit(self) -> None:
        self._active_edit = None

    def unregister_controls(self, container: QWidget) -> None:
        self._updaters = {
            control: update_control
            for control, update_control in self._updaters.items()
            if not container.isAncestorOf(control)
        }

    @override
    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        """Ignore wheel events on combo boxes, so that scrolling cannot change the config."""
        if event.type() == QEvent.Type.Wheel and isinstance(watched, QComboBox):
            event.ignore()
            return True
        return super().eventFilter(watched, event)


def _format_value(value: Json) -> str:
    """Format `value` for a text field. A list loses its brackets."""
    if isinstance(value, list):
        return as_text(value)[1:-1]
    return "" if value is None else as_text(value)
