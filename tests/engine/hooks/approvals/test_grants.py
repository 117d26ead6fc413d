import asyncio
from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace

import pytest

from hookbench.engine.hooks.approvals import Approved, Denied, Remember
from hookbench.engine.hooks.approvals.formatting import format_conditions
from hookbench.engine.hooks.approvals.grants import MemoryGrantStore
from hookbench.engine.hooks.policy.conditions import Condition
from hookbench.engine.journal.grants import drop_duplicate_grants
from hookbench.engine.journal.store import Journal
from tests.support import builders
from tests.support.builders import (
    make_binding,
    make_policy,
    make_rule,
    make_rules,
    make_tool,
    run_turn,
)
from tests.support.scripted import ScriptedApprover, make_call

DEMO_TOOL = make_tool(path={"format": "path"}, command={"format": "command"})
FETCH_TOOL = make_tool("web.fetch", "network")
MCP_TOOL = make_tool("notes.get", "external", source="mcp:notes")


@pytest.fixture
def grants():
    return MemoryGrantStore()


@pytest.fixture
def call_tool(grants, workspace):
    async def call_tool(decision, args=None, tool=DEMO_TOOL, **options):
        """Call a tool. Return whether it ran, and the approval request if there was one."""
        approver = ScriptedApprover(decision, decision)
        options = {"grants": grants} | options
        turn = await run_turn(
            make_call(tool.name, **args or {}),
            tools=[tool],
            approver=approver,
            workspace=workspace,
            **options,
        )
        return bool(turn.executed_args), approver.approvals[0] if approver.approvals else None

    return call_tool


def make_remembered_approval(always=False, **conditions):
    return Approved(remember=Remember(always, conditions))


async def build_history(source, **options):
    turn = await run_turn(
        make_call(source.name), tools=[source], approver=ScriptedApprover(Approved()), **options
    )
    return turn.result.messages


@pytest.mark.parametrize(
    ("always", "conversation_id", "is_granted"),
    [(False, "chat", True), (False, "other", False), (True, "other", True)],
)
async def test_grant_scope_is_conversation_or_global(
    call_tool, always, conversation_id, is_granted
):
    await call_tool(make_remembered_approval(always))
    ran, approval = await call_tool(Denied(), {"other": 1}, conversation_id=conversation_id)
    assert (ran, approval is None) == (is_granted, is_granted)


async def test_journal_stores_lists_and_revokes_grant(call_tool, tmp_path):
    with closing(Journal(tmp_path / "journal.db")) as journal:
        options = {"grants": journal, "conversation_id": journal.create_conversation({})}
        await call_tool(
            make_remembered_approval(path=Condition(under="docs")), {"path": "docs/a"}, **options
        )
        [grant] = journal.list_grants()
        assert grant.format_description() == "demo.act when path is under docs"
        assert await call_tool(Denied(), {"path": "docs/b"}, **options) == (True, None)
        journal.revoke_grant(grant.id)
        assert not (await call_tool(Denied(), {"path": "docs/b"}, **options))[0]


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        (
            {"path": "./docs/a.md", "text": "x"},
            ["path is docs/a.md and text is x", "path is docs/a.md", "path is under docs"],
        ),
        ({"path": "a.md"}, ["path is a.md"]),
        ({"path": "/nowhere/a"}, ["path is /nowhere/a", "path is under /nowhere"]),
        ({"command": "git log -1"}, ["command is git log -1", "command matches git log -1 *"]),
        ({"command": "git add a b"}, ["command is git add a b", "command matches git add *"]),
        ({"command": "rm build x"}, ["command is rm build x", "command matches rm build x *"]),
        (
            {"command": "python -c pass"},
            ["command is python -c pass", "command matches python -c pass *"],
        ),
        ({"command": "git log -1; ls"}, ["command is git log -1; ls"]),
        ({"url": "https://Docs.test/a"}, ["url is https://Docs.test/a", "url is on docs.test"]),
        ({"to": "ann", "n": 2}, ["to is ann and n is 2"]),
        ({}, ["path is not set and command is not set"]),
    ],
)
async def test_suggested_conditions_match_original_call(call_tool, args, expected):
    _, approval = await call_tool(Denied(), args)
    described = [format_conditions(conditions) for conditions in approval.suggested_conditions]
    assert described == [*(f"when {text}" for text in expected), "with any arguments"]
    for conditions in approval.suggested_conditions:
        await call_tool(
            make_remembered_approval(**conditions), args, grants=(grants := MemoryGrantStore())
        )
        assert await call_tool(Denied(), args, grants=grants) == (True, None)


