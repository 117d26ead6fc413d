"""Converting events to the stored form of entries. docs/trace-format.md defines it."""

import hashlib
import json
import re
from collections.abc import Callable, Sequence
from dataclasses import asdict
from datetime import UTC, datetime

from hookbench.engine import events
from hookbench.engine.journal.request_compaction import compact_request
from hookbench.engine.messages import Attachment, Message, ToolCall
from hookbench.engine.utils.json_values import Json, JsonObject, to_json_safe
from hookbench.engine.utils.masking import MASK_PATTERN, Masker

_encode_compact_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
# Valid in a JSON string, but some readers treat them as line breaks or terminal escapes.
_UNSAFE_CHARACTERS = re.compile("[\x7f-\x9f\u2028\u2029]")
_TEXT_FREE_VERDICT_KEYS = frozenset({"decision", "index", "name"})
_BODY_FIELDS = (
    *("policy", "tools"),
    *("content", "reasoning", "opaque", "attachments", "args"),
    *("changes", "proposed"),
)


def encode_json(value: Json) -> str:
    """Return the compact, single-line JSON that is stored and hashed."""
    if (text := _encode_compact_json(value)).isascii():
        return text.replace("\x7f", "\\u007f")
    return _UNSAFE_CHARACTERS.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def compute_chain_hash(previous_hash: str, text: str) -> str:
    return hashlib.sha256((previous_hash + text).encode()).hexdigest()


class EntrySerializer:
    """Converts one event to an entry's fields and bodies, with secrets masked.

    What the user or the model wrote is sent again in later turns, so only high-confidence secrets
    are masked in it. The field `masked` counts the masks that the model did not receive.
    """

    def __init__(self, masker: Masker, skip_notices: Callable[[str], str]) -> None:
        """`skip_notices` maps a message id to its nearest non-notice ancestor, or to itself."""
        self.bodies: dict[str, str] = {}
        self._masker = masker
        self._masked_count = 0
        self._skip_notices = skip_notices

    def serialize_event(self, event: events.Event) -> tuple[str, JsonObject] | None:
        """Return the entry's kind and fields, or `None` if `event` is not stored."""
        match event:
            case events.SessionStarted(session_id, policy, tools, workspace, side_call):
                return "session", {
                    "session": session_id,
                    "policy": self._add_masked_body(policy),
                    "tools": self._add_masked_body(tools),
                    "workspace": self._mask_value(workspace),
                } | ({"aside": side_call} if side_call else {})
            case events.TurnStarted(model, provider):
                return "turn", {"model": self._mask_value(model), "provider": provider}
            case events.StepRecorded():
                return "segment" if event.is_partial else "step", self._serialize_step(event)
            case events.MessageAdded(message):
                tree_fields = {"id": message.id, "parent": message.parent}
                return "message", tree_fields | self._serialize_message(message)
            case events.NoteAdded(text, warning):
                return "note", {"text": self._mask_value(text), "warning": warning}
            case events.TurnEnded(outcome, error_message):
                return "end", {"outcome": outcome, "problem": self._mask_value(error_message)}
        return None

    def _mask_value(self, value: Json) -> Json:
        return self._masker.mask_value(to_json_safe(value)) if value else to_json_safe(value)

    def _add_masked_body(self, value: Json) -> str:
        return self._add_body(self._mask_value(value))

    def _mask_content(self, value: Json, *, is_authored: bool = True) -> Json:
        """Mask `value` and count the new masks. `is_authored` is false for a tool's result."""
        masker = self._masker.high_confidence if is_authored else self._masker
        masked = masker.mask_value(value := to_json_safe(value))
        if masked != value:
            self._masked_count += max(1, _count_masks(masked) - _count_masks(value))
        return masked

    def _add_content(self, value: Json, *, is_authored: bool = True) -> str:
        return self._add_body(self._mask_content(value, is_authored=is_authored))

    def _add_body(self, value: Json) -> str:
        text = encode_json(value)
        digest = hashlib.sha256(text.encode()).hexdigest()
        self.bodies[digest] = text
        return digest

    def _serialize_step(self, step: events.StepRecorded) -> JsonObject:
        record = step.record
        # Only a verdict's text can quote content. The SDK generates the rest of the record.
        verdicts = (record["verdict"], *record.get("verdicts", ()))
        if any(verdict.keys() - _TEXT_FREE_VERDICT_KEYS for verdict in verdicts):
            verdict_keys = record.keys() & {"verdict", "verdicts"}
            record = record | {key: self._mask_value(record[key]) for key in verdict_keys}
        is_authored = record.get("interception_point") != "post_tool_call"
        fields = {
            "record": record,
            "subject": self._mask_value(step.subject),
            "action": self._mask_value(step.action),
            "within": self._mask_value(step.parent_action),
            "facts": self._mask_value(step.metadata),
            "content": step.content is not None
            and self._add_content(step.content, is_authored=is_authored),
            "changes": step.changes and self._add_content(step.changes, is_authored=is_authored),
            "request": compact_request(self._serialize_request(step.request), self._add_body),
            "calls": self._mask_value([{"id": call.id, "name": call.name} for call in step.calls]),
            "proposed": step.proposed is not None and self._add_content(step.proposed),
            "masked": self._masked_count,
        }
        return {key: value for key, value in fields.items() if value}

    def _serialize_request(self, messages: Sequence[Message]) -> list[JsonObject]:
        """Encode consecutive stored messages as ranges, so a long request takes one part."""
        parts: list[JsonObject] = []
        for message in messages:
            if not message.id:
                parts.append(self._serialize_message(message))
            elif parts and self._is_successor(message, parts[-1].get("last")):
                parts[-1]["last"] = message.id
            else:
                parts.append({"first": message.id, "last": message.id})
        return parts

    def _is_successor(self, message: Message, previous_id: str | None) -> bool:
        return previous_id == message.parent or previous_id == self._skip_notices(message.parent)

    def _serialize_message(self, message: Message) -> JsonObject:
        call = message.call
        initial_count = self._masked_count
        is_authored = message.role not in ("tool", "notice")
        fields = {
            "role": message.role,
            "content": self._add_content(message.content, is_authored=is_authored),
            "reasoning": message.reasoning and self._add_content(message.reasoning),
            "opaque": message.provider_state and self._add_content(message.provider_state),
            "attachments": message.attachments
            and self._add_body([self._serialize_attachment(a) for a in message.attachments]),
            "call": call and self._mask_value({"id": call.id, "name": call.name}),
            "args": call and self._add_content(call.args),
            "flaw": call and self._mask_value(call.parse_error),
            "status": message.status,
            "labels": self._mask_value(message.labels),
            "for_model": message.is_for_model,
            "masked": message.masked_count + self._masked_count - initial_count,
        }
        return {key: value for key, value in fields.items() if value}

    def _serialize_attachment(self, attachment: Attachment) -> JsonObject:
        """Mask everything but embedded image data, which a mask would corrupt."""
        fields = {key: value for key, value in asdict(attachment).items() if value or key == "name"}
        embedded_image = (
            {"image": fields.pop("image")} if attachment.image.startswith("data:") else {}
        )
        return dict(self._mask_content(fields)) | embedded_image


