"""Copying the readable conversations out of a corrupt journal, which is opened read-only."""

import json
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from hookbench.engine.utils.files import PRIVATE_FILE_MODE

_JSON_COLUMNS = ("setup", "data", "json")
_CORRUPTION_MESSAGES = ("malformed JSON", "Could not decode", "unsupported file format")
_CHILD_TABLES_QUERY = """
SELECT t.name FROM sqlite_master t, pragma_table_info(t.name) c
WHERE t.type = 'table' AND c.name = 'conversation'
"""


def is_corruption_error(error: Exception) -> bool:
    """Return whether `error` means corruption, and not a full, locked or inaccessible file."""
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    return code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB) or (
        str(error).startswith(_CORRUPTION_MESSAGES)
    )


@contextmanager
def salvage_database(corrupt_path: Path, migrations: Sequence[str]) -> Iterator[tuple[Path, str]]:
    """Yield the path of a new journal with every intact conversation, and a one-line summary."""
    salvaged_path = corrupt_path.with_suffix(".rescued")
    salvaged_path.unlink(missing_ok=True)
    salvaged_path.touch(PRIVATE_FILE_MODE)
    try:
        with (
            closing(
                sqlite3.connect(f"{corrupt_path.absolute().as_uri()}?mode=ro", uri=True)
            ) as source,
            closing(sqlite3.connect(salvaged_path)) as destination,
        ):
            summary = "No conversation could be recovered."
            with _skip_corruption():
                # Without this pragma, SQLite refuses to read a truncated file.
                source.execute("PRAGMA writable_schema = ON")
                (version,) = source.execute("PRAGMA user_version").fetchone()
                destination.executescript(
                    f"PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; "
                    f"{';'.join(migrations[:version])}; PRAGMA user_version = {version}"
                )
                if conversation_ids := _find_conversation_ids(source):
                    saved_count = sum(
                        _copy_conversation(source, destination, conversation_id)
                        for conversation_id in conversation_ids
                    )
                    summary = (
                        f"Recovered {saved_count:,} of {len(conversation_ids):,} conversations."
                    )
                _copy_conversation(source, destination, None)
        yield salvaged_path, summary
    finally:
        salvaged_path.unlink(missing_ok=True)


def _find_conversation_ids(source: sqlite3.Connection) -> list[str]:
    """Scan the table and its index from both ends, since a scan stops at a corrupt page."""
    conversation_ids: dict[str, None] = {}
    for order in ("rowid", "rowid DESC", "id", "id DESC"):
        with _skip_corruption():
            for (conversation_id,) in source.execute(
                f"SELECT id FROM conversations ORDER BY {order}"
            ):
                conversation_ids[conversation_id] = None
    return list(conversation_ids)


def _copy_conversation(
    source: sqlite3.Connection, destination: sqlite3.Connection, conversation_id: str | None
) -> bool:
    """Copy one conversation atomically, and return whether it succeeded.

    A `conversation_id` of `None` copies the rows that apply to all conversations.
    """
    child_tables = [
        (table, "conversation") for (table,) in destination.execute(_CHILD_TABLES_QUERY)
    ]
    with _skip_corruption(), destination:
        for table, key in [("conversations", "id"), *child_tables]:
            rows = source.execute(f"SELECT * FROM {table} WHERE {key} IS ?", (conversation_id,))
            placeholders = ", ".join("?" * len(rows.description))
            destination.executemany(
                f"INSERT INTO {table} VALUES ({placeholders})", _validate_rows(rows)
            )
        return True
    return False


def _validate_rows(rows: sqlite3.Cursor) -> Iterator[Sequence[Any]]:
    json_columns = [i for i, (name, *_) in enumerate(rows.description) if name in _JSON_COLUMNS]
    for row in rows:
        for column in json_columns:
            json.loads(row[column])
        yield row


@contextmanager
def _skip_corruption() -> Iterator[None]:
    """Suppress errors caused by corruption. Others, such as a full disk, abort the salvage."""
    with suppress(ValueError, TypeError, sqlite3.IntegrityError):
        try:
            yield
        except sqlite3.DatabaseError as error:
            if not (is_corruption_error(error) or str(error).startswith("no such")):
                raise
