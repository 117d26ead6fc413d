"""Finding the journal entries of stored messages."""

import json
from collections.abc import Iterable

from hookbench.engine.journal.entries import MessageEntry
from hookbench.engine.journal.store import Journal

_QUERY = """
SELECT seq, data FROM messages CROSS JOIN entries USING (conversation, seq)
WHERE conversation = ? AND id IN (SELECT value FROM json_each(?))
"""


def read_message_entries(
    journal: Journal, conversation_id: str, message_ids: Iterable[str]
) -> list[MessageEntry]:
    """Return the entries of those `message_ids` that are stored, oldest first."""
    with journal.database.begin_read() as db:
        rows = db.execute(_QUERY, (conversation_id, json.dumps(list(message_ids)))).fetchall()
    return [MessageEntry(seq, "message", json.loads(text)) for seq, text in sorted(rows)]
