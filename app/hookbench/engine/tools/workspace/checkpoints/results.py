"""What the front ends read about a conversation's file changes."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from hookbench.engine.tools.workspace.checkpoints.file_state import FileState

type ChangeType = Literal["created", "modified", "deleted"]


@dataclass(frozen=True, slots=True)
class FileChange:
    """The net change to one path, in one turn or one call."""

    path: str
    """Relative to `root`."""
    turn: int
    change_type: ChangeType
    before: FileState
    after: FileState
    is_undone: bool
    warning: str
    """Why an undo will skip this path, or may revert an edit of the user's."""
    root: Path


@dataclass(frozen=True, slots=True)
class FileDiff:
    text: str
    """A unified diff with secrets masked. Empty if no text changed."""
    notes: Sequence[str] = ()
    """What `text` cannot show, such as a new mode or binary content."""


@dataclass(frozen=True, slots=True)
class CallSummary:
    checkpoint_id: int
    call_id: str
    parent_message_id: str
    """The conversation's head when the call ran, which is the parent of its tool message."""
    seq: int
    """Of the last journal entry before the call ran."""
    file_count: int


@dataclass(frozen=True, slots=True)
class TurnSummary:
    turn: int
    file_count: int
    undone_count: int
    calls: Sequence[CallSummary]


@dataclass(frozen=True, slots=True)
class SkippedFile:
    path: str
    reason: str
    can_force: bool = False
    """Whether it was skipped only to protect someone else's edit."""


@dataclass(frozen=True, slots=True)
class RestoreResult:
    """The outcome of an undo or a redo."""

    is_redo: bool = False
    first_turn: int = 0
    last_turn: int = 0
    restored: Sequence[str] = ()
    skipped: Sequence[SkippedFile] = ()
    unverified: Sequence[str] = ()
    """The paths in `restored` that an unmonitored command changed, and the user may have too."""
    message_id: str = ""
    """Of the notice in the conversation. Empty if there was nothing to restore."""
    removed: Sequence[str] = ()
    """The paths in `restored` that no longer exist."""
    repositories: Sequence[str] = ()
    """The git directories that changed during the undone commands, and are not restored."""
    is_forced: bool = False

    @property
    def written(self) -> list[str]:
        """The paths in `restored` that exist."""
        removed = set(self.removed)
        return [path for path in self.restored if path not in removed]


@dataclass(frozen=True, slots=True)
class ChangeSummary:
    turns: Sequence[TurnSummary] = ()
    restores: Sequence[RestoreResult] = ()
