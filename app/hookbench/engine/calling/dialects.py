"""Finding calls in a model's text, in our own markup and in those that open models print.

The dialects wrap four kinds of body in many kinds of tag. So tags are only stepped over, and
it does no harm that a server has swallowed some of them.
"""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property

import regex

from hookbench.engine.calling.schemas import options, parameters
from hookbench.engine.calling.syntax import OPEN, Cursor
from hookbench.engine.messages import ToolCall, generate_id
from hookbench.engine.models.adapters.base import encode_tool_name
from hookbench.engine.models.base import ToolDefinition
from hookbench.engine.utils.json_values import Json, JsonObject, iter_strings

_UNNAMED = "(unnamed)"
_BAR, _LOW = "\uff5c", "\u2581"  # In DeepSeek's tags.
_DSML = f"{_BAR}DSML{_BAR}"
_OPENING_TAG = (
    rf"{OPEN}|<tool_call>|<\|tool_call\|?>|<\|python_tag\|>|\[TOOL_CALLS\]|\bfunctools(?=\[)"
    rf"|```tool_code|<{_BAR}tool{_LOW}calls?{_LOW}begin{_BAR}>|<{_DSML}tool_calls>"
    r"|(?:<\|start\|>assistant)?<\|channel\|>commentary (?=to=)"
)
_CLOSING_TAG = (
    r"</(?:tool_)?call>|<tool_call\|>|<\|/tool_call\|>|<\|(?:call|eom_id)\|>|```(?!\w)"
    rf"|<{_BAR}tool{_LOW}calls?{_LOW}end{_BAR}>|</{_DSML}tool_calls>"
)
_FILLER = rf"(?:\s*(?:{_OPENING_TAG}|{_CLOSING_TAG}|```json|\]|[\[,](?=\s*(?:\{{|[\w.-]+\())))*+"
_NAME = r"[^\s(){}\[\]<>\"'`]++"
_XML_HEAD = rf'<function=({_NAME})>|<{_DSML}invoke name="({_NAME})">'
_XML_PARAMETER = (
    r"<parameter=([^>]+)>\n?(.*?)\n?</parameter>"
    rf'|<{_DSML}parameter name="([^"]+)"[^>]*>(.*?)</{_DSML}parameter>'
)
_NAME_BEFORE_OBJECT = (
    rf"to=functions\.({_NAME})[^{{]{{0,60}}|call:({_NAME})"
    rf"|({_NAME})(?:\[ARGS\]|<{_BAR}tool{_LOW}sep{_BAR}>)?"
)


@dataclass(frozen=True, slots=True)
class Reading:
    text: str
    """All that was no call."""
    calls: list[ToolCall]


