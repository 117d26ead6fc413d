import subprocess
import sys

import pytest

from benchmarks.environments import REPOSITORY_ROOT
from benchmarks.workloads import Workload


def test_turn_benchmark_runs_from_repository_alone():
    command = [sys.executable, "-m", "benchmarks.turn", "--rounds", "1", "--no-peers"]
    output = subprocess.check_output(command, cwd=REPOSITORY_ROOT, text=True)
    rows = [line.split() for line in output.splitlines()[2:]]
    assert [(row[0], len(row)) for row in rows] == [("Hookbench", 9), ("Baseline", 9)]


@pytest.mark.parametrize(("model", "reply"), [("loop-20", ""), ("stream-5000", "done")])
def test_workload_rejects_incomplete_reply(model, reply):
    with pytest.raises(RuntimeError, match=model):
        Workload(model).check_reply(reply)
