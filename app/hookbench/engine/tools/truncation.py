"""The truncation of long tool results."""

import re
from collections.abc import Iterator

_MARKER_PATTERN = re.compile(
    r"characters are left out here: lines (\d{1,9}) to (\d{1,9}) of (\d{1,9}) in this result\]"
)


def truncate_text(text: str, limit: int) -> str:
    """Return about `limit` characters of the longer `text`, with a marker in place of the rest."""
    head, tail = text[: limit * 3 // 4], text[-(limit // 4) :]
    # Cut at line boundaries where that costs little, so that no line looks complete and is not.
    if (head_end := head.rfind("\n")) > len(head) // 2:
        head = head[: head_end + 1]
    if 0 <= (tail_start := tail.find("\n")) < len(tail) // 2:
        tail = tail[tail_start + 1 :]
    omitted_count = len(text) - len(head) - len(tail)
    first_line = head.count("\n") + 1
    last_line = text.count("\n", 0, len(text) - len(tail) - 1) + 1
    line_count = text.count("\n") + (not text.endswith("\n"))
    marker = (
        f"[{omitted_count:,} of {len(text):,} characters are left out here: "
        f"lines {first_line} to {last_line} of {line_count} in this result]"
    )
    return f"{head.removesuffix('\n')}\n{marker}\n{tail}"


def iter_truncations(text: str) -> Iterator[tuple[int, range]]:
    """Yield the original line count and the omitted line indexes of each marker in `text`."""
    for match in _MARKER_PATTERN.finditer(text):
        first_line, last_line, line_count = map(int, match.groups())
        yield line_count, range(first_line - 1, last_line)
