import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PRINT_DATA_PATHS = (
    "from hookbench.engine.home import *; print(RESOURCES, PROMPT_LIBRARY, sep='\\n')"
)


def list_files(directory):
    return {path.relative_to(directory) for path in directory.rglob("*") if path.is_file()}


def test_wheel_contains_and_locates_resources_and_prompt_library(tmp_path):
    builders = pytest.importorskip("hatchling.builders.wheel")
    (wheel,) = builders.WheelBuilder(str(ROOT)).build(
        directory=str(tmp_path), versions=["standard"]
    )
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site := tmp_path / "site")
    environment = os.environ | {"PYTHONPATH": str(site)}
    output = subprocess.check_output(
        [sys.executable, "-c", PRINT_DATA_PATHS], cwd=tmp_path, env=environment
    )
    for directory in map(Path, output.decode().splitlines()):
        assert directory.parent == site / "hookbench"
        assert list_files(directory) == list_files(ROOT / directory.name)
