"""The launcher's own logic, with scripts in place of the package managers."""

import os
import re
import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SCRIPTS = {
    ".venv/bin/python": '[ "$4" != install ] || echo "pip $*"; [ "$2" != pytest ] || echo "$*"',
    ".venv/bin/hookbench": 'pwd; printf "[%s]" "$@"; cat',
    "bin/dpkg-query": "echo installed libglib2.0-0t64 'libglib2.0-0 (= 2)'; echo config-files git",
    "bin/apt-get": "cat; exit 1",
    "bin/sudo": "exit 1",
}


@pytest.fixture
def checkout(tmp_path):
    shutil.copytree(ROOT / "packaging", (root := tmp_path / "check out") / "packaging")
    (root / "pyproject.toml").touch()
    for name, script in SCRIPTS.items():
        (path := root / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)
    return root


@pytest.fixture
def launch(checkout, workspace):
    return lambda *args: subprocess.run(
        [checkout / "packaging" / "start", *args],
        cwd=workspace,
        env=os.environ | {"PATH": f"{checkout / 'bin'}:{os.environ['PATH']}"},
        input="typed",
        capture_output=True,
        text=True,
        check=True,
    )


def test_the_command_gets_its_arguments_folder_input_and_output(launch, workspace):
    assert launch("ask", "a b").stdout == f"{workspace}\n[ask][a b]typed"


def test_it_installs_again_only_when_the_pins_change(launch, checkout):
    assert ["pip " in launch().stderr for _ in range(2)] == [True, False]
    (checkout / "packaging" / "constraints.txt").write_text("other==1\n")
    assert "--constraint packaging/constraints.txt" in launch().stderr


def test_testing_adds_the_development_tools(launch):
    launch()
    done = launch("test", "-q")
    assert done.stdout == "-m pytest -q\n"
    assert "--editable .[dev]" in done.stderr
    assert "--no-deps --requirement packaging/no-deps.txt" in done.stderr


def test_packages_that_it_cannot_install_are_named_in_one_command(launch):
    (command,) = re.findall("sudo apt-get .*", launch("test").stderr)
    assert {"libgomp1", "fonts-inter", "git"} <= set(command.split())
    assert "libglib2.0-0" not in command


def test_every_dependency_is_pinned_by_name_and_version_only():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    requirements = project["dependencies"] + project["optional-dependencies"]["dev"]
    pins = (ROOT / "packaging" / "constraints.txt").read_text().splitlines()
    pinned = {re.fullmatch(r"([\w-]+)==[\w.]+", pin)[1] for pin in pins}
    assert {re.match(r"[\w-]+", requirement)[0] for requirement in requirements} <= pinned
