"""Deletes the checkpoints of conversations, and collects the content that nothing references."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from hookbench.engine.errors import FileError
from hookbench.engine.tools.workspace.checkpoints.file_state import FileState
from hookbench.engine.tools.workspace.checkpoints.recording import (
    delete_checkpoint_files,
    parse_pending,
)
from hookbench.engine.tools.workspace.checkpoints.snapshots import load_snapshot
from hookbench.engine.tools.workspace.checkpoints.store import (
    CheckpointStore,
    get_database_path,
    has_store,
    open_store,
)

_COLLECTION_INTERVAL_BYTES = 512 << 20
_CONVERSATION_TABLES = ("checkpoints", "latest_snapshots", "restores")


def delete_checkpoints(directory: Path, conversation_ids: Iterable[str]) -> None:
    """If the conversations have checkpoints, this waits for the store's other connections."""
    if not has_store(directory):
        return
    parameters = (json.dumps(list(conversation_ids)),)
    condition = "conversation IN (SELECT value FROM json_each(?))"
    with open_store(directory) as store:
        if not _has_rows(store, condition, parameters):
            return
    with open_store(directory, is_exclusive=True) as store:
        query = f"SELECT id FROM checkpoints WHERE pending NOT NULL AND {condition}"
        for (checkpoint_id,) in store.db.execute(query, parameters).fetchall():
            delete_checkpoint_files(store, checkpoint_id)
        if not _has_rows(store, f"NOT {condition}", parameters):
            store.db.close()
            get_database_path(directory).unlink()
            return
        with store.begin_write() as db:
            for table in _CONVERSATION_TABLES:
                db.execute(f"DELETE FROM {table} WHERE {condition}", parameters)
            _delete_unreferenced_content(store)
        store.db.executescript("PRAGMA incremental_vacuum")


def is_collection_due(store: CheckpointStore) -> bool:
    """Return whether replaced snapshots may have left enough content to collect."""
    query = "SELECT 1 FROM counters WHERE name = 'added_bytes' AND value > ?"
    return bool(store.db.execute(query, (_COLLECTION_INTERVAL_BYTES,)).fetchone())


def collect_if_idle(directory: Path) -> None:
    """Do nothing if the store is in use or unavailable. The next checkpoint tries again."""
    with suppress(FileError), open_store(directory, is_exclusive=True, is_blocking=False) as store:
        with store.begin_write():
            _delete_unreferenced_content(store)
        store.db.executescript("PRAGMA incremental_vacuum")


def _has_rows(store: CheckpointStore, condition: str, parameters: tuple[str]) -> bool:
    return any(
        store.db.execute(f"SELECT 1 FROM {table} WHERE {condition}", parameters).fetchone()
        for table in _CONVERSATION_TABLES
    )


def _delete_unreferenced_content(store: CheckpointStore) -> None:
    referenced = set(map(bytes.fromhex, _iter_referenced_digests(store)))
    keys = [
        row for row in store.db.execute("SELECT digest FROM contents") if row[0] not in referenced
    ]
    store.db.executemany("DELETE FROM contents WHERE digest = ?", keys)
    store.db.execute("DELETE FROM counters WHERE name = 'added_bytes'")


def _iter_referenced_digests(store: CheckpointStore) -> Iterator[str]:
    for row in store.db.execute("SELECT before, after, replaced FROM changes"):
        yield from (FileState.from_json(json.loads(text)).digest for text in row if text)
    for (digest,) in store.db.execute("SELECT digest FROM latest_snapshots"):
        yield from load_snapshot(store, digest).iter_digests(store)
    for (pending,) in store.db.execute("SELECT pending FROM checkpoints WHERE pending NOT NULL"):
        snapshot, states = parse_pending(store, pending)
        yield from snapshot.iter_digests(store) if snapshot else ()
        yield from (state.digest for state in states.values())
