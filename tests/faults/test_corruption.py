"""A corrupt journal or settings file is quarantined and reported, and intact data is salvaged."""

import random
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

import pytest

from hookbench.engine.errors import JournalError
from hookbench.engine.events import MessageAdded
from hookbench.engine.journal.database.connection import Database
from hookbench.engine.journal.database.migrations import MIGRATIONS
from hookbench.engine.journal.store import Branch, Journal
from hookbench.engine.messages import Message
from tests.support.server import make_text_response

PAGE_SIZE = 4096


def make_message_text(title):
    return f"All about {title}. " * 1500


def populate_journal(path, titles):
    with closing(Journal(path)) as journal:
        for title in titles:
            conversation = journal.create_conversation({})
            journal.record_event(
                conversation, MessageAdded(Message("user", make_message_text(title), id="1"))
            )
            journal.rename_conversation(conversation, title)


def read_conversations(path):
    with closing(Journal(path)) as journal:
        return {
            c.title: [m.content for m in Branch(journal, c.id, c.head_message_id)]
            for c in journal.list_conversations()
        }


def overwrite_bytes(path, offset, data):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(data)


def corrupt_conversation(path, title, data=bytes(PAGE_SIZE), skip=0):
    """Overwrite, from offset `skip`, each page that holds the text of the conversation `title`."""
    content = path.read_bytes()
    text_bytes = make_message_text(title)[:3000].encode()
    for offset in range(0, len(content), PAGE_SIZE):
        if text_bytes in content[offset : offset + PAGE_SIZE]:
            overwrite_bytes(path, offset + skip, data)


@pytest.fixture
def journal_path(home):
    home.create()
    populate_journal(home.journal, ["apples", "pears", "plums"])
    return home.journal


def test_command_quarantines_non_database_journal_and_continues(
    hookbench, model_options, server, journal_path
):
    for number in (1, 2):
        journal_path.write_bytes(garbage := b"no database %d" % number * 99)
        server.queue_responses(make_text_response("Hello"))
        process = hookbench("ask", "Go", "--json", *model_options)
        assert (process.returncode, process.json["text"]) == (0, "Hello")
        assert f"moved to {journal_path}.{number}.damaged" in process.err
        assert Path(f"{journal_path}.{number}.damaged").read_bytes() == garbage


def test_concurrent_commands_quarantine_journal_once(start_command, journal_path):
    journal_path.write_bytes(b"no database" * 99)
    commands = [start_command("policy", "grants") for _ in range(4)]
    assert sum("moved to" in command.wait_for_exit().err for command in commands) == 1
    assert len(list(journal_path.parent.glob("*.damaged"))) == 1
    assert read_conversations(journal_path) == {}


def test_corruption_is_reported_then_salvaged_by_next_command(
    hookbench, model_options, journal_path
):
    with closing(Journal(journal_path)) as journal:
        pears = next(c.id for c in journal.list_conversations() if c.title == "pears")
    corrupt_conversation(journal_path, "pears")
    before = journal_path.read_bytes()
    process = hookbench("trace", "export", pears)
    assert process.returncode == 1 and f"{journal_path} is damaged" in process.err
    assert "Recovered 2 of 3 conversations" in hookbench("policy", "grants").err
    assert Path(f"{journal_path}.1.damaged").read_bytes() == before
    assert read_conversations(journal_path) == {
        title: [make_message_text(title)] for title in ("apples", "plums")
    }


@pytest.mark.parametrize("garbage", [b"\0\0", b"\xff\xfe", b'","'], ids=["nul", "bytes", "quote"])
def test_garbled_value_is_corruption_although_sqlite_accepts_it(journal_path, garbage):
    corrupt_conversation(journal_path, "plums", garbage, skip=2000)
    with pytest.raises(JournalError, match="is damaged") as caught:
        read_conversations(journal_path)
    assert "All about" not in str(caught.value)
    assert set(read_conversations(journal_path)) == {"apples", "pears"}


def test_truncated_journal_salvages_earlier_conversations(journal_path):
    populate_journal(journal_path, [f"fruit {number}" for number in range(20)])
    journal_path.write_bytes(journal_path.read_bytes()[: -20 * PAGE_SIZE])
    assert {"apples", "pears", "plums", "fruit 9"} < set(read_conversations(journal_path))


def test_corrupt_journal_open_elsewhere_is_not_moved_or_written(journal_path):
    corrupt_conversation(journal_path, "pears")
    with closing(Journal(journal_path)) as other:
        for attempt in (
            lambda: read_conversations(journal_path),
            lambda: Journal(journal_path),
            lambda: other.create_conversation({}),
        ):
            with pytest.raises(JournalError, match="Quit every Hookbench"):
                attempt()
        assert len(other.list_conversations()) == 3
    assert set(read_conversations(journal_path)) == {"apples", "plums"}


def test_journal_reopens_with_intact_text_after_any_page_is_corrupted(journal_path, tmp_path):
    original_bytes = journal_path.read_bytes()
    rng = random.Random(1)
    for page in range(0, len(original_bytes), PAGE_SIZE):
        (copy := tmp_path / f"{page}.sqlite3").write_bytes(original_bytes)
        overwrite_bytes(copy, page, rng.choice([bytes(PAGE_SIZE), rng.randbytes(PAGE_SIZE)]))
        corrupt_bytes = copy.read_bytes()
        with suppress(JournalError):
            read_conversations(copy)
        assert all(
            texts == [make_message_text(title)] for title, texts in read_conversations(copy).items()
        ), page
        assert corrupt_bytes in [file.read_bytes() for file in tmp_path.glob(f"{page}.sqlite3*")]


def test_migration_does_not_start_if_backup_fails(journal_path):
    journal_path.with_suffix(f".v{len(MIGRATIONS)}.backup").mkdir()
    with pytest.raises(JournalError):
        Database(journal_path, [*MIGRATIONS, "DELETE FROM conversations"])
    with closing(sqlite3.connect(journal_path)) as db:
        assert db.execute("SELECT count(*) FROM conversations").fetchone() == (3,)


@pytest.mark.parametrize("corrupt_bytes", [b"", b'{"theme": "da', bytes(9), b"\xff\xd8\xff"])
def test_command_quarantines_non_json_settings(
    hookbench, model_options, server, home, corrupt_bytes
):
    home.create()
    home.settings.write_bytes(corrupt_bytes)
    server.queue_responses(make_text_response("Hello"))
    process = hookbench("ask", "Go", *model_options)
    assert (process.returncode, process.out) == (0, "Hello\n")
    assert f"renamed to {home.settings}.1.damaged" in process.err
    assert Path(f"{home.settings}.1.damaged").read_bytes() == corrupt_bytes


def test_unknown_settings_key_is_reported_and_file_is_unchanged(hookbench, model_options, home):
    home.create()
    home.settings.write_text('{"them": "dark"}')
    process = hookbench("ask", "Go", *model_options)
    assert process.returncode == 1 and "/them: unknown key" in process.err
    assert home.settings.read_text() == '{"them": "dark"}'
