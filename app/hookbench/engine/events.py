"""The engine's event stream, which the journal, the window and the command line consume.

An event carries only content that its verdicts have released.
"""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from hookbench.engine.messages import Message, ToolCall
from hookbench.engine.utils.json_values import Json, JsonObject

type Outcome = Literal["completed", "blocked", "cancelled", "error"]


@dataclass(frozen=True, slots=True)
class SessionStarted:
    session: str
    policy: JsonObject
    tools: list[JsonObject]
    """Each tool's definition, with `effect`, `source`, `fingerprint` and `offered`."""
    workspace: str = ""
    side_call: str = ""
    """The purpose of a session that adds no turn to the conversation, such as `title`."""


@dataclass(frozen=True, slots=True)
class TurnStarted:
    model: str
    provider: str = ""
    """The kind of the model's profile, if it has one."""


@dataclass(frozen=True, slots=True)
class StepRecorded:
    """One emission at an interception point."""

    record: JsonObject
    """The contract's `InterceptionRecord` as JSON. It holds no content."""
    subject: str = ""
    """The tool's or the model's name."""
    action: str = ""
    """Shared by a `pre_` step and its `post_` step: the id of the call, or of the reply."""
    parent_action: str = ""
    """The action that this step is nested in."""
    is_partial: bool = False
    """The step checked a prefix of a reply that was still streaming."""
    metadata: JsonObject | None = None
    """Host data: token usage, duration, finish reason and approval."""
    content: Json = None
    """The permitted target, at the points whose verdict on it is final."""
    request: Sequence[Message] = ()
    """At `pre_model_call`, the messages that are sent to the model."""
    changes: Sequence[JsonObject] = ()
    """What a transform changed. Removed text is masked."""
    calls: Sequence[ToolCall] = ()
    """At `post_model_call`, the reply's calls. Their arguments are not yet checked."""
    proposed: JsonObject | None = None
    """At `pre_tool_call`, the arguments before the user's edit, unless a rule rewrote them."""


@dataclass(frozen=True, slots=True)
class ApprovalPending:
    """A step waits for the approver. Its `StepRecorded` follows the decision."""

    point: str
    subject: str
    action: str


@dataclass(frozen=True, slots=True)
class MessageAdded:
    message: Message


@dataclass(frozen=True, slots=True)
class TextReleased:
    """Permitted text of a streaming reply. A later `MessageAdded` with this id has all of it."""

    reply_id: str
    text: str = ""
    reasoning: str = ""


@dataclass(frozen=True, slots=True)
class RequestSent:
    """The request bodies of a finished model call, in the provider's wire format."""

    action: str
    bodies: Sequence[bytes]


@dataclass(frozen=True, slots=True)
class CallStarted:
    call: ToolCall


@dataclass(frozen=True, slots=True)
class Progress:
    """The state of work that has no other output: a download, a model load or a held reply."""

    text: str
    fraction: float | None = None


@dataclass(frozen=True, slots=True)
class NoteAdded:
    """A host action that has no hook step, such as a retry."""

    text: str
    warning: bool = False
    """Whether the chat shows it too, and not only the trace."""


@dataclass(frozen=True, slots=True)
class TurnEnded:
    outcome: Outcome
    error_message: str = ""


type Event = (
    SessionStarted
    | TurnStarted
    | StepRecorded
    | ApprovalPending
    | MessageAdded
    | TextReleased
    | RequestSent
    | CallStarted
    | Progress
    | NoteAdded
    | TurnEnded
)

type Sink = Callable[[Event], Awaitable[None]]
"""Receives each event. The engine awaits it, and stops if it raises."""


async def discard_event(_: Event) -> None:
    """A sink that ignores every event."""
