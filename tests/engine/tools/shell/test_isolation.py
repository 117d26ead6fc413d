"""What a sandboxed command cannot reach. Each listener and file is the test's own."""

import asyncio
import os
import shlex
import signal
import socket
import sys
import uuid
from contextlib import chdir
from dataclasses import replace

import pytest

from hookbench.engine.errors import ToolError
from hookbench.engine.home import Home
from hookbench.engine.tools.command_runner import SandboxSettings
from hookbench.engine.tools.shell import ShellToolset
from hookbench.engine.tools.workspace.sandbox import landlock, scanner
from tests.support.sandbox import GlobReadFilter, Shell, write_files

SECRET = "madeup-secret-value"


def format_connect_command(family, address):
    script = f"import socket; socket.socket(socket.{family}).connect({address!r})"
    return shlex.join(["python3", "-c", script])


async def test_writes_reach_only_the_workspace(shell, workspace, user_home, tmp_path):
    await shell.check_output(f"echo a > inside; echo b > {tmp_path}/outside; echo c > /var/tmp/c")
    assert (workspace / "inside").exists()
    assert not (tmp_path / "outside").exists()
    assert "[Sandbox: only the workspace" in await shell.check_failure("touch ~/file")
    assert not (user_home / "file").exists()
    await shell.check_failure(f"cat {tmp_path}/outside")


async def test_home_shows_toolchains_without_secrets(shell, user_home):
    names = [".ssh/id_rsa", ".bashrc", "other/.env", ".cargo/credentials.toml", ".pyenv/.env"]
    write_files(user_home, dict.fromkeys(names, SECRET) | {".local/bin/tool": "public"})
    write_files(
        user_home, {".cargo/config.toml": f'[registry]\ntoken = "{SECRET}"\nx = "public"\n'}
    )
    output = await shell.check_output("grep -r . ~")
    assert (output.count("public"), SECRET in output) == (2, False)


@pytest.mark.parametrize("is_workspace", [False, True])
async def test_command_in_home_directory(shell, user_home, is_workspace):
    write_files(user_home, {".bashrc": SECRET, "a/.env": SECRET, ".config/x/y": SECRET})
    write_files(user_home, {"a/notes": "public", ".local/bin/tool": "public"})
    before = set(user_home.rglob("*"))
    shell = Shell(ShellToolset(user_home if is_workspace else None))
    output = await shell.check_output("grep -r . .; git config user.name")
    assert (output.count("public"), SECRET in output) == (2, False)
    assert output.endswith("Ada\n")
    await shell.check_failure("echo x >> .bashrc")
    assert set(user_home.rglob("*")) == before
    assert (await shell.run_command("touch new")).is_error != is_workspace


async def test_secret_and_denied_files_are_blank_under_every_name(shell, workspace):
    names = [".env", "deep/er/id_rsa", "private/a.txt", "target.txt"]
    write_files(workspace, dict.fromkeys(names, SECRET) | {"notes.txt": "public"})
    (workspace / "link.txt").hardlink_to(workspace / ".env")
    (workspace / "server.key").symlink_to("target.txt")
    shell.read_filter = GlobReadFilter("private/**")
    assert await shell.check_output("grep -R . .") == "./notes.txt:public\n"
    assert "appear blank" in await shell.check_output("cat .env")
    for command in ("echo x > .env", "rm .env", "mv private public", "ln private/a.txt b"):
        await shell.check_failure(command)
    assert {(workspace / name).read_text() for name in names} == {SECRET}


async def test_directory_of_hidden_file_accepts_renames(shell, workspace):
    write_files(workspace, {"config/.env": SECRET, "a.txt": ""})
    script = "import os; os.rename('a.txt', 'config/a.txt')"
    await shell.check_output(shlex.join(["python3", "-c", script]))


async def test_removing_search_permission_does_not_reveal_a_secret(shell, workspace):
    write_files(workspace, {"config/.env": SECRET})
    await shell.check_output("chmod 600 config")
    result = await shell.run_command("chmod 700 config; cat config/.env")
    (workspace / "config").chmod(0o700)
    assert SECRET not in result.value


async def test_cached_scan_sees_new_secret(shell, workspace, monkeypatch):
    monkeypatch.setattr(scanner, "_TIMESTAMP_RESOLUTION_NS", 0)
    write_files(workspace, {"a/b/notes": ""})
    await shell.check_output("true")
    write_files(workspace, {"a/b/.env": SECRET})
    assert SECRET not in await shell.check_output("cat a/b/.env")


