import pytest

from hookbench.engine.errors import UsageError
from hookbench.engine.journal import chat_list
from hookbench.engine.journal.deletion import purge_discarded


def list_chat_ids(journal):
    return [chat.id for chat in chat_list.list_chats(journal)]


def test_list_chats_sorts_pinned_first_and_omits_prompt_runs(journal):
    old, middle, new = (journal.create_conversation({}) for _ in range(3))
    journal.create_conversation({}, "/a/prompt")
    chat_list.set_pinned(journal, old, True)
    assert list_chat_ids(journal) == [old, new, middle]
    chat_list.set_pinned(journal, old, False)
    assert list_chat_ids(journal) == [new, middle, old]


async def test_discarded_chat_is_hidden_until_restored(journal, conversation_id, record_turns):
    await record_turns(["Hi"], ["Hello"])
    before = journal.get_conversation(conversation_id), journal.read_entries(conversation_id)
    chat_list.discard_chat(journal, conversation_id)
    assert list_chat_ids(journal) == journal.list_conversations(None) == []
    chat_list.restore_chat(journal, conversation_id)
    assert await purge_discarded(journal) == []
    assert (
        journal.get_conversation(conversation_id),
        journal.read_entries(conversation_id),
    ) == before


async def test_purged_chat_cannot_be_restored(journal, conversation_id):
    chat_list.discard_chat(journal, conversation_id)
    await purge_discarded(journal)
    with pytest.raises(UsageError, match="permanently deleted"):
        chat_list.restore_chat(journal, conversation_id)
