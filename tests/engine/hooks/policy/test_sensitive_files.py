import pytest

from hookbench.engine.hooks.approvals import Approved, Denied, Remember
from hookbench.engine.hooks.approvals.formatting import format_conditions
from hookbench.engine.hooks.approvals.grants import MemoryGrantStore
from hookbench.engine.hooks.policy import Policy
from hookbench.engine.hooks.policy.conditions import Condition
from tests.support.builders import make_policy, make_rule, make_rules, make_tool, run_turn
from tests.support.scripted import ScriptedApprover, make_call


@pytest.fixture
def request_access(workspace):
    grants = MemoryGrantStore()

    async def request_access(effect, path, policy=None, decision=None):
        """Return the approval request for the call, if there is one."""
        tool = make_tool(effect=effect, path={"format": "path"})
        approver = ScriptedApprover(decision or Denied())
        await run_turn(
            make_call(tool.name, path=path),
            tools=[tool],
            policy=policy,
            approver=approver,
            grants=grants,
            workspace=workspace,
        )
        return next(iter(approver.approvals), None)

    return request_access


@pytest.mark.parametrize("preset", ["default", "read-only", "trusted-workspace"])
async def test_secret_read_asks_under_preset(request_access, workspace, preset):
    (workspace / "notes.txt").symlink_to(".env")
    for path in (".env", "notes.txt", "deploy/../.ENV"):
        approval = await request_access("read", path, Policy.load(preset))
        assert [reason.reason for reason in approval.deny_reasons] == ["secret-file"]
    assert not await request_access("read", ".env.example", Policy.load(preset))


@pytest.mark.parametrize(
    ("effect", "path", "condition", "is_named"),
    [
        ("read", ".env", {"equals": ".env"}, True),
        ("read", "app/.env", {"glob": "*.env"}, True),
        ("read", ".aws/credentials", {"under": ".aws"}, True),
        ("read", ".env", {"glob": "*"}, False),
        ("read", "app/.env", {"under": "app"}, False),
        ("read", "credentials.json", {"glob": "*.json"}, False),
        ("write", ".github/ci.yml", {"under": ".github"}, True),
        ("write", ".gitignore", {"equals": ".gitignore"}, True),
        ("write", ".github/.envrc", {"under": ".github"}, False),
        ("write", ".travis.yml", {"glob": "*.yml"}, False),
        ("write", "docs/.envrc", {"under": "docs"}, False),
        ("write", ".envrc", {"under": "."}, False),
    ],
)
async def test_only_rule_or_grant_that_names_path_allows_it(
    request_access, effect, path, condition, is_named
):
    allowing = make_rules(make_rule("allow", args={"path": condition}))
    assert bool(await request_access(effect, path, make_policy(make_rules(), allowing))) != is_named
    remember = Approved(remember=Remember(conditions={"path": Condition(**condition)}))
    await request_access(effect, path, decision=remember)
    assert bool(await request_access(effect, path)) != is_named


@pytest.mark.parametrize("first_path", ["README.md", ".gitignore"])
async def test_grant_for_any_arguments_covers_no_hidden_file(request_access, first_path):
    await request_access("write", first_path, decision=Approved(remember=Remember()))
    assert not await request_access("write", "other.md")
    approval = await request_access("write", ".github/ci.yml")
    assert "Hidden files" in str(approval.deny_reasons[0])
    assert list(map(format_conditions, approval.suggested_conditions)) == [
        "when path is .github/ci.yml",
        "when path is under .github",
    ]


async def test_rewrite_to_hidden_path_asks_about_rewritten_call(request_access):
    policy = make_policy(make_rules(make_rule("rewrite", set={"path": ".envrc"})))
    assert (await request_access("write", "a", policy)).target == {"path": ".envrc"}


async def test_setting_turns_approval_off(request_access):
    policy = make_policy(extensions={"hookbench": {"ask_sensitive_files": False}})
    assert not await request_access("read", ".env", policy)
    assert not await request_access("write", ".envrc", policy)
