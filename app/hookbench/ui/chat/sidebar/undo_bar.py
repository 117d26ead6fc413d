"""Deletion of chats, with an undo period."""

import asyncio

from PySide6.QtCore import QTimer, Signal
from PySide6.QtWidgets import QFrame

from hookbench.ui.engine_client.app_context import AppContext
from hookbench.ui.widgets.controls import ElidedLabel, configure_widget, create_button
from hookbench.ui.widgets.layouts import create_row

_UNDO_TIMEOUT_SECONDS = 15


class UndoDeleteBar(QFrame):
    """A bar that is visible until its timeout expires and the deleted chats are purged."""

    restored = Signal(str)

    def __init__(self, app_context: AppContext) -> None:
        super().__init__()
        self.deleted_ids: list[str] = []
        self.purge_timer = QTimer(self, singleShot=True, interval=_UNDO_TIMEOUT_SECONDS * 1000)
        self._app_context = app_context
        self._lock = asyncio.Lock()
        """Runs deletions and restores in the order in which the user requested them."""
        self._label = ElidedLabel()
        undo_button = create_button("Undo", self.undo_delete, style_class="quiet")
        configure_widget(self, "bubble").setLayout(
            create_row((self._label, 1), undo_button, spacing=0, margins=(12, 4))
        )
        self.purge_timer.timeout.connect(self._purge_chats)
        self.hide()

    async def delete_chat(self, conversation_id: str) -> None:
        self.purge_timer.stop()
        self.deleted_ids.append(conversation_id)  # An undo during the deletion must select it.
        try:
            async with self._lock:
                await self._app_context.chats.close_chat(conversation_id)
                await self._app_context.conversations.discard_chat(conversation_id)
        except Exception:
            if conversation_id in self.deleted_ids:
                self.deleted_ids.remove(conversation_id)
            raise
        finally:
            self._update_view()

    def undo_delete(self) -> None:
        """Restore the most recently deleted chat."""

        async def restore_chat(conversation_id: str) -> None:
            async with self._lock:
                await self._app_context.conversations.restore_chat(conversation_id)
            self.restored.emit(conversation_id)

        if self.deleted_ids:
            self._app_context.spawn_task(restore_chat(self.deleted_ids.pop()))
            self._update_view()

    def _purge_chats(self) -> None:
        self.deleted_ids.clear()
        self.hide()
        self._app_context.spawn_task(self._app_context.purge_deleted_chats())

    def _update_view(self) -> None:
        count = len(self.deleted_ids)
        self._label.setText(f"{count} chats deleted" if count > 1 else "Chat deleted")
        self.setVisible(count > 0)
        self.purge_timer.start()
