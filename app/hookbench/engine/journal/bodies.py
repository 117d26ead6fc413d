"""The JSON values that entries reference by hash. A conversation stores each body once."""

import json
import sqlite3
from collections.abc import Iterable

from hookbench.engine.journal.serialization import deserialize_message, get_body_hashes
from hookbench.engine.messages import Message
from hookbench.engine.utils.json_values import JsonObject


def add_bodies(db: sqlite3.Connection, conversation_id: str, bodies: dict[str, str]) -> list[str]:
    """Store `bodies` (JSON text by hash), and return the hashes that were not stored before."""
    query = "INSERT OR IGNORE INTO bodies (conversation, hash, json) VALUES (?, ?, ?)"
    return [
        digest
        for digest, text in bodies.items()
        if db.execute(query, (conversation_id, digest, text)).rowcount
    ]


def read_bodies(db: sqlite3.Connection, conversation_id: str, hashes: Iterable[str]) -> JsonObject:
    """Return the parsed bodies by hash. Unknown `hashes` are omitted."""
    rows = db.execute(
        "SELECT hash, json FROM bodies WHERE conversation = ? "
        "AND hash IN (SELECT value FROM json_each(?))",
        (conversation_id, json.dumps(list(hashes))),
    )
    return {digest: json.loads(text) for digest, text in rows}


def read_messages(
    db: sqlite3.Connection, conversation_id: str, entry_texts: Iterable[str]
) -> list[Message]:
    """Return the messages of `entry_texts`, the stored JSON of message entries."""
    entries = [json.loads(text) for text in entry_texts]
    bodies = read_bodies(db, conversation_id, (*get_body_hashes(data) for data in entries))
    return [deserialize_message(data, bodies.__getitem__) for data in entries]
