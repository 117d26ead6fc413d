"""Text replacement that preserves line endings, and that cannot be used to probe masked values."""

from bisect import bisect_left
from collections import defaultdict, deque
from collections.abc import Iterator
from operator import itemgetter

from hookbench.engine.utils.diff import count_common_ends, split_lines
from hookbench.engine.utils.masking import MASK_PATTERN


def normalize_line_endings(text: str, original: str) -> str:
    """Return `text` with LF endings, unless `original` has no others to restore."""
    if "\r\n" in original:
        return text.replace("\r\n", "\n")
    if _has_only_cr_endings(original):
        return text.replace("\r\n", "\n").replace("\r", "\n")
    return text


def restore_line_endings(text: str, original: str) -> str:
    """Give each line of the normalized `text` its ending in `original`, or else the most common."""
    if _has_only_cr_endings(original):
        return text.replace("\n", "\r")
    crlf_count = original.count("\r\n")
    lf_count = original.count("\n") - crlf_count
    if not (crlf_count and lf_count):
        return text.replace("\n", "\r\n") if crlf_count else text
    original_lines = split_lines(original)
    old, new = split_lines(normalize_line_endings(original, original)), split_lines(text)
    start, suffix_length = count_common_ends(old, new)
    old_stop = len(old) - suffix_length
    candidates: defaultdict[str, deque[str]] = defaultdict(deque)
    for index in range(start, old_stop):
        candidates[old[index]].append(original_lines[index])
    ending = "\r\n" if crlf_count > lf_count else "\n"
    changed_lines = (
        candidates[line].popleft() if candidates.get(line) else line.replace("\n", ending)
        for line in new[start : len(new) - suffix_length]
    )
    return "".join([*original_lines[:start], *changed_lines, *original_lines[old_stop:]])


def _has_only_cr_endings(text: str) -> bool:
    return "\r" in text and "\n" not in text


def iter_visible_matches(text: str, masked_text: str, query: str) -> Iterator[int]:
    """Yield the index of each occurrence of `query` that includes no masked value only in part.

    Otherwise, whether an edit matches would reveal a secret one character at a time.
    """
    spans = list(_iter_masked_spans(text, masked_text)) if masked_text != text else []

    def is_inside_span(position: int) -> bool:
        span_index = bisect_left(spans, position, key=itemgetter(0)) - 1
        return span_index >= 0 and position < spans[span_index][1]

    index = text.find(query)
    while index >= 0:
        if not (is_inside_span(index) or is_inside_span(index + len(query))):
            yield index
        index = text.find(query, index + 1)


def _iter_masked_spans(text: str, masked_text: str) -> Iterator[tuple[int, int]]:
    """Yield the start and stop, in `text`, of each value that `masked_text` replaces."""
    offset = 0
    for line, masked_line in zip(text.split("\n"), masked_text.split("\n"), strict=False):
        if line != masked_line:
            yield from ((offset + i, offset + j) for i, j in _iter_line_spans(line, masked_line))
        offset += len(line) + 1


def _iter_line_spans(line: str, masked_line: str) -> Iterator[tuple[int, int]]:
    prefix, *literals = MASK_PATTERN.split(masked_line)
    if not (literals and line.startswith(prefix) and line.endswith(literals[-1])):
        yield 0, len(line)
        return
    start, stop = len(prefix), len(line) - len(literals[-1])
    for literal in literals[:-1]:
        # A text that recurs could be part of a value, so the two masks become one span.
        index = line.find(literal, start + 1, stop)
        if literal and index >= 0 and line.find(literal, index + 1, stop) < 0:
            yield start, index
            start = index + len(literal)
    yield start, stop
