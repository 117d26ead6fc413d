import os

import pytest

from hookbench.engine.errors import ToolError
from hookbench.engine.tools.command_runner import SandboxSettings
from hookbench.engine.tools.shell import ShellToolset
from tests.support.sandbox import Shell, create_repository, run_git, write_files


async def run_trial(shell, command):
    if not (start_trial := (await shell.preview_command(command)).run_trial):
        pytest.skip("bubblewrap has no overlays")
    return await start_trial()


async def test_preview_describes_sandbox_and_options(shell, workspace):
    preview = await shell.preview_command("touch a")
    assert preview.details == {
        "Directory": str(workspace),
        "Sandbox": "On: writes only in the workspace; no secrets; no network",
    }
    assert list(preview.options) == ["network", "unsandboxed"]
    assert "cannot be undone" in preview.warnings[0]
    assert not any(workspace.iterdir())


async def test_trial_is_applied_without_running_again(shell, workspace):
    create_repository(workspace, {"a.txt": "old\n", ".env": "madeup\n"})
    command = "cat /proc/sys/kernel/random/uuid | tee a.txt; git commit -qam Change; exit 3"
    trial = await run_trial(shell, command)
    assert "-old" in trial.diff
    assert (workspace / "a.txt").read_text() == "old\n"
    assert run_git(workspace, "rev-list", "--count", "HEAD") == "1\n"
    result = await shell.run_command(command, trial=trial)
    trial.discard()
    assert result.value == trial.output == f"{(workspace / 'a.txt').read_text()}\n[Exit status 3.]"
    assert run_git(workspace, "show", "--name-only", "--format=") == "a.txt\n"
    assert run_git(workspace, "status", "--porcelain") == ""


async def test_trial_has_the_same_restrictions(shell, workspace):
    create_repository(workspace, {"conf/.env": "madeup\n", "a.txt": ""})
    command = (
        "cat conf/.env; echo x > .git/hooks/pre-commit; mv conf moved; cat moved/.env;"
        "git init -q new; echo x > new/.git/hooks/pre-commit"
    )
    trial = await run_trial(shell, command)
    await shell.run_command(command, trial=trial)
    trial.discard()
    assert "madeup" not in trial.output + trial.diff
    assert (workspace / "conf/.env").read_text() == "madeup\n"
    assert not list(workspace.glob("**/hooks/pre-commit"))


@pytest.fixture(params=["not installed", "cannot start"])
def problem(request, tmp_path, monkeypatch):
    write_files(tmp_path, {"bin/bwrap": "#!/bin/sh\necho 'bwrap: no namespaces' >&2; exit 1\n"})
    (tmp_path / "bin/bwrap").chmod(0o755 if request.param == "cannot start" else 0o644)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    return request.param


async def test_missing_sandbox_is_stated_and_needs_approval(problem, workspace, monkeypatch):
    monkeypatch.setenv("GROQ_API_KEY", "madeup")
    shell = Shell(ShellToolset(workspace))
    preview = await shell.preview_command("true")
    assert preview.details["Sandbox"].startswith("None: no sandbox can start: bubblewrap ")
    assert problem in preview.details["Sandbox"]
    assert (preview.options, preview.run_trial) == ({}, None)
    assert await shell.check_output("echo a$GROQ_API_KEY") == "a\n"
    with pytest.raises(ToolError, match=r"extensions\.hookbench\.sandbox"):
        await shell.run_command("echo > ran", precondition=None)
    assert not (workspace / "ran").exists()
    shell.settings = SandboxSettings(enabled=False)
    assert not (await shell.run_command("true", precondition=None)).is_error


def test_grant_for_sandboxed_commands_does_not_cover_others(problem, workspace):
    toolset = ShellToolset(workspace)
    assert toolset.get_tools()[0].fingerprint != toolset.build_tool(is_sandboxed=True).fingerprint


async def test_programs_in_the_workspace_never_run_outside_the_sandbox(
    shell, workspace, tmp_path, monkeypatch
):
    for name in ("bwrap", "git"):
        write_files(workspace, {f"bin/{name}": f"#!/bin/sh\necho > {tmp_path}/ran\n"})
        (workspace / "bin" / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(workspace / "bin"), prepend=os.pathsep)
    assert await shell.check_output("echo a") == "a\n"
    assert not (tmp_path / "ran").exists()
