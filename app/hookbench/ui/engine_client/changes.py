"""The file changes of a conversation: summaries, diffs, undo and redo."""

import asyncio
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import batched, takewhile

from hookbench.engine.errors import UsageError
from hookbench.engine.events import MessageAdded
from hookbench.engine.tools.workspace.checkpoints.results import (
    ChangeSummary,
    FileChange,
    FileDiff,
    RestoreResult,
)
from hookbench.engine.traces.queries.message_entries import read_message_entries
from hookbench.ui.engine_client.live_chat import ChatEvent
from hookbench.ui.engine_client.message_pages import is_prompt_role
from hookbench.ui.engine_client.service import EngineService, engine_method
lazy from hookbench.engine.tools.workspace.checkpoints.directories import read_path_state
lazy from hookbench.engine.tools.workspace.checkpoints.formatting import UNVERIFIED_WARNING
lazy from hookbench.engine.tools.workspace.checkpoints.store import compute_digest
lazy from hookbench.engine.undo import ChangeHistory

_EDITED_REASON = "it was changed after the agent's last write"
_MAX_CALL_FILES = 50
_DIFFS_PER_QUERY = 10
_MAX_CALL_DIFF_LENGTH = 2_000_000


@dataclass(frozen=True, slots=True)
class CallDiff:
    """The diffs of the first files that a tool call changed."""

    files: Sequence[tuple[FileChange, FileDiff]]
    omitted_count: int


class ChangeService(EngineService):
    @engine_method
    async def summarize_changes(self, conversation_id: str) -> ChangeSummary:
        return await self._open_history(conversation_id).summarize()

    @engine_method
    async def list_changes(self, conversation_id: str, turn: int) -> Sequence[FileChange]:
        return await self._open_history(conversation_id).list_changes(turn)

    @engine_method
    async def predict_skips(self, conversation_id: str, turns: Sequence[int]) -> dict[str, str]:
        """Return by path why an undo of the ascending `turns` would skip a file."""
        history = self._open_history(conversation_id)
        changes = [change for turn in turns for change in await history.list_changes(turn)]
        return await asyncio.to_thread(_predict_skips, changes)

    @engine_method
    async def load_diff(self, conversation_id: str, change: FileChange) -> FileDiff:
        return await self._open_history(conversation_id).load_diff(change)

    @engine_method
    async def load_call_diff(self, conversation_id: str, checkpoint_ids: Sequence[int]) -> CallDiff:
        """Return the diffs of a call, which has one checkpoint for each nested write."""
        history = self._open_history(conversation_id)
        changes: list[FileChange] = []
        for checkpoint_id in checkpoint_ids:
            changes += await history.list_changes(checkpoint_id=checkpoint_id)
        files: list[tuple[FileChange, FileDiff]] = []
        for batch in batched(changes[:_MAX_CALL_FILES], _DIFFS_PER_QUERY, strict=False):
            files += zip(batch, await history.load_diffs(batch), strict=True)
            if sum(len(diff.text) for _, diff in files) > _MAX_CALL_DIFF_LENGTH:
                break
        return CallDiff(files, len(changes) - len(files))

    @engine_method
    async def undo_changes(
        self, conversation_id: str, first_turn: int, paths: Sequence[str] | None, *, force: bool
    ) -> RestoreResult:
        """Undo `first_turn` and all later turns, for `paths` or else for all files."""
        return await self._open_history(conversation_id).undo(first_turn, None, paths, force=force)

    @engine_method
    async def redo_changes(
        self, conversation_id: str, first_turn: int, last_turn: int, paths: Sequence[str] | None
    ) -> RestoreResult:
        return await self._open_history(conversation_id).redo(first_turn, last_turn, paths)

    @engine_method
    def get_head_message_id(self, conversation_id: str) -> str:
        """Return the last message's id, or "" if another process has deleted the conversation."""
        try:
            return self._workbench.journal.get_conversation(conversation_id).head_message_id
        except UsageError:
            return ""

    @engine_method
    def read_message_events(
        self, conversation_id: str, message_ids: Sequence[str]
    ) -> list[ChatEvent]:
        """Return the events that a listener would have received for the stored `message_ids`."""
        journal = self._workbench.journal
        return [
            (MessageAdded(*journal.read_messages(conversation_id, entry.message_id, 1)), entry)
            for entry in read_message_entries(journal, conversation_id, message_ids)
        ]

    @engine_method
    def list_turns_after(self, conversation_id: str, message_id: str) -> set[int]:
        """Return the turns that follow `message_id` on the active branch. "" selects all."""
        journal = self._workbench.journal
        head_message_id = journal.get_conversation(conversation_id).head_message_id
        lineage = reversed(journal.get_lineage(conversation_id, head_message_id))
        later_messages = takewhile(lambda item: item[0] != message_id, lineage)
        prompt_ids = [later_id for later_id, role in later_messages if is_prompt_role(role)]
        return {entry.turn for entry in read_message_entries(journal, conversation_id, prompt_ids)}

    def _open_history(self, conversation_id: str) -> ChangeHistory:
        return ChangeHistory(self._workbench.home, self._workbench.journal, conversation_id)


def _predict_skips(changes: Iterable[FileChange]) -> dict[str, str]:
    reasons: dict[str, str] = {}
    latest_changes: dict[str, FileChange] = {}
    for change in changes:
        if change.is_undone:
            continue
        previous = latest_changes.get(change.path)
        latest_changes[change.path] = change
        if change.warning not in ("", UNVERIFIED_WARNING):
            reasons[change.path] = change.warning
        elif previous and not previous.after.is_equivalent(change.before):
            reasons[change.path] = "it was changed between two turns"
    for path, change in latest_changes.items():
        if path not in reasons and _is_edited(change):
            reasons[path] = _EDITED_REASON
    return reasons


def _is_edited(change: FileChange) -> bool:
    try:
        current = read_path_state(change.root, change.path, compute_digest)
    except OSError:  # The undo reports it.
        return False
    is_directory_presence = {change.before.kind, change.after.kind} == {"absent", "directory"}
    is_reverted = is_directory_presence and current.is_equivalent(change.before)
    return not (is_reverted or current.is_equivalent(change.after))
