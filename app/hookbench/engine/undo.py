"""The file changes of a stored conversation: listing them, their diffs, undo and redo."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial

from hookbench.engine.errors import UsageError
from hookbench.engine.events import MessageAdded
from hookbench.engine.home import Home
from hookbench.engine.journal.store import Journal
from hookbench.engine.journal.writer import ConversationWriter, Listener
from hookbench.engine.messages import Message
from hookbench.engine.utils.threads import run_in_thread_to_completion
lazy from hookbench.engine.tools.workspace.checkpoints import queries, recording, restores
lazy from hookbench.engine.tools.workspace.checkpoints.change_log import (
    StoredChange,
    read_changes,
)
lazy from hookbench.engine.tools.workspace.checkpoints.formatting import format_restore_notice
lazy from hookbench.engine.tools.workspace.checkpoints.results import (
    ChangeSummary,
    FileChange,
    FileDiff,
    RestoreResult,
)
lazy from hookbench.engine.tools.workspace.checkpoints.store import CheckpointStore, open_store


class ChangeHistory:
    """Use it on the journal's thread. Turns are numbered from 1, across all branches."""

    def __init__(
        self, home: Home, journal: Journal, conversation_id: str, listener: Listener | None = None
    ) -> None:
        """`listener` receives the notice of each undo and redo."""
        self._directory = home.checkpoints
        self._journal = journal
        self._conversation_id = conversation_id
        self._writer = ConversationWriter(journal, conversation_id, home.locks, listener)

    async def summarize(self, turn: int | None = None) -> ChangeSummary:
        if not self._directory.exists():
            return ChangeSummary()
        return await self._run_query(
            lambda store: queries.summarize_changes(store, self._conversation_id, turn)
        )

    async def list_changes(
        self, turn: int | None = None, checkpoint_id: int | None = None
    ) -> list[FileChange]:
        """Return the net change to each path in each turn, or in one turn or one call."""
        if not self._directory.exists():
            return []
        return await self._run_query(
            lambda store: queries.list_file_changes(
                read_changes(store, self._conversation_id, turn, turn, checkpoint_id)
            )
        )

    async def load_diff(self, change: FileChange) -> FileDiff:
        return (await self.load_diffs([change]))[0]

    async def load_diffs(self, changes: Sequence[FileChange]) -> list[FileDiff]:
        mask_file = self._journal.masker.mask_file
        return await self._run_query(
            lambda store: [queries.build_diff(store, change, mask_file) for change in changes]
        )

    async def undo(
        self,
        first_turn: int | None = None,
        last_turn: int | None = None,
        paths: Sequence[str] | None = None,
        *,
        force: bool = False,
    ) -> RestoreResult:
        """Revert the changes of `first_turn` to `last_turn`, or only those at or below `paths`.

        By default, `last_turn` is the latest turn. So is `first_turn`, or with `paths`, it is the
        latest turn that changed them. Raise `UsageError` while a turn runs.

        `force` also reverts files that someone else edited. A redo brings those edits back.
        """
        return await self._restore_changes(
            first_turn, last_turn, paths, is_redo=False, is_forced=force
        )

    async def redo(
        self,
        first_turn: int | None = None,
        last_turn: int | None = None,
        paths: Sequence[str] | None = None,
    ) -> RestoreResult:
        """Reapply undone changes. Without `first_turn`, reapply those of the latest undo."""
        return await self._restore_changes(first_turn, last_turn, paths, is_redo=True)

    async def finish_interrupted_restore(self) -> list[RestoreResult]:
        """Finish and report an undo whose process died. The caller holds the conversation lock."""
        if not self._directory.exists():
            return []
        results = await self._run_update(
            lambda store: restores.resume_restores(store, self._conversation_id)
        )
        await self._report_results(results)
        return results

    async def has_unreported_restore(self, last_message_id: str) -> bool:
        """Return whether an undo affects a branch, but has its notice on another branch."""
        if not (last_message_id and self._directory.exists()):
            return False
        positions = await self._run_query(
            lambda store: restores.read_restored_positions(store, self._conversation_id)
        )
        if not positions:
            return False
        lineage = dict(self._journal.get_lineage(self._conversation_id, last_message_id))
        return any(parent in lineage and notice not in lineage for notice, parent in positions)

    async def _restore_changes(
        self,
        first_turn: int | None,
        last_turn: int | None,
        paths: Sequence[str] | None,
        *,
        is_redo: bool,
        is_forced: bool = False,
    ) -> RestoreResult:
        turn_count = validate_turn(self._journal, self._conversation_id, first_turn)

        def restore_in_thread(store: CheckpointStore, start: int | None) -> RestoreResult:
            changes = read_changes(store, self._conversation_id, start, last_turn)
            names = None if paths is None else restores.to_workspace_paths(paths, changes)
            changes = [c for c in changes if (c.undone_by is not None) == is_redo]
            if start is None:
                changes = _select_latest(changes, names, is_redo)
            repositories = []
            if start and paths is None and not is_redo:
                repositories = restores.read_changed_repositories(
                    store, self._conversation_id, start, last_turn
                )
            return restores.restore_changes(
                store,
                self._conversation_id,
                changes,
                names,
                is_redo=is_redo,
                is_forced=is_forced,
                repositories=repositories,
            )

        if first_turn is None and paths is None and not is_redo:
            first_turn = last_turn or turn_count
        with self._writer.acquire_lock():
            interrupted = await self.finish_interrupted_restore()
            # Repeating an interrupted command must not also revert the changes before it.
            for result in interrupted:
                is_repeated = result.is_redo == is_redo and first_turn in (None, result.first_turn)
                if (
                    is_repeated
                    and is_forced == result.is_forced
                    and set(paths or ()) <= set(result.restored)
                ):
                    return result
            if not self._directory.exists():
                return RestoreResult(is_redo)
            result = await self._run_update(partial(restore_in_thread, start=first_turn))
            if result.message_id:
                await self._report_results([result])
        return result

    async def _report_results(self, results: Sequence[RestoreResult]) -> None:
        journal, conversation_id = self._journal, self._conversation_id
        for result in results:
            if journal.read_messages(conversation_id, result.message_id, 1):
                continue
            head_id = journal.get_conversation(conversation_id).head_message_id
            head = journal.read_messages(conversation_id, head_id, 1)
            notice = Message(
                "notice",
                format_restore_notice(result),
                labels=head[0].labels if head else (),
                id=result.message_id,
                parent=head_id,
                is_for_model=True,
            )
            await self._writer.record_event(MessageAdded(notice))
        if results:
            await self._run_update(lambda store: restores.mark_reported(store, conversation_id))

    async def _run_query[T](self, function: Callable[[CheckpointStore], T]) -> T:
        return await asyncio.to_thread(self._call_with_store, function)

    async def _run_update[T](self, function: Callable[[CheckpointStore], T]) -> T:
        """A cancellation must not release the conversation lock while files are being restored."""
        return await run_in_thread_to_completion(partial(self._call_with_store, function))

    def _call_with_store[T](self, function: Callable[[CheckpointStore], T]) -> T:
        with open_store(self._directory) as store:
            recording.close_interrupted_checkpoints(store, self._conversation_id)
            return function(store)


