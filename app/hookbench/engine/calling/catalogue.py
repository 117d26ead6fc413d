"""Tools as one line each, which costs far fewer tokens than their JSON Schema."""

import json
from collections.abc import Sequence

from hookbench.engine.calling.schemas import choices, options, parameters, required, resolved
from hookbench.engine.calling.syntax import label
from hookbench.engine.models.base import ToolDefinition
from hookbench.engine.utils.json_values import Json, JsonObject

_SHORT = {"string": "str", "integer": "int", "number": "float", "boolean": "bool"}
_DEEPEST = 5


def summary(tool: ToolDefinition) -> str:
    """Such as `files.read - Read a text file`"""
    return _described(tool["name"], tool)


def format_signature(tool: ToolDefinition) -> str:
    """Such as `files.read(path: str, first_line?: int (from 1)) - Read a text file`"""
    root = tool["schema"]
    return _described(f"{tool['name']}({_fields(resolved(root, root), root, ())})", tool)


def _described(head: str, tool: ToolDefinition) -> str:
    return " - ".join(filter(None, [head, _brief(tool["description"])]))


def _brief(description: Json) -> str:
    return " ".join(str(description).split()).removeprefix("The ").removesuffix(".")


def _fields(schema: JsonObject, root: JsonObject, within: Sequence[JsonObject]) -> str:
    """Most are text, so one that is described goes without that type."""
    fields = []
    for name, spec in parameters(schema, root).items():
        optional = "" if name in required(schema) else "?"
        field = f"{label(name)}{optional}: {_type(spec, root, within)}"
        note = _brief(spec.get("description", ""))
        fields.append(f"{field.removesuffix(': str')} ({note})" if note else field)
    return ", ".join(fields)


def _type(written: Json, root: JsonObject, within: Sequence[JsonObject]) -> str:
    """`within` are the schemas around this one, since a schema may refer to itself."""
    schema = resolved(written, root)
    inside = [*within, schema]
    if values := choices(schema):
        return "|".join(json.dumps(value, ensure_ascii=False) for value in values)
    if schema not in within and len(within) <= _DEEPEST:
        if several := options(schema):
            return "|".join(_type(option, root, inside) for option in several)
        if schema.get("type") == "array":
            return f"[{_type(schema.get('items'), root, inside)}]"
        if parameters(schema, root):
            return f"{{{_fields(schema, root, inside)}}}"
    kind = str(schema.get("type", "any"))
    return _SHORT.get(kind, kind)
