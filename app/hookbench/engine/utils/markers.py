"""Recognition of the text that Hookbench inserts into what a model reads.

A model that copies such text into a file or a command would replace real content with it. Each
place that inserts a marker needs a pattern here.
"""

import re
from collections import Counter

from hookbench.engine.errors import ToolError
from hookbench.engine.utils.json_values import Json
from hookbench.engine.utils.masking import MASK_PATTERN

_COUNT = r"\d[\d,]{0,20}"
_REST = r"[^\[\]\r\n]{0,2000}"
_BRACKETED_MARKERS = (
    # The context window and the attachments of a message.
    rf"{_COUNT} of {_COUNT} characters are left out{_REST}",
    rf"Image not shown: {_REST}",
    "End of file",
    "Notice from Hookbench",
    # files.list and files.search.
    rf"{_COUNT} more are not listed",
    rf"a line of {_COUNT} characters",
    rf"The search stopped early\.{_REST}",
    rf"Files skipped {_REST}",
    # shell.run, web.fetch and MCP results.
    rf"(?:Killed|Sandbox): {_REST}",
    rf"Exit status -?{_COUNT}\.",
    r"No output\.",
    rf"Truncated: the {_REST}",
    rf"(?:image|audio|resource|resource_link)\b{_REST}: not shown",
    # An approval request.
    rf"left out: nested more than {_COUNT} levels deep",
)
_DIFF_MARKER = r"\\ Newline (?:added|removed) at end of file"
MARKER_PATTERN = re.compile(
    rf"{MASK_PATTERN.pattern}|\[(?:{'|'.join(_BRACKETED_MARKERS)})\]|{_DIFF_MARKER}"
)
"""Matches a mask, a truncation marker or a status marker."""


def find_added_marker(before: str, after: str) -> str | None:
    """Return a marker from a line that `after` has more often than `before`, or None."""
    if not MARKER_PATTERN.search(after):
        return None
    added_lines = _count_marked_lines(after) - _count_marked_lines(before)
    return next((match[0] for line in added_lines if (match := MARKER_PATTERN.search(line))), None)


def describe_marker(marker: str) -> str:
    """Return a noun phrase that tells a model what `marker` stands for."""
    if MASK_PATTERN.fullmatch(marker):
        return f"a mask, {marker}, in place of a real value"
    return f"a marker, {marker}, that Hookbench inserted and that is not real content"


def reject_marked_arguments(tool_name: str, args: Json) -> None:
    """Raise `ToolError` if a string or a key anywhere in `args` contains a marker."""
    pending = [args]
    while pending:
        value = pending.pop()
        if isinstance(value, dict):
            pending += [*value, *value.values()]
        elif isinstance(value, list):
            pending += value
        elif isinstance(value, str) and (match := MARKER_PATTERN.search(value)):
            raise ToolError(f"The arguments of {tool_name} contain {describe_marker(match[0])}.")


def _count_marked_lines(text: str) -> Counter[str]:
    return Counter(line for line in text.splitlines() if MARKER_PATTERN.search(line))
