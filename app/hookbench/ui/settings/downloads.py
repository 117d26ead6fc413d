"""The settings page that lists complete and partial model downloads."""

from typing import override

from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QHeaderView, QTreeWidgetItem, QWidget

from hookbench.engine.models.local.downloads import Download
from hookbench.ui.engine_client.app_context import AppContext
from hookbench.ui.settings.suggestion_card import SuggestionCard
from hookbench.ui.widgets.banners import Banner
from hookbench.ui.widgets.controls import create_button, create_label, create_table
from hookbench.ui.widgets.dialogs import show_confirmation
from hookbench.ui.widgets.layouts import create_column, create_row
from hookbench.ui.widgets.progress import format_byte_size


class DownloadSettings(QWidget):
    def __init__(self, app_context: AppContext) -> None:
        super().__init__()
        self._app_context = app_context
        self._downloads: list[Download] = []
        self.table = create_table("Downloads", "File", "Size", "State")
        self.status = Banner()
        self.table.header().setStretchLastSection(False)
        self.table.header().setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)
        self._delete_button = create_button("Delete…", self._confirm_delete, "trash")
        self._suggestions_layout = create_column()
        description = (
            "Add other GGUF files under Models. They are downloaded when first tested or used. "
            "Closing the settings interrupts a download, which you can resume later."
        )
        self.setLayout(
            create_column(
                self._suggestions_layout,
                create_label(description, "muted", wrap=True),
                (self.table, 1),
                self.status,
                create_row(None, self._delete_button),
                margins=16,
            )
        )
        app_context.spawn_task(self._load_suggestions(), self.status.show_message, owner=self)

    @override
    def showEvent(self, event: QShowEvent) -> None:
        self._app_context.spawn_task(self._load_downloads(), self.status.show_message, owner=self)

    async def _load_suggestions(self) -> None:
        for suggestion in await self._app_context.models.list_downloadable_models():
            card = SuggestionCard(self._app_context, suggestion, is_recommended=False)
            card.model_ready.connect(self._set_default_model)
            self._suggestions_layout.addWidget(card)

    def _set_default_model(self, model: str) -> None:
        self._app_context.change_settings(model=model)
        self.status.show_message(f"{model} is ready. New chats use it.", "good")
        self._app_context.spawn_task(self._load_downloads(), self.status.show_message, owner=self)

    async def _load_downloads(self) -> None:
        self._downloads = await self._app_context.models.list_downloads()
        self.table.clear()
        for download in self._downloads:
            QTreeWidgetItem(
                self.table,
                [
                    download.name,
                    format_byte_size(download.size_bytes),
                    "complete" if download.is_complete else "partial",
                ],
            )
        self.table.setCurrentIndex(self.table.model().index(0, 0))
        self._delete_button.setEnabled(bool(self._downloads))

    def _confirm_delete(self) -> None:
        async def delete_download() -> None:
            await self._app_context.models.delete_download(selected)
            await self._load_downloads()

        selected = self._downloads[self.table.currentIndex().row()]
        text = f"{selected.name} will be downloaded again if a model needs it."
        show_confirmation(
            self,
            "Delete this file?",
            text,
            "Delete",
            lambda: self._app_context.spawn_task(
                delete_download(), self.status.show_message, owner=self
            ),
        )
