"""Stores the state that a provider requires with its reply, without duplicating any text.

Signed reasoning must be resent verbatim. Its text is stored as spans of the reply's own reasoning
and content, so the state never contains text that a verdict or a mask removed from those.
"""

from collections.abc import Callable

from hookbench.engine.messages import Message
from hookbench.engine.utils.json_values import Json, JsonObject, to_json_safe

_TEXT_FIELDS = ("text", "thinking", "summary", "refusal")
_SPAN_KEY = "$span"


def pack_state(tag: str, state: JsonObject, reasoning: str, text: str) -> JsonObject:
    """Return `state` under `tag`, or `{}` if it contains text that is not in the reply."""
    if not state:
        return {}
    reply_text = reasoning + text

    def to_span(name: str, value: Json) -> Json:
        if name in _TEXT_FIELDS and isinstance(value, str | dict):
            field_text = str(value)  # An object left here would be mistaken for a span.
            start = reply_text.index(field_text)
            return {_SPAN_KEY: [start, start + len(field_text)]}
        return value

    try:
        packed_state = _map_fields(to_json_safe(state), to_span)
    except ValueError:
        return {}
    return {tag: {"length": len(reply_text), "state": packed_state}}


def unpack_state(tag: str, message: Message) -> JsonObject:
    """Return the state packed under `tag`, or `{}` if there is none or the reply was modified."""
    if not (packed := message.provider_state.get(tag)):
        return {}
    reply_text = message.reasoning + message.content
    if packed["length"] != len(reply_text):
        return {}

    def to_text(name: str, value: Json) -> Json:
        is_span = name in _TEXT_FIELDS and isinstance(value, dict)
        return reply_text[slice(*value[_SPAN_KEY])] if is_span else value

    return dict(_map_fields(packed["state"], to_text))


def _map_fields(value: Json, transform: Callable[[str, Json], Json]) -> Json:
    if isinstance(value, dict):
        return {name: transform(name, _map_fields(item, transform)) for name, item in value.items()}
    return [_map_fields(item, transform) for item in value] if isinstance(value, list) else value
