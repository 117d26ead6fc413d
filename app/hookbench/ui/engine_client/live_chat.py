"""The UI-side proxies of open chats. Any number of them may be running a turn."""

import asyncio
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from PySide6.QtCore import QObject, Signal

from hookbench.engine import events
from hookbench.engine.agent.result import TurnResult
from hookbench.engine.chat import Chat
from hookbench.engine.hooks.approvals import Approval, Approved, Denied
from hookbench.engine.hooks.approvals.advance_decisions import AdvanceDecisions
from hookbench.engine.hooks.breakpoints import Breakpoints
from hookbench.engine.hooks.policy.rules import Rule
from hookbench.engine.invocation import TurnInput
from hookbench.engine.journal.entries import Entry
from hookbench.engine.messages import Message, ToolCall
from hookbench.engine.settings import ChatSetup
from hookbench.engine.tools.environment import TrialRun
from hookbench.ui.engine_client.bridge import EngineBridge

type ChatEvent = tuple[events.Event, Entry | None]
"""An event, with its journal entry if it has one."""

_BATCH_SECONDS = 0.03


@dataclass(slots=True)
class PendingTurn:
    """The visible state of a running turn that is not in the journal yet."""

    request: Message | None = None
    """The user's message, if it is appended to the current branch."""
    reply_id: str = ""
    text: str = ""
    reasoning: str = ""
    calls: dict[str, ToolCall] = field(default_factory=dict)
    pending_approvals: dict[str, events.ApprovalPending] = field(default_factory=dict)
    progress: events.Progress | None = None

    def apply_event(self, event: events.Event) -> None:
        self.progress = event if isinstance(event, events.Progress) else None
        match event:
            case events.TextReleased(reply_id, text, reasoning):
                if reply_id != self.reply_id:
                    self._reset_reply(reply_id)
                self.text += text
                self.reasoning += reasoning
            case events.CallStarted(call):
                self.calls[call.id] = call
            case events.ApprovalPending(action=action):
                self.pending_approvals[action] = event
            case events.StepRecorded(action=action):
                self.pending_approvals.pop(action, None)
            case events.MessageAdded(message):
                self.request = None
                self._reset_reply("")
                if message.call:
                    self.calls.pop(message.call.id, None)

    def _reset_reply(self, reply_id: str) -> None:
        self.reply_id = reply_id
        self.text = ""
        self.reasoning = ""


@dataclass(frozen=True, slots=True)
class PendingApproval:
    approval: Approval
    decision: asyncio.Future[Approved | Denied]


