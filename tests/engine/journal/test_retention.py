"""What the journal and its exports store, and what they must not."""

from contextlib import suppress

import pytest

from hookbench.engine.agent.titles import request_title
from hookbench.engine.errors import HookbenchError
from hookbench.engine.hooks.approvals import Approved, Denied, Remember
from hookbench.engine.messages import Attachment, Message, ToolCall
from hookbench.engine.models.base import Delta
from hookbench.engine.traces.exports.export import FILE_SUFFIXES
from hookbench.engine.traces.exports.importing import import_trace
from tests.support.builders import (
    KEY,
    make_binding,
    make_policy,
    make_rule,
    make_rules,
    make_tool,
    segment_by_delta,
)
from tests.support.scripted import ScriptedApprover, ScriptedModel, make_call
from tests.support.traces import read_journal_files

SECRET_WORD = "zanzibarquokka"


def read_all_output(recorder):
    exports = [
        recorder.save_export(export_format, include_content=True).read_bytes()
        for export_format in FILE_SUFFIXES
    ]
    return b"".join([*exports, read_journal_files(recorder.journal)]).decode(errors="replace")


def build_turn_with_text(text, point):
    """Return the replies and options of a turn in which `text` first appears at `point`."""
    get_text = {point: text}.get
    reply = [
        Delta("It is ", get_text("post_model_call", "")),
        get_text("output", get_text("post_model_call", "so")),
    ]
    files = (Attachment("notes", get_text("input", "")),)
    replies = make_call("demo.act", x=get_text("pre_tool_call", "")), reply
    prompt = Message("user", get_text("input", "Go"), attachments=files)
    return replies, {
        "prompt": prompt,
        "tools": [make_tool(result={"found": [get_text("post_tool_call", "")]})],
    }


POINTS = ["input", "post_model_call", "pre_tool_call", "post_tool_call", "output"]


@pytest.mark.parametrize("mode", ["enforce", "evaluate_only"])
@pytest.mark.parametrize("point", POINTS)
async def test_keys_are_masked_under_every_policy(trace_recorder, point, mode):
    trace_recorder.journal.masker.add_secret(SECRET_WORD)
    replies, options = build_turn_with_text(both := f"{KEY} {SECRET_WORD}", point)
    ask_policy = make_policy(make_rules(make_rule("ask")), mode=mode)
    approver = ScriptedApprover(Approved(remember=Remember(conditions={})))
    await trace_recorder.run_turns(
        *replies, system=both, policy=ask_policy, approver=approver, **options
    )
    stored_text = read_all_output(trace_recorder)
    assert "[masked:api-key] [masked:key]" in stored_text
    assert KEY not in stored_text
    assert SECRET_WORD not in stored_text


@pytest.mark.parametrize("point", POINTS)
@pytest.mark.parametrize("method", ["rewrite", "redact"])
async def test_rewritten_text_is_not_stored(trace_recorder, point, method):
    bindings = {
        "rewrite": make_rules(make_rule("rewrite", at=point, text=r"zanz\w+", replace="gone")),
        "redact": make_binding("redact", [point], personal_data=True),
    }
    replies, options = build_turn_with_text(f"Write to {SECRET_WORD}@example.org today", point)
    await trace_recorder.run_turns(
        *replies,
        policy=make_policy(make_rules(), bindings[method]),
        segmenter=segment_by_delta,
        **options,
    )
    stored_text = read_all_output(trace_recorder)
    assert ("Write to" in stored_text, SECRET_WORD in stored_text) == (True, False)


@pytest.mark.parametrize("point", ["input", "post_model_call", "post_tool_call", "output"])
@pytest.mark.parametrize("action", ["deny", "ask"])
async def test_denied_content_is_not_stored(trace_recorder, point, action):
    deny_policy = make_policy(make_rules(make_rule(action, at=point, text=r"zanz\w+")))
    replies, options = build_turn_with_text(SECRET_WORD, point)
    await trace_recorder.run_turns(
        *replies,
        policy=deny_policy,
        approver=ScriptedApprover(Denied()),
        segmenter=segment_by_delta,
        **options,
    )
    stored_text = read_all_output(trace_recorder)
    assert ("denied" in stored_text, SECRET_WORD in stored_text) == (True, False)


