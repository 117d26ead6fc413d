"""GBNF grammars that hold a reply to a choice, or to the arguments of a tool."""

import json
from collections.abc import Iterable

from hookbench.engine.calling.schemas import choices, options, parameters, required, resolved
from hookbench.engine.calling.syntax import label
from hookbench.engine.utils.json_values import Json, JsonObject

_JSON = {
    "string": r'"\"" ([^"\\\x00-\x1f] | "\\" (["\\/bfnrt] | "u" [0-9a-fA-F]{4}))* "\""',
    "integer": '"-"? ("0" | [1-9] [0-9]{0,39})',
    "number": 'integer ("." [0-9]{1,30})? ([eE] [-+]? [0-9]{1,2})?',
    "boolean": '"true" | "false"',
    "null": '"null"',
    "array": '"[" (any (", " any)*)? "]"',
    "object": '"{" (string ": " any (", " string ": " any)*)? "}"',
    "any": "string | number | boolean | null | array | object",
}


def one_of(texts: Iterable[str]) -> str:
    return f"root ::= {_either(map(_literal, texts))}\n"


def argument_lists(head: str, schema: JsonObject) -> str:
    """`head`, and then one or more of `(a=1, b="x")`, parted by `; `.

    It holds names, types, choices and what is required. It does not hold ranges or patterns.
    """
    rules = _Rules(schema)
    call = f'"(" {rules.members(resolved(schema, schema), top=True)} ")"'
    root = f'{_literal(head)} call ("; " call)*'
    named = {"root": root, "call": call} | rules.named | _JSON
    return "".join(f"{name} ::= {rule}\n" for name, rule in named.items())


class _Rules:
    """Each distinct schema gets one rule, so one that refers to itself comes to an end."""

    def __init__(self, root: JsonObject) -> None:
        self.named: dict[str, str] = {}
        self._root = root
        self._names: dict[str, str] = {}

    def members(self, schema: JsonObject, top: bool = False) -> str:
        """In the order of their declaration, as the catalogue shows them."""
        members: list[tuple[str, bool]] = []
        for name, spec in parameters(schema, self._root).items():
            key = f"{label(name)}=" if top else f"{_json(name)}: "
            members.append((f"{_literal(key)} {self._name(spec)}", name in required(schema)))
        if (others := schema.get("additionalProperties")) or not (members or top):
            key = '[a-zA-Z_] [a-zA-Z0-9_]* "="' if top else 'string ": "'
            other = f"{key} {self._name(others)}"
            members.append((f'{other} (", " {other})*', False))
        later = [f'(", " {member}){"" if is_needed else "?"}' for member, is_needed in members]
        starts = []
        for place, (member, is_needed) in enumerate(members):
            starts.append(" ".join([member, *later[place + 1 :]]))
            if is_needed:
                return f"({_either(starts)})"
        return f"({_either(starts)})?" if starts else '""'

    def _name(self, written: Json) -> str:
        schema = resolved(written, self._root)
        if (key := json.dumps(schema)) not in self._names:
            name = self._names[key] = f"value{len(self._names)}"
            self.named[name] = self._value(schema)
        return self._names[key]

    def _value(self, schema: JsonObject) -> str:
        if values := choices(schema):
            return _either(_literal(_json(value)) for value in values)
        if several := options(schema):
            return _either(map(self._name, several))
        kind = str(schema.get("type", "object" if "properties" in schema else "any"))
        if kind == "array" and "prefixItems" not in schema:
            item = self._name(schema.get("items"))
            return f'"[" ({item} (", " {item})*){"" if schema.get("minItems") else "?"} "]"'
        if kind == "object":
            return f'"{{" {self.members(schema)} "}}"'
        return kind if kind in _JSON else "any"


def _either(alternatives: Iterable[str]) -> str:
    return " | ".join(alternatives)


def _json(value: Json) -> str:
    return json.dumps(value, ensure_ascii=False)


def _literal(text: str) -> str:
    escaped = (f"\\x{ord(c):02x}" if c in '"\\' or c < " " else c for c in text)
    return f'"{"".join(escaped)}"'
