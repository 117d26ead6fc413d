"""Measures what the write monitor and a preview add to a sandboxed command.

Usage, from the checkout: python -m benchmarks.write_monitor
"""

import asyncio
import resource
import shutil
import statistics
import tempfile
import time
from pathlib import Path

from hookbench.engine.tools.workspace.sandbox.overlay import Overlay
from hookbench.engine.tools.workspace.sandbox.write_monitor import WriteMonitor
from tests.support.bubblewrap import run_script

FILE_COUNT = 10_000
REPETITION_COUNT = 3
GIT = "git -c user.name=n -c user.email=e@example.com"
# By name: the required program, the setup script, and the measured script.
WORKLOADS = {
    "true": ("true", "", "true"),
    "git commit, 100 files": (
        "git",
        "git init -q; for i in $(seq 100); do echo $i > $i; done",
        f"git add . && {GIT} commit -qm message",
    ),
    "cargo build, new crate": (
        "cargo",
        "cargo init -q --name example --vcs none",
        "cargo build -q --offline",
    ),
    f"extract {FILE_COUNT:,} files": (
        "tar",
        f"cd /tmp; mkdir -p m; for d in $(seq {FILE_COUNT // 10}); do mkdir m/$d; "
        "for f in $(seq 10); do echo $d $f > m/$d/$f; done; done; tar cf $OLDPWD/m.tar m",
        "tar xf m.tar --no-same-owner",
    ),
}


def read_clocks():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.perf_counter(), usage.ru_utime + usage.ru_stime + time.process_time()


async def run_plain(root, script):
    return await run_script(root, script)


async def run_monitored(root, script):
    async with WriteMonitor(root) as monitor:
        result = await run_script(root, script, monitor)
    assert not monitor.report.incomplete_reason, monitor.report.incomplete_reason
    assert not monitor.report.concurrent_paths, monitor.report.concurrent_paths
    return result


async def run_preview(root, script):
    async with await Overlay.create(root, root.with_name("previews")) as overlay:
        result = await run_script(root, script, overlay)
    trial = await overlay.build_trial("", lambda _: False, lambda _: True)
    await trial.apply()
    shutil.rmtree(overlay.upper_directory)  # So that the discard is synchronous.
    trial.discard()
    return result


async def measure_run(template, run, script):
    """Return the wall time and the CPU time. The latter excludes the sandboxed processes."""
    with tempfile.TemporaryDirectory() as directory:
        root = template.copy(Path(directory).resolve() / "workspace")
        start = read_clocks()
        exit_code, output = await run(root, script)
        assert exit_code == 0, output
        return [stop - begin for begin, stop in zip(start, read_clocks(), strict=True)]


async def main():
    for name, (program, setup_script, script) in WORKLOADS.items():
        if not shutil.which(program):
            continue
        with tempfile.TemporaryDirectory() as directory:
            await run_script(template := Path(directory).resolve(), setup_script)
            for run in (run_plain, run_monitored, run_preview):
                samples = [
                    await measure_run(template, run, script) for _ in range(REPETITION_COUNT)
                ]
                wall, cpu = (
                    statistics.median(column) * 1000 for column in zip(*samples, strict=True)
                )
                print(f"{name:26}{run.__name__:15}{wall:8.0f} ms{cpu:8.0f} ms of helper CPU")


if __name__ == "__main__":
    asyncio.run(main())
