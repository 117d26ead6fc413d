import json

import pytest

from hookbench.engine.hooks.approvals import Approved
from hookbench.engine.hooks.policy import conditions
from hookbench.engine.tools.workspace import Workspace
from tests.support.builders import (
    KEY,
    make_binding,
    make_policy,
    make_rule,
    make_rules,
    make_tool,
    run_turn,
)
from tests.support.scripted import ScriptedApprover, make_call


async def run_with_rules(*raw_rules, unmatched="allow", effect="write", **args):
    """Run a turn with one tool call and no approver."""
    tools = [make_tool(effect=effect, force={"default": False})]
    policy = make_policy(make_rules(*raw_rules, unmatched=unmatched))
    return await run_turn(make_call("demo.act", **args), tools=tools, policy=policy)


@pytest.mark.parametrize(
    ("keys", "matches"),
    [
        ({}, True),
        ({"tool": "demo.act"}, True),
        ({"tool": ["other.*", "DEMO.*"]}, True),
        ({"tool": "demo"}, False),
        ({"effect": "write"}, True),
        ({"effect": ["read", "network"]}, False),
        ({"args": {"to": {"equals": "ann"}}}, True),
        ({"args": {"to": {"equals": "ann"}, "body": {"glob": "x"}}}, False),
        ({"args": {"absent": {"glob": "*"}}}, False),
        ({"args": {"force": {"equals": False}}}, True),
        ({"text": "(?i)HELLO"}, True),
        ({"text": "body"}, False),
        ({"labels": "untrusted:*"}, False),
        ({"at": "input", "text": "hello"}, False),
        ({"tool": "demo.act", "effect": "read"}, False),
    ],
)
async def test_rule_matches_when_all_keys_match(keys, matches):
    turn = await run_with_rules(make_rule("deny", **keys), to="ann", body={"lines": ["hello"]})
    assert turn.statuses == ["blocked" if matches else "ok"]


@pytest.mark.parametrize(
    ("actions", "reason"),
    [
        (["allow", "deny"], "rule:deny"),
        (["ask", "deny"], "rule:deny"),
        (["ask", "allow"], "approval:nobody"),
        (["allow", "ask"], None),
        (["warn"], None),
    ],
)
async def test_deny_overrides_otherwise_first_match_wins(actions, reason):
    turn = await run_with_rules(*map(make_rule, actions))
    assert turn.executed_args == ([] if reason else [{}])
    assert not reason or turn.get_verdict("pre_tool_call")["reason"] == reason


async def test_denied_call_reports_rule_and_skips_post_tool_call():
    turn = await run_with_rules(make_rule("deny", message="Not on Sundays."))
    assert turn.tool_results == [
        "Blocked by the policy at pre_tool_call (rule:deny): Not on Sundays."
    ]
    assert turn.get_steps("post_tool_call") == []


async def test_warn_rule_records_warning():
    turn = await run_with_rules(make_rule("warn", message="Careful."))
    warnings = turn.get_verdict("pre_tool_call")["warnings"]
    assert warnings == [{"reason": "rule:warn", "message": "Careful."}]


@pytest.mark.parametrize(
    ("unmatched", "effect", "status"),
    [
        ("deny", "write", "blocked"),
        ("ask", "external", "blocked"),
        ("allow", "command", "ok"),
        ("deny", "read", "ok"),
        ("deny", "pure", "ok"),
    ],
)
async def test_unmatched_applies_only_to_calls_with_side_effects(unmatched, effect, status):
    assert (await run_with_rules(unmatched=unmatched, effect=effect)).statuses == [status]


async def test_rewrites_apply_in_order_and_reach_post_tool_call():
    turn = await run_with_rules(
        make_rule("rewrite", id="one", text=r"(\w+)@live", replace=r"\1@staging"),
        make_rule("rewrite", id="two", set={"force": False}),
        make_rule("warn", at="post_tool_call", args={"to": {"equals": "ann@staging"}}),
        to="ann@live",
        force=True,
    )
    assert turn.executed_args == [{"to": "ann@staging", "force": False}]
    assert turn.get_verdict("post_tool_call")["warnings"][0]["reason"] == "rule:warn"