@pytest.mark.parametrize(
    ("name", "raw_condition", "inside", "outside"),
    [
        ("path", {"under": "docs"}, "docs/b", "docs/../b"),
        ("command", {"glob": "git log *"}, "git log a", "git log a && ls"),
        ("url", {"host": "docs.test"}, "https://docs.test/b", "https://docs.test.other.test/"),
    ],
)
async def test_conditional_grant_rejects_other_arguments(
    call_tool, name, raw_condition, inside, outside
):
    await call_tool(make_remembered_approval(**{name: Condition(**raw_condition)}), {name: inside})
    assert [(await call_tool(Denied(), {name: value}))[0] for value in (inside, outside)] == [
        True,
        False,
    ]


async def test_grant_does_not_match_other_tool_rule_or_point(call_tool):
    asks = make_rule("ask")
    await call_tool(make_remembered_approval(), policy=make_policy(make_rules(asks)))
    assert not (
        await call_tool(
            Denied(), tool=make_tool("demo.other"), policy=make_policy(make_rules(asks))
        )
    )[0]
    assert not (
        await call_tool(
            Denied(), policy=make_policy(make_rules(asks), make_rules(make_rule("ask", id="new")))
        )
    )[0]
    _, approval = await call_tool(
        Denied(), policy=make_policy(make_rules(make_rule("ask", at="post_tool_call")))
    )
    assert approval.point == "post_tool_call"


@pytest.mark.parametrize("composition", builders.COMPOSITIONS, ids=builders.format_composition)
@pytest.mark.parametrize("order", [1, -1], ids=["ask-first", "deny-first"])
async def test_grant_does_not_lift_hard_deny(call_tool, grants, composition, order):
    bindings = [
        make_rules(make_rule("ask", id="same")),
        make_rules(make_rule("deny", id="same", text="bob")),
    ][::order]
    policy = make_policy(*bindings, composition=composition)
    for grant_policy in (make_policy(*bindings), policy):
        await call_tool(make_remembered_approval(), {"to": "ann"}, policy=grant_policy)
    assert grants.list_grants()
    ran, approval = await call_tool(Denied(), {"to": "bob"}, policy=policy)
    assert not ran
    assert approval is None or not approval.suggested_conditions


@pytest.mark.parametrize("change", [{"description": "New."}, {"schema": {}}, {"revision": "other"}])
async def test_grant_expires_when_tool_changes(call_tool, change):
    await call_tool(make_remembered_approval(always=True))
    _, approval = await call_tool(Denied(), tool=replace(DEMO_TOOL, **change))
    assert approval.warning == "The remembered approval expired because the tool changed."


async def test_new_grant_resolves_queued_calls():
    async def decide(approval):
        await asyncio.sleep(0)
        return make_remembered_approval()

    turn = await run_turn(
        [make_call("web.fetch", n=n) for n in range(3)],
        tools=[FETCH_TOOL],
        approver=SimpleNamespace(decide=decide),
        policy=make_policy(make_rules(make_rule("ask"))),
    )
    answered_by = [step.metadata["approval"]["by"] for step in turn.get_steps("pre_tool_call")]
    assert answered_by == ["user", "grant", "grant"]


@pytest.mark.parametrize(
    ("source", "name"), [(FETCH_TOOL, "the web"), (MCP_TOOL, "the MCP server notes")]
)
async def test_untrusted_content_suspends_grant_with_warning(call_tool, source, name):
    await call_tool(make_remembered_approval(always=True))
    ran, approval = await call_tool(Denied(), history=await build_history(source))
    assert not ran
    assert f"this chat now contains content from {name}," in approval.warning


