"""The Policy view: one document, edited through forms or as JSON."""

import copy
from functools import partial
from pathlib import Path
from typing import override

from PySide6.QtCore import QSignalBlocker
from PySide6.QtGui import QKeySequence, QShortcut, QShowEvent
from PySide6.QtWidgets import QListWidget, QListWidgetItem, QMenu, QStackedWidget, QWidget

from hookbench.engine.errors import FileError, PolicyError
from hookbench.engine.hooks.policy import serialize_policy_document
from hookbench.engine.hooks.policy.binding import generate_unique_id
from hookbench.engine.hooks.policy.lint import fix_policy, lint_policy
from hookbench.engine.utils.files import parse_json
from hookbench.engine.utils.json_values import JsonObject
from hookbench.ui.engine_client.app_context import AppContext
from hookbench.ui.engine_client.policy import ToolSignature
from hookbench.ui.policy.fields import FieldBinder
from hookbench.ui.policy.forms import BINDING_FORMS, create_general_form
from hookbench.ui.policy.grants import GrantList
from hookbench.ui.policy.rules_form import RulesForm
from hookbench.ui.widgets.banners import Banner
from hookbench.ui.widgets.controls import (
    ElidedLabel,
    add_menu_action,
    attach_menu,
    configure_widget,
    create_button,
    create_icon_button,
    create_label,
)
from hookbench.ui.widgets.dialogs import open_dialog, show_confirmation
from hookbench.ui.widgets.layouts import create_column, create_frame, create_header, create_row
from hookbench.ui.widgets.text_views import CodeView, highlight_json
from hookbench.ui.widgets.theme import get_icon
lazy from hookbench.ui.policy.replay_dialog import ReplayDialog

_DRAFT_KEY = "policy-draft"
_MAX_LISTED_RELAXATIONS = 10


