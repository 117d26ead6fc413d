"""Reading a stored conversation, or one turn of it, in constant memory."""

import json
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from hookbench.engine.errors import JournalError, UsageError
from hookbench.engine.journal.database.connection import Database
from hookbench.engine.journal.entries import Entry, MessageEntry, StepEntry, parse_entry
from hookbench.engine.messages import Message
from hookbench.engine.traces.progress import ProgressCallback, ignore_progress
from hookbench.engine.utils.json_values import (
    MAX_JSON_DEPTH,
    Json,
    is_text_too_deep,
    replace_surrogates,
)

MAX_TRACE_DEPTH = 2 * MAX_JSON_DEPTH
"""The nesting limit of a body or an entry. It leaves a margin above the limit of a hook context."""

_PAGE_SIZE = 500
_SUMMARY_QUERY = """
SELECT title, setup, head, origin, (SELECT max(seq) FROM entries WHERE conversation = ?1)
FROM conversations WHERE id = ?1
"""
_ROWS_QUERY = """
SELECT seq, hash, data, json_extract(data, '$.bodies') FROM entries WHERE conversation = ?
"""
_MAIN_SESSION_STEP = "kind = 'step' AND json_extract(data, '$.facts.aside') IS NULL"
_BRANCH_QUERY = """
WITH RECURSIVE branch (parent, seq) AS (
    SELECT parent, seq FROM messages WHERE conversation = ?1 AND id = ?2
    UNION ALL
    SELECT m.parent, m.seq FROM branch
    JOIN messages m ON m.conversation = ?1 AND m.id = branch.parent
)
SELECT seq FROM branch ORDER BY seq
"""


class EntryRow(NamedTuple):
    """An entry as it is stored."""

    seq: int
    hash: str
    text: str
    new_body_hashes: list[str]
    """The hashes of the bodies that no earlier entry references."""

    def parse_entry(self) -> Entry:
        return parse_entry(json.loads(self.text))


