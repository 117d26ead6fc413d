"""Parsing YAML into JSON values, and locating a value in YAML text."""

import json
from functools import cache
from itertools import batched
from pathlib import Path
from typing import Any, NamedTuple

lazy from ruamel.yaml import YAML, events
lazy from ruamel.yaml.constructor import SafeConstructor
lazy from ruamel.yaml.error import YAMLError

from hookbench.engine.errors import FileError
from hookbench.engine.utils.files import MAX_TEXT_BYTES
from hookbench.engine.utils.json_values import MAX_JSON_DEPTH, Json, is_value_too_deep

_VERBATIM_TAGS = ("timestamp", "binary", "value")
_UNQUOTED_BLOCK_ERROR = "has a key that is not a string; put a value that starts with {{ in quotes"
_DEPTH_ERROR = f"is nested more than {MAX_JSON_DEPTH} levels deep"


class ScalarLocation(NamedTuple):
    """The offsets of a scalar or an alias in YAML text. They include its anchor and tag."""

    start: int
    end: int
    style: str | None
    """The indicator that opens the scalar: a quote, `|` or `>`. None if it has none."""
    anchor: str | None


def parse_yaml(text: str, path: Path) -> Json:
    """Parse `text`, the content of `path`. Dates stay strings, and tags construct no objects."""
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _build_constructor()
    try:
        value = yaml.load(text)
        if is_value_too_deep(value):
            raise FileError(path, _DEPTH_ERROR)
        return _convert_to_json(value, path)
    except YAMLError as error:
        position = getattr(error, "problem_mark", None)
        detail = getattr(error, "problem", error)
        # ruamel.yaml has no exception class for this case.
        is_unquoted_block = detail == "found unhashable key"
        reason = _UNQUOTED_BLOCK_ERROR if is_unquoted_block else f"is not valid YAML: {detail}"
        raise FileError(path, reason, position and position.line + 1) from error
    except TypeError as error:
        raise FileError(path, _UNQUOTED_BLOCK_ERROR) from error
    except RecursionError as error:  # The pure-Python composer overflowed before the check above.
        raise FileError(path, _DEPTH_ERROR) from error
    except (ValueError, LookupError, AssertionError) as error:
        raise FileError(path, f"is not usable YAML: {error}") from error


@cache
def _build_constructor() -> Any:
    class Constructor(SafeConstructor):
        pass

    for tag in _VERBATIM_TAGS:
        Constructor.add_constructor(f"tag:yaml.org,2002:{tag}", Constructor.construct_scalar)
    return Constructor


def _convert_to_json(value: object, path: Path) -> Json:
    """Expand aliases and convert keys to strings, stopping at the size limit."""
    chunks = []
    size = 0
    for chunk in json.JSONEncoder(ensure_ascii=False).iterencode(value):
        chunks.append(chunk)
        size += len(chunk) + 8
        if size > 2 * MAX_TEXT_BYTES:
            raise FileError(path, "is too large once its aliases are expanded")
    return json.loads("".join(chunks))


def locate_top_level_scalars(text: str) -> dict[str, ScalarLocation]:
    """Locate the non-empty scalars and the aliases among the values of the top-level mapping.

    The result is in source order. Raise `ValueError` if `text` is malformed.
    """
    nodes = []
    depth = 0
    try:
        for event in YAML(typ="safe", pure=True).parse(text):
            if depth == 0 and isinstance(event, events.SequenceStartEvent):
                return {}
            if depth == 1 and isinstance(event, events.NodeEvent):
                nodes.append(event)
            if isinstance(event, events.CollectionStartEvent):
                depth += 1
            elif isinstance(event, events.CollectionEndEvent):
                depth -= 1
    except (YAMLError, AssertionError) as error:  # An unknown %YAML version fails an assertion.
        raise ValueError(f"malformed YAML: {error}") from error
    return {
        key.value: location
        for key, value in batched(nodes, 2, strict=True)
        if isinstance(key, events.ScalarEvent) and (location := _locate_scalar(text, value))
    }


def _locate_scalar(text: str, event: Any) -> ScalarLocation | None:
    start = event.start_mark.index
    # The span of a block scalar includes the line endings after it.
    end = start + len(text[start : event.end_mark.index].rstrip())
    if isinstance(event, events.AliasEvent):
        return ScalarLocation(start, end, style=None, anchor=None)
    if isinstance(event, events.ScalarEvent) and event.value:
        return ScalarLocation(start, end, event.style or None, event.anchor)
    return None
