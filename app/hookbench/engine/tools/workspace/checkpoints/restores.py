"""Undo and redo. The plan is committed first, so that another process can finish it."""

import json
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path

from hookbench.engine.errors import UsageError
from hookbench.engine.messages import generate_id
from hookbench.engine.tools.workspace.checkpoints.change_log import (
    NetChange,
    StoredChange,
    merge_changes,
    read_changes,
    select_paths,
)
from hookbench.engine.tools.workspace.checkpoints.directories import read_path_state
from hookbench.engine.tools.workspace.checkpoints.results import RestoreResult, SkippedFile
from hookbench.engine.tools.workspace.checkpoints.store import CheckpointStore, encode_json
from hookbench.engine.tools.workspace.checkpoints.tree_restore import (
    CHANGED_SINCE,
    RestoreStep,
    TreeRestore,
)


def restore_changes(
    store: CheckpointStore,
    conversation_id: str,
    changes: Sequence[StoredChange],
    paths: Sequence[str] | None,
    *,
    is_redo: bool,
    is_forced: bool = False,
    repositories: Sequence[tuple[int, str]] = (),
) -> RestoreResult:
    """Undo or redo `changes`, or only those to `paths`. The caller holds the conversation lock.

    `repositories` is a result of `read_changed_repositories`, to report.
    """
    merged = merge_changes(changes)
    if paths is not None:
        merged = select_paths(merged, paths)
    if not (repositories or any(net.is_listed for net in merged)):
        return RestoreResult(is_redo)
    if is_redo:
        merged = [_end_at_forced_undo(net) for net in merged]
    elif is_forced:
        for net in merged:
            _store_current_state(store, net)
    selected = [change for net in merged for change in net.changes]
    turns = {change.turn for change in selected} | {turn for turn, _ in repositories}
    planned = RestoreResult(
        is_redo,
        min(turns),
        max(turns),
        message_id=generate_id(),
        repositories=sorted({path for _, path in repositories}),
        is_forced=is_forced,
    )
    with store.begin_write() as db:
        db.executemany(
            "UPDATE changes SET replaced = ? WHERE id = ?",
            [(encode_json(change.replaced), change.id) for change in selected if change.replaced],
        )
        (restore_id,) = db.execute(
            "INSERT INTO restores (conversation, plan, result) VALUES (?, ?, ?) RETURNING id",
            (conversation_id, encode_json([c.id for c in selected]), encode_json(asdict(planned))),
        ).fetchone()
    return _apply_plan(store, restore_id, planned, merged, is_resuming=False)


def read_changed_repositories(
    store: CheckpointStore, conversation_id: str, first_turn: int, last_turn: int | None
) -> list[tuple[int, str]]:
    """Return the turn and the path of each git directory that changed during a command."""
    rows = store.db.execute(
        "SELECT turn, repositories FROM checkpoints WHERE conversation = ? "
        "AND turn BETWEEN ? AND coalesce(?, turn) AND repositories NOT NULL",
        (conversation_id, first_turn, last_turn),
    )
    return [(turn, path) for turn, text in rows for path in json.loads(text)]


def resume_restores(store: CheckpointStore, conversation_id: str) -> list[RestoreResult]:
    """Finish any interrupted restore, and return the results that are not in the journal yet."""
    query = "SELECT id, plan, result FROM restores WHERE conversation = ? AND NOT is_reported"
    results = []
    for restore_id, plan, text in store.db.execute(query, (conversation_id,)).fetchall():
        result = _parse_result(text)
        if plan:
            change_ids = set(json.loads(plan))
            changes = [c for c in read_changes(store, conversation_id) if c.id in change_ids]
            result = _apply_plan(
                store, restore_id, result, merge_changes(changes), is_resuming=True
            )
        results.append(result)
    return results


def mark_reported(store: CheckpointStore, conversation_id: str) -> None:
    with store.begin_write() as db:
        query = "UPDATE restores SET is_reported = 1 WHERE conversation = ? AND plan IS NULL"
        db.execute(query, (conversation_id,))


def read_results(store: CheckpointStore, conversation_id: str) -> list[RestoreResult]:
    query = "SELECT result FROM restores WHERE conversation = ? AND plan IS NULL ORDER BY id"
    return [_parse_result(text) for (text,) in store.db.execute(query, (conversation_id,))]


def read_restored_positions(store: CheckpointStore, conversation_id: str) -> list[tuple[str, str]]:
    """Return the notice's id and the `parent_message_id`, for each call that is now undone."""
    return store.db.execute(
        "SELECT DISTINCT json_extract(result, '$.message_id'), parent_message "
        "FROM restores CROSS JOIN checkpoints USING (conversation) WHERE conversation = ? "
        "AND EXISTS (SELECT 1 FROM changes "
        "WHERE checkpoint = checkpoints.id AND undone_by = restores.id)",
        (conversation_id,),
    ).fetchall()


