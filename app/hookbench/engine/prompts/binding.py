"""Resolving a template's call to a tool, and binding its arguments to the tool's parameters."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from hookbench.engine.errors import ToolError
from hookbench.engine.prompts.core_plugins import BUILT_IN_ALIASES, EXTRA_TOOLS, PARAMETER_ALIASES
from hookbench.engine.tools.base import Tool
from hookbench.engine.utils.json_values import Json, JsonObject, as_text, iter_strings, load_json

_CORE_PLUGIN = re.compile(r"^(time|text|math)(?:plugin|skill)\.")


def resolve_function(find: Callable[[str], Tool], name: str) -> Tool:
    """Look up `name` with `find`, then its other spellings. Raise `ToolError` if none exists."""
    try:
        return find(name)
    except ToolError:
        for candidate in _iter_candidate_names(name.lower()):
            with suppress(ToolError):
                return find(candidate)
            if extra := EXTRA_TOOLS.get(candidate.replace("_", "")):
                return extra
        raise


def _iter_candidate_names(name: str) -> Iterator[str]:
    """Yield each `plugin.function` that `name` can stand for, followed by its built-in alias.

    If `name` has no dot, any hyphen or underscore can be the separator.
    """
    for separator in re.finditer(r"\." if "." in name else "[-_]", name):
        dotted = f"{name[: separator.start()]}.{name[separator.end() :]}"
        core = _CORE_PLUGIN.sub(r"\1.", dotted)
        yield from (dotted, BUILT_IN_ALIASES.get(core.replace("_", ""), core))


def normalize_parameter_name(tool: Tool, name: str) -> str:
    """Return `name` in lower case, mapping Semantic Kernel's parameter names to a built-in's."""
    return PARAMETER_ALIASES.get(tool.name, {}).get(name.lower(), name.lower())


def bind_arguments(
    tool: Tool, positional: Sequence[Json], named: JsonObject, inherited: JsonObject
) -> JsonObject:
    """Return the arguments for `tool`: the caller's `inherited` ones, overridden by the call's."""
    explicit = {normalize_parameter_name(tool, name): value for name, value in named.items()}
    parameters = tool.parameters
    if (explicit or positional) and not parameters:
        raise ToolError(f"{tool.name} takes no arguments.")
    if len(positional) > len(parameters):
        raise ToolError(f"{tool.name} takes only {', '.join(parameters)}.")
    for name, value in zip(map(str.lower, parameters), positional, strict=False):
        if name in explicit:
            raise ToolError(f"The call passes {name} twice: by position and by name.")
        explicit[name] = value
    available = inherited | explicit
    args = {}
    required = tool.schema.get("required", ()) if tool.source == "prompt" else ()
    for name, schema in parameters.items():
        if (value := available.pop(name.lower(), None)) is not None:
            args[name] = _coerce_argument(value, schema)
        elif name in required:  # As in Semantic Kernel, a prompt's missing input is empty.
            args[name] = ""
    # A prompt function forwards the other arguments to the functions that it calls.
    return args | available if tool.source == "prompt" else args


def _coerce_argument(value: Json, schema: JsonObject) -> Json:
    """Parse the string `value` as JSON, unless `schema` accepts a string."""
    types = [option.get("type", "string") for option in schema.get("anyOf", [schema])]
    if "string" in iter_strings(types):
        return as_text(value)
    try:
        return load_json(value, parse_constant=str) if isinstance(value, str) else value
    except ValueError:
        return value
