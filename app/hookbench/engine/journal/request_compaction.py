"""Storing the parts of a model request in constant space.

A rewritten or truncated message is a separate part of every later request. The prefix of a long
list of parts is therefore stored as a body, which all requests with that prefix share.
"""

from collections.abc import Callable

from hookbench.engine.utils.json_values import Json, JsonObject

_CHUNK_SIZE = 8


def compact_request(parts: list[JsonObject], store_body: Callable[[Json], str]) -> list[JsonObject]:
    """Replace a prefix of `parts` with a reference. `store_body` returns the stored body's hash.

    The last part is never in the prefix, because the next request may extend it.
    """
    prefix: list[JsonObject] = []
    start = 0
    while len(parts) - start > _CHUNK_SIZE:
        prefix = [{"earlier": store_body(prefix + parts[start : start + _CHUNK_SIZE])}]
        start += _CHUNK_SIZE
    return prefix + parts[start:]


def expand_request(data: JsonObject, get_body: Callable[[str], Json]) -> list[JsonObject]:
    """Return all parts of the request in the stored entry `data`."""
    chunks = [data.get("request", [])]
    while chunks[-1] and "earlier" in chunks[-1][0]:
        first, *rest = chunks.pop()
        chunks += [rest, get_body(first["earlier"])]
    return [*chunk for chunk in reversed(chunks)]
