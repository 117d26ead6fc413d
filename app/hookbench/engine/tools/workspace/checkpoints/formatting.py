"""Text about checkpoints, for the approval dialog, the trace and the model."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence

from hookbench.engine.tools.workspace.checkpoints.limits import GAP_DESCRIPTIONS
from hookbench.engine.tools.workspace.checkpoints.results import RestoreResult
from hookbench.engine.utils.pluralize import format_count

UNVERIFIED_WARNING = (
    "changed during an unmonitored command, so undo also reverts any edit that you saved meanwhile"
)
_MAX_NAMED_PATHS = 20
_MAX_NAMED_GAPS = 3


def format_paths(paths: Sequence[str], limit: int = _MAX_NAMED_PATHS) -> str:
    """Quote each path, because a file name can imitate the text around it."""
    text = ", ".join(json.dumps(path, ensure_ascii=False) for path in paths[:limit])
    return text if len(paths) <= limit else f"{text} and {len(paths) - limit:,} more"


def format_gaps(gaps: Iterable[Sequence[str]]) -> list[str]:
    paths_by_gap = defaultdict(list)
    for path, gap in sorted(map(tuple, gaps)):
        paths_by_gap[gap].append(path)
    return [
        f"Undo cannot restore {format_paths(paths, _MAX_NAMED_GAPS)}: {GAP_DESCRIPTIONS[gap]}."
        for gap, paths in paths_by_gap.items()
    ]


def format_turns(result: RestoreResult) -> str:
    first, last = result.first_turn, result.last_turn
    return f"turn {first}" if first == last else f"turns {first} to {last}"


def format_restore_notice(result: RestoreResult) -> str:
    verb = "reapplied" if result.is_redo else "undid"
    sentences = [f"The user {verb} file changes of {format_turns(result)}."]
    for action, paths in (("Restored", result.written), ("Removed", result.removed)):
        if paths:
            sentences.append(f"{action} {format_count(len(paths), 'file')}: {format_paths(paths)}.")
    paths_by_reason = defaultdict(list)
    for skipped in result.skipped:
        paths_by_reason[skipped.reason].append(skipped.path)
    for reason, paths in paths_by_reason.items():
        sentences.append(f"Skipped {format_paths(paths)}: {reason}.")
    return " ".join(filter(None, [*sentences, format_repository_warning(result)]))


def format_repository_warning(result: RestoreResult) -> str:
    if not result.repositories:
        return ""
    return (
        f"{format_paths(result.repositories)} changed while a command ran, and was not restored: "
        "undo does not cover commits, branches or anything else in a git directory."
    )
