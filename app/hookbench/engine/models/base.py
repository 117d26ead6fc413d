"""The `Model` protocol, with the types of its requests and replies.

Users implement this protocol, so the names in this module are public.
"""

from collections.abc import AsyncGenerator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Literal, Protocol, TypedDict, get_args

from hookbench.engine.events import Sink
from hookbench.engine.messages import Message, ToolCall, Usage
from hookbench.engine.utils.json_values import JsonObject

type CallingMode = Literal["native", "constrained", "text"]
"""How a model requests tool calls."""

type CallingSetting = Literal["auto", CallingMode]
"""A calling mode, or `auto` to select one from the server's abilities."""

CALLING_SETTINGS: tuple[CallingSetting, ...] = ("auto", *get_args(CallingMode.__value__))


class ToolDefinition(TypedDict):
    """What a model is sent about one tool. At run time it is a plain, serializable `dict`."""

    name: str
    description: str
    schema: JsonObject
    """The JSON Schema of the arguments."""


@dataclass(frozen=True, slots=True)
class Abilities:
    """The capabilities that a server reports for a model."""

    window: int | None = None
    """The size of the loaded context window in tokens, if known."""
    native_tools: bool = True
    """Whether the server accepts `Request.tools`."""
    grammar: bool = False
    """Whether the server enforces `Request.grammar`."""
    json_schema: bool = False
    """Whether the server enforces `Request.json_schema`."""
    images: bool = True
    """False only if the server reports that the model is text-only."""


@dataclass(frozen=True, slots=True)
class Request:
    """The input of one model call. It sets at most one of `tools`, `grammar` and `json_schema`."""

    messages: Sequence[Message]
    tools: Sequence[ToolDefinition] = ()
    settings: JsonObject = field(default_factory=dict)
    """Sampling settings under their Chat Completions names."""
    grammar: str = ""
    """A GBNF grammar that the reply must match."""
    json_schema: JsonObject | None = None

    @property
    def must_call(self) -> bool:
        """Whether the reply must contain a tool call."""
        return bool(self.tools) and self.settings.get("tool_choice") == "required"

    def without_tools(self, messages: Sequence[Message]) -> Request:
        """Return a copy with `messages`, and without `tools` or the `tool_choice` setting."""
        settings = {name: value for name, value in self.settings.items() if name != "tool_choice"}
        return replace(self, messages=messages, tools=(), settings=settings)


@dataclass(frozen=True, slots=True)
class Delta:
    """The next chunk of a reply."""

    text: str = ""
    reasoning: str = ""


@dataclass(frozen=True, slots=True)
class Note:
    """A message for the trace, not the reply, such as a retry or a fallback."""

    text: str


@dataclass(frozen=True, slots=True)
class Finish:
    """The last item of a stream."""

    reason: str = "stop"
    calls: Sequence[ToolCall] = ()
    usage: Usage | None = None
    provider_state: JsonObject = field(default_factory=dict)
    """Data such as signatures, which becomes the `provider_state` of the reply's message."""


type Stream = AsyncGenerator[Delta | Note | Finish]
"""Deltas and notes, then one `Finish`. A stream that cannot finish raises `ModelError`."""


SENT_REQUEST_BODIES: ContextVar[list[bytes] | None] = ContextVar("sent_bodies", default=None)
"""If set to a list, the body of each generation request is appended to it."""


class Model(Protocol):
    """A source of replies."""

    @property
    def name(self) -> str: ...

    async def prepare(self, sink: Sink) -> Abilities:
        """Load or probe the model, reporting progress to `sink`. Called before every turn."""

    def stream(self, request: Request) -> Stream:
        """Generate the reply to `request`."""

    async def aclose(self) -> None:
        """Release the model's connections and processes."""
