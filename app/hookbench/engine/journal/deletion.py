"""Deleting conversations of any size in short transactions, which do not block other chats."""

import asyncio
import sqlite3
from collections.abc import Callable, Iterator
from functools import partial

from hookbench.engine.journal import search
from hookbench.engine.journal.conversation_files import delete_conversation_files
from hookbench.engine.journal.store import Journal

_MESSAGES_PER_BATCH = 100
_ROWS_PER_BATCH = 500
_BATCH_DELAY_SECONDS = 0.005
"""SQLite does not queue lock requests, so other writers need an interval to acquire the lock."""
# Entries are deleted newest first, and before their bodies, so that a concurrent export fails
# instead of omitting entries.
_CHILD_TABLE_KEYS = {"messages": "id", "entries": "seq", "bodies": "hash"}


async def purge_discarded(journal: Journal) -> list[str]:
    """Permanently delete the discarded chats, and return their ids."""
    with journal.database.begin_read() as db:
        discarded_ids = [
            conversation_id
            for (conversation_id,) in db.execute("SELECT id FROM conversations WHERE discarded")
        ]
    if discarded_ids:
        await delete_in_batches(journal, *discarded_ids)
    return discarded_ids


async def delete_in_batches(journal: Journal, *conversation_ids: str) -> None:
    _hide_conversations(journal, conversation_ids)
    # Collecting checkpoint content can take seconds.
    await asyncio.to_thread(delete_conversation_files, journal.path.parent, conversation_ids)
    for delay_seconds in iter_deletion_steps(journal, *conversation_ids):
        await asyncio.sleep(delay_seconds)


def iter_deletion_steps(journal: Journal, *conversation_ids: str) -> Iterator[float]:
    """Delete the conversations, yielding the seconds to sleep between transactions.

    They are hidden immediately. If this is interrupted, `purge_discarded` completes it.
    """
    _hide_conversations(journal, conversation_ids)
    with journal.database.begin_read() as db:
        indexed_ids = [
            conversation_id
            for conversation_id in conversation_ids
            if search.is_indexed(db, conversation_id)
        ]
    for conversation_id in indexed_ids:
        yield from _run_batches(
            journal,
            partial(
                search.delete_passages, conversation_id=conversation_id, limit=_MESSAGES_PER_BATCH
            ),
        )
    if indexed_ids:
        with journal.database.begin_write() as db:
            search.merge_index(db, begin=True)
        yield from _run_batches(journal, search.merge_index)
    for conversation_id in conversation_ids:
        yield from _run_batches(
            journal, partial(_delete_row_batch, conversation_id=conversation_id)
        )
    journal.delete_conversations(*conversation_ids)


def _hide_conversations(journal: Journal, conversation_ids: tuple[str, ...]) -> None:
    with journal.database.begin_write() as db:
        query = "UPDATE conversations SET discarded = 1, erasing = 1 WHERE id = ?"
        db.executemany(query, zip(conversation_ids))


def _run_batches(
    journal: Journal, run_batch: Callable[[sqlite3.Connection], int]
) -> Iterator[float]:
    """Call `run_batch`, each time in a new transaction, until it returns 0."""
    while True:
        with journal.database.begin_write() as db:
            if not run_batch(db):
                return
        yield _BATCH_DELAY_SECONDS


def _delete_row_batch(db: sqlite3.Connection, conversation_id: str) -> int:
    deleted_count = 0
    for table, key in _CHILD_TABLE_KEYS.items():
        deleted_count += db.execute(
            f"DELETE FROM {table} WHERE conversation = ?1 AND {key} IN "
            f"(SELECT {key} FROM {table} WHERE conversation = ?1 ORDER BY {key} DESC LIMIT ?2)",
            (conversation_id, _ROWS_PER_BATCH - deleted_count),
        ).rowcount
    return deleted_count
