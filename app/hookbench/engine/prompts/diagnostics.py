"""Diagnostics: errors and warnings about a prompt function, with their source locations."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, takewhile
from pathlib import Path
from typing import Literal, Self, override

from hookbench.engine.errors import FileError, PromptError
from hookbench.engine.utils.json_values import Json, JsonObject

type Severity = Literal["error", "warning"]
type RuleId = Literal[
    "invalid-file",
    "skipped-file",
    "no-functions",
    "duplicate-function",
    "ignored-config",
    "invalid-template",
    "invalid-block",
    "empty-template",
    "malformed-variable",
    "undeclared-variable",
    "unused-input",
    "unknown-function",
    "recursive-call",
    "invalid-arguments",
    "malformed-xml",
    "invalid-message",
    "portability",
    "too-many-diagnostics",
]

MAX_DIAGNOSTICS = 100
"""The limit per check and function. Locating each diagnostic takes a pass over the file."""


@dataclass(frozen=True, slots=True)
class Diagnostic:
    """An error or a warning. `line` and `column` start at 1; `length` is in characters."""

    path: Path
    line: int | None
    severity: Severity
    message: str
    """Display text, without the location. Identify a diagnostic by `rule`, never by this."""
    column: int | None = None
    length: int | None = None
    rule: RuleId = "invalid-file"

    @classmethod
    def from_file_error(cls, error: FileError) -> Self:
        return cls(error.path, error.line, "error", f"{error.reason}.", rule="invalid-file")

    @override
    def __str__(self) -> str:
        location = "".join(f":{number}" for number in (self.line, self.column) if number)
        return f"{self.path}{location}: {self.severity}: {self.message}"


class RenderError(PromptError):
    """Rendering the template in the file `path` failed. `reason` omits the location."""

    def __init__(self, path: Path, reason: str, line: int | None = None) -> None:
        location = f"{path}:{line}" if line else path
        super().__init__(f"{location}: {reason}", line)
        self.path = path
        self.reason = reason


@dataclass(frozen=True, slots=True)
class SourceFile:
    """The text of a file. Its methods build diagnostics that are located in that text."""

    path: Path
    text: str
    document: Json = None
    """The parsed value of `text`, if the file is a config."""

    def report_span(
        self, start: int, end: int, rule: RuleId, message: str, severity: Severity = "warning"
    ) -> Diagnostic:
        line = self.text.count("\n", 0, start) + 1
        column = start - self.text.rfind("\n", 0, start)
        return Diagnostic(self.path, line, severity, message, column, end - start, rule)

    def report_match(
        self, pattern: str, rule: RuleId, message: str, severity: Severity = "warning"
    ) -> Diagnostic:
        """Build a diagnostic at the first match of `pattern`, or with no line if there is none."""
        return self._report_optional_span(self._find_span(pattern), rule, message, severity)

    def report_key(self, key: str, rule: RuleId, message: str, parent: Json = None) -> Diagnostic:
        """Build a warning at `key` of `parent`, which is an object in `document`.

        Without `parent`, it is at the first key `key` or the first `name` whose value is `key`.
        """
        span = self._find_key_span(key, parent)
        return self._report_optional_span(span, rule, message, "warning")

    def find_key_line(self, key: str, parent: Json = None) -> int | None:
        """Return the line at which `report_key` would locate `key`."""
        return self._get_line(self._find_key_span(key, parent))

    def find_text_line(self, text: str) -> int | None:
        return self._get_line(self._find_span(re.escape(text)))

    def _get_line(self, span: tuple[int, int] | None) -> int | None:
        return self.text.count("\n", 0, span[0]) + 1 if span else None

    def _report_optional_span(
        self, span: tuple[int, int] | None, rule: RuleId, message: str, severity: Severity
    ) -> Diagnostic:
        if span is None:
            return Diagnostic(self.path, None, severity, message, rule=rule)
        return self.report_span(*span, rule, message, severity)

    def _find_span(self, pattern: str, skip_count: int = 0) -> tuple[int, int] | None:
        """Return the span of the last matched group of `pattern`, after `skip_count` matches."""
        matches = re.finditer(pattern, self.text, re.MULTILINE)
        match = next(islice(matches, skip_count, None), None)
        return match.span(match.lastindex or 0) if match else None

    def _find_key_span(self, key: str, parent: Json) -> tuple[int, int] | None:
        escaped = re.escape(key)
        if parent is None:
            target = rf"""(?i:({escaped})["']?\s*:|name["']?\s*:\s*["']?({escaped})(?!\w))"""
            skip_count = 0
        else:
            target = rf"""({escaped})["']?\s*:"""
            parents = _iter_objects_with_key(self.document, key)
            skip_count = len(list(takewhile(lambda other: other is not parent, parents)))
        return self._find_span(rf"""(?:^|[{{,])[ \t-]*+["']?{target}""", skip_count)


def _iter_objects_with_key(value: Json, key: str) -> Iterator[JsonObject]:
    """Yield the objects in `value` that have `key`, in the source order of that key."""
    if isinstance(value, dict):
        for name, item in value.items():
            if name == key:
                yield value
            yield from _iter_objects_with_key(item, key)
    elif isinstance(value, list):
        for item in value:
            yield from _iter_objects_with_key(item, key)