@pytest.mark.parametrize("action", [make_rule("deny"), make_rule("rewrite", replace="gone")])
async def test_policy_applies_to_unparsable_arguments(trace_recorder, action):
    guard = make_policy(make_rules(action | {"at": "post_model_call", "text": r"zanz\w+"}))
    broken = ToolCall("1", "math.add", {}, f"Not JSON: {SECRET_WORD}")
    await trace_recorder.run_turns(broken, "Sorry", policy=guard)
    stored_text = read_all_output(trace_recorder)
    assert (SECRET_WORD in stored_text, "Not JSON: gone" in stored_text) == (
        False,
        "replace" in action,
    )


async def test_text_streamed_before_a_deny_is_not_stored(trace_recorder):
    safe = make_policy(
        make_rules(make_rule("deny", at="post_model_call", text="bad", prefix_safe=True))
    )
    await trace_recorder.run_turns([SECRET_WORD, " bad"], policy=safe, segmenter=segment_by_delta)
    assert SECRET_WORD not in read_all_output(trace_recorder)


async def test_delete_removes_content_from_file_and_index(trace_recorder, other_installation):
    for point in POINTS:
        replies, options = build_turn_with_text(f"{SECRET_WORD} " * 2000, point)
        await trace_recorder.run_turns(*replies, policy=make_policy(), **options)
    trace_recorder.journal.rename_conversation(trace_recorder.conversation_id, SECRET_WORD)
    imported = import_trace(
        other_installation.journal.path, trace_recorder.save_export()
    ).conversation_id
    for recorder, conversation in (
        (trace_recorder, trace_recorder.conversation_id),
        (other_installation, imported),
    ):
        assert await recorder.journal.search_messages(SECRET_WORD)
        recorder.journal.delete_conversations(conversation)
        assert await recorder.journal.search_messages(SECRET_WORD) == []
        assert SECRET_WORD[2:].encode() not in read_journal_files(recorder.journal)


@pytest.mark.parametrize("redacted", [False, True])
async def test_journal_and_exports_grow_linearly(trace_recorder, redacted):
    def measure_sizes():
        with trace_recorder.journal.database.begin_read() as db:
            [[stored]] = db.execute(
                "SELECT sum(length(data)) + (SELECT sum(length(json)) FROM bodies) FROM entries"
            )
        return [
            stored,
            *(
                trace_recorder.save_export(export_format, include_content=True).stat().st_size
                for export_format in FILE_SUFFIXES
            ),
        ]

    rewrite_policy = make_policy(
        make_rules(make_rule("rewrite", at="pre_model_call", text="Question", replace="Q"))
    )
    measured = []
    async with trace_recorder.open_session(
        policy=rewrite_policy if redacted else make_policy()
    ) as agent:
        for turn in range(100, 185):
            agent.model.replies = [f"Answer {turn}. " * 20]
            await agent.run(
                f"Question {turn}.", trace_recorder.get_branch(), system="Be kind. " * 50
            )
            if turn in (152, 168, 184):  # By then, each step stores the maximum number of changes.
                measured.append(measure_sizes())
    for first, second, third in zip(*measured, strict=True):
        assert third - second < (second - first) * 1.05


@pytest.mark.parametrize("point", ["post_model_call", "output"])
@pytest.mark.parametrize("action", [make_rule("deny"), make_rule("rewrite", replace="gone")])
async def test_generated_title_is_stored_after_its_verdicts(trace_recorder, point, action):
    guard = make_policy(make_rules(action | {"at": point, "text": r"zanz\w+"}))
    model = ScriptedModel(f"Holiday {SECRET_WORD}")
    with suppress(HookbenchError):
        title = await request_title(
            Message("user", "Plan a holiday"), model, guard, trace_recorder.record_event
        )
        trace_recorder.journal.set_generated_title(trace_recorder.conversation_id, title)
    stored_text = read_all_output(trace_recorder)
    assert (f"rule:{action['action']}" in stored_text, SECRET_WORD in stored_text) == (True, False)
