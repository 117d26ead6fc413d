"""What mounts alone cannot enforce: hard links, replaced files, and audits after a crash."""

import asyncio
import os
import shutil
import sys
from dataclasses import replace

import psutil
import pytest

from hookbench.engine.home import Home
from tests.support.sandbox import write_files

SECRET = "madeup-secret-value\n"
APP_SCRIPT = """
import asyncio, sys
from pathlib import Path
from hookbench.engine.tools.shell import ShellToolset
from tests.support.sandbox import Shell

toolset = ShellToolset(Path(sys.argv[1]), read_only_paths=["policy.json"])
asyncio.run(Shell(toolset).run_command(sys.argv[2]))
"""


@pytest.mark.parametrize(
    "command",
    [
        "echo x >> linked",
        "echo x > linked",
        "truncate -s 0 linked",
        "chmod 600 linked",
        "ln linked other && rm linked && echo x > other",
        "ln -s linked alias && echo x > alias",
    ],
)
async def test_file_linked_to_the_outside_cannot_change(shell, workspace, tmp_path, command):
    write_files(tmp_path, {"store/file": "original"})
    (stored := tmp_path / "store/file").chmod(0o644)
    (workspace / "linked").hardlink_to(stored)
    assert "hard-linked to one outside" in await shell.check_failure(command)
    assert (stored.read_text(), stored.stat().st_mode & 0o777) == ("original", 0o644)


async def test_file_linked_to_the_outside_can_be_replaced(shell, workspace, tmp_path):
    write_files(tmp_path, {"store/file": "original"})
    (workspace / "a").hardlink_to(tmp_path / "store/file")
    await shell.check_output("chmod u+r a && cp -p a a.tmp && mv a.tmp a && echo x > a")
    assert (tmp_path / "store/file").read_text() == "original"


async def test_links_inside_the_workspace_are_writable(shell, workspace):
    write_files(workspace, {"target/deps/a": ""})
    (workspace / "a").hardlink_to(workspace / "target/deps/a")
    command = "echo 1 > a && touch b && ln b c && echo 2 > c && cat target/deps/a b"
    assert await shell.check_output(command) == "1\n2\n"


@pytest.mark.parametrize(
    ("name", "command"),
    [
        (".env", "until grep madeup .env; do :; done; cp .env copy; sleep 600"),
        (".env", "until grep madeup .env; do :; done"),
        ("policy.json", "until echo x > policy.json; do :; done 2> /dev/null"),
    ],
)
async def test_command_ends_when_a_mounted_file_is_replaced(shell, workspace, name, command):
    write_files(workspace, {name: ""})
    os.mkfifo(pipe := workspace / "pipe")
    shell.toolset = replace(shell.toolset, read_only_paths=["policy.json"])
    task = asyncio.create_task(shell.check_failure(f"echo > pipe; {command}"))
    await asyncio.to_thread(pipe.read_text)
    write_files(workspace, {"saved": SECRET})
    (workspace / "saved").replace(workspace / name)
    output = await task
    assert f"protected file while it ran: {name}." in output
    assert ("madeup" in output, "timed out" in output) == (False, False)
    assert (workspace / name).read_text() == SECRET
    assert not (workspace / "copy").exists()


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
@pytest.mark.parametrize("is_watchdog_killed", [False, True])
async def test_audit_runs_after_the_app_is_killed(shell, workspace, tmp_path, is_watchdog_killed):
    os.mkfifo(pipe := workspace / "pipe")
    command = "git init -q new; touch new/.git/hooks/pre-commit policy.json; echo > pipe; sleep 600"
    variables = os.environ | {"TMPDIR": str(tmp_path), "PYTHONPATH": os.pathsep.join(sys.path)}
    app = await asyncio.create_subprocess_exec(
        sys.executable, "-c", APP_SCRIPT, workspace, command, env=variables
    )
    await asyncio.to_thread(pipe.read_text)
    audit_directory = Home.default().root / "audits"
    children = psutil.Process(app.pid).children()
    [watchdog] = [child for child in children if str(audit_directory) in child.cmdline()]
    await shell.check_output("test -e policy.json && test -e new/.git/hooks/pre-commit")
    if is_watchdog_killed:
        watchdog.kill()
    app.kill()
    await app.wait()
    if is_watchdog_killed:
        assert "policy.json.1.blocked" in await shell.check_output("true")
    async with asyncio.timeout(60):
        while any(audit_directory.iterdir()):  # noqa: ASYNC110
            await asyncio.sleep(0.01)
    assert (workspace / "new/.git/hooks.1.blocked/pre-commit").exists()
    assert not (workspace / "policy.json").exists()


async def test_first_command_removes_stale_previews(shell):
    write_files(Home.default().root, {"previews/preview-stale/upper/file": ""})
    await shell.check_output("true")
    assert not any((Home.default().root / "previews").iterdir())