class PolicyPage(QWidget):
    """The JSON text is the source of truth. Forms edit the document parsed from it."""

    def __init__(self, app_context: AppContext) -> None:
        super().__init__()
        self._app_context = app_context
        self._saved_text: str | None = None
        self._document: JsonObject | None = None
        self._parsed_text = ""
        """The text that `_document` corresponds to."""
        self._tools: list[ToolSignature] = []
        self.json_editor = CodeView("Policy JSON", "", editable=True)
        self.grants = GrantList(app_context)
        self.banner = Banner()
        self.sections = configure_widget(QListWidget(), name="Parts of the policy")
        self._title = ElidedLabel(style_class="heading")
        self._description = create_label(style_class="muted", wrap=True)
        self._save_button = create_button("Save", self.save_policy, "floppy-disk", "primary")
        self._revert_button = create_button(
            "Revert", lambda: self._set_text(self._saved_text or ""), style_class="quiet"
        )
        self._replay_button = create_button(
            "Try on past conversations", self._open_replay_dialog, "flask"
        )
        self._form = QWidget()
        self._body = configure_widget(QStackedWidget(), maximumWidth=860)
        for view in (self.json_editor, self.grants, self._form):
            self._body.addWidget(view)
        self._binding_buttons = create_frame(
            create_row(
                create_icon_button(
                    "arrow-up", "Run this binding earlier", partial(self._move_binding, -1)
                ),
                create_icon_button(
                    "arrow-down", "Run this binding later", partial(self._move_binding, 1)
                ),
                create_icon_button("trash", "Remove this binding", self._confirm_binding_removal),
                spacing=0,
            )
        )
        presets_button = attach_menu(
            create_button("Presets", icon_name="sliders-horizontal"), self._populate_preset_menu
        )
        add_button = attach_menu(
            create_button("Add a binding", icon_name="plus"), self._populate_kind_menu
        )
        sidebar = create_frame(
            create_column(presets_button, self.sections, add_button, margins=8), "rail"
        )
        header = create_header(
            (self._title, 1),
            self._binding_buttons,
            self._revert_button,
            self._replay_button,
            self._save_button,
        )
        content = create_column(
            self.banner, self._description, (self._body, 1), spacing=16, margins=20
        )
        main = create_frame(create_column(header, (content, 1), spacing=0))
        sidebar.setFixedWidth(232)
        self.setLayout(create_row(sidebar, (main, 1), spacing=0))
        self.setFocusProxy(self.sections)
        self.sections.currentRowChanged.connect(self._show_section)
        self.json_editor.textChanged.connect(self._on_text_edited)
        QShortcut(QKeySequence.StandardKey.Save, self, self.save_policy)

    @override
    def showEvent(self, event: QShowEvent) -> None:
        self._app_context.spawn_task(self._load_policy(), self.banner.show_message)
        self._app_context.spawn_task(self._load_tools(), self.banner.show_message)

    def save_draft(self) -> None:
        if self._saved_text is not None:
            self._app_context.save_ui_state(
                _DRAFT_KEY, self.json_editor.text if self._is_modified else ""
            )

    def save_policy(self) -> None:
        """Save the text, after a confirmation if it permits more than the active policy."""
        text = self.json_editor.text
        spawn_task = partial(self._app_context.spawn_task, on_error=self.banner.show_message)

        async def review_policy() -> None:
            if not (relaxations := await self._app_context.policy.describe_relaxations(text)):
                await self._write_policy(text)
                return
            lines = [f"•  {relaxation}" for relaxation in relaxations[:_MAX_LISTED_RELAXATIONS]]
            if omitted_count := len(relaxations) - len(lines):
                lines.append(f"and {omitted_count} more")
            show_confirmation(
                self,
                "Save a less strict policy?",
                "\n".join(lines),
                "Save anyway",
                lambda: spawn_task(self._write_policy(text)),
            )

        spawn_task(review_policy())

    async def _write_policy(self, text: str) -> None:
        await self._app_context.policy.save_policy_text(text)
        self._saved_text = text
        self._update_buttons()
        self._app_context.policy_changed.emit()
        await self._show_lint_warnings()

    async def _load_tools(self) -> None:
        self._tools = await self._app_context.policy.list_tools()
        self._update_form_tools()

    def _update_form_tools(self) -> None:
        if isinstance(self._form, RulesForm):
            self._form.set_tools(self._tools)

    def _open_replay_dialog(self) -> None:
        open_dialog(ReplayDialog(self, self._app_context, copy.deepcopy(self._document)))

    @property
    def _is_modified(self) -> bool:
        return self.json_editor.text != self._saved_text

    @property
    def _bindings(self) -> list[JsonObject]:
        return self._document["bindings"] if self._document else []

    async def _load_policy(self) -> None:
        self.save_draft()
        try:
            text = await self._app_context.policy.read_policy_text()
        except FileError:  # The banner reports the error, and a preset can replace the file.
            text = ""
        # First, so that this cannot replace the message from a save that the form then allows.
        await self._show_lint_warnings()
        self._saved_text = text.replace("\r\n", "\n")
        self._set_text(self._app_context.load_ui_state(_DRAFT_KEY) or self._saved_text)

    async def _show_lint_warnings(self) -> None:
        try:
            policy = await self._app_context.policy.load_policy()
        except PolicyError as error:
            self.banner.show_message(f"{error}\nNothing runs until the policy is fixed.")
            return
        if warnings := lint_policy(policy):
            self.banner.show_message(
                "\n".join(warnings),
                "warn",
                "Fix",
                lambda: self._set_text(serialize_policy_document(fix_policy(policy))),
            )
        else:
            mode_warning = "Evaluate only: verdicts are recorded, but nothing is enforced."
            self.banner.show_message("" if policy.is_enforcing else mode_warning, "warn")

    def _set_text(self, text: str, section: int | None = None) -> None:
        with QSignalBlocker(self.json_editor):
            self.json_editor.set_text(text, highlight_json)
        self._parse_text()
        self._populate_sections(section)

    def _on_form_changed(self) -> None:
        self._parsed_text = serialize_policy_document(self._document)
        with QSignalBlocker(self.json_editor):
            self.json_editor.set_text(self._parsed_text, highlight_json)
        self._update_buttons()

    def _on_text_edited(self) -> None:
        if self.json_editor.text != self._parsed_text:
            self._parse_text()
            self._populate_sections(-1)

    def _parse_text(self) -> None:
        self._parsed_text = self.json_editor.text
        try:
            document = parse_json(self.json_editor.text, Path("policy.json"), allow_nan=False)
        except FileError:
            document = None
        match document:
            case {"bindings": [*bindings]} if all(isinstance(item, dict) for item in bindings):
                self._document = document
            case _:
                self._document = None
        self._update_buttons()

    def _update_buttons(self) -> None:
        self._save_button.setEnabled(self._is_modified)
        self._replay_button.setEnabled(self._document is not None)
        self._revert_button.setVisible(self._is_modified)

    def _populate_sections(self, selected_index: int | None = None) -> None:
        """Rebuild the section list. A negative `selected_index` counts from the end."""
        items = [("General", "gear")] if self._document else []
        for binding in self._bindings:
            form = BINDING_FORMS.get(str(binding.get("kind")))
            binding_id = str(binding.get("id"))
            has_default_id = binding.get("kind") == f"hookbench.{binding_id}"
            name = form.title if form and has_default_id else binding_id.capitalize()
            items.append((name, form.icon_name if form else "question"))
        items += [("Remembered approvals", "user-circle"), ("JSON", "brackets-curly")]
        if selected_index is None:
            selected_index = self.sections.currentRow() if self.sections.count() else 1
        with QSignalBlocker(self.sections):
            self.sections.clear()
            for name, icon_name in items:
                QListWidgetItem(get_icon(icon_name), name, self.sections)
            self.sections.setCurrentRow(
                min(selected_index, len(items) - 1) % len(items) if self._document else 1
            )
        self._show_section()

    def _show_section(self) -> None:
        index = self.sections.currentRow()
        last = self.sections.count() - 1
        self._binding_buttons.setVisible(0 < index < last - 1)
        if index == last:
            description = (
                f"A standard AGENT-HOOKS host declaration, saved as {self._app_context.home.policy}"
            )
            self._set_section_view("JSON", description, self.json_editor)
        elif index == last - 1:
            description = "Grants never override a deny rule, and expire when a tool changes."
            self._set_section_view("Remembered approvals", description, self.grants)
            self.grants.reload_grants()
        elif index == 0 and self._document:
            widget = create_general_form(
                FieldBinder(self._document, self._on_form_changed), self._show_section
            )
            self._set_section_view("General", "How verdicts are combined and enforced.", widget)
        elif form := BINDING_FORMS.get(str((binding := self._bindings[index - 1]).get("kind"))):
            self._set_section_view(
                form.title,
                form.description,
                form.create_form(FieldBinder(binding, self._on_form_changed)),
            )
        else:
            self._set_section_view(
                "Unknown kind", "Fix this binding in the JSON section, or remove it.", QWidget()
            )

    def _set_section_view(self, title: str, description: str, view: QWidget) -> None:
        self._title.setText(title)
        self._description.setText(description)
        if self._body.indexOf(view) < 0:
            self._body.removeWidget(self._form)
            self._form.deleteLater()
            self._body.addWidget(view)
            self._form = view
            self._update_form_tools()
        self._body.setCurrentWidget(view)

    def _populate_preset_menu(self, menu: QMenu) -> None:
        for preset in self._app_context.policy.read_presets():
            name = preset.name.replace("-", " ").capitalize()
            select_preset = partial(self._set_text, preset.text, 1)
            add_menu_action(menu, f"{name}: {preset.description}", select_preset)

    def _populate_kind_menu(self, menu: QMenu) -> None:
        def add_binding(kind: str) -> None:
            existing_ids = [binding.get("id") for binding in self._bindings]
            binding_id = generate_unique_id(kind.rpartition(".")[2], existing_ids)
            self._bindings.append(
                {"id": binding_id, "kind": kind, **copy.deepcopy(BINDING_FORMS[kind].defaults)}
            )
            self._set_text(serialize_policy_document(self._document), len(self._bindings))

        for kind, form in BINDING_FORMS.items():
            action = add_menu_action(menu, form.title, partial(add_binding, kind), form.icon_name)
            action.setEnabled(bool(self._document))

    def _move_binding(self, offset: int) -> None:
        index = self.sections.currentRow() - 1  # Row 0 is the General section.
        binding = self._bindings.pop(index)
        new_index = min(max(index + offset, 0), len(self._bindings))
        self._bindings.insert(new_index, binding)
        self._set_text(serialize_policy_document(self._document), new_index + 1)

    def _confirm_binding_removal(self) -> None:
        name = self.sections.currentItem().text()
        text = f"This removes “{name}” with all of its settings. It takes effect when you save."
        show_confirmation(self, "Remove the whole binding?", text, "Remove", self._remove_binding)

    def _remove_binding(self) -> None:
        row = self.sections.currentRow()
        del self._bindings[row - 1]
        self._set_text(serialize_policy_document(self._document), row - 1)
