"""Another policy, tried on a recording."""

import asyncio
import os

import pytest

from hookbench.engine.errors import FileError, PolicyError
from hookbench.engine.hooks.approvals import Approved, Denied
from hookbench.engine.hooks.breakpoints import Breakpoints
from hookbench.engine.hooks.policy import Policy
from hookbench.engine.hooks.policy.rules import Rule
from hookbench.engine.traces.exports.verify import VerificationError
from hookbench.engine.traces.replay.policy import RUNS_CODE, TIME_BUDGET
from hookbench.engine.traces.replay.run import replay_conversation, replay_file
from tests.support.builders import (
    RESUME,
    RUN_ALL,
    STOP,
    make_binding,
    make_document,
    make_policy,
    make_rule,
    make_rules,
    make_tool,
    segment_by_delta,
)
from tests.support.scripted import ScriptedApprover, make_call
from tests.support.traces import tamper_export

ACT = make_tool(result="a cat")
TURN = make_call("demo.act", x="a cat"), ["The", " cat"]
REWRITE = {"text": "cat", "replace": "dog"}


async def replay_with(tape, *bindings, **options):
    return await asyncio.to_thread(
        replay_conversation, *tape.location, make_document(*bindings, **options)
    )


def summarize_changes(report):
    return [
        (c.point, c.before.decision, c.after.decision, bool(c.diverges)) for c in report.changed
    ]


@pytest.mark.parametrize(
    "point", ["input", "post_model_call", "pre_tool_call", "post_tool_call", "output"]
)
@pytest.mark.parametrize(
    ("action", "decision"),
    [("warn", "warn"), ("ask", "ask"), ("deny", "deny"), ("rewrite", "transform")],
)
async def test_replay_reports_each_match_of_new_rule(trace_recorder, point, action, decision):
    await trace_recorder.run_turns(
        *TURN, prompt="My cat", tools=[ACT], policy=make_policy(), segmenter=segment_by_delta
    )
    keys = REWRITE if action == "rewrite" else {"text": "cat"}
    report = await replay_with(trace_recorder, make_rules(make_rule(action, at=point, **keys)))
    count = 2 if point == "post_model_call" else 1
    assert summarize_changes(report) == [(point, "allow", decision, action != "warn")] * count
    assert report.changed[0].after.reason == f"rule:{action}"
    assert report.diverged == (None if action == "warn" else report.changed[0])


async def test_changes_name_their_entries_after_divergence(trace_recorder):
    await trace_recorder.run_turns(*TURN, *TURN, turn_count=2, tools=[ACT], policy=make_policy())
    report = await replay_with(trace_recorder, make_rules(make_rule("deny", tool="demo.*")))
    entries = {
        entry.seq: entry.data
        for entry in trace_recorder.journal.read_entries(trace_recorder.conversation_id)
    }
    assert [(c.turn, c.subject) for c in report.changed] == [(1, "demo.act"), (2, "demo.act")]
    for change in report.changed:
        assert entries[change.seq]["record"]["interception_point"] == "pre_tool_call"
    assert str(report.diverged).endswith("demo.act: allow (unmatched) becomes deny (rule:deny)")


@pytest.mark.parametrize(
    ("answer", "action", "diverges"),
    [
        (Approved(), "allow", False),
        (Approved(), "deny", True),
        (Approved({"x": "edited"}), "allow", True),
        (Denied(), "allow", True),
        (Denied(), "deny", False),
    ],
)
async def test_replay_diverges_only_when_outcome_changes(trace_recorder, answer, action, diverges):
    await trace_recorder.run_turns(*TURN, tools=[ACT], approver=ScriptedApprover(answer))
    report = await replay_with(trace_recorder, make_rules(make_rule(action)))
    assert summarize_changes(report) == [("pre_tool_call", "ask", action, diverges)]


async def test_edited_call_is_checked_against_new_hard_deny(trace_recorder):
    await trace_recorder.run_turns(
        *TURN, tools=[ACT], approver=ScriptedApprover(Approved({"x": "edited"}))
    )
    report = await replay_with(
        trace_recorder, make_rules(make_rule("ask"), make_rule("deny", text="edited"))
    )
    assert summarize_changes(report) == [("pre_tool_call", "ask", "deny", True)]


async def test_same_decision_from_other_rule_is_not_a_change(trace_recorder):
    await trace_recorder.run_turns(
        *TURN, tools=[ACT], policy=make_policy(make_rules(make_rule("deny")))
    )
    assert (
        await replay_with(trace_recorder, make_rules(make_rule("deny", id="other")))
    ).changed == []


