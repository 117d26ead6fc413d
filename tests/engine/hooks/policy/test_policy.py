import json
from pathlib import Path

import pytest
from agent_hooks import ALLOW, HostRegistry, Verdict
from hypothesis import given
from hypothesis import strategies as st

from hookbench.engine.errors import PolicyError, UsageError
from hookbench.engine.hooks.approvals import Approved, Denied
from hookbench.engine.hooks.policy import DEFAULT_POLICY_PATH, PRESET_DIRECTORY, Policy, surface_for
from hookbench.engine.hooks.policy.lint import fix_policy, lint_policy
from hookbench.engine.messages import Message
from hookbench.engine.tools.workspace import Workspace
from tests.support import builders
from tests.support.builders import (
    KEY,
    make_binding,
    make_document,
    make_policy,
    make_rule,
    make_rules,
    make_tool,
    run_turn,
)
from tests.support.scripted import ScriptedApprover, make_call

ALLOWS, ASKS, DENIES = make_rules(), make_rules(make_rule("ask")), make_rules(make_rule("deny"))
SETS_A, SETS_B = (make_rules(make_rule("rewrite", set={name: 1})) for name in "ab")


@pytest.mark.parametrize(
    ("composition", "bindings", "approval_count", "ran"),
    [
        (builders.RUN_ALL, [ASKS, ASKS], 1, [{}]),
        (builders.RUN_ALL, [ASKS, DENIES], 0, []),
        (builders.RUN_ALL, [SETS_A, SETS_B], 0, [{"a": 1, "b": 1}]),
        (builders.RUN_ALL, [ASKS, SETS_B], 1, [{"b": 1}]),
        (builders.STOP, [ASKS, DENIES], 1, [{}]),
        (builders.STOP, [DENIES, ASKS], 0, []),
        (builders.RESUME, [ASKS, DENIES], 0, []),
        (builders.RESUME, [ASKS, ASKS], 2, [{}]),
        (builders.RESUME, [SETS_A, ASKS, SETS_B], 1, [{"a": 1, "b": 1}]),
        (builders.STRICTEST, [ASKS, DENIES], 0, []),
        (builders.STRICTEST, [ALLOWS, SETS_A], 0, [{"a": 1}]),
        (builders.STRICTEST, [ASKS, SETS_A], 1, [{"a": 1}]),
        (builders.STRICTEST, [SETS_A, SETS_B], 0, []),
        (builders.CONFLICT_ASKS, [SETS_A, SETS_B], 1, [{"a": 1, "b": 1}]),
        (builders.UNANIMOUS, [ALLOWS, ALLOWS], 0, [{}]),
        (builders.UNANIMOUS, [ALLOWS, ASKS], 0, []),
        (builders.DISAGREEMENT_ASKS, [ALLOWS, DENIES], 1, [{}]),
        (builders.DISAGREEMENT_ASKS, [ALLOWS, SETS_A], 1, [{"a": 1}]),
    ],
)
async def test_composition_profile_determines_approvals_and_calls(
    composition, bindings, approval_count, ran
):
    approver = ScriptedApprover(Approved(), Approved())
    policy = make_policy(*bindings, composition=composition)
    turn = await run_turn(
        make_call("demo.act"), tools=[make_tool()], policy=policy, approver=approver
    )
    assert (len(approver.approvals), turn.executed_args) == (approval_count, ran)
    assert turn.get_steps("pre_tool_call")[0].record["composition"] == composition


@pytest.mark.parametrize(
    "composition", [builders.STOP, builders.DISAGREEMENT_ASKS], ids=builders.format_composition
)
async def test_overridable_deny_is_marked_in_approval(composition):
    approver = ScriptedApprover(Approved())
    policy = make_policy(ASKS, DENIES, composition=composition)
    await run_turn(make_call("demo.act"), tools=[make_tool()], policy=policy, approver=approver)
    reasons = approver.approvals[0].deny_reasons
    assert [(each.reason, each.is_hard) for each in reasons] == [
        ("rule:ask", False),
        ("rule:deny", True),
    ]


@pytest.mark.parametrize("composition", [{}, {"on_approval": "stop"}, builders.RESUME])
async def test_later_deny_cannot_be_approved_unless_profile_says_so(composition):
    policy = make_policy(ASKS, DENIES, composition=composition)
    for each in (policy, Policy(fix_policy(policy))):
        approver = ScriptedApprover(Approved())
        turn = await run_turn(
            make_call("demo.act"), tools=[make_tool()], policy=each, approver=approver
        )
        assert (approver.approvals, turn.statuses) == ([], ["blocked"])
        assert "deny" in turn.tool_results[0]


