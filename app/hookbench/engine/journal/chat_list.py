"""The chat list: ordering, pinning and soft deletion."""

from typing import NamedTuple

from hookbench.engine.errors import UsageError
from hookbench.engine.journal.store import Journal


class ChatListItem(NamedTuple):
    """One row of the chat list. A tuple, because there may be many thousands."""

    id: str
    title: str
    updated_at: float
    is_pinned: bool
    is_imported: bool


def list_chats(journal: Journal) -> list[ChatListItem]:
    """Return the pinned chats and then the others, each group newest first."""
    with journal.database.begin_read() as db:
        rows = db.execute(
            "SELECT id, title, updated, pin, origin != '' FROM conversations "
            "WHERE subject = '' AND NOT discarded ORDER BY pin DESC, updated DESC"
        )
        return list(map(ChatListItem._make, rows))


def set_pinned(journal: Journal, conversation_id: str, pinned: bool) -> None:
    _set_flag(journal, conversation_id, "pin", pinned)


def discard_chat(journal: Journal, conversation_id: str) -> None:
    """Soft-delete a chat: hide it until it is restored or purged."""
    _set_flag(journal, conversation_id, "discarded", True)


def restore_chat(journal: Journal, conversation_id: str) -> None:
    _set_flag(journal, conversation_id, "discarded", False)


def _set_flag(journal: Journal, conversation_id: str, column: str, value: bool) -> None:
    with journal.database.begin_write() as db:
        query = f"UPDATE conversations SET {column} = ? WHERE id = ? AND NOT erasing"
        if not db.execute(query, (value, conversation_id)).rowcount:
            raise UsageError(f"Chat {conversation_id} has been permanently deleted.")