def validate_turn(journal: Journal, conversation_id: str, turn: int | None) -> int:
    """Return the conversation's turn count. Raise `UsageError` if `turn` is not one of them."""
    journal.get_conversation(conversation_id)
    turn_count = journal.get_position(conversation_id).turn_count
    if turn is not None and not 1 <= turn <= turn_count:
        raise UsageError(f"turn must be between 1 and {turn_count}, got {turn}.")
    return turn_count


def _select_latest(
    changes: list[StoredChange], paths: Sequence[str] | None, is_redo: bool
) -> list[StoredChange]:
    """Return the changes of the latest turn, or for a redo the latest undo, that has `paths`."""

    def get_group(change: StoredChange) -> int:
        return (change.undone_by or 0) if is_redo else change.turn

    if paths is None:
        latest = max(map(get_group, changes), default=0)
        return [change for change in changes if get_group(change) == latest]

    def is_match(change: StoredChange, path: str) -> bool:
        return f"{change.path}/".startswith(f"{path}/")

    visible = [change for change in changes if change.is_visible]
    latest_groups = {
        path: max((get_group(change) for change in visible if is_match(change, path)), default=0)
        for path in paths
    }
    # A change that matches no path may be a directory or a hard link that a match depends on.
    return [
        change
        for change in changes
        if get_group(change)
        in ([g for p, g in latest_groups.items() if is_match(change, p)] or latest_groups.values())
    ]
