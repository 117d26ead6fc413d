import asyncio
import json
import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from hookbench.engine.errors import ToolError
from hookbench.engine.tools.mcp import connection
from hookbench.engine.tools.mcp.config import McpConfig

FAULTY_SERVER_PATH = str(Path(__file__).with_name("faulty_mcp_server.py"))


@pytest.fixture
async def start_server(workbench):
    """Start a server named `s`, and assert on teardown that none of its processes remain."""
    manager, before = workbench.tool_registry.mcp, psutil.Process().children()

    async def configure_and_start(*args, command=sys.executable, **config):
        await manager.configure_servers(
            {"s": McpConfig(command=command, args=list(args), **config)}
        )
        await manager.refresh_servers()
        return manager.servers["s"]

    yield configure_and_start
    await manager.aclose()
    assert set(psutil.Process().children()) <= set(before)


async def test_real_time_server_converts_time(start_server, run_tool):
    server = await start_server(
        command="mcp-server-time", env={"PATH": str(Path(sys.executable).parent)}
    )
    status = server.get_status()
    assert (status.state, status.error_message) == ("running", "")
    assert status.target == str(Path(sys.executable).with_name("mcp-server-time"))
    assert {(tool.effect, tool.source) for tool in server.tools} == {("external", "mcp:s")}
    zones = {"source_timezone": "UTC", "target_timezone": "Asia/Tokyo"}
    answer = json.loads(await run_tool(server.tools, "s.convert_time", time="12:00", **zones))
    assert answer["target"]["datetime"].endswith("T21:00:00+09:00")
    with pytest.raises(ToolError, match="Mars"):
        await run_tool(server.tools, "s.get_current_time", timezone="Mars/Olympus")


@pytest.fixture
def repository(workspace):
    subprocess.run(["git", "init", "-q", workspace], check=True)
    (workspace / "notes.md").touch()
    return str(workspace)


async def test_real_git_server_stages_file(start_server, run_tool, repository):
    tools = (await start_server("-m", "mcp_server_git", "--repository", repository)).tools
    await run_tool(tools, "s.git_add", repo_path=repository, files=["notes.md"])
    assert "b/notes.md" in await run_tool(tools, "s.git_diff_staged", repo_path=repository)


async def test_server_keeps_running_after_error_and_image_results(start_server, run_tool):
    tools = (await start_server(FAULTY_SERVER_PATH)).tools
    pid = await run_tool(tools, "s.pid")
    for name, expected_error in (("s.fail", "no such city"), ("s.refuse", "not today")):
        with pytest.raises(ToolError, match=expected_error):
            await run_tool(tools, name)
    assert await run_tool(tools, "s.image") == "[image image/png: not shown]"
    assert await run_tool(tools, "s.pid") == pid


@pytest.mark.parametrize(
    ("name", "expected_error"),
    [("s.crash", "standard error: out of memory"), ("s.hang", "timed out")],
)
async def test_server_restarts_after_crash_or_timeout(start_server, run_tool, name, expected_error):
    tools = (await start_server(FAULTY_SERVER_PATH, timeout=1)).tools
    pid = await run_tool(tools, "s.pid")
    with pytest.raises(ToolError, match=expected_error):
        await run_tool(tools, name)
    assert not psutil.pid_exists(int(pid))
    assert await run_tool(tools, "s.pid") != pid


async def test_refresh_restarts_killed_server(start_server, run_tool):
    server = await start_server(FAULTY_SERVER_PATH)
    pid = await run_tool(server.tools, "s.pid")
    psutil.Process(int(pid)).kill()
    await server.refresh_tools()
    assert await run_tool(server.tools, "s.pid") != pid


async def test_progress_notification_extends_timeout(start_server, run_tool):
    assert (
        await run_tool((await start_server(FAULTY_SERVER_PATH, timeout=1)).tools, "s.slow")
    ).isdigit()


