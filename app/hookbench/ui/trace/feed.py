"""Loading of a trace view: stored entries in pages, then live events."""

from collections.abc import Callable

from PySide6.QtCore import QObject, QPoint, QTimer, Signal

from hookbench.engine.events import ApprovalPending, TurnEnded
from hookbench.engine.journal.entries import Entry, MessageEntry
from hookbench.engine.traces.queries.filters import TraceFilter
from hookbench.ui.chat.changes.notices import parse_restore_notice
from hookbench.ui.engine_client.app_context import AppContext
from hookbench.ui.engine_client.conversation_feed import ConversationFeed
from hookbench.ui.engine_client.latest_task import LatestTask
from hookbench.ui.engine_client.live_chat import ChatEvent, LiveChat
from hookbench.ui.trace.model import TraceModel
from hookbench.ui.trace.tree import TraceNode
from hookbench.ui.trace.view import TraceView

_PAGE_SIZE = 400
_EXPANDED_TURN_COUNT = 3


class TraceFeed(QObject):
    """Owns a trace model and its view. A filtered feed reloads whenever a turn ends."""

    changed = Signal()

    def __init__(self, app_context: AppContext, name: str) -> None:
        super().__init__()
        self._app_context = app_context
        self.model = TraceModel()
        self.view = TraceView(self.model, name)
        self._conversation_feed = ConversationFeed(
            app_context.bridge,
            self._read_page,
            self._set_entries,
            self._prepend_entries,
            self._on_events,
        )
        self._filter = TraceFilter()
        self._label_task = LatestTask(app_context.bridge, self.view)
        self._newest_seq = self._loaded_seq = -1
        self._fill_timer = QTimer(self.view, singleShot=True, interval=50)
        self._fill_timer.timeout.connect(self._fill_viewport)
        self.view.verticalScrollBar().valueChanged.connect(self._on_scrolled)

    @property
    def live_chat(self) -> LiveChat | None:
        return self._conversation_feed.live_chat

    @property
    def selected_node(self) -> TraceNode | None:
        return self.model.get_node(self.view.currentIndex())

    def set_chat(self, live_chat: LiveChat | None, trace_filter: TraceFilter | None = None) -> None:
        self._filter = trace_filter or TraceFilter()
        self._label_task.cancel()
        self._conversation_feed.follow_chat(live_chat)

    async def select_step(self, predicate: Callable[[TraceNode], bool]) -> None:
        """Select a step that satisfies `predicate` in the latest turn that has one."""

        def find_step() -> TraceNode | None:
            steps = (*turn.iter_subtree() for turn in reversed(self.model.root_nodes))
            return next(filter(predicate, steps), None)

        await self._conversation_feed.load_until(find_step)
        if step := find_step():
            self.view.select_node(step)

    async def _read_page(
        self, conversation_id: str, later_entries: list[Entry] | None
    ) -> list[Entry] | None:
        before_seq = later_entries[0].seq if later_entries else None
        entries = await self._app_context.traces.read_entries(
            conversation_id, self._filter, before_seq, _PAGE_SIZE
        )
        return entries or None

    def _on_scrolled(self, value: int) -> None:
        if value < min(10, self.view.verticalScrollBar().maximum()):
            self._conversation_feed.load_earlier_page()

    def _fill_viewport(self) -> None:
        """Load an earlier page if the view has no scroll range to trigger that."""
        if self.view.isVisible() and not self.view.verticalScrollBar().maximum():
            self._conversation_feed.load_earlier_page()

    def _set_entries(self, entries: list[Entry] | None) -> None:
        self._newest_seq = self._loaded_seq = entries[-1].seq if entries else -1
        self.model.set_entries(entries or [])
        self.view.expand_turns(
            self.model.root_nodes[0 if self._filter else -_EXPANDED_TURN_COUNT :]
        )
        if self.live_chat and self.live_chat.pending_turn and not self._filter:
            for pending in self.live_chat.pending_turn.pending_approvals.values():
                self.model.tree.add_pending_approval(pending)
        self._start_labelling_notices()
        self._update_view(scroll_to_end=True)
        self._fill_timer.start()

    def _prepend_entries(self, entries: list[Entry]) -> None:
        first_visible = self.model.get_node(self.view.indexAt(QPoint(1, 1)))
        added = self.model.prepend_entries(entries)
        self._start_labelling_notices()
        self.view.expand_turns(added if self._filter else ())
        if first_visible:
            self.view.scrollTo(
                self.model.get_index(first_visible), TraceView.ScrollHint.PositionAtTop
            )
        self._fill_timer.start()

    def _on_events(self, batch: list[ChatEvent]) -> None:
        has_turn_ended = any(isinstance(event, TurnEnded) for event, _ in batch)
        if self._filter:
            if has_turn_ended:
                self._conversation_feed.follow_chat(self.live_chat)
            return
        scroll_bar = self.view.verticalScrollBar()
        was_at_end = scroll_bar.value() == scroll_bar.maximum()
        for event, entry in batch:
            if entry and entry.seq > self._newest_seq:
                self._newest_seq = entry.seq
                self.model.tree.add_entry(entry)
            elif isinstance(event, ApprovalPending):
                self.model.tree.add_pending_approval(event)
        if any(isinstance(entry, MessageEntry) for _, entry in batch):
            self._start_labelling_notices()
        self._update_view(was_at_end)
        if has_turn_ended and was_at_end and self._should_evict_old_turns():
            self._conversation_feed.follow_chat(self.live_chat)

    def _start_labelling_notices(self) -> None:
        async def label_notices(conversation_id: str) -> None:
            for node in nodes:
                text = await self._app_context.traces.read_message_text(
                    conversation_id, node.message_id
                )
                tree.label_notice(node, *(parse_restore_notice(text) or ("notice", "files")))

        self._label_task.cancel()
        tree = self.model.tree
        if self.live_chat and (nodes := tree.list_unlabelled_notices()):
            self._label_task.start(label_notices(self.live_chat.id))

    def _should_evict_old_turns(self) -> bool:
        """Return whether to reload only the last page. Updates slow down as rows accumulate."""
        is_recent_selected = (
            self.selected_node
            and self.selected_node.turn in self.model.root_nodes[-_EXPANDED_TURN_COUNT:]
        )
        return self._newest_seq - self._loaded_seq > _PAGE_SIZE and not is_recent_selected

    def _update_view(self, scroll_to_end: bool) -> None:
        self.changed.emit()
        if scroll_to_end:
            self.view.scrollToBottom()
        self.view.viewport().update()  # Timing bars rescale as their turn gets longer.
