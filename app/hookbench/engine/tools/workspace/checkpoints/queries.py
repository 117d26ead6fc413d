"""Lists, summaries and diffs of the recorded changes."""

import json
from collections.abc import Callable, Sequence
from itertools import groupby
from operator import attrgetter

import webencodings

from hookbench.engine.errors import FileError
from hookbench.engine.tools.workspace.checkpoints.change_log import (
    NetChange,
    StoredChange,
    merge_changes,
    read_changes,
)
from hookbench.engine.tools.workspace.checkpoints.file_state import FileState
from hookbench.engine.tools.workspace.checkpoints.formatting import UNVERIFIED_WARNING, format_paths
from hookbench.engine.tools.workspace.checkpoints.limits import GAP_DESCRIPTIONS
from hookbench.engine.tools.workspace.checkpoints.restores import read_results
from hookbench.engine.tools.workspace.checkpoints.results import (
    CallSummary,
    ChangeSummary,
    ChangeType,
    FileChange,
    FileDiff,
    TurnSummary,
)
from hookbench.engine.tools.workspace.checkpoints.store import CheckpointStore
from hookbench.engine.utils.diff import format_unified_diff
from hookbench.engine.utils.files import MAX_TEXT_BYTES
from hookbench.engine.utils.pluralize import format_count


def list_file_changes(changes: Sequence[StoredChange]) -> list[FileChange]:
    """Return the net change to each path in each turn."""
    return [
        _to_file_change(net, turn)
        for turn, turn_changes in groupby(changes, attrgetter("turn"))
        for net in merge_changes(turn_changes)
        if net.is_listed
    ]


def summarize_changes(
    store: CheckpointStore, conversation_id: str, turn: int | None
) -> ChangeSummary:
    turns = []
    all_changes = read_changes(store, conversation_id, turn, turn)
    for number, group in groupby(all_changes, attrgetter("turn")):
        changes = list(group)
        calls = [
            _summarize_call(store, checkpoint_id, list(call_changes))
            for checkpoint_id, call_changes in groupby(changes, attrgetter("checkpoint_id"))
        ]
        if calls := [call for call in calls if call.file_count]:
            files = list_file_changes(changes)
            turns.append(TurnSummary(number, len(files), sum(f.is_undone for f in files), calls))
    return ChangeSummary(turns, read_results(store, conversation_id))


def build_diff(
    store: CheckpointStore, change: FileChange, mask_file: Callable[[str, str], str]
) -> FileDiff:
    """`mask_file` receives a file's text and its path."""
    before, after = change.before, change.after
    notes = _describe_metadata(before, after)
    files = [state for state in (before, after) if state.kind == "file"]
    if not files or before.has_same_content(after):
        return FileDiff("", notes)
    sizes = " to ".join(format_count(state.size, "byte") for state in files)
    if gap := before.gap or after.gap:
        return FileDiff("", [*notes, f"Not in the checkpoint ({GAP_DESCRIPTIONS[gap]}), {sizes}"])
    if max(state.size for state in files) > MAX_TEXT_BYTES:
        return FileDiff("", [*notes, f"Too large for a diff, {sizes}"])
    try:
        old, new = _load_text(store, before), _load_text(store, after)
    except FileError as error:
        return FileDiff("", [*notes, f"The stored {error.reason}"])
    if old is None or new is None:
        return FileDiff("", [*notes, f"Binary file, {sizes}"])
    if old == new:
        return FileDiff("", [*notes, "The encoding changed" if old else "Empty file"])
    if old.replace("\r\n", "\n") == new.replace("\r\n", "\n"):
        notes.append("Only line endings changed")
    old, new = mask_file(old, change.path), mask_file(new, change.path)
    if old == new:
        return FileDiff("", [*notes, "Only masked values changed"])
    name = change.path if change.path.isprintable() else format_paths([change.path])
    return FileDiff(format_unified_diff(name, old if before.kind == "file" else None, new), notes)


def _to_file_change(net: NetChange, turn: int) -> FileChange:
    change_type: ChangeType = "modified"
    if "absent" in (net.before.kind, net.after.kind):
        change_type = "deleted" if net.after.kind == "absent" else "created"
    return FileChange(
        path=net.path,
        turn=turn,
        change_type=change_type,
        before=net.before,
        after=net.after,
        is_undone=net.changes[-1].undone_by is not None,
        warning=net.skip_reason or (UNVERIFIED_WARNING if net.is_unverified else ""),
        root=net.root,
    )


def _summarize_call(
    store: CheckpointStore, checkpoint_id: int, changes: Sequence[StoredChange]
) -> CallSummary:
    query = "SELECT call_id, parent_message, seq FROM checkpoints WHERE id = ?"
    call_id, parent_message_id, seq = store.db.execute(query, (checkpoint_id,)).fetchone()
    file_count = sum(net.is_listed for net in merge_changes(changes))
    return CallSummary(checkpoint_id, json.loads(call_id), parent_message_id, seq, file_count)


def _load_text(store: CheckpointStore, state: FileState) -> str | None:
    """Return None for binary content. A byte that is not valid UTF-8 becomes an escape."""
    if state.kind != "file":
        return ""
    text: str = webencodings.decode(
        store.read_content(state.digest), "utf-8", errors="backslashreplace"
    )[0]
    return None if "\0" in text else text


def _describe_metadata(before: FileState, after: FileState) -> list[str]:
    notes = []
    old, new = _describe_kind(before), _describe_kind(after)
    if before.kind == "absent" or after.kind == "absent":
        if "file" not in (before.kind, after.kind):
            notes.append(f"Deleted {old}" if after.kind == "absent" else f"New {new}")
        elif after.mode & 0o111:
            notes.append(f"Mode {after.mode:o}")
    elif old != new:
        notes.append(f"From {old} to {new}")
    elif before.mode != after.mode:
        notes.append(f"Mode {before.mode:o} to {after.mode:o}")
    if after.links and before.inode != after.inode:
        notes.append(f"Hard link to {format_paths(after.links)}")
    elif before.link_count > 1 and after.kind != "absent" and before.inode != after.inode:
        notes.append("No longer a hard link")
    return notes


def _describe_kind(state: FileState) -> str:
    if state.kind == "symlink":
        return f"symbolic link to {format_paths([state.target])}"
    return "special file" if state.kind == "special" else state.kind
