"""The statements that insert conversations and entries, for recording and importing alike."""

import sqlite3
import time

from hookbench.engine.journal.entries import Entry, MessageEntry
from hookbench.engine.messages import generate_id


def insert_conversation(
    db: sqlite3.Connection,
    *,
    title: str = "",
    prompt_path: str = "",
    setup_json: str = "{}",
    origin: str = "",
) -> str:
    """Insert an empty conversation, and return its id."""
    conversation_id = generate_id()
    db.execute(
        "INSERT INTO conversations (id, title, subject, setup, origin, created, updated) "
        "VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?6)",
        (conversation_id, title, prompt_path, setup_json, origin, time.time()),
    )
    return conversation_id


def insert_entry(
    db: sqlite3.Connection, conversation_id: str, entry: Entry, text: str, chain_hash: str
) -> None:
    """Append `entry`, whose exact JSON is `text`. A message becomes the conversation's head."""
    db.execute(
        "INSERT INTO entries (conversation, seq, kind, data, hash) VALUES (?, ?, ?, ?, ?)",
        (conversation_id, entry.seq, entry.kind, text, chain_hash),
    )
    if isinstance(entry, MessageEntry):
        db.execute(
            "INSERT INTO messages (conversation, id, parent, role, seq) VALUES (?, ?, ?, ?, ?)",
            (conversation_id, entry.message_id, entry.parent_id, entry.role, entry.seq),
        )
        set_head(db, conversation_id, entry.message_id)


def set_head(db: sqlite3.Connection, conversation_id: str, message_id: str) -> None:
    db.execute("UPDATE conversations SET head = ? WHERE id = ?", (message_id, conversation_id))
