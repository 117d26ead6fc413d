"""Runs `shell.run` in a real sandbox, with a temporary home directory."""

import os
import subprocess
import sysconfig
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import pytest

from hookbench.engine.prompts.function import PreviewContext
from hookbench.engine.tools.command_runner import SandboxSettings
from hookbench.engine.tools.environment import Authorization, CallEnvironment
from hookbench.engine.tools.read_filter import ALLOW_ALL_READS
from hookbench.engine.tools.shell import ShellToolset
from hookbench.engine.tools.workspace.sandbox.probe import probe_sandbox

get_sandbox_support = cache(lambda: probe_sandbox(None))


def require_sandbox():
    if problem := get_sandbox_support().problem:
        pytest.skip(f"no sandbox can start: {problem}")


@dataclass(frozen=True)
class GlobReadFilter:
    denied_pattern: str
    warning: str = ""

    @property
    def cache_key(self):
        return self

    def is_readable(self, path):
        return not path.full_match(f"**/{self.denied_pattern}")

    def is_directory_withheld(self, path):
        return False

    def find_intercepted_files(self, root):
        return []


@dataclass
class Shell:
    toolset: ShellToolset
    read_filter: object = field(default=ALLOW_ALL_READS)
    settings: SandboxSettings = field(default_factory=SandboxSettings)

    async def run_command(self, command, *options, trial=None, precondition=""):
        authorization = Authorization(precondition, frozenset(options), trial)
        environment = CallEnvironment(
            read_filter=self.read_filter, authorization=authorization, sandbox=self.settings
        )
        [tool] = self.toolset.get_tools()
        return await tool.run({"command": command}, PreviewContext([], environment=environment))

    async def check_output(self, command, *options):
        result = await self.run_command(command, *options)
        assert not result.is_error, result.value
        return result.value

    async def check_failure(self, command, *options):
        result = await self.run_command(command, *options)
        assert result.is_error, result.value
        return result.value

    async def preview_command(self, command):
        [tool] = self.toolset.get_tools()
        environment = CallEnvironment(read_filter=self.read_filter, sandbox=self.settings)
        return await tool.preview({"command": command}, environment)


def write_files(root: Path, files: dict[str, str]) -> None:
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def run_git(directory: Path, *arguments: str) -> str:
    command = ["git", "-c", "protocol.file.allow=always", *arguments]
    return subprocess.run(command, cwd=directory, check=True, capture_output=True, text=True).stdout


def create_repository(root: Path, files: dict[str, str]) -> None:
    write_files(root, files)
    run_git(root, "init", "-q", "-b", "main")
    run_git(root, "add", "-A")
    run_git(root, "commit", "-qm", "Initial commit")


@pytest.fixture
def user_home(tmp_path, monkeypatch):
    """A temporary `HOME` with a git identity. Toolchains stay where they are installed."""
    for variable, name in (("RUSTUP_HOME", ".rustup"), ("PYENV_ROOT", ".pyenv")):
        if (Path.home() / name).is_dir():
            monkeypatch.setenv(variable, os.environ.get(variable, str(Path.home() / name)))
    directory = tmp_path / "user"
    write_files(directory, {".gitconfig": "[user]\nname = Ada\nemail = ada@example.com\n"})
    monkeypatch.setenv("HOME", str(directory))
    for variable in ("XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL", "CARGO_HOME"):
        monkeypatch.delenv(variable, raising=False)
    return directory


@pytest.fixture
def shell(workspace, user_home, monkeypatch):
    require_sandbox()
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
    return Shell(ShellToolset(workspace))
