"""One turn under a policy. It checks and records steps, and its caller decides their order."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Reversible, Sequence
from functools import partial
from typing import Any, Self

from hookbench.engine.errors import (
    BlockedError,
    HookbenchError,
    JournalError,
    ModelError,
    UsageError,
)
from hookbench.engine.events import Outcome, TurnEnded, TurnStarted
from hookbench.engine.hooks.context import parse_input, serialize_input
from hookbench.engine.hooks.guarded_call import CallResult, GuardedCall
from hookbench.engine.hooks.model_call import ModelCall
from hookbench.engine.hooks.segments import Segmenter
from hookbench.engine.hooks.session import HookSession
from hookbench.engine.hooks.transcript import Transcript, TurnTranscript
from hookbench.engine.hooks.turn_hooks import TurnHooks
from hookbench.engine.messages import Message, Reply, ToolCall, iter_model_messages
from hookbench.engine.models.base import Abilities, Model
from hookbench.engine.tools.base import Tool, ToolResult, to_tool_result
from hookbench.engine.utils.json_values import Json, JsonObject, is_value_too_deep, to_json_safe

MAX_MODEL_CALLS = 1000
"""The limit for one turn, whatever the policy's budget."""


class Turn:
    """Created by `PolicyEnforcer.create_turn`. End it with `async with`, or by calling `end`.

    A step that the policy denies raises `BlockedError`.
    """

    def __init__(
        self,
        session: HookSession,
        start_session: Callable[[TurnHooks], Awaitable[None]],
        tools: Sequence[Tool],
        history: Reversible[Message],
        labels: Iterable[str],
        segmenter: Segmenter,
    ) -> None:
        last_message = next(reversed(history), None)
        self.hooks = TurnHooks(session, [*(last_message.labels if last_message else ()), *labels])
        self.transcript = TurnTranscript(self.hooks, last_message.id if last_message else "")
        self.history = history
        self.outcome: Outcome | None = None
        self.error_message = ""
        self._start_session = start_session
        self._tools = tools
        self._segmenter = segmenter
        self._guarded_calls: list[GuardedCall] = []
        self._abilities: dict[int, Abilities] = {}
        self._last_model_call: ModelCall | None = None
        self._is_started = False
        self._task: asyncio.Task[Any] | None = None
        self._has_cancelled_task = False
        self._cancel_count = 0
        """The pending cancellations of `_task` when it entered the turn."""

    @property
    def messages(self) -> list[Message]:
        """The messages that this turn adds to the history."""
        return self.transcript.messages

    @property
    def calls(self) -> list[CallResult]:
        return [call.result for call in self._guarded_calls]

    async def __aenter__(self) -> Self:
        self._task = asyncio.current_task()
        self._cancel_count = self._task.cancelling() if self._task else 0
        return self

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> bool:
        """End the turn. Like `asyncio.timeout`, absorb only the cancellation from `stop`."""
        task, self._task = self._task, None
        if task and self._has_cancelled_task:
            task.uncancel()
        is_caller_cancelled = bool(task and task.cancelling() > self._cancel_count)
        await self.end(*_classify_error(error))
        return isinstance(error, asyncio.CancelledError) and not is_caller_cancelled

    def stop(self) -> None:
        """Start no further action, and interrupt the `async with` block of this turn."""
        if self.hooks.is_stopped or self.outcome:
            return
        self.hooks.is_stopped = True
        if self._task:
            self._has_cancelled_task = self._task.cancel()

    async def start(self, model_name: str = "", provider: str = "") -> None:
        """Start the session if necessary, then the turn. The first step does this implicitly."""
        if self.outcome:
            raise UsageError(f"This turn has ended with the outcome {self.outcome!r}.")
        self.hooks.raise_if_stopped()
        await self._start_session(self.hooks)
        if not self._is_started:
            self._is_started = True
            await self.hooks.session.sink(TurnStarted(model_name, provider))

    async def check_input(self, message: str | Message) -> Message:
        """Check the user's message at `input`, and add it to `messages` as permitted."""
        if isinstance(message, str):
            message = Message("user", message)
        elif not isinstance(message, Message):
            raise UsageError(f"message must be a str or a Message, got {message!r}.")
        await self.start()
        parse_message = partial(parse_input, original=message)
        await self.transcript.add_message(
            await self.hooks.check_input(serialize_input(message), parse_message)
        )
        return self.messages[-1]

    async def check_invocation(self, function_name: str, arguments: JsonObject) -> JsonObject:
        """Check the call of a prompt function at `input`, and return the permitted arguments."""
        await self.start()
        content = {"function": function_name, "arguments": arguments}
        return await self.hooks.check_input(content, lambda permitted: {**permitted["arguments"]})

    async def prepare_model(self, model: Model) -> Abilities:
        """Make `model` ready, once per turn."""
        if id(model) not in self._abilities:
            self._abilities[id(model)] = await model.prepare(self.hooks.session.sink)
        return self._abilities[id(model)]

    async def call_model(
        self,
        model: Model,
        messages: Sequence[Message] | None = None,
        tools: Sequence[Tool] | None = None,
        settings: JsonObject | None = None,
        *,
        transcript: Transcript | None = None,
    ) -> Reply:
        """Make one request, between its two hooks. The reply's tool calls are returned, not run.

        `messages` defaults to the history and this turn so far, and `tools` to the enforcer's.
        `transcript` is that of a nested prompt.
        """
        if isinstance(model, str):
            raise UsageError(f"model must be an object, got {model!r}. Open it with open_model().")
        await self.start(model.name)
        if self.hooks.meter.model_call_count >= MAX_MODEL_CALLS:
            raise ModelError(f"The turn was stopped after {MAX_MODEL_CALLS} model calls.")
        transcript = transcript or self.transcript
        await self._close_pending_calls(transcript)
        if messages is None:
            all_messages = [*reversed([*reversed(self.history)]), *self.messages]
            messages = list(iter_model_messages(all_messages))
        tools = self._tools if tools is None else tools
        context_window = (await self.prepare_model(model)).window
        model_call = ModelCall(self.hooks, transcript, model.name, self._segmenter)
        reply = await model_call.request_reply(
            model, messages, tools, settings or {}, context_window
        )
        if transcript is self.transcript:
            self._last_model_call = None if reply.calls else model_call
        calls = [self.guard_call(call, tools, transcript.parent_action) for call in reply.calls]
        for call in calls:
            call.reply_id, call.reply_calls = model_call.reply_id, calls
        transcript.pending_calls += calls
        return reply

    def guard_call(
        self,
        call: ToolCall,
        tools: Sequence[Tool],
        parent_action: str = "",
        *,
        is_from_model: bool = True,
    ) -> GuardedCall:
        """Add `call` to `calls`, without checking it yet."""
        tool = next((tool for tool in tools if tool.name == call.name), None)
        guarded = GuardedCall(self.hooks, call, tool, parent_action, is_from_model=is_from_model)
        self._guarded_calls.append(guarded)
        return guarded

    async def authorize_tool_call(self, call: ToolCall) -> GuardedCall:
        """Check `call` at `pre_tool_call`. Run the tool with the returned `args`, never `call`'s.

        Raise `ToolError` if the tool is unknown or the arguments fail its schema.
        """
        if not isinstance(call, ToolCall):
            raise UsageError(f"call must be a ToolCall(id, name, args), got {call!r}.")
        if not is_value_too_deep(call.args) and to_json_safe(call.args) != call.args:
            raise UsageError(f"call.args must hold only JSON values, got {call.args!r:.200}.")
        await self.start()
        pending = (each for each in self.transcript.pending_calls if not each.is_started)
        guarded = next((each for each in pending if each.result.call == call), None)
        guarded = guarded or self.guard_call(call, self._tools)
        await guarded.authorize()
        return guarded

    async def check_tool_result(self, call: GuardedCall, result: ToolResult | Json) -> ToolResult:
        """Check an authorized call's result at `post_tool_call`, and return it as permitted."""
        if not isinstance(call, GuardedCall):
            raise UsageError(f"call must be the value of authorize_tool_call(), got {call!r}.")
        return await call.check_result(to_tool_result(result))

    async def check_output(self, answer: str | Reply) -> Reply:
        """Check the turn's answer at `output`, and add it to `messages` as permitted."""
        await self.start()
        await self._close_pending_calls(self.transcript)
        model_call, self._last_model_call = self._last_model_call, None
        model_call = model_call or ModelCall(self.hooks, self.transcript, "", self._segmenter)
        reply = await model_call.check_output(Reply(answer) if isinstance(answer, str) else answer)
        if reply.finish_reason == "length":
            notice = Message("notice", "The reply stopped at its limit of tokens.")
            await self.transcript.add_message(notice)
        return reply

    async def end(self, outcome: Outcome = "completed", error_message: str = "") -> None:
        """Close any open call and record the outcome. Later calls have no effect."""
        if self.outcome:
            return
        self.outcome, self.error_message = outcome, error_message
        try:
            for call in self._guarded_calls:
                if outcome != "cancelled":
                    await call.abort()
                elif call.is_running:
                    await call.record_cancellation()
            await self.transcript.add_tool_messages()
            if outcome != "completed" and self.messages:
                notice = Message("notice", error_message or "Stopped.", status=outcome)
                await self.transcript.add_message(notice)
            await self.hooks.session.sink(TurnEnded(outcome, error_message))
        except JournalError as error:
            self.outcome, self.error_message = "error", str(error)

    async def _close_pending_calls(self, transcript: Transcript) -> None:
        """Add the tool messages of the last reply, since no request may lack one."""
        for call in transcript.pending_calls:
            if call.is_running or not call.is_started:
                method = "check_tool_result" if call.is_running else "authorize_tool_call"
                raise UsageError(
                    f"Call {call.result.call.id!r} to {call.name} has no result. "
                    f"Pass it to {method}() first."
                )
        await transcript.add_tool_messages()


def _classify_error(error: BaseException | None) -> tuple[Outcome, str]:
    match error:
        case None:
            return "completed", ""
        case BlockedError():
            return "blocked", str(error)
        case HookbenchError():
            return "error", str(error)
        case Exception():
            return "error", f"Internal error: {error!r}"
    return "cancelled", ""
