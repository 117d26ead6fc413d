"""Runs turns until it is killed or fails, and reports each write that the engine acknowledges.

It forks a worker for each input line, so that the imports happen only once. A line has a
conversation id and the worker's file size limit in bytes.
"""

import asyncio
import json
import os
import resource
import sys
import traceback

from hookbench.bootstrap import open_workbench
from hookbench.engine.chat import Chat
from hookbench.engine.errors import HookbenchError
from tests.faults.job_server import JobApprover


def write_report(*fields):
    os.write(1, f"\n{json.dumps(fields)}\n".encode())


def report_entry(event, entry):
    if entry:
        write_report("entry", entry.seq, entry.data["time"])


def increment_counter(settings):
    return {"workspace": str(int(settings.workspace or 0) + 1)}


async def run_turns(conversation):
    async with (
        open_workbench() as workbench,
        Chat(workbench, conversation, JobApprover(), report_entry) as chat,
    ):
        while (result := await chat.send("Do the next job.")).outcome == "completed":
            write_report("count", int(workbench.settings.update(increment_counter).workspace))
        write_report("failed", result.problem)


def run_worker(conversation, max_file_size):
    write_report("started", os.getpid())
    resource.setrlimit(resource.RLIMIT_FSIZE, (int(max_file_size), resource.RLIM_INFINITY))
    try:
        asyncio.run(run_turns(conversation))
    except HookbenchError as error:
        write_report("failed", str(error))
    except Exception:
        write_report("crashed", traceback.format_exc()[-3000:])


def main():
    for name in ("anyio._backends._asyncio", "httpcore", "h11", "jsonschema"):
        __import__(name)
    while line := sys.stdin.readline():
        if not (worker_pid := os.fork()):
            run_worker(*line.split())
            os._exit(0)
        os.waitpid(worker_pid, 0)
        write_report("exited")


if __name__ == "__main__":
    main()
