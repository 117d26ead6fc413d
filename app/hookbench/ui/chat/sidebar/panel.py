"""The sidebar: the chat list, search, and the rename, pin, export and delete actions."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import override

from PySide6.QtCore import QEvent, QObject, QPoint, Qt, Signal
from PySide6.QtGui import QKeyEvent, QKeySequence, QShortcut
from PySide6.QtWidgets import QFrame, QLineEdit, QListView, QMenu

from hookbench.engine.journal.chat_list import ChatListItem
from hookbench.engine.journal.search import MAX_HITS, SearchHit
from hookbench.ui.chat.sidebar.chat_list import (
    ChatListDelegate,
    ChatListModel,
    ChatListRow,
    group_chats_by_date,
)
from hookbench.ui.chat.sidebar.undo_bar import UndoDeleteBar
from hookbench.ui.engine_client.app_context import AppContext
from hookbench.ui.engine_client.latest_task import LatestTask
from hookbench.ui.widgets.controls import (
    add_menu_action,
    configure_widget,
    create_button,
    create_label,
    create_search_field,
)
from hookbench.ui.widgets.dialogs import show_path_dialog
from hookbench.ui.widgets.layouts import create_column
from hookbench.ui.widgets.theme import get_icon

_SEARCH_DEBOUNCE_SECONDS = 0.1
_SEARCH_STATUS_DELAY_SECONDS = 0.3
_MAX_QUERY_LENGTH = 200


class ChatSidebar(QFrame):
    chat_selected = Signal(str)
    """Emitted with a conversation id, or with "" for a new chat."""
    message_selected = Signal(str, str)
    """Emitted with the conversation id and message id of a search result."""

    def __init__(self, app_context: AppContext) -> None:
        super().__init__()
        configure_widget(self, "side", minimumWidth=180)
        self._app_context = app_context
        self._current_id = ""
        self._chats: list[ChatListItem] = []
        self._search_task = LatestTask(app_context.bridge)
        self._model = ChatListModel(app_context.chats)
        self._delegate = ChatListDelegate(self._model)
        self.search_input = create_search_field("Search chats")
        self.search_input.setMaxLength(_MAX_QUERY_LENGTH)
        clear_action = self.search_input.addAction(
            get_icon("x"), QLineEdit.ActionPosition.TrailingPosition
        )
        clear_action.setText("Clear the search")
        clear_action.setVisible(False)
        self.undo_bar = UndoDeleteBar(app_context)
        self._status_label = create_label(style_class="muted", wrap=True)
        self._status_label.setMargin(8)
        self.view = configure_widget(QListView(), name="Chats list", mouseTracking=True)
        self.view.setModel(self._model)
        self.view.setItemDelegate(self._delegate)
        self.view.setEditTriggers(QListView.EditTrigger.DoubleClicked)
        self.view.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.view.setContextMenuPolicy(Qt.ContextMenuPolicy.CustomContextMenu)
        new_button = create_button("New chat", lambda: self.chat_selected.emit(""), "plus")
        self.setLayout(
            create_column(
                new_button,
                self.search_input,
                self._status_label,
                (self.view, 1),
                self.undo_bar,
                margins=8,
            )
        )

        self.search_input.textChanged.connect(self._update_items)
        self.search_input.textChanged.connect(lambda query: clear_action.setVisible(bool(query)))
        clear_action.triggered.connect(self.search_input.clear)
        self.search_input.installEventFilter(self)
        self.view.selectionModel().selectionChanged.connect(self._on_selection_changed)
        self.view.customContextMenuRequested.connect(self._open_menu)
        self._delegate.menu_requested.connect(self._open_menu)
        self._delegate.closeEditor.connect(self._update_items)
        self._model.renamed.connect(self._save_title)
        self.undo_bar.restored.connect(
            lambda conversation_id: app_context.spawn_task(self._show_restored(conversation_id))
        )
        app_context.title_scheduler.title_generated.connect(
            lambda: app_context.spawn_task(self.reload_chats())
        )
        delete_shortcut = QShortcut(QKeySequence.StandardKey.Delete, self.view, self.delete_chat)
        delete_shortcut.setContext(Qt.ShortcutContext.WidgetShortcut)

    @property
    def current_chat(self) -> ChatListItem | None:
        return self._model.chats.get(self._current_id)

    async def reload_chats(self) -> None:
        self._chats = await self._app_context.conversations.list_chats()
        self._model.chats = {chat.id: chat for chat in self._chats}
        self._update_items()

    def has_chat(self, conversation_id: str) -> bool:
        return conversation_id in self._model.chats

    def select_chat(self, conversation_id: str) -> None:
        """Select the row of `conversation_id`, unless one of its search results is selected."""
        self._current_id = conversation_id
        selected_chat = self._model.get_chat(self.view.currentIndex())
        if not (
            selected_chat and selected_chat.id == conversation_id and self.view.selectedIndexes()
        ):
            items = self._model.items
            row_index = items.index(self.current_chat) if self.current_chat in items else -1
            self.view.setCurrentIndex(self._model.index(row_index))

    def select_adjacent_chat(self, direction: int) -> None:
        """Open the next row if `direction` is 1, or the previous row if it is -1."""
        items = self._model.items
        current_row = self.view.currentIndex().row() if self.view.selectedIndexes() else -1
        end_row = len(items) if direction > 0 else -1
        for row_index in range(current_row + direction, end_row, direction):
            if not isinstance(items[row_index], str):
                self.view.setCurrentIndex(self._model.index(row_index))
                return

    def focus_search(self) -> None:
        self.search_input.setFocus()
        self.search_input.selectAll()

    def rename_chat(self) -> None:
        if not self.view.selectedIndexes():
            self.search_input.clear()
        self.view.scrollTo(self.view.currentIndex())
        self.view.edit(self.view.currentIndex())

    def toggle_pin(self) -> None:
        if chat := self.current_chat:
            self._apply_change(
                self._app_context.conversations.set_pinned, chat.id, not chat.is_pinned
            )

    def delete_chat(self) -> None:
        if chat := self.current_chat:
            self.select_chat("")
            self.chat_selected.emit("")
            self._apply_change(self.undo_bar.delete_chat, chat.id)

    def export_chat(self) -> None:
        if not (chat := self.current_chat):
            return

        def write_markdown(path: Path) -> None:
            export = self._app_context.traces.export_trace(chat.id, path, "markdown")
            self._app_context.spawn_task(export)

        name = re.sub(r"\W+", "-", chat.title)[:60].strip("-") or "chat"
        show_path_dialog(self, "Export the chat", write_markdown, "Markdown (*.md)", f"{name}.md")

    @override
    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        """Handle keys in the search field: Esc clears it; Enter or Down opens the first result."""
        if not (isinstance(event, QKeyEvent) and event.type() == QEvent.Type.KeyPress):
            return False
        if event.key() == Qt.Key.Key_Escape:
            self.search_input.clear()
        elif event.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter, Qt.Key.Key_Down):
            self._app_context.spawn_task(self._open_first_result())
        return False

    async def _open_first_result(self) -> None:
        if task := self._search_task.task:
            await asyncio.wait([task])
        if self._model.items:
            self.view.setFocus()
            self.view.setCurrentIndex(self._model.index(1))

    def _update_items(self) -> None:
        if query := self.search_input.text().strip():
            self._search_task.start(self._run_search(query), self._set_status)
        else:
            self._search_task.cancel()
            self._set_items(
                group_chats_by_date(self._chats, datetime.now().astimezone()),
                is_uniform_height=True,
            )
            self._set_status("" if self._chats else "Your chats will be listed here.")

    async def _run_search(self, query: str) -> None:
        await asyncio.sleep(_SEARCH_DEBOUNCE_SECONDS)
        status_timer = asyncio.get_running_loop().call_later(
            _SEARCH_STATUS_DELAY_SECONDS, self._set_status, "Searching…"
        )
        try:
            hits = await self._app_context.conversations.search_messages(query)
        finally:
            status_timer.cancel()
        terms = query.casefold().split()
        title_matches = (
            chat for chat in self._chats if all(term in chat.title.casefold() for term in terms)
        )
        items: list[ChatListRow] = []
        for heading, results in (
            ("Titles", list(islice(title_matches, MAX_HITS))),
            ("Messages", hits),
        ):
            if results:
                items += [
                    f"{heading}: the newest {MAX_HITS}" if len(results) == MAX_HITS else heading,
                    *results,
                ]
        self._set_items(items, is_uniform_height=False)
        self._set_status("" if items else "No matching chats.")

    def _set_items(self, items: list[ChatListRow], is_uniform_height: bool) -> None:
        if items != self._model.items and self.view.state() != QListView.State.EditingState:
            self.view.setUniformItemSizes(is_uniform_height)
            self._model.set_items(items)
            self.view.setAutoScroll(False)  # Preserve the scroll position.
            self.select_chat(self._current_id)
            self.view.setAutoScroll(True)
        self.view.viewport().update()

    def _set_status(self, text: str) -> None:
        self._status_label.setText(text)
        self._status_label.setVisible(bool(text))

    def _on_selection_changed(self) -> None:
        for index in self.view.selectedIndexes():
            match self._model.get_item(index):
                case SearchHit(conversation_id, message_id):
                    self._current_id = conversation_id
                    self.message_selected.emit(conversation_id, message_id)
                case ChatListItem(conversation_id) if conversation_id != self._current_id:
                    self._current_id = conversation_id
                    self.chat_selected.emit(conversation_id)

    def _open_menu(self, position: QPoint) -> None:
        chat = self.current_chat
        if chat and chat == self._model.get_chat(self.view.indexAt(position)):
            menu = QMenu(self)
            menu.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
            add_menu_action(menu, "Rename", self.rename_chat, "pencil-simple")
            add_menu_action(menu, "Unpin" if chat.is_pinned else "Pin", self.toggle_pin, "push-pin")
            add_menu_action(menu, "Export as Markdown…", self.export_chat, "export")
            add_menu_action(menu, "Delete", self.delete_chat, "trash")
            menu.popup(self.view.viewport().mapToGlobal(position))

    def _save_title(self, conversation_id: str, title: str) -> None:
        self._apply_change(self._app_context.conversations.rename_chat, conversation_id, title)

    def _apply_change[*Args](
        self, change: Callable[[*Args], Awaitable[None]], *args: *Args
    ) -> None:
        """Call `change` with `args` in a task, and then reload the list."""

        async def apply_and_reload() -> None:
            await change(*args)
            await self.reload_chats()

        self._app_context.spawn_task(apply_and_reload())

    async def _show_restored(self, conversation_id: str) -> None:
        await self.reload_chats()
        self.chat_selected.emit(conversation_id)
