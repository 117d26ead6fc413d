"""The bundle's entry point, in the environment that PyInstaller's loader gives it."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from hookbench.engine.hooks.policy import DEFAULT_POLICY_PATH
from tests.support.server import make_text_response, make_tool_call_response

LAUNCHER = [sys.executable, Path(__file__).parents[2] / "packaging/bundle/launcher.py"]


@pytest.mark.parametrize(
    "user_environment", [{}, {"LD_LIBRARY_PATH_ORIG": "/opt/mine"}], ids=["none", "some"]
)
def test_launcher_restores_user_library_path_for_commands(server, workspace, user_environment):
    (policy := workspace.with_name("policy.json")).write_text(
        DEFAULT_POLICY_PATH.read_text().replace('"ask"', '"allow"')
    )
    server.queue_responses(
        make_tool_call_response("shell.run", command="env | grep -E '^(LD_LIB|_PYI)' > seen"),
        make_text_response("Done"),
    )
    options = ("--model=compatible:m", f"--base-url={server.url}", f"--workspace={workspace}")
    subprocess.run(
        [*LAUNCHER, "ask", "Go", *options, "--enable=shell.run", f"--policy={policy}"],
        env=os.environ
        | {"LD_LIBRARY_PATH": "/bundle", "_PYI_ARCHIVE_FILE": "/bundle/app"}
        | user_environment,
        check=True,
    )
    assert (workspace / "seen").read_text().split() == [
        f"LD_LIBRARY_PATH={p}" for p in user_environment.values()
    ]


def test_launcher_runs_only_hookbench_modules(tmp_path):
    def run_module(*arguments):
        return subprocess.run([*LAUNCHER, "-P", "-m", *arguments], capture_output=True, text=True)

    assert (
        str(tmp_path / "config.json")
        in run_module("hookbench.engine.models.local.convert", tmp_path, "a", "b").stderr
    )
    assert run_module("this").returncode == 2
