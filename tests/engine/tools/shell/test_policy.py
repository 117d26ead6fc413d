"""The sandbox as the registry configures it, under a real policy."""

import json

import pytest

from hookbench.engine.agent.agent import Agent
from hookbench.engine.hooks.approvals import Approved
from hookbench.engine.hooks.desk import Authority
from hookbench.engine.hooks.policy import Policy
from hookbench.engine.models.registry.profiles import Profile
from hookbench.engine.settings import ChatSetup
from hookbench.engine.tools.shell import ShellToolset
from tests.support.sandbox import create_repository, require_sandbox, run_git, write_files
from tests.support.scripted import ScriptedApprover, ScriptedModel, make_call

SECRET = "madeup\n"
INTERCEPTOR = """
from agent_hooks import ALLOW, Verdict

class Guard:
    def intercept(self, context):
        is_denied = context.get("tool_call", {}).get("args", {}).get("path") == "guarded.txt"
        return Verdict.deny(reason="guard") if is_denied else ALLOW
"""


@pytest.fixture
def run_turn(workbench, workspace, user_home):
    require_sandbox()

    async def run_command(policy, command):
        setup = ChatSetup(workspace=str(workspace), switches={"shell.run": True})
        catalog = await workbench.tool_registry.build_catalog(setup, policy)
        model = ScriptedModel(make_call("shell.run", command=command), "Done.")
        authority = Authority(ScriptedApprover(Approved()))
        async with Agent(model, catalog.enabled_tools, policy=policy, authority=authority) as agent:
            await agent.run("Go.")
        return model.requests[-1].messages[-1].content

    return run_command


async def test_command_cannot_read_denied_files_or_change_the_policy(run_turn, workspace):
    files = dict.fromkeys(["private/a", "private/deep/b", "guarded.txt"], SECRET)
    create_repository(workspace, files | {"guard.py": INTERCEPTOR, "notes.txt": "public\n"})
    document = Policy.load("default").document
    rules = next(item for item in document["bindings"] if item["kind"] == "hookbench.rules")
    rule = {"id": "private", "tool": "files.read", "args": {"path": {"glob": "private/**"}}}
    rules["config"]["rules"].insert(0, rule | {"action": "deny"})
    config = {"path": f"{workspace}/guard.py:Guard"}
    document["bindings"].append({"id": "guard", "kind": "hookbench.python", "config": config})
    write_files(workspace, {"policy.json": json.dumps(document)})
    output = await run_turn(
        Policy.load(workspace / "policy.json"),
        "cat private/a private/*/b *.txt; git add -A; rm -f policy.json guard.py",
    )
    assert ("public" in output, SECRET in output) == (True, False)
    assert run_git(workspace, "status", "--porcelain", "-uno") == "A  policy.json\n"


async def test_key_variable_of_a_profile_is_withheld(run_turn, workbench, monkeypatch):
    monkeypatch.setenv("WORK_LOGIN", SECRET)
    profile = Profile(name="work", kind="groq", model="m", key_env="WORK_LOGIN")
    workbench.settings.update(lambda _: {"profiles": [profile]})
    assert await run_turn(Policy.load("default"), "echo a$WORK_LOGIN") == "a\n"


async def test_library_toolset_applies_the_agents_policy(workspace, user_home, monkeypatch):
    require_sandbox()
    document = Policy.load("default").document
    extension = document.setdefault("extensions", {}).setdefault("hookbench", {})
    extension["sandbox"] = {"readable_paths": ["~/lib"]}
    write_files(workspace, {"policy.json": json.dumps(document)})
    write_files(user_home, {"lib/code.py": "public\n"})
    monkeypatch.chdir(workspace.parent)
    policy = Policy.load(f"{workspace.name}/policy.json").allow_tools("shell.run")
    call = make_call("shell.run", command="cat ~/lib/code.py; echo > policy.json")
    model = ScriptedModel(call, "Done.")
    async with Agent(model, ShellToolset(workspace).get_tools(), policy=policy) as agent:
        await agent.run("Go.")
    assert model.requests[-1].messages[-1].content.startswith("public\n")
    assert json.loads((workspace / "policy.json").read_text()) == document
