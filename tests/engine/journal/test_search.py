import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from hookbench.engine.events import MessageAdded
from hookbench.engine.journal import chat_list
from hookbench.engine.journal.deletion import purge_discarded
from hookbench.engine.journal.search import MAX_HITS, MAX_HITS_PER_CHAT
from hookbench.engine.messages import Message, generate_id


def add_message(journal, conversation_id, text, role="user", **fields):
    journal.record_event(
        conversation_id, MessageAdded(message := Message(role, text, id=generate_id(), **fields))
    )
    return message.id


async def find_message_ids(journal, query_text):
    return [hit.message for hit in await journal.search_messages(query_text)]


@pytest.mark.parametrize(
    ("text", "query_text", "match"),
    [
        ("Pack my box", "BOX pa", "Pa"),
        ("a scatter of cats", "cat", "cat"),
        ("Un café noir", "cafe", "café"),
        ("Un cafe\u0301 noir", "CAFÉ", "café"),
        ("Привет, мир", "МИР", "мир"),
        ("明日は東京へ行きます", "東京", "東京"),
        ("これはプログラムです", "プログラム", "プログラム"),
        ("नमस्ते दुनिया", "दुनिया", "दुनिया"),
        ("call os.path.join(a)", "path.join(", "path.join"),
        ('say "NOT now" OR never', '"not OR', "NOT"),
        ("see text: here", "text:here *", "text: here"),
        ("before\0after", "\0after", "after"),
    ],
)
async def test_search_finds_message_and_marks_match(
    journal, conversation_id, text, query_text, match
):
    add_message(journal, conversation_id, "Something else")
    message = add_message(journal, conversation_id, text)
    (hit,) = await journal.search_messages(query_text)
    assert (hit.conversation, hit.message, hit.snippet[1]) == (conversation_id, message, match)


@given(st.text('ab "*^:()-+{},\0\ud800é東') | st.text())
@example("NEAR(a b) AND")
async def test_search_treats_query_syntax_as_text(journal, conversation_id, query_text):
    message = add_message(journal, conversation_id, f"needle {query_text}")
    assert (await find_message_ids(journal, f"{query_text} needle"))[0] == message


async def test_snippet_is_one_short_line_around_match(journal, conversation_id):
    add_message(journal, conversation_id, "hay\n" * 99_999 + "a needle\n\tin" + " hay" * 9999)
    ((before, match, after),) = [hit.snippet for hit in await journal.search_messages("needle")]
    assert (before[0], before[-6:], match, after[:7]) == ("…", "hay a ", "needle", " in hay")
    assert len(before + after) < 200


async def test_search_covers_only_user_and_assistant_chat_messages(journal, conversation_id):
    message_ids = [
        add_message(journal, conversation_id, "plum", role) for role in ("user", "assistant")
    ]
    add_message(journal, conversation_id, "plum", "tool")
    add_message(journal, journal.create_conversation({}, "/a/prompt"), "plum")
    assert await find_message_ids(journal, "plum") == message_ids[::-1]
    assert (
        await find_message_ids(journal, "plum pie")
        == await find_message_ids(journal, " ... ")
        == []
    )


async def test_index_adds_each_message_once(journal, conversation_id):
    for start in (0, 450):
        added = [
            add_message(journal, conversation_id, f"n{number}x")
            for number in range(start, start + 450)
        ]
        for index in (0, 199, 200, 449):
            assert await find_message_ids(journal, f"n{start + index}x") == [added[index]]


async def test_search_limits_hits_per_chat(journal):
    chats = [journal.create_conversation({}) for _ in range(MAX_HITS // MAX_HITS_PER_CHAT + 1)]
    for chat in chats:
        for _ in range(MAX_HITS_PER_CHAT + 1):
            add_message(journal, chat, "plum")
    hits = [hit.conversation for hit in await journal.search_messages("plum")]
    assert hits == [chat for chat in chats[:0:-1] for _ in range(MAX_HITS_PER_CHAT)]


async def test_purge_removes_terms_from_index(journal, conversation_id):
    retained_id = add_message(
        journal, other := journal.create_conversation({}), "toast and porridge"
    )
    deleted_id = add_message(journal, conversation_id, "toast and marmalade 東京")
    assert await find_message_ids(journal, "toast") == [retained_id, deleted_id]
    chat_list.discard_chat(journal, conversation_id)
    assert await find_message_ids(journal, "toast") == [retained_id]
    assert await purge_discarded(journal) == [conversation_id]
    add_message(journal, other, "Takes the place of the deleted passage")
    assert (
        await find_message_ids(journal, "marmalade") == await find_message_ids(journal, "東") == []
    )
    file_bytes = b"".join(path.read_bytes() for path in journal.path.parent.glob("journal*"))
    assert b"armalade" not in file_bytes
    assert "東".encode() not in file_bytes
