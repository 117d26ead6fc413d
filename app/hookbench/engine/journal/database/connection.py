"""Connections to the SQLite file, which several processes may share."""

import json
import logging
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import filelock

from hookbench.engine.errors import JournalError
from hookbench.engine.journal.database import salvage
from hookbench.engine.journal.database.migrations import APPLICATION_ID, MIGRATIONS
from hookbench.engine.utils.files import PRIVATE_FILE_MODE, quarantine_file

_BUSY_TIMEOUT_SECONDS = 30
_log = logging.getLogger(__name__)


class _CorruptionError(JournalError):
    """The file's content is corrupt, as opposed to locked, full or inaccessible."""


class Database:
    """One connection, for use in the thread that created it.

    Calls are synchronous. A commit to the write-ahead log is faster than a thread switch, and has
    no await at which cancellation could separate an action from its record.

    A connection that detects corruption creates a marker file, which blocks all writes. The next
    process with exclusive access quarantines the file. Moving it while another connection is open
    would lose that connection's commits.
    """

    def __init__(self, path: Path, migrations: Sequence[str] = MIGRATIONS) -> None:
        self.path = path
        self._migrations = migrations
        self._corruption_marker = path.with_suffix(".suspect")
        self._shared_lock_path = path.with_suffix(".users")
        """An empty database. Every connection holds its shared lock, and recovery locks it."""
        try:
            self._open_connection()
        except _CorruptionError:
            self._recover_database()
            self._open_connection()

    def close(self) -> None:
        self._exit_stack.close()

    @contextmanager
    def begin_read(self) -> Iterator[sqlite3.Connection]:
        """Yield the connection inside a read transaction, which sees a consistent snapshot."""
        with self._begin_transaction("DEFERRED"):
            try:
                yield self._db
            except json.JSONDecodeError as error:  # SQLite does not detect corruption in a value.
                raise self._mark_corrupt("a stored value is not valid JSON") from error

    @contextmanager
    def begin_write(self) -> Iterator[sqlite3.Connection]:
        self._raise_if_corrupt()
        with self._begin_transaction("IMMEDIATE"):
            yield self._db

    def truncate_wal(self) -> None:
        """Truncate the write-ahead log, which would otherwise retain deleted content."""
        with self._translate_errors():
            self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    @contextmanager
    def _begin_transaction(self, mode: str) -> Iterator[None]:
        with self._translate_errors(), self._db:
            self._db.execute(f"BEGIN {mode}")
            yield

    def _open_connection(self) -> None:
        with ExitStack() as stack, self._translate_errors():
            lock_connection = stack.enter_context(_connect_sqlite(self._shared_lock_path))
            lock_connection.executescript("BEGIN; PRAGMA user_version")
            self._raise_if_corrupt()
            self._db = stack.enter_context(_connect_sqlite(self.path))
            for pragma in ("foreign_keys = ON", "synchronous = NORMAL", "secure_delete = ON"):
                self._db.execute(f"PRAGMA {pragma}")
            if self._get_schema_version() < len(self._migrations):
                with filelock.FileLock(self.path.with_suffix(".lock"), mode=PRIVATE_FILE_MODE):
                    self._apply_migrations()
            self._exit_stack = stack.pop_all()

    def _get_schema_version(self) -> int:
        """Return the schema version. Raise `JournalError` for a foreign or newer database."""
        version, application_id, table_count = self._db.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) "
            "FROM pragma_user_version, pragma_application_id"
        ).fetchone()
        if table_count and application_id != APPLICATION_ID:
            raise JournalError(f"{self.path} is another program's database. Move or rename it.")
        if version > len(self._migrations):
            raise JournalError(f"{self.path} was written by a newer Hookbench. Upgrade to open it.")
        return int(version)

    def _apply_migrations(self) -> None:
        version = self._get_schema_version()  # Another process may have migrated it.
        self._db.execute("PRAGMA journal_mode = WAL")
        for current_version, script in enumerate(self._migrations[version:], version):
            if current_version == version > 0:
                with _connect_sqlite(self.path.with_suffix(f".v{version}.backup")) as backup:
                    self._db.backup(backup)
            with self._db:
                self._db.executescript(
                    f"BEGIN IMMEDIATE; {script}; PRAGMA user_version = {current_version + 1}"
                )

    def _recover_database(self) -> None:
        """Replace the corrupt file with a new one that has all readable conversations."""
        with (
            self._translate_errors(),
            _connect_sqlite(self._shared_lock_path, timeout_seconds=1) as lock_connection,
        ):
            with suppress(sqlite3.OperationalError):
                lock_connection.execute("BEGIN EXCLUSIVE")
            if not (lock_connection.in_transaction and self._corruption_marker.exists()):
                return
            if self.path.exists():
                salvaging = salvage.salvage_database(self.path, self._migrations)
                with salvaging as (salvaged_path, summary):
                    quarantine_path = quarantine_file(self.path, ("-wal", "-shm"))
                    salvaged_path.rename(self.path)
                _log.warning(
                    "The journal was damaged, and was moved to %s. %s", quarantine_path, summary
                )
            self._corruption_marker.unlink()

    def _raise_if_corrupt(self) -> None:
        if self._corruption_marker.exists():
            raise self._mark_corrupt("writes are disabled")

    def _mark_corrupt(self, reason: str) -> _CorruptionError:
        with suppress(OSError):
            self._corruption_marker.touch(PRIVATE_FILE_MODE)
        return _CorruptionError(
            f"The journal {self.path} is damaged: {reason}. Quit every Hookbench process and "
            "restart. Hookbench then quarantines the file and recovers each readable conversation."
        )

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            if salvage.is_corruption_error(error):
                raise self._mark_corrupt(str(error).partition(" with text")[0]) from error
            hint = " Is the disk full?" if "disk I/O" in str(error) else ""
            raise JournalError(f"The journal {self.path} cannot be used: {error}.{hint}") from error


def _connect_sqlite(
    path: Path, timeout_seconds: float = _BUSY_TIMEOUT_SECONDS
) -> closing[sqlite3.Connection]:
    if not path.exists():  # Closing any descriptor of the file releases this process's locks.
        path.touch(PRIVATE_FILE_MODE)
    return closing(sqlite3.connect(path, timeout=timeout_seconds, isolation_level=None))
