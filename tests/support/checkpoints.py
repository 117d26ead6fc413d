"""A stored conversation whose turns change files directly, and a comparable view of a tree."""

import os
import stat
import subprocess
from collections import defaultdict
from contextlib import asynccontextmanager

from hookbench.engine.events import TurnEnded, TurnStarted
from hookbench.engine.journal.store import Journal
from hookbench.engine.journal.writer import ConversationWriter
from hookbench.engine.tools.workspace.checkpoints.checkpointer import StoredCheckpointer
from hookbench.engine.undo import ChangeHistory


class RecordedConversation:
    def __init__(self, home, workspace, conversation_id=None):
        home.create()
        self.workspace = workspace
        self.journal = Journal(home.journal)
        self.id = conversation_id or self.journal.create_conversation({})
        self.writer = ConversationWriter(self.journal, self.id, home.locks)
        self.history = ChangeHistory(home, self.journal, self.id)
        self.checkpointer = StoredCheckpointer(
            home.checkpoints, self.writer.get_call_position, self.writer.record_event
        )

    def close(self):
        self.journal.close()

    @asynccontextmanager
    async def open_turn(self):
        with self.writer.acquire_lock():
            await self.writer.record_event(TurnStarted("model"))
            yield
            await self.writer.record_event(TurnEnded("completed"))

    def record_command(self):
        return self.checkpointer.record_command("call", self.workspace)

    async def run_command(self, script):
        async with self.record_command():
            run_shell(self.workspace, script)

    async def run_turn(self, *scripts):
        async with self.open_turn():
            for script in scripts:
                await self.run_command(script)

    async def list_changes(self, turn=None):
        return {c.path: c.change_type for c in await self.history.list_changes(turn)}


def run_shell(directory, script):
    subprocess.run(["sh", "-ec", script], cwd=directory, check=True, stdout=subprocess.DEVNULL)


def read_tree(root):
    """Map each path outside `.git` to its mode, its content or target, and its hard links."""
    entries, paths_by_inode = {".": (root.stat().st_mode, None, [])}, defaultdict(list)
    for directory, directory_names, file_names in root.walk():
        directory_names[:] = sorted(name for name in directory_names if name != ".git")
        for name in directory_names + sorted(file_names):
            path = directory / name
            result, content, key = path.lstat(), None, str(path.relative_to(root))
            if stat.S_ISREG(result.st_mode):
                content = path.read_bytes()
            elif stat.S_ISLNK(result.st_mode):
                content = os.fspath(path.readlink())
            paths_by_inode[result.st_ino].append(key)
            entries[key] = (result.st_mode, content, paths_by_inode[result.st_ino])
    return entries


def get_skip_reasons(result):
    return {skipped.path: skipped.reason for skipped in result.skipped}