class StoredTrace:
    """A snapshot of a conversation's entries.

    Entries are append-only, so a fixed range of `seq` is a snapshot. A long transaction would
    block deletion, which waits for all readers before it truncates the write-ahead log.
    """

    def __init__(
        self,
        database: Database,
        conversation_id: str,
        turn: int | None,
        on_progress: ProgressCallback,
    ) -> None:
        self.conversation_id = conversation_id
        self.turn = turn
        self._database = database
        self._on_progress = on_progress
        if not (rows := self._select_rows(_SUMMARY_QUERY)):
            raise UsageError(f"There is no conversation with the id {conversation_id}.")
        [(title, setup, head_message_id, origin, last_seq)] = rows
        self.title: str = title
        self.imported_frame: list[str] = origin.split("\n") if origin else []
        """For an imported conversation, the header and head lines of its file."""
        self._setup_json: str = setup
        self._head_message_id: str = head_message_id
        self._first_seq = 0
        self._last_seq: int = -1 if last_seq is None else last_seq
        if turn is not None:
            self._restrict_to_turn(turn)

    @property
    def system_prompt(self) -> str:
        return str(json.loads(self._setup_json).get("system", ""))

    def iter_rows(self, report_progress: bool = True) -> Iterator[EntryRow]:
        """Yield the rows in order. Without `report_progress`, the progress stays at 0."""
        query = f"{_ROWS_QUERY} AND seq BETWEEN ? AND ? ORDER BY seq LIMIT {_PAGE_SIZE}"
        row_count = self._last_seq + 1 - self._first_seq
        next_seq = self._first_seq
        while next_seq <= self._last_seq:
            for row in map(_build_row, self._require_rows(query, next_seq, self._last_seq)):
                self._on_progress((row.seq - self._first_seq) / row_count if report_progress else 0)
                yield row
                next_seq = row.seq + 1

    def iter_entries(self) -> Iterator[Entry]:
        return map(EntryRow.parse_entry, self.iter_rows())

    def iter_messages(self) -> Iterator[Message]:
        """Yield the messages of the selected turn, or else those of the current branch."""
        entries = self._iter_branch_entries() if self.turn is None else self.iter_entries()
        for entry in entries:
            if isinstance(entry, MessageEntry):
                yield entry.load_message(self.get_body)

    def get_row(self, seq: int) -> EntryRow:
        return _build_row(self._require_rows(f"{_ROWS_QUERY} AND seq = ?", seq)[0])

    def find_prerequisite_seqs(self) -> list[int]:
        """Return the earlier entries that the turn depends on: its session start and branch."""
        seqs: list[int] = []
        step = self._find_entry(self._first_seq, _MAIN_SESSION_STEP)
        if isinstance(step, StepEntry):
            for json_path in ("$.session", "$.record.session_id"):
                condition = f"json_extract(data, '{json_path}') = ?"
                if start := self._find_entry(0, condition, step.record.session_id):
                    seqs.append(start.seq)
        message = self._find_entry(self._first_seq, "kind = 'message'")
        if isinstance(message, MessageEntry):
            seqs += self._find_branch_seqs(message.parent_id)
        return sorted(seq for seq in seqs if seq < self._first_seq)

    def get_body_text(self, digest: str) -> str:
        query = "SELECT json FROM bodies WHERE conversation = ? AND hash = ?"
        return str(self._require_rows(query, digest)[0][0])

    def get_body(self, digest: str) -> Json:
        """Return the body with the hash `digest`, or `None` if `digest` is empty."""
        if not digest:
            return None
        text = self.get_body_text(digest)
        # Version 0.1.0 imported such bodies. Indenting one takes quadratic time and memory.
        if is_text_too_deep(text, MAX_TRACE_DEPTH):
            raise JournalError(
                f"Body {digest[:12]} of conversation {self.conversation_id} is nested more than "
                f"{MAX_TRACE_DEPTH} levels deep. Only the jsonl and records formats can export it."
            )
        return json.loads(text)

    def _iter_branch_entries(self) -> Iterator[Entry]:
        seqs = self._find_branch_seqs(self._head_message_id)
        for index, seq in enumerate(seqs):
            self._on_progress(index / len(seqs))
            yield self.get_row(seq).parse_entry()

    def _find_branch_seqs(self, last_message_id: str) -> list[int]:
        return [seq for (seq,) in self._select_rows(_BRANCH_QUERY, last_message_id)]

    def _restrict_to_turn(self, turn: int) -> None:
        # Compared as text, because `turn` may not fit in an SQLite integer.
        condition = "kind = 'turn' AND json_extract(data, '$.turn') || '' = ?"
        if not (start := self._find_entry(0, condition, str(turn))):
            raise UsageError(f"Conversation {self.conversation_id} has no turn {turn}.")
        self._first_seq = start.seq
        if end := self._find_entry(self._first_seq, "kind = 'end'"):
            self._last_seq = end.seq

    def _find_entry(self, start_seq: int, condition: str, *values: str) -> Entry | None:
        """Return the first entry at or after `start_seq` that meets the SQL `condition`."""
        query = f"{_ROWS_QUERY} AND seq BETWEEN ? AND ? AND {condition} ORDER BY seq LIMIT 1"
        rows = self._select_rows(query, start_seq, self._last_seq, *values)
        return _build_row(rows[0]).parse_entry() if rows else None

    def _select_rows(self, query: str, *values: object) -> list[Any]:
        with self._database.begin_read() as db:
            return db.execute(query, (self.conversation_id, *values)).fetchall()

    def _require_rows(self, query: str, *values: object) -> list[Any]:
        if rows := self._select_rows(query, *values):
            return rows
        raise JournalError(
            f"Conversation {self.conversation_id} was deleted while it was being read, "
            "or the journal is damaged."
        )


@contextmanager
def open_trace(
    journal_path: Path,
    conversation_id: str,
    turn: int | None = None,
    on_progress: ProgressCallback = ignore_progress,
    *,
    trace_type: type[StoredTrace] = StoredTrace,
) -> Iterator[StoredTrace]:
    """Open a snapshot on a new connection, which belongs to the calling thread."""
    with closing(Database(journal_path)) as database:
        yield trace_type(database, replace_surrogates(conversation_id), turn, on_progress)


def _build_row(columns: tuple[int, str, str, str | None]) -> EntryRow:
    seq, digest, text, hashes_json = columns
    return EntryRow(seq, digest, text, json.loads(hashes_json) if hashes_json else [])
