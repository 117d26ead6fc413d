"""A trace's entries, regrouped into turns and the content that each step was checked with."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from agent_hooks import HostError, InterceptionRecord

from hookbench.engine.hooks.context import INCREMENTAL
from hookbench.engine.journal.entries import BodyGetter, MessageEntry, StepEntry
from hookbench.engine.journal.requests import InlineMessage, get_request_parts, rebuild_request
from hookbench.engine.journal.step_tree import Action, StepTree
from hookbench.engine.messages import Message, Reply, ToolCall
from hookbench.engine.utils.json_values import Json, as_text


@dataclass(frozen=True, slots=True)
class RecordedBranch:
    """The messages from the start of a conversation to `message`."""

    message: Message
    parent: RecordedBranch | None

    def __reversed__(self) -> Iterator[Message]:
        branch: RecordedBranch | None = self
        while branch:
            yield branch.message
            branch = branch.parent

    def __iter__(self) -> Iterator[Message]:
        return reversed(list(reversed(self)))


@dataclass(eq=False)
class RecordedStep:
    entry: StepEntry
    action: Action
    message_count: int
    """How many messages the turn had before this step."""
    content: Json
    """The permitted target, at the points where the journal stores it."""
    proposed: Json
    """A call's arguments before the user's edit."""

    @cached_property
    def record(self) -> InterceptionRecord:
        return self.entry.record.to_sdk_record()

    @property
    def labels(self) -> tuple[str, ...]:
        """The labels that this step added to the turn when it was recorded."""
        return self.entry.labels if self.record.proceeds else ()

    @property
    def is_incomplete_stream(self) -> bool:
        """Whether the host itself denied the text of a broken stream."""
        return self.entry.record.verdict.reason == HostError.STREAMING_UNSUPPORTED.value


class TraceReader:
    """The content of a trace, as far as it has been read."""

    def __init__(self, get_body: BodyGetter) -> None:
        self.get_body = get_body
        self.branches: dict[str, RecordedBranch] = {}

    def add_message(self, entry: MessageEntry) -> Message:
        message = entry.load_message(self.get_body)
        self.branches[message.id] = RecordedBranch(message, self.branches.get(message.parent))
        return message

    def read_optional_body(self, body_hash: str) -> Json:
        return self.get_body(body_hash) if body_hash else None

    def read_request(self, step: StepEntry) -> list[Message]:
        return rebuild_request(
            step, self.get_body, lambda message_id: reversed(self.branches.get(message_id, ()))
        )

    def read_system_prompt(self, step: StepEntry) -> str:
        """Return the system prompt of the request in `step`, which the history does not hold."""
        match get_request_parts(step, self.get_body):
            case [InlineMessage(role="system") as part, *_]:
                return as_text(self.get_body(part.content_hash))
        return ""

    def read_call(self, action: Action) -> ToolCall:
        """Return a tool call as the model or template made it, as far as that was stored."""
        step, stored_call = action.pre_step, self._read_message(action).call
        body_hashes = [step.proposed_hash, step.content_hash] if step else []
        versions = [*map(self.read_optional_body, body_hashes), stored_call and stored_call.args]
        args = next((version for version in versions if isinstance(version, dict)), {})
        parse_error = stored_call.parse_error if stored_call else ""
        return ToolCall(action.id, action.subject, args, parse_error)

    def read_reply(self, step: RecordedStep) -> Reply:
        """Return the reply that a `post_model_call` or `output` step checked."""
        action, message = step.action, self._read_message(step.action)
        text = message.content
        if not (action.message or action.requested_calls) and action.parent:
            # A nested reply is not a message, but a prompt function returns its last one.
            result_step = action.parent.post_step
            text = as_text(self.read_optional_body(result_step.content_hash)) if result_step else ""
        if step.entry.is_partial:
            return Reply(text, message.reasoning, finish_reason=INCREMENTAL)
        calls = [self.read_call(call) for call in action.requested_calls.values()]
        return Reply(text, message.reasoning, calls, step.entry.metadata.finish_reason or "stop")

    def _read_message(self, action: Action) -> Message:
        if action.message and (branch := self.branches.get(action.message.message_id)):
            return branch.message
        return Message("assistant", "")


class RecordedTurn:
    """The steps of one turn, or the single step that starts or ends a session."""

    def __init__(self, reader: TraceReader) -> None:
        self.messages: list[Message] = []
        self._reader = reader
        self._tree = StepTree()
        self._steps: dict[object, RecordedStep] = {}

    @property
    def steps(self) -> list[RecordedStep]:
        """In the order that their contexts were built, which determines counts and labels."""
        return sorted(self._steps.values(), key=lambda step: step.entry.record.sequence)

    def add_step(self, entry: StepEntry) -> None:
        """Of a streamed reply's verdicts only the last is kept, since it covers the others."""
        step = RecordedStep(
            entry,
            self._tree.add_step(entry),
            len(self.messages),
            self._reader.read_optional_body(entry.content_hash),
            self._reader.read_optional_body(entry.proposed_hash),
        )
        is_reply = entry.point == "post_model_call" and not step.is_incomplete_stream
        self._steps[step.action if is_reply else step] = step

    def add_message(self, entry: MessageEntry, message: Message) -> None:
        self._tree.add_message(entry)
        self.messages.append(message)