async def test_different_rewrite_is_a_change(trace_recorder):
    rewrite = make_rule("rewrite", at="pre_model_call", **REWRITE)
    await trace_recorder.run_turns("Done", prompt="My cat", policy=make_policy(make_rules(rewrite)))
    report = await replay_with(trace_recorder, make_rules(rewrite | {"replace": "owl"}))
    assert summarize_changes(report) == [("pre_model_call", "transform", "transform", True)]


async def test_changed_budget_is_a_change(trace_recorder):
    limited = make_policy(make_rules(), make_binding("budget", steps=2))
    await trace_recorder.run_turns(*[TURN[0]] * 3, tools=[ACT], policy=limited, system="Be kind")
    assert summarize_changes(await replay_with(trace_recorder)) == [
        ("pre_model_call", "deny", "allow", True)
    ]
    tighter = await replay_with(trace_recorder, make_rules(), make_binding("budget", steps=1))
    assert summarize_changes(tighter)[0] == ("pre_model_call", "allow", "deny", True)


async def test_enforcing_evaluate_only_policy_is_a_change(trace_recorder):
    evaluating = make_policy(make_rules(make_rule("ask")), mode="evaluate_only")
    await trace_recorder.run_turns(*TURN, tools=[ACT], policy=evaluating)
    report = await replay_with(trace_recorder, make_rules(make_rule("ask")))
    assert summarize_changes(report) == [("pre_tool_call", "would ask", "ask", True)]


async def test_candidate_labels_reach_later_turns(trace_recorder):
    tools = [ACT, make_tool("web.get", "network")]
    await trace_recorder.run_turns(
        *TURN, make_call("web.get"), "Read", *TURN, turn_count=3, tools=tools, policy=make_policy()
    )
    label_rules = make_rules(make_rule("deny", labels="untrusted:*"))
    report = await replay_with(
        trace_recorder, label_rules, make_binding("labels", ["post_tool_call"])
    )
    assert [(change.turn, change.subject) for change in report.changed] == [(3, "demo.act")]


async def test_step_with_breakpoint_can_change(trace_recorder):
    breakpoints = Breakpoints([Rule(id="pause", action="ask")])
    options = {
        "approver": ScriptedApprover(Approved()),
        "breakpoints": breakpoints,
        "policy": make_policy(),
    }
    await trace_recorder.run_turns(*TURN, tools=[ACT], **options)
    assert summarize_changes(await replay_with(trace_recorder, make_rules(make_rule("ask")))) == [
        ("pre_tool_call", "allow", "ask", True)
    ]


async def test_unstored_content_is_skipped(trace_recorder):
    await trace_recorder.run_turns(
        *TURN, tools=[ACT], policy=make_policy(make_rules(make_rule("deny", at="post_tool_call")))
    )
    report = await replay_with(trace_recorder)
    assert (report.changed, [step.point for step in report.unreplayable]) == (
        [],
        ["post_tool_call"],
    )


async def test_time_budget_is_skipped(trace_recorder):
    await trace_recorder.run_turns("Done", policy=make_policy())
    report = await replay_with(trace_recorder, make_rules(), make_binding("budget", seconds=1e-9))
    assert (report.changed, [step.reason for step in report.unreplayable]) == ([], [TIME_BUDGET])


async def test_replay_loads_no_interceptor_code(trace_recorder, tmp_path):
    (code := tmp_path / "mine.py").write_text(
        f"open({str(marker_file := tmp_path / 'loaded')!r}, 'w').close()\n"
        "def check(context): return {'decision': 'allow'}"
    )
    mine = make_binding("python", ["pre_tool_call"], path=f"{code}:check")
    await trace_recorder.run_turns(*TURN, tools=[ACT], policy=make_policy(make_rules(), mine))
    marker_file.unlink()
    recorded = await asyncio.to_thread(replay_file, trace_recorder.save_export())
    assert (recorded.changed, [step.reason for step in recorded.unreplayable]) == ([], [RUNS_CODE])
    beside = await replay_with(trace_recorder, make_rules(make_rule("deny")), mine)
    assert summarize_changes(beside) == [("pre_tool_call", "allow", "deny", True)]
    assert not marker_file.exists()


