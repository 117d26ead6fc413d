"""The `hookbench trace` commands."""

from argparse import Namespace
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict, replace
from datetime import datetime

from hookbench.bootstrap import open_workbench
from hookbench.cli.output import EXIT_FAILURE, get_result_stream, print_result, print_stderr
from hookbench.cli.reporter import TurnReporter
from hookbench.engine.agent.result import TurnResult
from hookbench.engine.errors import FileError, HookbenchError, UsageError
from hookbench.engine.events import Event, Progress
from hookbench.engine.home import Home
from hookbench.engine.hooks.policy import read_policy_document
from hookbench.engine.journal.deletion import delete_in_batches
from hookbench.engine.journal.store import Conversation
from hookbench.engine.traces.exports.export import export_trace, save_trace
from hookbench.engine.traces.progress import ProgressCallback, run_with_progress
from hookbench.engine.utils.json_values import JsonObject
from hookbench.engine.utils.pluralize import format_count
lazy from hookbench.engine.traces.exports.collector import send_spans
lazy from hookbench.engine.traces.exports.importing import import_trace
lazy from hookbench.engine.traces.exports.signing import get_local_fingerprint
lazy from hookbench.engine.traces.exports.verify import VerificationError, verify_trace
lazy from hookbench.engine.traces.replay.report import ReplayReport
lazy from hookbench.engine.traces.replay.run import replay_file


async def list_conversations(args: Namespace) -> int:
    async with open_workbench() as workbench:
        conversations = workbench.journal.list_conversations(None)
    rows = [{"id": c.id, "title": c.title, "prompt": c.prompt_path or None} for c in conversations]
    return print_result(args, rows, list(map(_format_conversation, conversations)))


async def search_conversations(args: Namespace) -> int:
    async with open_workbench() as workbench:
        hits = await workbench.journal.search_messages(" ".join(args.words))
    rows = [asdict(hit) | {"snippet": "".join(hit.snippet)} for hit in hits]
    return print_result(args, rows, [f"{row['conversation']}  {row['snippet']}" for row in rows])


async def delete_conversations(args: Namespace) -> int:
    async with open_workbench() as workbench:
        conversation_ids = [
            workbench.journal.get_conversation(conversation_id).id
            for conversation_id in args.conversations
        ]
        await delete_in_batches(workbench.journal, *conversation_ids)
    return print_result(args, {"deleted": conversation_ids})


async def export_conversation(args: Namespace) -> int:
    if (args.collector or args.content) and args.format != "otlp":
        raise UsageError(f"--collector and --content require --format otlp, got {args.format}.")
    if args.json and not (args.output or args.collector):
        raise UsageError("--json requires -o FILE or --collector URL.")
    async with open_workbench() as workbench:
        source = workbench.journal.path, workbench.journal.get_conversation(args.conversation).id
    options = {"turn": args.turn, "include_content": args.content}
    summary = {"conversation": args.conversation, "format": args.format, "file": args.output}
    if args.output:
        await _run_with_progress_output(
            "Exporting",
            lambda on_progress: save_trace(
                *source, args.output, args.format, **options, on_progress=on_progress
            ),
        )
    if args.collector:
        span_count = await _run_with_progress_output(
            "Sending",
            lambda on_progress: send_spans(
                *source, args.collector, **options, on_progress=on_progress
            ),
        )
        return print_result(
            args, summary | {"spans": span_count}, [f"Sent {format_count(span_count, 'span')}."]
        )
    if not args.output:
        with closing(export_trace(*source, args.format, **options)) as lines:
            get_result_stream().buffer.writelines(lines)
        get_result_stream().flush()
    return print_result(args, summary)


