"""The `ask` command, and the single turn that it shares with `prompt run`."""

import os
import sys
from argparse import Namespace
from contextlib import AbstractAsyncContextManager
from fnmatch import fnmatchcase
from pathlib import Path

lazy import webencodings

from hookbench.bootstrap import open_workbench
from hookbench.cli.approver import TerminalApprover
from hookbench.cli.output import EXIT_BLOCKED, EXIT_FAILURE, EXIT_SUCCESS, print_json, print_stderr
from hookbench.cli.reporter import TurnReporter
from hookbench.cli.signals import install_stop_handlers
from hookbench.engine.agent.result import TurnResult
from hookbench.engine.chat import Chat, get_profile
from hookbench.engine.errors import FileError, UsageError
from hookbench.engine.hooks.context import MAX_CONTEXT_BYTES
from hookbench.engine.hooks.policy.lint import lint_policy
from hookbench.engine.invocation import TurnInput
from hookbench.engine.messages import Message
from hookbench.engine.settings import ChatSetup
from hookbench.engine.tools.documents.attachments import read_attachment
from hookbench.engine.undo import ChangeHistory
from hookbench.engine.utils.json_values import JsonObject
from hookbench.engine.workbench import Workbench
lazy from hookbench.cli import changes
lazy from hookbench.engine.tools.workspace.checkpoints.results import FileChange

_EXIT_STATUS_BY_OUTCOME = frozendict(completed=EXIT_SUCCESS, blocked=EXIT_BLOCKED)


async def run_ask_command(args: Namespace) -> int:
    text = _read_stdin() if args.text == "-" else args.text
    if not text.strip():
        raise UsageError("The message is empty.")
    message = Message("user", text, attachments=tuple(map(read_attachment, args.attach)))
    return await run_turn(args, message, conversation=args.conversation)


def _read_stdin() -> str:
    data = sys.stdin.buffer.read(MAX_CONTEXT_BYTES + 1)
    if len(data) > MAX_CONTEXT_BYTES:
        raise UsageError(f"Standard input is larger than {MAX_CONTEXT_BYTES >> 20} MiB.")
    try:
        return str(webencodings.decode(data, "utf-8", errors="strict")[0])
    except UnicodeDecodeError as error:
        raise UsageError(f"Standard input is not UTF-8 text: {error.reason}.") from error


def open_cli_workbench(args: Namespace) -> AbstractAsyncContextManager[Workbench]:
    return open_workbench(policy=args.policy, plugins=args.plugins, mcp=args.mcp)


async def resolve_setup(args: Namespace, workbench: Workbench, stored: ChatSetup) -> ChatSetup:
    """Return the `stored` setup with the command-line options applied. Nothing is saved."""
    if args.workspace and not args.workspace.is_dir():
        raise UsageError(f"--workspace {args.workspace} is not a directory.")
    if args.preset:
        if (preset := workbench.settings.read().presets.get(args.preset)) is None:
            raise UsageError(f"--preset: there is no preset named {args.preset}.")
        stored = stored.model_copy(update=dict(preset))
    changes_model = args.model not in (None, stored.model)
    overrides = {
        "system": args.system,
        "model": args.model,
        "base_url": args.base_url or ("" if changes_model else None),
        "calling": args.calling,
        "workspace": args.workspace and str(args.workspace),
        "unlocked": args.unlock or None,
    }
    setup = stored.model_copy(
        update={key: value for key, value in overrides.items() if value is not None}
    )
    if args.enable or args.disable:
        switches = await _resolve_tool_switches(args, workbench, setup)
        setup = setup.model_copy(update={"switches": switches})
    return setup


async def _resolve_tool_switches(
    args: Namespace, workbench: Workbench, setup: ChatSetup
) -> dict[str, bool]:
    catalog = await workbench.tool_registry.build_catalog(setup, workbench.policy.load_policy())
    switches = dict(setup.switches)
    for option, patterns in (("--disable", args.disable), ("--enable", args.enable)):
        for pattern in patterns:
            names = [tool.name for tool in catalog.tools if fnmatchcase(tool.name, pattern)]
            if not names:
                raise UsageError(f"{option} {pattern} matches no tool. See: hookbench tools list")
            switches |= dict.fromkeys(names, option == "--enable")
    return switches


async def run_turn(
    args: Namespace,
    request: TurnInput,
    conversation: str | None = None,
    prompt: Path | None = None,
) -> int:
    """Run `request` in `conversation`, or else in a new one, and return the exit status."""
    reporter = TurnReporter(stream_reply=not args.json)
    async with open_cli_workbench(args) as workbench:
        stored = workbench.journal.get_conversation(conversation).setup if conversation else {}
        setup = await resolve_setup(args, workbench, ChatSetup.model_validate(stored))
        get_profile(workbench, setup)  # An unknown model is a usage error, not a failed turn.
        _print_policy_warnings(workbench)
        approver = TerminalApprover() if os.isatty(0) and os.isatty(2) else None
        is_new = not conversation
        conversation = conversation or Chat.create(workbench, setup, prompt)
        turn = workbench.journal.get_position(conversation).turn_count + 1
        async with Chat(workbench, conversation, approver, reporter.handle_event) as chat:
            install_stop_handlers(chat.stop)
            result = await chat.send(request, setup=setup)
        file_changes = await _list_turn_changes(workbench, conversation, turn, reporter)
        if is_new and not reporter.records:  # The turn never started, so discard the conversation.
            workbench.journal.delete_conversations(conversation)
            conversation = None
    reporter.report_outcome(result)
    if args.json:
        files = [changes.serialize_change(change) for change in file_changes]
        turn_json = _build_turn_json(conversation, result, reporter.records)
        print_json(turn_json | {"files": files} if files else turn_json)
    elif conversation and file_changes:
        print_stderr(changes.format_turn_summary(conversation, turn, len(file_changes)))
    elif conversation and sys.stderr.isatty():
        print_stderr(f"Conversation {conversation}")
    return _EXIT_STATUS_BY_OUTCOME.get(result.outcome, EXIT_FAILURE)


async def _list_turn_changes(
    workbench: Workbench, conversation: str, turn: int, reporter: TurnReporter
) -> list[FileChange]:
    if not reporter.records:
        return []
    try:
        return await ChangeHistory(workbench.home, workbench.journal, conversation).list_changes(
            turn
        )
    except FileError as error:
        print_stderr(f"hookbench: cannot list the changed files: {error}")
        return []


def _print_policy_warnings(workbench: Workbench) -> None:
    policy = workbench.policy.load_policy()
    if not policy.is_enforcing:
        print_stderr("Evaluate only: the policy records verdicts and enforces nothing.")
    if warnings := lint_policy(policy):
        print_stderr(
            f"{policy.path}: {' '.join(warnings)} To fix it: hookbench policy check --fix FILE"
        )


def _build_turn_json(
    conversation: str | None, result: TurnResult, records: list[JsonObject]
) -> JsonObject:
    turn: JsonObject = {
        "conversation": conversation,
        "outcome": result.outcome,
        "text": result.text,
    }
    if result.problem:
        turn["error"] = result.problem
    tool_calls = [
        {
            "name": outcome.call.name,
            "args": outcome.call.args,
            "ran": outcome.ran,
            "result": outcome.value,
            "status": outcome.status,
        }
        for outcome in result.calls
    ]
    return turn | {"tool_calls": tool_calls, "records": records}
