from datetime import UTC, datetime

from hookbench.engine.errors import ModelError
from hookbench.engine.events import NoteAdded
from hookbench.engine.journal.entries import (
    CallReference,
    EndEntry,
    Entry,
    MessageEntry,
    NoteEntry,
    SessionEntry,
    StepEntry,
    TurnEntry,
    parse_entry,
)
from tests.support.scripted import make_call


async def test_entries_expose_stored_fields_as_typed_properties(
    journal, conversation_id, record_turns
):
    call = make_call("math.add", a=1, b=2)
    await record_turns(["Add"], [call, ModelError("Down")])
    journal.record_event(conversation_id, NoteAdded("Retrying", warning=True))
    entries = journal.read_entries(conversation_id)
    first = {type(entry): entry for entry in reversed(entries)}
    steps = {entry.point: entry for entry in entries if isinstance(entry, StepEntry)}
    result_step = steps["post_tool_call"]
    assert first[SessionEntry].session_id == result_step.record.session_id
    assert (first[TurnEntry].turn, first[TurnEntry].model) == (1, "scripted")
    assert (first[MessageEntry].role, first[MessageEntry].call) == ("user", None)
    assert (first[EndEntry].outcome, first[EndEntry].error_message) == ("error", "Down")
    assert (first[NoteEntry].text, first[NoteEntry].is_warning) == ("Retrying", True)
    assert steps["post_model_call"].calls == [CallReference(call.id, "math.add")]
    assert (result_step.subject, result_step.action_id) == ("math.add", call.id)
    assert journal.read_body(conversation_id, result_step.content_hash) == 3
    assert result_step.record.verdict.decision == "allow"
    assert result_step.metadata.duration_ms >= 0
    assert result_step.metadata.prompt_tokens is None


def test_parse_entry_accepts_unknown_kind():
    entry = parse_entry({"seq": 3, "kind": "new", "turn": 0, "time": "2027-01-02T10:00:00.000000Z"})
    assert type(entry) is Entry
    assert entry.time == datetime(2027, 1, 2, 10, tzinfo=UTC)