async def test_evaluate_only_records_verdicts_without_enforcing():
    rules_binding = make_rules(
        make_rule("ask"), make_rule("deny", at="output"), make_rule("rewrite", set={"a": 1})
    )
    policy = make_policy(rules_binding, mode="evaluate_only")
    approver = ScriptedApprover()
    turn = await run_turn(
        make_call("demo.act"), tools=[make_tool()], policy=policy, approver=approver
    )
    assert (turn.result.text, turn.executed_args, approver.approvals) == ("ok", [{}], [])
    assert (
        turn.get_verdict("pre_tool_call")["decision"]
        == turn.get_verdict("output")["decision"]
        == "deny"
    )
    assert {record["mode"] for record in turn.sink.records} == {"evaluate_only"}
    assert not (policy.is_enforcing or policy.buffers_output)


@pytest.mark.parametrize(
    ("preset", "expected"),
    [
        ("default", "run run ask ask ask ask"),
        ("strict", "run ask ask ask ask ask"),
        ("read-only", "run run deny deny deny deny"),
        ("trusted-workspace", "run run run ask ask ask"),
        ("evaluate-only", "run run run run run run"),
    ],
)
async def test_preset_decision_for_each_effect(preset, expected):
    policy = Policy.load(preset)
    outcomes = []
    for effect in ("pure", "read", "write", "network", "command", "external"):
        approver = ScriptedApprover(Denied())
        turn = await run_turn(
            make_call("demo.act"),
            tools=[make_tool(effect=effect)],
            policy=policy,
            approver=approver,
        )
        outcomes.append("run" if turn.executed_args else "ask" if approver.approvals else "deny")
    assert outcomes == expected.split()
    assert lint_policy(policy) == []


@pytest.mark.parametrize(
    ("path", "labels", "status"),
    [("a.md", (), "ok"), (".git/config", (), "blocked"), ("a.md", ("untrusted:web",), "blocked")],
)
async def test_trusted_workspace_asks_for_hidden_files_and_untrusted_content(
    tmp_path, path, labels, status
):
    (workspace := tmp_path / ".hidden" / "project").mkdir(parents=True)
    turn = await run_turn(
        make_call("files.write", path=path, content="x"),
        tools=Workspace(workspace).tools(),
        history=[Message("user", "earlier", labels=labels)],
        policy=Policy.load("trusted-workspace"),
        workspace=workspace,
    )
    assert turn.statuses == [status]


@pytest.mark.parametrize(
    ("bindings", "members", "expected"),
    [
        ([ASKS, make_binding("redact", ["post_tool_call"])], {}, False),
        ([make_rules(make_rule("deny", at="output"))], {}, True),
        ([make_rules(make_rule("deny", at="post_model_call", text="x"))], {}, True),
        (
            [make_rules(make_rule("deny", at="post_model_call", text="x", prefix_safe=True))],
            {},
            False,
        ),
        ([ALLOWS, make_binding("redact")], {}, True),
        ([make_binding("rules", ["input"])], {}, True),
        ([ALLOWS], {"surface": {"buffered_output": True}}, True),
        ([ALLOWS], {"surface": {}}, True),
        ([ALLOWS], {"surface": {"buffered_output": False, "exposure_bound": "none"}}, False),
    ],
)
def test_output_is_buffered_when_verdict_needs_full_reply(bindings, members, expected):
    assert make_policy(*bindings, **members).buffers_output is expected


def make_rule_document(action, **keys):
    return make_document(make_rules(make_rule(action, **keys)))


RULE_POINTER = "/bindings/0/config/rules/0"


