"""The journal: conversations, their message trees, their entries, and grants."""

import json
import sqlite3
import time
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from hookbench.engine.errors import JournalError, UsageError
from hookbench.engine.events import Event
from hookbench.engine.hooks.approvals.grants import Grant
from hookbench.engine.journal import search
from hookbench.engine.journal.bodies import add_bodies, read_bodies, read_messages
from hookbench.engine.journal.conversation_files import delete_conversation_files
from hookbench.engine.journal.database.connection import Database
from hookbench.engine.journal.entries import Entry, StepEntry, TurnEntry, parse_entry
from hookbench.engine.journal.grants import delete_grant, read_grants, write_grant
from hookbench.engine.journal.requests import rebuild_request
from hookbench.engine.journal.rows import insert_conversation, insert_entry, set_head
from hookbench.engine.journal.serialization import EntrySerializer, compute_chain_hash, encode_entry
from hookbench.engine.messages import Message, Role
from hookbench.engine.utils.json_values import Json, JsonObject, to_json_safe
from hookbench.engine.utils.masking import Masker

_UNBOUNDED = 2**62
_MAX_TITLE_LENGTH = 60
_CONVERSATION_COLUMNS = "id, title, named, subject, setup, head, running, updated, origin != ''"

_BRANCH_CTE = """
WITH RECURSIVE branch AS (
    SELECT id, parent, role, seq FROM messages WHERE conversation = ?1 AND id = ?2
    UNION ALL
    SELECT m.id, m.parent, m.role, m.seq FROM branch
    JOIN messages m ON m.conversation = ?1 AND m.id = branch.parent
    LIMIT ?3
)"""


@dataclass(frozen=True, slots=True)
class Conversation:
    id: str
    title: str
    has_final_title: bool
    """The user set the title, or title generation has already run."""
    prompt_path: str
    setup: JsonObject
    head_message_id: str
    """The last message of the current branch."""
    is_running: bool
    """A turn has started and not ended. Its process may have crashed."""
    updated_at: float
    is_imported: bool
    """Imported from an export, and therefore read-only."""


class ConversationPosition(NamedTuple):
    turn_count: int
    """Includes the running turn."""
    last_seq: int
    head_message_id: str


