"""Converting a file's line endings to LF for the editor, and restoring them on save."""

import re
from difflib import SequenceMatcher

from hookbench.engine.utils.diff import count_common_ends

_STANDARD_ENDINGS = ("\n", "\r\n", "\r")
_UNICODE_LINE_ENDING = re.compile("[\u2029\ufdd0\ufdd1]")
_LINE_ENDING = re.compile(f"\r\n|[\r\n]|{_UNICODE_LINE_ENDING.pattern}")
"""Everything that Qt treats as a line ending."""
_BOM = "\ufeff"
"""Qt drops a leading BOM. The decoded text starts with one if the file has two."""


def normalize_newlines(text: str) -> str:
    """Return `text` with LF line endings and no leading BOM."""
    return _LINE_ENDING.sub("\n", text.lstrip(_BOM))


def escape_line_separators(json_text: str) -> str:
    """Escape the characters in `json_text` that Qt would treat as line endings."""
    return _UNICODE_LINE_ENDING.sub(lambda match: f"\\u{ord(match[0]):04x}", json_text)


def restore_newlines(edited: str, original: str) -> str:
    """Give each line of `edited` its ending in `original`. A new line gets the previous line's."""
    body = original.lstrip(_BOM)
    boms = original.removesuffix(body)
    endings = _LINE_ENDING.findall(body)
    default_ending = next((ending for ending in endings if ending in _STANDARD_ENDINGS), "\n")
    if set(endings) <= {default_ending}:
        return boms + edited.replace("\n", default_ending)
    *lines, last = edited.split("\n")
    original_indexes = _map_to_original_lines(_LINE_ENDING.split(body)[:-1], lines)
    parts = [boms]
    ending = ""
    for line, index in zip(lines, original_indexes, strict=True):
        previous_ending = ending
        ending = default_ending if index is None else endings[index]
        if (previous_ending, line, ending) == ("\r", "", "\n"):  # They would merge into one CRLF.
            ending = "\r\n"
        if ending in _STANDARD_ENDINGS:
            default_ending = ending
        parts.append(line + ending)
    return "".join(parts) + last


def _map_to_original_lines(old: list[str], new: list[str]) -> list[int | None]:
    """Return, for each of `new`, the index of the line of `old` that it keeps or replaces."""
    head, tail = count_common_ends(old, new)
    matcher = SequenceMatcher(None, old[head : len(old) - tail], new[head : len(new) - tail])
    middle = (
        head + old_start + offset if old_start + offset < old_end else None
        for _, old_start, old_end, new_start, new_end in matcher.get_opcodes()
        for offset in range(new_end - new_start)
    )
    return [*range(head), *middle, *range(len(old) - tail, len(old))]
