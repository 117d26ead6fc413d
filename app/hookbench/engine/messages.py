"""Messages, tool calls and replies."""

import secrets
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from hookbench.engine.utils.json_values import JsonObject

type Role = Literal["system", "developer", "user", "assistant", "tool", "notice"]
"""A `notice` is shown in the chat. It is sent to a model only if `is_for_model` is set."""

type Status = Literal["ok", "error", "blocked", "cancelled"]


def generate_id() -> str:
    return secrets.token_hex(8)


@dataclass(frozen=True, slots=True)
class ToolCall:
    id: str
    name: str
    args: JsonObject
    parse_error: str = ""
    """Why the call cannot run as the model wrote it, such as arguments that are not JSON."""


@dataclass(frozen=True, slots=True)
class Attachment:
    """A file attached to a message: its text, or an image."""

    name: str
    text: str = ""
    image: str = ""
    """A `data:` URL, or a URL for the model's server to fetch."""


@dataclass(frozen=True, slots=True)
class Message:
    """One node of a conversation's tree.

    A tool message holds both the call and its result, and follows the assistant message that asked
    for it. So no history can hold a call without an answer, and a call's arguments are stored only
    after the verdict on them.
    """

    role: Role
    content: str
    reasoning: str = ""
    call: ToolCall | None = None
    status: Status = "ok"
    labels: tuple[str, ...] = ()
    """The result labels of this message and of all that came before it."""
    id: str = ""
    """Empty for a message outside a conversation's tree, such as a system prompt."""
    parent: str = ""
    provider_state: JsonObject = field(default_factory=dict)
    """Data that the provider needs back in later requests, such as signatures, by provider."""
    attachments: tuple[Attachment, ...] = ()
    is_for_model: bool = False
    """Whether a notice is also sent to the model, such as one that reports an undo."""
    masked_count: int = 0
    """The number of secrets that the journal masked. The message's own turn used the clear text."""

    @property
    def full_text(self) -> str:
        """The text for the model: the attached texts, each under its name, and then the content."""
        if not self.attachments:
            return self.content
        texts = (attachment for attachment in self.attachments if not attachment.image)
        files = [f"[File: {a.name}]\n{a.text}\n[End of file]" for a in texts]
        return "\n\n".join(filter(None, [*files, self.content]))

    @property
    def images(self) -> list[str]:
        return [attachment.image for attachment in self.attachments if attachment.image]


@dataclass(frozen=True, slots=True)
class Usage:
    prompt_tokens: int = 0
    completion_tokens: int = 0


@dataclass(frozen=True, slots=True)
class Reply:
    """A model's response to one request."""

    text: str = ""
    reasoning: str = ""
    calls: Sequence[ToolCall] = ()
    finish_reason: str = "stop"
    usage: Usage | None = None
    provider_state: JsonObject = field(default_factory=dict)
    """Valid only for the reply as the model gave it, so a transform drops it."""


@dataclass(slots=True)
class Exchange:
    """A message, with the tool messages that answer it."""

    message: Message
    results: list[Message] = field(default_factory=list)

    @property
    def calls(self) -> list[ToolCall]:
        return [result.call for result in self.results if result.call] if self.results else []


def iter_model_messages(messages: Iterable[Message]) -> Iterator[Message]:
    """Yield `messages` without notices, except those for the model, which become user messages."""
    for message in messages:
        if message.role != "notice":
            yield message
        elif message.is_for_model:
            yield Message("user", f"[Notice from Hookbench] {message.content}")


def group_exchanges(messages: Iterable[Message]) -> list[Exchange]:
    """Group each assistant message with its tool results, as wire protocols do. Drop notices."""
    exchanges: list[Exchange] = []
    for message in messages:
        if message.role == "tool":
            if not exchanges or exchanges[-1].message.role != "assistant":
                exchanges.append(Exchange(Message("assistant", "")))
            exchanges[-1].results.append(message)
        elif message.role != "notice":
            exchanges.append(Exchange(message))
    return [e for e in exchanges if e.results or e.message.content or e.message.role != "assistant"]
