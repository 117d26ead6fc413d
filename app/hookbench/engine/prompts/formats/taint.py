"""Distinguishing the author's text from inserted values in a template library's output.

The author's text is wrapped in delimiters that contain a random secret, so no value can forge them.
All other output is plain text. Values are never escaped, so filters see the originals.
"""

import json
import secrets
from collections.abc import Iterator
from typing import Any

from hookbench.engine.errors import PromptError
from hookbench.engine.utils.json_values import MAX_JSON_DEPTH, Json, is_text_too_deep, map_strings

_SECRET = secrets.randbits(64)
_OPEN = f"\ue000{_SECRET}\ue000"
_CLOSE = f"\ue001{_SECRET}\ue001"


class TrustedString(str):
    """A value whose markup is interpreted. Any string derived from it is untrusted again."""


class _ParsedList(list[Json]):
    _raw_text: str


class _ParsedDict(dict[str, Json]):
    _raw_text: str


def wrap_markup(text: str) -> str:
    return f"{_OPEN}{text}{_CLOSE}"


def strip_delimiters(value: Any) -> Any:
    """Remove the delimiters from `value`, so that output reused as data is untrusted."""
    if isinstance(value, str) and (_OPEN in value or _CLOSE in value):
        return value.replace(_OPEN, "").replace(_CLOSE, "")
    return value


def prepare_output(value: Any) -> Any:
    """Return the value to print for an expression's result."""
    if isinstance(value, _ParsedList | _ParsedDict):
        return value._raw_text
    return wrap_markup(value) if isinstance(value, TrustedString) else value


def split_output(output: str) -> Iterator[tuple[str, bool]]:
    """Yield (text, is_markup) for each run of `output`."""
    first, *rest = output.split(_OPEN)
    yield strip_delimiters(first), False
    for chunk in rest:
        head, closed, tail = chunk.partition(_CLOSE)
        yield from ((head, bool(closed)), (strip_delimiters(tail), False))


def trust_value(value: Json) -> Json:
    return map_strings(value, TrustedString)


def parse_collection(value: Json) -> Json:
    """Parse a string that is a JSON array or object. The result still prints as that string."""
    if not (isinstance(value, str) and value.lstrip().startswith(("[", "{"))):
        return value
    if is_text_too_deep(value):
        raise PromptError(f"A JSON value is nested more than {MAX_JSON_DEPTH} levels deep.")
    try:
        parsed = json.loads(value)
    except ValueError:
        return value
    parsed = trust_value(parsed) if isinstance(value, TrustedString) else parsed
    collection = _ParsedList(parsed) if isinstance(parsed, list) else _ParsedDict(parsed)
    collection._raw_text = value
    return collection
