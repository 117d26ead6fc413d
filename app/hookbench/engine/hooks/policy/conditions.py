"""Conditions on tool arguments, shared by rules and grants."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from fnmatch import fnmatchcase, translate
from functools import partial
from pathlib import Path
from typing import Annotated, Self
from unicodedata import normalize
from urllib.parse import urlsplit

from agent_hooks import AgentContext
from pydantic import AfterValidator, JsonValue, model_validator
lazy import regex

from hookbench.engine.hooks.context import get_host_metadata
from hookbench.engine.hooks.policy.paths import (
    PathNames,
    get_directory_prefix,
    get_relative_name,
    resolve_path_names,
)
from hookbench.engine.utils.json_values import Json, JsonObject, as_text
from hookbench.engine.utils.validation import StrictModel

PATTERN_TIMEOUT_SECONDS = 1.0
"""A pattern that takes longer raises `TimeoutError`, which the emitter turns into a deny."""

type PathMatcher = Callable[[PathNames], bool]

_SHELL_OPERATOR = re.compile(r"[;&|`$<>(){}\n\r%^]+")


def _validate_pattern(pattern: str) -> str:
    try:
        regex.compile(pattern)
    except regex.error as error:
        raise ValueError(f"invalid regular expression {pattern!r}: {error}") from error
    return pattern


Pattern = Annotated[str, AfterValidator(_validate_pattern)]


def search_pattern(pattern: str, text: str) -> bool:
    return regex.search(pattern, text, timeout=PATTERN_TIMEOUT_SECONDS) is not None


def is_chained_command(command: str) -> bool:
    return _SHELL_OPERATOR.search(command) is not None


def parse_host(url: str) -> str:
    """Return the normalized host of `url`, or "" if URL parsers could disagree on it."""
    if re.search(r"[\\\s]", url.partition("?")[0]):
        return ""
    try:
        parts = urlsplit(url)
    except ValueError:
        return ""
    host = (parts.hostname or "").rstrip(".")
    return host if parts.netloc.isascii() and re.fullmatch(r"[\w.:-]+", host) else ""


def _validate_host(host: str) -> str:
    if not re.fullmatch(r"[\w.*?-]+|[\da-f]*(:[\da-f.]*){2,}", host, re.ASCII | re.IGNORECASE):
        raise ValueError(
            "must be a host name such as *.example.com, with no scheme, port or path and with "
            f"international names in xn-- form, got {host!r}"
        )
    return host


class Condition(StrictModel):
    """An operator and its operand, applied to one argument. Exactly one field is set."""

    equals: JsonValue = None
    glob: str | None = None
    pattern: Pattern | None = None
    under: str | None = None
    host: Annotated[str, AfterValidator(_validate_host)] | None = None

    @model_validator(mode="after")
    def _validate_single_operator(self) -> Self:
        if len(self.model_fields_set) != 1 or (self.operator != "equals" and self.operand is None):
            raise ValueError("must have exactly one of equals, glob, pattern, under and host")
        return self

    @property
    def operator(self) -> str:
        return next(iter(self.model_fields_set))

    @property
    def operand(self) -> Json:
        return getattr(self, self.operator)

    @property
    def covers_descendants(self) -> bool:
        """Whether matching an arbitrary name in a directory implies matching all of its content."""
        return self.under is not None or (
            self.glob is not None and self.glob.endswith("*") and not re.search(r"[?[]", self.glob)
        )

    def format_description(self, name: str) -> str:
        verb = {"equals": "is", "under": "is under", "host": "is on"}.get(self.operator, "matches")
        return f"{name} {verb} {as_text(self.operand)}"

    def matches_value(
        self, value: Json, value_format: str, workspace: str, *, is_allow_rule: bool
    ) -> bool:
        """Return whether `value`, whose JSON Schema format is `value_format`, matches.

        An ambiguous value fails closed: with `is_allow_rule`, every interpretation must match;
        otherwise any one is enough.
        """
        if isinstance(value, list) and self.operator != "equals":
            results = [
                self.matches_value(item, value_format, workspace, is_allow_rule=is_allow_rule)
                for item in value
            ]
            return bool(results) and all(results) if is_allow_rule else any(results)
        if self.operator == "equals" and not (
            isinstance(value, str) and isinstance(self.equals, str)
        ):
            return value == self.equals and isinstance(value, bool) == isinstance(self.equals, bool)
        text = as_text(value)
        if self.host is not None:
            host = parse_host(text)
            return fnmatchcase(host, self.host.lower().rstrip(".")) if host else not is_allow_rule
        if self.under is not None or value_format == "path":
            # Without the "path" format, the base directory of a relative path is unknown.
            has_base = Path(text).is_absolute() or (value_format == "path" and bool(workspace))
            if self.under is not None and is_allow_rule and not has_base:
                return False
            matches = self.compile_path(workspace, is_allow_rule=is_allow_rule)
            return matches(resolve_path_names(text, workspace))
        if value_format == "command":
            return self._matches_command(text, is_allow_rule)
        return self._matches_text(text)

    def compile_path(self, workspace: str, *, is_allow_rule: bool) -> PathMatcher:
        """Match paths relative to `workspace`, unless the operand is an absolute path."""
        if self.under is not None:
            return _compile_directory(self.under, workspace, is_allow_rule)
        if self.host is not None or not isinstance(self.operand, str):
            is_match = self.host is not None and not is_allow_rule  # A path has no host.
            return lambda _: is_match
        is_absolute = Path(self.operand.removeprefix("^")).is_absolute()
        prefix = "" if is_absolute else get_directory_prefix(workspace)
        matches_text = self._compile_text(ignore_case=not is_allow_rule)

        def matches_resolved_name(names: PathNames) -> bool:
            name = get_relative_name(names.resolved, prefix)
            return os.path.isabs(name) == is_absolute and bool(matches_text(name))  # noqa: PTH117

        def matches_any_name(names: PathNames) -> bool:
            for absolute_name in names[names.normalized == names.resolved :]:
                name = get_relative_name(absolute_name, prefix)
                # The "./" prefix lets a glob such as "*/.env" match a file in the workspace root.
                if matches_text(name) or matches_text(f"./{name}"):
                    return True
            return False

        return matches_resolved_name if is_allow_rule else matches_any_name

    def _matches_command(self, command: str, is_allow_rule: bool) -> bool:
        if is_allow_rule:
            return (
                self.operator == "equals" or not is_chained_command(command)
            ) and self._matches_text(command)
        parts = [command, *_SHELL_OPERATOR.split(command)]
        return self._matches_text(command) or any(
            self._matches_text(" ".join(part.split())) for part in parts
        )

    def _matches_text(self, text: str) -> bool:
        return bool(self._compile_text(ignore_case=False)(text))

    def _compile_text(self, *, ignore_case: bool) -> Callable[[str], object]:
        if self.pattern is not None:
            pattern = f"(?i){normalize('NFC', self.pattern)}" if ignore_case else self.pattern
            search = partial(regex.compile(pattern).search, timeout=PATTERN_TIMEOUT_SECONDS)
            return (lambda text: search(normalize("NFC", text))) if ignore_case else search
        expected: str = _fold_name(self.operand) if ignore_case else self.operand
        matches = expected.__eq__ if self.glob is None else re.compile(translate(expected)).match
        return (lambda text: matches(_fold_name(text))) if ignore_case else matches


type Conditions = dict[str, Condition]
"""Conditions by argument name."""


def _fold_name(name: str) -> str:
    """Remove the differences of case and Unicode form that some file systems ignore."""
    return normalize("NFC", name).lower()


def _compile_directory(directory: str, workspace: str, is_allow_rule: bool) -> PathMatcher:
    directory = os.path.expanduser(directory)  # noqa: PTH111  # Unlike pathlib's, it never raises.
    normalized, resolved = map(get_directory_prefix, resolve_path_names(directory, workspace))
    if is_allow_rule:
        return lambda names: f"{names.resolved}/".startswith(resolved)
    normalized, resolved = _fold_name(normalized), _fold_name(resolved)
    return lambda names: (
        _fold_name(f"{names.resolved}/").startswith(resolved)
        or _fold_name(f"{names.normalized}/").startswith(normalized)
    )


def get_call_arguments(context: AgentContext) -> JsonObject:
    """Return the call's arguments, with defaults applied."""
    defaults: JsonObject = get_host_metadata(context).get("tool", {}).get("defaults", {})
    return {**defaults, **context.get("tool_call", {}).get("args", {})}


def match_arguments(
    conditions: Mapping[str, Sequence[Condition]], context: AgentContext, *, is_allow_rule: bool
) -> bool:
    """Return whether the call's arguments, with defaults applied, match all `conditions`."""
    metadata = get_host_metadata(context)
    args = get_call_arguments(context)
    formats = metadata.get("tool", {}).get("formats", {})
    workspace = metadata.get("workspace", "")
    return all(
        name in args
        and condition.matches_value(
            args[name], formats.get(name, ""), workspace, is_allow_rule=is_allow_rule
        )
        for name, argument_conditions in conditions.items()
        for condition in argument_conditions
    )
