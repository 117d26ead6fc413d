"""Parses a unified diff into display rows, with line numbers and word-level changes."""

import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from functools import lru_cache
from itertools import accumulate
from typing import Literal, NamedTuple

from hookbench.engine.hooks.approvals.formatting import escape_invisible_characters
from hookbench.engine.utils.diff import count_common_ends

type RowKind = Literal["context", "added", "removed", "hunk", "file", "note"]
type Span = tuple[int, int]

MAX_ROW_LENGTH = 2000
"""A longer line is split into several rows, because Qt lays out a whole line at once."""
_CONTEXT_CHARACTERS = 120
_CHUNK_LENGTH = 65_536
_MAX_PAIRED_LINES = 10_000
_MAX_COMPARED_PAIRS = 400
_MAX_COMPARED_TOKENS = 80
_MIN_SIMILARITY = 0.3
_HUNK_HEADER = re.compile(r"@@ -(\d{1,12})(?:,(\d{1,12}))? \+(\d{1,12})(?:,(\d{1,12}))? @@")
_TOKEN = re.compile(r"⟨U\+[0-9A-F]+⟩|\w+|\s+|.")


class Row(NamedTuple):
    text: str
    """Escaped for display. In a hunk, it starts with the line's sign."""
    kind: RowKind = "context"
    old_number: int = 0
    new_number: int = 0
    paired_line: str = ""
    """The unescaped line, with its sign, that this one replaces or is replaced by."""
    is_continuation: bool = False


def split_line(
    line: str, kind: RowKind = "context", old_number: int = 0, new_number: int = 0, paired: str = ""
) -> Iterator[Row]:
    """Yield the rows of `line`, which contains no line feed."""
    if max(len(line), len(paired)) > MAX_ROW_LENGTH:
        paired = ""
    text = escape_invisible_characters(line[:MAX_ROW_LENGTH])
    yield Row(text, kind, old_number, new_number, paired)
    for start in range(MAX_ROW_LENGTH, len(line), MAX_ROW_LENGTH):
        text = escape_invisible_characters(line[start : start + MAX_ROW_LENGTH])
        yield Row(text, kind, is_continuation=True)


def iter_lines(text: str) -> Iterator[str]:
    """Like `text.split("\\n")`, but split one chunk at a time."""
    start = 0
    while (stop := text.find("\n", start + _CHUNK_LENGTH)) >= 0:
        yield from text[start:stop].split("\n")
        start = stop + 1
    yield from text[start:].split("\n")


def iter_diff_rows(diff: str) -> Iterator[Row]:
    """Yield the rows of `diff`, which may cover several files. Unknown lines become notes."""
    lines = _LineStream(diff.removesuffix("\n"))
    while diff and (batch := lines.take_lines("", 1)):
        [line] = batch
        if line.startswith("--- ") and (new_header := lines.take_lines("+++ ", 1)):
            yield from split_line(_format_file_title(line[4:], new_header[0][4:]), "file")
        elif header := _HUNK_HEADER.match(line):
            yield from split_line(line, "hunk")
            yield from _Hunk(lines, header).iter_rows()
        else:
            yield from split_line(line, "note")


class _LineStream:
    def __init__(self, text: str) -> None:
        self._lines = iter_lines(text)
        self._next_line = next(self._lines, None)

    def take_lines(self, prefix: str, max_count: int) -> list[str]:
        """Consume and return up to `max_count` consecutive lines that start with `prefix`."""
        batch, line = list[str](), self._next_line
        while len(batch) < max_count and line is not None and line.startswith(prefix):
            batch.append(line)
            line = next(self._lines, None)
        self._next_line = line
        return batch


def _format_file_title(old_name: str, new_name: str) -> str:
    if old_name in ("(new file)", "/dev/null"):
        return f"{new_name} (new file)"
    if new_name in ("(deleted)", "(deleted file)", "/dev/null"):
        return f"{old_name} (deleted)"
    return new_name if old_name == new_name else f"{old_name} → {new_name}"


