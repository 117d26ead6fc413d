"""Assertions on a rendered prompt or a reply, and their evaluation."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal, NoReturn, override

lazy import regex
lazy from jsonschema import Draft202012Validator, SchemaError
lazy from jsonschema.exceptions import best_match
lazy from jsonschema.protocols import Validator
lazy from jsonschema.validators import validator_for
lazy from referencing import Registry
lazy from referencing.exceptions import Unresolvable

from hookbench.engine.errors import PromptError
from hookbench.engine.messages import ToolCall
from hookbench.engine.utils.json_values import Json, JsonObject, as_text, load_json

type AssertionTarget = Literal["prompt", "reply"]
ASSERTION_KINDS = ("equals", "contains", "pattern", "schema", "length", "called", "judge")
LENGTH_UNITS: dict[str, Callable[[str], int]] = {
    "characters": len,
    "words": lambda text: len(text.split()),
    "lines": lambda text: len(text.splitlines()),
}
_PATTERN_TIMEOUT_SECONDS = 2
_MAX_QUOTED_LENGTH = 120


@dataclass(frozen=True, slots=True)
class LengthRange:
    minimum: int = 0
    maximum: int | None = None
    unit: str = "characters"

    @override
    def __str__(self) -> str:
        if self.maximum is None:
            return f"at least {self.minimum} {self.unit}"
        if self.minimum:
            return f"{self.minimum} to {self.maximum} {self.unit}"
        return f"at most {self.maximum} {self.unit}"


@dataclass(frozen=True, slots=True)
class Assertion:
    target: AssertionTarget
    kind: str
    expected: Json
    """A JSON Schema for `schema`, a `LengthRange` for `length`, and otherwise a string."""
    negated: bool = False
    ignore_case: bool = False
    role: str = ""
    """If set, only prompt messages with this role are checked."""
    arguments: JsonObject = field(default_factory=dict)
    """For `called`: a subset of the call's arguments."""
    line: int = 0

    @override
    def __str__(self) -> str:
        expected = (
            self.expected if self.kind in ("length", "called") else _quote_value(self.expected)
        )
        arguments = f" with {_quote_value(self.arguments)}" if self.arguments else ""
        subject = f"{self.role} {self.target}".strip()
        key = f"not_{self.kind}" if self.negated else self.kind
        return f"{subject} {key} {expected}{arguments}"


@dataclass(frozen=True, slots=True)
class MatchResult:
    """Whether an assertion matched, before negation, and a description of the actual value."""

    is_match: bool
    detail: str


def evaluate_assertion(assertion: Assertion, text: str, calls: Sequence[ToolCall]) -> MatchResult:
    """Evaluate any kind except `judge`. Raise `PromptError` if that is not possible."""
    text = text.replace("\r\n", "\n")
    expected = assertion.expected
    normalize_case = str.casefold if assertion.ignore_case else str
    match assertion.kind:
        case "equals":
            return MatchResult(
                normalize_case(text.strip()) == normalize_case(expected.strip()),
                f"Got {_quote_value(text)}.",
            )
        case "contains":
            is_match = normalize_case(expected) in normalize_case(text)
            return MatchResult(is_match, "Substring found." if is_match else "Substring not found.")
        case "pattern":
            return _search_pattern(expected, text, assertion.ignore_case)
        case "schema":
            return _validate_json(expected, text)
        case "length":
            size = LENGTH_UNITS[expected.unit](text.strip())
            is_in_range = expected.minimum <= size and (
                expected.maximum is None or size <= expected.maximum
            )
            return MatchResult(is_in_range, f"Length in {expected.unit} is {size}.")
    call_summary = ", ".join(f"{call.name} {_quote_value(call.args)}" for call in calls)
    return MatchResult(
        any(_matches_call(call, expected, assertion.arguments) for call in calls),
        f"Called {call_summary}." if calls else "No tool was called.",
    )


def get_validation_error(kind: str, expected: Json) -> str:
    """Return why the pattern or schema `expected` is invalid, or "" if it is valid."""
    if kind == "pattern":
        try:
            regex.compile(expected)
        except regex.error as error:
            return str(error)
    elif kind == "schema":
        try:
            _get_validator_class(expected).check_schema(expected)
        except SchemaError as error:
            return error.message
    return ""


def _search_pattern(pattern: str, text: str, ignore_case: bool) -> MatchResult:
    flags = regex.IGNORECASE if ignore_case else 0
    try:
        match = regex.search(
            pattern, text, flags, timeout=_PATTERN_TIMEOUT_SECONDS, concurrent=True
        )
    except TimeoutError as error:
        raise PromptError(
            f"Pattern {_quote_value(pattern)} timed out after {_PATTERN_TIMEOUT_SECONDS} seconds."
        ) from error
    return MatchResult(bool(match), f"Matched {_quote_value(match[0])}." if match else "No match.")


def _get_validator_class(schema: JsonObject) -> type[Validator]:
    return validator_for(schema, Draft202012Validator)


def _validate_json(schema: JsonObject, text: str) -> MatchResult:
    def reject_constant(constant: str) -> NoReturn:
        raise ValueError(f"{constant} is not a JSON value")

    try:
        value = load_json(text, parse_constant=reject_constant)
    except ValueError as error:
        reason = "it is in a code fence" if text.lstrip().startswith("```") else error
        return MatchResult(False, f"The text is not JSON: {reason}.")
    try:
        # With no registry given, a `$ref` to a URL would be fetched.
        violation = best_match(
            _get_validator_class(schema)(schema, registry=Registry()).iter_errors(value)
        )
    except (Unresolvable, RecursionError) as error:
        raise PromptError(f"The schema cannot be evaluated: {error}") from error
    if violation:
        return MatchResult(
            False, f"At {violation.json_path}: {violation.message[: 2 * _MAX_QUOTED_LENGTH]}."
        )
    return MatchResult(True, "Valid against the schema.")


def _matches_call(call: ToolCall, name: str, arguments: JsonObject) -> bool:
    def is_equal(actual: Json, expected: Json) -> bool:
        return bool(actual == expected or as_text(actual) == as_text(expected))

    return name.lower() in (call.name.lower(), call.name.lower().partition(".")[2]) and all(
        key in call.args and is_equal(call.args[key], value) for key, value in arguments.items()
    )


def _quote_value(value: Json) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _MAX_QUOTED_LENGTH else f"{text[:_MAX_QUOTED_LENGTH]}…"
