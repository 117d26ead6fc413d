"""Finding one's way in a JSON Schema that somebody else wrote."""

from hookbench.engine.utils.json_values import Json, JsonObject


def resolved(schema: Json, root: JsonObject) -> JsonObject:
    """Follow a `$ref` within `root`, or a lone `allOf`. What leads nowhere accepts anything."""
    found: Json = {}
    match schema:
        case {"allOf": [only]}:
            found = resolved(only, root)
        case {"$ref": str(reference)} if reference.startswith("#"):
            found = root
            for step in reference.split("/")[1:]:
                found = found.get(step) if isinstance(found, dict) else None
    parts = (part for part in (found, schema) if isinstance(part, dict))
    return {key: v for part in parts for key, v in part.items() if key not in ("$ref", "allOf")}


def parameters(schema: JsonObject, root: JsonObject | None = None) -> dict[str, JsonObject]:
    """An object's members by name, with those that it requires but does not describe."""
    described = schema.get("properties")
    members = described if isinstance(described, dict) else {}
    names = dict.fromkeys([*members, *required(schema)])
    return {name: resolved(members.get(name), root or schema) for name in names}


def required(schema: JsonObject) -> list[str]:
    return [name for name in _listed(schema, "required") if isinstance(name, str)]


def choices(schema: JsonObject) -> list[Json]:
    """The values of a schema that allows only some."""
    return [schema["const"]] if "const" in schema else _listed(schema, "enum")


def options(schema: JsonObject) -> list[JsonObject]:
    """The alternatives of a schema that offers several, each with what they have in common."""
    if kinds := _listed(schema, "type"):
        return [schema | {"type": kind} for kind in kinds]
    common = {key: value for key, value in schema.items() if key not in ("anyOf", "oneOf")}
    several = _listed(schema, "anyOf") or _listed(schema, "oneOf")
    return [common | option for option in several if isinstance(option, dict)]


def _listed(schema: JsonObject, key: str) -> list[Json]:
    return found if isinstance(found := schema.get(key), list) else []
