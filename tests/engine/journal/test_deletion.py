import sqlite3
from contextlib import closing
from itertools import count, islice

import pytest

from hookbench.engine.errors import JournalError, UsageError
from hookbench.engine.journal import chat_list, deletion, search
from hookbench.engine.journal.deletion import iter_deletion_steps, purge_discarded
from hookbench.engine.traces.exports.export import export_trace
from hookbench.engine.traces.queries import stored_trace
from tests.engine.journal.test_search import add_message, find_message_ids
from tests.support.traces import read_journal_files


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(deletion, "_MESSAGES_PER_BATCH", 7)
    monkeypatch.setattr(deletion, "_ROWS_PER_BATCH", 25)
    monkeypatch.setattr(deletion, "_BATCH_DELAY_SECONDS", 0)
    monkeypatch.setattr(search, "_MERGE_PAGE_COUNT", 1)


async def create_indexed_chat(journal, word):
    chat = journal.create_conversation({})
    for number in range(20):
        add_message(
            journal, chat, " ".join(f"{word}{number}x{index}" for index in range(300)) + " toast"
        )
    await search.update_index(journal.database)
    return chat


async def test_deletion_allows_concurrent_writes_and_searches(journal):
    retained_id, deleted_id = [
        await create_indexed_chat(journal, word) for word in ("porridge", "marmalade")
    ]
    with closing(sqlite3.connect(journal.path, timeout=0)) as other:
        for step, _ in enumerate(iter_deletion_steps(journal, deleted_id)):
            other.executescript("BEGIN IMMEDIATE; ROLLBACK")
            message_id = add_message(journal, retained_id, f"meanwhile{step}x")
            assert await find_message_ids(journal, f"meanwhile{step}x") == [message_id]
            assert await find_message_ids(journal, "marmalade") == []
        other.execute("INSERT INTO words (words) VALUES ('integrity-check')")
    assert step > 6
    assert len(await find_message_ids(journal, "porridge19x98 toast")) == 1
    assert b"armalade" not in read_journal_files(journal)


async def test_interrupted_deletion_is_irreversible_and_purge_completes_it(journal):
    await create_indexed_chat(journal, "porridge")
    for steps in count(1):
        deleted_id = await create_indexed_chat(journal, "marmalade")
        if len(list(islice(iter_deletion_steps(journal, deleted_id), steps))) < steps:
            break
        with pytest.raises(UsageError, match="permanently deleted"):
            chat_list.restore_chat(journal, deleted_id)
        assert await purge_discarded(journal) == [deleted_id]
        assert b"armalade" not in read_journal_files(journal)
    assert steps > 6


async def test_export_fails_during_deletion(journal, monkeypatch):
    monkeypatch.setattr(stored_trace, "_PAGE_SIZE", 1)
    lines = export_trace(
        journal.path, deleted_id := await create_indexed_chat(journal, "plum"), "html"
    )
    next(lines)
    for _ in iter_deletion_steps(journal, deleted_id):
        if len(journal.read_entries(deleted_id)) < 20:
            break
    with pytest.raises(JournalError, match="deleted while it was being read"):
        list(lines)
