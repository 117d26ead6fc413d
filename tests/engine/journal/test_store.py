import pytest
from hypothesis import given
from hypothesis import strategies as st

from hookbench.engine import events
from hookbench.engine.errors import JournalError, ModelError, UsageError
from hookbench.engine.hooks.approvals.grants import Grant
from hookbench.engine.journal.entries import StepEntry
from hookbench.engine.journal.store import Branch
from hookbench.engine.messages import Message, ToolCall, generate_id
from hookbench.engine.tools.base import Tool
from hookbench.engine.traces.exports.export import export_trace
from tests.support.scripted import make_call
from tests.support.traces import read_journal_files

KEY = "sk-" + "a1B2" * 8


def get_points(entries):
    return [entry.point if entry.kind == "step" else entry.kind for entry in entries]


def find_request_steps(journal, conversation_id):
    entries = journal.read_entries(conversation_id)
    return [entry for entry in entries if isinstance(entry, StepEntry) and entry.has_request]


@given(st.text(), st.text())
def test_message_round_trips(journal, conversation_id, text, other):
    tool_call = ToolCall("c", "a.b", {"x": [other, 1.5, None]}, parse_error=other)
    message = Message(
        "tool", text, other, tool_call, "error", ("l",), generate_id(), provider_state={"p": text}
    )
    journal.record_event(conversation_id, events.MessageAdded(message))
    assert journal.read_messages(conversation_id, message.id, 9) == [message]


async def test_step_is_committed_before_its_action_runs(journal, conversation_id, record_turns):
    exported_lines = []

    async def export_during_call(*_):
        exported_lines.extend(
            export_trace(journal.path, conversation_id)
        )  # Uses a separate connection.

    await record_turns(
        ["Go"], [make_call("t.peek"), "Done"], [Tool("t.peek", "", {}, "pure", export_during_call)]
    )
    assert b'"interception_point":"pre_tool_call"' in exported_lines[-2]


async def test_read_request_returns_the_sent_messages(journal, conversation_id, record_turns):
    replies = [make_call("text.trim", input="x" * 50_000), "One", ModelError("Down"), "Three"]
    model = await record_turns(["1", "2", "3"], replies)
    stored = [
        journal.read_request(conversation_id, entry)
        for entry in find_request_steps(journal, conversation_id)
    ]
    assert [[(m.role, m.content, m.call) for m in messages] for messages in stored] == [
        [(m.role, m.content, m.call) for m in request.messages] for request in model.requests
    ]


async def test_storage_grows_linearly(journal, conversation_id, record_turns):
    sizes = []
    for start in (100, 120, 140):
        texts = [f"question {number}." for number in range(start, start + 20)]
        await record_turns(texts, ["Answer", ModelError("Down")] * 10)
        export = b"".join(export_trace(journal.path, conversation_id))
        sizes.append(len(export))
    assert export.count(b'"value":"question 100."') == 1
    assert {
        len(entry.data["request"]) for entry in find_request_steps(journal, conversation_id)
    } == {1}
    assert sizes[2] - sizes[1] < (sizes[1] - sizes[0]) * 1.02


async def test_read_entries_pages_by_whole_turns(journal, conversation_id, record_turns):
    await record_turns(["1", "2"], ["One", "Two"])
    last = journal.read_entries(conversation_id, min_count=2)
    assert get_points(last) == [
        *("turn", "input", "message", "pre_model_call", "post_model_call"),
        *("output", "message", "end", "agent_shutdown"),
    ]
    assert [entry.turn for entry in last] == [2] * 8 + [0]
    assert journal.read_entries(conversation_id, last[0].seq) + last == journal.read_entries(
        conversation_id
    )


async def test_end_entry_outside_a_turn_has_turn_zero(journal, conversation_id, record_turns):
    await record_turns(["1"], ["One"])
    assert journal.record_event(conversation_id, events.TurnEnded("blocked")).turn == 0


def test_long_branch_is_read_in_order(journal, conversation_id):
    for number in range(1, 300):
        message = Message("user", str(number), id=str(number), parent=str(number - 1 or ""))
        journal.record_event(conversation_id, events.MessageAdded(message))
    assert [int(m.content) for m in Branch(journal, conversation_id, "250")] == list(range(1, 251))


