"""JSON value types, conversions and the nesting-depth check."""

import json
import math
import re
from collections.abc import Callable, Iterator
from itertools import accumulate
from typing import Any

type Json = Any
type JsonObject = dict[str, Any]

MAX_JSON_DEPTH = 128
"""The hook contract's limit on nested arrays and objects. `[]` has depth 1."""

# A string literal, which may be unterminated, or a run of anything else but brackets.
_NON_BRACKETS = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[^"\[\]{}]++', re.DOTALL)
_DEPTH_CHANGES = frozendict({"[": 1, "{": 1, "]": -1, "}": -1})


def is_value_too_deep(value: object, max_depth: int = MAX_JSON_DEPTH) -> bool:
    """Return whether containers in `value` nest deeper than `max_depth`. A cycle does."""
    level = [value]
    for _ in range(max_depth + 1):
        # Keyed by identity, so that shared references, such as YAML aliases, are visited once.
        containers = {id(item): item for item in level if isinstance(item, dict | list | tuple)}
        if not containers:
            return False
        level = [
            *(item.values() if isinstance(item, dict) else item) for item in containers.values()
        ]
    return True


def is_text_too_deep(text: str | bytes, max_depth: int = MAX_JSON_DEPTH) -> bool:
    """Return whether the JSON `text` nests deeper than `max_depth`, without parsing it.

    `text` may be incomplete or malformed. Bytes must be UTF-8.
    """
    if isinstance(text, bytes):
        text = text.decode("latin-1")  # Quotes and brackets are ASCII, and this cannot fail.
    if text.count("[") + text.count("{") <= max_depth:
        return False
    depths = accumulate(map(_DEPTH_CHANGES.__getitem__, _NON_BRACKETS.sub("", text)))
    return any(depth > max_depth for depth in depths)


def load_json(text: str | bytes, max_depth: int = MAX_JSON_DEPTH, **options: Any) -> Json:
    """Call `json.loads(text, **options)`, raising `ValueError` beyond `max_depth` levels.

    `json.loads` alone accepts depths at which recursive code then fails.
    """
    if isinstance(text, bytes):
        text = text.decode(json.detect_encoding(text), "surrogatepass")
    if is_text_too_deep(text, max_depth):
        raise ValueError(f"JSON is nested more than {max_depth} levels deep")
    return json.loads(text, **options)


def as_text(value: Json) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def iter_strings(value: Json) -> Iterator[str]:
    """Yield every string in `value`, except object keys."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from iter_strings(item)


def map_strings(value: Json, transform: Callable[[str], str]) -> Json:
    """Return a copy of `value` with `transform` applied to every string except object keys."""
    if isinstance(value, str):
        return transform(value)
    if isinstance(value, list):
        return [map_strings(item, transform) for item in value]
    if isinstance(value, dict):
        return {key: map_strings(item, transform) for key, item in value.items()}
    return value


def replace_surrogates(text: str) -> str:
    """Join surrogate pairs and replace lone surrogates, which JSON parsers treat differently."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def to_json_safe(value: object) -> Json:
    """Convert `value` to I-JSON, as the hook contract requires. Other values become strings."""
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, int):
        return int(value) if abs(value) < 2**53 else str(value)
    if isinstance(value, float):
        return float(value) if math.isfinite(value) and abs(value) < 2**53 else repr(value)
    if isinstance(value, dict):
        return {replace_surrogates(str(key)): to_json_safe(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_json_safe(item) for item in value]
    return replace_surrogates(str(value))
