"""How much of the model's context window a conversation uses."""

import json

from hookbench.engine.journal.records import StepMetadata
from hookbench.engine.journal.store import Journal

_MAX_LOOKBACK_MESSAGES = 200
"""Only a stopped or failed reply lacks a token count, so the search is normally short."""

_MESSAGE_QUERY = """
SELECT m.parent, m.role, m.seq, coalesce(p.seq, 0) FROM messages m
LEFT JOIN messages p ON p.conversation = m.conversation AND p.id = m.parent
WHERE m.conversation = ? AND m.id = ?
"""
_METADATA_QUERY = """
SELECT json_extract(data, '$.facts') FROM entries
WHERE conversation = ? AND seq < ? AND seq > ? AND kind = 'step'
AND json_extract(data, '$.action') = ? AND json_extract(data, '$.facts.context_tokens') NOT NULL
ORDER BY seq DESC LIMIT 1
"""


def get_context_usage(journal: Journal, conversation_id: str) -> StepMetadata | None:
    """Return the metadata of the last completed model call on the current branch, if any."""
    message_id = journal.get_conversation(conversation_id).head_message_id
    with journal.database.begin_read() as db:
        for _ in range(_MAX_LOOKBACK_MESSAGES):
            if not (row := db.execute(_MESSAGE_QUERY, (conversation_id, message_id)).fetchone()):
                break
            parent_id, role, seq, parent_seq = row
            if role == "assistant":
                parameters = conversation_id, seq, parent_seq, message_id
                if metadata_row := db.execute(_METADATA_QUERY, parameters).fetchone():
                    return StepMetadata(json.loads(metadata_row[0]))
            message_id = parent_id
    return None
