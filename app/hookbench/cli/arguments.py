"""The commands and their options.

Each handler is a lambda, so that its module is imported only when the command runs.
"""

import argparse
import os
from collections.abc import Callable, Coroutine
from functools import partial
from pathlib import Path
from typing import Any, NoReturn, override

from hookbench.engine.errors import UsageError
from hookbench.engine.models.base import CALLING_SETTINGS
from hookbench.engine.version import __version__
lazy from hookbench.cli import changes, fitness, policy, prompt_tests, prompts, tools, traces, turns

type Handler = Callable[[argparse.Namespace], Coroutine[Any, Any, int]]
"""Runs a command and returns its exit status."""


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # An abbreviated option would break scripts as soon as a similar option is added.
        super().__init__(allow_abbrev=False, **options)

    @override
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See: {self.prog} --help")


class _CommandGroup:
    """The subcommands of a parser."""

    def __init__(self, parser: argparse.ArgumentParser, *, required: bool = True) -> None:
        self._subparsers = parser.add_subparsers(metavar="COMMAND", required=required)

    def add_group(self, name: str, description: str) -> _CommandGroup:
        return _CommandGroup(self._subparsers.add_parser(name, help=description))

    def add_command(self, name: str, description: str, handler: Handler) -> argparse.ArgumentParser:
        parser = self._subparsers.add_parser(name, help=description, description=description)
        parser.add_argument("--json", action="store_true", help="print one JSON value")
        parser.set_defaults(handler=handler)
        return parser


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="hookbench",
        description="Chat with any model, let it use tools, and see and control every step. "
        "With no command, opens the window.",
    )
    parser.add_argument("--version", action="version", version=f"Hookbench {__version__}")
    commands = _CommandGroup(parser, required=False)
    _add_ask_command(commands)
    _add_change_commands(commands)
    _add_prompt_commands(commands)
    _add_fitness_command(commands)
    _add_trace_commands(commands)
    _add_policy_commands(commands)
    _add_tool_commands(commands)
    return parser


def _add_ask_command(commands: _CommandGroup) -> None:
    parser = commands.add_command(
        "ask", "run one turn with a model", lambda args: turns.run_ask_command(args)
    )
    add = parser.add_argument
    add("text", help="the message, or - to read it from standard input")
    add("--conversation", metavar="ID", help="continue this conversation")
    add_repeatable = partial(add, action="append", default=[])
    add_repeatable("--attach", type=_parse_path, metavar="FILE", help="attach a text, PDF or image")
    add("--system", metavar="TEXT", help="the system prompt; saved with the conversation")
    add("--preset", metavar="NAME", help="a saved system prompt, sampling settings and tools")
    _add_turn_options(parser)


def _add_change_commands(commands: _CommandGroup) -> None:
    parser = commands.add_command(
        "changes",
        "list the files that a conversation changed",
        lambda args: changes.list_changes(args),
    )
    parser.add_argument("--diff", action="store_true", help="show each change as a diff")
    _add_change_selection(parser, "only turn N, counted from 1")
    parser = commands.add_command(
        "undo", "revert a conversation's file changes", lambda args: changes.undo_changes(args)
    )
    _add_change_selection(parser, "turn N and all later turns; default: the last turn")
    parser.add_argument(
        "--force", action="store_true", help="also revert files that you edited; redo recovers them"
    )
    parser = commands.add_command(
        "redo", "reapply undone file changes", lambda args: changes.redo_changes(args)
    )
    _add_change_selection(parser, "turn N and all later turns; default: the last undo")


def _add_change_selection(parser: argparse.ArgumentParser, turn_help: str) -> None:
    add = parser.add_argument
    add("conversation", metavar="ID")
    add("--turn", type=int, metavar="N", help=turn_help)
    file_help = "only this file or directory, relative to the workspace; repeatable"
    add("--file", action="append", dest="paths", metavar="PATH", help=file_help)


def _add_prompt_commands(commands: _CommandGroup) -> None:
    group = commands.add_group("prompt", "list, lint, render, run and test prompt functions")
    plugins_help = "a function, a plugin, or a directory of plugins"

    parser = group.add_command(
        "list", "list prompt functions", lambda args: prompts.list_functions(args)
    )
    parser.add_argument("directory", type=_parse_path, help=plugins_help)
    parser.add_argument("--name", help="load the plugin under this name")

    parser = group.add_command(
        "check", "lint prompt functions", lambda args: prompts.check_prompts(args)
    )
    parser.add_argument("directory", type=_parse_path, help=plugins_help)
    parser.add_argument("--strict", action="store_true", help="also fail on warnings")
    _add_turn_options(parser)

    for parser in (
        group.add_command(
            "render", "print a function's messages", lambda args: prompts.render_prompt(args)
        ),
        group.add_command("run", "run a function", lambda args: prompts.run_prompt(args)),
    ):
        add = parser.add_argument
        add("directory", type=_parse_path, help="the function's directory, YAML or Prompty file")
        add_repeatable = partial(add, action="append", default=[])
        add_repeatable("--var", type=_parse_variable, metavar="NAME=VALUE", help="set an input")
        _add_turn_options(parser)

    parser = group.add_command(
        "test", "run prompt tests", lambda args: prompt_tests.run_prompt_tests(args)
    )
    add = parser.add_argument
    add("directory", type=_parse_path, help=plugins_help)
    add("--junit", type=_parse_path, metavar="FILE", help="write a JUnit report")
    add("--case", metavar="TEXT", help="run only the cases whose names contain TEXT")
    add("--compare", action="append", default=[], metavar="MODEL", help="also test this model")
    add("--judge", metavar="MODEL", help="the judge model; default: --model")
    add("--no-model", action="store_true", help="skip the cases that need a model")
    add("--repeat", type=int, metavar="N", help="run each case N times")
    add("--jobs", type=int, default=4, metavar="N", help="concurrent runs per model; default: 4")
    _add_turn_options(parser)


