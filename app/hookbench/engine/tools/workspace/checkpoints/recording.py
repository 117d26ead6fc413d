"""The blocking steps of a checkpoint: before a tool runs, after it, and after a crash."""

import json
import os
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, NamedTuple

from hookbench.engine.tools.checkpointer import WriteAttribution
from hookbench.engine.tools.workspace.checkpoints import comparison
from hookbench.engine.tools.workspace.checkpoints.change_log import merge_changes, read_changes
from hookbench.engine.tools.workspace.checkpoints.comparison import PathChange, SnapshotReader
from hookbench.engine.tools.workspace.checkpoints.directories import iter_ancestors, read_path_state
from hookbench.engine.tools.workspace.checkpoints.file_state import FileState
from hookbench.engine.tools.workspace.checkpoints.limits import GIT_DIRECTORY_NAME
from hookbench.engine.tools.workspace.checkpoints.repositories import list_changed_repositories
from hookbench.engine.tools.workspace.checkpoints.snapshots import (
    Snapshot,
    load_latest_snapshot,
    load_snapshot,
    take_snapshot,
)
from hookbench.engine.tools.workspace.checkpoints.store import (
    CheckpointStore,
    encode_json,
    lock_file,
)
lazy from hookbench.engine.tools.workspace.sandbox.write_monitor import parse_report

HEARTBEAT_SECONDS = 0.05
_HEARTBEAT_MARGIN_NS = 100_000_000
_REPORT_TIMEOUT_SECONDS = 30
_RESCAN_AFTER_SECONDS = 2


class CallPosition(NamedTuple):
    """Where a call is in its conversation."""

    conversation_id: str
    turn: int
    seq: int
    parent_message_id: str


@dataclass(slots=True)
class OpenCheckpoint:
    """A checkpoint whose tool may still be running. It has either `snapshot` or `states`."""

    conversation_id: str
    root: Path
    snapshot: Snapshot | None = None
    states: Mapping[str, FileState] = field(default_factory=dict)
    id: int = 0
    heartbeat_fd: int = -1
    """A locked file, whose modification time is when its process was last known to be alive."""
    resources: ExitStack = field(default_factory=ExitStack)


def open_write_checkpoint(
    store: CheckpointStore, position: CallPosition, call_id: str, root: Path, paths: Sequence[Path]
) -> OpenCheckpoint:
    names = [path.relative_to(root).as_posix() for path in paths]
    names = [name for name in names if GIT_DIRECTORY_NAME not in name.split("/")]
    states = _read_states(store, root, {*names, *(p for n in names for p in iter_ancestors(n))})
    states = {p: state for p, state in states.items() if p in names or state.kind == "absent"}
    checkpoint = OpenCheckpoint(position.conversation_id, root, states=states)
    _insert_checkpoint(store, checkpoint, position, call_id)
    return checkpoint


def open_command_checkpoint(
    store: CheckpointStore,
    position: CallPosition,
    call_id: str,
    root: Path,
    cancellation: threading.Event,
) -> OpenCheckpoint:
    previous, start_time = load_latest_snapshot(store, root), time.monotonic()
    snapshot = take_snapshot(store, root, previous, None, cancellation)
    if not previous.digest or time.monotonic() - start_time > _RESCAN_AFTER_SECONDS:
        # The user may have saved a file since the scan passed it.
        snapshot = take_snapshot(store, root, snapshot, None, cancellation)
    checkpoint = OpenCheckpoint(position.conversation_id, root, snapshot)
    _insert_checkpoint(store, checkpoint, position, call_id)
    return checkpoint


def close_checkpoint(
    store: CheckpointStore,
    checkpoint: OpenCheckpoint,
    end_time_ns: int,
    report: WriteAttribution | None = None,
    *,
    is_report_lost: bool = False,
) -> list[str]:
    """Record the changes since `checkpoint`, and return their paths.

    A file whose status changed after `end_time_ns` holds another process's write.
    """
    snapshot, repositories = None, []
    changes: Iterable[PathChange]
    if checkpoint.snapshot:
        scope = comparison.get_scan_scope(report)
        snapshot = take_snapshot(store, checkpoint.root, checkpoint.snapshot, scope)
        repositories = list_changed_repositories(
            checkpoint.snapshot.repositories, snapshot.repositories
        )
        before, after = SnapshotReader(store, checkpoint.snapshot), SnapshotReader(store, snapshot)
        changes = comparison.attribute_changes(
            comparison.iter_changes(before, after), before, report
        )
    else:
        states = _read_states(store, checkpoint.root, checkpoint.states)
        changes = [
            PathChange(path, state, states[path])
            for path, state in checkpoint.states.items()
            if not state.is_unchanged_in(states[path])
        ]
    rows = [
        (
            checkpoint.id,
            os.fsencode(change.path),
            encode_json(change.before),
            encode_json(change.after),
            "unknown" if is_report_lost else _check_time(checkpoint.root, change, end_time_ns),
        )
        for change in changes
    ]
    with store.begin_write() as db:
        cursor = db.execute(
            "UPDATE checkpoints SET pending = NULL, repositories = ? "
            "WHERE id = ? AND pending IS NOT NULL",
            (encode_json(repositories) if repositories else None, checkpoint.id),
        )
        if cursor.rowcount:  # Otherwise the conversation was deleted.
            db.executemany("INSERT INTO changes VALUES (NULL, ?, ?, ?, ?, ?, NULL, NULL)", rows)
            if snapshot:
                _set_latest_snapshot(store, checkpoint, snapshot)
        if not (rows or repositories):
            db.execute("DELETE FROM checkpoints WHERE id = ?", (checkpoint.id,))
    delete_checkpoint_files(store, checkpoint.id)
    stored = read_changes(store, checkpoint.conversation_id, checkpoint_id=checkpoint.id)
    return [net.path for net in merge_changes(stored) if net.is_listed]


