import asyncio
import json
from types import SimpleNamespace

import pytest

from hookbench.engine.agent.agent import Agent
from hookbench.engine.events import ApprovalPending
from hookbench.engine.hooks.approvals import Approved, Denied, DenyReason
from hookbench.engine.hooks.desk import Authority
from hookbench.engine.hooks.policy import Policy
from hookbench.engine.hooks.policy.binding import POINTS
from hookbench.engine.tools.workspace import Workspace
from tests.support import builders
from tests.support.builders import (
    make_document,
    make_policy,
    make_rule,
    make_rules,
    make_tool,
    run_turn,
)
from tests.support.scripted import ScriptedApprover, ScriptedModel, make_call

APPROVAL_POINTS = POINTS[:-1]
TOOLS = [make_tool(to={"type": "string"})]


def make_ask_policy(point):
    return make_policy(make_rules(make_rule("ask", at=point, message="Sure?")))


async def run_write_call(workspace, approver, path="a.txt"):
    write_call = make_call("files.write", path=path, content="new\n")
    return await run_turn(
        write_call, tools=Workspace(workspace).tools(), workspace=workspace, approver=approver
    )


@pytest.mark.parametrize("point", APPROVAL_POINTS)
async def test_approval_lifts_deny_at_every_point_except_shutdown(point):
    approver = ScriptedApprover(Approved(), Approved())
    turn = await run_turn(
        make_call("demo.act"), tools=TOOLS, policy=make_ask_policy(point), approver=approver
    )
    assert (turn.result.text, turn.executed_args) == ("ok", [{}])
    assert {approval.point for approval in approver.approvals} == {point}
    assert approver.approvals[0].deny_reasons == [DenyReason("rule:ask", "Sure?")]
    assert approver.approvals[0].title.endswith("?")
    assert len(turn.sink.get_events(ApprovalPending)) == len(approver.approvals)
    assert turn.get_steps(point)[0].record["resolved_by"] == "approval"
    assert turn.get_steps(point)[0].metadata["approval"] == {"by": "user", "edited": False}


@pytest.mark.parametrize("point", APPROVAL_POINTS)
async def test_denial_blocks_step_and_omits_note_from_record(point):
    approver = ScriptedApprover(Denied("Try Friday."))
    turn = await run_turn(
        make_call("demo.act"), tools=TOOLS, policy=make_ask_policy(point), approver=approver
    )
    expected = "The user denied this request. Try Friday."
    if "tool" in point:
        assert (turn.result.outcome, turn.tool_results) == ("completed", [expected])
    else:
        assert (turn.result.outcome, turn.result.problem) == ("blocked", expected)
        assert turn.sink.released_text == ""
    assert "Friday" not in repr(turn.sink.records)


@pytest.mark.parametrize(
    ("point", "edit", "sent", "answer"),
    [
        ("input", {"content": "new", "role": "user"}, "new", "ok"),
        ("pre_model_call", [{"role": "user", "content": "new"}], "new", "ok"),
        ("post_model_call", {"content": "new", "tool_calls": [], "finish_reason": ""}, "go", "new"),
        ("output", {"content": "new"}, "go", "new"),
    ],
)
async def test_edited_target_replaces_original(point, edit, sent, answer):
    turn = await run_turn(policy=make_ask_policy(point), approver=ScriptedApprover(Approved(edit)))
    assert turn.model.requests[0].messages[0].content == sent
    assert turn.sink.released_text == turn.result.messages[-1].content == answer


async def test_model_receives_edited_tool_result():
    approver = ScriptedApprover(Approved("less"))
    policy = make_ask_policy("post_tool_call")
    assert (
        await run_turn(make_call("demo.act"), tools=TOOLS, policy=policy, approver=approver)
    ).tool_results == ["less"]


@pytest.mark.parametrize(
    ("point", "edit", "expected_error"),
    [
        ("agent_startup", {"tools_registered": []}, "cannot be edited"),
        ("input", "text", "same fields"),
        ("pre_model_call", [{"content": "no role"}], "same fields"),
        ("pre_model_call", [{"role": "king", "content": ""}], "same fields"),
        ("post_model_call", {"content": "", "tool_calls": [{}]}, "same fields"),
        ("pre_tool_call", {"to": 5}, "to: 5 is not of type 'string'"),
        ("pre_tool_call", ["to"], "must be an object"),
        ("pre_tool_call", {"n": 2**60}, "JSON cannot represent"),
        ("pre_tool_call", {"n": json.loads("[" * 2000 + "]" * 2000)}, "more than 128 levels"),
    ],
)
async def test_invalid_edit_repeats_approval_with_error(point, edit, expected_error):
    approver = ScriptedApprover(Approved(edit), Approved(), Approved())
    turn = await run_turn(
        make_call("demo.act"), tools=TOOLS, policy=make_ask_policy(point), approver=approver
    )
    assert expected_error in approver.approvals[1].error_message
    assert approver.approvals[1].draft == edit
    assert (turn.result.text, turn.executed_args) == ("ok", [{}])


