import json
import subprocess
import sys
from pathlib import Path

import pytest

from hookbench.bootstrap import open_workbench
from hookbench.engine.agent.agent import Agent
from hookbench.engine.errors import ToolError, UsageError
from hookbench.engine.home import RESOURCES
from hookbench.engine.hooks.approvals import Approved, Denied
from hookbench.engine.hooks.desk import Authority
from hookbench.engine.hooks.policy import Policy
from hookbench.engine.prompts import loader
from hookbench.engine.prompts.function import PreviewContext
from hookbench.engine.settings import ChatSetup
from hookbench.engine.tools.base import find_tool
from hookbench.engine.tools.environment import CallEnvironment
from hookbench.engine.tools.mcp.config import McpConfig
from tests.support.scripted import EventRecorder, ScriptedApprover, ScriptedModel, make_call

TOOL_SOURCE = "from hookbench.engine.tools.python import tool\n@tool\ndef read() -> int: return 7\n"
FAULTY_SERVER_CONFIG = McpConfig(
    command=sys.executable, args=[str(Path(__file__).parent / "tools/mcp/faulty_mcp_server.py")]
)


async def build_catalog(workbench, policy=None, **setup):
    return await workbench.tool_registry.build_catalog(
        ChatSetup(**setup), policy or workbench.policy.load_policy()
    )


def get_names(tools):
    return {tool.name for tool in tools}


