"""Full-text search of the user and assistant messages in chats.

The index is updated on demand, so recording a turn does not pay for it.

The FTS5 table is contentless: deleting a row requires the exact text that was indexed. A change to
`_get_searchable_text` or `_split_unsegmented_scripts` therefore needs a migration that clears it.
"""

import asyncio
import re
import sqlite3
import unicodedata
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass

from hookbench.engine.journal.bodies import read_messages
from hookbench.engine.journal.database.connection import Database
from hookbench.engine.messages import Message
from hookbench.engine.utils.json_values import replace_surrogates

MAX_HITS = 100
MAX_HITS_PER_CHAT = 5
_INDEX_BATCH_SIZE = 200
_MERGE_PAGE_COUNT = 64
_SNIPPET_PREFIX_LENGTH = 24
_SNIPPET_SUFFIX_LENGTH = 160
_SCAN_CHUNK_LENGTH = 50_000
# Thai, Lao, Burmese, Khmer, Japanese and Chinese put no spaces between words.
_UNSEGMENTED_SCRIPTS = "([\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff])"
_COMBINING_MARKS = "[\u0300-\u036f]*"


@dataclass(frozen=True, slots=True)
class SearchHit:
    conversation: str
    message: str
    snippet: tuple[str, str, str]
    """On one line: the text before the match, the match, and the text after it."""


async def search_messages(database: Database, query_text: str) -> list[SearchHit]:
    """Return the newest messages in which each term starts a word. `query_text` has no syntax."""
    terms = replace_surrogates(query_text).replace("\0", " ").split()
    if not (terms := [term for term in terms if any(map(str.isalnum, term))]):
        return []
    await update_index(database)
    fts_query = " ".join(
        '"{}"*'.format(_split_unsegmented_scripts(term).replace('"', '""')) for term in terms
    )
    with database.begin_read() as db:
        return [
            _build_hit(db, conversation_id, seq, terms)
            for conversation_id, seq in _find_newest_matches(db, fts_query)
        ]


async def update_index(database: Database) -> None:
    """Index new messages in batches, yielding to the event loop between them."""
    with database.begin_read() as db:
        stale_rows = db.execute(
            "SELECT id FROM conversations LEFT JOIN searched ON chat = id WHERE subject = '' AND "
            "coalesce(searched.seq, -1) < (SELECT max(seq) FROM entries WHERE conversation = id) "
            "ORDER BY updated"
        ).fetchall()
    for (conversation_id,) in stale_rows:
        has_more = True
        while has_more:
            with database.begin_write() as db:
                has_more = _index_batch(db, conversation_id)
            await asyncio.sleep(0)


def remove_from_index(db: sqlite3.Connection, conversation_ids: Sequence[str]) -> None:
    """Remove `conversation_ids` from the index, in the transaction that deletes them."""
    if sum(delete_passages(db, conversation_id) for conversation_id in conversation_ids):
        db.execute("INSERT INTO words (words) VALUES ('optimize')")


def is_indexed(db: sqlite3.Connection, conversation_id: str) -> bool:
    """Return whether the index may contain terms from the conversation."""
    return bool(db.execute("SELECT 1 FROM searched WHERE chat = ?", (conversation_id,)).fetchone())


def delete_passages(db: sqlite3.Connection, conversation_id: str, limit: int = -1) -> int:
    """Delete up to `limit` messages from the index, and return their count.

    Their terms remain in the file until the index is merged.
    """
    passages = dict(
        db.execute(
            "SELECT id, data FROM passages CROSS JOIN entries USING (seq) "
            "WHERE chat = ?1 AND conversation = ?1 ORDER BY id LIMIT ?2",
            (conversation_id, limit),
        )
    )
    texts = (
        _split_unsegmented_scripts(_get_searchable_text(m))
        for m in read_messages(db, conversation_id, passages.values())
    )
    db.executemany(
        "INSERT INTO words (words, rowid, text) VALUES ('delete', ?, ?)",
        zip(passages, texts, strict=True),
    )
    db.executemany("DELETE FROM passages WHERE id = ?", zip(passages))
    return len(passages)


def merge_index(db: sqlite3.Connection, *, begin: bool = False) -> bool:
    """Run one incremental step of FTS5's `optimize`, and return whether work may remain."""
    initial_change_count = db.total_changes
    db.execute(
        "INSERT INTO words (words, rank) VALUES ('merge', ?)",
        [-_MERGE_PAGE_COUNT if begin else _MERGE_PAGE_COUNT],
    )
    return db.total_changes - initial_change_count > 1


