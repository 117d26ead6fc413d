import json
import sqlite3
from contextlib import closing

import pytest

from hookbench.engine.chat import Chat
from hookbench.engine.errors import FileError, UsageError
from hookbench.engine.journal.store import Branch
from hookbench.engine.messages import Attachment, Message
from hookbench.engine.traces.exports import importing
from hookbench.engine.traces.exports.export import export_trace
from hookbench.engine.traces.exports.importing import import_trace
from hookbench.engine.traces.exports.verify import VerificationError
from tests.support.scripted import make_call
from tests.support.traces import tamper_export

FILES = (Attachment("notes.txt", "walrus"), Attachment("a.png", image="data:image/png;base64,AA"))


@pytest.fixture
async def export_path(trace_recorder, monkeypatch):
    monkeypatch.setattr(importing, "_BATCH_CHARACTERS", 2000)
    prompt = Message("user", "Add", attachments=FILES)
    await trace_recorder.run_turns(
        make_call("math.add", a=1, b=2),
        "Three",
        "Again",
        prompt=prompt,
        turn_count=2,
        system="Be kind",
    )
    trace_recorder.journal.rename_conversation(trace_recorder.conversation_id, "Sums")
    return trace_recorder.save_export()


def count_rows(journal):
    with journal.database.begin_read() as db:
        tables = ("conversations", "entries", "bodies", "messages")
        return [db.execute(f"SELECT count(*) FROM {table}").fetchone() for table in tables]


async def test_import_matches_original_and_is_read_only(export_path, trace_recorder, workbench):
    imported_id = import_trace(workbench.journal.path, export_path).conversation_id
    [stored] = workbench.journal.list_conversations()
    assert (stored.id, stored.title, stored.is_imported) == (imported_id, "Sums", True)
    assert list(Branch(workbench.journal, imported_id, stored.head_message_id)) == list(
        trace_recorder.get_branch()
    )
    assert workbench.journal.read_entries(imported_id) == trace_recorder.journal.read_entries(
        trace_recorder.conversation_id
    )
    assert {hit.conversation for hit in await workbench.journal.search_messages("walrus")} == {
        imported_id
    }
    async with Chat(workbench, imported_id) as chat:
        assert "read but not continued" in (await chat.send("More")).problem


@pytest.mark.parametrize("turn", [None, 2])
def test_imported_trace_exports_byte_identical(
    export_path, trace_recorder, other_installation, turn
):
    export_path = trace_recorder.save_export(turn=turn)
    location = (
        other_installation.journal.path,
        import_trace(other_installation.journal.path, export_path).conversation_id,
    )
    assert b"".join(export_trace(*location)) == export_path.read_bytes()
    assert b"Again" in b"".join(export_trace(*location, "html", turn=2))
    with pytest.raises(UsageError, match="covers the whole trace"):
        next(export_trace(*location, turn=2))


def test_import_is_idempotent_and_keeps_the_original(export_path, trace_recorder):
    first, again = (
        import_trace(trace_recorder.journal.path, export_path).conversation_id for _ in range(2)
    )
    assert first == again
    assert {stored.id for stored in trace_recorder.journal.list_conversations()} == {
        trace_recorder.conversation_id,
        first,
    }


def test_import_validates_without_the_write_lock(export_path, other_installation, monkeypatch):
    def validate_item(path, item, get_body):
        other.executescript("BEGIN IMMEDIATE; ROLLBACK")
        validated_items.append(item)

    validated_items = []
    monkeypatch.setattr(importing, "validate_item", validate_item)
    with closing(sqlite3.connect(other_installation.journal.path, timeout=0)) as other:
        import_trace(other_installation.journal.path, export_path)
    assert len(validated_items) == len(export_path.read_bytes().splitlines()) - 2


def test_tampered_or_cancelled_import_leaves_no_rows(export_path, other_installation):
    def interrupt_import(fraction):
        if fraction > 0.9:
            raise KeyboardInterrupt

    before = count_rows(other_installation.journal)
    with pytest.raises(KeyboardInterrupt):
        import_trace(other_installation.journal.path, export_path, interrupt_import)
    export_path.write_bytes(export_path.read_bytes().replace(b"Again", b"Never"))
    with pytest.raises(VerificationError):
        import_trace(other_installation.journal.path, export_path)
    assert count_rows(other_installation.journal) == before


def find_first_entry(lines, kind):
    return next(line["entry"] for line in lines if line.get("entry", {}).get("kind") == kind)


def find_body_line(lines, value):
    return next(line for line in lines if line.get("value") == value)


def duplicate_first_message_id(lines):
    entries = [line["entry"] for line in lines if line["type"] == "entry"]
    first, second, *_ = (entry for entry in entries if entry["kind"] == "message")
    second["id"] = first["id"]


MALFORMED = {
    "/time": lambda lines: find_first_entry(lines, "turn").update(
        time="2027-13-01T00:00:00.000000Z"
    ),
    "/record: .*verdict": lambda lines: find_first_entry(lines, "step")["record"].pop("verdict"),
    "/role": lambda lines: find_first_entry(lines, "message").update(role='user" onclick="'),
    "must have a call": lambda lines: find_first_entry(lines, "message").update(role="tool"),
    "/facts": lambda lines: find_first_entry(lines, "step").update(facts=None),
    "/content": lambda lines: find_body_line(lines, "Three").update(value=3),
    "not JSON compliant": lambda lines: find_body_line(lines, "Three").update(value=float("nan")),
    "body that is missing": lambda lines: find_first_entry(lines, "message").update(content="0"),
    "duplicate message id": duplicate_first_message_id,
    "not an earlier message": lambda lines: (m := find_first_entry(lines, "message")).update(
        parent=m["id"]
    ),
}


@pytest.mark.parametrize("expected_error", MALFORMED)
def test_import_rejects_malformed_signed_file(export_path, other_installation, expected_error):
    tamper_export(
        export_path,
        lambda _, lines: MALFORMED[expected_error](lines),
        other_installation.journal.path,
    )
    with pytest.raises(FileError, match=f"is not valid: .*{expected_error}"):
        import_trace(other_installation.journal.path, export_path)
    assert count_rows(other_installation.journal) == [(1,), (0,), (0,), (0,)]


def test_import_accepts_unknown_entry_kinds(export_path, other_installation):
    tamper_export(
        export_path,
        lambda _, lines: find_first_entry(lines, "end").update(kind="new"),
        other_installation.journal.path,
    )
    imported_id = import_trace(other_installation.journal.path, export_path).conversation_id
    assert "new" in [entry.kind for entry in other_installation.journal.read_entries(imported_id)]


@pytest.mark.parametrize("line_type", ["body", "entry"])
def test_import_rejects_deeply_nested_json(export_path, other_installation, line_type):
    def add_deep_value(_, lines):
        args = find_body_line(lines, {"a": 1, "b": 2})["value"]
        target = args if line_type == "body" else find_first_entry(lines, "turn")
        target["deep"] = json.loads("[" * 1500 + "]" * 1500)

    tamper_export(export_path, add_deep_value, other_installation.journal.path)
    with pytest.raises(FileError, match=f"{line_type} .* nested more than 256 levels deep"):
        import_trace(other_installation.journal.path, export_path)
    assert count_rows(other_installation.journal) == [(1,), (0,), (0,), (0,)]
