"""Converts the arguments of `Agent` and `PolicyEnforcer` from the forms that callers write."""

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from os import PathLike

from hookbench.engine.errors import UsageError
from hookbench.engine.events import Event, Sink, discard_event
from hookbench.engine.hooks.approvals import Approval, Approved, Approver, Denied
from hookbench.engine.hooks.desk import Authority
from hookbench.engine.hooks.policy import Policy
from hookbench.engine.utils.masking import Masker
from hookbench.engine.utils.threads import run_in_daemon_thread

type PolicyArgument = Policy | str | PathLike[str] | None
type SinkArgument = Callable[[Event], Awaitable[None] | None] | None
type _Answer = Approved | Denied | bool
type _ApproverFunction = Callable[[Approval], _Answer | Awaitable[_Answer]]
type ApproverArgument = Approver | _ApproverFunction | None


def resolve_policy(policy: PolicyArgument, masker: Masker | None = None) -> Policy:
    if isinstance(policy, Policy):
        return policy
    if not isinstance(policy, str | PathLike | None):
        raise UsageError(f"policy must be a Policy, a preset name or a path, got {policy!r}.")
    return Policy.load("default" if policy is None else policy, masker)


def resolve_sink(sink: SinkArgument) -> Sink:
    if sink is None:
        return discard_event
    if not callable(sink):
        raise UsageError(f"sink must be a function that takes an event, got {sink!r}.")
    if inspect.iscoroutinefunction(sink):
        return sink

    async def call_sink(event: Event) -> None:
        if inspect.isawaitable(result := sink(event)):
            await result

    return call_sink


def resolve_authority(approver: ApproverArgument, authority: Authority | None) -> Authority:
    if not isinstance(authority, Authority | None):
        raise UsageError(f"authority must be an Authority, got {authority!r}. Use approver=.")
    authority = authority or Authority()
    if approver is None:
        return authority
    function = getattr(approver, "decide", approver)
    if not callable(function):
        raise UsageError(
            f"approver must be a function, or an object with decide(approval), got {approver!r}."
        )
    return replace(authority, approver=_FunctionApprover(function))


@dataclass(frozen=True, slots=True)
class _FunctionApprover:
    function: _ApproverFunction

    async def decide(self, approval: Approval) -> Approved | Denied:
        answer: object
        try:
            if inspect.iscoroutinefunction(self.function):
                answer = self.function(approval)
            else:  # It may block, for example on `input()`.
                answer = await run_in_daemon_thread(lambda: self.function(approval))
            if inspect.isawaitable(answer):
                answer = await answer
        except Exception as error:
            raise UsageError(f"approver raised {type(error).__name__}: {error}") from error
        if isinstance(answer, bool):
            return Approved() if answer else Denied()
        if not isinstance(answer, Approved | Denied):
            raise UsageError(f"approver must return a bool, Approved or Denied, got {answer!r}.")
        return answer
