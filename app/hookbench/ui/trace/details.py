"""The text of the inspector's tabs. Any thread can format it."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from hookbench.engine.hooks.approvals import readable
from hookbench.engine.hooks.approvals.formatting import escape_invisible_characters
from hookbench.engine.hooks.context import serialize_messages
from hookbench.engine.journal.entries import EndEntry, Entry, NoteEntry, StepEntry, TurnEntry
from hookbench.engine.traces.formatting import describe_masking, describe_step
from hookbench.engine.utils.json_values import Json, JsonObject, as_text
from hookbench.ui.engine_client.traces import StepContent

_MAX_DISPLAY_LENGTH = 200_000
_NO_CONTENT_TEXT = "No content is stored for this step."


@dataclass(frozen=True, slots=True)
class StepDetails:
    summary: str
    record: str
    content: str = _NO_CONTENT_TEXT
    changes: str = ""
    raw_request: str = ""
    prompt_name: str = ""
    """The prompt function that the turn ran, if this is its `input` step."""


def build_step_details(step: StepEntry, stored: StepContent) -> StepDetails:
    is_input = isinstance(stored.content, dict) and not step.action_id
    return StepDetails(
        summary=_format_summary(step, stored.grant_description),
        record=_format_json(step.record.data),
        content=_truncate_text(_format_content(step, stored)) or _NO_CONTENT_TEXT,
        changes=_truncate_text(_format_changes(stored.changes)),
        raw_request=_format_raw_requests(stored.raw_requests) if step.has_request else "",
        prompt_name=str(stored.content.get("function", "")) if is_input else "",
    )


def build_entry_details(entry: Entry, end_entry: EndEntry | None) -> StepDetails:
    """Return the details of a note, or of a turn with its `end_entry` if it has ended."""
    fields = {}
    record = entry.data
    if isinstance(entry, NoteEntry):
        fields["Note"] = entry.text
    elif isinstance(entry, TurnEntry):
        fields["Model"] = entry.model
    if end_entry:
        fields |= {"Outcome": end_entry.outcome, "Error": end_entry.error_message}
        record = record | {"end": end_entry.data}
    return StepDetails(_format_fields(fields), _format_json(record))


def build_notice_details(entry: Entry, text: str) -> StepDetails:
    """Return the details of an undo or a redo, whose notice for the model is `text`."""
    content = _truncate_text(escape_invisible_characters(text))
    return StepDetails(content, _format_json(entry.data), content)


def _format_summary(step: StepEntry, grant_description: str) -> str:
    fields = describe_step(step)
    del fields["Settings"]  # They are shown with the request.
    if grant_id := fields["Grant"]:
        fields["Grant"] = f"{grant_description or 'revoked or expired'} ({grant_id})"
    return _format_fields(fields)


def _format_content(step: StepEntry, stored: StepContent) -> str:
    """Return the content that `step` permitted: an input, a request, a reply or a result."""
    if stored.content is not None:
        return readable(stored.content)
    if not step.has_request:
        return escape_invisible_characters(stored.reply_text)
    sections = [f"[{key}]\n{as_text(value)}" for key, value in step.metadata.data.items() if value]
    if masked_count := sum(message.masked_count for message in stored.request_messages):
        sections.append(f"[masked]\n{describe_masking(masked_count)}")
    sections += map(_format_message, serialize_messages(stored.request_messages))
    return escape_invisible_characters("\n\n".join(sections))


def _format_message(message: JsonObject) -> str:
    lines = [
        f"[{message['role']}]",
        as_text(message["content"]),
        *(f"(image {image})" for image in message.get("images", ())),
        *(f"{call['name']} {as_text(call['args'])}" for call in message.get("tool_calls", ())),
    ]
    return "\n".join(filter(None, lines))


def _format_raw_requests(requests: Sequence[Json]) -> str:
    if not requests:
        return (
            "Raw requests are kept in memory only, for the chat's last ten completed model calls."
        )
    return _truncate_text("\n\n".join(map(_format_json, requests)))


def _format_changes(changes: Sequence[JsonObject]) -> str:
    lines = []
    for change in changes:
        lines.append(f"@@ {change['path']}")
        if "after" not in change:
            lines.append(" The text is not stored, because a later verdict could withhold it.")
        for sign, side in (("-", "before"), ("+", "after")):
            lines += (sign + line for line in change.get(side, "").splitlines())
    return escape_invisible_characters("\n".join(lines))


def _truncate_text(text: str) -> str:
    excess = len(text) - _MAX_DISPLAY_LENGTH
    if excess <= 0:
        return text
    return f"{text[:_MAX_DISPLAY_LENGTH]}\n[{excess:,} more characters are not shown.]"


def _format_json(value: Json) -> str:
    return escape_invisible_characters(json.dumps(value, indent=2, ensure_ascii=False))


def _format_fields(fields: Mapping[str, str]) -> str:
    """Return a `name: value` line for each non-empty field. A multi-line value is indented."""
    lines = []
    for name, value in fields.items():
        text = escape_invisible_characters(value)
        if "\n" in text:
            lines += [f"{name}:", *(f"  {line}" for line in text.split("\n"))]
        elif text:
            lines.append(f"{name}: {text}")
    return "\n".join(lines)
