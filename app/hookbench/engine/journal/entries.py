"""The journal's entries as types, one for each kind. docs/trace-format.md defines the format.

Each type is a read-only view of the stored JSON object, so reading an entry costs one `json.loads`
and keys that a later release adds are preserved. The stored keys never change; the properties here
give them their names in code.
"""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import cast

from hookbench.engine.events import Outcome
from hookbench.engine.hooks.policy.binding import Point
from hookbench.engine.journal.records import HookRecord, StepMetadata
from hookbench.engine.journal.serialization import deserialize_message, get_body_hashes
from hookbench.engine.messages import Message, Role
from hookbench.engine.utils.json_values import Json, JsonObject

type BodyGetter = Callable[[str], Json]
"""Returns the body that has the given hash."""


@dataclass(frozen=True, slots=True)
class CallReference:
    """A tool call without its arguments."""

    id: str
    name: str


@dataclass(frozen=True, slots=True)
class Entry:
    """The fields that all entries share. An entry of an unknown kind has only this type."""

    seq: int
    kind: str
    data: JsonObject
    """The stored object, for serializing or displaying it whole. Do not modify it."""

    @property
    def turn(self) -> int:
        """The turn number, from 1, or 0 outside a turn."""
        return cast("int", self.data["turn"])

    @property
    def timestamp(self) -> str:
        """The UTC time as stored: `2027-01-02T10:00:00.000000Z`. It sorts chronologically."""
        return cast("str", self.data["time"])

    @property
    def time(self) -> datetime:
        return datetime.fromisoformat(self.timestamp)

    @property
    def body_hashes(self) -> list[str]:
        """The hashes of the bodies that the entry references directly."""
        return get_body_hashes(self.data)

    @property
    def new_body_hashes(self) -> list[str]:
        """The hashes of the bodies that no earlier entry references."""
        return cast("list[str]", self.data.get("bodies", []))

    @property
    def masked_count(self) -> int:
        """The number of secrets that the journal masked after the turn had used them."""
        return cast("int", self.data.get("masked", 0))

    def _get_text(self, key: str) -> str:
        return cast("str", self.data.get(key, ""))


@dataclass(frozen=True, slots=True)
class SessionEntry(Entry):
    """The start of a hook session."""

    @property
    def session_id(self) -> str:
        return self._get_text("session")

    @property
    def policy_hash(self) -> str:
        return self._get_text("policy")

    @property
    def tools_hash(self) -> str:
        return self._get_text("tools")

    @property
    def workspace(self) -> str:
        return self._get_text("workspace")

    @property
    def side_call(self) -> str:
        """The purpose of a side call's session, such as `title`. Empty for the main session."""
        return self._get_text("aside")


@dataclass(frozen=True, slots=True)
class TurnEntry(Entry):
    """The start of a turn."""

    @property
    def model(self) -> str:
        return self._get_text("model")

    @property
    def provider(self) -> str:
        return self._get_text("provider")


@dataclass(frozen=True, slots=True)
class StepEntry(Entry):
    """One emission at an interception point: the kinds `step` and `segment`.

    A `*_hash` property is empty if the step has no such body.
    """

    @property
    def is_partial(self) -> bool:
        """Whether the verdict covers only the prefix of a reply that was still streaming."""
        return self.kind == "segment"

    @property
    def record(self) -> HookRecord:
        return HookRecord(self.data["record"])

    @property
    def metadata(self) -> StepMetadata:
        return StepMetadata(self.data.get("facts", {}))

    @property
    def point(self) -> Point:
        return cast("Point", self.data["record"]["interception_point"])

    @property
    def subject(self) -> str:
        """The name of the tool or model."""
        return self._get_text("subject")

    @property
    def action_id(self) -> str:
        """The id of the tool call or reply. A `pre_` step and its `post_` step share it."""
        return self._get_text("action")

    @property
    def parent_action_id(self) -> str:
        """The id of the enclosing action, or "" at the top level."""
        return self._get_text("within")

    @property
    def content_hash(self) -> str:
        """The body with the permitted input, arguments or result."""
        return self._get_text("content")

    @property
    def changes_hash(self) -> str:
        """The body with a transform's changes, as `[{path, before, after}]`."""
        return self._get_text("changes")

    @property
    def proposed_hash(self) -> str:
        """The body with a tool call's arguments before the user edited them."""
        return self._get_text("proposed")

    @property
    def labels(self) -> tuple[str, ...]:
        """The labels that the step added: those of its verdict, and those of a tool's result."""
        return tuple(dict.fromkeys((*self.record.verdict.result_labels, *self.metadata.labels)))

    @property
    def has_request(self) -> bool:
        """Whether the step stores a model request, which `rebuild_request` returns."""
        return "request" in self.data

    @property
    def calls(self) -> list[CallReference]:
        """At `post_model_call`, the tool calls in the reply."""
        return [CallReference(call["id"], call["name"]) for call in self.data.get("calls", ())]


@dataclass(frozen=True, slots=True)
class MessageEntry(Entry):
    """A node of the conversation's message tree."""

    @property
    def message_id(self) -> str:
        return self._get_text("id")

    @property
    def parent_id(self) -> str:
        return self._get_text("parent")

    @property
    def role(self) -> Role:
        return cast("Role", self.data["role"])

    @property
    def call(self) -> CallReference | None:
        """The call that a tool message holds."""
        call = self.data.get("call")
        return CallReference(call["id"], call["name"]) if call else None

    def load_message(self, get_body: BodyGetter) -> Message:
        return deserialize_message(self.data, get_body)


@dataclass(frozen=True, slots=True)
class NoteEntry(Entry):
    """A host action that has no hook step, such as a retry."""

    @property
    def text(self) -> str:
        return self._get_text("text")

    @property
    def is_warning(self) -> bool:
        """Whether the note was also shown in the chat."""
        return bool(self.data.get("warning"))


@dataclass(frozen=True, slots=True)
class EndEntry(Entry):
    """The end of a turn."""

    @property
    def outcome(self) -> Outcome:
        return cast("Outcome", self.data["outcome"])

    @property
    def error_message(self) -> str:
        return self._get_text("problem")


@dataclass(frozen=True, slots=True)
class GapEntry(Entry):
    """In the export of one turn, a placeholder for the omitted entries `seq` to `last_seq`."""

    @property
    def last_seq(self) -> int:
        return cast("int", self.data["last"])


_ENTRY_TYPES: frozendict[str, type[Entry]] = frozendict(
    session=SessionEntry,
    turn=TurnEntry,
    step=StepEntry,
    segment=StepEntry,
    message=MessageEntry,
    note=NoteEntry,
    end=EndEntry,
    gap=GapEntry,
)


def parse_entry(data: JsonObject) -> Entry:
    """Return the typed view of the stored object `data`, which is not copied or validated."""
    kind = data["kind"]
    return _ENTRY_TYPES.get(kind, Entry)(data["seq"], kind, data)