async def test_delete_removes_content_from_disk(journal, conversation_id, record_turns):
    await record_turns(["marmalade"], ["marmalade " * 5000])
    journal.rename_conversation(journal.create_conversation({}), "porridge")
    journal.delete_conversations(conversation_id)
    with pytest.raises(UsageError, match="no conversation"):
        journal.get_conversation(conversation_id)
    with pytest.raises(JournalError, match="has been deleted"):
        journal.record_event(conversation_id, events.NoteAdded("late"))
    assert b"marmalade" not in read_journal_files(journal)
    assert b"porridge" in read_journal_files(journal)


def test_keys_are_masked_in_every_event_field(journal, conversation_id):
    verdict = {"decision": "deny", "reason": KEY}
    tool = Message("tool", KEY, KEY, ToolCall(KEY, KEY, {KEY: KEY}, KEY), labels=(KEY,), id="1")
    record = {"verdict": verdict, "verdicts": [verdict]}
    for event in (
        events.SessionStarted("s", {"config": KEY}, [{"description": KEY}]),
        events.TurnStarted(KEY),
        events.StepRecorded(record, KEY, KEY, KEY, False, {"a": KEY}, KEY, [Message("user", KEY)]),
        events.MessageAdded(tool),
        events.NoteAdded(KEY),
        events.TurnEnded("error", KEY),
    ):
        assert journal.record_event(conversation_id, event)
    journal.set_default_title(conversation_id, "x" * 45 + " " * 940 + KEY)
    journal.save_setup(conversation_id, {"system": KEY})
    journal.set_generated_title(journal.create_conversation({"system": KEY}), KEY)
    assert KEY[:10].encode() not in read_journal_files(journal)


def test_default_title_comes_from_first_message(journal, conversation_id):
    for text in ("  Two\nlines " + "and more " * 99, "Later"):
        journal.set_default_title(conversation_id, text)
    assert (
        journal.get_conversation(conversation_id).title
        == ("Two lines" + " and more" * 9)[:60] + "…"
    )


def test_list_conversations_filters_by_prompt_path(journal, conversation_id):
    run = journal.create_conversation({}, "/caf\udce9")
    listed = {
        key: [c.id for c in journal.list_conversations(key)] for key in ("", "/caf\udce9", None)
    }
    assert listed == {"": [conversation_id], "/caf\udce9": [run], None: [run, conversation_id]}
    journal.update_prompt_path("/caf\udce9", "/tea")
    assert [c.id for c in journal.list_conversations("/tea")] == [run]


def test_only_global_grants_apply_to_other_conversations(journal, conversation_id):
    common = {"point": "pre_tool_call", "tool": "t", "fingerprint": "f", "conditions": {}}
    scoped, always = (
        Grant(**common, reasons=[], labels=[], conversation=conversation_id, always=always)
        for always in (False, True)
    )
    journal.add_grant(scoped)
    journal.add_grant(always)
    assert (journal.list_grants(conversation_id), journal.list_grants("other")) == (
        [scoped, always],
        [always],
    )
    journal.delete_conversations(conversation_id)
    assert journal.list_grants() == [always]
    journal.revoke_grant(always.id)
    with pytest.raises(UsageError, match="no grant"):
        journal.revoke_grant(always.id)


def add_messages(journal, conversation, *links):
    """Add messages, each written as its parent's id and then its own: "ab" is b under a."""
    for link in links:
        message = Message("user", link, id=link[-1], parent=link[:-1])
        journal.record_event(conversation, events.MessageAdded(message))


def test_find_siblings_returns_alternatives_oldest_first(journal, conversation_id):
    add_messages(journal, conversation_id, "a", "az", "zc", "ab", "d")
    add_messages(journal, journal.create_conversation({}), "a", "ae")
    assert journal.find_siblings(conversation_id, "abc?") == {"a": ["a", "d"], "b": ["z", "b"]}


def test_switch_branch_selects_newest_leaf(journal, conversation_id):
    add_messages(journal, conversation_id, "a", "ab", "ac", "bd", "e")
    assert [journal.switch_branch(conversation_id, message) for message in "aec"] == ["d", "e", "c"]
    with pytest.raises(UsageError, match="no message"):
        journal.switch_branch(conversation_id, "?")
    assert journal.get_conversation(conversation_id).head_message_id == "c"
    assert journal.get_lineage(conversation_id, "d") == [
        ("a", "user"),
        ("b", "user"),
        ("d", "user"),
    ]