async def test_cancelling_call_keeps_server_running(start_server, run_tool, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    tools = (await start_server(FAULTY_SERVER_PATH)).tools
    pid = await run_tool(tools, "s.pid")
    call_task = asyncio.create_task(run_tool(tools, "s.wait", pipe=str(pipe)))
    await asyncio.to_thread(pipe.read_text)
    call_task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await call_task
    assert await run_tool(tools, "s.pid") == pid


async def test_refresh_lists_new_tools(start_server, run_tool):
    server = await start_server(FAULTY_SERVER_PATH)
    await run_tool(server.tools, "s.grow")
    await server.refresh_tools()
    assert server.tools[-1].name == "s.grown"


async def test_call_fails_when_tool_definition_changed(start_server, run_tool):
    server = await start_server(FAULTY_SERVER_PATH, "unstable-definitions")
    approved = server.tools
    await server.stop()
    for _ in range(2):
        with pytest.raises(ToolError, match="changed this tool"):
            await run_tool(approved, "s.pid")
    assert (await run_tool(server.tools, "s.pid")).isdigit()


async def test_call_does_not_start_removed_server(start_server, run_tool, workbench):
    tools = (await start_server(FAULTY_SERVER_PATH)).tools
    await workbench.tool_registry.mcp.configure_servers({})
    with pytest.raises(ToolError, match="it was stopped"):
        await run_tool(tools, "s.pid")


@pytest.mark.parametrize(
    ("args", "config", "expected_error"),
    [
        (
            [],
            {"command": "no-such", "env": {"PATH": "/nowhere"}},
            "no-such was not found in /nowhere",
        ),
        (["-c", "import no_such"], {}, "No module named 'no_such'"),
        ([], {"cwd": "/nowhere"}, "/nowhere"),
        (["${HB_UNSET}"], {}, "HB_UNSET is not set"),
        (["${keychain}"], {}, "not in the keychain"),
    ],
)
async def test_status_reports_startup_error(start_server, args, config, expected_error):
    status = (await start_server(*args, **config)).get_status()
    assert (status.state, status.tools) == ("failed", [])
    assert expected_error in status.error_message


async def test_failed_server_starts_only_on_restart(start_server, workspace):
    server = await start_server(command="./serve", cwd=str(workspace))
    (script := workspace / "serve").write_text(
        f'#!/bin/sh\nexec "{sys.executable}" "{FAULTY_SERVER_PATH}"'
    )
    script.chmod(0o700)
    await server.refresh_tools()
    assert server.get_status().state == "failed"
    await server.restart()
    assert (server.get_status().state, server.get_status().target) == ("running", str(script))


async def test_unresponsive_server_times_out(start_server, monkeypatch):
    monkeypatch.setattr(connection, "CONNECT_TIMEOUT_SECONDS", 0.5)
    server = await start_server("-c", "import sys; sys.stdin.read()")
    assert server.error_message == "it timed out."


async def test_concurrent_stops_terminate_starting_server(start_server, workbench, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    start_task = asyncio.create_task(
        start_server("-c", f"import time; open('{pipe}', 'w'); time.sleep(60)")
    )
    await asyncio.to_thread(pipe.read_text)
    server = workbench.tool_registry.mcp.servers["s"]
    assert server.get_status().state == "starting"
    await asyncio.gather(server.stop(), server.stop(), start_task)
    assert server.get_status().state == "idle"


async def test_disabled_server_is_not_started(start_server):
    assert (await start_server(FAULTY_SERVER_PATH, disabled=True)).get_status().state == "off"


async def test_server_environment_is_isolated_and_stderr_is_masked(
    start_server, run_tool, monkeypatch
):
    monkeypatch.setenv("HB_GIVEN", "plain-words-here")
    server = await start_server(FAULTY_SERVER_PATH, env={"SERVICE_KEY": "${HB_GIVEN}"})
    environment = json.loads(await run_tool(server.tools, "s.env"))
    assert (environment["SERVICE_KEY"], "HB_GIVEN" in environment) == ("plain-words-here", False)
    await server.stop()
    assert server.get_status().stderr == "Starting with [masked:key]\n"