class Journal:
    """A connection to the journal at `path`. Use it only in the thread that created it."""

    def __init__(self, path: Path, masker: Masker | None = None) -> None:
        self.path = path
        self.database = Database(path)
        """For the queries in `journal` and `traces`. Front ends must not use it."""
        self.masker = masker or Masker()

    def close(self) -> None:
        self.database.close()

    def create_conversation(self, setup: JsonObject, prompt_path: str = "") -> str:
        """Create an empty conversation, and return its id. `prompt_path` is empty for a chat."""
        with self.database.begin_write() as db:
            return insert_conversation(
                db, prompt_path=to_json_safe(prompt_path), setup_json=self._serialize_setup(setup)
            )

    def get_conversation(self, conversation_id: str) -> Conversation:
        if matches := self._select_conversations("id = ?", conversation_id):
            return matches[0]
        raise UsageError(f"There is no conversation with the id {conversation_id}.")

    def get_position(self, conversation_id: str) -> ConversationPosition:
        with self.database.begin_read() as db:
            next_seq, _, _ = _get_chain_end(db, conversation_id)
            query = "SELECT turns, head FROM conversations WHERE id = ?"
            turn_count, head_id = db.execute(query, (conversation_id,)).fetchone()
        return ConversationPosition(turn_count, next_seq - 1, head_id)

    def list_conversations(self, prompt_path: str | None = "") -> list[Conversation]:
        """Return the runs of `prompt_path`, newest first. "" selects chats, and `None` all."""
        return self._select_conversations(
            "subject = coalesce(?, subject) ORDER BY updated DESC", prompt_path
        )

    def rename_conversation(self, conversation_id: str, title: str) -> None:
        self._update_conversation(conversation_id, "title = ?2, named = 1", self._mask_text(title))

    def set_generated_title(self, conversation_id: str, title: str) -> None:
        """Finalize the title, unless it is final. An empty `title` keeps the current one."""
        assignments = "title = iif(named OR ?2 = '', title, ?2), named = 1"
        self._update_conversation(conversation_id, assignments, self._mask_text(title))

    def set_default_title(self, conversation_id: str, text: str) -> None:
        """Use the start of `text` as the title, if the conversation has none."""
        if self.get_conversation(conversation_id).title:
            return
        title = " ".join(self._mask_text(text).split(maxsplit=_MAX_TITLE_LENGTH))
        if len(title) > _MAX_TITLE_LENGTH:
            title = f"{title[:_MAX_TITLE_LENGTH]}…"
        self._update_conversation(conversation_id, "title = ?2", title)

    def save_setup(self, conversation_id: str, setup: JsonObject) -> None:
        self._update_conversation(conversation_id, "setup = ?2", self._serialize_setup(setup))

    def update_prompt_path(self, old_path: str, new_path: str) -> None:
        """Move the runs of a renamed prompt function from `old_path` to `new_path`."""
        with self.database.begin_write() as db:
            query = "UPDATE conversations SET subject = ?2 WHERE subject = ?1"
            db.execute(query, (to_json_safe(old_path), to_json_safe(new_path)))

    def delete_conversations(self, *conversation_ids: str) -> None:
        """Delete in one transaction. `delete_in_batches` does not block other writers."""
        delete_conversation_files(self.path.parent, conversation_ids)
        with self.database.begin_write() as db:
            search.remove_from_index(db, conversation_ids)
            db.executemany("DELETE FROM conversations WHERE id = ?", zip(conversation_ids))
        self.truncate_wal()

    def truncate_wal(self) -> None:
        """Remove deleted and overwritten content from the write-ahead log."""
        self.database.truncate_wal()

    def record_event(self, conversation_id: str, event: Event) -> Entry | None:
        """Commit `event`, and return its entry, or `None` if its type is not stored."""
        serializer = EntrySerializer(self.masker, partial(self._skip_notices, conversation_id))
        if not (serialized := serializer.serialize_event(event)):
            return None
        kind, fields = serialized
        with self.database.begin_write() as db:
            if kind == "turn":
                _set_running(db, conversation_id, True)
            seq, previous_hash, turn = _get_chain_end(db, conversation_id)
            if new_hashes := add_bodies(db, conversation_id, serializer.bodies):
                fields["bodies"] = new_hashes
            text = encode_entry(seq, kind, turn, fields)
            entry = parse_entry(json.loads(text))
            insert_entry(db, conversation_id, entry, text, compute_chain_hash(previous_hash, text))
            if kind == "end":
                _set_running(db, conversation_id, False)
        return entry

    async def search_messages(self, query_text: str) -> list[search.SearchHit]:
        """Return the newest chat messages in which each term of `query_text` starts a word."""
        return await search.search_messages(self.database, query_text)

    def read_messages(
        self, conversation_id: str, last_message_id: str, limit: int
    ) -> list[Message]:
        """Return up to `limit` messages that end at `last_message_id`, oldest first."""
        with self.database.begin_read() as db:
            rows = db.execute(
                f"{_BRANCH_CTE} SELECT data FROM branch CROSS JOIN entries "
                "ON conversation = ?1 AND entries.seq = branch.seq ORDER BY branch.seq",
                (conversation_id, last_message_id, limit),
            )
            return read_messages(db, conversation_id, (data for (data,) in rows))

    def get_lineage(self, conversation_id: str, last_message_id: str) -> list[tuple[str, Role]]:
        """Return the id and role of each message up to `last_message_id`, oldest first."""
        with self.database.begin_read() as db:
            query = f"{_BRANCH_CTE} SELECT id, role FROM branch ORDER BY seq"
            return db.execute(query, (conversation_id, last_message_id, _UNBOUNDED)).fetchall()

    def find_siblings(
        self, conversation_id: str, message_ids: Iterable[str]
    ) -> dict[str, list[str]]:
        """Map each of `message_ids` that has siblings to itself and them, oldest first."""
        sibling_ids: dict[str, list[str]] = {}
        with self.database.begin_read() as db:
            for message_id, sibling_id in db.execute(
                "SELECT m.id, s.id FROM messages m CROSS JOIN messages s "
                "ON s.conversation = m.conversation AND s.parent = m.parent "
                "WHERE m.conversation = ? AND m.id IN (SELECT value FROM json_each(?)) "
                "ORDER BY s.seq",
                (conversation_id, json.dumps(list(message_ids))),
            ):
                sibling_ids.setdefault(message_id, []).append(sibling_id)
        return {message_id: group for message_id, group in sibling_ids.items() if len(group) > 1}

    def switch_branch(self, conversation_id: str, message_id: str) -> str:
        """Make the newest branch through `message_id` current, and return its head's id."""
        with self.database.begin_write() as db:
            head_id, _ = db.execute(
                """
                WITH RECURSIVE descendants (id, seq) AS (
                    SELECT id, seq FROM messages WHERE conversation = ?1 AND id = ?2
                    UNION ALL
                    SELECT m.id, m.seq FROM descendants
                    CROSS JOIN messages m ON m.conversation = ?1 AND m.parent = descendants.id
                )
                SELECT id, max(seq) FROM descendants
                """,
                (conversation_id, message_id),
            ).fetchone()
            if head_id is None:
                raise UsageError(
                    f"Conversation {conversation_id} has no message with the id {message_id}."
                )
            set_head(db, conversation_id, head_id)
        return str(head_id)

    def read_entries(
        self, conversation_id: str, before_seq: int | None = None, min_count: int = _UNBOUNDED
    ) -> list[Entry]:
        """Return a page of entries before `before_seq`, oldest first.

        The page has whole turns, and at least `min_count` entries if that many exist. Segments of
        streamed replies are omitted, unless they were denied.
        """
        entries: list[Entry] = []
        with self.database.begin_read() as db:
            rows = db.execute(
                "SELECT data FROM entries WHERE conversation = ? AND seq < ? AND "
                "(kind != 'segment' OR json_extract(data, '$.record.verdict.decision') = 'deny') "
                "ORDER BY seq DESC",
                (conversation_id, _UNBOUNDED if before_seq is None else before_seq),
            )
            with closing(rows):
                for (text,) in rows:
                    entry = parse_entry(json.loads(text))
                    entries.append(entry)
                    is_boundary = isinstance(entry, TurnEntry) or not entry.turn
                    if is_boundary and len(entries) >= min_count:
                        break
        return entries[::-1]

    def read_bodies(self, conversation_id: str, hashes: Iterable[str]) -> JsonObject:
        with self.database.begin_read() as db:
            return read_bodies(db, conversation_id, hashes)

    def read_body(self, conversation_id: str, digest: str) -> Json:
        """Return the body with the hash `digest`, or `None` if there is none."""
        return self.read_bodies(conversation_id, [digest]).get(digest)

    def read_request(self, conversation_id: str, step: StepEntry) -> list[Message]:
        """Return the messages that were sent to the model after a `pre_model_call` step."""
        return rebuild_request(
            step,
            lambda digest: self.read_bodies(conversation_id, [digest])[digest],
            lambda message_id: reversed(Branch(self, conversation_id, message_id)),
        )

    def list_grants(self, conversation_id: str | None = None) -> list[Grant]:
        with self.database.begin_read() as db:
            return read_grants(db, conversation_id)

    def add_grant(self, grant: Grant) -> None:
        with self.database.begin_write() as db:
            write_grant(db, grant, self.masker)

    def revoke_grant(self, grant_id: str) -> None:
        with self.database.begin_write() as db:
            delete_grant(db, grant_id)

    def _mask_text(self, text: str) -> str:
        return self.masker.high_confidence.mask_text(to_json_safe(text))

    def _skip_notices(self, conversation_id: str, message_id: str) -> str:
        query = "SELECT parent FROM messages WHERE conversation = ? AND id = ? AND role = 'notice'"
        with self.database.begin_read() as db:
            while notice := db.execute(query, (conversation_id, message_id)).fetchone():
                (message_id,) = notice
        return message_id

    def _serialize_setup(self, setup: JsonObject) -> str:
        """Mask the system prompt, which is free text and may contain a pasted key."""
        masked = (
            {"system": self.masker.high_confidence.mask_text(setup["system"])}
            if "system" in setup
            else {}
        )
        return json.dumps(setup | to_json_safe(masked))

    def _update_conversation(self, conversation_id: str, assignments: str, value: str) -> None:
        with self.database.begin_write() as db:
            query = f"UPDATE conversations SET {assignments} WHERE id = ?1"
            db.execute(query, (conversation_id, value))

    def _select_conversations(self, condition: str, value: str | None) -> list[Conversation]:
        with self.database.begin_read() as db:
            rows = db.execute(
                f"SELECT {_CONVERSATION_COLUMNS} FROM conversations "
                f"WHERE NOT discarded AND {condition}",
                (to_json_safe(value),),
            ).fetchall()
        return [
            Conversation(
                id=id_,
                title=title,
                has_final_title=bool(named),
                prompt_path=prompt_path,
                setup=json.loads(setup),
                head_message_id=head,
                is_running=bool(running),
                updated_at=updated,
                is_imported=bool(imported),
            )
            for id_, title, named, prompt_path, setup, head, running, updated, imported in rows
        ]


