"""Assembles and parses the tool calls that a server sends."""

import json
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Self

from hookbench.engine.messages import ToolCall, generate_id
from hookbench.engine.models.adapters.base import encode_tool_name
from hookbench.engine.models.base import Request
from hookbench.engine.utils.json_values import (
    Json,
    JsonObject,
    as_text,
    load_json,
    replace_surrogates,
)


@dataclass(slots=True)
class RawToolCall:
    """A call, or a streamed fragment of one, whose arguments are not yet parsed."""

    id: str = ""
    name: str = ""
    argument_chunks: list[str] = field(default_factory=list)
    """Consecutive parts of the arguments' JSON text."""
    index: Json = None
    extra_content: Json = None

    def is_complete_before(self, fragment: Self) -> bool:
        """Return whether these arguments are complete and `fragment` does not continue them."""
        chunks = fragment.argument_chunks
        if chunks and not chunks[0].lstrip().startswith("{"):
            return False
        _, parse_error = _parse_arguments("".join(self.argument_chunks))
        return not parse_error


class ToolCallAccumulator:
    """Joins Chat Completions call fragments, whose `id` and `index` are unreliable."""

    def __init__(self) -> None:
        self.raw_calls: list[RawToolCall] = []

    def add_fragment(self, fragment: JsonObject) -> None:
        function = fragment.get("function") or {}
        arguments = function.get("arguments")
        incoming = RawToolCall(
            str(fragment.get("id") or ""),
            str(function.get("name") or ""),
            [] if arguments in (None, "") else [as_text(arguments)],
            fragment.get("index"),
            fragment.get("extra_content"),
        )
        if raw_call := self._find_continued_call(incoming):
            raw_call.name = raw_call.name or incoming.name
            raw_call.extra_content = raw_call.extra_content or incoming.extra_content
            raw_call.argument_chunks += incoming.argument_chunks
        else:
            self.raw_calls.append(incoming)

    def _find_continued_call(self, incoming: RawToolCall) -> RawToolCall | None:
        """Return the call that `incoming` continues, or `None` if it starts a new one."""
        candidates = (
            call
            for call in reversed(self.raw_calls)
            if incoming.index in (None, call.index) and incoming.id in ("", call.id)
        )
        raw_call = next(candidates, None)
        if not incoming.name:
            return raw_call or (None if incoming.id or not self.raw_calls else self.raw_calls[-1])
        if not (raw_call and raw_call.name):
            return raw_call
        if incoming.name != raw_call.name:
            return None
        # Some servers repeat the ID and name on every fragment.
        is_repeat = incoming.id and not incoming.argument_chunks
        return raw_call if is_repeat or not raw_call.is_complete_before(incoming) else None


def parse_tool_calls(
    raw_calls: Iterable[RawToolCall], request: Request, reason: str
) -> list[ToolCall]:
    """Parse `raw_calls`, restoring the tools' names and making IDs unique in the conversation."""
    tool_names = {encode_tool_name(tool["name"]): tool["name"] for tool in request.tools}
    used_ids = {"", *(message.call.id for message in request.messages if message.call)}
    # In a truncated reply, empty arguments may be missing arguments.
    default_arguments = "" if reason == "length" else "{}"
    calls = []
    for raw_call in raw_calls:
        call_id, name = replace_surrogates(raw_call.id), replace_surrogates(raw_call.name)
        text = replace_surrogates("".join(raw_call.argument_chunks)).strip() or default_arguments
        args, parse_error = _parse_arguments(text)
        used_ids.add(call_id := generate_id() if call_id in used_ids else call_id)
        calls.append(
            ToolCall(call_id, tool_names.get(name, name) or "(unnamed)", args, parse_error)
        )
    return calls


def parse_number(literal: str) -> int | float:
    """Parse a JSON number. Raise `ValueError` if a hook context would lose digits of it."""
    if math.isfinite(number := float(literal)):
        if not literal.lstrip("-").isdigit():
            return number
        if abs(number) < 2**53:
            return int(literal)
        if Decimal(repr(number)) == Decimal(literal):
            return number
    raise ValueError(f"{literal[:50]} is too large for a number; pass it as a string")


def _parse_arguments(text: str) -> tuple[JsonObject, str]:
    """Return the arguments and "", or no arguments and an error message for the model."""
    try:
        value = load_json(text, parse_int=parse_number, parse_float=parse_number)
        json.dumps(value, allow_nan=False, ensure_ascii=False).encode()  # They are resent later.
    except json.JSONDecodeError:
        value = None
    except ValueError as error:
        return {}, f"The arguments cannot be parsed: {error}."
    if not isinstance(value, dict):
        return {}, f"The arguments are not a complete JSON object: {text}"
    return value, ""