def _add_fitness_command(commands: _CommandGroup) -> None:
    parser = commands.add_command(
        "fitness", "run the tool-calling benchmark", lambda args: fitness.run_fitness(args)
    )
    add = parser.add_argument
    add("--cases", type=_parse_path, metavar="FILE", help="default: the bundled cases")
    add("--answers", type=_parse_path, metavar="FILE", help="BFCL's file of possible answers")
    add("--compare", action="store_true", help="measure every calling mode")
    add("--save", action="store_true", help="save the best mode to the model's profile")
    _add_turn_options(parser)


def _add_trace_commands(commands: _CommandGroup) -> None:
    group = commands.add_group("trace", "search, export, verify, import, replay and delete traces")
    export_help = "a jsonl export"

    group.add_command("list", "list conversations", lambda args: traces.list_conversations(args))

    parser = group.add_command(
        "search",
        "find the messages that contain every WORD",
        lambda args: traces.search_conversations(args),
    )
    parser.add_argument("words", nargs="+", metavar="WORD")

    parser = group.add_command(
        "delete", "delete conversations permanently", lambda args: traces.delete_conversations(args)
    )
    parser.add_argument("conversations", nargs="+", metavar="ID")

    parser = group.add_command(
        "export", "export a conversation's trace", lambda args: traces.export_conversation(args)
    )
    add = parser.add_argument
    add("conversation", metavar="ID")
    add("--format", choices=["jsonl", "records", "otlp", "html", "markdown"], default="jsonl")
    add("--turn", type=int, metavar="N", help="export only turn N, counted from 1")
    add("--content", action="store_true", help="include message content in otlp spans")
    add("--collector", metavar="URL", help="send the spans to this OTLP endpoint")
    add("-o", "--output", type=_parse_path, metavar="FILE", help="default: standard output")

    parser = group.add_command(
        "verify", "check that an export is unaltered", lambda args: traces.verify_file(args)
    )
    parser.add_argument("file", type=_parse_path, help=export_help)
    parser.add_argument("--signer", metavar="FINGERPRINT", help="fail unless this key signed it")

    parser = group.add_command(
        "import", "add an export as a read-only conversation", lambda args: traces.import_file(args)
    )
    parser.add_argument("file", type=_parse_path, help=export_help)

    parser = group.add_command(
        "replay", "replay an export without side effects", lambda args: traces.replay_trace(args)
    )
    add = parser.add_argument
    add("file", type=_parse_path, help=export_help)
    add("--policy", type=_parse_path, metavar="FILE", help="default: the recorded policy")


def _add_policy_commands(commands: _CommandGroup) -> None:
    group = commands.add_group("policy", "check policies and manage remembered approvals")

    parser = group.add_command(
        "check", "validate and lint a policy file", lambda args: policy.check_policy(args)
    )
    parser.add_argument("policy", type=_parse_path, nargs="?", help="default: the active policy")
    parser.add_argument("--fix", action="store_true", help="add the settings that the file omits")

    group.add_command("grants", "list remembered approvals", lambda args: policy.list_grants(args))

    parser = group.add_command(
        "revoke", "revoke a remembered approval", lambda args: policy.revoke_grant(args)
    )
    parser.add_argument("grant", help="an id from `hookbench policy grants`")


def _add_tool_commands(commands: _CommandGroup) -> None:
    group = commands.add_group("tools", "list tools and trust files of Python tools")
    _add_turn_options(group.add_command("list", "list tools", lambda args: tools.list_tools(args)))
    for parser in (
        group.add_command(
            "trust", "load a file's tools until it changes", lambda args: tools.trust_file(args)
        ),
        group.add_command(
            "distrust", "stop loading a file's tools", lambda args: tools.distrust_file(args)
        ),
    ):
        parser.add_argument("file", type=_parse_path, help="a Python file")


def _add_turn_options(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(system=None, preset=None)
    add = parser.add_argument
    add_repeatable = partial(add, action="append", default=[])
    add("--model", help="a saved profile, starter, or KIND:NAME, such as ollama:qwen3")
    add("--base-url", metavar="URL", help="the model's server; its key is HOOKBENCH_API_KEY")
    add("--calling", choices=CALLING_SETTINGS, help="the tool-calling mode")
    add_repeatable("--plugins", type=_parse_path, metavar="DIR", help="offer its prompts as tools")
    add("--policy", type=_parse_path, metavar="FILE", help="use this policy")
    add("--workspace", type=_parse_path, metavar="DIR", help="the root of the file tools")
    add("--mcp", type=_parse_path, metavar="FILE", help="use the MCP servers in this JSON file")
    add_repeatable("--enable", metavar="TOOL", help="enable a tool, such as shell.run")
    add_repeatable("--disable", metavar="TOOL", help="disable a tool; * is a wildcard")
    add("--unlock", action="store_true", help="offer tools with side effects under evaluate-only")


def _parse_variable(text: str) -> tuple[str, str]:
    name, separator, value = text.partition("=")
    if not (name and separator):
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=VALUE")
    return name, value


def _parse_path(text: str) -> Path:
    """Return `text` as an absolute path, without resolving symbolic links."""
    return Path(os.path.abspath(os.path.expanduser(text)))  # noqa: PTH100, PTH111
