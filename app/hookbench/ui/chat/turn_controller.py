"""Starting of turns in the displayed chat: sending, editing and regenerating."""

from collections.abc import Awaitable, Callable

from PySide6.QtCore import QObject, Signal

from hookbench.engine.events import MessageAdded
from hookbench.engine.invocation import TurnInput
from hookbench.engine.settings import ChatSetup
from hookbench.ui.chat.composer.drafts import ChatDraftStore
from hookbench.ui.engine_client.app_context import AppContext
from hookbench.ui.engine_client.drafts import NEW_CHAT_KEY, DraftMessage
from hookbench.ui.engine_client.live_chat import ChatEvent, LiveChat
from hookbench.ui.engine_client.message_pages import is_prompt_role


class TurnController(QObject):
    """Runs turns, which continue in the background. Signals concern only the displayed chat."""

    turn_started = Signal()
    failed = Signal(str)
    """Emitted with an error message that the transcript does not show."""
    edit_started = Signal(str)
    """Emitted with the id of the message that was loaded into the composer."""
    chat_created = Signal(object, object)
    """Emitted with the `LiveChat` and the `ChatSetup` when a new chat is first stored."""
    chat_discarded = Signal()
    """Emitted when a new chat is deleted again because its first turn recorded nothing."""
    changed = Signal()
    """Emitted when `is_busy` or the list of chats may have changed."""

    def __init__(
        self,
        app_context: AppContext,
        drafts: ChatDraftStore,
        confirm_branch: Callable[[str], Awaitable[bool]],
    ) -> None:
        """`confirm_branch` returns whether to start a branch after the message with that id."""
        super().__init__()
        self.live_chat: LiveChat | None = None
        """The displayed chat, or `None` for a new chat."""
        self.is_read_only = False
        self._app_context = app_context
        self._drafts = drafts
        self._confirm_branch = confirm_branch

    @property
    def is_busy(self) -> bool:
        is_running = bool(self.live_chat and self.live_chat.pending_turn)
        return is_running or self._drafts.is_sending(self._draft_key)

    def submit_draft(self, setup: ChatSetup) -> None:
        """Send the composer's content. `setup` is used only if the chat is new."""
        draft_message = self._drafts.begin_send(self._draft_key)
        self.changed.emit()
        self._app_context.spawn_task(
            self._send_draft(self.live_chat, setup, draft_message), self.failed.emit
        )

    def edit_message(self, message_id: str) -> None:
        async def load_message(live_chat: LiveChat) -> None:
            draft_message = await self._app_context.drafts.build_edit_draft(
                live_chat.id, message_id
            )
            if self._can_branch(live_chat):
                self._drafts.begin_edit(live_chat.id, draft_message)
                self.edit_started.emit(message_id)

        if self.live_chat:
            self._app_context.spawn_task(load_message(self.live_chat), self.failed.emit)

    def regenerate_reply(self, message_id: str) -> None:
        async def rerun_turn(live_chat: LiveChat) -> None:
            request, after = await self._app_context.drafts.build_regenerate_request(
                live_chat.id, message_id
            )
            is_confirmed = self._can_branch(live_chat) and await self._confirm_branch(after)
            if is_confirmed and self._can_branch(live_chat):
                await self._run_turn(live_chat, request, after)

        if self.live_chat:
            self._app_context.spawn_task(rerun_turn(self.live_chat), self.failed.emit)

    @property
    def _draft_key(self) -> str:
        return self.live_chat.id if self.live_chat else NEW_CHAT_KEY

    def _can_branch(self, live_chat: LiveChat) -> bool:
        return live_chat is self.live_chat and not (self.is_busy or self.is_read_only)

    async def _send_draft(
        self, live_chat: LiveChat | None, setup: ChatSetup, draft_message: DraftMessage
    ) -> None:
        """Run a turn for `draft_message`, and restore the draft if the journal did not store it."""
        is_new = live_chat is None
        draft_key = live_chat.id if live_chat else NEW_CHAT_KEY
        try:
            request = await self._app_context.drafts.build_request(draft_message)
            after = draft_message.branch_parent_id
            if after is not None and not await self._confirm_branch(after):
                return
            live_chat = live_chat or await self._create_chat(setup)
            draft_key = live_chat.id
            has_entries = await self._run_turn(live_chat, request, after)
        finally:
            self._drafts.revert_send(draft_key)
            self.changed.emit()
        if (
            is_new
            and not has_entries
            and live_chat is self.live_chat
            and self._drafts.move_draft(draft_key, NEW_CHAT_KEY)
        ):
            self.chat_discarded.emit()
            await self._app_context.chats.delete_chat(draft_key)
            self.changed.emit()

    async def _create_chat(self, setup: ChatSetup) -> LiveChat:
        setup = setup.model_copy(update={"model": setup.model or self._app_context.settings.model})
        live_chat = await self._app_context.chats.create_chat(setup)
        self._drafts.move_draft(NEW_CHAT_KEY, live_chat.id)
        if not self.live_chat:
            self.chat_created.emit(live_chat, setup)
        return live_chat

    async def _run_turn(self, live_chat: LiveChat, request: TurnInput, after: str | None) -> bool:
        """Run a turn, and return whether it recorded any journal entry."""
        has_entries = False

        def on_events(batch: list[ChatEvent]) -> None:
            nonlocal has_entries
            has_entries = has_entries or any(entry for _, entry in batch)
            if any(
                isinstance(event, MessageAdded) and is_prompt_role(event.message.role)
                for event, _ in batch
            ):
                self._drafts.commit_send(live_chat.id)

        if live_chat is self.live_chat:
            self.turn_started.emit()
        live_chat.events_received.connect(on_events)
        try:
            result = await live_chat.run_turn(request, after)
        finally:
            live_chat.events_received.disconnect(on_events)
        ends_with_notice = result.messages and result.messages[-1].role == "notice"
        if live_chat is self.live_chat and result.problem and not ends_with_notice:
            self.failed.emit(result.problem)
        return has_entries
