"""The inputs that can start a turn."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from hookbench.engine.messages import Message
from hookbench.engine.tools.base import Tool, ToolContext
from hookbench.engine.utils.json_values import JsonObject


@dataclass(frozen=True, slots=True)
class Invocation:
    """A prompt function as a turn's input. It is rendered only after the `input` verdict."""

    function: str
    arguments: JsonObject
    render: Callable[[JsonObject, ToolContext], Awaitable[tuple[Sequence[Message], JsonObject]]]
    """Gives the messages, and the sampling settings that go with them."""
    select_tools: Callable[[ToolContext], Sequence[Tool]] = lambda _: ()
    """Chooses what the model may call. The setting `tool_choice` may require one round of calls."""


type TurnInput = str | Message | Invocation
"""What starts a turn. A `Message` is the user's, with its attachments."""