class LiveChat(QObject):
    """Controls a `Chat` on the engine thread, and relays its events and approval requests."""

    events_received = Signal(object)
    """Emitted with a list of `ChatEvent`. The list is empty when a turn starts or ends."""
    changed = Signal()
    """Emitted when `pending_turn` or `pending_approval` is set or cleared."""

    def __init__(self, bridge: EngineBridge, conversation_id: str, rules: Sequence[Rule]) -> None:
        super().__init__()
        self.id = conversation_id
        self.breakpoints = Breakpoints(rules)
        self.pending_turn: PendingTurn | None = None
        self.pending_approval: PendingApproval | None = None
        self.advance_decisions = AdvanceDecisions()
        self.sent_requests: deque[events.RequestSent] = deque(maxlen=10)
        self._bridge = bridge
        self._event_queue: deque[ChatEvent] = deque()
        self._is_flush_scheduled = False
        self._idle = asyncio.Event()
        self._idle.set()
        self._chat: Chat

    async def open_chat(self) -> None:
        self._chat = await self._bridge.run_in_engine(
            lambda workbench: Chat(workbench, self.id, self, self._enqueue_event, self.breakpoints)
        )

    async def run_turn(
        self, request: TurnInput, after: str | None = None, *, setup: ChatSetup | None = None
    ) -> TurnResult:
        """Run a turn. The parameters are those of `Chat.send`."""
        appended_message = request if isinstance(request, Message) and after is None else None
        self._set_pending_turn(PendingTurn(appended_message))
        self._idle.clear()
        try:
            return await self._bridge.run_in_engine(
                lambda _: self._chat.send(request, after, setup=setup)
            )
        finally:
            self.advance_decisions.set_decisions([])
            self._flush_events()
            self._set_pending_turn(None)
            self._idle.set()

    async def load_setup(self) -> ChatSetup:
        return await self._bridge.run_in_engine(lambda _: self._chat.setup)

    async def save_setup(self, setup: ChatSetup) -> None:
        """Store `setup`, which applies from the next turn."""

        def store_setup(_: object) -> None:
            self._chat.setup = setup

        await self._bridge.run_in_engine(store_setup)

    async def generate_title(self) -> None:
        await self._bridge.run_in_engine(lambda _: self._chat.generate_title())

    def stop_turn(self) -> None:
        self.advance_decisions.set_decisions([])
        self._bridge.spawn_task(self._bridge.run_in_engine(lambda _: self._chat.stop()))

    async def aclose(self) -> None:
        self.stop_turn()
        await self._idle.wait()
        await self._bridge.run_in_engine(lambda _: self._chat.aclose())
        self._flush_events()  # Deliver the last events while the views still exist.

    async def decide(self, approval: Approval) -> Approved | Denied:
        """Implement `Approver`. This is called on the engine thread."""
        return await self._bridge.run_in_ui(
            self.advance_decisions.resolve_request(approval, self._request_approval)
        )

    async def load_queued(self, approval: Approval) -> Sequence[Approval]:
        """Return the requests that follow `approval` in its reply."""
        load_queued = approval.load_queued
        return await self._bridge.run_in_engine(lambda _: load_queued()) if load_queued else ()

    async def run_trial(self, approval: Approval) -> TrialRun:
        """Run the preview of `approval`. The engine owns the result, and discards it."""
        run_trial = approval.preview.run_trial
        assert run_trial
        return await self._bridge.run_in_engine(lambda _: run_trial())

    async def _request_approval(self, approval: Approval) -> Approved | Denied:
        self._flush_events()
        pending_approval = PendingApproval(approval, self._bridge.ui_loop.create_future())
        self.pending_approval = pending_approval
        self.changed.emit()
        try:
            return await pending_approval.decision
        finally:
            if self.pending_approval is pending_approval:
                self.pending_approval = None
                self.changed.emit()

    def _enqueue_event(self, event: events.Event, entry: Entry | None) -> None:
        """Queue `event` for the next batch. This is called on the engine thread."""
        self._event_queue.append((event, entry))
        if not self._is_flush_scheduled:
            self._is_flush_scheduled = True
            loop = self._bridge.ui_loop
            loop.call_soon_threadsafe(loop.call_later, _BATCH_SECONDS, self._flush_events)

    def _flush_events(self) -> None:
        self._is_flush_scheduled = False
        if batch := [self._event_queue.popleft() for _ in range(len(self._event_queue))]:
            for event, _ in batch:
                if isinstance(event, events.RequestSent):
                    self.sent_requests.append(event)
                elif self.pending_turn:
                    self.pending_turn.apply_event(event)
            self.events_received.emit(batch)

    def _set_pending_turn(self, pending_turn: PendingTurn | None) -> None:
        self.pending_turn = pending_turn
        self.events_received.emit([])
        self.changed.emit()


class LiveChatRegistry(QObject):
    changed = Signal(object)
    """Emitted with the `LiveChat` that changed."""

    def __init__(self, bridge: EngineBridge) -> None:
        super().__init__()
        self.open_chats: dict[str, LiveChat] = {}
        self._bridge = bridge
        self._open_lock = asyncio.Lock()
        self.breakpoints: Sequence[Rule] = ()

    def set_breakpoints(self, rules: Sequence[Rule]) -> None:
        """Apply `rules` to every chat until the window closes."""
        self.breakpoints = rules
        for live_chat in self.open_chats.values():
            live_chat.breakpoints.rules = rules

    async def open_chat(self, conversation_id: str) -> LiveChat:
        async with self._open_lock:
            if conversation_id not in self.open_chats:
                live_chat = LiveChat(self._bridge, conversation_id, self.breakpoints)
                await live_chat.open_chat()
                live_chat.changed.connect(lambda: self.changed.emit(live_chat))
                self.open_chats[conversation_id] = live_chat
        return self.open_chats[conversation_id]

    async def create_chat(self, setup: ChatSetup, prompt: Path | None = None) -> LiveChat:
        conversation_id = await self._bridge.run_in_engine(
            lambda workbench: Chat.create(workbench, setup, prompt)
        )
        return await self.open_chat(conversation_id)

    async def close_chat(self, conversation_id: str) -> None:
        if live_chat := self.open_chats.pop(conversation_id, None):
            await live_chat.aclose()

    async def delete_chat(self, conversation_id: str) -> None:
        await self.close_chat(conversation_id)
        await self._bridge.run_in_engine(
            lambda workbench: workbench.journal.delete_conversations(conversation_id)
        )

    async def aclose(self) -> None:
        await asyncio.gather(*(live_chat.aclose() for live_chat in self.open_chats.values()))