async def test_grant_created_after_label_applies_to_same_conversation_and_source(call_tool):
    history = await build_history(FETCH_TOOL)
    await call_tool(make_remembered_approval(always=True), history=history)
    assert await call_tool(Denied(), history=history) == (True, None)
    assert not (await call_tool(Denied(), history=history, conversation_id="other"))[0]
    assert not (await call_tool(Denied(), history=await build_history(MCP_TOOL, history=history)))[
        0
    ]


async def test_untrusted_content_does_not_suspend_read_grants(call_tool):
    reads = {"tool": make_tool(effect="read"), "policy": make_policy(make_rules(make_rule("ask")))}
    await call_tool(make_remembered_approval(), **reads)
    assert await call_tool(Denied(), history=await build_history(FETCH_TOOL), **reads) == (
        True,
        None,
    )


async def test_trusted_server_adds_no_label():
    policy = make_policy(make_rules(), make_binding("labels", trusted_servers=["notes"]))
    assert (await build_history(MCP_TOOL, policy=policy))[-1].labels == ()
    assert (await build_history(MCP_TOOL))[-1].labels == ("untrusted:mcp:notes",)


@pytest.mark.parametrize(
    ("glob", "command", "is_covered"),
    [
        ("git log *", "git log main -- README.md", False),
        ("git log *", "git log", True),
        ("git log *", "git log --output=/tmp/file", False),
        ("git log *", "git log '--output=file'", False),
        ("git log *", 'git log ""\\--output=file', False),
        ("git log *", "git log 'unclosed", False),
        ("git log -1 *", "git log -1 main", True),
        ("git push *", "git push origin +main", False),
        ("find src *", "find src -delete", False),
        ("find src *", "find src *", False),
    ],
)
async def test_command_grant_covers_no_other_option(call_tool, glob, command, is_covered):
    await call_tool(make_remembered_approval(command=Condition(glob=glob)), {"command": "true"})
    assert (await call_tool(Denied(), {"command": command}))[0] == is_covered


async def test_host_grant_covers_no_other_argument_of_external_tool(call_tool, grants):
    args = {"url": "https://api.test/a", "method": "GET"}
    await call_tool(make_remembered_approval(url=Condition(host="api.test")), args, MCP_TOOL)
    [grant] = grants.list_grants()
    assert grant.format_description() == "notes.get when url is on api.test and method is GET"
    assert (await call_tool(Denied(), args | {"url": "https://api.test/b"}, MCP_TOOL))[0]
    assert not (await call_tool(Denied(), args | {"body": "x"}, MCP_TOOL))[0]
    del grant.conditions["method"]  # As release 0.1.0 stored it.
    assert not (await call_tool(Denied(), args | {"method": "DELETE"}, MCP_TOOL))[0]


async def test_trusting_grant_survives_mcp_results_but_not_web_content(call_tool, grants):
    _, approval = await call_tool(make_remembered_approval(always=True), tool=MCP_TOOL)
    assert approval.trust_option
    history = await build_history(make_tool("clock.now", "external", source="mcp:clock"))
    trusting = Approved(remember=Remember(always=True, trust_mcp_results=True))
    assert (await call_tool(trusting, tool=MCP_TOOL, history=history))[1]
    assert len(grants.list_grants()) == 1
    options = {"tool": MCP_TOOL, "conversation_id": "other"}
    assert await call_tool(Denied(), history=history, **options) == (True, None)
    assert not (await call_tool(Denied(), history=await build_history(FETCH_TOOL), **options))[0]


async def test_revoking_removes_stored_duplicates(call_tool, tmp_path):
    with closing(Journal(tmp_path / "journal.db")) as journal:
        options = {"grants": journal, "conversation_id": journal.create_conversation({})}
        await call_tool(make_remembered_approval(always=True), **options)
        await call_tool(
            make_remembered_approval(always=True),
            history=await build_history(FETCH_TOOL),
            **options,
        )
        [grant] = journal.list_grants()
        with journal.database.begin_write() as db:
            db.execute(
                "INSERT INTO grants SELECT 'b', NULL, json_set(data, '$.id', 'b') FROM grants"
            )
        assert len(drop_duplicate_grants(journal.list_grants())) == 1
        journal.revoke_grant(grant.id)
        assert not journal.list_grants()