def _set_running(db: sqlite3.Connection, conversation_id: str, is_running: bool) -> None:
    db.execute(
        "UPDATE conversations SET running = ?1, turns = turns + ?1, updated = ?2 WHERE id = ?3",
        (is_running, time.time(), conversation_id),
    )


def _get_chain_end(db: sqlite3.Connection, conversation_id: str) -> tuple[int, str, int]:
    """Return the next entry's `seq`, the previous hash, and the running turn or 0."""
    turn_row = db.execute(
        "SELECT turns * running FROM conversations WHERE id = ?", (conversation_id,)
    ).fetchone()
    if not turn_row:
        raise JournalError(f"Conversation {conversation_id} has been deleted.")
    seq, previous_hash = db.execute(
        "SELECT seq + 1, hash FROM entries WHERE conversation = ? ORDER BY seq DESC LIMIT 1",
        (conversation_id,),
    ).fetchone() or (0, conversation_id)
    return seq, previous_hash, turn_row[0]


class Branch:
    """A stored message history that is loaded lazily, newest message first."""

    _PAGE_SIZE = 64

    def __init__(self, journal: Journal, conversation_id: str, last_message_id: str) -> None:
        self._journal = journal
        self._conversation_id = conversation_id
        self._next_message_id = last_message_id
        self._loaded_messages: list[Message] = []

    def __reversed__(self) -> Iterator[Message]:
        index = 0
        while index < len(self._loaded_messages) or self._load_next_page():
            yield self._loaded_messages[index]
            index += 1

    def __iter__(self) -> Iterator[Message]:
        return reversed(list(reversed(self)))

    def _load_next_page(self) -> bool:
        if not self._next_message_id:
            return False
        limit = max(self._PAGE_SIZE, len(self._loaded_messages))
        page = self._journal.read_messages(self._conversation_id, self._next_message_id, limit)
        self._next_message_id = page[0].parent if page else ""
        self._loaded_messages += reversed(page)
        return bool(page)