async def test_replay_accesses_no_recorded_path(trace_recorder, workspace, monkeypatch):
    guarded = make_policy(make_rules(make_rule("deny", args={"path": {"under": "private"}})))
    options = {
        "tools": [make_tool(path={"format": "path"})],
        "workspace": workspace,
        "policy": guarded,
    }
    await trace_recorder.run_turns(make_call("demo.act", path="private/a"), "Done", **options)
    seen, lstat = [], os.lstat
    monkeypatch.setattr(os, "lstat", lambda path, **more: seen.append(path) or lstat(path, **more))
    report = await asyncio.to_thread(replay_file, trace_recorder.save_export())
    assert (report.changed, report.unreplayable) == ([], [])
    assert not [path for path in seen if str(workspace) in str(path)]


async def test_verdict_inconsistent_with_recorded_policy_is_a_change(trace_recorder):
    def deny_unmatched(_, lines):
        lines[0]["value"]["bindings"][0]["config"]["unmatched"] = "deny"

    await trace_recorder.run_turns(*TURN, tools=[ACT], policy=make_policy())
    tamper_export(
        export := trace_recorder.save_export(), deny_unmatched, trace_recorder.journal.path
    )
    report = await asyncio.to_thread(replay_file, export)
    assert summarize_changes(report) == [("pre_tool_call", "allow", "deny", True)]


@pytest.mark.parametrize(
    "broken",
    [
        [],
        {},
        {"bindings": [1]},
        make_document(make_binding("rulez")),
        make_document(make_rules(make_rule("no"))),
    ],
)
def test_replay_rejects_invalid_policy(trace_recorder, broken):
    with pytest.raises(PolicyError):
        replay_conversation(*trace_recorder.location, broken)


async def test_replay_rejects_altered_or_malformed_file(trace_recorder):
    await trace_recorder.run_turns("Done")
    tamper_export(
        export := trace_recorder.save_export(),
        lambda _, lines: lines[1].update(value=1),
        trace_recorder.journal.path,
    )
    with pytest.raises(FileError, match="not valid: /tools"):
        await asyncio.to_thread(replay_file, export)
    export.write_bytes(export.read_bytes().replace(b"Done", b"Gone"))
    with pytest.raises(VerificationError):
        await asyncio.to_thread(replay_file, export)


async def test_replay_is_read_only_and_cancellable(trace_recorder):
    def cancel_replay(fraction):
        if fraction > 0.5:
            raise asyncio.CancelledError

    await trace_recorder.run_turns(
        *TURN, *TURN, turn_count=2, tools=[ACT], approver=ScriptedApprover(Approved(), Approved())
    )
    before = trace_recorder.save_export().read_bytes()
    await replay_with(trace_recorder)
    with pytest.raises(asyncio.CancelledError):
        await asyncio.to_thread(replay_conversation, *trace_recorder.location, None, cancel_replay)
    assert trace_recorder.save_export().read_bytes() == before


async def test_report_json_has_released_keys(trace_recorder):
    await trace_recorder.run_turns("Done", policy=make_policy())
    rules = make_rules(make_rule("deny", at="input"))
    report = (await replay_with(trace_recorder, rules, make_binding("budget", seconds=1))).to_json()
    location = {"seq", "turn", "point", "subject"}
    assert report.keys() == {"steps", "changed", "unreplayable", "diverged"}
    assert report["diverged"].keys() == location | {"before", "after", "diverges"}
    assert report["unreplayable"][0].keys() == location | {"why"}


@pytest.mark.parametrize("composition", [RUN_ALL, STOP])
@pytest.mark.parametrize("is_guarded", [False, True])
async def test_secret_read_replays_unchanged_with_or_without_approval(
    trace_recorder, monkeypatch, composition, is_guarded
):
    with monkeypatch.context() as patch:
        if not is_guarded:  # Record as release 0.1.0 did.
            patch.setattr(Policy, "asks_about_sensitive_files", False)
        await trace_recorder.run_turns(
            make_call("demo.act", path=".env"),
            "Done.",
            tools=[make_tool(effect="read", path={"format": "path"})],
            policy=make_policy(composition=composition),
            approver=ScriptedApprover(Approved()),
        )
    report = await replay_with(trace_recorder, composition=composition)
    assert (report.changed, report.unreplayable) == ([], [])


@pytest.mark.parametrize("composition", [{}, RESUME])
async def test_anticipated_deny_replays_unchanged(trace_recorder, composition):
    bindings = make_rules(make_rule("ask")), make_rules(make_rule("deny"))
    policy = make_policy(*bindings, composition=composition)
    await trace_recorder.run_turns(*TURN, tools=[ACT], policy=policy)
    assert not (await replay_with(trace_recorder, *bindings, composition=composition)).changed
