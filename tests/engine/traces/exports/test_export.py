import json
import os
import re
import stat
import subprocess
import sys
import tracemalloc
from pathlib import Path

import pytest
from agent_hooks.ctk._schemas import per_point_registry
from jsonschema import Draft202012Validator

from hookbench.engine.errors import FileError, JournalError, ModelError, UsageError
from hookbench.engine.events import MessageAdded, NoteAdded
from hookbench.engine.hooks.approvals import Approved
from hookbench.engine.journal.serialization import get_body_hashes
from hookbench.engine.messages import Message, generate_id
from hookbench.engine.traces.exports.export import FILE_SUFFIXES, export_trace, save_trace
from hookbench.engine.traces.exports.importing import import_trace
from hookbench.engine.traces.exports.verify import verify_trace
from tests.support.builders import (
    COMPOSITIONS,
    format_composition,
    make_binding,
    make_policy,
    make_rule,
    make_rules,
    make_tool,
)
from tests.support.scripted import ScriptedApprover, make_call
from tests.support.traces import read_json_lines

SPECIAL_CHARACTERS = 'é 🦉 "\\ \r\n \u2028 \x85 \x1b[2J \x9b'
FORMAT_DOC_PATH = Path(__file__).parents[4] / "docs" / "trace-format.md"


@pytest.fixture
async def export_path(trace_recorder):
    await trace_recorder.run_turns(
        make_call("math.add", a=1, b=2), "Three", "Three", prompt=SPECIAL_CHARACTERS, turn_count=2
    )
    trace_recorder.journal.rename_conversation(trace_recorder.conversation_id, SPECIAL_CHARACTERS)
    return trace_recorder.save_export()


def run_documented_verifier(path):
    """Run the verification script in docs/trace-format.md."""
    script = re.search(r"```python\n(.*?)```", FORMAT_DOC_PATH.read_text("utf-8"), re.DOTALL)[1]
    return subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True)


def test_jsonl_export_has_one_value_per_line(export_path, trace_recorder):
    header, *middle, head = map(json.loads, export_path.read_text("utf-8").splitlines())
    entries = [line for line in middle if line["type"] == "entry"]
    assert (header["format"], header["version"]) == ("hookbench-trace", 1)
    assert (header["conversation"], header["title"]) == (
        trace_recorder.conversation_id,
        SPECIAL_CHARACTERS,
    )
    assert (head["entries"], head["hash"]) == (len(entries), entries[-1]["hash"])
    assert [line.get("value") for line in middle].count(SPECIAL_CHARACTERS) == 1


@pytest.mark.parametrize("export_format", FILE_SUFFIXES)
def test_exports_are_private_and_escape_control_characters(
    export_path, trace_recorder, export_format
):
    path = trace_recorder.save_export(export_format, include_content=True)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert not re.search("[\x1b\x9b]", path.read_text("utf-8"))


def test_body_precedes_its_first_reference(export_path):
    known_hashes, pending_hashes = set(), []
    for line in read_json_lines(export_path)[1:-1]:
        if line["type"] == "body":
            pending_hashes.append(line["hash"])
        else:
            assert pending_hashes == line["entry"].get("bodies", [])
            assert set(pending_hashes) == set(get_body_hashes(line["entry"])) - known_hashes
            known_hashes, pending_hashes = known_hashes | set(pending_hashes), []
    assert known_hashes


@pytest.mark.parametrize("turn", [None, 1, 2])
def test_documented_verifier_agrees_with_verify_trace(export_path, trace_recorder, turn):
    export_path = trace_recorder.save_export(turn=turn)
    assert run_documented_verifier(export_path).stdout.strip() == verify_trace(export_path).signer
    signed = export_path.read_bytes()
    for old, new in ((b'"allow"', b'"deny"'), (b'"entries":', b'"entries":1')):
        export_path.write_bytes(signed.replace(old, new, 1))
        assert "AssertionError" in run_documented_verifier(export_path).stderr


async def test_turn_export_includes_session_and_branch_with_same_hashes(trace_recorder):
    first = await trace_recorder.run_turns("On the branch", prompt="First")
    await trace_recorder.run_turns("Off the branch", prompt="Second")
    await trace_recorder.run_turns("Wanted", prompt="Third", after=first.messages[-1].id)
    await trace_recorder.run_turns("Later", prompt="Fourth")
    whole = {line["hash"] for line in read_json_lines(trace_recorder.save_export())[1:]}
    header, *lines, _ = read_json_lines(trace_recorder.save_export(turn=3))
    texts = {line["value"] for line in lines if isinstance(line.get("value"), str)}
    assert (header["turn"], texts) == (3, {"First", "On the branch", "Third", "Wanted"})
    assert {line["hash"] for line in lines} < whole
    entries = [line["entry"] for line in lines if line["type"] == "entry"]
    assert [entry["kind"] for entry in entries[:8]] == [
        *("gap", "message", "gap", "message", "gap", "session", "step", "turn")
    ]
    named_bodies = {digest for entry in entries for digest in get_body_hashes(entry)}
    assert named_bodies == {line["hash"] for line in lines if line["type"] == "body"}


@pytest.mark.parametrize("turn", [0, -1, 3, 10**30])
def test_export_rejects_unknown_turn(export_path, trace_recorder, turn):
    with pytest.raises(UsageError, match=f"no turn {turn}"):
        trace_recorder.save_export(turn=turn)


