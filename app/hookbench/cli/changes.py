"""The `changes`, `undo` and `redo` commands."""

from argparse import Namespace
from collections.abc import Sequence
from itertools import groupby
from operator import attrgetter
from pathlib import Path

from hookbench.bootstrap import open_workbench
from hookbench.cli.output import print_result
from hookbench.engine.tools.workspace.checkpoints.formatting import (
    format_paths,
    format_repository_warning,
    format_turns,
)
from hookbench.engine.tools.workspace.checkpoints.results import FileChange, FileDiff, RestoreResult
from hookbench.engine.undo import ChangeHistory, validate_turn
from hookbench.engine.utils.json_values import JsonObject
from hookbench.engine.utils.pluralize import format_count


async def list_changes(args: Namespace) -> int:
    async with open_workbench() as workbench:
        validate_turn(workbench.journal, args.conversation, args.turn)
        history = ChangeHistory(workbench.home, workbench.journal, args.conversation)
        changes = await history.list_changes(args.turn)
        if args.paths:
            changes = [change for change in changes if _is_selected(change, args.paths)]
        diffs = await history.load_diffs(changes) if args.diff and changes else []
    rows = list(map(serialize_change, changes))
    for row, diff in zip(rows, diffs, strict=False):
        row |= {"diff": diff.text, "notes": list(diff.notes)}
    return print_result(args, {"files": rows}, _format_changes(changes, diffs))


async def undo_changes(args: Namespace) -> int:
    async with open_workbench() as workbench:
        history = ChangeHistory(workbench.home, workbench.journal, args.conversation)
        result = await history.undo(args.turn, paths=args.paths, force=args.force)
        lines = _format_result(result, args.conversation)
        if not result.message_id and args.turn is None:
            turns = (await history.summarize()).turns
            if remaining := [t.turn for t in turns if t.undone_count < t.file_count]:
                command = f"hookbench undo {args.conversation} --turn {remaining[-1]}"
                lines.append(f"To undo the latest remaining changes: {command}")
    return print_result(args, _serialize_result(result), lines)


async def redo_changes(args: Namespace) -> int:
    async with open_workbench() as workbench:
        history = ChangeHistory(workbench.home, workbench.journal, args.conversation)
        result = await history.redo(args.turn, paths=args.paths)
    return print_result(args, _serialize_result(result), _format_result(result, args.conversation))


def serialize_change(change: FileChange) -> JsonObject:
    return {
        "path": change.path,
        "change_type": change.change_type,
        "turn": change.turn,
        "is_undone": change.is_undone,
        "warning": change.warning,
    }


def format_turn_summary(conversation_id: str, turn: int, file_count: int) -> str:
    return (
        f"{format_count(file_count, 'file')} changed\n"
        f"  Review: hookbench changes {conversation_id} --turn {turn} --diff\n"
        f"  Undo:   hookbench undo {conversation_id} --turn {turn}"
    )


def _is_selected(change: FileChange, paths: Sequence[str]) -> bool:
    return any((change.root / change.path).is_relative_to(change.root / Path(p)) for p in paths)


def _format_changes(changes: Sequence[FileChange], diffs: Sequence[FileDiff]) -> list[str]:
    lines, remaining_diffs = [], iter(diffs)
    for turn, group in groupby(changes, attrgetter("turn")):
        turn_changes = list(group)
        lines.append(f"Turn {turn}: {format_count(len(turn_changes), 'file')} changed")
        for change in turn_changes:
            remark = "undone" if change.is_undone else change.warning
            line = f"  {change.change_type:8}  {_format_path(change.path)}"
            lines.append(f"{line}  ({remark})" if remark else line)
            if diff := next(remaining_diffs, None):
                lines += (f"            {note}" for note in diff.notes)
                lines += [diff.text, ""] if diff.text else []
    return lines or ["No files changed."]


def _serialize_result(result: RestoreResult) -> JsonObject:
    return {
        "restored": list(result.restored),
        "skipped": [{"path": file.path, "reason": file.reason} for file in result.skipped],
        "removed": list(result.removed),
        "repositories": list(result.repositories),
        "unverified": list(result.unverified),
    }


def _format_result(result: RestoreResult, conversation_id: str) -> list[str]:
    action = "redo" if result.is_redo else "undo"
    if not result.message_id:
        return [f"Nothing to {action}."]
    lines = [
        f"{action.capitalize()} of {format_turns(result)}: "
        f"{format_count(len(result.written), 'file')} restored, {len(result.removed):,} removed, "
        f"{len(result.skipped):,} skipped"
    ]
    lines += (f"  restored  {_format_path(path)}" for path in result.written)
    lines += (f"  removed   {_format_path(path)}" for path in result.removed)
    lines += (f"  skipped   {_format_path(s.path)}  ({s.reason})" for s in result.skipped)
    lines += filter(None, [format_repository_warning(result)])
    if any(file.can_force for file in result.skipped):
        command = f"hookbench undo {conversation_id} --turn {result.first_turn} --force --file PATH"
        lines.append(f"To revert a skipped file anyway (redo recovers it): {command}")
    if result.unverified:
        lines.append(
            f"An unmonitored command changed {format_paths(result.unverified)}. If you saved one "
            f"while it ran, recover it with: hookbench redo {conversation_id} --file PATH"
        )
    elif result.restored and not result.is_redo:
        lines.append(f"To reapply them: hookbench redo {conversation_id}")
    return lines


def _format_path(path: str) -> str:
    """Quote a path that could otherwise imitate another line."""
    return path if path.isprintable() else format_paths([path])
