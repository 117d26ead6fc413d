"""Finding the input of a stored turn, in order to edit or regenerate the turn."""

import json
from typing import NamedTuple

from hookbench.engine.errors import UsageError
from hookbench.engine.journal.entries import MessageEntry, StepEntry, parse_entry
from hookbench.engine.journal.store import Journal

_QUERY = """
WITH own (seq) AS (SELECT seq FROM messages WHERE conversation = ?1 AND id = ?2)
SELECT data FROM entries
WHERE conversation = ?1 AND kind IN ('step', 'message') AND seq <= (SELECT seq FROM own) AND seq > (
    SELECT seq FROM entries WHERE conversation = ?1 AND kind = 'turn'
    AND seq < (SELECT seq FROM own) ORDER BY seq DESC LIMIT 1
)
ORDER BY seq
"""


class StoredTurnInput(NamedTuple):
    first_message_id: str
    input_hash: str
    """The body that the `input` step permitted, or "" if none was stored."""


def get_turn_input(journal: Journal, conversation_id: str, message_id: str) -> StoredTurnInput:
    """Return the input of the turn that contains `message_id`."""
    with journal.database.begin_read() as db:
        rows = db.execute(_QUERY, (conversation_id, message_id)).fetchall()
    input_hash = ""
    for (text,) in rows:
        entry = parse_entry(json.loads(text))
        if isinstance(entry, MessageEntry):
            return StoredTurnInput(entry.message_id, input_hash)
        if isinstance(entry, StepEntry) and entry.point == "input" and not input_hash:
            input_hash = entry.content_hash
    raise UsageError(f"No turn of conversation {conversation_id} has the message {message_id}.")