def _count_masks(value: Json) -> int:
    return len(MASK_PATTERN.findall(encode_json(value)))


def encode_entry(seq: int, kind: str, turn: int, fields: JsonObject) -> str:
    now = datetime.now(UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")
    return encode_json({"seq": seq, "kind": kind, "turn": turn, "time": now, **fields})


def get_body_hashes(data: JsonObject) -> list[str]:
    """Return the hashes of the bodies that the stored entry `data` references directly."""
    hashes = [data[key] for key in _BODY_FIELDS if key in data]
    return hashes + [digest for part in data.get("request", ()) for digest in get_body_hashes(part)]


def deserialize_message(data: JsonObject, get_body: Callable[[str], Json]) -> Message:
    """Return the message in `data`, which is a message entry or an inline part of a request."""
    call = data.get("call")
    attachments = get_body(data["attachments"]) if "attachments" in data else ()
    return Message(
        role=data["role"],
        content=get_body(data["content"]),
        reasoning=get_body(data["reasoning"]) if "reasoning" in data else "",
        provider_state=get_body(data["opaque"]) if "opaque" in data else {},
        attachments=tuple(Attachment(**fields) for fields in attachments),
        call=call
        and ToolCall(call["id"], call["name"], get_body(data["args"]), data.get("flaw", "")),
        status=data["status"],
        labels=tuple(data.get("labels", ())),
        id=data.get("id", ""),
        parent=data.get("parent", ""),
        is_for_model=bool(data.get("for_model")),
        masked_count=data.get("masked", 0),
    )
