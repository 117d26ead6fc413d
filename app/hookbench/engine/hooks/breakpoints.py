"""Breakpoints: liftable denies that the user sets and clears while a session runs."""

from collections.abc import Sequence
from dataclasses import dataclass

from agent_hooks import ALLOW, AgentContext, Verdict

from hookbench.engine.hooks.context import INCREMENTAL
from hookbench.engine.hooks.policy.binding import TEXT_POINTS
from hookbench.engine.hooks.policy.rules import Rule

BREAKPOINT_REASON = "breakpoint"
"""The `reason` of a breakpoint's verdict."""


@dataclass(slots=True)
class Breakpoints:
    """A session's breakpoint interceptor. Any thread may replace `rules` at any time."""

    rules: Sequence[Rule] = ()
    """A matching rule pauses the step. Its `action` is ignored."""
    stepping: bool = False
    """Whether to pause at the next step, at any point."""

    @property
    def buffers_output(self) -> bool:
        """Whether replies must be buffered, because the user may still edit or deny them."""
        return self.stepping or any(TEXT_POINTS.intersection(rule.at) for rule in self.rules)

    def intercept(self, context: AgentContext, /) -> Verdict:
        if context.get("response", {}).get("finish_reason") == INCREMENTAL:
            return ALLOW
        if self.stepping or any(rule.matches_context(context) for rule in self.rules):
            return Verdict.escalate(reason=BREAKPOINT_REASON, message="Paused at a breakpoint.")
        return ALLOW
