"""Formatting of approvals for display. Untrusted text must not hide or imitate other text."""

import json
import re
import unicodedata
from collections.abc import Iterator

from hookbench.engine.hooks.policy.conditions import Condition, Conditions
from hookbench.engine.hooks.policy.labels import UNTRUSTED_PREFIX
from hookbench.engine.utils.json_values import (
    MAX_JSON_DEPTH,
    Json,
    JsonObject,
    as_text,
    is_value_too_deep,
)

_INDENT = "    "
_MAX_INDENTED_DEPTH = 32
"""Indentation grows quadratically with depth, so deeper values are formatted on one line."""
_MAX_OPERAND_LENGTH = 120
_OPERAND_PREFIX_LENGTH = 40
_TITLES = frozendict(
    agent_startup="Start a session with these tools?",
    input="Send this message?",
    pre_model_call="Send this request to {}?",
    post_model_call="Accept this reply from {}?",
    pre_tool_call="Allow {}?",
    post_tool_call="Give the model this result of {}?",
    output="Release this answer?",
)
# Letters and marks that render as nothing, although their Unicode category is printable.
_ZERO_WIDTH_CHARACTERS = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]"
)


def escape_invisible_characters(text: str) -> str:
    """Replace control, format and zero-width characters with code points, as in `⟨U+200B⟩`."""

    def escape_match(match: re.Match[str]) -> str:
        character = match[0]
        if unicodedata.category(character)[0] in "CZ" or _ZERO_WIDTH_CHARACTERS.match(character):
            return f"⟨U+{ord(character):04X}⟩"
        return character

    return re.sub(r"[^\n\t -~]", escape_match, text)


def format_title(point: str, subject: str) -> str:
    """Return the approval prompt for `point`. `subject` is the tool or model name."""
    return _TITLES[point].format(escape_invisible_characters(subject))


def format_json(value: Json) -> str:
    """Format `value` as JSON, in space that is linear in its size."""
    if not is_value_too_deep(value, _MAX_INDENTED_DEPTH):
        return json.dumps(value, indent=2, ensure_ascii=False)
    if not is_value_too_deep(value):
        return json.dumps(value, ensure_ascii=False)
    # The hook contract denies such a target, so it is never up for approval.
    return f"[left out: nested more than {MAX_JSON_DEPTH} levels deep]"


def format_fields(fields: JsonObject) -> Iterator[str]:
    """Yield unescaped `name: value` lines.

    A multiline value is indented, so that none of its lines can pass for another field.
    """
    for name, value in fields.items():
        label = json.dumps(name, ensure_ascii=False)[1:-1]
        if isinstance(value, dict) and value and not is_value_too_deep(value, _MAX_INDENTED_DEPTH):
            lines = list(format_fields(value))
        elif isinstance(value, str) and value:
            lines = value.split("\n")
        else:
            lines = format_json(value).split("\n")
        if len(lines) == 1:
            yield f"{label}: {lines[0]}"
        else:
            yield f"{label}:"
            yield from (_INDENT + line for line in lines)


def format_conditions(conditions: Conditions) -> str:
    """Return a phrase such as `when path is under docs`."""
    phrases = [_format_condition(name, condition) for name, condition in conditions.items()]
    return f"when {' and '.join(phrases)}" if phrases else "with any arguments"


def _format_condition(name: str, condition: Condition) -> str:
    """Abbreviate a long exact value, such as a file's content. It matches only itself."""
    if condition.operator == "equals":
        if (value := condition.equals) is None:
            return f"{name} is not set"
        text = as_text(value)
        if len(text) > _MAX_OPERAND_LENGTH:
            return (
                f"{name} is exactly {text[:_OPERAND_PREFIX_LENGTH]!r}… ({len(text):,} characters)"
            )
        if not text or text != text.strip() or "\n" in text or " and " in text:
            return f"{name} is {json.dumps(value, ensure_ascii=False)}"
    return condition.format_description(name)


def format_grant_scope(subject: str, conditions: Conditions) -> str:
    """Return escaped text for a grant, such as `files.write when path is under docs`."""
    return escape_invisible_characters(f"{subject} {format_conditions(conditions)}")


def format_label(label: str) -> str:
    """Return the source of an untrusted `label`, such as `the MCP server git`."""
    source = label.removeprefix(UNTRUSTED_PREFIX)
    if source.startswith("mcp:"):
        return f"the MCP server {source.removeprefix('mcp:')}"
    return "the web" if source == "web" else source
