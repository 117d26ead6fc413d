"""Measure the trace commands on a long trace, each in a separate process.

Usage: python -m benchmarks.traces [STEP_COUNT ...]

The real turn loop records the trace. Each turn has a tool call, and every tenth turn starts a new
branch, so no request contains more than ten turns.
"""

import asyncio
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from pathlib import Path

lazy from tests.support.scripted import make_call
lazy from tests.support.traces import ScriptedConversation

STEPS_PER_TURN = 8


def record_trace(home, step_count):
    """Run this in a child process, or its memory would count toward each command's peak."""

    async def run_turns():
        async with recorder.open_session() as agent:
            for turn in range(step_count // STEPS_PER_TURN):
                agent.model.requests.clear()
                agent.model.replies = [make_call("math.add", a=turn, b=1), f"Answer {turn}. " * 20]
                await agent.run(f"Question {turn}", recorder.get_branch(None if turn % 10 else ""))

    with closing(ScriptedConversation(home)) as recorder:
        asyncio.run(run_turns())
    return recorder.location


def measure_command(home, *arguments):
    command = [sys.executable, "-m", "hookbench", "trace", *arguments]
    environment = os.environ | {"HOOKBENCH_HOME": str(home)}
    redirections = dict.fromkeys(("stdout", "stderr"), subprocess.DEVNULL)
    with subprocess.Popen(command, env=environment, **redirections) as process:
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, command
    return f"{usage.ru_utime + usage.ru_stime:.1f} s CPU | {usage.ru_maxrss >> 10} MiB peak"


def main(directory, step_count):
    home = directory / "local"
    with ProcessPoolExecutor(1) as executor:
        journal_path, conversation_id = executor.submit(record_trace, home, step_count).result()
    print(f"{step_count:,} steps | journal of {journal_path.stat().st_size / 1e6:.0f} MB")
    for export_format in ("jsonl", "records", "otlp", "html"):
        path = directory / f"trace.{export_format}"
        arguments = "export", conversation_id, "--format", export_format, "-o", path
        measurement = measure_command(home, *arguments)
        size_mb = path.stat().st_size / 1e6
        print(f"export {export_format} | {measurement} | {size_mb:.0f} MB", flush=True)
    for command in ("verify", "import", "replay"):
        measurement = measure_command(directory / "other", command, directory / "trace.jsonl")
        print(f"{command} | {measurement}", flush=True)


if __name__ == "__main__":
    for count in sys.argv[1:] or ("10000", "100000"):
        with tempfile.TemporaryDirectory() as temporary_directory:
            main(Path(temporary_directory), int(count))