@pytest.mark.parametrize(
    ("invalid_document", "expected_error"),
    [
        ([], "/: "),
        ({"bindings": []}, "/declaration: "),
        (make_document(bindngs=[]), "/bindngs: "),
        (make_document(mode="Enforce"), "/configuration/mode: "),
        (
            make_document(composition=builders.RUN_ALL | {"on_approval": "stop"}),
            "/composition/on_approval: ",
        ),
        (make_document(make_binding("rule")), "/bindings/0/kind: "),
        (make_document(make_binding("supplied")), "/bindings/0"),
        (make_document(make_binding("budget", step=1)), "/bindings/0/config/step: unknown key"),
        (make_document(make_binding("budget", steps=0)), "/bindings/0/config/steps: "),
        (
            make_document(make_binding("budget", ["input"])),
            "/bindings/0/at: must include pre_model_call",
        ),
        (make_document(ASKS | {"at": ["input"]}), "/bindings/0/at: must include pre_tool_call"),
        (
            make_document(make_rules(make_rule("ask"), make_rule("ask"))),
            "duplicate rule id 'ask'",
        ),
        (make_document(extensions={"hookbench": {"x": 1}}), "/extensions/hookbench/x: unknown key"),
        (make_rule_document("block"), f"{RULE_POINTER}/action: "),
        (make_rule_document("deny", tools="a"), f"{RULE_POINTER}/tools: unknown key"),
        (
            make_rule_document("deny", text="("),
            f"{RULE_POINTER}/text: invalid regular expression '('",
        ),
        (make_rule_document("deny", args={"path": "a"}), f"{RULE_POINTER}/args/path: "),
        (
            make_rule_document("deny", at="input", tool="a"),
            f"{RULE_POINTER}: tool, effect and args apply only",
        ),
        (make_rule_document("deny", set={"a": 1}), f"{RULE_POINTER}: replace and set require"),
        (
            make_rule_document("deny", at="output", prefix_safe=True),
            f"{RULE_POINTER}: prefix_safe requires",
        ),
        (
            make_rule_document("ask", at="agent_shutdown"),
            f"{RULE_POINTER}: action ask is not supported",
        ),
        (
            make_rule_document("ask", at="post_model_call", prefix_safe=True),
            "cannot be combined with action ask",
        ),
        (make_rule_document("rewrite"), f"{RULE_POINTER}: action rewrite requires"),
        (make_rule_document("rewrite", replace="a"), f"{RULE_POINTER}: replace requires a text"),
        (
            make_rule_document("rewrite", at="input", set={"a": 1}),
            f"{RULE_POINTER}: set applies only",
        ),
        (
            make_rule_document("rewrite", text="(a)", replace=r"\2"),
            rf"{RULE_POINTER}: replace '\\2' is invalid",
        ),
        (
            make_rule_document("rewrite", text="a", replace=r"\g<b>"),
            rf"{RULE_POINTER}: replace '\\g<b>' is invalid",
        ),
    ],
)
def test_policy_error_includes_path_and_json_pointer(tmp_path, invalid_document, expected_error):
    (path := tmp_path / "my  policy.json").write_text(json.dumps(invalid_document))
    with pytest.raises(PolicyError) as raised:
        Policy.load(path)
    assert str(raised.value).startswith(f"Invalid policy: {path}: ")
    assert expected_error in str(raised.value)


def iter_json_locations(value):
    children = value if isinstance(value, dict) else range(len(value))
    for key in children:
        yield value, key
        if isinstance(value[key], dict | list):
            yield from iter_json_locations(value[key])


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner, max_size=2)
    ),
    max_leaves=3,
)


@given(st.data(), JSON)
def test_mutated_document_loads_or_raises_policy_error(data, value):
    mutated = json.loads((PRESET_DIRECTORY / "trusted-workspace.json").read_text())
    container, key = data.draw(st.sampled_from(list(iter_json_locations(mutated))))
    container[key] = value
    try:
        loaded = Policy(mutated)
    except PolicyError:
        return
    assert lint_policy(Policy(fix_policy(loaded))) == []


@pytest.mark.parametrize(
    "encode",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: ("// mine\n" + text.replace("256", "256,")).encode(),
    ],
    ids=["bom", "utf-16", "crlf", "comments"],
)
def test_load_accepts_encodings_and_comments(tmp_path, encode):
    (path := tmp_path / "policy.json").write_bytes(encode(DEFAULT_POLICY_PATH.read_text()))
    assert Policy.load(path).document == Policy.load().document


async def test_lint_reports_missing_settings_and_fix_adds_them():
    minimal_policy = Policy(
        {
            "declaration": "agent-hooks-declaration/1.0",
            "bindings": [{"id": "mine", "at": ["pre_tool_call"], **ASKS}],
        }
    )
    fragments = [
        "needs approval is denied",
        "5 seconds",
        "later bindings are skipped",
        "at agent_startup, input",
    ]
    assert [
        fragment in note
        for fragment, note in zip(fragments, lint_policy(minimal_policy), strict=True)
    ] == [True] * 4
    assert "host_error:no_interceptor" in (await run_turn(policy=minimal_policy)).result.problem

    repaired = Policy(fix_policy(minimal_policy))
    turn = await run_turn(
        make_call("demo.act"),
        tools=[make_tool()],
        policy=repaired,
        approver=ScriptedApprover(Approved()),
    )
    assert (lint_policy(repaired), turn.executed_args, len(lint_policy(minimal_policy))) == (
        [],
        [{}],
        4,
    )


def test_fix_preserves_default_profile_option():
    repaired = fix_policy(make_policy(composition={"on_approval": "resume"}))
    assert repaired["configuration"]["composition"] == builders.RESUME


