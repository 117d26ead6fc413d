"""The sidebar of the Plugins view, which lists the functions in the open directories."""

from functools import partial
from pathlib import Path

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QFrame, QMenu, QTreeWidgetItem, QWidget

from hookbench.engine.authoring.catalog import CatalogEntry, FunctionCatalog
from hookbench.engine.prompts.diagnostics import Diagnostic
from hookbench.engine.prompts.editing.drafts import DraftStore
from hookbench.engine.utils.pluralize import format_count
from hookbench.ui.engine_client.app_context import AppContext
from hookbench.ui.plugins.browser.tree import FunctionItem, FunctionTree
from hookbench.ui.plugins.debounce import Debouncer
from hookbench.ui.plugins.dialogs import show_report_dialog
from hookbench.ui.plugins.editor.diagnostics_bar import summarize_diagnostics
from hookbench.ui.widgets.banners import Banner
from hookbench.ui.widgets.controls import (
    add_menu_action,
    attach_menu,
    configure_widget,
    create_button,
    create_label,
    create_search_field,
)
from hookbench.ui.widgets.dialogs import show_path_dialog
from hookbench.ui.widgets.layouts import create_column, create_row


class PluginBrowser(QFrame):
    catalog_updated = Signal()
    """Emitted when `catalog` or `functions` is replaced."""
    directory_closed = Signal()
    """Emitted when the user closes a directory."""
    function_selected = Signal(object)
    """Emitted with the `FunctionFiles` of the selected function."""
    function_activated = Signal(object)
    """Emitted with the `FunctionFiles` on Return or a double click."""

    def __init__(self, app_context: AppContext, drafts: DraftStore, new_button: QWidget) -> None:
        super().__init__()
        configure_widget(self, "side", minimumWidth=200)
        self.catalog = FunctionCatalog()
        self.functions: dict[Path, CatalogEntry] = {}
        """The catalog's functions, plus deleted functions that still have a draft."""
        self._app_context = app_context
        self._drafts = drafts
        self._force_refresh = False
        self.tree = FunctionTree(drafts.buffers)
        self.banner = Banner()
        self._updater = Debouncer(
            app_context, self._update_catalog, self.banner.show_message, cooldown_seconds=0
        )
        self._search_field = create_search_field("Search functions")
        self._no_matches_label = create_label(
            "No function matches this search.", "muted", wrap=True
        )
        self._diagnostics_button = create_button(
            "", self._show_directory_diagnostics, "warning", "quiet", "Folder problems"
        )
        directories_button = attach_menu(
            create_button("Folders", icon_name="folder-open"), self._populate_directory_menu
        )
        parts = (
            create_row(new_button, directories_button),
            self._search_field,
            self._no_matches_label,
            (self.tree, 1),
            self._diagnostics_button,
        )
        self.setLayout(create_column(*parts, self.banner, margins=8))
        self.setFocusProxy(self.tree)
        self._no_matches_label.hide()
        self._diagnostics_button.hide()
        self._search_field.textChanged.connect(self._apply_filter)
        self._search_field.returnPressed.connect(self._activate_first_match)
        self.tree.function_selected.connect(self.function_selected)
        self.tree.itemActivated.connect(self._on_item_activated)

    def request_refresh(self, *, force: bool = False) -> None:
        """Schedule a rescan of the open directories. With `force`, also reload the tools."""
        self._force_refresh |= force
        self._updater.request_run()

    async def reload_catalog(self) -> None:
        self.request_refresh()
        await self._updater.wait_until_idle()

    def start_search(self) -> None:
        self._search_field.setFocus()
        self._search_field.selectAll()

    def reveal_function(self, function_path: Path) -> None:
        if self._search_field.text() and all(
            function.files.function_path != function_path for function in self._apply_filter()
        ):
            self._search_field.clear()
        self.tree.select_function(function_path)

    def browse_for_directory(self) -> None:
        def on_selected(directory: Path) -> None:
            self._app_context.spawn_task(self._open_directory(directory), self.banner.show_message)

        show_path_dialog(self, "Open a plugin, or a folder of plugins", on_selected)

    async def update_directories(self, *added: Path, removed: Path | None = None) -> None:
        excluded = {*added, removed}
        await self._app_context.update_settings(
            lambda old: {
                "plugin_folders": [
                    *(f for f in old.plugin_folders if Path(f) not in excluded),
                    *map(str, added),
                ]
            }
        )
        await self.reload_catalog()

    async def _open_directory(self, directory: Path) -> None:
        await self.update_directories(directory)
        self._search_field.clear()
        if (library := self.catalog.libraries.get(directory)) and library.entries:
            self.tree.scroll_to_function(library.entries[0].files.function_path)
        elif library:
            await self.update_directories(removed=directory)
            _show_diagnostics_dialog(self, library.directory_diagnostics)

    async def _update_catalog(self) -> None:
        previous = self.catalog
        force = self._force_refresh
        self._force_refresh = False
        if not previous.libraries:
            for error in await self._app_context.run_in_thread(self._drafts.load_drafts):
                self._app_context.bridge.failed.emit(str(error))
        self.catalog = await self._app_context.plugins.update_catalog(previous, force=force)
        self.banner.show_message("")
        orphans = {
            function_path: CatalogEntry(draft.files, draft.files.name)
            for function_path, draft in self._drafts.buffers.items()
            if function_path not in self.catalog.functions and not draft.files.prompt.exists()
        }
        if (
            self.catalog is not previous
            or self.functions.keys() != previous.functions.keys() | orphans.keys()
        ):
            self.functions = self.catalog.functions | orphans
            await self.tree.set_entries(self.functions.values())
            self._apply_filter()
            self._update_diagnostics_button()
            self.catalog_updated.emit()

    def _update_diagnostics_button(self) -> None:
        diagnostics = self.catalog.directory_diagnostics
        indicator = summarize_diagnostics(diagnostics)
        self._diagnostics_button.setIcon(indicator.icon)
        self._diagnostics_button.setText(format_count(len(diagnostics), "folder problem"))
        self._diagnostics_button.setVisible(bool(diagnostics))

    def _show_directory_diagnostics(self) -> None:
        _show_diagnostics_dialog(self, self.catalog.directory_diagnostics)

    def _apply_filter(self) -> list[CatalogEntry]:
        matches = self.tree.filter_functions(self._search_field.text())
        self._no_matches_label.setVisible(bool(self._search_field.text()) and not matches)
        return matches

    def _activate_first_match(self) -> None:
        for function in self._apply_filter()[:1]:
            self.function_activated.emit(function.files)

    def _on_item_activated(self, item: QTreeWidgetItem) -> None:
        if isinstance(item, FunctionItem):
            self.function_activated.emit(item.entry.files)

    def _populate_directory_menu(self, menu: QMenu) -> None:
        async def remove_directory(directory: str) -> None:
            await self.update_directories(removed=Path(directory))
            self.directory_closed.emit()

        def close_directory(directory: str) -> None:
            self._app_context.spawn_task(remove_directory(directory), self.banner.show_message)

        add_menu_action(menu, "Open a folder…", self.browse_for_directory, "folder-open")
        menu.addSeparator()
        for directory in self._app_context.settings.plugin_folders:
            add_menu_action(menu, f"Close {directory}", partial(close_directory, directory), "x")


def _show_diagnostics_dialog(parent: QWidget, diagnostics: list[Diagnostic]) -> None:
    show_report_dialog(
        parent,
        "Folder problems",
        "\n\n".join(f"{item.path}\n{item.message}" for item in diagnostics),
    )
