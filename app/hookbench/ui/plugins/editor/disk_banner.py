"""The editor's banner for save errors, conflicts, and deleted or unreadable files."""

from PySide6.QtWidgets import QWidget

from hookbench.engine.utils.diff import format_unified_diff
from hookbench.ui.engine_client.app_context import AppContext
from hookbench.ui.plugins.dialogs import open_in_file_manager, show_diff_dialog
from hookbench.ui.plugins.editor.document import FunctionDocument
from hookbench.ui.widgets.banners import Banner
from hookbench.ui.widgets.controls import Callback
from hookbench.ui.widgets.layouts import create_column

_DIFF_LEGEND = "Red lines are the version on disk, and green lines are your edits."


class DiskStatusBanner(QWidget):
    def __init__(
        self, app_context: AppContext, document: FunctionDocument, on_save: Callback
    ) -> None:
        super().__init__()
        self._app_context = app_context
        self._document = document
        self._on_save = on_save
        self._banner = Banner()
        self._error_message = ""
        self.setLayout(create_column(self._banner, margins=(12, 8)))
        document.changed.connect(self._update_banner)
        document.failed.connect(self.show_error)
        self.hide()

    @property
    def text(self) -> str:
        return self._banner.text

    def show_error(self, error_message: str) -> None:
        self._error_message = error_message
        self._update_banner()

    async def show_conflict_dialog(self) -> None:
        """Let the user choose between their edits and another program's."""
        theirs = self._document.disk_buffer
        conflicts = self._document.conflicts
        if not (theirs and conflicts):
            return

        def format_diff() -> str:
            return "\n".join(
                format_unified_diff(edited.path.name, stored.text, edited.text)
                for edited, stored in conflicts
            )

        def save_edits() -> None:
            self._document.resolve_conflicts(theirs, keep_edits=True)
            self._on_save()

        actions = {
            "Use theirs": lambda: self._document.resolve_conflicts(theirs, keep_edits=False),
            "Save mine": save_edits,
        }
        read_errors = "".join(
            f" The file on disk {stored.read_error}."
            for _, stored in conflicts
            if stored.read_error
        )
        diff = await self._app_context.run_in_thread(format_diff)
        show_diff_dialog(
            self,
            "Resolve the conflict",
            f"{self._describe_conflict()} {_DIFF_LEGEND}{read_errors}",
            diff,
            actions,
        )

    def _describe_conflict(self) -> str:
        names = " and ".join(ours.path.name for ours, _ in self._document.conflicts)
        return names and f"Another program changed {names} while you had unsaved edits."

    def _update_banner(self) -> None:
        disk_buffer = self._document.disk_buffer
        show_message = self._banner.show_message
        disk_files = disk_buffer.buffers if disk_buffer else ()
        unreadable = next((file for file in disk_files if file.read_error), None)
        if self._error_message:
            show_message(self._error_message, "bad", "Dismiss", lambda: self.show_error(""))
        elif disk_buffer and disk_buffer.is_deleted:
            show_message(
                "This function's files were moved or deleted.",
                "warn",
                "Restore files",
                self._on_save,
            )
        elif conflict := self._describe_conflict():
            show_message(
                conflict,
                "warn",
                "Compare…",
                lambda: self._app_context.spawn_task(self.show_conflict_dialog()),
            )
        elif unreadable:
            text = f"{unreadable.path.name} {unreadable.read_error}. It reloads once it is fixed."
            show_message(
                text, "bad", "Show the folder", lambda: open_in_file_manager(unreadable.path.parent)
            )
        else:
            show_message("")
        self.setVisible(bool(self._banner.text))
