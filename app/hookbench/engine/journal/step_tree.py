"""Grouping the steps of a turn into a tree of model calls and tool calls."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from hookbench.engine.journal.entries import Entry, MessageEntry, StepEntry


@dataclass(eq=False, slots=True)
class Action:
    """A model call or a tool call. The root action stands for the turn itself."""

    id: str = ""
    subject: str = ""
    """The name of the model or tool."""
    parent: Action | None = None
    """`None` for the root, and for a requested call that has not started."""
    steps: list[StepEntry] = field(default_factory=list)
    """In recorded order, segments included. A reply's `output` step belongs to its model call."""
    children: list[Action] = field(default_factory=list)
    """The actions that started inside this one, such as a prompt function's model calls."""
    requested_calls: dict[str, Action] = field(default_factory=dict)
    """The tool calls in a model call's reply, by id. One that never started has no steps."""
    message: MessageEntry | None = None
    """The assistant or tool message that the action produced."""
    depth: int = 0
    """The number of enclosing calls: 0 for the root and for its direct children."""

    @property
    def pre_step(self) -> StepEntry | None:
        """The step that started the action."""
        return self.steps[0] if self.parent else None

    @property
    def post_step(self) -> StepEntry | None:
        """The last `post_` step, which for a streamed reply covers its earlier segments."""
        return next((step for step in reversed(self.steps) if step.point.startswith("post_")), None)


class StepTree:
    """The actions of one turn, built incrementally from its entries in recorded order."""

    def __init__(self) -> None:
        self.root = Action()
        self._actions: dict[tuple[str, str], Action] = {}
        """The latest action by (parent id, id). Some servers reuse call ids."""
        self._started_actions: dict[str, list[Action]] = {}

    def add_step(self, step: StepEntry) -> Action:
        """Add `step`, and return its action: the root if it belongs to no call."""
        if step.point.startswith("pre_"):
            action = self._start_action(step)
        else:
            known = self._actions.get((step.parent_action_id, step.action_id))
            action = known if known and known.parent else self.root
        action.steps.append(step)
        for call in step.calls:
            requested = action.requested_calls[call.id] = Action(call.id, call.name)
            self._actions[step.parent_action_id, call.id] = requested
        return action

    def add_message(self, entry: MessageEntry) -> Action | None:
        """Attach `entry` to the action that produced it, if any, and return that action."""
        call = entry.call
        # Only top-level actions add messages to the conversation.
        if action := self._actions.get(("", call.id if call else entry.message_id)):
            action.message = entry
        return action

    def _start_action(self, step: StepEntry) -> Action:
        key = step.parent_action_id, step.action_id
        action = self._actions.get(key)
        if action is None or action.steps:
            action = self._actions[key] = Action(step.action_id, step.subject)
        action.parent = self._find_parent(step.parent_action_id)
        action.parent.children.append(action)
        action.depth = 0 if action.parent is self.root else action.parent.depth + 1
        self._started_actions.setdefault(action.id, []).append(action)
        return action

    def _find_parent(self, action_id: str) -> Action:
        candidates = self._started_actions.get(action_id) if action_id else None
        if not candidates:
            return self.root
        # A nested call may reuse the id of the call that encloses it, so prefer one still running.
        return next(filter(_is_running, reversed(candidates)), candidates[-1])


def build_step_tree(entries: Iterable[Entry]) -> StepTree:
    """Return the tree of one turn's `entries`. Only steps and messages are used."""
    tree = StepTree()
    for entry in entries:
        if isinstance(entry, StepEntry):
            tree.add_step(entry)
        elif isinstance(entry, MessageEntry):
            tree.add_message(entry)
    return tree


def _is_running(action: Action) -> bool:
    record = action.steps[0].record
    is_denied = record.mode == "enforce" and record.verdict.decision == "deny"
    return not is_denied and action.post_step is None
