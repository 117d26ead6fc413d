"""The text that describes file changes, and the results of an undo or a redo."""

from collections.abc import Iterable, Sequence

from hookbench.engine.hooks.approvals.formatting import escape_invisible_characters
from hookbench.engine.tools.workspace.checkpoints.results import RestoreResult, TurnSummary
lazy from hookbench.engine.tools.workspace.checkpoints.formatting import format_repository_warning

_MAX_NAMED_PATHS = 5
_MAX_NAMED_SKIPS = 8


def count_changed_lines(diffs: Iterable[str]) -> tuple[int, int]:
    """Return the added and removed lines in `diffs`, each the unified diff of one file."""
    added_count = removed_count = 0
    for diff in diffs:
        first_hunk_offset = max(diff.find("\n@@"), 0)
        added_count += diff.count("\n+", first_hunk_offset)
        removed_count += diff.count("\n-", first_hunk_offset)
    return added_count, removed_count


def format_file_count(count: int) -> str:
    return f"{count:,} file" if count == 1 else f"{count:,} files"


def format_path(path: str) -> str:
    """Return `path` on one line, with invisible characters spelled out."""
    return escape_invisible_characters(path).replace("\n", "⟨U+000A⟩").replace("\t", "⟨U+0009⟩")


def format_paths(paths: Sequence[str]) -> str:
    text = ", ".join(map(format_path, paths[:_MAX_NAMED_PATHS]))
    omitted_count = len(paths) - _MAX_NAMED_PATHS
    return f"{text} and {omitted_count:,} more" if omitted_count > 0 else text


def format_turns(turns: Sequence[int]) -> str:
    """Return ascending `turns` as "turn 2", "turns 2 and 4" or "9 turns from 2 to 14"."""
    *earlier_turns, last_turn = turns
    if not earlier_turns:
        return f"turn {last_turn}"
    if len(turns) > _MAX_NAMED_PATHS:
        return f"{len(turns):,} turns from {turns[0]} to {last_turn}"
    return f"turns {', '.join(map(str, earlier_turns))} and {last_turn}"


def format_turn_title(summary: TurnSummary) -> str:
    return f"{format_file_count(summary.file_count)} changed"


def format_undone_count(summary: TurnSummary) -> str:
    if summary.undone_count == summary.file_count:
        return "Undone"
    return f"{summary.undone_count:,} undone" if summary.undone_count else ""


def describe_restored_files(restore: RestoreResult) -> str:
    subject = "Redo" if restore.is_redo else "Undo"
    if restore.first_turn != restore.last_turn:
        subject += f" of turns {restore.first_turn} to {restore.last_turn}"
    verb = "reapplied" if restore.is_redo else "restored"
    if not restore.restored:
        return f"{subject} {verb} no files."
    clauses = (
        f"{action} {format_file_count(len(paths))}: {format_paths(paths)}"
        for action, paths in ((verb, restore.written), ("removed", restore.removed))
        if paths
    )
    return f"{subject} {'; '.join(clauses)}"


def describe_restore_warnings(restore: RestoreResult) -> str:
    """Name the skipped files with their reasons, and the files that may have held user edits."""
    lines = []
    if restore.skipped:
        lines.append(f"Skipped {format_file_count(len(restore.skipped))}:")
        lines += (
            f"{format_path(file.path)}: {escape_invisible_characters(file.reason)}"
            for file in restore.skipped[:_MAX_NAMED_SKIPS]
        )
    if (omitted_count := len(restore.skipped) - _MAX_NAMED_SKIPS) > 0:
        lines.append(f"Review lists the other {omitted_count:,}.")
    if restore.repositories:
        lines.append(escape_invisible_characters(format_repository_warning(restore)))
    if restore.unverified and not restore.is_redo:
        lines.append(
            f"If you saved {format_paths(restore.unverified)} while a command ran, your edits "
            "were reverted too. Redo reapplies them."
        )
    return "\n".join(lines)
