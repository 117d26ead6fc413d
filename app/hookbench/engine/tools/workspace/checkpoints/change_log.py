"""The recorded changes of a conversation, and their net effect on each path."""

import json
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from hookbench.engine.tools.workspace.checkpoints.comparison import Attribution
from hookbench.engine.tools.workspace.checkpoints.directories import iter_ancestors
from hookbench.engine.tools.workspace.checkpoints.file_state import FileState
from hookbench.engine.tools.workspace.checkpoints.limits import GAP_DESCRIPTIONS
from hookbench.engine.tools.workspace.checkpoints.store import CheckpointStore


class StoredChange(NamedTuple):
    id: int
    checkpoint_id: int
    turn: int
    root: Path
    path: str
    before: FileState
    after: FileState
    attribution: Attribution
    undone_by: int | None
    """The id of the restore that undid it."""
    replaced: FileState | None
    """If that undo was forced, the other state that it found in place of `after`."""

    @property
    def is_visible(self) -> bool:
        """False if only the inode or the link count changed, which is recorded to restore links."""
        return not self.before.is_unchanged_in(self.after)


@dataclass(slots=True)
class NetChange:
    """The changes to one path, oldest first."""

    changes: list[StoredChange]
    has_changed_descendants: bool = False
    visible_changes: list[StoredChange] = field(init=False)

    def __post_init__(self) -> None:
        self.visible_changes = [change for change in self.changes if change.is_visible]

    @property
    def root(self) -> Path:
        return self.changes[0].root

    @property
    def path(self) -> str:
        return self.changes[0].path

    @property
    def before(self) -> FileState:
        first, visible = self.changes[0].before, (self.visible_changes or self.changes)[0].before
        return first if first.is_equivalent(visible) else visible

    @property
    def after(self) -> FileState:
        last, visible = self.changes[-1].after, (self.visible_changes or self.changes)[-1].after
        return last if last.is_equivalent(visible) else visible

    @property
    def is_unverified(self) -> bool:
        return any(change.attribution == "unverified" for change in self.visible_changes)

    @property
    def is_empty(self) -> bool:
        """Whether later changes reverted the earlier ones, and nobody else's came between."""
        before, after = self.before, self.after
        if not (self.visible_changes or before.is_equivalent(after)):
            return True
        return before.is_unchanged_in(after) and not self._describe_conflict()

    @property
    def is_directory_presence(self) -> bool:
        """Whether it creates or removes a directory."""
        return {self.before.kind, self.after.kind} == {"absent", "directory"}

    @property
    def is_listed(self) -> bool:
        """Like git, omit a directory that the paths below it imply."""
        return not (self.is_empty or (self.is_directory_presence and self.has_changed_descendants))

    @property
    def final_state(self) -> FileState:
        """What an undo replaces, and a redo brings back."""
        return self.changes[-1].replaced or self.after

    @property
    def skip_reason(self) -> str:
        """Why it is not undone without force, whatever the path holds now. Empty if it is."""
        return self.describe_gap() or self._describe_conflict()

    def describe_gap(self) -> str:
        gap = self.before.gap or self.final_state.gap
        if gap and not self.before.has_same_content(self.final_state):
            return f"not in the checkpoint: {GAP_DESCRIPTIONS[gap]}"
        return ""

    def _describe_conflict(self) -> str:
        if any(not a.after.is_equivalent(b.before) for a, b in pairwise(self.visible_changes)):
            return "changed outside the agent, between two of its changes"
        if self.after.kind == "absent":  # Restoring it overwrites nothing.
            return ""
        attributions = {change.attribution for change in self.visible_changes}
        if "unknown" in attributions:
            return "changed by you or by an interrupted command"
        if "shared" in attributions:
            return "also changed outside the agent, during or just after its command"
        return ""


def read_changes(
    store: CheckpointStore,
    conversation_id: str,
    first_turn: int | None = None,
    last_turn: int | None = None,
    checkpoint_id: int | None = None,
) -> list[StoredChange]:
    """Return the matching changes, oldest first. None matches any value."""
    rows = store.db.execute(
        "SELECT changes.id, checkpoint, turn, root, path, before, after, attribution, undone_by, "
        "replaced FROM checkpoints JOIN changes ON checkpoint = checkpoints.id "
        "WHERE conversation = ? "
        "AND turn BETWEEN coalesce(?, turn) AND coalesce(?, turn) "
        "AND checkpoints.id = coalesce(?, checkpoints.id) ORDER BY checkpoint",
        (conversation_id, first_turn, last_turn, checkpoint_id),
    )
    roots: dict[bytes, Path] = {}
    return [
        StoredChange(
            change_id,
            checkpoint,
            turn,
            roots.get(root) or roots.setdefault(root, Path(os.fsdecode(root))),
            os.fsdecode(path),
            FileState.from_json(json.loads(before)),
            FileState.from_json(json.loads(after)),
            attribution,
            undone_by,
            FileState.from_json(json.loads(replaced)) if replaced else None,
        )
        for (
            change_id,
            checkpoint,
            turn,
            root,
            path,
            before,
            after,
            attribution,
            undone_by,
            replaced,
        ) in rows
    ]


def merge_changes(changes: Iterable[StoredChange]) -> list[NetChange]:
    """Group `changes` by path, and sort the result by path."""
    groups: defaultdict[tuple[str, Path], list[StoredChange]] = defaultdict(list)
    for change in changes:
        groups[change.path, change.root].append(change)
    merged = [NetChange(group) for _, group in sorted(groups.items())]
    ancestors = {
        (parent, net.root)
        for net in merged
        if not net.is_empty
        for parent in iter_ancestors(net.path)
    }
    for net in merged:
        net.has_changed_descendants = (net.path, net.root) in ancestors
    return merged


def select_paths(merged: Sequence[NetChange], paths: Iterable[str]) -> list[NetChange]:
    """Return the changes at or below `paths`, with their hard links and their directories."""
    requested = set(paths)
    selected = [n for n in merged if not requested.isdisjoint((n.path, *iter_ancestors(n.path)))]
    required = {net.path for net in selected}
    for net in selected:
        if net.before.inode == net.after.inode:
            required.update(net.before.links, net.after.links)
    ancestors = {parent for path in required for parent in iter_ancestors(path)}
    return [
        net
        for net in merged
        if net.path in required or (net.path in ancestors and net.is_directory_presence)
    ]
