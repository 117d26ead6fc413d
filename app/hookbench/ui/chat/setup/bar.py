"""The bar above a chat, which selects its model, preset, tools and workspace."""

from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import override

from PySide6.QtCore import Signal
from PySide6.QtGui import QResizeEvent
from PySide6.QtWidgets import QFrame, QMenu

from hookbench.engine.errors import UsageError
from hookbench.engine.models.registry.profiles import resolve_profile
from hookbench.engine.models.registry.providers import PROVIDERS
from hookbench.engine.settings import ChatSetup, Preset
from hookbench.ui.chat.setup.context_meter import ContextMeter
from hookbench.ui.chat.setup.model_picker import ModelPicker
from hookbench.ui.chat.setup.tool_picker import ToolPicker
from hookbench.ui.engine_client.app_context import AppContext
from hookbench.ui.widgets.controls import (
    add_menu_action,
    attach_menu,
    configure_widget,
    create_button,
    format_tooltip,
)
from hookbench.ui.widgets.dialogs import open_dialog, show_path_dialog
from hookbench.ui.widgets.elision import set_elided_text
from hookbench.ui.widgets.layouts import create_row
from hookbench.ui.widgets.theme import get_icon
lazy from hookbench.ui.chat.setup.preset_dialog import PresetDialog

_MIN_WIDTH_FOR_LABELS = 680


class SetupBar(QFrame):
    changed = Signal(object)
    """Emitted with the new `ChatSetup`."""

    def __init__(self, app_context: AppContext) -> None:
        super().__init__()
        configure_widget(self, "header").setFixedHeight(48)
        self.setup = ChatSetup()
        self._app_context = app_context
        self._model_picker = ModelPicker(app_context)
        self.meter = ContextMeter(app_context)
        self._tools_button = create_button(
            "Tools", self.open_tool_picker, "wrench", "quiet", "Tools"
        )
        self._preset_button = create_button(
            "", self.open_preset_dialog, "sliders-horizontal", "quiet", "System prompt and sampling"
        )
        self._workspace_button = attach_menu(
            create_button("", None, "folder-simple", "quiet", "Workspace"),
            self._populate_workspace_menu,
        )
        controls = (
            self._model_picker,
            self._preset_button,
            self._tools_button,
            self._workspace_button,
        )
        self.setLayout(create_row(*controls, None, self.meter, spacing=4, margins=(12, 0)))
        self._model_picker.model_selected.connect(self.select_model)
        app_context.model_renamed.connect(self._on_model_renamed)

    @property
    def model_name(self) -> str:
        return self.setup.model or self._app_context.settings.model

    def set_setup(self, setup: ChatSetup) -> None:
        self.setup = setup
        self._model_picker.set_model_name(self.model_name)
        set_elided_text(
            self._workspace_button, Path(setup.workspace).name or setup.workspace or "No workspace"
        )
        self._workspace_button.setToolTip(
            format_tooltip(setup.workspace or "File tools need a workspace folder.")
        )
        preset = setup.preset
        shows_labels = self.width() >= _MIN_WIDTH_FOR_LABELS
        is_custom = bool(preset.system) or preset.sampling != Preset().sampling
        preset_label = self._app_context.settings.find_preset_name(preset) or (
            "Custom" if is_custom else "Prompt"
        )
        set_elided_text(self._preset_button, preset_label if shows_labels else "")
        self._preset_button.setIcon(
            get_icon("sliders-horizontal", "accent" if is_custom else "muted")
        )
        self._tools_button.setText("Tools" if shows_labels else "")

    @override
    def resizeEvent(self, event: QResizeEvent) -> None:
        self.set_setup(self.setup)

    def update_setup(self, **changes: object) -> None:
        self.set_setup(self.setup.model_copy(update=changes))
        self.changed.emit(self.setup)

    def select_model(self, name: str) -> None:
        self.update_setup(model=name, base_url="", calling=None)
        self._app_context.change_settings(model=name)

    def open_model_menu(self) -> None:
        self._model_picker.open_menu()

    def open_preset_dialog(self) -> None:
        dialog = PresetDialog(
            self, self._app_context, self.setup.preset, self._get_unsupported_settings()
        )
        dialog.applied.connect(lambda preset: self.update_setup(**dict(preset)))
        open_dialog(dialog)

    @cached_property
    def _tool_picker(self) -> ToolPicker:
        picker = ToolPicker(self, self._app_context)
        picker.tools_toggled.connect(
            lambda switches: self.update_setup(switches=self.setup.switches | switches)
        )
        return picker

    def _on_model_renamed(self, old_name: str, new_name: str) -> None:
        if self.setup.model == old_name:
            self.update_setup(model=new_name)

    def _get_unsupported_settings(self) -> list[str]:
        with suppress(UsageError):
            profile = resolve_profile(self.model_name, self._app_context.settings.profiles)
            if provider := PROVIDERS.get(profile.kind):
                return [setting for setting, name in provider.field_names.items() if not name]
        return []

    def _set_workspace(self, directory: Path | str) -> None:
        self.update_setup(workspace=str(directory))
        self._app_context.change_settings(workspace=str(directory))

    def _populate_workspace_menu(self, menu: QMenu) -> None:
        title = "Choose the folder that file tools may use"
        add_menu_action(
            menu,
            "Choose a folder…",
            lambda: show_path_dialog(self, title, self._set_workspace),
            "folder-open",
        )
        if self.setup.workspace:
            add_menu_action(menu, "No workspace", lambda: self._set_workspace(""), "x")

    def open_tool_picker(self) -> None:
        position = self._tools_button.mapToGlobal(self._tools_button.rect().bottomLeft())
        picker = self._tool_picker
        picker.move(position)
        picker.show()
        picker.tree.setFocus()
        self._app_context.spawn_task(self._populate_tool_picker(), picker.error_banner.show_message)

    async def _populate_tool_picker(self) -> None:
        """List the available tools at once, and again after MCP servers start, which is slow."""
        build_catalog = self._app_context.chat_setup.build_tool_catalog
        initial_catalog = await build_catalog(self.setup, start_servers=False)
        self._tool_picker.set_catalog(initial_catalog)
        full_catalog = await build_catalog(self.setup, start_servers=True)
        if len(full_catalog.tools) != len(initial_catalog.tools) or full_catalog.warnings:
            # Build it again, because the user may have toggled tools in the meantime.
            self._tool_picker.set_catalog(await build_catalog(self.setup, start_servers=False))
