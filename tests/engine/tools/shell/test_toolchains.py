"""Ordinary work succeeds in the sandbox, with the real tools."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from hookbench.engine.tools.command_runner import SandboxSettings
from tests.support.sandbox import get_sandbox_support, write_files

PYTHON_TESTS = """
import multiprocessing, pty, socket

def test_process_pool():
    with multiprocessing.Pool(2) as pool:
        assert pool.map(abs, [-1, -2]) == [1, 2]

def test_loopback_server():
    with socket.create_server(("localhost", 0)) as server:
        socket.create_connection(server.getsockname()).close()

def test_temporary_file_and_terminal(tmp_path):
    (tmp_path / "a").write_text("a")
    pty.openpty()
"""


def require_program(name):
    if not shutil.which(name):
        pytest.skip(f"{name} is not installed")


async def test_pytest_passes(shell, workspace):
    write_files(workspace, {"test_example.py": PYTHON_TESTS})
    package_directory = str(Path(pytest.__file__).parents[1])
    if not package_directory.startswith(sys.prefix):
        settings = SandboxSettings(readable_paths=[package_directory])
        shell.settings = settings
    command = "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 python -m pytest -q"
    assert "3 passed" in await shell.check_output(command)


async def test_workspace_environment_finds_its_interpreter(shell, workspace, monkeypatch):
    arguments = [sys.executable, "-m", "venv", "--without-pip", workspace / ".venv"]
    subprocess.run(arguments, check=True)  # noqa: ASYNC221
    monkeypatch.setenv("PATH", os.defpath)
    monkeypatch.delenv("PYENV_ROOT", raising=False)
    command = shlex.join([".venv/bin/python", "-c", "import ssl, sqlite3; print(1)"])
    assert await shell.check_output(command) == "1\n"


async def test_npm_test_passes(shell, workspace):
    require_program("npm")
    package = json.dumps({"name": "example", "scripts": {"test": "node --test"}})
    test = "require('node:test')('adds', () => require('node:fs').writeFileSync('done', ''));"
    write_files(workspace, {"package.json": package, "a.test.js": test, ".npmrc": "fund=false\n"})
    await shell.check_output("npm test")
    assert (workspace / "done").exists()


async def test_cargo_build_passes(shell):
    require_program("cargo")
    require_program("cc")
    output = await shell.check_output(
        "cargo new -q app && cd app && cargo build -q && cargo run -q"
    )
    assert output == "Hello, world!\n"


async def test_cache_keeps_downloads_without_changing_on_the_host(shell, user_home):
    if not get_sandbox_support().has_overlays:
        pytest.skip("bubblewrap has no overlays")
    write_files(user_home, {".cargo/registry/old": "old\n"})
    await shell.check_output("echo new > ~/.cargo/registry/new", "network")
    assert await shell.check_output("cd ~/.cargo/registry; cat *; rm old") == "new\nold\n"
    assert [path.name for path in user_home.glob(".cargo/registry/*")] == ["old"]
