"""Many turns leak no resources, and concurrent commands lose no writes."""

import asyncio
import gc
import sys

import psutil

from hookbench.engine.chat import Chat
from hookbench.engine.journal.store import Branch
from hookbench.engine.settings import ChatSetup
from tests.faults.job_server import JobApprover
from tests.support.server import make_text_response


def measure_resource_usage():
    gc.collect()
    process = psutil.Process()
    tasks, handles = len(asyncio.all_tasks()), process.num_fds()
    return tasks, handles, sys.getallocatedblocks(), process.memory_info().rss


async def test_memory_tasks_and_handles_do_not_grow_over_1000_turns(workbench, job_server):
    async def run_turns(turn_count):
        for _ in range(turn_count):
            assert (await chat.send("Do the next job. " * 30)).outcome == "completed"
        return measure_resource_usage()

    async with Chat(workbench, Chat.create(workbench, ChatSetup()), JobApprover()) as chat:
        before, after = await run_turns(100), await run_turns(900)
    tasks, handles, objects, memory = (new - old for old, new in zip(before, after, strict=True))
    assert tasks <= 0
    assert handles <= 2  # The in-process server may not have closed its last connection.
    assert objects < 9000  # The masker's cache is still filling, up to its 4,096 entries.
    assert memory < 16 << 20


def test_concurrent_commands_lose_no_writes(
    start_command, model_options, server, tmp_path, workbench
):
    server.queue_responses(*[make_text_response("Hello")] * 3)
    for name in "abc":
        source = "from hookbench.engine.tools.python import tool\n@tool\ndef f() -> int: ...\n"
        (tmp_path / f"{name}.py").write_text(source)
    commands = [start_command("ask", name, *model_options) for name in "abc"]
    commands += [start_command("tools", "trust", f"{name}.py") for name in "abc"]
    assert [command.wait_for_exit().returncode for command in commands] == [0] * 6
    chats = [
        Branch(workbench.journal, c.id, c.head_message_id)
        for c in workbench.journal.list_conversations()
    ]
    assert sorted([m.content for m in chat] for chat in chats) == [[n, "Hello"] for n in "abc"]
    assert len(workbench.settings.read().python_tools) == 3
