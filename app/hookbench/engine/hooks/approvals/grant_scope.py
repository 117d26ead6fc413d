"""What a grant's conditions cover. It is less than in an allow rule: only what they display."""

import shlex
from fnmatch import fnmatchcase

from agent_hooks import AgentContext

from hookbench.engine.hooks.context import get_host_metadata
from hookbench.engine.hooks.policy.conditions import Condition, Conditions, get_call_arguments
from hookbench.engine.hooks.policy.paths import (
    get_directory_prefix,
    get_relative_name,
    resolve_path,
)
from hookbench.engine.hooks.policy.sensitive_files import iter_sensitive_paths
from hookbench.engine.tools.base import Tool
from hookbench.engine.utils.json_values import Json, JsonObject

_OPTION_PREFIXES = ("-", "+", "*", "?", "[")
"""A shell can expand a leading wildcard to a file name that is an option, such as `-delete`."""


def covers_call(conditions: Conditions, context: AgentContext, tool: Tool) -> bool:
    metadata = get_host_metadata(context)
    formats, workspace = metadata["tool"]["formats"], metadata["workspace"]
    args = get_call_arguments(context)
    return (
        all(
            _covers_value(condition, args.get(name), formats.get(name, ""), workspace)
            for name, condition in conditions.items()
        )
        and not _get_other_arguments(conditions, context, tool)
        and all(
            path.argument_name in conditions
            and path.is_named_in([conditions[path.argument_name]], workspace)
            for path in iter_sensitive_paths(context)
        )
    )


def pin_other_arguments(conditions: Conditions, context: AgentContext, tool: Tool) -> Conditions:
    """Return `conditions` with an `equals` for each argument that they would not cover."""
    other_args = _get_other_arguments(conditions, context, tool)
    return {**conditions, **build_exact_conditions(other_args, context)}


def build_exact_conditions(args: JsonObject, context: AgentContext) -> Conditions:
    metadata = get_host_metadata(context)
    formats, workspace = metadata["tool"]["formats"], metadata["workspace"]
    conditions = {}
    for name, value in args.items():
        if formats.get(name) == "path" and isinstance(value, str):
            resolved = resolve_path(value, workspace).as_posix()
            conditions[name] = Condition(
                equals=get_relative_name(resolved, get_directory_prefix(workspace))
            )
        else:
            conditions[name] = Condition(equals=value)
    return conditions


def _get_other_arguments(conditions: Conditions, context: AgentContext, tool: Tool) -> JsonObject:
    """Return the arguments that have no condition and could change what the call does.

    Those of a built-in tool cannot: they are content, ranges and timeouts.
    """
    if not conditions or tool.source == "builtin":
        return {}
    defaults = get_host_metadata(context)["tool"]["defaults"]
    return {
        name: value
        for name, value in context["tool_call"]["args"].items()
        if name not in conditions and not (name in defaults and defaults[name] == value)
    }


def _covers_value(condition: Condition, value: Json, value_format: str, workspace: str) -> bool:
    if value is None:
        return condition.operator == "equals" and condition.equals is None
    candidates = [value]
    if value_format == "command" and condition.glob is not None:
        if not isinstance(value, str) or _has_other_option(value, condition.glob):
            return False
        candidates.append(f"{value} ")  # So that `git status *` covers `git status`.
    return any(
        condition.matches_value(candidate, value_format, workspace, is_allow_rule=True)
        for candidate in candidates
    )


def _has_other_option(command: str, glob: str) -> bool:
    """Return whether `command` has an option that is not a word of `glob`."""
    try:
        words, glob_words = shlex.split(command), set(shlex.split(glob)) - {"*"}
    except ValueError:
        return True
    return any(
        word.startswith(_OPTION_PREFIXES)
        and not any(fnmatchcase(word, pattern) for pattern in glob_words if pattern[:1] != "*")
        for word in words
    )
