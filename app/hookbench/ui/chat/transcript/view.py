"""The transcript view, which loads stored messages in pages and follows the running turn."""

import asyncio
from dataclasses import dataclass, replace
from functools import partial

from PySide6.QtCore import QTimer, Signal
from PySide6.QtGui import QAccessible, QAccessibleAnnouncementEvent

from hookbench.engine.events import MessageAdded, NoteAdded
from hookbench.engine.messages import Message
from hookbench.ui.chat.transcript.controls import TranscriptControls
from hookbench.ui.chat.transcript.history import TranscriptLoader, TranscriptPage
from hookbench.ui.chat.transcript.row_builder import (
    PARSE_CHUNK_LENGTH,
    StreamingReplyParser,
    build_message_rows,
)
from hookbench.ui.chat.transcript.row_widgets import create_row_widget
from hookbench.ui.chat.transcript.rows import (
    ChangesRow,
    FooterRow,
    GapRow,
    ModelNoticeRow,
    NoticeRow,
    ProgressRow,
    PromptRow,
    ReasoningRow,
    ToolCallRow,
    TranscriptRow,
    get_message_id,
)
from hookbench.ui.chat.transcript.virtual_list import VirtualList
from hookbench.ui.engine_client.app_context import AppContext
from hookbench.ui.engine_client.conversation_feed import ConversationFeed
from hookbench.ui.engine_client.latest_task import LatestTask
from hookbench.ui.engine_client.live_chat import ChatEvent, LiveChat, PendingTurn
from hookbench.ui.engine_client.message_pages import is_prompt_role
from hookbench.ui.widgets.text_views import is_selecting

_MAX_ANNOUNCEMENT_LENGTH = 2000


@dataclass(frozen=True, slots=True)
class _ScrollTarget:
    """The position to show after the next load. The default is the end of the conversation."""

    message_id: str = ""
    switched_row_key: str = ""
    """The key of the row whose version switcher was clicked. If empty, highlight the message."""
    row_bottom: int = 0
    """The bottom of that row, which is preserved so that the switcher stays under the pointer."""


