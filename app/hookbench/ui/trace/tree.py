"""The rows of the trace view: turns, their steps, and nested steps."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from hookbench.engine.events import ApprovalPending
from hookbench.engine.hooks.policy.binding import TOOL_POINTS
from hookbench.engine.journal.entries import (
    EndEntry,
    Entry,
    MessageEntry,
    NoteEntry,
    StepEntry,
    TurnEntry,
)
from hookbench.engine.journal.step_tree import Action, StepTree
from hookbench.engine.traces.formatting import describe_approval_terms
from hookbench.ui.trace.indicators import (
    NOTE,
    OUTCOME_INDICATORS,
    RESTORE,
    RUNNING,
    STREAMING,
    WAITING,
    get_step_indicator,
)
from hookbench.ui.widgets.banners import StatusIndicator

_SIDE_CALL_TITLES = frozendict(title="Title generation")


@dataclass(eq=False, slots=True)
class TraceNode:
    title: str
    subject: str
    indicator: StatusIndicator
    entry: Entry | None = None
    is_provisional: bool = False
    """Whether the step is still streaming or awaiting approval. Its final entry updates it."""
    start_time: float = 0
    end_time: float = 0
    """The POSIX times of a turn's duration, or of the call that follows a `pre_` step."""
    end_entry: EndEntry | None = None
    """Set on a turn that has ended."""
    message_id: str = ""
    """The id of the chat message that the step produced."""
    children: list[TraceNode] = field(default_factory=list)
    parent: TraceNode | None = None
    row_index: int = 0
    """May be negative for a root node, so that prepending a page renumbers no existing node."""

    @property
    def turn(self) -> TraceNode:
        """The root node that contains this node."""
        return self.parent.turn if self.parent else self

    @property
    def turn_number(self) -> int:
        """The turn number, or 0 outside a turn."""
        return self.entry.turn if self.entry else 0

    @property
    def tool_name(self) -> str:
        """The tool of a step at a tool point, or an empty string."""
        if self.title not in TOOL_POINTS:
            return ""
        return self.entry.subject if isinstance(self.entry, StepEntry) else self.subject

    def has_same_entry(self, other: TraceNode) -> bool:
        return bool(self.entry and other.entry and self.entry.seq == other.entry.seq)

    def iter_subtree(self) -> Iterator[TraceNode]:
        yield self
        for child in self.children:
            yield from child.iter_subtree()


