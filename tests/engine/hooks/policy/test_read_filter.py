import asyncio
from dataclasses import replace

import pytest
from agent_hooks import ALLOW, Verdict
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from hookbench.engine.hooks.approvals import Approved
from hookbench.engine.hooks.policy import Policy
from hookbench.engine.hooks.policy import read_filter as read_filter_module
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

FILE_NAMES = ("a.md", ".env", "docs/b.md", "docs/key.pem", "Private/c.csv", "Private/x/d.md")
LINK_TARGETS = {"link.md": "Private/c.csv", "docs/link.csv": "../a.md", "alias": "Private"}
ALL_NAMES = (*FILE_NAMES, "link.md", "docs/link.csv", "alias/c.csv")
CONDITIONS = [
    *({"under": name} for name in (".", "docs", "private", "Private/x", "alias")),
    *({"glob": glob} for glob in ("*", "*.md", "*.env", "*/c.csv", "docs/*", "Private/?")),
    *({"equals": name} for name in ("a.md", "docs/key.pem")),
    {"pattern": "^docs/.*m$"},
]
RULES = st.fixed_dictionaries(
    {"action": st.sampled_from(["allow", "ask", "deny", "warn"])},
    optional={
        "at": st.sampled_from(["pre_tool_call", "post_tool_call"]),
        "tool": st.sampled_from(["files.read", "FILES.*", "files.write"]),
        "labels": st.just("untrusted:*"),
        "text": st.sampled_from(["csv", "^docs"]),
    },
).flatmap(
    lambda rule: st.lists(st.sampled_from(CONDITIONS), min_size=1, max_size=2).map(
        lambda conditions: rule | {"args": {"path": conditions}}
    )
)


@pytest.fixture(autouse=True)
def files(workspace):
    for name in FILE_NAMES:
        (workspace / name).parent.mkdir(parents=True, exist_ok=True)
        (workspace / name).write_text(f"content of {name}")
    for name, target in LINK_TARGETS.items():
        (workspace / name).symlink_to(target)


async def get_environment(policy, workspace, effect="read", earlier_labels=()):
    """Return the environment of a call to a tool other than `files.read`."""
    environments = []

    async def record_environment(args, context):
        environments.append(context.environment)

    tool = replace(make_tool(effect=effect), run=record_environment, root=workspace)
    history = (await run_turn()).result.messages
    history[-1] = replace(history[-1], labels=tuple(earlier_labels))
    approver = ScriptedApprover(Approved(), Approved())
    await run_turn(
        make_call(tool.name), tools=[tool], policy=policy, approver=approver, history=history
    )
    return environments[0]


async def list_readable_names(policy, workspace, **options):
    read_filter = (await get_environment(policy, workspace, **options)).read_filter

    def is_readable(name):
        return read_filter.is_content_readable(workspace / name, (workspace / name).read_text())

    return await asyncio.to_thread(lambda: list(filter(is_readable, ALL_NAMES)))


@settings(max_examples=60, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.lists(st.lists(RULES, max_size=3), min_size=1, max_size=2))
def test_filter_agrees_with_verdict_on_read(workspace, rule_lists):
    async def compare_verdicts():
        bindings = (
            make_rules(*(rule | {"id": f"r{index}"} for index, rule in enumerate(rules)))
            for rules in rule_lists
        )
        policy = make_policy(*bindings)
        calls = [make_call("files.read", path=name) for name in ALL_NAMES]
        turn = await run_turn(calls, tools=Workspace(workspace).get_tools(), policy=policy)
        statuses = zip(ALL_NAMES, turn.statuses, strict=True)
        allowed = [name for name, status in statuses if status != "blocked"]
        readable = await list_readable_names(policy, workspace)
        # A link is also withheld if a `text` pattern matches the name of its target.
        assert set(readable) <= set(allowed)
        assert set(readable) >= set(allowed).intersection(FILE_NAMES)
        read_filter = (await get_environment(policy, workspace)).read_filter
        for directory in ("docs", "Private", "Private/x"):
            if read_filter.is_directory_withheld(workspace / directory):
                names = set(allowed).intersection(FILE_NAMES)
                assert not any(name.startswith(f"{directory}/") for name in names)

    asyncio.run(compare_verdicts())


@pytest.mark.parametrize("condition", [{"under": "private"}, {"glob": "private/*"}])
async def test_denied_directory_is_withheld_at_once(workspace, condition):
    policy = make_policy(make_rules(make_rule("deny", args={"path": condition})))
    read_filter = (await get_environment(policy, workspace)).read_filter
    assert read_filter.is_directory_withheld(workspace / "Private")
    assert not read_filter.is_directory_withheld(workspace / "docs")


async def test_labels_of_turn_select_rules(workspace):
    rule = make_rule("deny", tool="files.read", labels="untrusted:*")
    policy = make_policy(make_rules(rule))
    assert "a.md" in await list_readable_names(policy, workspace)
    assert not await list_readable_names(policy, workspace, earlier_labels=["untrusted:web"])


async def test_approval_of_call_satisfies_only_ask_without_path(workspace):
    strict = Policy.load("strict")
    assert await list_readable_names(strict, workspace, effect="command") == [
        name for name in ALL_NAMES if name not in (".env", "docs/key.pem")
    ]
    assert not await list_readable_names(strict.allow_tools("demo.act"), workspace)


async def test_redirected_or_rewritten_file_is_withheld(workspace):
    redirect = make_rule("rewrite", args={"path": {"equals": "a.md"}}, set={"path": "docs/b.md"})
    rewrite = {
        "id": "r",
        "at": "post_tool_call",
        "tool": "files.read",
        "text": "x/d",
        "replace": "",
    }
    policy = make_policy(make_rules(redirect, make_rule("rewrite", **rewrite)))
    readable = await list_readable_names(policy, workspace)
    assert readable == ["docs/b.md", "Private/c.csv", "link.md", "alias/c.csv"]


async def test_python_interceptor_withholds_by_path_and_content(workspace, monkeypatch):
    def intercept(context):
        is_denied = context["tool_call"]["args"].get("path", "").endswith(".csv")
        if is_denied or context["target"] == "content of a.md":
            return Verdict.deny(reason="private")
        return ALLOW

    policy = make_policy().with_interceptor("code", intercept, ["pre_tool_call", "post_tool_call"])
    assert await list_readable_names(policy, workspace) == ["docs/b.md", "Private/x/d.md"]
    read_filter = (await get_environment(policy, workspace)).read_filter
    assert workspace / "Private/c.csv" in await asyncio.to_thread(
        read_filter.find_intercepted_files, workspace
    )
    assert "Python interceptors" in read_filter.warning
    monkeypatch.setattr(read_filter_module, "MAX_INTERCEPTED_FILES", 0)
    assert not await asyncio.to_thread(read_filter.find_intercepted_files, workspace)


async def test_evaluate_only_withholds_and_masks_nothing(workspace):
    policy = make_policy(
        make_rules(make_rule("deny")), make_binding("redact"), mode="evaluate_only"
    )
    assert await list_readable_names(policy, workspace) == list(ALL_NAMES)
    assert (await get_environment(policy, workspace)).result_masker is None


async def test_result_masker_follows_redaction_bindings(workspace):
    masker = (await get_environment(Policy.load("strict"), workspace)).result_masker
    assert masker.mask_text(f"{KEY} ann@corp.org") == "[masked:api-key] [masked:email]"
    policy = make_policy(make_rules(), make_binding("redact", ["input"]))
    assert (await get_environment(policy, workspace)).result_masker is None
