"""Checks of names: unknown functions, invalid arguments, and undeclared or unused variables."""

import re
from collections.abc import Iterator
from functools import partial

from hookbench.engine.errors import ToolError
from hookbench.engine.prompts.binding import (
    bind_arguments,
    normalize_parameter_name,
    resolve_function,
)
from hookbench.engine.prompts.config import DEFAULT_FORMAT, format_suggestion
from hookbench.engine.prompts.diagnostics import Diagnostic
from hookbench.engine.prompts.function_choice import FUNCTION_CHOICE_KEY, FunctionChoice
from hookbench.engine.prompts.lint.context import PYTHON_RUNTIME, LintContext
from hookbench.engine.prompts.template import FunctionCall, get_called_functions
from hookbench.engine.tools.base import Tool, find_tool
from hookbench.engine.tools.workspace import FILE_TOOL_NAMES


def check_names(context: LintContext) -> Iterator[Diagnostic]:
    callees: dict[str, Tool] = {}
    for name in dict.fromkeys(get_called_functions(context.function.template)):
        try:
            callees[name] = resolve_function(partial(find_tool, context.tools), name)
        except ToolError as error:
            if not _is_file_tool(name):
                message = f"{error}{_format_hint(context, name)}"
                yield context.template.report_name(name, "unknown-function", message, "error")
    for span, block in context.blocks.items():
        if isinstance(block, FunctionCall) and block.function in callees:
            yield from _check_arguments(context, block, callees[block.function], span)
    yield from _check_function_choice(context)
    yield from _check_undeclared_variables(context)
    yield from _check_unused_inputs(context, list(callees.values()))


def _is_file_tool(name: str) -> bool:
    """Return whether `name` is a file tool, which exists only once a run has a workspace."""
    return re.sub("[-_]", ".", name.lower(), count=1) in FILE_TOOL_NAMES


def _format_hint(context: LintContext, name: str) -> str:
    if context.template_format == DEFAULT_FORMAT and "." not in name:
        return f" For a variable, write {{{{${name}}}}}."
    return format_suggestion(name, (tool.name for tool in context.tools))


def _check_arguments(
    context: LintContext, call: FunctionCall, tool: Tool, span: tuple[int, int]
) -> Iterator[Diagnostic]:
    report = partial(context.template.report_span, *span)
    values = {variable.name.lower(): "" for variable in context.function.inputs}
    if tool.name == context.function.full_name:
        yield report("recursive-call", f"{tool.name} calls itself unconditionally.", "error")
    try:
        arguments = bind_arguments(tool, *call.evaluate_arguments(values), values)
    except ToolError as error:
        yield report("invalid-arguments", str(error), "error")
        return
    argument_names = {normalize_parameter_name(tool, name) for name in call.named}
    for name in sorted(argument_names.difference(map(str.lower, tool.parameters))):
        hint = format_suggestion(name, tool.parameters)
        yield report("invalid-arguments", f'{tool.name} has no parameter "{name}".{hint}')
    for name in tool.schema.get("required", ()):
        if name not in arguments:
            message = f'{tool.name} needs "{name}", which neither the call nor an input provides.'
            yield report("invalid-arguments", message)
    if tool.source == "prompt" and not f".{tool.name}".endswith(f".{call.function}"):
        yield report("portability", f"{PYTHON_RUNTIME} is case-sensitive. Write {tool.name}.")


def _check_function_choice(context: LintContext) -> Iterator[Diagnostic]:
    choices = [
        FunctionChoice.from_setting(settings.get(FUNCTION_CHOICE_KEY))
        for settings in context.function.config.services.values()
    ]
    for name in dict.fromkeys([*(choice.functions or ()) for choice in choices]):
        try:
            resolve_function(partial(find_tool, context.tools), name)
        except ToolError:
            if not _is_file_tool(name):
                hint = format_suggestion(name, (tool.name for tool in context.tools))
                message = f"There is no function named {name} for the model to call.{hint}"
                yield context.definition.source.report_match(
                    rf"(?<![\w.]){re.escape(name)}", "unknown-function", message, "error"
                )


def _check_undeclared_variables(context: LintContext) -> Iterator[Diagnostic]:
    declared = {variable.name.lower(): variable.name for variable in context.function.config.inputs}
    spellings = dict(declared)
    sigil = "$" if context.template_format == DEFAULT_FORMAT else ""
    for name in dict.fromkeys(context.function.template.variables):
        report = partial(context.template.report_name, sigil + name)
        if name.lower() not in spellings:
            hint = format_suggestion(name, declared.values())
            yield report("undeclared-variable", f'The variable "{name}" is not declared.{hint}')
        if (first_spelling := spellings.setdefault(name.lower(), name)) != name:
            message = f'{PYTHON_RUNTIME} is case-sensitive: "{name}" is not "{first_spelling}".'
            yield report("portability", message)


def _check_unused_inputs(context: LintContext, callees: list[Tool]) -> Iterator[Diagnostic]:
    """An input also counts as used if a callee has a parameter of that name, and so inherits it."""
    inherited_names = [*tool.parameters for tool in callees]
    used_names = {name.lower() for name in (*context.function.template.variables, *inherited_names)}
    for variable in context.function.config.inputs:
        if variable.name.lower() not in used_names:
            message = f'The input "{variable.name}" is never used.'
            yield context.definition.source.report_key(variable.name, "unused-input", message)
