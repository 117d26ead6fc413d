"""What a transform changed, in a form that is safe to store.

Any transform may be a redaction, so the text that it removed is masked.
"""

import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import islice

from hookbench.engine.utils.json_values import Json, JsonObject, as_text

REMOVED_TEXT_MASK = "•••"
MAX_CHANGES = 50
_MAX_TEXT_LENGTH = 2000
_TOKEN_PATTERN = re.compile(r"\[masked:[a-z-]+\]|\s+|[=:,\"']|[^\s=:,\"'\[]+|\[")


def list_changes(
    before: Json, after: Json, *, is_user_edit: bool, is_final: bool
) -> list[JsonObject]:
    """Return each change as its `path`, and its text `before` and `after`.

    Removed text is unmasked only if `is_user_edit`. Unless `is_final`, a later verdict may still
    deny the content, so only paths are returned.
    """
    changes: list[JsonObject] = []
    for path, old, new in islice(_iter_differences("$target", before, after), MAX_CHANGES):
        if not is_final:
            changes.append({"path": path})
            continue
        new_text = _truncate_text(new)
        is_text = isinstance(old, str | list | dict)
        old_text = (
            _mask_removed_text(_truncate_text(old), new_text)
            if is_text and not is_user_edit
            else _truncate_text(old)
        )
        changes.append({"path": path, "before": old_text, "after": new_text})
    return changes


def _iter_differences(path: str, old: Json, new: Json) -> Iterator[tuple[str, Json, Json]]:
    if old == new:
        return
    if isinstance(old, dict) and isinstance(new, dict) and old.keys() <= new.keys():
        for key, value in new.items():
            yield from _iter_differences(f"{path}.{key}", old.get(key), value)
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from _iter_differences(f"{path}[{index}]", *pair)
    elif isinstance(old, str) and isinstance(new, str) and 0 < old.count("\n") == new.count("\n"):
        for number, pair in enumerate(zip(old.split("\n"), new.split("\n"), strict=True), 1):
            yield from _iter_differences(f"{path}, line {number}", *pair)
    else:
        yield path, old, new


def _truncate_text(value: Json) -> str:
    text = "" if value is None else as_text(value)
    return text if len(text) <= _MAX_TEXT_LENGTH else f"{text[:_MAX_TEXT_LENGTH]} […]"


def _mask_removed_text(old: str, new: str) -> str:
    """Return `old` with a mask in place of each run of tokens that `new` lacks."""
    tokens = _TOKEN_PATTERN.findall(old)
    opcodes = SequenceMatcher(None, tokens, _TOKEN_PATTERN.findall(new)).get_opcodes()
    return "".join(
        "".join(tokens[start:end]) if tag == "equal" else (REMOVED_TEXT_MASK if end > start else "")
        for tag, start, end, *_ in opcodes
    )
