"""A trace as OTLP/JSON spans that follow OpenTelemetry's GenAI semantic conventions."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from itertools import batched

from hookbench.engine.journal.entries import (
    EndEntry,
    Entry,
    MessageEntry,
    NoteEntry,
    SessionEntry,
    StepEntry,
    TurnEntry,
)
from hookbench.engine.journal.step_tree import Action, StepTree
from hookbench.engine.traces.formatting import get_verdict_label
from hookbench.engine.traces.queries.stored_trace import StoredTrace
from hookbench.engine.utils.json_values import Json, JsonObject, as_text
from hookbench.engine.version import __version__

SPANS_PER_BATCH = 256
_SPAN_KIND_INTERNAL = 1
_SPAN_KIND_CLIENT = 3
_STATUS_ERROR = 2
_EPOCH = datetime.fromtimestamp(0, UTC)
_SETTING_TYPES: frozendict[str, type[int | float]] = frozendict(
    temperature=float,
    top_p=float,
    frequency_penalty=float,
    presence_penalty=float,
    max_tokens=int,
    seed=int,
)
_PROVIDER_NAMES = frozendict(mistral="mistral_ai", gemini="gcp.gemini", azure="azure.ai.openai")
"""The conventions' provider names, where they differ from Hookbench's."""


def iter_otlp_batches(trace: StoredTrace, include_content: bool) -> Iterator[JsonObject]:
    """Yield `ExportTraceServiceRequest` objects. `include_content` adds the message text."""
    service = _encode_attributes({"service.name": "hookbench", "service.version": __version__})
    scope = {"name": "hookbench", "version": __version__}
    spans = (span.to_json() for span in _SpanBuilder(trace, include_content))
    for batch in batched(spans, SPANS_PER_BATCH, strict=False):
        scope_spans = [{"scope": scope, "spans": list(batch)}]
        yield {"resourceSpans": [{"resource": {"attributes": service}, "scopeSpans": scope_spans}]}


@dataclass(slots=True)
class _Span:
    name: str
    kind: int
    trace_id: str
    span_id: str
    parent_span_id: str
    start_time: str
    end_time: str
    attributes: JsonObject
    events: list[JsonObject] = field(default_factory=list)
    error_message: str = ""

    def set_error(self, error_type: str, error_message: str = "") -> None:
        self.attributes["error.type"] = error_type
        self.error_message = error_message

    def add_event(self, name: str, timestamp: str, attributes: JsonObject) -> None:
        self.events.append(
            {
                "timeUnixNano": _to_unix_nanoseconds(timestamp),
                "name": name,
                "attributes": _encode_attributes(attributes),
            }
        )

    def to_json(self) -> JsonObject:
        has_failed = "error.type" in self.attributes
        return {
            "traceId": self.trace_id,
            "spanId": self.span_id,
            **({"parentSpanId": self.parent_span_id} if self.parent_span_id else {}),
            "name": self.name,
            "kind": self.kind,
            "startTimeUnixNano": _to_unix_nanoseconds(self.start_time),
            "endTimeUnixNano": _to_unix_nanoseconds(max(self.start_time, self.end_time)),
            "attributes": _encode_attributes(self.attributes),
            "events": self.events,
            "status": {"code": _STATUS_ERROR, "message": self.error_message} if has_failed else {},
        }


class _SpanTree:
    """One OpenTelemetry trace: the root span of a turn or side call, and a span for each action."""

    def __init__(self, root: _Span) -> None:
        self.root = root
        self.step_tree = StepTree()
        self.spans: dict[Action | None, _Span] = {self.step_tree.root: root}


class _SpanBuilder:
    """Converts entries to spans, and each verdict to a span event. It holds only open traces."""

    def __init__(self, trace: StoredTrace, include_content: bool) -> None:
        self._trace = trace
        self._include_content = include_content
        self._turn_tree: _SpanTree | None = None
        self._is_awaiting_turn = False
        self._side_call_trees: dict[str, _SpanTree] = {}
        self._finished_spans: list[_Span] = []
        self._provider = "unknown"
        self._entry_hash = ""

    def __iter__(self) -> Iterator[_Span]:
        for row in self._trace.iter_rows():
            self._entry_hash = row.hash
            self._add_entry(row.parse_entry())
            yield from self._finished_spans
            self._finished_spans.clear()
        for tree in filter(None, [self._turn_tree, *self._side_call_trees.values()]):
            yield from tree.spans.values()

    def _add_entry(self, entry: Entry) -> None:
        tree = self._turn_tree
        match entry:
            case SessionEntry() if entry.side_call:
                root = self._create_root_span(entry)
                root.attributes["hookbench.aside"] = entry.side_call
                self._side_call_trees[entry.session_id] = _SpanTree(root)
            case SessionEntry() | TurnEntry():
                self._start_turn_tree(entry)
            case StepEntry():
                self._add_step(entry)
            case NoteEntry() if tree:
                attributes = {"hookbench.note": entry.text}
                tree.root.add_event("hookbench.note", entry.timestamp, attributes)
            case MessageEntry() if tree and self._include_content:
                self._add_message_content(tree, entry)
            case EndEntry() if tree:
                self._is_awaiting_turn = False
                tree.root.end_time = entry.timestamp
                tree.root.attributes["hookbench.outcome"] = entry.outcome
                if entry.outcome in ("blocked", "error"):
                    tree.root.set_error(entry.outcome, entry.error_message)

    def _start_turn_tree(self, entry: SessionEntry | TurnEntry) -> None:
        """Start a root span. A session's start shares the span of the session's first turn."""
        if not (self._turn_tree and self._is_awaiting_turn and isinstance(entry, TurnEntry)):
            if self._turn_tree:
                self._finished_spans += self._turn_tree.spans.values()
            self._turn_tree = _SpanTree(self._create_root_span(entry))
        self._is_awaiting_turn = isinstance(entry, SessionEntry)
        if isinstance(entry, TurnEntry):
            provider = entry.provider or "unknown"
            self._provider = _PROVIDER_NAMES.get(provider, provider)
            self._turn_tree.root.attributes |= {
                "gen_ai.provider.name": self._provider,
                "gen_ai.request.model": entry.model,
                "hookbench.turn": entry.turn,
            }

    def _create_root_span(self, entry: Entry) -> _Span:
        attributes = {"gen_ai.agent.name": "hookbench", "gen_ai.provider.name": self._provider}
        return self._create_span("invoke_agent", "hookbench", entry, None, attributes)

    def _create_span(
        self,
        operation: str,
        subject: str,
        entry: Entry,
        parent: _Span | None,
        attributes: JsonObject,
    ) -> _Span:
        # Derived from the entry's hash, so that every export has the same ids.
        digest = hashlib.sha256(self._entry_hash.encode()).hexdigest()
        return _Span(
            name=f"{operation} {subject}",
            kind=_SPAN_KIND_CLIENT if operation == "chat" else _SPAN_KIND_INTERNAL,
            trace_id=parent.trace_id if parent else digest[:32],
            span_id=digest[-16:],
            parent_span_id=parent.span_id if parent else "",
            start_time=entry.timestamp,
            end_time=entry.timestamp,
            attributes={
                "gen_ai.operation.name": operation,
                "gen_ai.conversation.id": self._trace.conversation_id,
                **attributes,
            },
        )

    def _add_step(self, step: StepEntry) -> None:
        record = step.record
        tree = self._side_call_trees.get(record.session_id, self._turn_tree)
        if not tree or (step.is_partial and record.verdict.decision != "deny"):
            return
        action = tree.step_tree.add_step(step)
        if action not in tree.spans:
            tree.spans[action] = self._create_action_span(step, tree.spans[action.parent])
        span = tree.root if step.point == "output" else tree.spans[action]
        span.add_event(f"agent_hooks.{step.point}", step.timestamp, _build_verdict_attributes(step))
        if span is not tree.root:
            self._update_action_span(span, step)
        if step.point != "agent_shutdown":
            tree.root.end_time = step.timestamp
        elif record.session_id in self._side_call_trees:
            self._finished_spans += self._side_call_trees.pop(record.session_id).spans.values()

    def _create_action_span(self, step: StepEntry, parent: _Span) -> _Span:
        attributes: JsonObject
        if step.point == "pre_tool_call":
            attributes = {
                "gen_ai.tool.name": step.subject,
                "gen_ai.tool.call.id": step.action_id,
                "gen_ai.tool.type": "function",
            }
            return self._create_span("execute_tool", step.subject, step, parent, attributes)
        attributes = {"gen_ai.provider.name": self._provider, "gen_ai.request.model": step.subject}
        for name, value in step.metadata.settings.items():
            if name in _SETTING_TYPES and type(value) in (int, float) and abs(value) < 2**53:
                attributes[f"gen_ai.request.{name}"] = _SETTING_TYPES[name](value)
        return self._create_span("chat", step.subject, step, parent, attributes)

    def _update_action_span(self, span: _Span, step: StepEntry) -> None:
        metadata = step.metadata
        span.end_time = step.timestamp
        span.attributes.pop("error.type", None)
        if get_verdict_label(step) == "denied":
            verdict = step.record.verdict
            span.set_error(verdict.reason or "denied", verdict.message)
        elif metadata.is_error:
            span.set_error("tool_error")
        elif step.point.startswith("pre_"):
            span.set_error("unfinished")  # The `post_` step clears it.
        if metadata.finish_reason:
            span.attributes |= {
                "gen_ai.response.finish_reasons": [metadata.finish_reason],
                "gen_ai.usage.input_tokens": metadata.prompt_tokens,
                "gen_ai.usage.output_tokens": metadata.completion_tokens,
            }
        if self._include_content and step.content_hash:
            key = "arguments" if step.point == "pre_tool_call" else "result"
            content = self._trace.get_body(step.content_hash)
            span.attributes[f"gen_ai.tool.call.{key}"] = as_text(content)

    def _add_message_content(self, tree: _SpanTree, entry: MessageEntry) -> None:
        """Export each message once. Repeating the history in every request would be quadratic."""
        if entry.role in ("tool", "notice"):
            return
        message = entry.load_message(self._trace.get_body)
        parts = [
            {"type": part_type, "content": text}
            for part_type, text in (("reasoning", message.reasoning), ("text", message.full_text))
            if text
        ]
        message_json: JsonObject = {"role": message.role, "parts": parts}
        if chat_span := tree.spans.get(tree.step_tree.add_message(entry)):
            [finish_reason] = chat_span.attributes.get("gen_ai.response.finish_reasons", ["error"])
            output = as_text([message_json | {"finish_reason": finish_reason}])
            chat_span.attributes["gen_ai.output.messages"] = output
            tree.root.attributes["gen_ai.output.messages"] = output
        else:
            inputs = json.loads(tree.root.attributes.get("gen_ai.input.messages", "[]"))
            tree.root.attributes["gen_ai.input.messages"] = as_text([*inputs, message_json])


def _build_verdict_attributes(step: StepEntry) -> JsonObject:
    record = step.record
    approval = step.metadata.approval
    return {
        "agent_hooks.decision": record.verdict.decision,
        "agent_hooks.reason": record.verdict.reason or None,
        "agent_hooks.outcome": get_verdict_label(step),
        "agent_hooks.answered_by": approval.resolved_by if approval else None,
        "hookbench.approval.options": [*approval.options]
        if approval and approval.options
        else None,
        "hookbench.approval.previewed": True if approval and approval.is_previewed else None,
        "agent_hooks.mode": record.mode,
        "agent_hooks.session_id": record.session_id,
        "agent_hooks.sequence": record.sequence,
        "agent_hooks.enforced_identity": record.enforced_identity,
    }


def _encode_attributes(values: JsonObject) -> list[JsonObject]:
    return [
        {"key": key, "value": _encode_any_value(value)}
        for key, value in values.items()
        if value is not None
    ]


def _encode_any_value(value: Json) -> JsonObject:
    match value:
        case bool():
            return {"boolValue": value}
        case int():
            return {"intValue": str(value)}
        case float():
            return {"doubleValue": value}
        case list():
            return {"arrayValue": {"values": [_encode_any_value(item) for item in value]}}
    return {"stringValue": value}


def _to_unix_nanoseconds(timestamp: str) -> str:
    return str((datetime.fromisoformat(timestamp) - _EPOCH) // timedelta(microseconds=1) * 1000)
