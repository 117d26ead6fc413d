"""Kills a command or an undo at each step in turn, and checks the recovery in another process.

Usage: python -m tests.faults.undo_worker SCENARIO
"""

import asyncio
import os
import signal
import sys
import tempfile
import time
import traceback
from contextlib import closing
from itertools import count
from pathlib import Path

from hookbench.engine.home import Home
from hookbench.engine.journal.store import Branch
from tests.support.checkpoints import RecordedConversation, get_skip_reasons, read_tree, run_shell

INITIAL_TREE = "mkdir d; echo 1 > a; echo 2 > d/b; echo 3 > c; ln c e; ln -s a link"
SCRIPT = "rm -r a d; mkdir a; echo 4 > a/new; echo 5 > d; echo 6 >> c; ln -sf c link"
KILL_EVENTS = {"os.rename", "os.remove", "os.rmdir", "os.chmod", "os.link", "sqlite3.connect"}
NOBODY = 65534


def run_in_child(function, *arguments):
    """Return whether the child was killed."""
    if not (pid := os.fork()):
        try:
            asyncio.run(function(*arguments))
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    exit_code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    assert exit_code in (0, -signal.SIGKILL), arguments
    return bool(exit_code)


def create_conversation(directory, script):
    (workspace := directory / "workspace").mkdir(parents=True)
    run_shell(workspace, script)
    home = Home(directory / "home")
    with closing(RecordedConversation(home, workspace)) as conversation:
        return (home, workspace, conversation.id), read_tree(workspace)


async def kill_undo(location, event_index):
    conversation, counter = RecordedConversation(*location), count()
    await conversation.run_turn(SCRIPT)

    def kill_at_event(event, _):
        if event in KILL_EVENTS and next(counter) == event_index:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(kill_at_event)
    await conversation.history.undo()


async def check_undo(location, expected):
    conversation = RecordedConversation(*location)
    assert not (await conversation.history.undo()).skipped
    assert read_tree(conversation.workspace) == expected
    head = conversation.journal.get_conversation(conversation.id).head_message_id
    [notice] = Branch(conversation.journal, conversation.id, head)
    assert "Restored 5 files" in notice.content, notice
    assert not (await conversation.history.redo()).skipped


def check_killed_undo(directory):
    for event_index in count():
        location, expected = create_conversation(directory / str(event_index), INITIAL_TREE)
        was_killed = run_in_child(kill_undo, location, event_index)
        run_in_child(check_undo, location, expected)
        if not was_killed:
            assert event_index > 10
            return


async def kill_command(location, is_monitored):
    conversation = RecordedConversation(*location)
    async with conversation.open_turn(), conversation.record_command() as writes:
        if is_monitored:
            writes.open_report_file()
        run_shell(conversation.workspace, "echo 1 >> a; echo 1 >> b; rm c")
        [heartbeat] = location[0].checkpoints.glob("*.heartbeat")
        while heartbeat.stat().st_mtime_ns < (conversation.workspace / "b").stat().st_ctime_ns:
            time.sleep(0.01)  # noqa: ASYNC251
        os.kill(os.getpid(), signal.SIGKILL)


async def check_command_undo(location, expected):
    result = await RecordedConversation(*location).history.undo()
    assert (result.restored, list(get_skip_reasons(result))) == expected, result


def check_killed_command(directory):
    """A monitored command here has no report, as if its monitor had been killed too."""
    for is_monitored, expected in ((False, (["a", "c"], ["b"])), (True, (["c"], ["a", "b"]))):
        location, _ = create_conversation(directory / str(is_monitored), "touch a b c")
        assert run_in_child(kill_command, location, is_monitored)
        time.sleep(0.2)  # Longer than the margin after the last heartbeat.
        run_shell(location[1], "echo user >> b")
        run_in_child(check_command_undo, location, expected)


async def undo_without_privileges(directory):
    location, _ = create_conversation(directory / "imports", INITIAL_TREE)
    await kill_undo(location, None)  # Resolves lazy imports, which `NOBODY` may be unable to read.
    if not os.getuid():
        os.chown(directory, NOBODY, NOBODY)
        os.setgid(NOBODY)
        os.setuid(NOBODY)
    script = "mkdir d locked; echo 1 | tee a hidden d/b locked/c; chmod 555 d"
    location, expected = create_conversation(directory / "user", script)
    conversation, workspace = RecordedConversation(*location), location[1]
    run_shell(workspace, "chmod 0 hidden")
    [warning] = await conversation.checkpointer.describe_command_gaps(workspace, is_monitored=True)
    assert warning == 'Undo cannot restore "hidden": not readable.'
    await conversation.run_turn(
        "chmod 0 a locked; chmod 755 d; rm d/b; mkdir d/e; touch d/e/f; chmod 555 d d/e"
    )
    assert not (result := await conversation.history.undo()).skipped, result
    (workspace / "hidden").chmod(expected["hidden"][0])
    assert read_tree(workspace) == expected


if __name__ == "__main__":
    scenarios = {
        "undo": check_killed_undo,
        "command": check_killed_command,
        "unprivileged": lambda directory: run_in_child(undo_without_privileges, directory),
    }
    with tempfile.TemporaryDirectory() as temporary_directory:
        scenarios[sys.argv[1]](Path(temporary_directory).resolve())
