"""The commands that create, rename, duplicate and delete functions."""

from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

from PySide6.QtCore import QObject, Qt, Signal
from PySide6.QtWidgets import QDialog, QMenu, QWidget
from shiboken6 import isValid

from hookbench.engine.errors import HookbenchError, UsageError
from hookbench.engine.prompts.editing.file_operations import (
    get_plugin_path,
    is_bundled,
)
from hookbench.engine.prompts.editing.scaffolds import SCAFFOLDS
from hookbench.engine.prompts.loader import FunctionFiles
from hookbench.ui.engine_client.app_context import AppContext
from hookbench.ui.plugins.browser.panel import PluginBrowser
from hookbench.ui.plugins.dialogs import open_in_file_manager
from hookbench.ui.plugins.editor.document import FunctionDocument
from hookbench.ui.widgets.banners import Banner
from hookbench.ui.widgets.controls import (
    add_menu_action,
    configure_widget,
    create_button,
    create_combo_box,
    create_label,
    create_line_edit,
)
from hookbench.ui.widgets.dialogs import open_dialog, show_confirmation
from hookbench.ui.widgets.layouts import create_column, create_form, create_row


class FunctionActions(QObject):
    """Every command except New acts on the open function."""

    function_created = Signal(object)
    """Emitted with the `FunctionFiles` of a created, duplicated or renamed function."""

    def __init__(
        self, app_context: AppContext, document: FunctionDocument, browser: PluginBrowser
    ) -> None:
        super().__init__()
        self._app_context = app_context
        self._document = document
        self._browser = browser

    def populate_menu(self, menu: QMenu) -> None:
        if files := self._files:
            is_writable = not is_bundled(files)
            rename_action = add_menu_action(
                menu, "Rename…", self.show_rename_dialog, "pencil-simple"
            )
            rename_action.setEnabled(is_writable)
            add_menu_action(menu, "Duplicate…", self.show_duplicate_dialog, "copy")
            add_menu_action(
                menu,
                "Show the folder",
                partial(open_in_file_manager, files.directory),
                "folder-open",
            )
            menu.addSeparator()
            delete_action = add_menu_action(
                menu, "Move to the trash…", self.show_delete_dialog, "trash"
            )
            delete_action.setEnabled(is_writable)

    def show_create_dialog(self) -> None:
        def create_files(plugin: Path, name: str) -> Awaitable[FunctionFiles]:
            scaffold = SCAFFOLDS[kind_box.currentData()]
            return self._app_context.plugins.create_function(plugin, name, scaffold)

        files = self._files
        kind_box = create_combo_box("Kind", {name: name for name in SCAFFOLDS})
        plugin = files.plugin if files and not is_bundled(files) else "MyPlugin"
        self._show_destination_dialog(
            "New function", "Create", (plugin, ""), create_files, ("Kind", kind_box)
        )

    def show_duplicate_dialog(self) -> None:
        if files := self._files:
            copy_files = partial(self._app_context.plugins.copy_function, files)
            title = f"Duplicate {files.name}"
            suggested = (files.plugin, f"{files.name}Copy")
            self._show_destination_dialog(title, "Duplicate", suggested, copy_files)

    def show_rename_dialog(self) -> None:
        async def rename_files(files: FunctionFiles) -> FunctionFiles:
            if (new_name := name_field.text().strip()) == files.name:
                return files
            renamed = await self._document.rename_function(files, new_name)
            await self._close_function_directory(files.function_path)
            return renamed

        if (files := self._files) and not is_bundled(files):
            name_field = create_line_edit("Function", files.name)
            name_field.selectAll()
            hint_label = create_label(
                "Calls to it in other templates are not updated.", "muted", wrap=True
            )
            fields = ("Function", name_field), ("", hint_label)
            self._show_form_dialog(
                f"Rename {files.name}", "Rename", partial(rename_files, files), name_field, *fields
            )

    def show_delete_dialog(self) -> None:
        async def delete_files(files: FunctionFiles) -> None:
            await self._document.move_to_trash(files)
            await self._close_function_directory(files.function_path)
            await self._browser.reload_catalog()

        if (buffer := self._document.buffer) and not is_bundled(files := buffer.files):
            text = f"{files.function_path} and its tests will be moved to the trash."
            if buffer.is_modified:
                text += " Your unsaved edits will be discarded."
            show_confirmation(
                self._browser,
                f"Delete {files.name}?",
                text,
                "Move to the trash",
                lambda: self._app_context.spawn_task(
                    delete_files(files), self._document.failed.emit
                ),
            )

    @property
    def _files(self) -> FunctionFiles | None:
        return self._document.buffer.files if self._document.buffer else None

    def _find_plugin_directory(self, plugin: str) -> Path:
        """Return the directory of the open plugin named `plugin`, or one in the user's library."""
        candidates = (self._files, *(entry.files for entry in self._browser.functions.values()))
        writable_directories = (
            f.function_path.parent
            for f in candidates
            if f and f.plugin == plugin and not is_bundled(f)
        )
        return next(writable_directories, None) or get_plugin_path(
            self._app_context.home.prompts, plugin
        )

    async def _close_function_directory(self, function_path: Path) -> None:
        """Remove `function_path` from the open directories, if it was opened directly."""
        if str(function_path) in self._app_context.settings.plugin_folders:
            await self._browser.update_directories(removed=function_path)

    def _show_destination_dialog(
        self,
        title: str,
        submit_label: str,
        suggested: tuple[str, str],
        create_files: Callable[[Path, str], Awaitable[FunctionFiles]],
        *extra_fields: tuple[str, QWidget],
    ) -> None:
        def update_destination() -> None:
            try:
                destination_label.setText(
                    f"In {self._find_plugin_directory(plugin_field.text().strip())}"
                )
            except UsageError as error:
                destination_label.setText(str(error))

        plugin_field = create_line_edit("Plugin", suggested[0])
        destination_label = create_label(style_class="muted", wrap=True)
        name_field = create_line_edit("Function", suggested[1], "For example, Rewrite")
        name_field.selectAll()
        plugin_field.textChanged.connect(update_destination)
        update_destination()
        self._show_form_dialog(
            title,
            submit_label,
            lambda: create_files(
                self._find_plugin_directory(plugin_field.text().strip()), name_field.text().strip()
            ),
            name_field,
            *(
                ("Plugin", plugin_field),
                ("Function", name_field),
                *extra_fields,
                ("", destination_label),
            ),
        )

    def _show_form_dialog(
        self,
        title: str,
        submit_label: str,
        on_submit: Callable[[], Awaitable[FunctionFiles]],
        focus_widget: QWidget,
        *fields: tuple[str, QWidget],
    ) -> None:
        """Show a form that runs `on_submit`. An error is shown in the dialog, which stays open."""

        async def submit_form() -> None:
            submit_button.setEnabled(False)
            try:
                files = await on_submit()
            except HookbenchError as error:
                if isValid(dialog):
                    banner.show_message(str(error))
                    submit_button.setEnabled(True)
                return
            if isValid(dialog):  # The user may have closed it during `on_submit`.
                dialog.accept()
            await self._browser.reload_catalog()
            if files.function_path not in self._browser.functions:
                await self._browser.update_directories(files.function_path)
            self.function_created.emit(files)

        dialog = configure_widget(QDialog(self._browser), windowTitle=title, minimumWidth=440)
        banner = Banner()
        submit_button = create_button(
            submit_label, lambda: self._app_context.spawn_task(submit_form()), style_class="primary"
        )
        buttons = create_row(None, create_button("Cancel", dialog.reject), submit_button)
        dialog.setLayout(
            create_column(
                create_label(title, "heading"),
                create_form(*fields),
                banner,
                buttons,
                spacing=12,
                margins=20,
            )
        )
        submit_button.setDefault(True)
        open_dialog(dialog)
        focus_widget.setFocus(Qt.FocusReason.TabFocusReason)
