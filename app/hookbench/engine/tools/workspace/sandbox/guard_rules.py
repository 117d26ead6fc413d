"""The engine's side of `supervisor/guard.py`: its rules for one command, and what it reports."""

import marshal
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from hookbench.engine.tools.command_runner import CommandResult
from hookbench.engine.tools.workspace.sandbox.mounts import MountTable
from hookbench.engine.tools.workspace.sandbox.notes import format_paths
from hookbench.engine.tools.workspace.sandbox.supervisor.guard import LINKED_FILE, REPLACED_PATH


class GuardRules:
    def __init__(self, path: Path, table: MountTable, writable_roots: Sequence[Path]) -> None:
        self.path = path
        self._table = table
        self._inodes = {point: _get_inode(point) for point in table.find_restricting_mounts()}
        rules = list(map(str, writable_roots)), list(map(str, self._inodes))
        path.write_bytes(marshal.dumps(rules))

    def apply_events(self, result: CommandResult, root: Path) -> CommandResult:
        """Add notes to `result`, and drop its output if a hidden file became readable."""
        events = self._read_events()
        if linked := sorted(events[LINKED_FILE]):
            note = (
                "a file that is hard-linked to one outside the workspace cannot be changed in "
                f"place: {format_paths(linked, root)}. Replace it with a copy first: "
                "cp -p FILE FILE.tmp && mv FILE.tmp FILE"
            )
            result = result.add_notes([note])
        # The command can exit before the supervisor has read the event.
        replaced = events[REPLACED_PATH].union(
            path for path, inode in self._inodes.items() if _get_inode(path, inode) != inode
        )
        if not replaced:
            return result
        is_exposed = not all(map(self._table.is_visible, replaced))
        note = (
            "the command was stopped, because another program replaced or removed a hidden or "
            f"protected file while it ran: {format_paths(sorted(replaced), root)}. "
            f"{'Its output is withheld. ' if is_exposed else ''}"
            "Check what it had already changed before you run it again."
        )
        output = "" if is_exposed else result.output
        return replace(result, output=output, exit_code=result.exit_code or 1).add_notes([note])

    def _read_events(self) -> dict[str, set[Path]]:
        events: dict[str, set[Path]] = {LINKED_FILE: set(), REPLACED_PATH: set()}
        with suppress(EOFError, FileNotFoundError), self.path.open("rb") as stream:
            marshal.load(stream)
            while True:
                kind, path = marshal.load(stream)
                events[kind].add(Path(path))
        return events


def _get_inode(path: Path, default: int | None = None) -> int | None:
    try:
        return os.lstat(path).st_ino
    except PermissionError:  # The command can remove the search permission of a parent.
        return default
    except OSError:
        return None
