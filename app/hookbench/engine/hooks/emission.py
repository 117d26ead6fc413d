"""The state of one emission that the contract's record does not hold."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Protocol

from agent_hooks import (
    ALLOW,
    AgentContext,
    ApprovalRequest,
    ApprovalResolution,
    InterceptionEmitter,
    InterceptionRecord,
    Interceptor,
    Verdict,
)

from hookbench.engine.errors import UsageError
from hookbench.engine.messages import ToolCall
from hookbench.engine.tools.base import Tool
from hookbench.engine.tools.environment import Authorization, CallEnvironment
from hookbench.engine.utils.json_values import Json, JsonObject

_current: ContextVar[Emission] = ContextVar("emission")


class ReplyCall(Protocol):
    """A tool call of the same reply as the one being checked."""

    @property
    def tool(self) -> Tool | None: ...

    @property
    def call(self) -> ToolCall: ...

    @property
    def reply_id(self) -> str: ...

    @property
    def has_verdict(self) -> bool: ...


@dataclass(slots=True)
class Emission:
    subject: str = ""
    action: str = ""
    tool: Tool | None = None
    parse_target: Callable[[Json], object] = lambda target: target
    """Raises `BlockedError` for a target that has an invalid shape."""
    resolve: Callable[[ApprovalRequest, Emission], Awaitable[ApprovalResolution]] | None = None
    breakpoints: Interceptor | None = None
    environment: CallEnvironment = field(default_factory=CallEnvironment)
    reply_calls: Sequence[ReplyCall] = ()
    """At `pre_tool_call`, all calls of the model's reply, in order."""
    authorization: Authorization = field(default_factory=Authorization)
    """The terms of the approval, if there was one."""
    denies: list[Verdict] = field(default_factory=list)
    """Every interceptor's deny. The SDK gives a resolver only the winning one."""
    failures: list[str] = field(default_factory=list)
    """Why interceptors failed. It may quote content, so it is for the caller only."""
    approval: JsonObject | None = None
    """Who resolved the approval request, and how."""
    usage_error: UsageError | None = None
    """A misuse of the approver interface. The SDK reduces a resolver's exception to a deny."""
    records: list[InterceptionRecord] = field(default_factory=list)
    """The emission's one record, which a cancelled emission also has."""
    _initial_cancel_count: int = 0

    async def emit(self, emitter: InterceptionEmitter, context: AgentContext) -> InterceptionRecord:
        self._initial_cancel_count = _get_cancel_count()
        token = _current.set(self)
        try:
            record = await emitter.emit_unchecked(context)
        finally:
            _current.reset(token)
            self.records = emitter.take_records()
        self.raise_if_cancelled()
        return record

    def raise_if_cancelled(self) -> None:
        """Raise a cancellation that was requested during the emission and not yet delivered."""
        if _get_cancel_count() > self._initial_cancel_count:
            raise asyncio.CancelledError


def _get_cancel_count() -> int:
    task = asyncio.current_task()
    return task.cancelling() if task else 0


@dataclass(frozen=True, slots=True)
class VerdictObserver:
    """Returns an interceptor's verdict unchanged. The emission learns of a deny or a failure."""

    name: str
    inner: Interceptor

    def intercept(self, context: AgentContext, /) -> Any:
        with self._record_exception():
            verdict = self.inner.intercept(context)
        if inspect.isawaitable(verdict):
            return self._await_verdict(verdict)
        return self._record_verdict(verdict)

    async def _await_verdict(self, pending_verdict: Awaitable[Any]) -> Any:
        with self._record_exception():
            verdict = await pending_verdict
        return self._record_verdict(verdict)

    def _record_verdict(self, raw: Any) -> Any:
        try:
            verdict = raw if isinstance(raw, Verdict) else Verdict.from_wire(raw)
        except ValueError, TypeError, KeyError, AttributeError:  # The SDK then denies the step.
            self._record_failure(f"must return ALLOW or a Verdict, got {raw!r:.200}")
        else:
            if not verdict.decision.permits:
                _current.get().denies.append(verdict)
        return raw

    @contextmanager
    def _record_exception(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._record_failure(f"raised {type(error).__name__}: {error}")
            raise

    def _record_failure(self, description: str) -> None:
        _current.get().failures.append(f"Interceptor {self.name!r} {description}")


class CurrentBreakpoints:
    """A policy's one breakpoint binding. It delegates to the current emission's breakpoints."""

    def intercept(self, context: AgentContext, /) -> Any:
        breakpoints = _current.get().breakpoints
        return breakpoints.intercept(context) if breakpoints else ALLOW


class CurrentResolver:
    """A policy's one resolver. It delegates to the resolver of the turn that is emitting."""

    def resolve(self, request: ApprovalRequest, /) -> Any:
        return self._delegate_request(request)  # The SDK awaits it, although its type is sync.

    async def _delegate_request(self, request: ApprovalRequest) -> ApprovalResolution:
        emission = _current.get()
        emission.raise_if_cancelled()
        assert emission.resolve
        try:
            return await emission.resolve(request, emission)
        except UsageError as error:
            emission.usage_error = error
            raise
