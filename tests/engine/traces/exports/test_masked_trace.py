"""Masking in the journal and in exports. All secrets are made up."""

import asyncio
import hashlib
import json

import pytest

from hookbench.engine.journal.serialization import encode_json
from hookbench.engine.messages import Attachment, Message
from hookbench.engine.traces.exports.export import FILE_SUFFIXES
from hookbench.engine.traces.exports.importing import import_trace
from hookbench.engine.traces.exports.verify import verify_trace
from hookbench.engine.traces.queries.stored_trace import open_trace
from hookbench.engine.traces.replay.run import replay_conversation, replay_file
from tests.support.builders import KEY, make_tool
from tests.support.scripted import make_call
from tests.support.traces import ScriptedConversation, read_json_lines

PASSWORD = "Tr0ub4dor3x"
PROMPT = f'Why does connect(password="{PASSWORD}") fail?'


def read_messages(conversation):
    return list(reversed(conversation.get_branch()))[::-1]


def read_entries(path):
    return [line for line in read_json_lines(path) if line["type"] == "entry"]


async def record_secret_turns(conversation):
    tools = [make_tool(effect="read", result="done")]
    await conversation.run_turns("Hello", prompt="Hi")
    await conversation.run_turns(
        make_call("demo.act", text=f"DB_PASSWORD={PASSWORD}"),
        f"{PASSWORD} is too short.",
        prompt=PROMPT,
        system=f"password: {PASSWORD}",
        tools=tools,
    )
    await conversation.run_turns("Bye", prompt="Thanks")


async def test_journal_keeps_authored_text(trace_recorder):
    await record_secret_turns(trace_recorder)
    messages = read_messages(trace_recorder)
    assert messages[2].content == PROMPT
    assert messages[4].call.args == {"text": f"DB_PASSWORD={PASSWORD}"}
    assert messages[5].content == f"{PASSWORD} is too short."
    assert not any(message.masked_count for message in messages)
    assert not (await asyncio.to_thread(replay_conversation, *trace_recorder.location)).unreplayable


async def test_journal_counts_masks_that_model_did_not_receive(trace_recorder):
    await trace_recorder.run_turns("Use [masked:key]", prompt=f"{KEY} or {KEY}, not [masked:key]")
    assert [message.masked_count for message in read_messages(trace_recorder)] == [2, 0]
    for export_format in ("html", "markdown"):
        assert "2 secrets are masked" in trace_recorder.save_export(export_format).read_text()


@pytest.mark.parametrize("export_format", FILE_SUFFIXES)
@pytest.mark.parametrize("turn", [None, 2, 3])
async def test_export_omits_every_occurrence_of_secret(trace_recorder, export_format, turn):
    await record_secret_turns(trace_recorder)
    text = trace_recorder.save_export(export_format, turn=turn, include_content=True).read_text()
    assert PASSWORD not in text
    assert "[masked:" not in text
    if export_format != "records" and turn != 3:
        assert "[masked-in-export:secret] is too short" in text


@pytest.mark.parametrize("turn", [None, 1, 2, 3])
async def test_masked_export_verifies_imports_and_replays(trace_recorder, tmp_path, turn):
    await record_secret_turns(trace_recorder)
    hashes = {line["hash"] for line in read_entries(trace_recorder.save_export())}
    path = trace_recorder.save_export(turn=turn)
    assert verify_trace(path).entries
    assert {line["hash"] for line in read_entries(path)} <= hashes
    other = ScriptedConversation(tmp_path / "other")
    other.location = other.journal.path, import_trace(other.journal.path, path).conversation_id
    assert other.save_export().read_bytes() == path.read_bytes()
    other.close()
    report = await asyncio.to_thread(replay_file, path)
    assert report.steps
    assert not report.changed


async def test_export_has_no_digest_of_masked_text(trace_recorder):
    await record_secret_turns(trace_recorder)
    path = trace_recorder.save_export()
    assert hashlib.sha256(encode_json(PROMPT).encode()).hexdigest() not in path.read_text()
    # Replay skips exactly the steps whose recorded context contained masked text.
    report = await asyncio.to_thread(replay_file, path)
    skipped_seqs = {step.seq for step in report.unreplayable}
    entries = [line["entry"] for line in read_entries(path)]
    assert skipped_seqs == {entry["seq"] for entry in entries if entry.get("identities_replaced")}
    assert {entry["turn"] for entry in entries if entry["seq"] in skipped_seqs} == {2, 3}


async def test_export_without_secrets_has_stored_rows(trace_recorder):
    await trace_recorder.run_turns("Hello")
    with open_trace(*trace_recorder.location) as trace:
        expected = [(row.hash, json.loads(row.text)) for row in trace.iter_rows()]
    lines = read_entries(trace_recorder.save_export())
    assert [(line["hash"], line["entry"]) for line in lines] == expected


async def test_bodies_that_differ_only_in_secret_are_exported_once(trace_recorder, tmp_path):
    for number in range(12):
        await trace_recorder.run_turns("Ok", prompt=f"password: tulip{number}", system="a")
    path = trace_recorder.save_export()
    hashes = [line["hash"] for line in read_json_lines(path) if line["type"] == "body"]
    assert len(hashes) == len(set(hashes))
    assert "tulip" not in path.read_text()
    assert import_trace(tmp_path / "other.sqlite3", path).conversation_id


async def test_export_masks_truncated_title_and_secret_attachment(trace_recorder):
    text = "Check these settings of the production server:\npassword: sunflowermeadowtulips\nThanks"
    attachment = Attachment(".env", "API_TOKEN=Wachtwoord")
    trace_recorder.journal.set_default_title(trace_recorder.conversation_id, text)
    assert "sun" in trace_recorder.journal.get_conversation(trace_recorder.conversation_id).title
    await trace_recorder.run_turns("Ok", prompt=Message("user", text, attachments=(attachment,)))
    exported_text = trace_recorder.save_export().read_text()
    assert "sun" not in exported_text
    assert "Wachtwoord" not in exported_text
