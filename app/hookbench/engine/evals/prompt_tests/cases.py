"""The parser of tests files. docs/prompt-tests.md describes the format."""

import difflib
import json
import os
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

lazy from ruamel.yaml import YAML
lazy from ruamel.yaml.error import MarkedYAMLError
lazy from ruamel.yaml.reader import ReaderError

from hookbench.engine.errors import FileError
from hookbench.engine.evals.prompt_tests.assertions import (
    ASSERTION_KINDS,
    LENGTH_UNITS,
    Assertion,
    AssertionTarget,
    LengthRange,
    get_validation_error,
)
from hookbench.engine.prompts.chat_markup import ROLES
from hookbench.engine.utils.files import read_text
from hookbench.engine.utils.json_values import MAX_JSON_DEPTH, Json, JsonObject

type Node = Any
"""A ruamel.yaml node, which has a source position and keeps scalars as unparsed text."""

MAX_REPEATS = 1000
_MAX_VALUES = 1_000_000
"""Per file, after alias expansion. Aliases let a small file exhaust memory."""
_MAX_CASE_CHARACTERS = 20_000_000
"""Per case, after alias expansion. Cases share aliased strings, but each is serialized in full."""
_TARGETS: tuple[AssertionTarget, ...] = ("prompt", "reply")
_OPTIONS = {
    "ignore_case": ("equals", "contains", "pattern"),
    "with": ("called",),
    "role": tuple(kind for kind in ASSERTION_KINDS if kind != "called"),
}
_ASSERTION_KEYS = (*ASSERTION_KINDS, *(f"not_{kind}" for kind in ASSERTION_KINDS))
_SYNTAX_HINTS = (
    (r"^ *\t", "indent with spaces, not tabs"),
    (r"^ *\xa0|[:-]\xa0", "replace the no-break space with a regular space"),
    (r'^[^"]*: "[^"]*\\', "use single quotes, in which a backslash needs no escape"),
    (r""": [^\s"'{\[].*: """, "quote a value that contains a colon"),
)
"""Patterns to search for on or just above a line with a syntax error, each with its hint."""
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,99})(\.[0-9]+)?([eE][-+]?[0-9]{1,2})?")


@dataclass(frozen=True, slots=True)
class PromptTestCase:
    name: str
    inputs: JsonObject = field(default_factory=dict)
    assertions: tuple[Assertion, ...] = ()
    repeat: int = 1
    pass_rate: float = 1
    """The fraction of attempts that must pass."""
    line: int = 0

    @property
    def needs_reply(self) -> bool:
        return any(assertion.target == "reply" for assertion in self.assertions)

    @property
    def needs_judge(self) -> bool:
        return any(assertion.kind == "judge" for assertion in self.assertions)

    @property
    def needs_model(self) -> bool:
        return self.needs_reply or self.needs_judge


def load_cases(path: Path) -> list[PromptTestCase]:
    """Return the cases in the tests file at `path`, or none if it does not exist."""
    return parse_cases(read_text(path).text, path) if os.path.lexists(path) else []


def parse_cases(text: str, path: Path) -> list[PromptTestCase]:
    try:
        return _CaseParser(path).parse_file(compose_yaml(text, path))
    except RecursionError as error:  # The YAML composer is recursive Python code.
        raise FileError(path, "is nested too deeply") from error


def compose_yaml(text: str, path: Path) -> Node:
    """Return the root node of `text`. Raise `FileError` for `path` on a syntax error."""
    yaml = YAML(typ="safe", pure=True)
    yaml.composer.warn_double_anchors = False
    try:
        return yaml.compose(text)
    except MarkedYAMLError as error:
        line = error.problem_mark.line + 1
        nearby_lines = text.split("\n")[max(0, line - 2) : line][::-1]
        hint = next(
            (
                f"; {message}"
                for source_line in nearby_lines
                for pattern, message in _SYNTAX_HINTS
                if re.search(pattern, source_line)
            ),
            "",
        )
        raise FileError(path, f"is not valid YAML: {error.problem}{hint}", line) from error
    except ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise FileError(path, f"is not valid YAML: {error.reason}", line) from error
    except (AssertionError, ValueError) as error:  # An unknown YAML version or invalid escape.
        raise FileError(path, f"is not valid YAML: {error}") from error


def _is_blank(node: Node) -> bool:
    return node is None or (node.id == "scalar" and not node.style and not node.value)


