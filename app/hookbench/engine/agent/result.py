"""What a turn returns to its caller."""

from collections.abc import Sequence
from dataclasses import dataclass

from hookbench.engine.events import Outcome
from hookbench.engine.hooks.guarded_call import CallResult
from hookbench.engine.hooks.turn import Turn
from hookbench.engine.messages import Message


@dataclass(frozen=True, slots=True)
class TurnResult:
    outcome: Outcome
    text: str = ""
    problem: str = ""
    """Why there is no answer. Empty if the turn completed or was cancelled."""
    messages: Sequence[Message] = ()
    """What the turn adds to the history. Empty if its input was denied."""
    calls: Sequence[CallResult] = ()
    hints: Sequence[str] = ()
    """How to allow each tool that was blocked for approval, and why an interceptor failed."""
    trace_id: str = ""
    """The id of the stored trace, if the agent has one."""


def build_turn_result(turn: Turn, text: str, trace_id: str) -> TurnResult:
    assert turn.outcome
    calls = turn.calls
    blocked_names = dict.fromkeys(result.call.name for result in calls if result.needs_approver)
    hints = [
        f"{name} needs approval, and the agent has no approver. Pass approver=, a function that "
        f"takes the request and returns True, or policy=Policy.load().allow_tools({name!r})."
        for name in blocked_names
    ]
    hints += dict.fromkeys(turn.hooks.interceptor_failures)
    return TurnResult(turn.outcome, text, turn.error_message, turn.messages, calls, hints, trace_id)
