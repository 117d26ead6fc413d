"""The file changes of the displayed conversation, which its cards, rows and dialogs share."""

import asyncio
from collections.abc import Awaitable, Sequence

from PySide6.QtCore import QObject, QTimer, Signal

from hookbench.engine.errors import HookbenchError
from hookbench.ui.engine_client.app_context import AppContext
from hookbench.ui.engine_client.live_chat import LiveChat
lazy from hookbench.engine.tools.workspace.checkpoints.results import (
    CallSummary,
    ChangeSummary,
    RestoreResult,
    TurnSummary,
)

_POLL_INTERVAL_MS = 2000
_RUNNING_REASON = "Undo is unavailable while a turn is running."


class ChangeTracker(QObject):
    """Caches the summary of one conversation's checkpoints, and runs its undos and redos."""

    changed = Signal()

    def __init__(self, app_context: AppContext) -> None:
        super().__init__()
        self.app_context = app_context
        self.live_chat: LiveChat | None = None
        self.turns: dict[int, TurnSummary] = {}
        """The turns that changed files, on all branches, by number in ascending order."""
        self.progress_text = ""
        """Describes the undo or redo that is running, if any."""
        self.errors: dict[int, str] = {}
        """By turn, why its last undo or redo failed."""
        self._calls: dict[str, list[CallSummary]] = {}
        self._restores: Sequence[RestoreResult] | None = None
        self._head_message_id = ""
        self._load_lock = asyncio.Lock()
        # Another process, such as `hookbench undo`, sends no events.
        self._poll_timer = QTimer(self, interval=_POLL_INTERVAL_MS)
        self._poll_timer.timeout.connect(lambda: app_context.spawn_task(self._poll_journal()))

    @property
    def disabled_reason(self) -> str:
        """Why no undo or redo can start now, or "" if one can."""
        is_running = self.live_chat and self.live_chat.pending_turn
        return _RUNNING_REASON if is_running else self.progress_text

    @property
    def undoable_turns(self) -> list[int]:
        """The turns with changes that have not been undone, in ascending order."""
        turns = self.turns.values()
        return [summary.turn for summary in turns if summary.undone_count < summary.file_count]

    def set_chat(self, live_chat: LiveChat | None) -> None:
        if live_chat is self.live_chat:
            return
        if self.live_chat:
            self.live_chat.changed.disconnect(self.changed)
        self.live_chat = live_chat
        self.turns, self.errors, self._calls, self._restores = {}, {}, {}, None
        self._poll_timer.stop()
        if live_chat:
            live_chat.changed.connect(self.changed)
        self.changed.emit()

    def get_calls(self, parent_message_id: str) -> Sequence[CallSummary]:
        """Return the checkpoints of the tool message whose parent is `parent_message_id`."""
        return self._calls.get(parent_message_id, ())

    def find_last_restore(self, turn: int, *, include_redo: bool = True) -> RestoreResult | None:
        """Return the latest undo or redo that covered `turn`."""
        for restore in reversed(self._restores or ()):
            is_covered = restore.first_turn <= turn <= restore.last_turn
            if is_covered and (include_redo or not restore.is_redo):
                return restore
        return None

    def schedule_reload(self) -> asyncio.Task[None]:
        return self.app_context.spawn_task(self.reload_summary())

    async def wait_for_summary(self) -> None:
        """Return when the reloads that have already started are finished."""
        async with self._load_lock:
            pass

    async def reload_summary(self) -> None:
        """Load the summary, and relay the notices of new undos to the chat's views."""
        async with self._load_lock:
            if not (live_chat := self.live_chat):
                return
            service = self.app_context.changes
            try:
                summary = await service.summarize_changes(live_chat.id)
            except HookbenchError as error:  # The chat must open even if its checkpoints do not.
                self.app_context.bridge.failed.emit(str(error))
                return
            known_count = len(summary.restores if self._restores is None else self._restores)
            notice_ids = [restore.message_id for restore in summary.restores[known_count:]]
            events = (
                await service.read_message_events(live_chat.id, notice_ids) if notice_ids else []
            )
            if live_chat is self.live_chat:
                self._set_summary(summary)
            if events:
                live_chat.events_received.emit(events)

    async def undo_turn(
        self, turn: int, paths: Sequence[str] | None = None, *, force: bool = False
    ) -> RestoreResult | None:
        """Undo `turn` and all later turns. Return `None` if the undo is disabled or fails."""
        if self.disabled_reason or not self.live_chat:
            return None
        undo = self.app_context.changes.undo_changes(self.live_chat.id, turn, paths, force=force)
        return await self._run_restore(turn, "Undoing…", undo)

    async def redo_turn(self, turn: int, paths: Sequence[str] | None = None) -> None:
        """Redo all the turns that were undone together with `turn`."""
        if self.disabled_reason or not self.live_chat:
            return
        undo = self.find_last_restore(turn, include_redo=False)
        turn_range = (undo.first_turn, undo.last_turn) if undo else (turn, turn)
        redo = self.app_context.changes.redo_changes(self.live_chat.id, *turn_range, paths)
        await self._run_restore(turn, "Redoing…", redo)

    async def _run_restore(
        self, turn: int, progress_text: str, restore: Awaitable[RestoreResult]
    ) -> RestoreResult | None:
        errors = self.errors  # `set_chat` replaces it, so an error never shows in another chat.
        errors.clear()
        self.progress_text = progress_text
        self.changed.emit()
        try:
            result = await restore
        except HookbenchError as error:
            errors[turn], result = str(error), None
        finally:
            self.progress_text = ""
        await self.reload_summary()
        self.changed.emit()
        return result

    async def _poll_journal(self) -> None:
        if self.disabled_reason or not self.live_chat:
            return
        head_message_id = await self.app_context.changes.get_head_message_id(self.live_chat.id)
        if head_message_id not in ("", self._head_message_id):
            self._head_message_id = head_message_id
            await self.reload_summary()

    def _set_summary(self, summary: ChangeSummary) -> None:
        self.turns = {turn.turn: turn for turn in summary.turns if turn.file_count}
        self._restores = summary.restores
        self._calls = {}
        for turn in summary.turns:
            for call in turn.calls:
                self._calls.setdefault(call.parent_message_id, []).append(call)
        if self.turns:
            self._poll_timer.start()
        self.changed.emit()