@pytest.mark.parametrize("denied", ["before", "after"])
async def test_rewrite_cannot_bypass_deny(denied):
    turn = await run_with_rules(
        make_rule("rewrite", set={"to": "after"}),
        make_rule("deny", args={"to": {"equals": denied}}),
        to="before",
    )
    assert turn.statuses == ["blocked"]


@pytest.mark.parametrize(
    "point", ["input", "pre_model_call", "post_model_call", "post_tool_call", "output"]
)
async def test_rewrite_preserves_roles_and_names(point):
    turn = await run_turn(
        make_call("user.act"),
        "the user",
        request="a user",
        tools=[make_tool("user.act", result="some user")],
        policy=make_policy(
            make_rules(make_rule("rewrite", at=point, text="user", replace="guest"))
        ),
    )
    request = turn.model.requests[-1].messages
    assert [message.role for message in request] == ["user", "assistant", "tool"]
    assert [request[0].content, request[2].content, turn.result.text] == [
        "a guest" if point in ("input", "pre_model_call") else "a user",
        "some guest" if point in ("post_tool_call", "pre_model_call") else "some user",
        "the guest" if point in ("post_model_call", "output") else "the user",
    ]
    assert turn.sink.released_text == turn.result.text


async def test_rewrite_with_ask_is_applied_once_and_omitted_from_record():
    approver = ScriptedApprover(Approved())
    policy = make_policy(
        make_rules(make_rule("rewrite", text="ann", replace="annie"), make_rule("ask"))
    )
    turn = await run_turn(
        make_call("demo.act", to="ann"),
        tools=[make_tool()],
        policy=policy,
        approver=approver,
    )
    assert turn.executed_args == [approver.approvals[0].target] == [{"to": "annie"}]
    assert "annie" not in json.dumps(turn.sink.records)


async def test_rewrite_with_ask_is_checked_by_later_deny():
    policy = make_policy(
        make_rules(make_rule("rewrite", set={"to": "bob"}), make_rule("ask")),
        make_rules(make_rule("deny", text="bob")),
    )
    approver = ScriptedApprover(Approved())
    turn = await run_turn(
        make_call("demo.act", to="ann"),
        tools=[make_tool()],
        policy=policy,
        approver=approver,
    )
    assert (turn.statuses, approver.approvals) == (["blocked"], [])
    assert turn.tool_results == ["Denied by the policy: Rule deny"]


async def test_rewrite_with_ask_is_masked_by_later_redaction():
    at = "post_tool_call"
    policy = make_policy(
        make_rules(make_rule("rewrite", at=at, text="old", replace="new"), make_rule("ask", at=at)),
        make_binding("redact", [at]),
    )
    tools = [make_tool(result=f"old {KEY}")]
    turn = await run_turn(
        make_call("demo.act"),
        tools=tools,
        policy=policy,
        approver=ScriptedApprover(Approved()),
    )
    assert turn.tool_results == ["new [masked:api-key]"]


async def test_under_rule_applies_to_workspace_tools(workspace):
    (workspace / "docs").mkdir()
    (workspace / "docs" / "up").symlink_to(workspace)
    policy = make_policy(
        make_rules(make_rule("allow", args={"path": {"under": "docs"}}), unmatched="deny")
    )
    paths = ["docs/a", "docs/../b", "docs/up/c"]
    turn = await run_turn(
        [make_call("files.write", path=path, content="x") for path in paths],
        tools=Workspace(workspace).tools(),
        policy=policy,
        workspace=workspace,
    )
    assert turn.statuses == ["ok", "blocked", "blocked"]
    assert [path.name for path in workspace.iterdir()] == ["docs"]


async def test_pattern_timeout_denies_call(monkeypatch):
    monkeypatch.setattr(conditions, "PATTERN_TIMEOUT_SECONDS", 0.01)
    turn = await run_with_rules(make_rule("allow", text="^(a|aa)+$"), to="a" * 80 + "!")
    assert turn.get_verdict("pre_tool_call")["reason"] == "host_error:interceptor_timeout"