def close_interrupted_checkpoints(store: CheckpointStore, conversation_id: str) -> None:
    """Close the checkpoints whose process died, or could not store their changes."""
    query = "SELECT id, root, pending FROM checkpoints WHERE conversation = ? AND pending NOT NULL"
    for checkpoint_id, root, pending in store.db.execute(query, (conversation_id,)).fetchall():
        path = get_heartbeat_path(store, checkpoint_id)
        with (
            suppress(BlockingIOError),
            lock_file(path, is_exclusive=True, is_blocking=False) as descriptor,
        ):
            snapshot, states = parse_pending(store, pending)
            checkpoint = OpenCheckpoint(
                conversation_id, Path(os.fsdecode(root)), snapshot, states, checkpoint_id
            )
            end_time_ns = os.fstat(descriptor).st_mtime_ns + _HEARTBEAT_MARGIN_NS
            report_path = _get_report_path(store.directory, checkpoint_id)
            if not report_path.exists():
                close_checkpoint(store, checkpoint, end_time_ns)
            elif report := _read_report(report_path):
                close_checkpoint(store, checkpoint, report_path.stat().st_mtime_ns, report)
            else:
                close_checkpoint(store, checkpoint, end_time_ns, is_report_lost=True)


def open_report_file(directory: Path, checkpoint: OpenCheckpoint) -> BinaryIO:
    """Return a locked file. The monitor's process holds the inherited lock until it exits."""
    lock = lock_file(_get_report_path(directory, checkpoint.id), is_exclusive=True)
    descriptor = checkpoint.resources.enter_context(lock)
    return checkpoint.resources.enter_context(os.fdopen(descriptor, "r+b", 0, closefd=False))


def delete_checkpoint_files(store: CheckpointStore, checkpoint_id: int) -> None:
    get_heartbeat_path(store, checkpoint_id).unlink(missing_ok=True)
    _get_report_path(store.directory, checkpoint_id).unlink(missing_ok=True)


def _get_report_path(directory: Path, checkpoint_id: int) -> Path:
    return directory / f"{checkpoint_id}.report"


def _read_report(path: Path) -> WriteAttribution | None:
    """Wait for the monitor of a dead process to exit. Return None if its report is incomplete."""
    deadline = time.monotonic() + _REPORT_TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        with suppress(BlockingIOError), lock_file(path, is_exclusive=True, is_blocking=False):
            report = parse_report(path.read_bytes())
            return None if report.incomplete_reason else report
        time.sleep(HEARTBEAT_SECONDS)
    return None


def parse_pending(
    store: CheckpointStore, text: str
) -> tuple[Snapshot | None, dict[str, FileState]]:
    digest, states = json.loads(text)
    snapshot = load_snapshot(store, digest) if digest else None
    return snapshot, {path: FileState.from_json(fields) for path, fields in states.items()}


def get_heartbeat_path(store: CheckpointStore, checkpoint_id: int) -> Path:
    return store.directory / f"{checkpoint_id}.heartbeat"


def _insert_checkpoint(
    store: CheckpointStore, checkpoint: OpenCheckpoint, position: CallPosition, call_id: str
) -> None:
    snapshot = checkpoint.snapshot
    pending = encode_json([snapshot.digest if snapshot else "", checkpoint.states])
    with ExitStack() as stack:
        with store.begin_write() as db:
            (checkpoint.id,) = db.execute(
                "INSERT INTO checkpoints (conversation, turn, seq, parent_message, call_id, root, "
                "pending) VALUES (?, ?, ?, ?, ?, ?, ?) RETURNING id",
                (*position, encode_json(call_id), os.fsencode(checkpoint.root), pending),
            ).fetchone()
            if snapshot:
                _set_latest_snapshot(store, checkpoint, snapshot)
            lock = lock_file(get_heartbeat_path(store, checkpoint.id), is_exclusive=True)
            checkpoint.heartbeat_fd = stack.enter_context(lock)
        checkpoint.resources = stack.pop_all()


def _set_latest_snapshot(
    store: CheckpointStore, checkpoint: OpenCheckpoint, snapshot: Snapshot
) -> None:
    store.db.execute(
        "INSERT OR REPLACE INTO latest_snapshots VALUES (?, ?, ?)",
        (os.fsencode(checkpoint.root), checkpoint.conversation_id, snapshot.digest),
    )


def _read_states(store: CheckpointStore, root: Path, paths: Iterable[str]) -> dict[str, FileState]:
    states = {path: read_path_state(root, path, store.add_content) for path in paths}
    index = comparison.HardLinkIndex(states.items())
    return {path: index.add_links(path, state) for path, state in states.items()}


def _check_time(root: Path, change: PathChange, end_time_ns: int) -> comparison.Attribution:
    if not _is_newer(root, change, end_time_ns):
        return change.attribution
    return "shared" if change.attribution in ("tool", "shared") else "unknown"


def _is_newer(root: Path, change: PathChange, time_ns: int) -> bool:
    if change.after.kind in ("absent", "directory"):
        return False
    try:
        return (change.after.ctime_ns or os.lstat(root / change.path).st_ctime_ns) > time_ns
    except OSError:
        return True