class _CaseParser:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._value_count = 0
        self._case_character_count = 0

    def parse_file(self, root: Node) -> list[PromptTestCase]:
        cases: dict[str, PromptTestCase] = {}
        keys = self._parse_known_keys(root, "the file", ["cases"])
        for node in self._parse_list(keys.get("cases"), "cases"):
            case = self._parse_case(node)
            if (first := cases.setdefault(case.name, case)) is not case:
                raise self._build_error(
                    node, f'duplicate case name "{case.name}", first used on line {first.line}'
                )
        return list(cases.values())

    def _parse_case(self, node: Node) -> PromptTestCase:
        self._case_character_count = 0
        keys = self._parse_known_keys(
            node, "a case", ["name", "inputs", *_TARGETS, "repeat", "pass_rate"]
        )
        if "name" not in keys or not (name := self._parse_text(keys["name"], "name").strip()):
            raise self._build_error(node, "a case must have a name")
        assertions = tuple(
            self._parse_assertion(item, target)
            for target in _TARGETS
            for item in self._parse_list(keys.get(target), target)
        )
        if not assertions:
            raise self._build_error(
                node, f'case "{name}" has no assertions; add a prompt or reply list'
            )
        inputs = self._parse_mapping(keys.get("inputs"), "inputs")
        return PromptTestCase(
            name,
            {key: self._parse_input(value) for key, value in inputs.items()},
            assertions,
            self._parse_integer(keys["repeat"], "repeat", 1, MAX_REPEATS)
            if "repeat" in keys
            else 1,
            self._parse_pass_rate(keys["pass_rate"]) if "pass_rate" in keys else 1,
            node.start_mark.line + 1,
        )

    def _parse_assertion(self, node: Node, target: AssertionTarget) -> Assertion:
        keys = self._parse_known_keys(node, "an assertion", [*_ASSERTION_KEYS, *_OPTIONS])
        assertion_keys = [key for key in keys if key in _ASSERTION_KEYS]
        if len(assertion_keys) != 1:
            message = (
                f"an assertion must have exactly one of {', '.join(ASSERTION_KINDS)}; "
                "start each with its own dash"
            )
            raise self._build_error(node, message)
        kind = assertion_keys[0].removeprefix("not_")
        for option, kinds in _OPTIONS.items():
            if option in keys and kind not in kinds:
                raise self._build_error(keys[option], f"{option} has no effect on {kind}")
        if "role" in keys and target == "reply":
            raise self._build_error(keys["role"], "role has no effect on a reply")
        arguments = self._parse_mapping(keys.get("with"), "with")
        return Assertion(
            target,
            kind,
            self._parse_expected(keys[assertion_keys[0]], kind),
            negated=kind != assertion_keys[0],
            ignore_case=self._parse_choice(keys, "ignore_case", ("false", "true")) == "true",
            role=self._parse_choice(keys, "role", ROLES),
            arguments={key: self._parse_json(value) for key, value in arguments.items()},
            line=node.start_mark.line + 1,
        )

    def _parse_expected(self, node: Node, kind: str) -> Json:
        if _is_blank(node) or (kind != "equals" and not node.value):
            raise self._build_error(node, f"{kind} needs a value; quote a value that starts with #")
        if kind == "length":
            return self._parse_length(node)
        if kind == "schema":
            expected: Json = {
                key: self._parse_json(value)
                for key, value in self._parse_mapping(node, kind).items()
            }
            if not isinstance(expected.get("$schema", ""), str):
                raise self._build_error(
                    node, f"$schema must be a string, got {expected['$schema']!r}"
                )
        else:
            expected = self._parse_text(node, kind).replace("\r\n", "\n")
        if error_message := get_validation_error(kind, expected):
            raise self._build_error(node, f"the {kind} is not valid: {error_message}")
        return expected

    def _parse_length(self, node: Node) -> LengthRange:
        keys = self._parse_known_keys(node, "length", ["min", "max", "unit"])
        if not keys.keys() & {"min", "max"}:
            raise self._build_error(node, "length needs a min or a max")
        minimum = self._parse_integer(keys["min"], "min", 0) if "min" in keys else 0
        maximum = self._parse_integer(keys["max"], "max", minimum) if "max" in keys else None
        return LengthRange(
            minimum, maximum, self._parse_choice(keys, "unit", LENGTH_UNITS) or "characters"
        )

    def _parse_input(self, node: Node) -> Json:
        """Parse an input. Scalars other than booleans stay strings, so 007 keeps its zeros."""
        value = self._parse_json(node)
        return value if isinstance(value, bool | list | dict) else node.value

    def _parse_json(self, node: Node, depth: int = 0) -> Json:
        if depth > MAX_JSON_DEPTH:
            raise self._build_error(
                node,
                f"a value is nested more than {MAX_JSON_DEPTH} levels deep, "
                "or contains a recursive alias",
            )
        self._value_count += 1
        if self._value_count > _MAX_VALUES:
            raise self._build_error(node, f"the file expands to more than {_MAX_VALUES:,} values")
        if node.id == "sequence":
            return [self._parse_json(item, depth + 1) for item in node.value]
        if node.id == "mapping":
            mapping = self._parse_mapping(node, "a value")
            self._count_characters(node, sum(map(len, mapping)))
            return {key: self._parse_json(value, depth + 1) for key, value in mapping.items()}
        self._count_characters(node, len(node.value))
        is_literal = node.value in ("true", "false", "null") or _NUMBER.fullmatch(node.value)
        return json.loads(node.value) if is_literal and not node.style else node.value

    def _count_characters(self, node: Node, count: int) -> None:
        self._case_character_count += count
        if self._case_character_count > _MAX_CASE_CHARACTERS:
            raise self._build_error(
                node, f"the case expands to more than {_MAX_CASE_CHARACTERS:,} characters"
            )

    def _parse_known_keys(
        self, node: Node, subject: str, known: Collection[str]
    ) -> dict[str, Node]:
        mapping = self._parse_mapping(node, subject, str.lower)
        for key, _ in node.value if mapping else ():
            if (name := key.value.lower()) not in known:
                close_matches = difflib.get_close_matches(name, known, 1)
                hint = (
                    f"did you mean {close_matches[0]}?"
                    if close_matches
                    else f"use {', '.join(known)}"
                )
                raise self._build_error(key, f'{subject} has no key "{key.value}"; {hint}')
        return mapping

    def _parse_mapping(
        self, node: Node, subject: str, normalize_key: Callable[[str], str] = str
    ) -> dict[str, Node]:
        if _is_blank(node):
            return {}
        if node.id != "mapping":
            raise self._build_error(node, f"{subject} must be a mapping, as in key: value")
        mapping = {}
        for key, value in node.value:
            if key.id != "scalar":
                raise self._build_error(key, "quote a value that starts with {")
            if key.value == "<<":
                raise self._build_error(key, "merging with << is not supported")
            if normalize_key(key.value) in mapping:
                raise self._build_error(key, f'duplicate key "{key.value}"')
            if _is_blank(value):  # The parser gives a blank value the next token's position.
                value.start_mark = key.start_mark
            mapping[normalize_key(key.value)] = value
        return mapping

    def _parse_list(self, node: Node, subject: str) -> list[Node]:
        if _is_blank(node):
            return []
        if node.id != "sequence":
            raise self._build_error(node, f"{subject} must be a list, with a dash before each item")
        return list(node.value)

    def _parse_text(self, node: Node, subject: str) -> str:
        if node.id != "scalar":
            raise self._build_error(node, f"{subject} must be a string; quote the value")
        return str(node.value)

    def _parse_choice(self, keys: dict[str, Node], key: str, choices: Collection[str]) -> str:
        value = self._parse_text(keys[key], key).lower() if key in keys else ""
        if key in keys and value not in choices:
            raise self._build_error(
                keys[key], f"{key} must be {' or '.join(choices)}, got {value!r}"
            )
        return value

    def _parse_integer(self, node: Node, subject: str, minimum: int, maximum: int = 10**9) -> int:
        text = self._parse_text(node, subject)
        if not (re.fullmatch("[0-9]{1,10}", text) and minimum <= int(text) <= maximum):
            raise self._build_error(
                node, f"{subject} must be an integer from {minimum:,} to {maximum:,}, got {text!r}"
            )
        return int(text)

    def _parse_pass_rate(self, node: Node) -> float:
        text = self._parse_text(node, "pass_rate")
        match = re.fullmatch(r"([0-9]*\.?[0-9]+) ?(%?)", text)
        rate = float(match[1]) / (100 if match[2] else 1) if match else 0
        if not 0 < rate <= 1:
            raise self._build_error(
                node, f"pass_rate must be above 0 and at most 1, such as 0.8 or 80%, got {text!r}"
            )
        return rate

    def _build_error(self, node: Node, message: str) -> FileError:
        return FileError(self._path, message, node.start_mark.line + 1)
