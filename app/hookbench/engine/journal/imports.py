"""Storing entries that another journal recorded, with their original text and hashes."""

import sqlite3
import time
from collections.abc import Iterable

from hookbench.engine.journal.bodies import add_bodies
from hookbench.engine.journal.deletion import iter_deletion_steps
from hookbench.engine.journal.entries import Entry, MessageEntry
from hookbench.engine.journal.rows import insert_conversation, insert_entry
from hookbench.engine.journal.store import Journal

_UNFINISHED_TITLE = "Unfinished import"

type ImportedRow = tuple[Entry, str, str]
"""An entry, its exact JSON text, and its chain hash."""


class MessageTreeError(ValueError):
    """An imported message would break the message tree."""

    def __init__(self, entry: MessageEntry, reason: str) -> None:
        super().__init__(reason)
        self.entry_seq = entry.seq


def find_imported_conversation(journal: Journal, origin: str) -> str | None:
    """Return the id of the conversation whose import finished with `origin`, if any."""
    with journal.database.begin_read() as db:
        query = "SELECT id FROM conversations WHERE origin = ? AND NOT discarded"
        row = db.execute(query, (origin,)).fetchone()
    return str(row[0]) if row else None


class ConversationImport:
    """Writes one read-only conversation, in short transactions.

    `origin` identifies the source file: its header line, and on `finish_import` its head line too.
    """

    def __init__(self, journal: Journal, origin: str) -> None:
        self._journal = journal
        with journal.database.begin_write() as db:
            self.conversation_id = insert_conversation(db, title=_UNFINISHED_TITLE, origin=origin)

    def write_batch(self, bodies: dict[str, str], rows: Iterable[ImportedRow]) -> None:
        """Store `bodies` (JSON text by hash) and `rows` in one transaction."""
        with self._journal.database.begin_write() as db:
            add_bodies(db, self.conversation_id, bodies)
            for entry, text, chain_hash in rows:
                if isinstance(entry, MessageEntry):
                    self._validate_message(db, entry)
                insert_entry(db, self.conversation_id, entry, text, chain_hash)

    def finish_import(self, title: str, origin: str) -> None:
        with self._journal.database.begin_write() as db:
            db.execute(
                "UPDATE conversations SET title = ?, named = 1, origin = ? WHERE id = ?",
                (title, origin, self.conversation_id),
            )

    def abort_import(self) -> None:
        """Delete everything that was written."""
        for delay_seconds in iter_deletion_steps(self._journal, self.conversation_id):
            time.sleep(delay_seconds)

    def _validate_message(self, db: sqlite3.Connection, entry: MessageEntry) -> None:
        """Reject a duplicate id or an unknown parent, either of which could create a cycle."""
        query = "SELECT 1 FROM messages WHERE conversation = ? AND id = ?"

        def has_message(message_id: str) -> bool:
            return bool(db.execute(query, (self.conversation_id, message_id)).fetchone())

        if has_message(entry.message_id):
            raise MessageTreeError(entry, f"duplicate message id {entry.message_id!r}")
        if entry.parent_id and not has_message(entry.parent_id):
            raise MessageTreeError(entry, f"parent {entry.parent_id!r} is not an earlier message")
