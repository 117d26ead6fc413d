"""The checkpoint store: one SQLite database, with content addressed by its SHA-256 digest."""

import hashlib
import json
import os
import sqlite3
from collections.abc import Iterator
from compression import zstd
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any
lazy import fcntl

from hookbench.engine.errors import FileError
from hookbench.engine.utils.files import PRIVATE_FILE_MODE

FORMAT_VERSION = 1
_BATCH_BYTES = 8 << 20
_MIN_COMPRESSED_BYTES = 256
_BUSY_TIMEOUT_SECONDS = 60
_RAW, _ZSTD = 0, 1

# Paths are stored as bytes, because a file name need not be valid UTF-8.
_SCHEMA = """
CREATE TABLE IF NOT EXISTS contents (digest BLOB NOT NULL UNIQUE, encoding INTEGER, data BLOB);
CREATE TABLE IF NOT EXISTS latest_snapshots (
    root BLOB PRIMARY KEY, conversation TEXT NOT NULL, digest TEXT NOT NULL
);
CREATE TABLE IF NOT EXISTS checkpoints (
    id INTEGER PRIMARY KEY AUTOINCREMENT, conversation TEXT NOT NULL, root BLOB NOT NULL,
    turn INTEGER NOT NULL, seq INTEGER NOT NULL, parent_message TEXT NOT NULL,
    call_id TEXT NOT NULL, pending TEXT, repositories TEXT
);
CREATE INDEX IF NOT EXISTS checkpoints_by_conversation ON checkpoints (conversation, turn);
CREATE TABLE IF NOT EXISTS changes (
    id INTEGER PRIMARY KEY, checkpoint INTEGER NOT NULL REFERENCES checkpoints ON DELETE CASCADE,
    path BLOB NOT NULL, before TEXT NOT NULL, after TEXT NOT NULL, attribution TEXT NOT NULL,
    undone_by INTEGER, replaced TEXT
);
CREATE INDEX IF NOT EXISTS changes_by_checkpoint ON changes (checkpoint, undone_by);
CREATE TABLE IF NOT EXISTS restores (
    id INTEGER PRIMARY KEY AUTOINCREMENT, conversation TEXT NOT NULL, plan TEXT, result TEXT,
    is_reported INTEGER NOT NULL DEFAULT 0
);
CREATE TABLE IF NOT EXISTS counters (name TEXT PRIMARY KEY, value INTEGER NOT NULL);
"""


class CheckpointStore:
    """A connection from `open_store`, for one thread."""

    def __init__(self, directory: Path, db: sqlite3.Connection) -> None:
        self.directory = directory
        self.db = db
        self._batch: dict[bytes, tuple[int, bytes]] = {}
        self._batch_bytes = 0

    @contextmanager
    def begin_write(self) -> Iterator[sqlite3.Connection]:
        """Yield a transaction, which also commits the content that was added before it."""
        with self.db:
            self.db.execute("BEGIN IMMEDIATE")
            if self._batch:
                rows = [(key, *value) for key, value in sorted(self._batch.items())]
                self.db.executemany("INSERT OR IGNORE INTO contents VALUES (?, ?, ?)", rows)
                self.db.execute(
                    "INSERT INTO counters VALUES ('added_bytes', ?1) "
                    "ON CONFLICT DO UPDATE SET value = value + ?1",
                    (self._batch_bytes,),
                )
            yield self.db
        self._batch, self._batch_bytes = {}, 0

    def add_content(self, data: bytes) -> str:
        """Return the digest of `data`, which is durable after the next transaction."""
        key = hashlib.sha256(data).digest()
        query = "SELECT 1 FROM contents WHERE digest = ?"
        if key not in self._batch and not self.db.execute(query, (key,)).fetchone():
            is_small = len(data) < _MIN_COMPRESSED_BYTES
            self._batch[key] = row = (_RAW, data) if is_small else (_ZSTD, zstd.compress(data, 1))
            self._batch_bytes += len(row[1]) + len(key)
            if self._batch_bytes > _BATCH_BYTES:
                with self.begin_write():
                    pass
        return key.hex()

    def read_content(self, digest: str) -> bytes:
        """Raise `FileError` if the content is missing or corrupt."""
        key = bytes.fromhex(digest)
        query = "SELECT encoding, data FROM contents WHERE digest = ?"
        if row := self._batch.get(key) or self.db.execute(query, (key,)).fetchone():
            try:
                data: bytes = zstd.decompress(row[1]) if row[0] == _ZSTD else row[1]
            except zstd.ZstdError:
                data = b""
            if compute_digest(data) == digest:
                return data
        raise FileError(self.directory, f"content {digest[:12]} is missing or corrupt")

    def add_json(self, value: object) -> str:
        return self.add_content(encode_json(value).encode())

    def read_json(self, digest: str) -> Any:
        return json.loads(self.read_content(digest))


encode_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


def compute_digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def get_database_path(directory: Path) -> Path:
    return directory / "store.sqlite3"


def has_store(directory: Path) -> bool:
    return get_database_path(directory).exists()


@contextmanager
def lock_file(path: Path, *, is_exclusive: bool, is_blocking: bool = True) -> Iterator[int]:
    """Yield the locked descriptor. Without `is_blocking`, raise `BlockingIOError` if it is held."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, PRIVATE_FILE_MODE)
    try:
        operation = fcntl.LOCK_EX if is_exclusive else fcntl.LOCK_SH
        fcntl.flock(descriptor, operation | (0 if is_blocking else fcntl.LOCK_NB))
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def open_store(
    directory: Path, *, is_exclusive: bool = False, is_blocking: bool = True
) -> Iterator[CheckpointStore]:
    """Open or create the store. Any I/O error inside the block becomes a `FileError`.

    Each connection holds a shared lock, and garbage collection an exclusive one, so content that
    is not referenced yet is never collected.
    """
    path = get_database_path(directory)
    try:
        directory.mkdir(mode=0o700, exist_ok=True)
        with ExitStack() as stack:
            stack.enter_context(
                lock_file(directory / "lock", is_exclusive=is_exclusive, is_blocking=is_blocking)
            )
            with suppress(FileExistsError):
                path.touch(PRIVATE_FILE_MODE, exist_ok=False)
            db = sqlite3.connect(path, timeout=_BUSY_TIMEOUT_SECONDS, isolation_level=None)
            stack.enter_context(closing(db))
            _prepare_database(db, directory)
            yield CheckpointStore(directory, db)
    except sqlite3.Error as error:
        is_corrupt = error.sqlite_errorcode in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
        advice = "; delete this directory to discard all checkpoints" if is_corrupt else ""
        raise FileError(directory, f"{error}{advice}") from error
    except OSError as error:
        raise FileError(Path(error.filename or directory), error.strerror or str(error)) from error


def _prepare_database(db: sqlite3.Connection, directory: Path) -> None:
    with lock_file(directory / "schema.lock", is_exclusive=True):
        (version,) = db.execute("PRAGMA user_version").fetchone()
        if version > FORMAT_VERSION:
            reason = f"has format {version}, expected {FORMAT_VERSION}; upgrade Hookbench"
            raise FileError(directory, reason)
        if not version:
            db.executescript(
                "PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL; "
                f"BEGIN; {_SCHEMA} PRAGMA user_version = {FORMAT_VERSION}; COMMIT"
            )
    db.executescript(
        "PRAGMA foreign_keys = ON; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON"
    )
