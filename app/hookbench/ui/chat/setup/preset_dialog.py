"""The dialog for a chat's system prompt and sampling settings, and for saved presets."""

from collections.abc import Container

from pydantic import ValidationError
from PySide6.QtCore import QSignalBlocker, Signal
from PySide6.QtWidgets import QCheckBox, QDialog, QGridLayout, QWidget

from hookbench.engine.settings import Preset, Sampling
from hookbench.ui.engine_client.app_context import AppContext
from hookbench.ui.widgets.banners import Banner
from hookbench.ui.widgets.controls import (
    configure_widget,
    create_button,
    create_combo_box,
    create_icon_button,
    create_label,
    create_line_edit,
)
from hookbench.ui.widgets.layouts import create_column, create_row
from hookbench.ui.widgets.text_views import CodeView

_SAMPLING_FIELDS = {
    "temperature": ("Temperature", "a number from 0 to 2"),
    "top_p": ("Top P", "a number from 0 to 1"),
    "top_k": ("Top K", "an integer of at least 0"),
    "max_tokens": ("Max tokens", "an integer of at least 1"),
    "presence_penalty": ("Presence penalty", "a number from -2 to 2"),
    "frequency_penalty": ("Frequency penalty", "a number from -2 to 2"),
    "seed": ("Seed", "an integer from 0 to 2147483647"),
}