def write_file(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


async def run_turn(tools, calls, *answers):
    """Return the tools that needed approval, and the results that the model received."""
    model, approver, sink = (
        ScriptedModel(calls, "Done."),
        ScriptedApprover(*answers),
        EventRecorder(),
    )
    async with Agent(model, tools, authority=Authority(approver), sink=sink) as agent:
        await agent.run("Go.")
    results = [m.content for m in model.requests[-1].messages if m.role == "tool"]
    return [approval.subject for approval in approver.approvals], results


async def test_default_catalog_disables_files_shell_and_prompts(workbench, workspace):
    catalog = await build_catalog(workbench)
    assert {tool.plugin for tool in catalog.enabled_tools} == {"time", "math", "text", "web"}
    assert "shell.run" in get_names(catalog.tools) - get_names(catalog.template_tools)
    switches = {"shell.run": True, "WritingPlugin.Summarize": True, "math.add": False}
    catalog = await build_catalog(workbench, workspace=str(workspace), switches=switches)
    assert {"shell.run", "WritingPlugin.Summarize", "files.write"} <= get_names(
        catalog.enabled_tools
    )
    assert "math.add" in get_names(catalog.template_tools) - get_names(catalog.enabled_tools)


async def test_missing_workspace_raises_usage_error(workbench, tmp_path):
    with pytest.raises(UsageError, match="missing is not a directory"):
        await build_catalog(workbench, workspace=str(tmp_path / "missing"))


async def test_evaluate_only_policy_enables_read_only_tools_until_unlocked(workbench, workspace):
    policy = Policy.load(RESOURCES / "policies/evaluate-only.json")
    setup = {"workspace": str(workspace), "switches": {"shell.run": True}}
    catalog = await build_catalog(workbench, policy, **setup)
    assert {tool.effect for tool in (*catalog.enabled_tools, *catalog.template_tools)} == {
        "pure",
        "read",
    }
    assert "shell.run" in get_names(
        (await build_catalog(workbench, policy, unlocked=True, **setup)).enabled_tools
    )


async def test_default_policy_masks_reads_and_asks_for_other_effects(
    workbench, workspace, tmp_path
):
    write_file(workspace / "notes", "DB_PASSWORD=" + "tulip")
    workbench.tool_registry.trust_file(write_file(tmp_path / "mine.py", TOOL_SOURCE))
    await workbench.add_mcp_servers({"faulty": FAULTY_SERVER_CONFIG})
    catalog = await build_catalog(workbench, workspace=str(workspace), switches={"shell.run": True})
    gated_calls = [
        make_call("files.write", path="a", content="x"),
        make_call("shell.run", command="echo hi"),
        make_call("mine.read"),
        make_call("faulty.fail"),
    ]
    allowed_calls = [make_call("files.read", path="notes"), make_call("files.search", text="db_")]
    approval_subjects, results = await run_turn(
        catalog.enabled_tools, allowed_calls + gated_calls, Denied(), *[Approved()] * 3
    )
    assert approval_subjects == [tool_call.name for tool_call in gated_calls]
    assert results[:2] == ["DB_PASSWORD=[masked:secret]", "notes:1: DB_PASSWORD=[masked:secret]"]
    assert results[3:] == ["hi\n", "7", "no such city"]
    assert not (workspace / "a").exists()


async def test_large_result_is_truncated_only_for_model(workbench, workspace):
    write_file(workspace / "big", text := "A line of the file.\n" * 50_000)
    tools = (await build_catalog(workbench, workspace=str(workspace))).enabled_tools
    model = ScriptedModel(make_call("files.read", path="big"), "Done.")
    async with Agent(model, tools) as agent:
        result = await agent.run("Go.")
    assert result.calls[0].value == text
    model_content = model.requests[-1].messages[-1].content
    assert len(model_content) < len(text) / 4
    assert "characters are left out here: " in model_content


@pytest.mark.parametrize("preset", ["default", "evaluate-only", "trusted-workspace"])
async def test_data_policy_and_trusted_code_are_protected_under_any_policy(home, tmp_path, preset):
    policy = write_file(
        tmp_path / "policy.json", (RESOURCES / f"policies/{preset}.json").read_text()
    )
    server = {"command": "python", "args": ["server.py"], "cwd": str(tmp_path), "disabled": True}
    mcp = write_file(tmp_path / "mcp.json", json.dumps({"s": server}))
    write_file(tmp_path / "server.py", "")
    home.create()
    home.settings.symlink_to(write_file(tmp_path / "dotfiles/settings.json", "{}"))
    async with open_workbench(home, policy=policy, mcp=mcp) as workbench:
        workbench.tool_registry.trust_file(write_file(tmp_path / "mine.py", TOOL_SOURCE))
        tools = (
            await build_catalog(workbench, workspace=str(tmp_path), unlocked=True)
        ).enabled_tools
        save, read = (find_tool(tools, name).run for name in ("files.write", "files.read"))
        context = PreviewContext(tools)
        for path in ("policy.json", "mine.py", "mcp.json", "server.py"):
            with pytest.raises(ToolError, match="policy or trusted code"):
                await save({"path": path, "content": ""}, context)
        for path in ("home/journal.sqlite3", "home/policy.json", "dotfiles/settings.json"):
            with pytest.raises(ToolError, match="own data"):
                await read({"path": path}, context)
        assert await save({"path": "notes.md", "content": ""}, context) == "Wrote notes.md."


async def test_bundled_policies_are_read_only(workbench):
    tools = (await build_catalog(workbench, workspace=str(RESOURCES))).enabled_tools
    with pytest.raises(ToolError, match="policy or trusted code"):
        await find_tool(tools, "files.write").preview(
            {"path": "policies/strict.json", "content": ""}, CallEnvironment()
        )


async def test_python_tools_load_only_from_trusted_unchanged_file(home, tmp_path):
    async with open_workbench(home) as workbench:
        workbench.tool_registry.trust_file(file := write_file(tmp_path / "mine.py", TOOL_SOURCE))
    async with open_workbench(home) as workbench:
        assert "mine.read" in get_names((await build_catalog(workbench)).enabled_tools)
        file.write_text(TOOL_SOURCE + "#")
        catalog = await build_catalog(workbench)
        assert "mine.read" not in get_names(catalog.tools)
        assert "has changed since you trusted it" in catalog.warnings[0]
        workbench.tool_registry.distrust_file(file)
        assert (await build_catalog(workbench)).warnings == []
        with pytest.raises(UsageError, match="is not trusted"):
            workbench.tool_registry.distrust_file(file)


async def test_failing_trusted_file_is_executed_once(home, tmp_path):
    runs = write_file(tmp_path / "runs", "")
    source = (
        f"{TOOL_SOURCE}with open({str(runs)!r}, 'a') as f:\n f.write('x'); assert f.tell() == 1"
    )
    async with open_workbench(home) as workbench:
        workbench.tool_registry.trust_file(write_file(tmp_path / "mine.py", source))
    async with open_workbench(home) as workbench:
        for _ in range(3):
            assert "mine.py:5: AssertionError" in (await build_catalog(workbench)).warnings[0]
    assert runs.read_text() == "xx"


async def test_tool_never_shadows_builtin_name(home, tmp_path):
    write_file(tmp_path / "text/trim/skprompt.txt", "Trim {{$input}}")
    async with open_workbench(home, plugins=[tmp_path / "text"]) as workbench:
        workbench.tool_registry.trust_file(write_file(tmp_path / "files.py", TOOL_SOURCE))
        sources = {
            tool.name: tool.source for tool in (await build_catalog(workbench)).enabled_tools
        }
    expected = {"text.trim": "builtin", "text_prompt.trim": "prompt", "files_python.read": "python"}
    assert expected.items() <= sources.items()


async def test_failing_mcp_server_adds_warning_and_keeps_other_servers(workbench):
    await workbench.add_mcp_servers(
        {"my server": FAULTY_SERVER_CONFIG, "bad": McpConfig(command="no-such-command")}
    )
    idle_catalog = await workbench.tool_registry.build_catalog(
        ChatSetup(), workbench.policy.load_policy(), start_servers=False
    )
    assert (
        idle_catalog.warnings,
        workbench.tool_registry.mcp.servers["my server"].get_status().state,
    ) == ([], "idle")
    catalog = await build_catalog(workbench, switches={"my_server.crash": False})
    assert "my_server.pid" in get_names(catalog.enabled_tools)
    assert "my_server.crash" in get_names(catalog.tools) - get_names(catalog.template_tools)
    assert catalog.warnings[0].startswith("The MCP server bad is not running: the command no-such")


async def test_tools_and_libraries_are_cached_until_modified(workbench, workspace, monkeypatch):
    loaded, load = [], loader.load_library
    monkeypatch.setattr(loader, "load_library", lambda path: loaded.append(path) or load(path))
    prompt = write_file(workbench.home.prompts / "Mine/Greet/skprompt.txt", "{{$a}}")
    first, second = [await build_catalog(workbench, workspace=str(workspace)) for _ in range(2)]
    assert all(a is b for a, b in zip(first.enabled_tools, second.enabled_tools, strict=True))
    assert loaded == []
    assert get_names(first.tools) == get_names(second.tools)
    assert len(loaded) == 2
    prompt.write_text("{{$name}}")
    assert list(find_tool((await build_catalog(workbench)).tools, "Mine.Greet").parameters) == [
        "name"
    ]
    assert loaded[2:] == [workbench.home.prompts]


def test_bootstrap_imports_no_heavy_library():
    script = "import sys, hookbench.bootstrap; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"mcp", "httpx2", "keyring", "jsonschema", "json5", "numpy"} & set(imported)
