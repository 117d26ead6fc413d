"""Paged loading of a stored conversation, followed by its live events."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from hookbench.ui.engine_client.bridge import EngineBridge
from hookbench.ui.engine_client.live_chat import ChatEvent, LiveChat


@dataclass(eq=False)
class ConversationFeed[Page]:
    """Delivers a conversation's last page, then its events, and earlier pages on request.

    Events that arrive while the first page loads are buffered and delivered after it. They may
    repeat the end of that page, so `on_events` must skip duplicates.
    """

    bridge: EngineBridge
    read_page: Callable[[str, Page | None], Awaitable[Page | None]]
    """Takes a conversation id and a page, and returns the previous page or `None` at the start.

    Given `None` as the page, it returns the last page.
    """
    on_reset: Callable[[Page | None], None]
    on_earlier_page: Callable[[Page], None]
    on_events: Callable[[list[ChatEvent]], None]
    live_chat: LiveChat | None = None
    _oldest_page: Page | None = None
    _buffered_events: list[ChatEvent] | None = None
    _load_task: asyncio.Task[None] | None = None

    @property
    def is_loading(self) -> bool:
        """Whether events are buffered because the first page has not loaded yet."""
        return self.live_chat is not None and self._buffered_events is not None

    def follow_chat(self, live_chat: LiveChat | None) -> None:
        if self.live_chat:
            self.live_chat.events_received.disconnect(self.forward_events)
        if self._load_task:
            self._load_task.cancel()
        self.live_chat = live_chat
        self._oldest_page = None
        self._buffered_events = []
        if live_chat:
            live_chat.events_received.connect(self.forward_events)
            self._load_task = self.bridge.spawn_task(self._load_page(live_chat.id))
        else:
            self.on_reset(None)

    def load_earlier_page(self) -> None:
        if self.live_chat and self._oldest_page and self._load_task and self._load_task.done():
            self._load_task = self.bridge.spawn_task(self._load_page(self.live_chat.id))

    async def load_until(self, predicate: Callable[[], object]) -> None:
        """Load earlier pages until `predicate` returns a true value or no pages remain."""
        live_chat = self.live_chat
        while self._load_task and self.live_chat is live_chat:
            await asyncio.wait([self._load_task])
            if predicate() or not self._oldest_page:
                return
            self.load_earlier_page()

    async def _load_page(self, conversation_id: str) -> None:
        page = await self.read_page(conversation_id, self._oldest_page)
        self._oldest_page = page
        if self._buffered_events is not None:
            buffered_events, self._buffered_events = self._buffered_events, None
            self.on_reset(page)
            self.on_events(buffered_events)
        elif page:
            self.on_earlier_page(page)

    def forward_events(self, batch: list[ChatEvent]) -> None:
        if self._buffered_events is None:
            self.on_events(batch)
        else:
            self._buffered_events += batch