def to_workspace_paths(paths: Sequence[str], changes: Sequence[StoredChange]) -> list[str]:
    """Make `paths` relative to the workspace. Raise `UsageError` if one matches no change."""
    roots = {change.root for change in changes}
    changed_paths = {change.path for change in changes}
    relative_paths = []
    for text in paths:
        path = Path(text)
        path = next((path.relative_to(r) for r in roots if path.is_relative_to(r)), path)
        name, prefix = path.as_posix(), f"{path.as_posix()}/"
        if name not in changed_paths and not any(p.startswith(prefix) for p in changed_paths):
            raise UsageError(f"No recorded change matches the path {text!r}.")
        relative_paths.append(name)
    return relative_paths


def _apply_plan(
    store: CheckpointStore,
    restore_id: int,
    planned: RestoreResult,
    merged: Sequence[NetChange],
    *,
    is_resuming: bool,
) -> RestoreResult:
    steps = [_build_step(net, planned) for net in merged]
    pairs = list(zip(merged, steps, strict=True))
    steps_by_root = defaultdict(list)
    # If the conversation's workspaces are nested, the order of their changes matters.
    for net, step in sorted(
        pairs, key=lambda pair: pair[0].changes[-1].id, reverse=not planned.is_redo
    ):
        steps_by_root[net.root].append(step)
    temporary_name = f".hookbench-{planned.message_id}.tmp"
    for root, root_steps in steps_by_root.items():
        TreeRestore(store, root, temporary_name, is_resuming=is_resuming).apply_steps(root_steps)
    listed = [(net, step) for net, step in pairs if net.is_listed]
    restored = [net for net, step in listed if step.is_done]
    result = replace(
        planned,
        restored=[net.path for net in restored],
        removed=[step.path for _, step in listed if step.is_done and step.target.kind == "absent"],
        skipped=[
            SkippedFile(step.path, step.skip_reason, _can_force(net, step, planned))
            for net, step in listed
            if not step.is_done
        ],
        unverified=[net.path for net in restored if net.is_unverified and not planned.is_redo],
    )
    undone_by = None if planned.is_redo else restore_id
    with store.begin_write() as db:
        db.executemany(
            "UPDATE changes SET undone_by = ? WHERE id = ?",
            [(undone_by, c.id) for net, step in pairs if step.is_done for c in net.changes],
        )
        db.executemany(
            "UPDATE changes SET replaced = NULL WHERE id = ? AND undone_by IS NULL",
            [(net.changes[-1].id,) for net in merged if net.changes[-1].replaced],
        )
        query = "UPDATE restores SET plan = NULL, result = ? WHERE id = ?"
        db.execute(query, (encode_json(asdict(result)), restore_id))
    return result


def _store_current_state(store: CheckpointStore, net: NetChange) -> None:
    """Store what a forced undo is about to replace, so that a redo brings it back."""
    if net.is_empty or net.is_directory_presence:
        return
    with suppress(OSError):  # The restore reports it.
        current = read_path_state(net.root, net.path, store.add_content)
        if not current.is_equivalent(net.after):
            links = net.after.links if current.inode == net.after.inode else ()
            net.changes[-1] = net.changes[-1]._replace(replaced=current._replace(links=links))


def _end_at_forced_undo(net: NetChange) -> NetChange:
    """Drop the changes after a forced undo's, whose redo would discard the state that it kept."""
    count = next((n for n, change in enumerate(net.changes, 1) if change.replaced), None)
    return replace(net, changes=net.changes[:count])


def _build_step(net: NetChange, planned: RestoreResult) -> RestoreStep:
    states = (net.before, net.final_state) if planned.is_redo else (net.final_state, net.before)
    reason = net.describe_gap() if planned.is_redo or planned.is_forced else net.skip_reason
    is_done = net.is_empty and not net.changes[-1].replaced
    if not reason and states[0].kind == states[1].kind == "absent":
        is_done = True
    return RestoreStep(net.path, *states, reason, is_done)


def _can_force(net: NetChange, step: RestoreStep, planned: RestoreResult) -> bool:
    if planned.is_redo or planned.is_forced or net.describe_gap() or net.is_directory_presence:
        return False
    return step.skip_reason in (CHANGED_SINCE, net.skip_reason)


def _parse_result(text: str) -> RestoreResult:
    fields = json.loads(text)
    return RestoreResult(**fields | {"skipped": [SkippedFile(**s) for s in fields["skipped"]]})