async def test_approval_preserves_redaction_unless_profile_skips_bindings():
    bindings = [
        make_rules(make_rule("ask", at="post_tool_call")),
        make_binding("redact", ["post_tool_call"]),
    ]
    for composition in builders.COMPOSITIONS:
        policy = make_policy(*bindings, composition=composition)
        approver = ScriptedApprover(Approved())
        turn = await run_turn(
            make_call("demo.act"),
            tools=[make_tool(result=KEY)],
            policy=policy,
            approver=approver,
        )
        assert (KEY in turn.tool_results[0]) == (composition is builders.STOP)


PRESET_NAMES = ["default", "evaluate-only", "read-only", "strict", "trusted-workspace"]


@pytest.mark.parametrize("name", PRESET_NAMES)
def test_load_selects_preset_even_if_file_has_same_name(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path(name).write_text(json.dumps(make_document(id="local")))
    assert Policy.load(name).document["id"] == name
    assert Policy.load(Path(name)).document["id"] == "local"
    assert Policy.load(f"./{name}").document["id"] == "local"


@pytest.mark.parametrize("path_type", [str, Path])
def test_load_accepts_str_and_path(tmp_path, path_type):
    (path := tmp_path / "policy.json").write_text(json.dumps(make_document()))
    assert Policy.load(path_type(path)).get_protected_paths() == [path]


@pytest.mark.parametrize(
    ("value", "error_type"), [("stict", PolicyError), ("", PolicyError), ({"a": 1}, UsageError)]
)
def test_load_error_names_value_and_lists_presets(value, error_type):
    with pytest.raises(error_type) as raised:
        Policy.load(value)
    assert repr(value) in str(raised.value)
    assert ", ".join(PRESET_NAMES) in str(raised.value)


def test_constructor_error_for_preset_name_suggests_load():
    with pytest.raises(PolicyError, match=r"got 'strict'\. Use Policy\.load"):
        Policy("strict")


async def test_allow_tools_skips_approval_only_for_named_tools():
    original = Policy.load("strict")
    policy = original.allow_tools("shop.refund").allow_tools("mail.*")
    names = ["shop.refund", "mail.send", "shop.delete"]
    tools = [make_tool(name) for name in names]
    turn = await run_turn([make_call(name) for name in names], tools=tools, policy=policy)
    assert turn.statuses == ["ok", "ok", "blocked"]
    assert original.document == Policy.load("strict").document


@pytest.mark.parametrize(
    ("bindings", "status"),
    [
        ([ASKS, ASKS], "ok"),
        ([{"kind": "hookbench.rules"}], "ok"),
        ([ALLOWS, make_binding("rules", ["input"])], "ok"),
        ([ASKS, DENIES], "blocked"),
    ],
)
async def test_allow_tools_applies_to_every_rules_binding_and_deny_overrides(bindings, status):
    policy = make_policy(*bindings).allow_tools("demo.act")
    turn = await run_turn(make_call("demo.act"), tools=[make_tool()], policy=policy)
    assert turn.statuses == [status]


async def test_allow_tools_preserves_supplied_interceptors():
    policy = Policy.load().with_interceptor(
        "limit", lambda _: Verdict.deny(reason="limit"), at="pre_tool_call"
    )
    turn = await run_turn(
        make_call("demo.act"), tools=[make_tool()], policy=policy.allow_tools("demo.act")
    )
    assert (turn.statuses, "(limit)" in turn.result.calls[0].value) == (["blocked"], True)


@pytest.mark.parametrize("names", [(), ("",), (["a"],), (print,)])
def test_allow_tools_rejects_invalid_names(names):
    with pytest.raises(UsageError, match="names must be one or more tool names, got"):
        Policy.load().allow_tools(*names)


def test_with_interceptor_rejects_non_callable():
    with pytest.raises(UsageError, match=r"interceptor must be callable.*got 5"):
        Policy.load().with_interceptor("limit", 5)


def test_policy_with_custom_registry_cannot_be_extended():
    document = make_document()
    policy = Policy(document, registry=HostRegistry(surface_for(document)))
    with pytest.raises(PolicyError, match="custom registry"):
        policy.allow_tools("demo.act")
    with pytest.raises(PolicyError, match="custom registry"):
        policy.with_interceptor("limit", lambda _: ALLOW)


def test_deeply_nested_document_raises_policy_error():
    document = make_document(extensions={"other": json.loads("[" * 2000 + "]" * 2000)})
    with pytest.raises(PolicyError, match="nested more than 128 levels"):
        Policy(document)
