import pytest

from hookbench.engine.hooks.policy import Policy, list_presets
from hookbench.engine.hooks.policy.coverage import UNCHECKED_CALLS_WARNING, describe_relaxations
from hookbench.engine.hooks.policy.lint import fix_policy, lint_policy
from tests.support import builders
from tests.support.builders import make_binding, make_policy, make_rule, make_rules

ASK_DOCS = make_rule("ask", args={"path": {"under": "docs"}})
ALLOW_MARKDOWN = make_rule("allow", args={"path": {"glob": "*.md"}})
BUDGET = make_binding("budget", steps=3)


@pytest.mark.parametrize(
    "bindings",
    [
        [BUDGET],
        [make_binding("budget", ["pre_model_call", "pre_tool_call"])],
        [make_rules()],
        [make_rules(make_rule("allow"), make_rule("ask"), unmatched="ask")],
    ],
)
def test_lint_reports_unchecked_calls_and_fix_restores_approvals(bindings):
    policy = make_policy(*bindings)
    assert UNCHECKED_CALLS_WARNING in lint_policy(policy)
    fixed = Policy(fix_policy(policy))
    assert not lint_policy(fixed)
    assert "Commands run without approval." in describe_relaxations(fixed, policy)


def test_interceptor_or_specific_rule_counts_as_check():
    assert not lint_policy(make_policy(BUDGET).with_interceptor("code", lambda context: None))
    assert not lint_policy(make_policy(make_rules(ASK_DOCS)))


@pytest.mark.parametrize("name", list_presets())
def test_preset_is_as_strict_as_itself(name):
    assert not describe_relaxations(Policy.load(name), Policy.load(name))
    assert not lint_policy(Policy.load(name))


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("default", "trusted-workspace", ["File writes run without approval."]),
        ("default", "evaluate-only", ["Nothing is enforced"]),
        ("default", "strict", []),
        ("default", "read-only", []),
        ("trusted-workspace", "default", []),
        ("strict", "default", ["File reads run", "Secrets are no", "Personal data is no"]),
    ],
)
def test_relaxations_between_presets(old, new, expected):
    relaxations = describe_relaxations(Policy.load(old), Policy.load(new))
    assert all(map(str.startswith, relaxations, expected, strict=True))


@pytest.mark.parametrize(
    ("old_rules", "new_rules", "expected"),
    [
        ([ASK_DOCS], [], "The ask rule “ask” is removed or changed."),
        ([ASK_DOCS | {"action": "deny"}], [ASK_DOCS], "The deny rule “deny”"),
        ([ASK_DOCS], [ALLOW_MARKDOWN, ASK_DOCS], "the rule “allow” run without"),
        ([ASK_DOCS, ALLOW_MARKDOWN], [ALLOW_MARKDOWN, ASK_DOCS], "the rule “allow” run without"),
        ([ALLOW_MARKDOWN, ASK_DOCS], [ASK_DOCS, ALLOW_MARKDOWN], None),
        ([ASK_DOCS], [ASK_DOCS | {"action": "deny", "id": "renamed", "message": "No."}], None),
    ],
)
def test_relaxation_by_rule_edit(old_rules, new_rules, expected):
    old, new = (make_policy(make_rules(*rules)) for rules in (old_rules, new_rules))
    relaxations = describe_relaxations(old, new)
    assert [expected in text for text in relaxations] == ([True] if expected else [])


@pytest.mark.parametrize(
    "options",
    [
        {"composition": builders.STOP},
        {"extensions": {"hookbench": {"ask_sensitive_files": False}}},
        {"extensions": {"hookbench": {"sandbox": {"enabled": False}}}},
        {"extensions": {"hookbench": {"sandbox": {"network": True}}}},
    ],
)
def test_relaxation_by_setting(options):
    assert len(describe_relaxations(make_policy(), make_policy(**options))) == 1
    assert not describe_relaxations(make_policy(**options), make_policy())
