"""`hookbench.budget`: per-turn limits, and the usage meter that they are checked against."""

import json
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import ClassVar, Self, override

from agent_hooks import ALLOW, AgentContext, Verdict
from pydantic import PositiveFloat, PositiveInt

from hookbench.engine.hooks.context import get_host_metadata
from hookbench.engine.hooks.policy.binding import BindingConfig, Point
from hookbench.engine.messages import ToolCall
from hookbench.engine.utils.json_values import JsonObject
from hookbench.engine.utils.masking import Masker


class UsageMeter:
    """A turn's usage so far. Every context includes it, so any interceptor can read it."""

    def __init__(self) -> None:
        self.model_call_count = 0
        self.tool_call_count = 0
        self.token_count = 0
        self.repeat_count = 0
        self._start_time = time.monotonic()
        self._seen_calls: set[str] = set()
        self._counts_since_new_call: Counter[str] = Counter()

    def record_tool_request(self, call: ToolCall) -> None:
        """Update `repeat_count` for `call`.

        A call not seen before resets the counts, so rerunning tests after each edit is allowed.
        """
        key = json.dumps([call.name, call.args], sort_keys=True)
        if key not in self._seen_calls:
            self._seen_calls.add(key)
            self._counts_since_new_call.clear()
        self._counts_since_new_call[key] += 1
        self.repeat_count = self._counts_since_new_call[key]

    @contextmanager
    def pause_clock(self) -> Iterator[None]:
        """Exclude the enclosed time, such as an approval wait, from `elapsed_seconds`."""
        pause_time = time.monotonic()
        try:
            yield
        finally:
            self._start_time += time.monotonic() - pause_time

    def get_budget_usage(self) -> JsonObject:
        return {
            "tool_call_count": self.tool_call_count,
            "token_count": self.token_count,
            "elapsed_seconds": round(time.monotonic() - self._start_time, 3),
        }


class BudgetConfig(BindingConfig):
    kind: ClassVar[str] = "hookbench.budget"

    steps: PositiveInt | None = None
    tokens: PositiveInt | None = None
    seconds: PositiveFloat | None = None
    repeats: PositiveInt | None = None

    @override
    def create_interceptor(self, masker: Masker) -> Self:
        return self

    @override
    def get_required_points(self) -> set[Point]:
        return {"pre_model_call", "pre_tool_call"}

    def intercept(self, context: AgentContext, /) -> Verdict:
        if context["interception_point"] not in self.get_required_points():
            return ALLOW
        usage = context["budgets"] | get_host_metadata(context)
        model_call_count = usage["model_calls"]
        if context["interception_point"] == "pre_model_call":
            model_call_count += 1
        limits = (
            ("steps", model_call_count, "Exceeded the limit of {:,} model calls."),
            ("tokens", usage["token_count"], "Exceeded the limit of {:,} tokens."),
            ("seconds", usage["elapsed_seconds"], "Exceeded the limit of {:g} seconds."),
            ("repeats", usage["repeats"], "Exceeded the limit of {:,} identical tool calls."),
        )
        for name, amount, message in limits:
            if (limit := getattr(self, name)) is not None and amount > limit:
                return Verdict.deny(reason=f"budget:{name}", message=message.format(limit))
        return ALLOW
