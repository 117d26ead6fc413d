"""Validating an export's entries and bodies before they are imported or replayed.

A signature identifies the author of a file. It does not show that the file is well-formed.
"""

import json
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, Literal

from agent_hooks import InterceptionRecord
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, model_validator

from hookbench.engine.errors import FileError
from hookbench.engine.events import Outcome
from hookbench.engine.hooks.policy.binding import Point
from hookbench.engine.journal.records import Decision
from hookbench.engine.journal.request_compaction import expand_request
from hookbench.engine.messages import Role, Status
from hookbench.engine.tools.base import Effect
from hookbench.engine.traces.exports.verify import BodyLine, ChainEntry
from hookbench.engine.traces.queries.stored_trace import MAX_TRACE_DEPTH
from hookbench.engine.utils.json_values import Json, JsonObject, is_text_too_deep
from hookbench.engine.utils.validation import format_validation_error

type Count = Annotated[int, Field(ge=0, lt=2**53)]
_TIME_PATTERN = r"^(19[7-9]|2[0-4]\d)\d-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}Z$"
type Time = Annotated[str, Field(pattern=_TIME_PATTERN), AfterValidator(datetime.fromisoformat)]
_ABSENT: Any = None
"""The default of an optional field that must not be null. Pydantic copies mutable defaults."""


class _LenientModel(BaseModel):
    """Strict about types, but ignores unknown fields, which a later version may add."""

    model_config = ConfigDict(strict=True, allow_inf_nan=False, defer_build=True)


class _EntryModel(_LenientModel):
    seq: Count
    kind: str
    turn: Count
    time: Time
    request: list[JsonObject] = _ABSENT
    bodies: list[str] = _ABSENT
    masked: Count = 0


class _SessionEntryModel(_EntryModel):
    session: str
    policy: str
    tools: str
    workspace: str = ""
    side_call: str = Field("", alias="aside")


class _TurnEntryModel(_EntryModel):
    model: str
    provider: str = ""


class _NoteEntryModel(_EntryModel):
    text: str


class _EndEntryModel(_EntryModel):
    outcome: Outcome
    error_message: str = Field(alias="problem")


class _CallModel(_LenientModel):
    id: str
    name: str


class _MessageModel(_LenientModel):
    role: Role
    status: Status
    content: str
    call: _CallModel = _ABSENT
    parse_error: str = Field("", alias="flaw")
    masked: Count = 0
    labels: list[str] = _ABSENT


class _MessageEntryModel(_EntryModel, _MessageModel):
    id: str = Field(min_length=1)
    parent: str


class _MessageRangeModel(_LenientModel):
    model_config = ConfigDict(extra="forbid")

    first: str
    last: str


class _WarningModel(_LenientModel):
    reason: str = ""
    message: str = ""


class _VerdictModel(_WarningModel):
    decision: Decision
    warnings: list[_WarningModel] = _ABSENT
    result_labels: list[str] = _ABSENT


class _BindingVerdictModel(_LenientModel):
    index: Count
    decision: Decision
    reason: str = ""
    name: str = ""


class _CompositionModel(_LenientModel):
    profile: str


class _RecordModel(_LenientModel):
    interception_point: Point
    mode: Literal["enforce", "evaluate_only"]
    verdict: _VerdictModel
    verdicts: list[_BindingVerdictModel] = _ABSENT
    input_identity: str | None
    enforced_identity: str | None
    session_id: str
    sequence: int
    timestamp: str = ""
    decided_by: Count | None
    composition: _CompositionModel

    @model_validator(mode="before")
    @classmethod
    def _validate_with_sdk(cls, record: Json) -> Json:
        try:
            InterceptionRecord.from_core(record)
        except (KeyError, TypeError, AttributeError) as error:
            raise ValueError(f"not an interception record ({error!r})") from error
        return record


class _ApprovalModel(_LenientModel):
    by: str
    grant: str = ""
    options: list[str] = _ABSENT
    previewed: bool = False
    note: str = ""


class _MetadataModel(_LenientModel):
    approval: _ApprovalModel = _ABSENT
    settings: JsonObject = _ABSENT
    finish: str = ""
    reason: str = ""
    side_call: str = Field("", alias="aside")
    prompt_tokens: int = 0
    completion_tokens: int = 0
    context_tokens: int = 0
    window: int | None = None
    duration_ms: float = 0
    is_error: bool = False
    labels: list[str] = _ABSENT
    result_metadata: JsonObject = _ABSENT


