"""The messages that a turn, or a prompt nested in it, has produced so far."""

from collections import deque
from dataclasses import replace
from typing import override

from hookbench.engine.events import MessageAdded
from hookbench.engine.hooks.guarded_call import GuardedCall
from hookbench.engine.hooks.turn_hooks import TurnHooks
from hookbench.engine.messages import Message, generate_id


class Transcript:
    """The messages of a nested prompt. The trace stores them with each request, without ids."""

    def __init__(self, parent_action: str = "") -> None:
        self.parent_action = parent_action
        """The id of the tool call that the prompt runs in."""
        self.messages: list[Message] = []
        self.pending_calls: deque[GuardedCall] = deque()
        """The last reply's calls that have no tool message yet, in the model's order."""

    async def add_message(self, message: Message) -> None:
        self.messages.append(replace(message, id=""))

    async def add_tool_messages(self, count: int | None = None) -> None:
        """Add the tool message of the first `count` pending calls, or of all."""
        for _ in range(len(self.pending_calls) if count is None else count):
            await self.add_message(self.pending_calls.popleft().result.to_message())


class TurnTranscript(Transcript):
    """The messages that join the conversation: each has an id, a parent and the turn's labels."""

    def __init__(self, hooks: TurnHooks, parent_id: str) -> None:
        super().__init__()
        self._hooks = hooks
        self._parent_id = parent_id

    @override
    async def add_message(self, message: Message) -> None:
        parent_id = self.messages[-1].id if self.messages else self._parent_id
        message_id = message.id or generate_id()
        message = replace(message, id=message_id, parent=parent_id, labels=self._hooks.labels)
        # A cancellation may interrupt the sink after it has stored the message.
        self.messages.append(message)
        try:
            await self._hooks.session.sink(MessageAdded(message))
        except Exception:
            self.messages.pop()
            raise