class TranscriptView(VirtualList):
    retry_requested = Signal()
    message_clicked = Signal(str)
    replies_changed = Signal()
    """Emitted when a branch is loaded or a reply is added to it."""

    def __init__(self, app_context: AppContext) -> None:
        bridge = app_context.bridge
        self.controls = TranscriptControls(app_context)
        self.changes = self.controls.changes
        super().__init__("Conversation", partial(create_row_widget, self.controls))
        self.changes.setParent(self)
        self._app_context = app_context
        self._loader = TranscriptLoader(app_context, self.changes)
        self._feed = ConversationFeed(
            bridge, self._read_page, self._set_page, self._prepend_page, self._on_events
        )
        self._scroll_target = _ScrollTarget()
        self._last_message_id = ""
        self._stored_row_count = 0
        """The number of rows for stored messages. The running turn's rows follow them."""
        self._open_footer: FooterRow | None = None
        """The footer of the running turn, which is displayed when the turn ends."""
        self._reply_parser: StreamingReplyParser | None = None
        self._final_row_count = 0
        """The number of rows of the streaming reply that can no longer change."""
        self._backlog: list[tuple[Message, int]] = []
        """Stored messages, with their turns, that wait for `_parse_task` to be displayed."""
        self._has_tool_calls = False
        """Whether the running turn has called a tool, and so may have changed files."""
        self._deferred_rows: dict[ChangesRow, str] = {}
        self._loaded_message_ids: set[str] = set()
        self._parse_task: asyncio.Task[None] | None = None
        self._navigation_task = LatestTask(bridge)
        self._parse_timer = QTimer(self, singleShot=True)
        self._parse_timer.timeout.connect(lambda: self._feed.forward_events([]))
        self.top_reached.connect(self._feed.load_earlier_page)
        self.row_clicked.connect(lambda key: self.message_clicked.emit(get_message_id(key)))
        self.controls.retry_requested.connect(self.retry_requested)
        self.controls.switch_requested.connect(self._switch_branch)
        self.controls.section_toggled.connect(
            lambda: self.stop_auto_scroll() if self.controls.is_idle else None
        )
        self.controls.gap_reached.connect(self._load_gap)
        self.changes.changed.connect(self._insert_changes_rows)

    @property
    def is_loading(self) -> bool:
        return self._feed.is_loading

    def set_chat(self, live_chat: LiveChat | None, message_id: str = "") -> None:
        """Show the active branch of `live_chat` at `message_id`, or at its end if that is empty."""
        self._load_chat(live_chat, _ScrollTarget(message_id))

    def reveal_message(self, message_id: str) -> None:
        """Highlight `message_id` if it is on the active branch. "" clears the highlight."""

        async def load_if_on_branch(live_chat: LiveChat) -> None:
            if await self._app_context.conversations.is_on_active_branch(live_chat.id, message_id):
                self.set_chat(live_chat, message_id)

        self._navigation_task.cancel()
        keys = self._find_row_keys(message_id)
        self.highlight_rows(keys)
        if message_id and not keys and self._feed.live_chat:
            self._navigation_task.start(load_if_on_branch(self._feed.live_chat))

    def _switch_branch(self, key: str, message_id: str) -> None:
        async def switch_and_reload(live_chat: LiveChat, target: _ScrollTarget) -> None:
            await self._app_context.conversations.switch_branch(live_chat.id, message_id)
            self._load_chat(live_chat, target)

        if live_chat := self._feed.live_chat:
            target = _ScrollTarget(message_id, key, self.get_row_bottom(key))
            self._navigation_task.start(switch_and_reload(live_chat, target))

    def _load_chat(self, live_chat: LiveChat | None, target: _ScrollTarget) -> None:
        self._navigation_task.cancel()
        if self._parse_task:
            self._parse_task.cancel()
        self._scroll_target = target
        self._deferred_rows = {}
        self.changes.set_chat(live_chat)
        self._feed.follow_chat(live_chat)

    def _find_row_keys(self, message_id: str) -> list[str]:
        if not message_id:
            return []
        return [row.key for row in self.rows if get_message_id(row.key) == message_id]

    async def _read_page(
        self, conversation_id: str, later_page: TranscriptPage | None
    ) -> TranscriptPage | None:
        if not later_page:
            return await self._loader.load_last_page(
                conversation_id, self._scroll_target.message_id
            )
        if not later_page.previous_message_id:
            return None
        gaps = await self._loader.list_gaps(conversation_id, later_page.previous_message_id)
        return TranscriptPage(list(gaps))

    def _set_page(self, page: TranscriptPage | None) -> None:
        page = page or TranscriptPage([])
        self._backlog = []
        self._deferred_rows = dict(page.deferred_rows)
        self._parse_task = None
        self._reply_parser = None
        self._loaded_message_ids = set(page.message_ids)
        self._last_message_id = page.message_ids[-1] if page.message_ids else ""
        self._stored_row_count = len(page.rows)
        self._open_footer = page.open_footer
        self._has_tool_calls = bool(page.open_footer)
        self.replies_changed.emit()
        target = self._scroll_target
        target_key = (
            FooterRow(target.message_id).key
            if target.switched_row_key.startswith("footer")
            else target.message_id
        )
        indexes = (
            index
            for index, row in enumerate(page.rows)
            if target_key in (row.key, get_message_id(row.key))
        )
        index = next(indexes, None)
        if index is None or not target.switched_row_key:
            self.set_rows(page.rows, index)
            self.highlight_rows(self._find_row_keys(target.message_id))
            return
        has_focus = self.isAncestorOf(self.window().focusWidget() or self.window())
        self.set_rows(page.rows, index + 1, target.row_bottom)
        if has_focus and (widget := self.find_row_widget(target_key)):
            widget.setFocus()

    def _prepend_page(self, page: TranscriptPage) -> None:
        self._stored_row_count += len(page.rows)
        self.prepend_rows(page.rows)

    def _load_gap(self, gap: GapRow) -> None:
        async def load_rows(conversation_id: str) -> None:
            rows = await self._loader.load_gap(conversation_id, gap)
            if indexes := [index for index, row in enumerate(self.rows) if row.key == gap.key]:
                self._stored_row_count += len(rows) - 1
                self.replace_placeholder(indexes[0], rows)

        if live_chat := self._feed.live_chat:
            self._app_context.spawn_task(
                load_rows(live_chat.id), owner=self.find_row_widget(gap.key)
            )

    def _on_events(self, batch: list[ChatEvent]) -> None:
        live_chat = self._feed.live_chat
        self._insert_changes_rows()
        self.controls.set_idle(not (live_chat and live_chat.pending_turn))
        self._backlog += (
            (replace(event.message, masked_count=entry.masked_count), entry.turn)
            for event, entry in batch
            if entry
            and isinstance(event, MessageAdded)
            and event.message.id not in self._loaded_message_ids
        )
        if any(isinstance(event, NoteAdded) for event, _ in batch):  # It may report a checkpoint.
            self._has_tool_calls = True
            self.changes.schedule_reload()
        if self._parse_task:
            return
        while self._backlog:
            message, turn = self._backlog.pop(0)
            if message.parent != self._last_message_id:
                # The message starts a branch, or another process has added a turn.
                self.set_chat(live_chat)
                return
            if message.role == "assistant" and len(message.content) > PARSE_CHUNK_LENGTH:
                self._parse_task = self._app_context.spawn_task(
                    self._add_long_message(message, turn)
                )
                return
            self._add_message(message, turn, build_message_rows(message))
        self._show_pending_turn(live_chat.pending_turn if live_chat else None)

    async def _add_long_message(self, message: Message, turn: int) -> None:
        self._add_message(
            message, turn, await self._app_context.run_in_thread(build_message_rows, message)
        )
        self._parse_task = None
        self._on_events([])

    def _add_message(self, message: Message, turn: int, rows: list[TranscriptRow]) -> None:
        self._set_retry_enabled(False)
        if message.is_for_model and not turn:
            self._end_turn()
        if is_prompt_role(message.role) and (
            not self._open_footer or self._open_footer.is_answered
        ):
            self._end_turn()
            self._open_footer = FooterRow(message.id)
        self._open_footer = self._open_footer and self._open_footer.with_message(message, turn)
        if message.call:
            self._has_tool_calls = True
            self._keep_card_expanded(message.call.id, message.id)
        self._append_stored_rows(rows)
        self._last_message_id = message.id
        self._reply_parser = None
        if message.role == "assistant":
            self.replies_changed.emit()
        if message.role in ("assistant", "notice") and message.content and QAccessible.isActive():
            announcement = message.content[:_MAX_ANNOUNCEMENT_LENGTH]
            QAccessible.updateAccessibility(QAccessibleAnnouncementEvent(self, announcement))

    def _append_stored_rows(self, rows: list[TranscriptRow]) -> None:
        start = self._stored_row_count
        self._stored_row_count += len(rows)
        self.replace_rows_from(start, rows)

    def _end_turn(self) -> None:
        footer, self._open_footer = self._open_footer, None
        if footer and self._has_tool_calls:
            self._has_tool_calls = False
            if footer.turn not in self.changes.turns:
                self._deferred_rows[footer.changes_row] = self.rows[self._stored_row_count - 1].key
            self.changes.schedule_reload()
        self._append_stored_rows(footer.build_rows(self.changes.turns) if footer else [])

    def _insert_changes_rows(self) -> None:
        """Add the rows of turns that ended before their changes were loaded."""
        if not self.changes.turns:
            return
        for changes_row in [row for row in self._deferred_rows if row.turn in self.changes.turns]:
            index = [row.key for row in self.rows].index(self._deferred_rows.pop(changes_row))
            self._stored_row_count += 1
            self.replace_placeholder(index, [self.rows[index], changes_row])

    def _keep_card_expanded(self, call_id: str, message_id: str) -> None:
        """A card's key is its call's id while it runs, and its message's id once it is stored."""
        if call_id in self.controls.expanded_keys:
            self.controls.expanded_keys ^= {call_id, message_id}

    def _show_pending_turn(self, turn: PendingTurn | None) -> None:
        if not turn:
            self._end_turn()
        elif (
            turn.reply_id
            and turn.reply_id != self._last_message_id
            and turn.reply_id not in self._loaded_message_ids
        ):
            self._show_streaming_reply(turn)
            return
        else:
            self.replace_rows_from(self._stored_row_count, _build_pending_rows(turn))
        self._reply_parser = None
        self._set_retry_enabled(turn is None)

    def _show_streaming_reply(self, turn: PendingTurn) -> None:
        if not (self._reply_parser and self._reply_parser.key == turn.reply_id):
            self._reply_parser = StreamingReplyParser(turn.reply_id)
            self._final_row_count = 0
        final_rows, pending_rows = self._reply_parser.parse_next_chunk(turn.text)
        start = self._stored_row_count + self._final_row_count
        if turn.reasoning and not self._final_row_count:
            reasoning_row = ReasoningRow(
                f"{turn.reply_id}:reasoning", turn.reasoning, is_streaming=not turn.text
            )
            (final_rows if final_rows else pending_rows).insert(0, reasoning_row)
        self._final_row_count += len(final_rows)
        if is_selecting(self):
            self.stop_auto_scroll()
        self.replace_rows_from(start, final_rows + pending_rows)
        if self._reply_parser.parsed_length < len(turn.text):
            self._parse_timer.start(0)

    def _set_retry_enabled(self, is_enabled: bool) -> None:
        """Show or hide "Try again" on a failure notice, if that is the chat's last message."""
        for index in range(self._stored_row_count - 1, -1, -1):
            row = self.rows[index]
            if isinstance(row, NoticeRow) and row.status != "ok" and row.can_retry != is_enabled:
                notice = replace(row, can_retry=is_enabled)
                self.replace_rows_from(index, [notice, *self.rows[index + 1 :]])
            if not isinstance(row, FooterRow | ChangesRow | ModelNoticeRow):
                return


def _build_pending_rows(turn: PendingTurn) -> list[TranscriptRow]:
    rows: list[TranscriptRow] = [
        ToolCallRow(call.id, call, "waiting" if call.id in turn.pending_approvals else "running")
        for call in turn.calls.values()
    ]
    if turn.request and (turn.progress or turn.pending_approvals):
        # The message is stored only after the model loads or the input is approved.
        rows.append(PromptRow.from_message(replace(turn.request, id="unstored")))
    if turn.progress:
        return [*rows, ProgressRow(turn.progress.text, turn.progress.fraction)]
    status_text = "Waiting for your approval" if turn.pending_approvals else "Working"
    return rows if turn.calls else [*rows, ProgressRow(status_text)]