class Dialects:
    """Knows the calls to some tools when it sees them."""

    def __init__(self, tools: Sequence[ToolDefinition]) -> None:
        self._offered = tools

    @cached_property
    def _tools(self) -> dict[str, ToolDefinition]:
        return {encode_tool_name(t["name"]): t for t in self._offered} | {
            t["name"]: t for t in self._offered
        }

    @cached_property
    def _start(self) -> regex.Pattern[str]:
        """Without a tag, only a line that names an offered tool can start a call."""
        return regex.compile(
            rf"(?<!`)(?P<tag>{_OPENING_TAG}|<function=|<{_DSML}invoke )"
            r"|(?<![^\n])(?:(?:```(?:json)?\s{1,9})?\[?\s{0,9}\{\s{0,9}"
            r'(?:"type": ?"function",\s{0,9})?"name": ?"\L<names>"|\[\L<names>\()'
            r"|\A\s{0,9}\L<names>\(",
            names=list(self._tools),
        )

    @cached_property
    def _mention(self) -> regex.Pattern[str]:
        return regex.compile(
            rf'{_XML_HEAD}|\{{\s*"(?:name|type|arguments)"|(?:to=functions\.|call:)?\L<names>',
            names=list(self._tools),
        )

    def possible_start(self, text: str, position: int) -> tuple[int, bool]:
        """Where a call may start, from `position` on, and whether more text could rule that out."""
        found = self._start.search(text, position, partial=True)
        return (found.start(), found.partial) if found else (len(text), True)

    def read(self, text: str, position: int, sources: Iterable[str]) -> Reading:
        """Part `text` from `position` on into words and calls. A quote from `sources` is words."""
        quoted = cache(lambda: [(c.name, c.args) for s in sources for c in self._mentioned(s)])
        words, calls = [], []
        while start := self._start.search(text, position):
            cursor = Cursor(text, start.start())
            found = self._run_of_calls(cursor, start["tag"])
            if any((call.name, call.args) in quoted() for call in found):
                found = []
            end = max(cursor.position, start.end())
            words.append(text[position : start.start() if found else end])
            calls += found
            position = end
        return Reading("".join([*words, text[position:]]), calls)

    def _mentioned(self, source: str) -> Iterator[ToolCall]:
        """Every call that can be made out in a text, even inside a sentence or a JSON string."""
        texts = [source]
        with suppress(ValueError, RecursionError):
            texts += iter_strings(json.loads(source))
        for text in texts:
            for start in self._mention.finditer(text):
                if (call := self._call(Cursor(text, start.start()))) and not call.parse_error:
                    yield call

    def _run_of_calls(self, cursor: Cursor, tag: str | None) -> list[ToolCall]:
        calls: list[ToolCall] = []
        cursor.take(_FILLER)
        while call := self._call(cursor):
            calls.append(call)
            if call.parse_error:  # Where it was meant to end is known only from a tag.
                cursor.take(rf".*?(?:{_CLOSING_TAG}|\Z)")
            cursor.take(_FILLER)
        if not tag and (
            cursor.text[cursor.position :].strip() or any(c.parse_error for c in calls)
        ):
            return []  # An example in the course of an explanation.
        if tag == OPEN and not calls and cursor.take(r"[^<]*</call>"):
            return [
                ToolCall(generate_id(), _UNNAMED, {}, "A call is written name(parameter=value).")
            ]
        is_for_us = tag == OPEN or all(call.name in (*self._tools, _UNNAMED) for call in calls)
        return calls if is_for_us else []

    def _call(self, cursor: Cursor) -> ToolCall | None:
        start, name = cursor.position, _UNNAMED
        try:
            if head := cursor.take(_XML_HEAD):
                name = _filled(head)[0]
                args = self._xml_arguments(cursor, name)
            elif head := cursor.take(rf"({_NAME})\("):
                name = head[1]
                args = cursor.arguments(list(self._parameters(name)))
            elif head := cursor.take(rf"(?:{_NAME_BEFORE_OBJECT})(?=\{{)"):
                name = _filled(head)[0]
                args = cursor.value()
            elif head := cursor.take(r'(?=\{(?:\s*"name":\s*"([^"]*)")?)'):
                name = head[1] or name  # In case the rest cannot be read.
                whole = cursor.value()
                name = str(whole.get("name") or name)
                args = whole.get("arguments", whole.get("parameters", {}))
                args = Cursor(args).value() if isinstance(args, str) else args
            else:
                return None
            if name == _UNNAMED or not isinstance(args, dict):
                raise ValueError("it needs a tool's name, and arguments by name")
        except ValueError as error:
            written = cursor.text[start : start + 200].strip()
            flaw = f"The call cannot be read: {error}. It began: {written}"
            return ToolCall(generate_id(), self._name(name), {}, flaw)
        return ToolCall(generate_id(), self._name(name), args)

    def _xml_arguments(self, cursor: Cursor, name: str) -> JsonObject:
        args, specs = {}, self._parameters(name)
        while found := cursor.take(_XML_PARAMETER):
            key, text = _filled(found)
            args[key] = _typed(text, specs.get(key, {}))
        if not cursor.take(rf"</function>|</{_DSML}invoke>"):
            raise ValueError("a closing tag is missing")
        return args

    def _parameters(self, name: str) -> dict[str, JsonObject]:
        return parameters(self._tools[name]["schema"]) if name in self._tools else {}

    def _name(self, written: str) -> str:
        return str(self._tools[written]["name"]) if written in self._tools else written


def _filled(match: re.Match[str]) -> list[str]:
    """The groups of whichever alternative matched."""
    return [group for group in match.groups() if group is not None]


def _typed(text: str, spec: JsonObject) -> Json:
    """XML has only text, so the schema says what was meant."""
    if all(option.get("type") != "string" for option in options(spec) or [spec]):
        with suppress(ValueError):
            value = (cursor := Cursor(text)).value()
            if cursor.take(r"\Z"):
                return value
    return text
