"""Slash commands, which run a prompt function from a chat: `/Plugin.Function name=value text`."""

import re
from collections.abc import Iterable

from hookbench.engine.errors import UsageError
from hookbench.engine.invocation import Invocation
from hookbench.engine.prompts.config import InputVariable, format_suggestion
from hookbench.engine.prompts.function import PromptFunction
from hookbench.engine.prompts.template import QUOTED_STRING, parse_string_literal

_NAME = re.compile(r"/([^\s/]+)(?:\s+|$)")
_ASSIGNMENT = re.compile(rf"([\w-]+)=(?:({QUOTED_STRING})|(\S*))(?:\s+|$)")


class SlashCommands:
    def __init__(self, functions: Iterable[PromptFunction]) -> None:
        """If two of `functions` have the same name, the later one wins."""
        self._functions = {get_command_name(function).lower(): function for function in functions}

    def find_matches(self, query: str = "") -> list[PromptFunction]:
        """Return the functions whose name contains `query`, with prefix matches first."""
        query = query.lower()
        names = sorted(
            (name for name in self._functions if query in name),
            key=lambda name: (f".{query}" not in f".{name}", name),
        )
        return [self._functions[name] for name in names]

    def parse_invocation(self, line: str) -> Invocation | None:
        """Parse `line`. Return None if it is not a command, and raise `UsageError` if invalid."""
        if not ((name := _NAME.match(line)) and (function := self._find_function(name[1]))):
            return None
        return function.invocation(_parse_arguments(function, line[name.end() :]))

    def _find_function(self, name: str) -> PromptFunction | None:
        if exact := self._functions.get(name.lower()):
            return exact
        matches = [f for key, f in self._functions.items() if key.endswith(f".{name.lower()}")]
        if len(matches) > 1:
            raise UsageError(f"/{name} could mean {' or '.join(map(get_command_name, matches))}.")
        if not matches and "." in name:
            hint = format_suggestion(name, map(get_command_name, self._functions.values()))
            hint = hint or " To send this as a message, put a space before it."
            raise UsageError(f"There is no prompt named {name}.{hint}")
        return matches[0] if matches else None


def get_command_name(function: PromptFunction) -> str:
    """Return the function's full name with `_` for whitespace, which would end a command name."""
    return "_".join(function.full_name.split())


def format_usage(function: PromptFunction) -> str:
    """Return a usage line, such as `/Writing.Translate [language=…] <input>`."""
    text_input = _find_text_input(function.inputs)
    parts = [f"/{get_command_name(function)}"]
    for variable in function.inputs:
        if variable != text_input:
            parts.append(f"{variable.name}=…" if variable.needs_value else f"[{variable.name}=…]")
    if text_input:
        parts.append(f"<{text_input.name}>")
    return " ".join(parts)


def _find_text_input(inputs: Iterable[InputVariable]) -> InputVariable | None:
    """Return the input that receives the free text: `input`, else the first that needs a value."""
    return min(inputs, key=lambda v: (v.name.lower() != "input", not v.needs_value), default=None)


def _parse_arguments(function: PromptFunction, text: str) -> dict[str, str]:
    def build_error(reason: str) -> UsageError:
        return UsageError(f"{reason} Write: {format_usage(function)}")

    unassigned_inputs = {variable.name.lower(): variable for variable in function.inputs}
    arguments: dict[str, str] = {}
    while pair := _ASSIGNMENT.match(text):
        name, quoted, bare = pair.groups()
        if name.lower() in map(str.lower, arguments):
            raise build_error(f"{name} is given twice.")
        if not (variable := unassigned_inputs.pop(name.lower(), None)):
            if hint := format_suggestion(name, unassigned_inputs):
                raise build_error(f"{function.full_name} has no input named {name}.{hint}")
            break  # The free text starts with something like `x=1`.
        if bare and bare[0] in "'\"":
            raise build_error(f"The quote after {name}= must be closed, and followed by a space.")
        arguments[variable.name] = parse_string_literal(quoted) if quoted else bare
        text = text[pair.end() :]
    if text:
        if not (text_input := _find_text_input(unassigned_inputs.values())):
            raise build_error(f"{function.full_name} has no input left for the text.")
        arguments[text_input.name] = text
    if missing := [v.name for v in function.inputs if v.needs_value and v.name not in arguments]:
        raise build_error(f"{function.full_name} needs a value for {', '.join(missing)}.")
    return arguments
