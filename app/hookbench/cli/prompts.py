"""The commands `hookbench prompt list`, `check`, `render` and `run`."""

from argparse import Namespace
from dataclasses import asdict
from pathlib import Path

from hookbench.cli.output import EXIT_FAILURE, EXIT_SUCCESS, print_result, print_stderr
from hookbench.cli.turns import open_cli_workbench, resolve_setup, run_turn
from hookbench.engine.errors import PromptError, UsageError
from hookbench.engine.messages import Message
from hookbench.engine.prompts.chat_markup import serialize_message
from hookbench.engine.prompts.function import PreviewContext, PromptFunction
from hookbench.engine.prompts.lint.linter import lint_saved_function
from hookbench.engine.prompts.loader import (
    PLUGIN_NAME_PATTERN,
    PROMPT_FILE,
    LoadResult,
    load_library,
)
from hookbench.engine.settings import ChatSetup, Settings
from hookbench.engine.tools.base import Tool
from hookbench.engine.utils.json_values import JsonObject
from hookbench.engine.utils.pluralize import format_count
from hookbench.engine.workbench import Workbench


async def list_functions(args: Namespace) -> int:
    if args.name is not None and not PLUGIN_NAME_PATTERN.fullmatch(args.name):
        raise UsageError(f"--name must consist of A-Z, a-z, 0-9 and _, got {args.name!r}.")
    library = load_library(args.directory, args.name)
    for diagnostic in library.diagnostics:
        print_stderr(str(diagnostic))
    result = {
        "functions": [_serialize_function(function) for function in library.functions],
        "problems": [asdict(diagnostic) for diagnostic in library.diagnostics],
    }
    print_result(args, result, [_format_signature(function) for function in library.functions])
    return EXIT_SUCCESS if library.functions else EXIT_FAILURE


def _serialize_function(function: PromptFunction) -> JsonObject:
    return {
        "plugin": function.plugin,
        "name": function.name,
        "description": function.config.description,
        "inputs": [
            {"name": variable.name, "default": variable.default, "required": variable.required}
            for variable in function.inputs
        ],
    }


def _format_signature(function: PromptFunction) -> str:
    inputs = ", ".join(variable.name for variable in function.inputs)
    return " ".join([f"{function.full_name}({inputs})", *function.config.description.split()])


async def check_prompts(args: Namespace) -> int:
    library = load_library(args.directory)
    is_function = any(entry.files.function_path == args.directory for entry in library.entries)
    plugin_directory = args.directory.parent if is_function else args.directory
    async with open_cli_workbench(args) as workbench:
        tools = await _list_template_tools(args, workbench, plugin_directory)
    diagnostics = list(library.directory_diagnostics)
    for entry in library.entries:
        diagnostics += lint_saved_function(entry, tools)
    print_result(args, {"problems": list(map(asdict, diagnostics))}, list(map(str, diagnostics)))
    error_count = sum(diagnostic.severity == "error" for diagnostic in diagnostics)
    counts = {
        "function": len(library.entries),
        "error": error_count,
        "warning": len(diagnostics) - error_count,
    }
    print_stderr(", ".join(format_count(count, noun) for noun, count in counts.items()))
    return EXIT_FAILURE if error_count or (args.strict and diagnostics) else EXIT_SUCCESS


async def _list_template_tools(
    args: Namespace, workbench: Workbench, plugin_directory: Path
) -> list[Tool]:
    """Return the tools that a template may call. MCP servers start only with `--mcp`."""
    setup = await resolve_setup(args, workbench, ChatSetup())
    catalog = await workbench.tool_registry.build_catalog(
        setup, workbench.policy.load_policy(), plugin_directory, start_servers=bool(args.mcp)
    )
    return catalog.tools


async def render_prompt(args: Namespace) -> int:
    function = _load_function(args)
    async with open_cli_workbench(args) as workbench:
        tools = await _list_template_tools(args, workbench, args.directory.parent)
        preview = PreviewContext(tools, _get_model_name(args.model, workbench.settings.read()))
    prompt = await function.render(dict(args.var), preview)
    if prompt.warning:
        print_stderr(prompt.warning)
    for name in preview.skipped_calls:
        print_stderr(f"Not run: {name}")
    result = {
        "messages": list(map(serialize_message, prompt.messages)),
        "settings": function.config.get_settings(preview.model_name),
    }
    return print_result(args, result, ["\n\n".join(map(_format_message, prompt.messages))])


def _format_message(message: Message) -> str:
    lines = [f"[{message.role}]", message.content]
    for url in message.images:
        excerpt = url if len(url) <= 80 else f"{url[:80]}…"
        lines.append(f"[image: {excerpt}]")
    return "\n".join(lines)


def _get_model_name(requested: str | None, settings: Settings) -> str:
    """Return the model name that selects a prompt's settings, without contacting a server."""
    name = requested or settings.model
    profile_models = {profile.name: profile.model for profile in settings.profiles}
    return profile_models.get(name) or name.split(":", 1)[-1]


async def run_prompt(args: Namespace) -> int:
    return await run_turn(
        args, _load_function(args).invocation(dict(args.var)), prompt=args.directory
    )


def _load_function(args: Namespace) -> PromptFunction:
    """Load the function at `args.directory`, and print its warnings and those about `args.var`."""
    entry = _load_entry(args.directory)
    if not (function := entry.function):
        raise PromptError(str(entry.diagnostics[0]))
    for diagnostic in entry.diagnostics:
        print_stderr(str(diagnostic))
    provided_names = {name.lower() for name, _ in args.var}
    for name in (variable.name for variable in function.inputs if variable.needs_value):
        if name.lower() not in provided_names:
            print_stderr(f"No value for {name}, so it is empty. Set one with --var {name}=…")
    for name in sorted(provided_names - {variable.name.lower() for variable in function.inputs}):
        print_stderr(f"{function.full_name} has no input named {name}.")
    return function


def _load_entry(path: Path) -> LoadResult:
    entries = load_library(path).entries
    for entry in entries:
        if entry.files.function_path == path:
            return entry
    reason = f"has no {PROMPT_FILE}" if path.is_dir() else "is not a directory or a function file"
    names = ", ".join(str(entry.files.function_path.relative_to(path)) for entry in entries[:8])
    hint = f" Its functions are: {names}." if names else ""
    raise PromptError(f"{path} {reason}.{hint}")
