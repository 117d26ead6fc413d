"""Calls as text, `name(a=1, b="x")`, with values as JSON or Python writes them."""

import json
import re
from collections.abc import Iterator, Sequence

from hookbench.engine.models.adapters.tool_calls import parse_number
from hookbench.engine.utils.json_values import MAX_JSON_DEPTH, Json, JsonObject, replace_surrogates

OPEN, CLOSE = "<call>", "</call>"

_WORDS = {"true": True, "false": False, "null": None, "True": True, "False": False, "None": None}
_STRING = r'"(?:[^"\\]|\\.)*+"'
_KEY = rf"""({_STRING}|'[^']*'|[^\s=:,()\[\]{{}}"'<]++)\s*[=:]"""
_REQUOTED = {"\\'": "'", '"': '\\"'}


def write_arguments(args: JsonObject) -> str:
    pairs = (f"{label(key)}={json.dumps(value, ensure_ascii=False)}" for key, value in args.items())
    return ", ".join(pairs)


def write_call(name: str, args: JsonObject) -> str:
    return f"{name}({write_arguments(args)})"


def label(key: str) -> str:
    """A parameter's name, in quotes only if it could not be read without."""
    return key if re.fullmatch(r"[\w.$@-]+", key) else json.dumps(key, ensure_ascii=False)


class Cursor:
    """Reads a text from left to right. What cannot be read raises a `ValueError` that says why."""

    def __init__(self, text: str, position: int = 0) -> None:
        self.text, self.position = text, position

    def take(self, pattern: str) -> re.Match[str] | None:
        """Step over any white space and `pattern`, if that comes next."""
        if found := re.compile(rf"\s*+(?:{pattern})", re.DOTALL).match(self.text, self.position):
            self.position = found.end()
        return found

    def arguments(self, parameters: Sequence[str]) -> JsonObject:
        """Those after a call's `(`. One with no name belongs to the parameter in its place."""
        args: JsonObject = {}
        for place in self._items(")"):
            key = self._key()
            if key is None and place >= len(parameters):
                raise self._expected("name=value")
            key = parameters[place] if key is None else key
            if key in args:
                raise ValueError(f"{key} is given twice")
            args[key] = self.value(depth=1)
        return args

    def value(self, depth: int = 0) -> Json:
        """Read one value that is inside `depth` arrays or objects."""
        if found := self.take(_STRING):
            return _unquoted(found[0].lstrip())
        if found := self.take(r"'(?:[^'\\]|\\.)*+'"):
            return _unquoted(found[0].lstrip())
        if found := self.take(r'<\|"\|>(.*?)<\|"\|>'):  # Gemma's quotes.
            return found[1]
        if found := self.take(r"(-?[0-9]+(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?)"):
            return parse_number(found[1])
        if found := self.take(rf"({'|'.join(_WORDS)})\b"):
            return _WORDS[found[1]]
        if depth >= MAX_JSON_DEPTH:
            raise ValueError(f"it is nested too deeply: the limit is {MAX_JSON_DEPTH} levels")
        if found := self.take(r"(\[)|\("):
            return [self.value(depth + 1) for _ in self._items("]" if found[1] else ")")]
        if self.take(r"\{"):
            return dict(self._member(depth + 1) for _ in self._items("}"))
        raise self._expected('a JSON value, such as 5 or "text in quotes",')

    def _member(self, depth: int) -> tuple[str, Json]:
        if (key := self._key()) is None:
            raise self._expected('"name": value')
        return key, self.value(depth)

    def _key(self) -> str | None:
        if not (found := self.take(_KEY)):
            return None
        return _unquoted(found[1]) if found[1][0] in "\"'" else found[1]

    def _items(self, closer: str) -> Iterator[int]:
        """Stops at each item of a list that `closer` ends, for the caller to read it."""
        place = 0
        while not self.take(re.escape(closer)):
            yield place
            place += 1
            if not self.take(rf",|(?={re.escape(closer)})"):
                raise self._expected(f"a comma or {closer}")

    def _expected(self, what: str) -> ValueError:
        rest = self.text[self.position : self.position + 30].strip()
        return ValueError(f"expected {what} at {f'`{rest}`' if rest else 'the end'}")


def _unquoted(quoted: str) -> str:
    inside = re.sub(r'\\.|"', lambda found: _REQUOTED.get(found[0], found[0]), quoted[1:-1])
    try:
        text = str(json.loads(f'"{inside}"', strict=False))
    except ValueError:
        raise ValueError(r"a backslash in a string must be written as \\") from None
    if "\\u" in inside and text != replace_surrogates(text):
        raise ValueError("a string holds half of a surrogate pair")
    return replace_surrogates(text)
