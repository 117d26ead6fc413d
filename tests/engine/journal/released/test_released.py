"""Each release's files must open in every later release. Never edit those files."""

import json
import shutil
from contextlib import closing
from pathlib import Path

import pytest

from hookbench.engine.chat import Chat
from hookbench.engine.journal.chat_list import list_chats
from hookbench.engine.journal.deletion import delete_in_batches
from hookbench.engine.journal.entries import StepEntry
from hookbench.engine.journal.store import Branch, Journal
from hookbench.engine.traces.exports.export import FILE_SUFFIXES, export_trace, save_trace
from hookbench.engine.traces.exports.importing import import_trace
from hookbench.engine.traces.exports.verify import verify_trace
from hookbench.engine.traces.replay.run import replay_conversation, replay_file
from tests.engine.journal.released.generate import FILES, RULES
from tests.support.builders import make_document, make_rule, make_rules
from tests.support.server import make_text_response, make_tool_call_response

RELEASES = sorted(path.parent.name for path in Path(__file__).parent.glob("*/trace.jsonl"))


@pytest.fixture(params=RELEASES)
def export_path(request):
    return Path(__file__).with_name(request.param) / "trace.jsonl"


@pytest.fixture
def released_journal(home, export_path):
    """Install the journal. Request this fixture before `workbench`, which opens the journal."""
    home.create()
    shutil.copy(export_path.with_name("journal.sqlite3"), home.journal)


def assert_conversation_intact(journal, conversation_id):
    stored = journal.get_conversation(conversation_id)
    newest = list(Branch(journal, conversation_id, stored.head_message_id))
    [(older, _)] = journal.find_siblings(conversation_id, [m.id for m in newest]).values()
    other = list(Branch(journal, conversation_id, journal.switch_branch(conversation_id, older)))
    shared = ["Add 1 and 2", "", "3", "Three."]
    assert (stored.title, newest[0].attachments) == ("Add numbers", FILES)
    assert [m.content for m in other] == [*shared, "Add 4 to that", "", "7", "Seven."]
    assert (newest[:4], newest[-1].content) == (other[:4], "I may not.")
    assert [(m.call.name, m.call.args, m.status) for m in newest if m.call] == [
        ("math.add", {"a": 1, "b": 2}, "ok"),
        ("text.uppercase", {"input": "three"}, "blocked"),
    ]
    steps = [e for e in journal.read_entries(conversation_id) if isinstance(e, StepEntry)]
    approvals = [step.metadata.approval for step in steps]
    assert [approval.resolved_by for approval in approvals if approval] == ["user", "grant"]
    last_request_step = [step for step in steps if step.has_request][-1]
    system, *sent = journal.read_request(conversation_id, last_request_step)
    assert (system.content, sent) == ("Be brief.", newest[:-1])
    for export_format in FILE_SUFFIXES:
        # Markdown has no verdicts, and only the current branch.
        expected = b"Seven." if export_format == "markdown" else b"rule:no-shouting"
        assert expected in b"".join(export_trace(journal.path, conversation_id, export_format))
    report = replay_conversation(journal.path, conversation_id)
    assert (report.steps, report.changed, report.unreplayable) == (25, [], [])


def test_released_export_verifies_replays_and_imports(export_path, journal):
    assert verify_trace(export_path).title == "Add numbers"
    report = replay_file(export_path, make_document(make_rules(make_rule("deny", tool="math.add"))))
    assert [str(change.after) for change in report.changed] == ["deny (rule:deny)"] * 2 + ["allow"]
    assert_conversation_intact(journal, import_trace(journal.path, export_path).conversation_id)


def test_released_journal_opens_with_same_chain(released_journal, home, export_path, tmp_path):
    with closing(Journal(home.journal)) as journal:
        own, imported = list_chats(journal)
        assert (own.is_pinned, imported.is_imported) == (True, True)
        for chat in (own, imported):
            assert_conversation_intact(journal, chat.id)
            save_trace(journal.path, chat.id, tmp_path / "again.jsonl")
            assert verify_trace(tmp_path / "again.jsonl").head == verify_trace(export_path).head


async def test_released_chat_continues_with_its_grant(released_journal, workbench, server, home):
    home.policy.write_text(json.dumps(make_document(make_rules(*RULES))))
    own, _ = list_chats(workbench.journal)
    server.queue_responses(
        make_tool_call_response("math.add", a=5, b=6), make_text_response("Eleven.")
    )
    async with Chat(workbench, own.id) as chat:
        chat.setup = chat.setup.model_copy(update={"base_url": server.url})
        await chat.send("Add 5 and 6")
    sent = server.requests[-1]
    assert (sent["temperature"], sent["messages"][-1]["content"]) == (0.5, "11")


async def test_released_search_index_supports_search_and_deletion(
    released_journal, workbench, home
):
    hits = await workbench.journal.search_messages("tusks 東京")
    assert len(hits) == 2
    await delete_in_batches(workbench.journal, *(hit.conversation for hit in hits))
    assert b"usks" not in home.journal.read_bytes()