async def verify_file(args: Namespace) -> int:
    try:
        verification = await _run_with_progress_output(
            "Verifying", lambda on_progress: verify_trace(args.file, on_progress)
        )
    except VerificationError as error:
        details = {"fault": error.kind, "entry": error.entry_seq, "line": error.line}
        return _report_failure(args, str(error), details)
    if args.signer is not None and args.signer.strip().lower() != verification.signer:
        error_message = f"{args.file}: signed by {verification.signer}, expected {args.signer}"
        return _report_failure(
            args, error_message, {"fault": "signer", "signer": verification.signer}
        )
    scope = f"conversation {verification.conversation!r}"
    if verification.turn is not None:
        scope = f"turn {verification.turn} of {scope}"
    signer_description = _describe_signer(verification.signer, is_expected=bool(args.signer))
    lines = [
        f"Verified: {verification.entries:,} entries of {scope} are unaltered.",
        f"Signer: {verification.signer} ({signer_description})",
        f"Head: {verification.head}",
    ]
    return print_result(args, {"intact": True, **asdict(verification)}, lines)


async def import_file(args: Namespace) -> int:
    async with open_workbench() as workbench:
        journal_path = workbench.journal.path
    try:
        result = await _run_with_progress_output(
            "Importing", lambda on_progress: import_trace(journal_path, args.file, on_progress)
        )
    except VerificationError as error:
        raise HookbenchError(f"Verification failed, not imported: {error}") from error
    signer = result.verification.signer
    print_stderr(f"Signer: {signer} ({_describe_signer(signer)})")
    return print_result(
        args, {"conversation": result.conversation_id, "signer": signer}, [result.conversation_id]
    )


async def replay_trace(args: Namespace) -> int:
    document = read_policy_document(args.policy) if args.policy else None
    if args.policy and document is None:
        raise FileError(args.policy, "is not a policy document")
    replay_report = await _run_with_progress_output(
        "Replaying", lambda on_progress: replay_file(args.file, document, on_progress)
    )
    return print_result(args, replay_report.to_json(), _format_replay_report(replay_report))


def _format_conversation(conversation: Conversation) -> str:
    updated_at = datetime.fromtimestamp(conversation.updated_at).astimezone()
    suffix = " (imported)" if conversation.is_imported else ""
    return f"{conversation.id}  {updated_at:%Y-%m-%d %H:%M}  {conversation.title}{suffix}"


def _format_replay_report(report: ReplayReport) -> list[str]:
    lines = [str(change) for change in report.changed]
    if diverged := report.diverged:
        lines.append(f"Replay diverges at entry {diverged.seq}. {diverged.diverges}")
        lines.append("Later steps are evaluated as they were recorded.")
    for reason, step_count in Counter(step.reason for step in report.unreplayable).items():
        lines.append(f"{format_count(step_count, 'step')} not replayed: {reason}")
    skipped_count = len(report.unreplayable)
    summary = f"{len(report.changed):,} of {report.steps - skipped_count:,} verdicts would change."
    if skipped_count:
        summary += f" {format_count(skipped_count, 'step')} could not be checked."
    return [*lines, summary]


def _report_failure(args: Namespace, error_message: str, details: JsonObject) -> int:
    print_result(
        args,
        {"intact": False, "error": error_message, **details},
        [f"Verification failed: {error_message}."],
    )
    return EXIT_FAILURE


def _describe_signer(signer: str, is_expected: bool = False) -> str:
    if signer == get_local_fingerprint(Home.default().journal):
        return "this installation"
    return "matches --signer" if is_expected else "another installation; confirm it with the sender"


async def _run_with_progress_output[T](title: str, work: Callable[[ProgressCallback], T]) -> T:
    """Run `work` in a thread, and print its progress to standard error."""
    reporter = TurnReporter(stream_reply=False)

    async def sink(event: Event) -> None:
        if isinstance(event, Progress):
            reporter.handle_event(replace(event, text=f"{title}: {event.fraction:.0%}"), None)

    try:
        return await run_with_progress(title, work, sink)
    finally:
        reporter.report_outcome(TurnResult("completed"))
