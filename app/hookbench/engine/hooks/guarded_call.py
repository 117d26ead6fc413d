"""One tool call, from its validation to the verdict on its result. The caller runs the tool."""

import time
from collections.abc import Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import NoReturn

from hookbench.engine.errors import ApprovalRequiredError, BlockedError, ToolError, UsageError
from hookbench.engine.events import CallStarted, NoteAdded
from hookbench.engine.hooks.context import to_context_value
from hookbench.engine.hooks.steps import StepLocation
from hookbench.engine.hooks.turn_hooks import TurnHooks
from hookbench.engine.messages import Message, Status, ToolCall
from hookbench.engine.tools.base import READ_ONLY_EFFECTS, Tool, ToolResult
from hookbench.engine.tools.environment import CallEnvironment
from hookbench.engine.utils.json_values import (
    Json,
    JsonObject,
    as_text,
    replace_surrogates,
)
from hookbench.engine.utils.markers import reject_marked_arguments

_STOPPED_BEFORE_RUN = "Stopped by the user."
_STOPPED_DURING_RUN = "Stopped by the user while the tool ran. It may have had its effect."
_STOPPED_AFTER_RUN = "Stopped by the user after the tool had run."
_ABORTED_BEFORE_RUN = "The turn ended before the tool ran."
_ABORTED_DURING_RUN = "The turn ended without this result. The tool may have had its effect."


@dataclass(slots=True)
class CallResult:
    """The state of a tool call. It is updated at each stage, so it is accurate after Stop too."""

    call: ToolCall
    value: Json = _STOPPED_BEFORE_RUN
    """What the model receives: the permitted result, or the reason that there is none."""
    status: Status = "cancelled"
    ran: bool = False
    is_valid: bool = True
    """False if the call named an unknown tool, or its arguments failed the schema."""
    needs_approver: bool = False
    """The call was blocked because it needs approval and there is no approver."""

    def to_message(self) -> Message:
        return Message("tool", as_text(self.value), call=self.call, status=self.status)


class GuardedCall:
    def __init__(
        self,
        hooks: TurnHooks,
        call: ToolCall,
        tool: Tool | None,
        parent_action: str = "",
        *,
        is_from_model: bool = True,
    ) -> None:
        """`tool` is None if `call` names no offered tool."""
        self.result = CallResult(call)
        self.tool = tool
        self.is_started = False
        self.has_verdict = False
        self.reply_id = ""
        """Unique to the reply that made the call. Servers may reuse call ids."""
        self.reply_calls: Sequence[GuardedCall] = ()
        """All calls of the same reply, so that an approver can see those that are queued."""
        self.environment = CallEnvironment()
        self._hooks = hooks
        self._location = StepLocation(call.name, call.id, parent_action)
        self._is_from_model = is_from_model
        self._start_time: float | None = None

    @property
    def call(self) -> ToolCall:
        return self.result.call

    @property
    def name(self) -> str:
        return self.result.call.name

    @property
    def args(self) -> JsonObject:
        """A copy of the permitted arguments, so that a tool cannot alter the recorded ones."""
        return deepcopy(self.result.call.args)

    @property
    def is_running(self) -> bool:
        """Whether the call is authorized, and its result has not been checked yet."""
        return self._start_time is not None

    async def authorize(self) -> Tool:
        """Return the tool to run with `args`.

        Raise `ToolError` for an invalid call, and `BlockedError` for a denied one.
        """
        self.is_started = True
        try:
            tool, call = await self._validate_call(), self.call
            if self._is_from_model:
                if not self._location.parent_action:
                    await self._hooks.session.sink(CallStarted(call))
                self._hooks.meter.record_tool_request(call)
            args, self.environment = await self._hooks.check_tool_call(
                self._location, tool, call, self.reply_calls
            )
        except BlockedError as error:
            self._raise_blocked(error)
        finally:
            self.has_verdict = True
        self.result.call = replace(call, args=args)
        self._start_time = time.monotonic()
        try:
            _validate_arguments(tool, args)  # A verdict may have changed them.
        except ToolError as error:
            failure = await self.check_result(ToolResult(str(error), is_error=True))
            raise ToolError(as_text(failure.value)) from error
        self._hooks.raise_if_stopped()
        self.result.ran = True
        return tool

    async def check_result(self, result: ToolResult) -> ToolResult:
        """Return `result` with its permitted value, or raise `BlockedError`."""
        result = replace(result, value=to_context_value(result.value))
        if self.result.ran and self.is_running:
            self.result.value = _STOPPED_AFTER_RUN
        try:
            self.result.value = await self._emit_result(result)
        except BlockedError as error:
            self._raise_blocked(error)
        self.result.status = "error" if result.is_error else "ok"
        return replace(result, value=self.result.value)

    async def record_cancellation(self) -> None:
        """Emit the `post_tool_call` step of an authorized call that will have no result."""
        if self.result.ran:
            self.result.value = _STOPPED_DURING_RUN
        await self._emit_closing_step()

    async def abort(self) -> None:
        """Close the call because its turn ended for another reason than Stop."""
        if self.result.status == "cancelled":
            self.result.value = _ABORTED_DURING_RUN if self.result.ran else _ABORTED_BEFORE_RUN
        if self.is_running:
            await self._emit_closing_step()

    async def _emit_closing_step(self) -> None:
        self._hooks.disable_approver()
        with suppress(BlockedError):
            await self._emit_result(ToolResult(self.result.value, is_error=True))

    async def _validate_call(self) -> Tool:
        """An invalid call reaches no hook, so the user is never asked to approve one."""
        call = self.result.call
        try:
            if self.tool is None:
                raise ToolError(f"There is no tool named {call.name}.")
            if call.parse_error:
                raise ToolError(call.parse_error)
            _validate_arguments(self.tool, call.args)
        except ToolError as error:
            self.result.value = replace_surrogates(str(error))
            self.result.status, self.result.is_valid = "error", False
            note = NoteAdded(f"A call to {call.name} was not valid, and did not run.")
            await self._hooks.session.sink(note)
            raise
        return self.tool

    async def _emit_result(self, result: ToolResult) -> Json:
        if self.tool is None or self._start_time is None:
            raise UsageError(
                f"Call {self.result.call.id!r} to {self.name} is not waiting for a result: it was "
                "not authorized, or its result was already checked."
            )
        seconds, self._start_time = time.monotonic() - self._start_time, None
        if trial := self.environment.authorization.trial:
            trial.discard()
        call = self.result.call
        return await self._hooks.check_tool_result(self._location, self.tool, call, result, seconds)

    def _raise_blocked(self, error: BlockedError) -> NoReturn:
        self.result.value, self.result.status = str(error), "blocked"
        self.result.needs_approver = isinstance(error, ApprovalRequiredError)
        raise error


def _validate_arguments(tool: Tool, args: JsonObject) -> None:
    tool.validate_arguments(args)
    # A file tool checks for itself, since a marker may already be in the file that it edits.
    is_file_tool = tool.source == "builtin" and tool.effect == "write"
    if tool.effect not in READ_ONLY_EFFECTS and not is_file_tool:
        reject_marked_arguments(tool.name, args)