def _index_batch(db: sqlite3.Connection, conversation_id: str) -> bool:
    """Index the next batch of messages, and return whether more may remain."""
    exists_query = "SELECT 1 FROM conversations WHERE id = ? AND NOT discarded"
    if not db.execute(exists_query, (conversation_id,)).fetchone():
        return False
    entries = dict(
        db.execute(
            "SELECT seq, data FROM entries WHERE conversation = ?1 AND kind = 'message' "
            "AND seq > coalesce((SELECT seq FROM searched WHERE chat = ?1), -1) "
            "ORDER BY seq LIMIT ?2",
            (conversation_id, _INDEX_BATCH_SIZE),
        )
    )
    messages = read_messages(db, conversation_id, entries.values())
    for seq, message in zip(entries, messages, strict=True):
        if message.role in ("user", "assistant") and (text := _get_searchable_text(message)):
            entry_key = (conversation_id, seq)
            passage_id = db.execute(
                "INSERT INTO passages (chat, seq) VALUES (?, ?)", entry_key
            ).lastrowid
            db.execute(
                "INSERT INTO words (rowid, text) VALUES (?, ?)",
                (passage_id, _split_unsegmented_scripts(text)),
            )
    has_more = len(entries) == _INDEX_BATCH_SIZE
    db.execute(
        "REPLACE INTO searched SELECT ?1, coalesce(?2, seq) FROM entries WHERE conversation = ?1 "
        "ORDER BY seq DESC LIMIT 1",
        (conversation_id, max(entries) if has_more else None),
    )
    return has_more


def _find_newest_matches(db: sqlite3.Connection, query: str) -> list[tuple[str, int]]:
    rows = db.execute(
        "SELECT chat, seq FROM words CROSS JOIN passages ON id = words.rowid "
        "WHERE words MATCH ? AND chat NOT IN (SELECT id FROM conversations WHERE discarded)"
        " ORDER BY words.rowid DESC",
        (query,),
    )
    matches: list[tuple[str, int]] = []
    hit_counts: Counter[str] = Counter()
    with closing(rows):
        for conversation_id, seq in rows:
            hit_counts[conversation_id] += 1
            if hit_counts[conversation_id] <= MAX_HITS_PER_CHAT:
                matches.append((conversation_id, seq))
                if len(matches) == MAX_HITS:
                    break
    return matches


def _build_hit(
    db: sqlite3.Connection, conversation_id: str, seq: int, terms: list[str]
) -> SearchHit:
    query = "SELECT data FROM entries WHERE conversation = ? AND seq = ?"
    entry = db.execute(query, (conversation_id, seq)).fetchone()
    (message,) = read_messages(db, conversation_id, entry)
    return SearchHit(
        conversation_id, message.id, _build_snippet(_get_searchable_text(message), terms)
    )


def _build_snippet(text: str, terms: list[str]) -> tuple[str, str, str]:
    text, start, end = _find_first_match(
        text, re.compile("|".join(map(_build_term_pattern, terms)), re.IGNORECASE)
    )
    while end < len(text) and unicodedata.category(text[end]).startswith("M"):
        end += 1  # Keep a combining mark with its base character.
    before = (
        text[:start]
        if start <= _SNIPPET_PREFIX_LENGTH
        else "…" + text[start - _SNIPPET_PREFIX_LENGTH : start]
    )
    before, match, after = (
        re.sub(r"\s+", " ", unicodedata.normalize("NFC", part))
        for part in (before, text[start:end], text[end : end + _SNIPPET_SUFFIX_LENGTH])
    )
    return before.lstrip(), match, after


def _find_first_match(text: str, pattern: re.Pattern[str]) -> tuple[str, int, int]:
    """Return the first matching chunk and the match's span. One long search would hold the GIL."""
    for offset in range(0, len(text), _SCAN_CHUNK_LENGTH):
        chunk = unicodedata.normalize(
            "NFD", text[offset : offset + _SCAN_CHUNK_LENGTH + _SNIPPET_SUFFIX_LENGTH]
        )
        if match := pattern.search(chunk):
            return chunk, *match.span()
    return text, 0, 0


def _build_term_pattern(term: str) -> str:
    """Return a regex that matches like the index: a word prefix, ignoring accents and symbols."""
    unaccented = re.sub(_COMBINING_MARKS, "", unicodedata.normalize("NFD", term))
    parts = (
        "".join(c + _COMBINING_MARKS for c in part) for part in re.findall(r"[^\W_]+", unaccented)
    )
    return (r"(?<![^\W_])" if unaccented.isascii() else "") + r"[\W_]+".join(parts)


def _get_searchable_text(message: Message) -> str:
    attached = (part for file in message.attachments for part in (file.name, file.text))
    return "\n".join(filter(None, (message.content, *attached)))


def _split_unsegmented_scripts(text: str) -> str:
    """Make each character of an unsegmented script a token, so that any run is a phrase."""
    return (
        text
        if text.isascii()
        else re.sub(_UNSEGMENTED_SCRIPTS, r" \1 ", unicodedata.normalize("NFC", text))
    )
