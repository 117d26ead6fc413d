"""Decisions on queued calls, which the user makes before the calls are requested."""

import re
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import replace

from hookbench.engine.hooks.approvals import Approval, Approved, Denied

type DecidedCall = tuple[Approval, Approved | Denied]
"""A request as it was shown, and the decision on it."""

_HUNK_RANGES = re.compile(r"\n@@ -[\d,]+ \+[\d,]+ @@")
_CALL_CHANGED = "This call changed after you decided it in the queue. Review it again."


class AdvanceDecisions:
    """Each decision answers one request: that of its own call, in its own reply, unchanged."""

    def __init__(self) -> None:
        self._decided_calls: list[DecidedCall] = []

    def set_decisions(self, decided_calls: Iterable[DecidedCall]) -> None:
        """Replace all decisions."""
        self._decided_calls = list(decided_calls)

    def find_decision(self, approval: Approval) -> Approved | Denied | None:
        """Return the decision that would answer `approval`, without consuming it."""
        for displayed, decision in self._decided_calls:
            if _is_same_call(displayed, approval) and _has_same_content(displayed, approval):
                return decision
        return None

    def has_denial(self, approval: Approval) -> bool:
        """Return whether a call in the reply of `approval` is denied in advance.

        If so, offer no grant: it could allow that call without a request.
        """
        return any(
            displayed.reply_id == approval.reply_id and isinstance(decision, Denied)
            for displayed, decision in self._decided_calls
        )

    async def resolve_request(
        self, approval: Approval, ask_user: Callable[[Approval], Awaitable[Approved | Denied]]
    ) -> Approved | Denied:
        """Consume and return the decision for `approval`, or else call `ask_user`."""
        decision = self.find_decision(approval)
        others = [call for call in self._decided_calls if not _is_same_call(call[0], approval)]
        was_decided = len(others) < len(self._decided_calls)
        self._decided_calls = others
        if decision:
            return decision
        if was_decided and not approval.error_message:
            approval = replace(approval, error_message=_CALL_CHANGED)
        if self.has_denial(approval):
            approval = replace(approval, suggested_conditions=())
        return await ask_user(approval)


def _is_same_call(displayed: Approval, requested: Approval) -> bool:
    return bool(displayed.reply_id) and all(
        getattr(displayed, name) == getattr(requested, name)
        for name in ("reply_id", "action_id", "point")
    )


def _has_same_content(displayed: Approval, requested: Approval) -> bool:
    old, new = displayed.preview, requested.preview
    return (
        not (displayed.error_message or requested.error_message)
        and (displayed.subject, displayed.source) == (requested.subject, requested.source)
        and (displayed.target, displayed.warning) == (requested.target, requested.warning)
        and list(displayed.deny_reasons) == list(requested.deny_reasons)
        and list(old.warnings) == list(new.warnings)
        and (dict(old.details), dict(old.options)) == (dict(new.details), dict(new.options))
        and (
            (old.diff, old.precondition) == (new.diff, new.precondition)
            or _has_same_hunks(old.diff, new.diff)
        )
    )


def _has_same_hunks(old_diff: str, new_diff: str) -> bool:
    """Ignore line numbers, which an earlier edit of the same file shifts."""
    old_parts = _HUNK_RANGES.split(old_diff)
    return len(old_parts) > 1 and old_parts == _HUNK_RANGES.split(new_diff)
