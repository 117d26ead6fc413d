import sqlite3
import stat
import subprocess
import sys
from contextlib import closing

import pytest

from hookbench.engine.errors import JournalError
from hookbench.engine.journal.database.connection import Database
from hookbench.engine.journal.database.migrations import MIGRATIONS
from hookbench.engine.journal.store import Journal


def run_query(path, sql):
    with closing(sqlite3.connect(path)) as db, db:
        return db.execute(sql).fetchall()


@pytest.fixture
def journal_path(tmp_path):
    """A closed journal with one conversation."""
    with closing(Journal(tmp_path / "journal.sqlite3")) as journal:
        journal.rename_conversation(journal.create_conversation({}), "Kept")
    return journal.path


def test_migration_preserves_data_and_writes_backup(journal_path):
    Database(journal_path, [*MIGRATIONS, "ALTER TABLE conversations ADD pinned DEFAULT 7"]).close()
    backup = journal_path.with_name(f"journal.v{len(MIGRATIONS)}.backup")
    assert run_query(journal_path, "SELECT title, pinned FROM conversations") == [("Kept", 7)]
    assert run_query(journal_path, "PRAGMA user_version") == [(len(MIGRATIONS) + 1,)]
    assert stat.S_IMODE(backup.stat().st_mode) == 0o600
    with closing(Journal(backup)) as old:
        assert [c.title for c in old.list_conversations()] == ["Kept"]


def test_failed_migration_rolls_back(journal_path):
    with pytest.raises(JournalError, match="no such table"):
        Database(journal_path, [*MIGRATIONS, "DELETE FROM conversations; DELETE FROM nowhere"])
    assert run_query(journal_path, "SELECT title FROM conversations") == [("Kept",)]
    assert run_query(journal_path, "PRAGMA user_version") == [(len(MIGRATIONS),)]


@pytest.mark.parametrize(
    ("modify_file", "expected_error"),
    [
        (lambda path: run_query(path, "PRAGMA user_version = 99"), "newer Hookbench"),
        (lambda path: (path.unlink(), run_query(path, "CREATE TABLE x (y)")), "another program's"),
    ],
    ids=["newer", "foreign"],
)
def test_incompatible_database_is_rejected_unmodified(journal_path, modify_file, expected_error):
    modify_file(journal_path)
    before = journal_path.read_bytes()
    with pytest.raises(JournalError, match=expected_error) as caught:
        Journal(journal_path)
    assert str(journal_path) in str(caught.value)
    assert journal_path.read_bytes() == before


def test_journal_files_are_private(journal, conversation_id):
    files = list(journal.path.parent.glob("journal*"))
    assert {"journal.sqlite3", "journal.sqlite3-wal"} <= {file.name for file in files}
    assert {stat.S_IMODE(file.stat().st_mode) for file in files} == {0o600}


WRITER_SCRIPT = """
import sys
from pathlib import Path
from hookbench.engine.events import NoteAdded
from hookbench.engine.journal.store import Journal

print("ready", flush=True)
input()
journal = Journal(Path(sys.argv[1]))
journal.create_conversation({})
shared = journal.list_conversations()[-1].id if len(sys.argv) < 3 else sys.argv[2]
for number in range(100):
    journal.record_event(shared, NoteAdded(str(number)))
"""


def run_concurrent_writers(*args):
    command, pipe = [sys.executable, "-c", WRITER_SCRIPT, *args], subprocess.PIPE
    writers = [subprocess.Popen(command, stdin=pipe, stdout=pipe, bufsize=0) for _ in range(3)]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        writer.stdin.write(b"\n")
    for writer in writers:
        writer.communicate()
    assert [writer.returncode for writer in writers] == [0, 0, 0]


def test_concurrent_processes_create_one_journal(tmp_path):
    run_concurrent_writers(path := tmp_path / "new.sqlite3")
    assert run_query(path, "SELECT count(*) FROM conversations") == [(3,)]
    assert run_query(path, "SELECT count(*) FROM entries") == [(300,)]


def test_concurrent_processes_append_to_one_chain(journal, conversation_id):
    run_concurrent_writers(journal.path, conversation_id)
    assert [entry.seq for entry in journal.read_entries(conversation_id)] == list(range(300))
