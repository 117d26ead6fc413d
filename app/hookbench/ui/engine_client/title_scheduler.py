"""Generates chat titles only while no turn is using a model, so that no turn is delayed."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from PySide6.QtCore import QObject, Signal

from hookbench.engine.errors import HookbenchError
from hookbench.ui.engine_client.bridge import EngineBridge
from hookbench.ui.engine_client.live_chat import LiveChat, LiveChatRegistry


class TitleScheduler(QObject):
    title_generated = Signal()

    def __init__(
        self, bridge: EngineBridge, chats: LiveChatRegistry, is_enabled: Callable[[], bool]
    ) -> None:
        super().__init__()
        self._bridge = bridge
        self._chats = chats
        self._is_enabled = is_enabled
        self._pending_conversations: set[str] = set()
        self._task: asyncio.Task[None] | None = None
        chats.changed.connect(self._on_chat_changed)

    def _on_chat_changed(self, changed_chat: LiveChat) -> None:
        if changed_chat.pending_turn and self._is_enabled():
            self._pending_conversations.add(changed_chat.id)
        if self._task:
            self._task.cancel()
        is_model_busy = any(
            live_chat.pending_turn and not live_chat.pending_approval
            for live_chat in self._chats.open_chats.values()
        )
        if self._pending_conversations and not is_model_busy:
            self._task = self._bridge.spawn_task(self._generate_pending_titles())

    async def _generate_pending_titles(self) -> None:
        open_chats = self._chats.open_chats
        self._pending_conversations &= open_chats.keys()
        for live_chat in [open_chats[chat_id] for chat_id in self._pending_conversations]:
            if not live_chat.pending_turn and self._is_enabled():
                with suppress(HookbenchError):  # The default title remains.
                    await live_chat.generate_title()
                self._pending_conversations.remove(live_chat.id)
                self.title_generated.emit()
