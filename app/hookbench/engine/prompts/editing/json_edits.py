"""Editing one value in the text of a JSON document, preserving all other characters.

The text must be valid JSON or JSON5, with LF line endings.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from hookbench.engine.prompts.editing.line_endings import escape_line_separators
from hookbench.engine.utils.files import parse_json
from hookbench.engine.utils.json_values import Json

type JsonPath = tuple[str | int, ...]
"""The keys and indexes that lead to a value."""

_TOKEN = re.compile(
    r"""//[^\n]*|/\*.*?\*/|("(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|[][{}:,]|[^][{}:,\s/]+)""",
    re.DOTALL,
)
"""Matches a comment, or any other token in group 1."""


@dataclass(slots=True)
class _Node:
    """The offsets of a value in the text."""

    member_start: int
    """The start of its key, or `start` if it has no key."""
    start: int
    end: int
    comma: int | None = None
    members: dict[str | int, _Node] = field(default_factory=dict)


def set_value(text: str, json_path: JsonPath, value: Json) -> str:
    """Set the value at `json_path`, creating missing parents. An index past the end appends."""
    node, rest = _find_deepest_node(text, json_path)
    if rest and text[node.start] == ("[" if isinstance(rest[0], int) else "{"):
        return _append_member(text, node, rest[0], _wrap_value(rest[1:], value))
    serialized = _serialize_value(
        _wrap_value(rest, value), text, _get_line_indent(text, node.member_start)
    )
    return text[: node.start] + serialized + text[node.end :]


def remove_value(text: str, json_path: JsonPath) -> str:
    """Remove the value at `json_path`, with its key and comma. Adjacent comments are kept."""
    parent, missing = _find_deepest_node(text, json_path[:-1])
    if missing or not (node := parent.members.get(json_path[-1])):
        return text
    members = list(parent.members.values())
    if node.comma is not None:
        text = text[: node.comma] + text[node.comma + 1 :]
    before = text[: node.member_start]
    after = text[node.end :]
    starts_line = _get_line_indent(text, node.member_start) is not None
    if starts_line and after.lstrip(" \t").startswith("\n"):
        text = before.rstrip(" \t") + after.lstrip(" \t")[1:]
    elif node is members[-1]:
        text = before.rstrip(" ") + after
    else:
        text = before + after.lstrip(" ")
    if node.comma is None and len(members) > 1 and (comma := members[-2].comma):
        text = text[:comma] + text[comma + 1 :]
    if isinstance(json_path[-1], str):
        return remove_value(text, json_path)  # The object may have the key more than once.
    return text


def _find_deepest_node(text: str, json_path: JsonPath) -> tuple[_Node, JsonPath]:
    """Return the deepest existing node on `json_path`, and the remainder of the path."""
    tokens = (token for token in _TOKEN.finditer(text) if token[1])
    node = _parse_node(next(tokens), tokens)
    while json_path and json_path[0] in node.members:
        node, json_path = node.members[json_path[0]], json_path[1:]
    return node, json_path


def _parse_node(first: re.Match[str], tokens: Iterator[re.Match[str]]) -> _Node:
    """Parse the value whose first token is `first`, consuming the rest from `tokens`."""
    node = _Node(first.start(), *first.span())
    if first[0] not in ("{", "["):
        return node
    token = next(tokens)
    while token[0] not in ("}", "]"):
        member_start = token.start()
        key = len(node.members)
        if first[0] == "{":
            [key] = parse_json(f"{{{token[0]}: 0}}", Path())
            next(tokens)  # The colon.
            token = next(tokens)
        member = _parse_node(token, tokens)
        member.member_start = member_start
        node.members.pop(key, None)
        node.members[key] = member
        if (token := next(tokens))[0] == ",":
            member.comma = token.start()
            token = next(tokens)
    node.end = token.end()
    return node


def _append_member(text: str, parent: _Node, key: str | int, value: Json) -> str:
    last = next(reversed(parent.members.values()), None)
    head = text[: parent.end - 1]
    tail = text[parent.end - 1 :]
    body = head.rstrip()
    trailing_space = head[len(body) :]
    if last:
        line_indent = _get_line_indent(text, last.member_start)
    elif (line_indent := _get_line_indent(text, parent.member_start)) is not None:
        trailing_space = f"\n{line_indent}"
        line_indent += _detect_indent_unit(text)
    member = _serialize_value(value, text, line_indent)
    if isinstance(key, str):
        member = f"{json.dumps(key, ensure_ascii=False)}: {member}"
    if last and last.comma is None:
        body = f"{body[: last.end]},{body[last.end :]}"
    elif last:
        member += ","
    if line_indent is not None:
        return f"{body}\n{line_indent}{member}{trailing_space}{tail}"
    if "\n" in trailing_space:  # `body` may end with a line comment.
        return f"{body}{trailing_space}{member}{tail}"
    separator = " " if last else ""
    return f"{body}{separator}{member}{trailing_space}{tail}"


def _wrap_value(json_path: JsonPath, value: Json) -> Json:
    for key in reversed(json_path):
        value = [value] if isinstance(key, int) else {key: value}
    return value


def _serialize_value(value: Json, text: str, line_indent: str | None) -> str:
    indent = None if line_indent is None else _detect_indent_unit(text)
    serialized = escape_line_separators(json.dumps(value, ensure_ascii=False, indent=indent))
    return serialized.replace("\n", f"\n{line_indent}")


def _get_line_indent(text: str, offset: int) -> str | None:
    """Return the indentation before `offset`, or None if other text precedes it on its line."""
    before = text[text.rfind("\n", 0, offset) + 1 : offset]
    return None if before.strip() else before


def _detect_indent_unit(text: str) -> str:
    match = re.search(r"^[ \t]+(?=[\"'\w])", text, re.MULTILINE)
    return match[0] if match else "  "