@pytest.mark.parametrize(
    "composition",
    [c for c in builders.COMPOSITIONS if c is not builders.UNANIMOUS],
    ids=builders.format_composition,
)
async def test_edit_cannot_bypass_hard_deny(composition):
    policy = make_policy(
        make_rules(make_rule("ask")),
        make_rules(make_rule("deny", text="bob")),
        composition=composition,
    )
    approver = ScriptedApprover(Approved({"to": "bob"}), Approved({"to": "cy"}))
    turn = await run_turn(
        make_call("demo.act", to="ann"), tools=TOOLS, policy=policy, approver=approver
    )
    assert approver.approvals[1].error_message == "The policy denies the edit: Rule deny"
    assert turn.executed_args == [{"to": "cy"}]
    assert turn.get_steps("pre_tool_call")[0].metadata["approval"] == {"by": "user", "edited": True}


async def test_mutated_target_is_validated_as_edit():
    async def decide(approval):
        approval.target["to"] = "bob"
        return Denied() if approval.error_message else Approved(approval.target)

    policy = make_policy(make_rules(make_rule("ask"), make_rule("deny", text="bob")))
    approver = SimpleNamespace(decide=decide)
    turn = await run_turn(
        make_call("demo.act", to="ann"), tools=TOOLS, policy=policy, approver=approver
    )
    assert turn.executed_args == []


async def test_rewritten_edit_requires_second_approval():
    policy = make_policy(
        make_rules(make_rule("ask"), make_rule("rewrite", text="bob", replace="bobby"))
    )
    approver = ScriptedApprover(Approved({"to": "bob"}), Approved())
    turn = await run_turn(
        make_call("demo.act", to="ann"), tools=TOOLS, policy=policy, approver=approver
    )
    assert "rewrote the edit" in approver.approvals[1].error_message
    assert turn.executed_args == [approver.approvals[1].target] == [{"to": "bobby"}]


async def test_write_approval_includes_rule_and_diff(workspace):
    (workspace / "a.txt").write_text("old\n")
    await run_write_call(workspace, approver := ScriptedApprover(Approved()))
    [approval] = approver.approvals
    assert approval.title == "Allow files.write?"
    assert str(approval.deny_reasons[0]) == "Writing files needs approval. (rule ask-writes)"
    assert approval.diff.splitlines()[-2:] == ["-old", "+new"]
    assert (workspace / "a.txt").read_text() == "new\n"


async def test_call_is_denied_without_approver(workspace):
    turn = await run_write_call(workspace, None)
    assert turn.tool_results[0].startswith(
        "Approval required, but no approver is available: Writing files needs approval."
    )
    assert list(workspace.iterdir()) == turn.sink.get_events(ApprovalPending) == []


async def test_invalid_call_is_denied_without_approval_request(workspace):
    turn = await run_write_call(workspace, approver := ScriptedApprover(), "../a.txt")
    assert (turn.tool_results, approver.approvals) == (
        ["The call is invalid. ../a.txt is outside the workspace."],
        [],
    )


async def test_edit_outside_workspace_is_rejected(workspace):
    await run_write_call(
        workspace, approver := ScriptedApprover(Approved({"path": "../b", "content": ""}), Denied())
    )
    assert "outside the workspace" in approver.approvals[1].error_message


async def test_approval_applies_to_single_call():
    approver = ScriptedApprover(Approved(), Denied())
    turn = await run_turn(
        make_call("demo.act"), make_call("demo.act"), tools=TOOLS, approver=approver
    )
    assert turn.statuses == ["ok", "blocked"]


async def test_denial_is_cached_until_next_turn():
    approver = ScriptedApprover(Denied("No."), Approved(), Approved())
    model = ScriptedModel(
        make_call("demo.act", a=1, b=2),
        make_call("demo.act", b=2, a=1),
        make_call("demo.act", a=2),
        "ok",
        make_call("demo.act", a=1, b=2),
        "ok",
    )
    async with Agent(model, TOOLS, authority=Authority(approver)) as agent:
        first = await agent.run("go")
        second = await agent.run("again")
    assert [call_result.ran for call_result in (*first.calls, *second.calls)] == [
        False,
        False,
        True,
        True,
    ]
    assert first.calls[1].value == "The user already denied this request. Do not retry it. No."


async def test_parallel_approvals_are_serialized():
    events = []

    async def decide(approval):
        events.append(f"open {approval.target['n']}")
        await asyncio.sleep(0)
        events.append("close")
        return Denied() if approval.target["n"] == 2 else Approved()

    turn = await run_turn(
        [make_call("demo.act", n=n) for n in (1, 2, 2, 3)],
        tools=[make_tool(effect="network")],
        approver=SimpleNamespace(decide=decide),
    )
    assert events == ["open 1", "close", "open 2", "close", "open 3", "close"]
    assert turn.statuses == ["ok", "blocked", "blocked", "ok"]


async def test_approval_timeout_is_recorded_as_host_error():
    timeout_document = make_document(make_rules(make_rule("ask")))
    timeout_document["configuration"]["timeouts"]["approval_resolver_ms"] = 1
    hanging_approver = SimpleNamespace(decide=lambda approval: asyncio.Event().wait())
    turn = await run_turn(
        make_call("demo.act"),
        tools=TOOLS,
        policy=Policy(timeout_document),
        approver=hanging_approver,
    )
    assert turn.get_verdict("pre_tool_call")["reason"] == "host_error:approval_resolver_failed"
    assert turn.executed_args == []


async def test_approver_exception_denies_call():
    assert (
        await run_turn(make_call("demo.act"), tools=TOOLS, approver=ScriptedApprover())
    ).statuses == ["blocked"]
