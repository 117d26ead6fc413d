"""The Chats view: the chat list, one conversation, and its trace."""

from typing import override

from PySide6.QtCore import Qt
from PySide6.QtGui import QDragEnterEvent, QDragLeaveEvent, QDropEvent
from PySide6.QtWidgets import QApplication, QStackedWidget, QWidget

from hookbench.engine.events import MessageAdded, NoteAdded
from hookbench.engine.messages import Message
from hookbench.engine.settings import ChatSetup
from hookbench.ui.chat.changes.confirmations import confirm_branch
from hookbench.ui.chat.composer.drafts import ChatDraftStore
from hookbench.ui.chat.composer.widget import Composer, get_local_paths
from hookbench.ui.chat.setup.bar import SetupBar
from hookbench.ui.chat.setup.mode_banner import PolicyModeBanner
from hookbench.ui.chat.sidebar.panel import ChatSidebar
from hookbench.ui.chat.transcript.rows import ChangesRow, FooterRow, PromptRow
from hookbench.ui.chat.transcript.view import TranscriptView
from hookbench.ui.chat.transcript.virtual_list import MAX_CONTENT_WIDTH
from hookbench.ui.chat.turn_controller import TurnController
from hookbench.ui.chat.welcome import WelcomeView
from hookbench.ui.engine_client.app_context import AppContext
from hookbench.ui.engine_client.drafts import NEW_CHAT_KEY
from hookbench.ui.engine_client.latest_task import LatestTask
from hookbench.ui.engine_client.live_chat import ChatEvent, LiveChat
from hookbench.ui.trace.panel import TracePanel
from hookbench.ui.widgets.banners import Banner, create_empty_state
from hookbench.ui.widgets.controls import set_color_role
from hookbench.ui.widgets.dialogs import open_dialog
from hookbench.ui.widgets.layouts import create_column, create_frame, create_row, create_splitter
from hookbench.ui.widgets.panes import SidePanes
lazy from hookbench.ui.chat.changes.review_dialog import ReviewDialog

_IMPORTED_TEXT = "This chat was imported from a trace, and is read-only."
_EDITING_TEXT = "Editing a message. Sending it creates a new branch and keeps the original."


