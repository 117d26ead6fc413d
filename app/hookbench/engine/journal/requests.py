"""Rebuilding the model request that a `pre_model_call` step stores."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import cast

from hookbench.engine.journal.entries import BodyGetter, Entry, StepEntry
from hookbench.engine.journal.request_compaction import expand_request
from hookbench.engine.journal.serialization import deserialize_message, get_body_hashes
from hookbench.engine.messages import Message, Role
from hookbench.engine.utils.json_values import Json, JsonObject


@dataclass(frozen=True, slots=True)
class MessageRange:
    """The stored messages from `first_id` to `last_id` on one branch, excluding notices."""

    first_id: str
    last_id: str


@dataclass(frozen=True, slots=True)
class InlineMessage:
    """A message outside the message tree, such as a system prompt or a truncated result."""

    data: JsonObject

    @property
    def role(self) -> Role:
        return cast("Role", self.data["role"])

    @property
    def content_hash(self) -> str:
        return cast("str", self.data["content"])

    def load_message(self, get_body: BodyGetter) -> Message:
        return deserialize_message(self.data, get_body)


type RequestPart = MessageRange | InlineMessage


def get_request_parts(step: StepEntry, get_body: BodyGetter) -> list[RequestPart]:
    """Return the parts of the request in `step`. `get_body` is called only for shared prefixes."""
    return [
        MessageRange(part["first"], part["last"]) if "first" in part else InlineMessage(part)
        for part in expand_request(step.data, get_body)
    ]


def rebuild_request(
    step: StepEntry, get_body: BodyGetter, iter_ancestors: Callable[[str], Iterable[Message]]
) -> list[Message]:
    """Return the messages that were sent to the model after `step`.

    `iter_ancestors` yields the message with the given id, then its ancestors, newest first.
    """
    messages: list[Message] = []
    for part in get_request_parts(step, get_body):
        if isinstance(part, InlineMessage):
            messages.append(part.load_message(get_body))
            continue
        newest_first = []
        for message in iter_ancestors(part.last_id):
            if message.role != "notice":
                newest_first.append(message)
            if message.id == part.first_id:
                break
        messages += reversed(newest_first)
    return messages


def collect_body_hashes(entry: Entry, get_body: BodyGetter) -> list[str]:
    """Return the hashes of all bodies that `entry` needs, including its request's prefixes."""
    prefix_hashes: list[str] = []

    def get_prefix(digest: str) -> Json:
        prefix_hashes.append(digest)
        return get_body(digest)

    parts = expand_request(entry.data, get_prefix)
    return get_body_hashes(entry.data | {"request": parts}) + prefix_hashes