class TraceTree:
    """Builds display nodes from entries in recorded order. `StepTree` determines their nesting.

    A subclass can observe changes by overriding `_insert_node` and `_notify_changed`.
    """

    def __init__(self) -> None:
        self.root_nodes: list[TraceNode] = []
        self._side_call = ""
        """The purpose of the previous entry's side call, or "" for the main session."""
        self._start_group(None)

    def add_entry(self, entry: Entry) -> None:
        time = entry.time.timestamp()
        side_call = entry.metadata.side_call if isinstance(entry, StepEntry) else ""
        if isinstance(entry, TurnEntry):
            title = f"Turn {entry.turn}"
            self._start_group(TraceNode(title, entry.model, RUNNING, entry, start_time=time))
        elif not (entry.turn or (side_call and side_call == self._side_call)):
            self._start_group(None)
        if side_call and not self._group:
            title = _SIDE_CALL_TITLES.get(side_call, side_call.capitalize())
            self._start_group(TraceNode(title, "side call", NOTE, start_time=time))
        self._side_call = side_call
        if self._group:
            self._group.end_time = time
        match entry:
            case StepEntry():
                self._add_step(entry, time)
            case MessageEntry() if entry.role == "notice" and not entry.turn:
                node = TraceNode("notice", "", RESTORE, entry, message_id=entry.message_id)
                self._insert_node(node, None)
            case MessageEntry():
                self._attach_message(entry)
            case NoteEntry():
                self._insert_node(TraceNode("note", entry.text, NOTE, entry), self._group)
            case EndEntry() if self._group and self._group.entry:
                self._end_turn(self._group, entry)

    def add_pending_approval(self, pending: ApprovalPending) -> None:
        node = TraceNode(pending.point, pending.subject, WAITING, is_provisional=True)
        self._insert_or_update_step(node, pending.action, self._group)

    def list_unlabelled_notices(self) -> list[TraceNode]:
        """Return the undo and redo nodes that await `label_notice`. An entry has no text."""
        return [node for node in self.root_nodes if node.indicator is RESTORE and not node.subject]

    def label_notice(self, node: TraceNode, title: str, subject: str) -> None:
        node.title, node.subject = title, subject
        self._notify_changed(node)

    def _start_group(self, group: TraceNode | None) -> None:
        """Put later steps under `group`, a turn or a side call, or at the top level if `None`."""
        self._group = group
        self._step_tree = StepTree()
        self._pre_nodes: dict[Action | None, TraceNode] = {}
        self._nodes_by_action_id: dict[str, list[TraceNode]] = {}
        if group:
            self._insert_node(group, None)

    def _end_turn(self, turn: TraceNode, entry: EndEntry) -> None:
        duration_text = f"{turn.end_time - turn.start_time:.1f} s"
        completed = StatusIndicator("check-circle", duration_text, "muted")
        turn.indicator = OUTCOME_INDICATORS.get(entry.outcome, completed)
        turn.end_entry = entry
        self._notify_changed(turn)
        for node in turn.iter_subtree():
            if node.indicator == STREAMING:
                node.indicator = OUTCOME_INDICATORS["cancelled"]
                self._notify_changed(node)

    def _add_step(self, step: StepEntry, time: float) -> None:
        action = self._step_tree.add_step(step)
        node = TraceNode(
            step.point,
            _format_subject(step),
            get_step_indicator(step),
            step,
            is_provisional=step.is_partial,
            start_time=time,
            end_time=time,
        )
        parent = self._pre_nodes.get(action.parent, self._group)
        node = self._insert_or_update_step(node, step.action_id, parent)
        if step is action.pre_step:
            self._pre_nodes[action] = node
        elif step.point.startswith("post_") and action in self._pre_nodes:
            self._pre_nodes[action].end_time = time

    def _insert_or_update_step(
        self, node: TraceNode, action_id: str, parent: TraceNode | None
    ) -> TraceNode:
        """Update the step's provisional node or insert `node`, and return the node in the tree."""
        action_nodes = self._nodes_by_action_id.setdefault(action_id, [])
        for existing in action_nodes if self._group else self.root_nodes[-1:]:
            if existing.is_provisional and existing.title == node.title:
                existing.subject = node.subject
                existing.indicator = node.indicator
                existing.entry = node.entry
                existing.is_provisional = node.is_provisional
                existing.start_time = node.start_time
                existing.end_time = node.end_time
                self._notify_changed(existing)
                return existing
        action_nodes.append(node)
        self._insert_node(node, parent)
        return node

    def _attach_message(self, entry: MessageEntry) -> None:
        # By id, not through `StepTree`: a filtered trace may lack the action's `pre_` step.
        if entry.role == "user":
            action_id = ""  # The `input` step belongs to no action.
        else:
            action_id = entry.call.id if entry.call else entry.message_id
        for node in self._nodes_by_action_id.get(action_id, ()):
            node.message_id = node.message_id or entry.message_id

    def _insert_node(self, node: TraceNode, parent: TraceNode | None) -> None:
        siblings = parent.children if parent else self.root_nodes
        node.parent = parent
        node.row_index = siblings[-1].row_index + 1 if siblings else 0
        siblings.append(node)

    def _notify_changed(self, node: TraceNode) -> None:
        """Called after the displayed fields of `node` change."""


def _format_subject(step: StepEntry) -> str:
    metadata = step.metadata
    if metadata.completion_tokens is None:
        return " · ".join(filter(None, [step.subject, describe_approval_terms(step)]))
    return f"{(metadata.prompt_tokens or 0) + metadata.completion_tokens:,} tokens"