async def test_large_denied_directory_takes_one_mount(shell, workspace):
    write_files(workspace, {f"data/{index % 7}/{index}.csv": SECRET for index in range(1500)})
    shell.read_filter = GlobReadFilter("data/**")
    assert await shell.check_output("find data -type f") == "[No output.]"
    write_files(workspace, {f"data/{index}/README": "" for index in range(7)})
    shell.read_filter = GlobReadFilter("*.csv")
    with pytest.raises(ToolError, match="its limit is 1,000"):
        await shell.run_command("true")


async def test_data_directory_inside_workspace_is_hidden(shell, workspace):
    write_files(workspace, {"state/data/settings.json": SECRET})
    shell.toolset = replace(shell.toolset, home=Home(workspace / "state/data"))
    assert await shell.check_output("ls -A state/data") == "[No output.]"
    await shell.check_failure("touch state/data/policy.json")
    await shell.check_failure("mv state moved")


async def test_loaded_files_cannot_be_changed_replaced_or_created(shell, workspace):
    write_files(workspace, {"conf/policy.json": "original"})
    (workspace / "link.json").symlink_to("conf/policy.json")
    shell.toolset = replace(shell.toolset, read_only_paths=["link.json", "tools/missing.py"])
    for command in ("echo x > conf/policy.json", "mv conf old", "rm conf/policy.json"):
        await shell.check_failure(command)
    output = await shell.check_output(
        "rm link.json; echo x > link.json; mkdir tools; echo x > tools/missing.py"
    )
    assert "link.json.1.blocked, tools/missing.py.1.blocked" in output
    assert (workspace / "link.json").read_text() == "original"
    assert not (workspace / "tools/missing.py").exists()


async def test_user_namespaces_are_denied(shell):
    assert "not permitted" in await shell.check_failure("unshare --user true")


async def test_readable_paths_are_read_only_and_have_no_secrets(shell, user_home):
    write_files(user_home, {"lib/code.py": "public", "lib/deep/.env": SECRET})
    shell.settings = SandboxSettings(readable_paths=["~/lib"])
    assert await shell.check_output("grep -rh . ~/lib") == "public\n"
    await shell.check_failure("touch ~/lib/new")


async def test_network_needs_approval(shell):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = format_connect_command("AF_INET", listener.getsockname())
        assert "can approve network access" in await shell.check_failure(command)
        await shell.check_output(command, "network")
        await shell.check_failure(command)
        shell.settings = SandboxSettings(network=True)
        await shell.check_output(command)


@pytest.mark.parametrize("mode", ["no network", "network", "network without Landlock"])
@pytest.mark.parametrize("location", ["abstract", "workspace", "outside", "toolchain"])
async def test_outside_sockets_are_unreachable(shell, workspace, monkeypatch, mode, location):
    if mode == "network without Landlock":
        monkeypatch.setattr(landlock, "build_launcher_arguments", list)
    directory = {
        "outside": workspace.parent,
        "toolchain": workspace.parent / "user/.local/bin",
    }.get(location, workspace)
    directory.mkdir(parents=True, exist_ok=True)
    address = f"\0{uuid.uuid4()}" if location == "abstract" else "s"
    with socket.socket(socket.AF_UNIX) as listener:
        with chdir(directory):  # An absolute address could exceed 108 bytes.
            listener.bind(address)
        listener.listen()
        command = f"cd {directory}; {format_connect_command('AF_UNIX', address)}"
        await shell.check_output(command, "unsandboxed")
        options = [] if mode == "no network" else ["network"]
        assert "Error: [Errno" in await shell.check_failure(command, *options)


APP_SCRIPT = """
import asyncio, pathlib, sys
from hookbench.engine.tools.shell import ShellToolset
from tests.support.sandbox import Shell
shell = Shell(ShellToolset(pathlib.Path(sys.argv[1])))
asyncio.run(shell.run_command("(echo; sleep 20; echo alive) > pipe & wait", *sys.argv[2:]))
"""


@pytest.mark.parametrize(
    ("signal_number", "options"),
    [(signal.SIGHUP, []), (signal.SIGKILL, ["network"]), (signal.SIGKILL, ["unsandboxed"])],
)
async def test_command_ends_with_the_app(shell, workspace, tmp_path, signal_number, options):
    os.mkfifo(pipe := workspace / "pipe")
    variables = os.environ | {"TMPDIR": str(tmp_path), "PYTHONPATH": os.pathsep.join(sys.path)}
    app = await asyncio.create_subprocess_exec(
        sys.executable, "-c", APP_SCRIPT, workspace, *options, env=variables
    )
    with await asyncio.to_thread(pipe.open) as output:
        await asyncio.to_thread(output.readline)
        app.send_signal(signal_number)
        await app.wait()
        assert await asyncio.to_thread(output.read) == ""