class _StepEntryModel(_EntryModel):
    record: _RecordModel
    subject: str = ""
    action: str = ""
    within: str = ""
    metadata: _MetadataModel = Field(_ABSENT, alias="facts")
    calls: list[_CallModel] = _ABSENT


class _ToolModel(_LenientModel):
    name: str
    description: str
    parameters: JsonObject = Field(alias="schema")
    effect: Effect
    source: str
    offered: bool


class _AttachmentModel(_LenientModel):
    model_config = ConfigDict(extra="forbid")

    name: str
    text: str = ""
    image: str = ""


class _ChangeModel(_LenientModel):
    path: str
    before: str = ""
    after: str = ""


_ENTRY_MODELS: dict[str, type[_EntryModel]] = {
    "session": _SessionEntryModel,
    "turn": _TurnEntryModel,
    "step": _StepEntryModel,
    "segment": _StepEntryModel,
    "message": _MessageEntryModel,
    "note": _NoteEntryModel,
    "end": _EndEntryModel,
}


class _BodiesModel(_LenientModel):
    """An entry's body fields, with each hash replaced by its value."""

    policy: JsonObject = _ABSENT
    tools: list[_ToolModel] = _ABSENT
    content: Any = None
    reasoning: str = ""
    opaque: JsonObject = _ABSENT
    attachments: list[_AttachmentModel] = _ABSENT
    args: JsonObject = _ABSENT
    changes: list[_ChangeModel] = _ABSENT
    proposed: JsonObject = _ABSENT


class _MessageBodiesModel(_BodiesModel):
    content: str


_BODY_FIELDS = tuple(_BodiesModel.model_fields)


def validate_item(path: Path, item: BodyLine | ChainEntry, get_body: Callable[[str], Json]) -> None:
    """Raise `FileError` if `item` is malformed. `get_body` raises `KeyError` for unknown hashes."""
    try:
        _validate_json(item.text)
        if isinstance(item, ChainEntry):
            _validate_entry(item.data, get_body)
    except ValueError as error:
        subject = (
            f"entry {item.data['seq']}"
            if isinstance(item, ChainEntry)
            else f"body {item.hash[:12]}"
        )
        reason = format_validation_error(error) if isinstance(error, ValidationError) else error
        raise FileError(path, f"{subject} is not valid: {reason}") from error


def _validate_json(text: str) -> None:
    """Reject what Python parses but JSON, SQLite, UTF-8 or recursive code cannot handle."""
    if is_text_too_deep(text, MAX_TRACE_DEPTH):
        raise ValueError(f"it is nested more than {MAX_TRACE_DEPTH} levels deep")
    _encode_strict_json(_decode_strict_json(text)).encode()


def _reject_duplicate_keys(pairs: list[tuple[str, Json]]) -> JsonObject:
    """For a duplicate key, SQLite reads the first value and Python reads the last."""
    if len(mapping := dict(pairs)) < len(pairs):
        raise ValueError("an object has a duplicate key")
    return mapping


_decode_strict_json = json.JSONDecoder(object_pairs_hook=_reject_duplicate_keys).decode
_encode_strict_json = json.JSONEncoder(ensure_ascii=False, allow_nan=False).encode


def _validate_entry(data: JsonObject, get_body: Callable[[str], Json]) -> None:
    _ENTRY_MODELS.get(str(data.get("kind")), _EntryModel).model_validate(data)
    try:
        parts = expand_request(data, get_body)
        for part in parts:
            (_MessageRangeModel if "first" in part else _MessageModel).model_validate(part)
        for part in (data, *parts):
            if len({part.get("role") == "tool", "call" in part, "args" in part}) > 1:
                raise ValueError("a tool message must have a call and args, and no other entry may")
            if bodies := {key: get_body(part[key]) for key in _BODY_FIELDS if key in part}:
                (_MessageBodiesModel if "role" in part else _BodiesModel).model_validate(bodies)
    except (KeyError, TypeError) as error:
        raise ValueError("it references a body that is missing from the file") from error