@pytest.mark.parametrize("composition", COMPOSITIONS, ids=format_composition)
async def test_records_export_is_valid_complete_and_content_free(trace_recorder, composition):
    rewrite = make_rule("rewrite", at="post_tool_call", text="result", replace="rewritten")
    options = {
        "tools": [make_tool(result="secret result")],
        "approver": ScriptedApprover(Approved()),
    }
    guarded = make_policy(make_rules(make_rule("ask"), rewrite), composition=composition)
    replies = (
        make_call("demo.act", x="secret argument"),
        "secret answer",
        ["secret", ModelError("Down")],
    )
    await trace_recorder.run_turns(
        *replies, prompt="secret question", turn_count=2, policy=guarded, **options
    )
    await trace_recorder.run_turns(
        policy=make_policy(make_binding("labels", ["post_tool_call"]), composition=composition)
    )
    path, registry = trace_recorder.save_export("records"), per_point_registry()
    schema = Draft202012Validator(
        registry.contents("interception-record.schema.json"), registry=registry
    )
    sessions = {}
    for record in read_json_lines(path):
        schema.validate(record)
        sessions.setdefault(record["session_id"], []).append(record["sequence"])
    assert [sequences == list(range(len(sequences))) for sequences in sessions.values()] == [
        True,
        True,
    ]
    assert "secret" not in path.read_text("utf-8")


def test_records_export_of_a_turn_excludes_other_turns(export_path, trace_recorder):
    points = [
        record["interception_point"]
        for record in read_json_lines(trace_recorder.save_export("records", turn=2))
    ]
    assert points == ["input", "pre_model_call", "post_model_call", "output"]


def test_export_is_a_snapshot(trace_recorder):
    trace_recorder.journal.record_event(trace_recorder.conversation_id, NoteAdded("before"))
    next(lines := export_trace(*trace_recorder.location))
    trace_recorder.journal.record_event(trace_recorder.conversation_id, NoteAdded("after"))
    assert json.loads(list(lines)[-1])["entries"] == 1


def test_export_does_not_block_deletion_and_fails_after_it(export_path, trace_recorder):
    lines = export_trace(*trace_recorder.location)
    assert b'"body"' in [next(lines) for _ in range(2)][1]
    trace_recorder.journal.delete_conversations(trace_recorder.conversation_id)
    assert (trace_recorder.directory / "journal.sqlite3-wal").stat().st_size == 0
    with pytest.raises(JournalError, match="deleted while it was being read"):
        list(lines)


@pytest.mark.parametrize("export_format", FILE_SUFFIXES)
def test_failed_or_cancelled_export_preserves_existing_file(
    trace_recorder, export_path, export_format
):
    def interrupt_export(fraction):
        if fraction > 0.5:
            raise KeyboardInterrupt

    before = export_path.read_bytes()
    with pytest.raises(UsageError, match="no conversation with the id nope"):
        save_trace(trace_recorder.journal.path, "nope", export_path, export_format)
    with pytest.raises(KeyboardInterrupt):
        save_trace(
            *trace_recorder.location, export_path, export_format, on_progress=interrupt_export
        )
    assert export_path.read_bytes() == before
    assert not list(trace_recorder.directory.glob("*.tmp"))


@pytest.mark.parametrize("export_format", ["jsonl", "markdown"])
@pytest.mark.parametrize("name", ["journal.sqlite3", "journal.sqlite3-wal", "journal.key", "pipe"])
def test_export_rejects_journal_files_and_pipes_as_output(trace_recorder, name, export_format):
    os.mkfifo(trace_recorder.directory / "pipe")
    with pytest.raises(UsageError, match=r"reserved for the journal|not a regular file"):
        save_trace(*trace_recorder.location, trace_recorder.directory / name, export_format)


def test_signing_key_is_private_and_invalid_key_is_not_replaced(export_path, trace_recorder):
    key = trace_recorder.directory / "journal.key"
    assert stat.S_IMODE(key.stat().st_mode) == 0o600
    key.write_text("damaged")
    with pytest.raises(FileError, match="not an Ed25519 private key"):
        trace_recorder.save_export()
    assert key.read_text() == "damaged"


def test_export_and_import_use_constant_memory(trace_recorder, other_installation):
    def measure_peak_memory(message_count):
        for _ in range(message_count):
            trace_recorder.journal.record_event(
                trace_recorder.conversation_id,
                MessageAdded(Message("user", generate_id() * 3000, id=generate_id())),
            )
        tracemalloc.start()
        try:
            for export_format in FILE_SUFFIXES:
                trace_recorder.save_export(export_format)
            import_trace(other_installation.journal.path, trace_recorder.save_export())
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    measure_peak_memory(1)  # Imports and caches.
    small = measure_peak_memory(30)
    assert measure_peak_memory(270) < small * 1.5


def test_save_trace_and_verify_trace_accept_string_paths(trace_recorder, tmp_path):
    output_path = str(tmp_path / "trace.jsonl")
    save_trace(str(trace_recorder.journal.path), trace_recorder.conversation_id, output_path)
    assert verify_trace(output_path).conversation == trace_recorder.conversation_id


def test_export_rejects_unknown_format(trace_recorder):
    with pytest.raises(UsageError, match=r"export_format must be one of jsonl, .* got 'pdf'"):
        trace_recorder.save_export("pdf")


@pytest.mark.parametrize("export_format", ["html", "markdown", "otlp"])
def test_export_rejects_deeply_nested_stored_body(export_path, trace_recorder, export_format):
    with trace_recorder.journal.database.begin_write() as db:
        deep_args = f'{{"a":{"[" * 5000}{"]" * 5000}}}'
        db.execute("UPDATE bodies SET json = ? WHERE json = ?", (deep_args, '{"a":1,"b":2}'))
    with pytest.raises(JournalError, match="nested more than 256 levels deep"):
        trace_recorder.save_export(export_format, include_content=True)
