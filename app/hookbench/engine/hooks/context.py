"""Serializes messages and calls for hook contexts, and parses transformed ones back."""

import hashlib
import marshal
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, override

from agent_hooks import AgentContext

from hookbench.engine.messages import Attachment, Message, ToolCall, generate_id, group_exchanges
from hookbench.engine.tools.base import Tool
from hookbench.engine.utils.json_values import (
    MAX_JSON_DEPTH,
    Json,
    JsonObject,
    as_text,
    is_value_too_deep,
    to_json_safe,
)

NAMESPACE = "hookbench"
INCREMENTAL = "incremental"
"""The finish reason of a reply that is still streaming."""
MAX_CONTEXT_BYTES = 5 << 20
_PARSE_ERROR_KEY = "$unreadable"
_THINK_START, _THINK_END = "<think>", "</think>"


class Context(dict[str, Any]):
    """A context that copies itself in C: the emitter makes a deep copy for each interceptor."""

    def __deepcopy__(self, _: object) -> AgentContext:
        copy: AgentContext = marshal.loads(marshal.dumps(dict(self)))
        return copy

    @cached_property
    def exceeded_limit(self) -> str:
        """Why the context cannot be emitted, or "". A target that occurs twice counts once."""
        # A request holds only values that were checked at an earlier step, and is long.
        is_request = self["interception_point"] == "pre_model_call"
        if not is_request and is_value_too_deep(self["target"]):
            return f"It is nested more than the {MAX_JSON_DEPTH} levels that a step may carry."
        try:
            size = len(marshal.dumps(dict(self)))
        except ValueError as error:
            return f"It is not a JSON value: {error}."
        if size > MAX_CONTEXT_BYTES:
            return f"It is larger than the {MAX_CONTEXT_BYTES >> 20} MiB that a step may carry."
        return ""


class SharedContext(Context):
    """A request that only built-in bindings see. They mutate no nested value, so copies share."""

    @override
    def __deepcopy__(self, _: object) -> AgentContext:
        return SharedContext(self)


def to_context_value(value: object) -> Json:
    """Return `value` as JSON, unless it is too deep to convert. Its step is then denied."""
    return value if is_value_too_deep(value) else to_json_safe(value)


def get_host_metadata(context: AgentContext) -> JsonObject:
    """Return `extensions.hookbench`, which docs/hooks.md describes."""
    metadata: JsonObject = context.get("extensions", {}).get(NAMESPACE, {})
    return metadata


def build_tool_metadata(tool: Tool) -> JsonObject:
    """Return the fields of `extensions.hookbench` that depend on the tool being called."""
    parameters = tool.parameters.items()
    description = {
        "effect": tool.effect,
        "source": tool.source,
        "formats": {name: spec["format"] for name, spec in parameters if "format" in spec},
        "defaults": {name: spec["default"] for name, spec in parameters if "default" in spec},
    }
    return {"tool": description} | ({"workspace": str(tool.root)} if tool.root else {})


def get_tool_name(context: AgentContext) -> str:
    name: str = context.get("tool_call", {}).get("name", "")
    return name


def join_reasoning(text: str, reasoning: str) -> str:
    """Return one string, so that an interceptor that reads the text also reads the reasoning."""
    return f"{_THINK_START}{reasoning}{_THINK_END}{text}" if reasoning else text


def split_reasoning(content: Json) -> tuple[str, str]:
    text = "" if content is None else as_text(content)
    reasoning, delimiter, rest = text.removeprefix(_THINK_START).partition(_THINK_END)
    return (rest, reasoning) if delimiter and text.startswith(_THINK_START) else (text, "")


def _serialize_call(call: ToolCall) -> JsonObject:
    return {"id": call.id, "name": call.name, "args": call.args}


def _parse_call(call: JsonObject) -> ToolCall:
    return ToolCall(str(call.get("id") or generate_id()), str(call["name"]), dict(call["args"]))


def serialize_requested_call(call: ToolCall) -> JsonObject:
    """A parse error quotes the model's text, so it is checked in place of the arguments."""
    return _serialize_call(
        replace(call, args={_PARSE_ERROR_KEY: call.parse_error}) if call.parse_error else call
    )


def parse_requested_call(item: JsonObject) -> ToolCall:
    call = _parse_call(item)
    return (
        replace(call, args={}, parse_error=as_text(call.args[_PARSE_ERROR_KEY]))
        if _PARSE_ERROR_KEY in call.args
        else call
    )


def serialize_input(message: Message) -> Json:
    """Return the `content` at `input`: the text alone, unless there are attachments."""
    if not message.attachments:
        return message.content
    files = [
        {"name": a.name}
        | ({"image": _get_image_reference(a.image)} if a.image else {"text": a.text})
        for a in message.attachments
    ]
    return {"text": message.content, "attachments": files}


def parse_input(content: Json, original: Message) -> Message:
    if not (original.attachments and isinstance(content, dict)):
        return Message("user", as_text(content))
    images = _index_images([original])
    attachments = tuple(
        replace(images[file["image"]], name=as_text(file["name"]))
        if "image" in file
        else Attachment(as_text(file["name"]), as_text(file["text"]))
        for file in content["attachments"]
    )
    return Message("user", as_text(content["text"]), attachments=attachments)


def serialize_messages(messages: Sequence[Message]) -> list[JsonObject]:
    wire: list[JsonObject] = []
    for exchange in group_exchanges(messages):
        message = exchange.message
        wire.append({"role": message.role, "content": message.full_text})
        if message.attachments and (images := message.images):
            wire[-1]["images"] = [_get_image_reference(image) for image in images]
        if calls := exchange.calls:
            wire[-1]["tool_calls"] = [_serialize_call(call) for call in calls]
            wire += (
                {"role": "tool", "tool_call_id": call.id, "content": result.content}
                for call, result in zip(calls, exchange.results, strict=True)
            )
    return wire


def parse_messages(wire: list[JsonObject], originals: Sequence[Message]) -> list[Message]:
    """Parse a transformed request. An unchanged message comes from `originals`, with its id."""
    unchanged: dict[tuple[str, ...], list[Message]] = {}
    for original in reversed(originals):
        unchanged.setdefault(_get_comparison_key(original), []).append(original)
    images = _index_images(originals)
    calls: dict[str, ToolCall] = {}
    messages = []
    for item in wire:
        role, content = item["role"], as_text(item["content"] or "")
        if role not in ("system", "developer", "user", "assistant", "tool"):
            raise ValueError(f"unknown role {role!r}")
        calls |= {call.id: call for call in map(_parse_call, item.get("tool_calls") or ())}
        call = calls[item["tool_call_id"]] if role == "tool" else None
        attachments = tuple(images[reference] for reference in item.get("images", ()))
        message = Message(role, content, call=call, attachments=attachments)
        matches = unchanged.get(_get_comparison_key(message))
        messages.append(matches.pop() if matches else message)
    return messages


def _get_comparison_key(message: Message) -> tuple[str, ...]:
    return message.role, message.full_text, repr(message.call), *message.images


def _get_image_reference(image: str) -> str:
    """Return the image's URL, or the hash of embedded data, which may exceed the context limit."""
    if not image.startswith("data:"):
        return image
    return f"sha256:{hashlib.sha256(image.encode()).hexdigest()}"


def _index_images(messages: Sequence[Message]) -> dict[str, Attachment]:
    return {_get_image_reference(a.image): a for m in messages for a in m.attachments if a.image}
