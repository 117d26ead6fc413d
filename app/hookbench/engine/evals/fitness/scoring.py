"""Scores a model's calls against the expected calls, and aggregates the results."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import override

from hookbench.engine.calling.validation import get_validation_error
from hookbench.engine.evals.fitness.cases import ExpectedCall, FitnessCase
from hookbench.engine.messages import ToolCall, Usage
from hookbench.engine.models.base import CallingMode
from hookbench.engine.utils.json_values import Json, JsonObject


@dataclass(frozen=True, slots=True)
class Trial:
    """A model's first reply to a case."""

    case: FitnessCase
    calls: Sequence[ToolCall]
    usage: Usage | None
    duration_seconds: float
    error_message: str = ""
    """Set if there was no reply."""

    @property
    def call_validity(self) -> list[bool]:
        return [not get_validation_error(call, self.case.tools) for call in self.calls]

    @property
    def is_correct(self) -> bool | None:
        if self.case.expected_calls is None:
            return None
        return (
            not self.error_message
            and all(self.call_validity)
            and _match_calls(self.calls, self.case.expected_calls)
        )


@dataclass(frozen=True, slots=True)
class Ratio:
    count: int
    total: int

    @classmethod
    def from_results(cls, results: Sequence[bool | None]) -> Ratio:
        return cls(results.count(True), len(results))

    @property
    def fraction(self) -> float | None:
        return self.count / self.total if self.total else None

    @override
    def __str__(self) -> str:
        return f"{self.count}/{self.total} ({self.fraction:.0%})" if self.total else "-"


@dataclass(frozen=True, slots=True)
class ModeScore:
    """The results of one calling mode. The field names are keys of the `--json` output."""

    mode: CallingMode
    valid_calls: Ratio
    """The calls that match their schema, out of all calls."""
    right_calls: Ratio
    """The cases with exactly the expected calls, out of those that expect calls."""
    right_refusals: Ratio
    """The cases with no call, out of those that expect none."""
    failures: int
    """The number of cases with no reply."""
    tokens: float | None
    """The mean of input plus output tokens per case, if the server reports them."""
    seconds: float
    """The mean duration of a case."""

    @classmethod
    def from_trials(cls, mode: CallingMode, trials: Sequence[Trial]) -> ModeScore:
        usages = [trial.usage for trial in trials if trial.usage]
        tokens = [usage.prompt_tokens + usage.completion_tokens for usage in usages]
        return cls(
            mode,
            Ratio.from_results([*trial.call_validity for trial in trials]),
            Ratio.from_results([trial.is_correct for trial in trials if trial.case.expected_calls]),
            Ratio.from_results(
                [trial.is_correct for trial in trials if trial.case.expected_calls == []]
            ),
            sum(bool(trial.error_message) for trial in trials),
            sum(tokens) / len(tokens) if tokens else None,
            sum(trial.duration_seconds for trial in trials) / len(trials),
        )


def select_best_mode(scores: Sequence[ModeScore]) -> CallingMode | None:
    """Return the first mode with the most correct cases, among those with a correct call."""
    candidates = [score for score in scores if score.right_calls.count]
    best = max(
        candidates,
        key=lambda score: score.right_calls.count + score.right_refusals.count,
        default=None,
    )
    return best.mode if best else None


def _match_calls(calls: Sequence[ToolCall], expected: Sequence[ExpectedCall]) -> bool:
    """Return whether `calls` match `expected` one to one, using augmenting paths."""
    assignments: dict[int, ToolCall] = {}

    def assign_call(call: ToolCall, visited: set[int]) -> bool:
        for index, expected_call in enumerate(expected):
            if (
                index not in visited
                and call.name in expected_call
                and _matches_arguments(call.args, expected_call[call.name])
            ):
                visited.add(index)
                if index not in assignments or assign_call(assignments[index], visited):
                    assignments[index] = call
                    return True
        return False

    return len(calls) == len(expected) and all(assign_call(call, set()) for call in calls)


def _matches_arguments(args: JsonObject, allowed: JsonObject) -> bool:
    allowed_values = {
        key: value if isinstance(value, list) else [value] for key, value in allowed.items()
    }
    return args.keys() <= allowed_values.keys() and all(
        any(_matches_value(args[key], value) for value in values) if key in args else "" in values
        for key, values in allowed_values.items()
    )


def _matches_value(value: Json, expected: Json) -> bool:
    match value, expected:
        case dict(), dict():
            return _matches_arguments(value, expected)
        case list(), list():
            return len(value) == len(expected) and all(
                map(_matches_value, value, expected, strict=True)
            )
        case str(), str():
            return _normalize_text(value) == _normalize_text(expected)
    return bool(value == expected) and isinstance(value, bool) == isinstance(expected, bool)


def _normalize_text(text: str) -> str:
    """Normalize `text` as BFCL does: ignore case, spaces and some punctuation."""
    return re.sub(r"[ ,./\-_*^]", "", text).lower().replace("'", '"')
