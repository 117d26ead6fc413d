"""A real process is killed, or runs out of disk, at seeded random moments during its turns."""

import json
import os
import random
import resource
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest

from hookbench.bootstrap import open_workbench
from hookbench.engine.chat import Chat
from hookbench.engine.journal.serialization import compute_chain_hash
from hookbench.engine.journal.store import Branch, Journal
from hookbench.engine.settings import SettingsFile
from tests.faults.job_server import JobApprover, is_job_allowed

KILL_COUNT = 100


class CrashWorkerPool(subprocess.Popen):
    def __init__(self, home):
        with closing(Journal(home.journal)) as journal:
            self.conversation = journal.create_conversation({})
        self.home = home
        self.reports = []
        command = [sys.executable, "-m", "tests.faults.crash_worker"]
        pipe = subprocess.PIPE
        root = Path(__file__).parents[2]
        super().__init__(command, cwd=root, stdin=pipe, stdout=pipe, start_new_session=True)

    def start_worker(self, max_file_size=resource.RLIM_INFINITY):
        os.write(self.stdin.fileno(), f"{self.conversation} {max_file_size}\n".encode())
        return self.read_report()[1]

    def read_report(self):
        while (line := self.stdout.readline()) == b"\n":
            pass
        self.reports.append(report := json.loads(line))
        assert report[0] != "crashed", report[1]
        return report

    def wait_for_worker_exit(self):
        while self.read_report() != ["exited"]:
            pass

    def get_reports(self, kind):
        return [report[1:] for report in self.reports if report[0] == kind]


@pytest.fixture
def workers(home, job_server):
    with CrashWorkerPool(home) as running:
        yield running
        os.killpg(running.pid, signal.SIGKILL)


async def check_recovery_invariants(workers, job_server):
    """Run one more turn, check the durability guarantees, and return the messages."""
    home = workers.home
    conversation = workers.conversation
    async with (
        open_workbench(home) as workbench,
        Chat(workbench, conversation, JobApprover()) as chat,
    ):
        assert (await chat.send("Do the next job.")).outcome == "completed"
        head = workbench.journal.get_conversation(conversation).head_message_id
        messages = list(Branch(workbench.journal, conversation, head))
    with closing(sqlite3.connect(home.journal)) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        rows = db.execute("SELECT data, hash FROM entries ORDER BY seq").fetchall()
    previous = conversation
    for data, digest in rows:
        assert (previous := compute_chain_hash(previous, data)) == digest
    entries = [json.loads(data) for data, _ in rows]

    assert all(entries[seq]["time"] == timestamp for seq, timestamp in workers.get_reports("entry"))
    counts = [count for (count,) in workers.get_reports("count")]
    assert counts == sorted(set(counts))
    assert int(SettingsFile(home.settings).read().workspace) >= counts[-1]
    assert len(messages) == sum(entry["kind"] == "message" for entry in entries)
    turns = "".join(entry["kind"][0] for entry in entries if entry["kind"] in ("turn", "end"))
    assert turns == "te" * (len(turns) // 2)

    assert job_server.completed_jobs == sorted(set(job_server.completed_jobs))
    assert all(map(is_job_allowed, job_server.completed_jobs))
    answers = {m.call.args["job"]: m for m in messages if m.call}
    assert {job for job, m in answers.items() if m.status == "ok"} <= set(job_server.completed_jobs)
    permitted = {
        entry["action"]
        for entry in entries
        if "approval" in entry.get("facts", {}) and entry["record"]["verdict"]["decision"] != "deny"
    }
    assert {answers[job].call.id for job in job_server.completed_jobs} <= permitted
    return messages


async def test_sigkill_loses_no_acknowledged_entry_and_repeats_no_tool(workers, job_server):
    rng = random.Random(9)
    for _ in range(KILL_COUNT):
        worker_pid = workers.start_worker()
        for _ in range(rng.randrange(30)):
            assert workers.read_report()[0] in ("entry", "count"), workers.reports[-1]
        time.sleep(rng.random() * 0.004)  # noqa: ASYNC251
        os.kill(worker_pid, signal.SIGKILL)
        workers.wait_for_worker_exit()
    messages = await check_recovery_invariants(workers, job_server)
    assert len(job_server.completed_jobs) > KILL_COUNT / 4
    assert any("was interrupted" in m.content for m in messages if m.role == "notice")


async def test_full_disk_stops_turn_loses_no_entry_and_repeats_no_tool(workers, job_server, home):
    rng = random.Random(28)
    wal_path = Path(f"{home.journal}-wal")
    for max_file_size in [0, 4096, *(rng.randrange(40_000, 900_000) for _ in range(25))]:
        workers.start_worker(max_file_size)
        workers.wait_for_worker_exit()
        Journal(home.journal).close()
        assert not wal_path.exists()  # So each worker's whole size limit is available to the WAL.
    error_messages = [error_message for (error_message,) in workers.get_reports("failed")]
    assert len(error_messages) == 27
    assert all(
        str(home.journal) in error_message and "full" in error_message
        for error_message in error_messages
    )
    await check_recovery_invariants(workers, job_server)
    assert not list(home.root.glob("*.damaged"))
