"""Compare the checkpoint of a command with `git status` in the same repository.

Usage: python -m benchmarks.checkpoints [FILE_COUNT ...]

The repository has 10 files of 500 bytes in each directory. Each figure is the best of 7 runs.
"""

import asyncio
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from hookbench.engine.events import discard_event
from hookbench.engine.tools.workspace.checkpoints.checkpointer import StoredCheckpointer
from hookbench.engine.tools.workspace.sandbox.write_report import FileStat, WriteReport

FILES_PER_DIRECTORY = 10
RUN_COUNT = 7
CHANGED_PATH = "package0/module0/file0.py"


def run_git(root, *arguments, stdin=None):
    options = "-c", "user.name=x", "-c", "user.email=x@example.com", "-c", "gc.auto=0"
    return subprocess.check_output(["git", *options, *arguments], cwd=root, input=stdin, text=True)


def create_repository(root, file_count):
    for index in range(file_count):
        directory_index, file_index = divmod(index, FILES_PER_DIRECTORY)
        directory = root / f"package{directory_index // 50}" / f"module{directory_index % 50}"
        if not file_index:
            directory.mkdir(parents=True)
        (directory / f"file{file_index}.py").write_text(f"value = {index:11}\n" * 25)
    # `git status` reads no blobs, and writing them would take minutes.
    run_git(root, "init", "-q", "-b", "main")
    paths = run_git(root, "ls-files", "--others")
    run_git(root, "update-index", "--add", "--info-only", "--stdin", stdin=paths)
    tree = run_git(root, "write-tree", "--missing-ok").strip()
    run_git(root, "update-ref", "HEAD", run_git(root, "commit-tree", "-m", "Add", tree).strip())


def read_clocks():
    """Return the elapsed time, and the CPU time of this process and its children."""
    times = os.times()
    return time.perf_counter(), time.process_time() + times.children_user + times.children_system


def measure_since(start):
    return [end - begin for end, begin in zip(read_clocks(), start, strict=True)]


def measure_git_status(root):
    start = read_clocks()
    run_git(root, "status", "--porcelain")
    return measure_since(start)


async def measure_command(checkpointer, root, is_monitored):
    """Return the times of the checkpoint, and of recording the change to one file."""
    path, start = root / CHANGED_PATH, read_clocks()
    async with checkpointer.record_command("call", root) as writes:
        checkpoint_times = measure_since(start)
        if is_monitored:
            writes.report = WriteReport({CHANGED_PATH: FileStat.from_stat(path.lstat())})
        path.write_text(f"{time.time()}\n")
        start = read_clocks()
    return checkpoint_times, measure_since(start)


async def main(directory, file_count):
    root, store_directory = directory / "repository", directory / "home" / "checkpoints"
    store_directory.parent.mkdir()
    create_repository(root, file_count)
    checkpointer = StoredCheckpointer(store_directory, lambda: ("id", 1, 0, ""), discard_event)
    (elapsed, cpu), _ = await measure_command(checkpointer, root, True)
    size_mb = sum(path.stat().st_size for path in store_directory.iterdir()) / 1e6
    print(f"{file_count:,} files | first: {elapsed:.1f} s, {cpu:.1f} s CPU, {size_mb:.0f} MB")
    runs = []
    for _ in range(RUN_COUNT):
        monitored = await measure_command(checkpointer, root, True)
        _, unmonitored = await measure_command(checkpointer, root, False)
        runs.append([measure_git_status(root), *monitored, unmonitored])
    best = [[*map(min, zip(*times, strict=True))] for times in zip(*runs, strict=True)]
    names = "git status", "checkpoint", "changes of a sandboxed command", "changes of another"
    for name, (elapsed, cpu) in zip(names, best, strict=True):
        print(
            f"{name} | {elapsed * 1000:.0f} ms ({elapsed / best[0][0]:.1f}x) | "
            f"{cpu * 1000:.0f} ms CPU ({cpu / best[0][1]:.1f}x)",
            flush=True,
        )


if __name__ == "__main__":
    for count in sys.argv[1:] or ("50000",):
        with tempfile.TemporaryDirectory() as temporary_directory:
            asyncio.run(main(Path(temporary_directory).resolve(), int(count)))
