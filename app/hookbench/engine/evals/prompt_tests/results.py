"""Results of prompt tests, and their JSON form."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self, get_args, override

from hookbench.engine.evals.prompt_tests.assertions import Assertion
from hookbench.engine.evals.prompt_tests.cases import PromptTestCase
from hookbench.engine.hooks.guarded_call import CallResult
from hookbench.engine.messages import Message
from hookbench.engine.prompts.function import PromptFunction
from hookbench.engine.utils.json_values import JsonObject, as_text

type FinalStatus = Literal["passed", "failed", "error", "blocked", "skipped", "cancelled"]
type CaseStatus = Literal["waiting", "running"] | FinalStatus


@dataclass(frozen=True, slots=True)
class AssertionResult:
    assertion: Assertion
    status: FinalStatus
    detail: str

    @override
    def __str__(self) -> str:
        return f"line {self.assertion.line}: {self.assertion}: {self.detail}"


@dataclass(frozen=True, slots=True)
class Attempt:
    """One run of a case."""

    prompt: Sequence[Message] = ()
    reply: str = ""
    calls: Sequence[CallResult] = ()
    """The calls that the model requested, including those that did not run."""
    checks: Sequence[AssertionResult] = ()
    error_message: str = ""
    """Why the turn did not complete."""
    blocked: bool = False
    notices: Sequence[str] = ()
    duration_seconds: float = 0
    conversation_id: str = ""
    """The conversation that stores the traces of the turn and of its judge turns."""

    @property
    def status(self) -> FinalStatus:
        turn_status: FinalStatus = (
            "blocked" if self.blocked else "error" if self.error_message else "passed"
        )
        return _get_worst_status([turn_status, *(check.status for check in self.checks)])

    @property
    def notes(self) -> list[str]:
        """Skipped calls and notices, which may explain a reply but do not fail the test."""
        skipped_calls = (
            f"{result.call.name} did not run: {as_text(result.value)}"
            for result in self.calls
            if not result.ran
        )
        return [*skipped_calls, *self.notices]

    @property
    def failures(self) -> list[str]:
        failed = (str(check) for check in self.checks if check.status != "passed")
        return [*filter(None, [self.error_message]), *failed]


@dataclass(frozen=True, slots=True)
class CaseResult:
    """The current status and attempts of one case with one model."""

    function: PromptFunction
    case: PromptTestCase
    model: str
    """Empty for a case that needs no reply."""
    status: CaseStatus = "waiting"
    attempts: tuple[Attempt, ...] = ()

    @property
    def run_count(self) -> int:
        """The number of attempts. A case that needs no model runs once."""
        return self.case.repeat if self.case.needs_model else 1

    @property
    def is_finished(self) -> bool:
        return self.status not in ("waiting", "running")

    @property
    def pass_count(self) -> int:
        return sum(attempt.status == "passed" for attempt in self.attempts)

    @property
    def failures(self) -> list[str]:
        return list(dict.fromkeys([*attempt.failures for attempt in self.attempts]))

    @property
    def duration_seconds(self) -> float:
        return sum(attempt.duration_seconds for attempt in self.attempts)

    @property
    def warnings(self) -> list[str]:
        """Unknown and missing inputs. They are not errors: a nested function may use an input."""
        provided = {name.lower() for name in self.case.inputs}
        declared = {variable.name.lower(): variable for variable in self.function.inputs}
        warnings = [
            f"The function has no input named {name}."
            for name in self.case.inputs
            if name.lower() not in declared
        ]
        for key, variable in declared.items():
            if variable.required and variable.default is None and key not in provided:
                warnings.append(f"No value for {variable.name}, so it is empty.")
        return warnings

    def with_attempt(self, attempt: Attempt) -> Self:
        """Return a copy with `attempt` added, and a final status if it was the last."""
        result = replace(self, status="running", attempts=(*self.attempts, attempt))
        if len(result.attempts) < result.run_count:
            return result
        if result.pass_count / result.run_count >= result.case.pass_rate:
            return replace(result, status="passed")
        return replace(
            result, status=_get_worst_status(attempt.status for attempt in result.attempts)
        )

    def to_json(self) -> JsonObject:
        return {
            "function": self.function.full_name,
            "case": self.case.name,
            "model": self.model or None,
            "status": self.status,
            "passes": self.pass_count,
            "runs": self.run_count,
            "pass_rate": self.pass_count / self.run_count,
            "required_rate": self.case.pass_rate,
            "warnings": self.warnings,
            "attempts": [_serialize_attempt(attempt) for attempt in self.attempts],
        }


def count_statuses(results: Iterable[CaseResult]) -> dict[str, int]:
    statuses = [result.status for result in results]
    return {status: statuses.count(status) for status in get_args(FinalStatus.__value__)}


def format_summary(results: Iterable[CaseResult]) -> str:
    labels = {"error": "could not run"}
    return ", ".join(
        f"{count} {labels.get(status, status)}"
        for status, count in count_statuses(results).items()
        if count
    )


def _get_worst_status(statuses: Iterable[FinalStatus]) -> FinalStatus:
    """Return the most severe status. `failed` ranks first: only it reflects on the prompt."""
    return min(statuses, key=("failed", "error", "blocked", "passed").index)


def _serialize_attempt(attempt: Attempt) -> JsonObject:
    return {
        "status": attempt.status,
        "error": attempt.error_message or None,
        "prompt": [
            {"role": message.role, "content": message.content} for message in attempt.prompt
        ],
        "reply": attempt.reply,
        "tool_calls": [
            {"name": result.call.name, "args": result.call.args, "ran": result.ran}
            for result in attempt.calls
        ],
        "notes": attempt.notes,
        "assertions": [
            {
                "assertion": str(check.assertion),
                "line": check.assertion.line,
                "status": check.status,
                "detail": check.detail,
            }
            for check in attempt.checks
        ],
        "seconds": round(attempt.duration_seconds, 3),
        "conversation": attempt.conversation_id or None,
    }
