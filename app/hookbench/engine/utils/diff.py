"""Line splitting and unified diffs."""

import json
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

_CONTEXT_LINES = 3
_MAX_COMPARED_PAIRS = 3000**2  # difflib takes quadratic time or worse.


class _Change(NamedTuple):
    old_start: int
    old_stop: int
    new_start: int
    new_stop: int

    @property
    def pair_count(self) -> int:
        return (self.old_stop - self.old_start) * (self.new_stop - self.new_start)


def split_lines(text: str) -> list[str]:
    """Split `text` after each LF. Unlike `str.splitlines`, ignore form feeds and the like."""
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def escape_multiline_name(name: str) -> str:
    """Quote `name` if it contains a line break, so that it is not read as two lines."""
    return json.dumps(name) if name and name.splitlines() != [name] else name


def format_unified_diff(name: str, before: str | None, after: str) -> str:
    """Return the unified diff of the file `name`. `before` is `None` for a new file."""
    name = escape_multiline_name(name)
    lines = [f"--- {'(new file)' if before is None else name}", f"+++ {name}"]
    lines += _iter_hunk_lines(split_lines(before or ""), split_lines(after))
    if before and after and before.endswith("\n") != after.endswith("\n"):
        change = "added" if after.endswith("\n") else "removed"
        lines.append(f"\\ Newline {change} at end of file")
    return "\n".join(line.removesuffix("\n").removesuffix("\r") for line in lines)


def _iter_hunk_lines(old: list[str], new: list[str]) -> Iterator[str]:
    for hunk in _group_changes(_iter_changes(old, new)):
        leading_count = min(_CONTEXT_LINES, hunk[0].old_start)
        trailing_count = min(_CONTEXT_LINES, len(old) - hunk[-1].old_stop)
        index, stop = hunk[0].old_start - leading_count, hunk[-1].old_stop + trailing_count
        new_range = _format_range(
            hunk[0].new_start - leading_count, hunk[-1].new_stop + trailing_count
        )
        yield f"@@ -{_format_range(index, stop)} +{new_range} @@"
        for change in hunk:
            yield from (f" {line}" for line in old[index : change.old_start])
            yield from (f"-{line}" for line in old[change.old_start : change.old_stop])
            yield from (f"+{line}" for line in new[change.new_start : change.new_stop])
            index = change.old_stop
        yield from (f" {line}" for line in old[index:stop])


def _group_changes(changes: Iterable[_Change]) -> list[list[_Change]]:
    """Group the changes whose context lines touch."""
    hunks: list[list[_Change]] = []
    for change in changes:
        if hunks and change.old_start - hunks[-1][-1].old_stop <= 2 * _CONTEXT_LINES:
            hunks[-1].append(change)
        else:
            hunks.append([change])
    return hunks


def _iter_changes(old: list[str], new: list[str]) -> Iterator[_Change]:
    """Split a long range at its unique lines, as a patience diff does, and compare each part."""
    whole = _trim_change(old, new, _Change(0, len(old), 0, len(new)))
    budget = _MAX_COMPARED_PAIRS
    for part in [whole] if whole.pair_count <= budget else _split_change(old, new, whole):
        if not 1 < part.pair_count <= budget:
            if part.old_start < part.old_stop or part.new_start < part.new_stop:
                yield part
            continue
        budget -= part.pair_count
        i, j = part.old_start, part.new_start
        matcher = SequenceMatcher(None, old[i : part.old_stop], new[j : part.new_stop])
        for opcode, old_start, old_stop, new_start, new_stop in matcher.get_opcodes():
            if opcode != "equal":
                yield _Change(i + old_start, i + old_stop, j + new_start, j + new_stop)


def _trim_change(old: list[str], new: list[str], change: _Change) -> _Change:
    old_start, old_stop, new_start, new_stop = change
    prefix, suffix = count_common_ends(old[old_start:old_stop], new[new_start:new_stop])
    return _Change(old_start + prefix, old_stop - suffix, new_start + prefix, new_stop - suffix)


def _split_change(old: list[str], new: list[str], change: _Change) -> Iterator[_Change]:
    """Yield the parts between the lines that occur once on each side, in the same order."""
    old_start, old_stop, new_start, new_stop = change
    new_indexes = _index_unique_lines(new, new_start, new_stop)
    pairs = [
        (old_index, new_indexes[line])
        for line, old_index in _index_unique_lines(old, old_start, old_stop).items()
        if line in new_indexes
    ]
    for old_index, new_index in [*_find_increasing_pairs(pairs), (old_stop, new_stop)]:
        if old_start < old_index or new_start < new_index:
            yield _trim_change(old, new, _Change(old_start, old_index, new_start, new_index))
        old_start, new_start = old_index + 1, new_index + 1


def _index_unique_lines(lines: list[str], start: int, stop: int) -> dict[str, int]:
    counts = Counter(selected := lines[start:stop])
    return {line: index for index, line in enumerate(selected, start) if counts[line] == 1}


def _find_increasing_pairs(pairs: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Return a longest subsequence of `pairs` whose second items increase."""
    tails: list[int] = []
    lengths = []
    for _, value in pairs:
        lengths.append(length := bisect_left(tails, value))
        tails[length : length + 1] = [value]
    selected: list[tuple[int, int]] = []
    for pair, length in zip(reversed(pairs), reversed(lengths), strict=True):
        if length == len(tails) - len(selected) - 1:
            selected.append(pair)
    return selected[::-1]


def count_common_ends(old: Sequence[str], new: Sequence[str]) -> tuple[int, int]:
    """Return the lengths of the common prefix and the common suffix, which do not overlap.

    `old` and `new` are both strings or both lists of lines.
    """
    # Bisection with slice comparisons runs in C, and is much faster than a loop over characters.
    max_length = min(len(old), len(new))
    prefix = bisect_left(range(max_length), True, key=lambda n: old[: n + 1] != new[: n + 1])
    suffix = bisect_left(range(max_length - prefix), True, key=lambda n: old[~n:] != new[~n:])
    return prefix, suffix


def _format_range(start: int, stop: int) -> str:
    count = stop - start
    first = start + 1 if count else start
    return str(first) if count == 1 else f"{first},{count}"