class ChatPage(QWidget):
    def __init__(self, app_context: AppContext) -> None:
        super().__init__()
        self._app_context = app_context
        self._open_task = LatestTask(app_context.bridge)
        self.sidebar = ChatSidebar(app_context)
        self.setup_bar = SetupBar(app_context)
        self.transcript = TranscriptView(app_context)
        self.trace = TracePanel(app_context)
        self.composer = Composer(app_context)
        self.error_banner = Banner()
        self.info_banner = Banner()
        self._drafts = ChatDraftStore(app_context, self.composer)
        self._mode_banner = PolicyModeBanner(app_context, self.setup_bar)
        self._turn_controller = TurnController(app_context, self._drafts, self._confirm_branch)
        self._welcome = WelcomeView(app_context)
        self._empty_state = create_empty_state(
            "chat-circle-dots",
            "Start a chat",
            "Ask anything, or drop files here. To let the model read and write files, choose a "
            "workspace above, then try: Write hello world to hello.txt",
        )
        self._stack = QStackedWidget()
        for view in (self._empty_state, self._welcome, self.transcript):
            self._stack.addWidget(view)
        self._input_area = create_frame(
            create_column(self._mode_banner, self.error_banner, self.composer)
        )
        footer = create_frame(create_column(self.info_banner, self._input_area))
        footer.setMaximumWidth(MAX_CONTENT_WIDTH + 16)
        centered_footer = create_row(None, (footer, 100), None, spacing=0)
        centered_footer.setContentsMargins(12, 0, 16, 16)
        center_pane = create_frame(
            create_column(self.setup_bar, (self._stack, 1), centered_footer, spacing=0)
        )
        center_pane.setMinimumWidth(420)
        panes = create_splitter((self.sidebar, 210), (center_pane, 710), (self.trace, 360))
        self.setLayout(create_column(panes))
        self.panes = SidePanes(app_context, "chats", panes)
        self.setFocusProxy(self.composer)
        self.setAcceptDrops(True)
        self._connect_signals()

    @property
    def live_chat(self) -> LiveChat | None:
        return self._turn_controller.live_chat

    def _connect_signals(self) -> None:
        app_context = self._app_context
        controller = self._turn_controller
        controls = self.transcript.controls
        self.sidebar.chat_selected.connect(self.open_chat)
        self.sidebar.message_selected.connect(self.reveal_message)
        self.setup_bar.changed.connect(self._save_setup)
        self._welcome.model_ready.connect(self.setup_bar.select_model)
        self.trace.connect_transcript(self.transcript)
        self.transcript.replies_changed.connect(self._update_context_meter)
        self.composer.submitted.connect(lambda: controller.submit_draft(self.setup_bar.setup))
        self.composer.stop_requested.connect(self.stop_turn)
        self.composer.editor.edit_last_requested.connect(self.edit_last_message)
        self._drafts.attach_failed.connect(self.error_banner.show_message)
        self._drafts.changed.connect(self._update_info_banner)
        controls.retry_requested.connect(self.regenerate_last_reply)
        controls.regenerate_requested.connect(controller.regenerate_reply)
        controls.edit_requested.connect(controller.edit_message)
        controls.settings_requested.connect(
            lambda: app_context.model_settings_requested.emit(self.setup_bar.model_name)
        )
        controller.turn_started.connect(self._on_turn_started)
        controller.failed.connect(self.error_banner.show_message)
        controller.edit_started.connect(self._on_edit_started)
        controller.chat_created.connect(self._show_chat)
        controller.chat_discarded.connect(lambda: self._show_chat(None, self.setup_bar.setup))
        controller.changed.connect(self._on_chat_changed)
        app_context.chats.changed.connect(self._on_chat_changed)
        app_context.settings_changed.connect(self._update_view)

    async def restore_state(self) -> None:
        await self.sidebar.reload_chats()
        last_conversation_id = self._app_context.load_ui_state("chat")
        await self._load_chat(
            last_conversation_id if self.sidebar.has_chat(last_conversation_id) else ""
        )
        draft_keys = self._app_context.ui_state.list_draft_keys()
        self._app_context.spawn_task(self._app_context.drafts.delete_orphaned_drafts(draft_keys))

    def open_chat(self, conversation_id: str) -> None:
        self.reveal_message(conversation_id, "")

    def reveal_message(self, conversation_id: str, message_id: str) -> None:
        """Open a chat at `message_id`, switching to its branch if necessary."""
        self._open_task.start(self._load_chat(conversation_id, message_id))

    def stop_turn(self) -> None:
        if self.live_chat:
            self.live_chat.stop_turn()

    def attach_files(self) -> None:
        if self.composer.isVisible():
            self.composer.open_file_dialog()

    def regenerate_last_reply(self) -> None:
        if message_id := self._find_last_prompt_id():
            self._turn_controller.regenerate_reply(message_id)

    def edit_last_message(self) -> None:
        if message_id := self._find_last_prompt_id():
            self._turn_controller.edit_message(message_id)

    def copy_last_reply(self) -> None:
        replies = (row.text for row in reversed(self.transcript.rows) if isinstance(row, FooterRow))
        if reply := next(filter(None, replies), ""):
            QApplication.clipboard().setText(reply)

    def review_changes(self) -> None:
        """Open the review of the last turn that changed files, on any branch."""
        changes = self.transcript.changes
        open_dialog(ReviewDialog(self.window(), changes, max(changes.turns)))

    def undo_changes(self) -> None:
        """Undo the last turn whose changes are not yet undone, and show the result."""
        changes = self.transcript.changes
        turn = changes.undoable_turns[-1]
        rows = (row for row in self.transcript.rows if isinstance(row, ChangesRow))
        if keys := [row.key for row in rows if row.turn == turn]:
            self.transcript.highlight_rows(keys)
        else:  # The turn is on another branch, or on a page that is not loaded.
            open_dialog(ReviewDialog(self.window(), changes, turn))
        self._app_context.spawn_task(changes.undo_turn(turn))

    def focus_composer(self) -> None:
        self.composer.setFocus()

    def save_draft(self) -> None:
        self._drafts.save_active_draft()

    @override
    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        data = event.mimeData()
        event.setAccepted(
            self.composer.isVisible() and (bool(get_local_paths(data)) or data.hasImage())
        )
        set_color_role(self.composer, "accent" if event.isAccepted() else "")

    @override
    def dragLeaveEvent(self, event: QDragLeaveEvent) -> None:
        set_color_role(self.composer, "")

    @override
    def dropEvent(self, event: QDropEvent) -> None:
        set_color_role(self.composer, "")
        self.composer.editor.insertFromMimeData(event.mimeData())
        event.setDropAction(Qt.DropAction.CopyAction)  # A move would delete the source file.
        event.accept()

    async def _load_chat(self, conversation_id: str, message_id: str = "") -> None:
        app_context = self._app_context
        if conversation_id:
            live_chat = await app_context.chats.open_chat(conversation_id)
            setup = await live_chat.load_setup()
            is_imported = await app_context.conversations.is_imported(conversation_id)
        else:
            live_chat = None
            setup = app_context.settings.create_chat_setup()
            is_imported = False
        if message_id:
            await app_context.conversations.activate_message(conversation_id, message_id)
        await self._drafts.open_draft(conversation_id or NEW_CHAT_KEY)
        self._turn_controller.is_read_only = is_imported
        self.error_banner.show_message("")
        self._show_chat(live_chat, setup, message_id)
        if not (message_id or self.sidebar.view.hasFocus()):
            self.composer.setFocus()

    async def _confirm_branch(self, parent_message_id: str) -> bool:
        return await confirm_branch(self.window(), self.transcript.changes, parent_message_id)

    def _show_chat(
        self, live_chat: LiveChat | None, setup: ChatSetup, message_id: str = ""
    ) -> None:
        if self.live_chat:
            self.live_chat.events_received.disconnect(self._on_events)
        self._turn_controller.live_chat = live_chat
        self.setup_bar.set_setup(setup)
        if live_chat:
            live_chat.events_received.connect(self._on_events)
        self.transcript.controls.enable_branching(is_read_only=self._turn_controller.is_read_only)
        self.transcript.set_chat(live_chat, message_id)
        self.trace.set_chat(live_chat)
        self._update_context_meter()  # Cancels a query for the previous chat, which may be purged.
        self.sidebar.select_chat(live_chat.id if live_chat else "")
        self._app_context.save_ui_state("chat", live_chat.id if live_chat else "")
        self._update_view()
        self._update_info_banner()
        self._mode_banner.refresh_mode()
        self._app_context.view_changed.emit()

    def _update_view(self) -> None:
        has_model = bool(self.setup_bar.model_name)
        is_imported = self._turn_controller.is_read_only
        placeholder = self._empty_state if has_model else self._welcome
        self._stack.setCurrentWidget(self.transcript if self.live_chat else placeholder)
        was_visible = not self._input_area.isHidden()
        can_compose = (has_model or bool(self.live_chat)) and not is_imported
        self._input_area.setVisible(can_compose)
        self._input_area.setEnabled(can_compose)
        if can_compose and not was_visible:
            self.composer.setFocus()
        self.setup_bar.set_setup(self.setup_bar.setup)
        self.setup_bar.setEnabled(not is_imported)
        self.composer.set_running(self._turn_controller.is_busy)

    def _update_info_banner(self) -> None:
        if self._drafts.is_editing:
            self.info_banner.show_message(
                _EDITING_TEXT, "muted", "Cancel the edit", self._drafts.cancel_edit
            )
            return
        if self.info_banner.text == _EDITING_TEXT:
            self.transcript.highlight_rows([])
        text = _IMPORTED_TEXT if self._turn_controller.is_read_only else ""
        self.info_banner.show_message(text, "muted")

    def _on_chat_changed(self) -> None:
        self._update_view()
        self._app_context.spawn_task(self.sidebar.reload_chats())

    def _update_context_meter(self) -> None:
        self.setup_bar.meter.load_usage(self.live_chat.id if self.live_chat else "")

    def _on_turn_started(self) -> None:
        self.error_banner.show_message("")
        self.transcript.scroll_to_end()

    def _on_edit_started(self, message_id: str) -> None:
        self.transcript.reveal_message(message_id)
        self.composer.setFocus()

    def _on_events(self, batch: list[ChatEvent]) -> None:
        for event, _ in batch:
            match event:
                case NoteAdded(text, warning=True):
                    self._show_tool_warning(text)
                case MessageAdded(Message(role="user")):
                    self._app_context.spawn_task(self.sidebar.reload_chats())

    def _show_tool_warning(self, text: str) -> None:
        warnings = f"{self.error_banner.text}\n{text}".strip()
        self.error_banner.show_message(
            warnings, "warn", "Settings", lambda: self._app_context.view_requested.emit("mcp")
        )

    def _find_last_prompt_id(self) -> str:
        rows = reversed(self.transcript.rows)
        return next((row.key for row in rows if isinstance(row, PromptRow)), "")

    def _save_setup(self, setup: ChatSetup) -> None:
        # The new setup may fix the error. Otherwise the next turn reports it again.
        self.error_banner.show_message("")
        if self.live_chat:
            self._app_context.spawn_task(self.live_chat.save_setup(setup))
        self._update_view()