class _Hunk:
    """The header's counts delimit a hunk, since its content can look like a file header."""

    def __init__(self, lines: _LineStream, header: re.Match[str]) -> None:
        self._lines = lines
        self._old_number, old_count, self._new_number, new_count = map(int, header.groups("1"))
        self._old_stop = self._old_number + old_count
        self._new_stop = self._new_number + new_count

    def iter_rows(self) -> Iterator[Row]:
        take_lines = self._lines.take_lines
        is_aligned = True
        while self._old_number < self._old_stop or self._new_number < self._new_stop:
            removed = take_lines("-", min(self._old_stop - self._old_number, _MAX_PAIRED_LINES))
            added = take_lines("+", min(self._new_stop - self._new_number, _MAX_PAIRED_LINES))
            if removed or added:
                # The rest of a run that was cut at the limit has no line to be compared with.
                yield from self._iter_change_rows(removed, added if is_aligned else ())
                yield from self._iter_change_rows((), () if is_aligned else added)
                is_aligned = bool(added) or len(removed) < _MAX_PAIRED_LINES
            elif context := take_lines(" ", 1):
                line = " " + _elide_unchanged_text(context[0][1:])
                yield from split_line(line, "context", self._old_number, self._new_number)
                self._old_number += 1
                self._new_number += 1
            elif note := take_lines("\\", 1):
                yield from split_line(note[0], "note")
            else:
                break

    def _iter_change_rows(self, removed: Sequence[str], added: Sequence[str]) -> Iterator[Row]:
        added_for_removed, removed_for_added = _pair_lines(removed, added)
        for index, line in enumerate(removed):
            line, paired = _elide_common_ends(line, _get_line(added_for_removed, index))
            yield from split_line(line, "removed", self._old_number, 0, paired)
            self._old_number += 1
        for index, line in enumerate(added):
            line, paired = _elide_common_ends(line, _get_line(removed_for_added, index))
            yield from split_line(line, "added", 0, self._new_number, paired)
            self._new_number += 1


def _get_line(lines: Sequence[str], index: int) -> str:
    return lines[index] if index < len(lines) else ""


def _pair_lines(
    removed: Sequence[str], added: Sequence[str]
) -> tuple[Sequence[str], Sequence[str]]:
    """Return the paired line, or "", for each index of `removed` and for each index of `added`."""
    if len(removed) == len(added) or not 0 < len(removed) * len(added) <= _MAX_COMPARED_PAIRS:
        return added, removed
    old_words, new_words = (
        [set(re.findall(r"\w+", line[:200])) for line in lines] for lines in (removed, added)
    )
    added_for_removed, removed_for_added = [""] * len(removed), [""] * len(added)
    start = 0
    for old_index, words in enumerate(old_words):
        scores = [len(words & other) / (len(words | other) or 1) for other in new_words[start:]]
        if scores and max(scores) >= _MIN_SIMILARITY:
            new_index = start + scores.index(max(scores))
            added_for_removed[old_index] = added[new_index]
            removed_for_added[new_index] = removed[old_index]
            start = new_index + 1
    return added_for_removed, removed_for_added


def _elide_common_ends(line: str, paired: str) -> tuple[str, str]:
    """Shorten what two long lines share, as a hunk omits the unchanged lines around it."""
    if min(len(line), len(paired)) <= MAX_ROW_LENGTH:
        return line, paired
    prefix_length, suffix_length = count_common_ends(line[1:], paired[1:])
    prefix = _elide_unchanged_text(line[1 : 1 + prefix_length])
    suffix = _elide_unchanged_text(line[len(line) - suffix_length :])
    line, paired = (
        text[0] + prefix + text[1 + prefix_length : len(text) - suffix_length] + suffix
        for text in (line, paired)
    )
    return line, paired


def _elide_unchanged_text(text: str) -> str:
    if len(text) < MAX_ROW_LENGTH // 3:
        return text
    marker = f"⟨{len(text) - 2 * _CONTEXT_CHARACTERS:,} unchanged characters⟩"
    return text[:_CONTEXT_CHARACTERS] + marker + text[-_CONTEXT_CHARACTERS:]


@lru_cache(maxsize=512)
def find_changed_spans(row: Row) -> Sequence[Span]:
    """Return the words of `row.text` that its paired line lacks. Unrelated lines have none."""
    if not row.paired_line:
        return ()
    tokens = _TOKEN.findall(row.text[1:])
    other_tokens = _TOKEN.findall(escape_invisible_characters(row.paired_line[1:]))
    start, suffix_length = count_common_ends(tokens, other_tokens)
    changed = tokens[start : len(tokens) - suffix_length]
    other_changed = other_tokens[start : len(other_tokens) - suffix_length]
    ranges = [(0, len(changed))]
    if max(len(changed), len(other_changed)) <= _MAX_COMPARED_TOKENS:
        opcodes = SequenceMatcher(str.isspace, changed, other_changed).get_opcodes()
        ranges = [(first, stop) for tag, first, stop, _, _ in opcodes if tag != "equal"]
    offsets = list(accumulate(map(len, tokens), initial=1))
    spans: list[Span] = []
    for first, stop in ranges:
        span_start, span_stop = offsets[start + first], offsets[start + stop]
        if spans and row.text[spans[-1][1] : span_start].isspace():
            span_start = spans.pop()[0]
        if span_start < span_stop:
            spans.append((span_start, span_stop))
    unchanged_length = len(row.text[1:].strip()) - sum(stop - first for first, stop in spans)
    is_related = unchanged_length > 0 or not "".join(changed).strip()
    return spans if is_related else ()
