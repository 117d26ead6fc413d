import asyncio
import os
import shlex
import sys
import sysconfig

import psutil
import pytest

from hookbench.engine.errors import ToolError
from hookbench.engine.tools.command_runner import Command, CommandResult, LocalCommandRunner
from hookbench.engine.tools.shell import MAX_OUTPUT_BYTES, ShellToolset
from tests.support.sandbox import Shell, require_sandbox


@pytest.fixture(params=["sandboxed", "unsandboxed"])
def run_shell(request, workspace, user_home, run_tool, monkeypatch):
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
    if is_sandboxed := request.param == "sandboxed":
        require_sandbox()
    tools = (
        ShellToolset(workspace) if is_sandboxed else ShellToolset(workspace, LocalCommandRunner())
    ).get_tools()
    return lambda command, **args: run_tool(tools, "shell.run", command=command, **args)


@pytest.fixture
def pipe(workspace):
    """A named pipe, which reaches EOF once every process that opened it has exited."""
    os.mkfifo(path := workspace / "pipe")
    return path


async def test_command_runs_in_working_directory_without_stdin(run_shell, workspace):
    assert await run_shell("pwd -P; cat; printf 'é\\377' >&2") == f"{workspace.resolve()}\né\ufffd"
    assert await run_shell("true") == "[No output.]"


async def test_failed_command_reports_output_and_exit_status(run_shell):
    with pytest.raises(ToolError, match=r"oops\s+\[Exit status 3\.\]"):
        await run_shell("echo oops; exit 3")


async def test_output_limit_terminates_command(run_shell):
    with pytest.raises(ToolError) as caught:
        await run_shell("yes")
    text, _, marker = str(caught.value).rpartition("\n")
    assert (len(text), marker) == (MAX_OUTPUT_BYTES, "[Killed: the output exceeded 1 MiB.]")


async def test_timeout_terminates_command(run_shell):
    with pytest.raises(ToolError, match=r"timed out after 0\.1 seconds"):
        await run_shell("sleep 600", seconds=0.1)


async def test_background_child_is_killed_when_command_exits(run_shell, pipe):
    read_task = asyncio.create_task(asyncio.to_thread(pipe.read_text))
    assert await run_shell("exec 3>pipe; (sleep 20; echo alive >&3) & echo done") == "done\n"
    assert await read_task == ""


NEW_SESSION_SCRIPT = (
    "import os, time; os.setsid(); print(flush=True); time.sleep(20); print('alive')"
)


@pytest.mark.parametrize(
    "child",
    [
        "(echo; sleep 20; echo alive)",
        "( (echo; sleep 20; echo alive) & )",
        shlex.join([sys.executable, "-c", NEW_SESSION_SCRIPT]),
    ],
    ids=["child", "orphan", "own session"],
)
async def test_cancellation_kills_child_processes(run_shell, pipe, child):
    command_task = asyncio.create_task(run_shell(f"{child} >pipe & sleep 600"))
    with await asyncio.to_thread(pipe.open) as output:
        await asyncio.to_thread(output.readline)
        command_task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await command_task
        assert await asyncio.to_thread(output.read) == ""


@pytest.mark.parametrize("run_shell", ["unsandboxed"], indirect=True)
async def test_cancellation_during_spawn_kills_child_processes(run_shell, pipe):
    before = set(psutil.Process().children())
    command_task = asyncio.create_task(run_shell("( (sleep 20; echo alive) >pipe & ); sleep 600"))
    # Step the loop until the watchdog and the shell exist.
    while len(set(psutil.Process().children()) - before) < 2:  # noqa: ASYNC110
        await asyncio.sleep(0)
    with pipe.open() as output:  # Blocks the loop until the orphan exists.
        command_task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await command_task
        assert await asyncio.to_thread(output.read) == ""


async def test_command_goes_through_given_runner(workspace, run_tool):
    commands = []

    class RecordingRunner:
        async def run_command(self, command):
            commands.append(command)
            return CommandResult("recorded", exit_code=0)

    tools = ShellToolset(workspace, RecordingRunner()).get_tools()
    assert await run_tool(tools, "shell.run", command="touch a", seconds=5) == "recorded"
    assert commands == [Command("touch a", workspace, 5, MAX_OUTPUT_BYTES)]
    assert not (workspace / "a").exists()


def test_root_is_workspace_and_never_home_directory(workspace):
    assert ShellToolset(workspace).get_tools()[0].root == workspace.resolve()
    assert ShellToolset().get_tools()[0].root is None


@pytest.mark.parametrize("exit_code", [0, 3])
async def test_result_metadata_has_exit_code(workspace, user_home, exit_code):
    result = await Shell(ShellToolset(workspace)).run_command(f"exit {exit_code}")
    assert (result.is_error, result.metadata) == (bool(exit_code), {"exit_code": exit_code})


WITHHELD_VARIABLES = {
    "MISTRAL_API_KEY": "madeup-mistral-key",
    "HOOKBENCH_API_KEY": "madeup-own-key",
    "GH_TOKEN": "madeup",
    "AWS_SECRET_ACCESS_KEY": "madeup",
    "PGPASSWORD": "madeup",
    "npm_config__authToken": "madeup",
    "DATABASE_URL": "postgres://ada:madeup@db/app",
    "COPY": "prefix madeup-mistral-key",
    "NOTE": "sk-ant-api03-madeupmadeupmadeup1234567890",
}
INHERITED_VARIABLES = {"TOKENIZERS_PARALLELISM": "1", "GIT_AUTHOR_NAME": "Ada", "KEYBOARD": "de"}


async def test_credentials_are_withheld(run_shell, monkeypatch):
    for name, value in (WITHHELD_VARIABLES | INHERITED_VARIABLES).items():
        monkeypatch.setenv(name, value)
    output = await run_shell("env; cat /proc/self/environ")
    assert "madeup" not in output
    assert all(f"{name}={value}\n" in output for name, value in INHERITED_VARIABLES.items())
