import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize("scenario", ["undo", "command", "unprivileged"])
def test_undo_in_a_separate_process(scenario):
    command = [sys.executable, "-m", "tests.faults.undo_worker", scenario]
    result = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
