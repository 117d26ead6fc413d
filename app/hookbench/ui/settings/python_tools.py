"""The settings page that lists, trusts and removes Python tool files."""

from collections.abc import Awaitable, Callable
from pathlib import Path

from PySide6.QtWidgets import QHeaderView, QTreeWidgetItem, QWidget

from hookbench.ui.engine_client.app_context import AppContext
from hookbench.ui.widgets.banners import Banner
from hookbench.ui.widgets.controls import create_button, create_label, create_table, format_tooltip
from hookbench.ui.widgets.dialogs import show_confirmation, show_path_dialog
from hookbench.ui.widgets.layouts import create_column, create_row
from hookbench.ui.widgets.text_views import CodeView
from hookbench.ui.widgets.theme import get_icon

_EXAMPLE = '''from hookbench import tool

@tool
def get_stock(part: str) -> int:
    """Return the number of units of a part in stock."""'''


class PythonSettings(QWidget):
    def __init__(self, app_context: AppContext) -> None:
        super().__init__()
        self._app_context = app_context
        self.table = create_table("Trusted files", "File", "Tools")
        self.table.header().setSectionResizeMode(QHeaderView.ResizeMode.Stretch)
        self.status = Banner()
        example = CodeView("Example", "code")
        example.set_text(_EXAMPLE)
        example.fit_lines(_EXAMPLE + "\n", 6)
        description = (
            "Mark functions with @tool, then trust their file. "
            "A file that changes is not loaded until you trust it again."
        )
        self._retrust_button = create_button(
            "Trust again…", lambda: self._confirm_trust(self._selected_path)
        )
        self._remove_button = create_button("Remove", self._distrust_selected, "trash")
        buttons = create_row(
            create_button(
                "Trust a file…",
                lambda: show_path_dialog(
                    self, "Choose a tool file", self._confirm_trust, "Python (*.py)"
                ),
                "plus",
            ),
            self._retrust_button,
            None,
            self._remove_button,
        )
        self.setLayout(
            create_column(
                create_label(description, "muted", wrap=True),
                example,
                (self.table, 1),
                self.status,
                buttons,
                margins=16,
            )
        )
        self.table.currentItemChanged.connect(self._update_buttons)
        self._update_buttons()
        app_context.spawn_task(self._load_files(), self.status.show_message, owner=self)

    @property
    def _selected_path(self) -> Path:
        return Path(self.table.currentIndex().siblingAtColumn(0).data())

    def _update_buttons(self) -> None:
        for button in (self._retrust_button, self._remove_button):
            button.setEnabled(self.table.currentIndex().isValid())

    def _confirm_trust(self, path: Path) -> None:
        show_confirmation(
            self,
            "Trust this file?",
            f"{path} will run now and at every start, with your permissions.",
            "Trust",
            lambda: self._start_update(self._app_context.tools.trust_file, path),
        )

    def _distrust_selected(self) -> None:
        self._start_update(self._app_context.tools.distrust_file, self._selected_path)

    def _start_update(self, operation: Callable[[Path], Awaitable[None]], path: Path) -> None:
        async def apply_and_reload() -> None:
            await operation(path)
            await self._load_files()

        self.status.show_message("")
        self._app_context.spawn_task(apply_and_reload(), self.status.show_message, owner=self)

    async def _load_files(self) -> None:
        files = await self._app_context.tools.list_trusted_files()
        self.table.clear()
        for file in files:
            summary = file.error_message or ", ".join(file.tool_names)
            item = QTreeWidgetItem(self.table, [str(file.path), summary])
            if file.error_message:
                item.setIcon(0, get_icon("warning-circle", "bad"))
            else:
                item.setIcon(0, get_icon("check-circle", "good"))
            item.setToolTip(1, format_tooltip(summary))
        self.table.setCurrentIndex(self.table.model().index(0, 0))