class PresetDialog(QDialog):
    applied = Signal(object)
    """Emitted with the `Preset` to apply to the chat."""

    def __init__(
        self,
        parent: QWidget,
        app_context: AppContext,
        preset: Preset,
        unsupported_settings: Container[str],
    ) -> None:
        """`unsupported_settings` names the sampling settings that the provider does not accept."""
        super().__init__(parent)
        configure_widget(self, windowTitle="System prompt and sampling").resize(620, 580)
        self._app_context = app_context
        self._switches = preset.switches
        self._preset_combo = create_combo_box("Preset", {})
        self._name_field = create_line_edit("Preset name", placeholder="Preset name")
        self._delete_button = create_icon_button("trash", "Delete the preset", self._delete_preset)
        self._default_checkbox = configure_widget(
            QCheckBox("Use for new chats"), name="Use for new chats"
        )
        self._system_editor = CodeView("System prompt", "", editable=True)
        self._system_editor.setFont(self.font())
        self._system_editor.setPlaceholderText(
            "Instructions sent to the model with every request of this chat."
        )
        self._sampling_fields = {
            key: create_line_edit(name, placeholder="Default")
            for key, (name, _) in _SAMPLING_FIELDS.items()
        }
        self._tools_label = create_label(style_class="muted", wrap=True)
        self.banner = Banner()
        save_button = create_button("Save preset", self._save_preset)
        dialog_buttons = (
            create_button("Cancel", self.reject),
            create_button("Apply", self._apply_preset, style_class="primary"),
        )
        self.setLayout(
            create_column(
                create_row(
                    create_label("Preset", "strong"),
                    (self._preset_combo, 1),
                    self._delete_button,
                    self._default_checkbox,
                ),
                (create_column(create_label("System prompt", "strong"), self._system_editor), 1),
                create_column(
                    create_label("Sampling", "strong"),
                    self._create_sampling_grid(unsupported_settings),
                ),
                create_column(create_label("Tools", "strong"), self._tools_label, spacing=4),
                self.banner,
                create_row(self._name_field, save_button, None, *dialog_buttons),
                spacing=16,
                margins=20,
            )
        )
        self._show_preset(preset)
        self._populate_presets(app_context.settings.find_preset_name(preset))
        self._system_editor.setFocus()
        self._preset_combo.currentIndexChanged.connect(self._load_preset)
        self._default_checkbox.clicked.connect(self._set_default_preset)
        self._name_field.returnPressed.connect(self._save_preset)

    @property
    def _selected_name(self) -> str:
        return str(self._preset_combo.currentData())

    def _create_sampling_grid(self, unsupported_settings: Container[str]) -> QGridLayout:
        grid = QGridLayout()
        grid.setSpacing(12)
        for index, (key, (name, expected)) in enumerate(_SAMPLING_FIELDS.items()):
            number_field = self._sampling_fields[key]
            number_field.setToolTip(expected.capitalize())
            field_label = create_label(name, "muted")
            if key in unsupported_settings:
                field_label.setText(f"{name} (not sent)")
                field_label.setToolTip("This chat's provider does not support this setting.")
            grid.addLayout(create_column(field_label, number_field, spacing=4), *divmod(index, 4))
        return grid

    def _show_preset(self, preset: Preset) -> None:
        self._system_editor.set_text(preset.system)
        for key, value in preset.sampling:
            self._sampling_fields[key].setText("" if value is None else str(value))
        self._switches = preset.switches
        enabled_count = sum(preset.switches.values())
        summary = f"{enabled_count} enabled, {len(preset.switches) - enabled_count} disabled."
        self._tools_label.setText(
            f"{summary if preset.switches else 'Default tools.'} "
            "A preset includes the selection in the Tools menu above the chat."
        )

    def _read_form(self) -> Preset | None:
        """Return the form's values, or show an error for an invalid number and return `None`."""
        raw_values = {
            key: number_field.text().strip() or None
            for key, number_field in self._sampling_fields.items()
        }
        try:
            sampling = Sampling.model_validate(raw_values)
        except ValidationError as error:
            key = str(error.errors()[0]["loc"][0])
            name, expected = _SAMPLING_FIELDS[key]
            self.banner.show_message(
                f"{name} must be {expected}, or empty; got {raw_values[key]!r}."
            )
            self._sampling_fields[key].setFocus()
            return None
        self.banner.show_message("")
        return Preset(
            system=self._system_editor.text.strip(), sampling=sampling, switches=self._switches
        )

    def _apply_preset(self) -> None:
        if preset := self._read_form():
            self.applied.emit(preset)
            self.accept()

    def _populate_presets(self, selected_name: str) -> None:
        with QSignalBlocker(self._preset_combo):
            self._preset_combo.clear()
            self._preset_combo.addItem("None", "")
            for name in sorted(self._app_context.settings.presets, key=str.casefold):
                self._preset_combo.addItem(name, name)
            self._preset_combo.setCurrentIndex(self._preset_combo.findData(selected_name))
        self._update_preset_controls()

    def _update_preset_controls(self) -> None:
        name = self._selected_name
        self._name_field.setText(name)
        self._delete_button.setEnabled(bool(name))
        self._default_checkbox.setEnabled(bool(name))
        self._default_checkbox.setChecked(bool(name) and name == self._app_context.settings.preset)

    def _load_preset(self) -> None:
        self._show_preset(self._app_context.settings.presets.get(self._selected_name, Preset()))
        self._update_preset_controls()

    def _set_default_preset(self, is_default: bool) -> None:
        name = self._selected_name if is_default else ""
        change = self._app_context.update_settings(
            lambda settings: {"preset": name if name in settings.presets else ""}
        )
        self._app_context.spawn_task(change)

    def _save_preset(self) -> None:
        async def store_preset(name: str, preset: Preset) -> None:
            await self._app_context.chat_setup.save_preset(name, preset)
            await self._app_context.reload_settings()
            self._populate_presets(name)
            self.banner.show_message(f"Saved as “{name}”.", "good")

        if not (name := self._name_field.text().strip()):
            self.banner.show_message("Enter a preset name.")
            self._name_field.setFocus()
        elif preset := self._read_form():
            self._app_context.spawn_task(store_preset(name, preset), self.banner.show_message, self)

    def _delete_preset(self) -> None:
        async def delete_by_name(name: str) -> None:
            await self._app_context.chat_setup.remove_preset(name)
            await self._app_context.reload_settings()
            self._populate_presets("")
            self._name_field.setText(name)
            self.banner.show_message(f"Deleted “{name}”. Click Save preset to restore it.", "good")

        self._app_context.spawn_task(
            delete_by_name(self._selected_name), self.banner.show_message, self
        )
