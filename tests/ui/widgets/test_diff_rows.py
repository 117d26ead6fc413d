import random

import pytest

from hookbench.engine.utils.diff import format_unified_diff
from hookbench.ui.widgets.diff_rows import MAX_ROW_LENGTH, find_changed_spans, iter_diff_rows


def build_rows(before, after):
    return list(iter_diff_rows(format_unified_diff("a", before, after)))


def get_changed_words(rows):
    return [row.text[start:stop] for row in rows for start, stop in find_changed_spans(row)]


@pytest.mark.parametrize("seed", range(30))
def test_each_row_has_its_line_number_even_if_content_resembles_a_header(seed):
    generator = random.Random(seed)
    choices = ["-- a", "++ a", "@@ -1 +1 @@", "", "\\ x", "one two", "one three", *"abcdefgh"]
    old = generator.choices(choices, k=60)
    new = [generator.choice(choices) if generator.random() < 0.2 else line for line in old]
    del new[generator.randrange(50) : generator.randrange(50)]
    rows = build_rows("\n".join(old) + "\n", "\n".join(new) + "\n")
    assert [row.kind for row in rows if row.kind in ("file", "note")] == ["file"]
    for row in rows:
        assert not row.old_number or old[row.old_number - 1] == row.text[1:]
        assert not row.new_number or new[row.new_number - 1] == row.text[1:]
    kinds = [row.kind for row in rows]
    assert kinds.count("added") - kinds.count("removed") == len(new) - len(old)


@pytest.mark.parametrize("seed", range(30))
def test_malformed_diff_keeps_every_line(seed):
    choices = ["@@ -1,3 +1,2 @@", "@@ -0,0 +1 @@", "@@ x", "+a b", "-a c", " a", "", "\\ a", "x"]
    lines = [*random.Random(seed).choices(choices, k=40), "end"]
    assert [row.text for row in iter_diff_rows("\n".join(lines))] == lines


@pytest.mark.parametrize(
    ("before", "after", "expected_words"),
    [
        ("total = price * 2\n", "total = cost * 3\n", ["price", "2", "cost", "3"]),
        ("return a + b\n", "# sum\nreturn a + c\n", ["b", "c"]),
        ("a b\n", "a b  \n", ["  "]),
        ("x = ab\n", "x = ab\u200b\n", ["⟨U+200B⟩"]),
        ("old\n", "unrelated\n", []),
    ],
)
def test_only_changed_words_are_highlighted(before, after, expected_words):
    assert get_changed_words(build_rows(before, after)) == expected_words


def test_long_line_elides_only_unchanged_text():
    padding = "word " * 100_000
    rows = build_rows(f"{padding}old {padding}\n", f"{padding}new {padding}\n")
    assert get_changed_words(rows) == ["old", "new"]
    assert "unchanged characters⟩" in rows[-1].text


def test_long_added_line_is_split_without_loss():
    line = "ab" * 3 * MAX_ROW_LENGTH
    rows = [row for row in build_rows(None, line) if row.kind == "added"]
    assert "".join(row.text for row in rows) == f"+{line}"
    assert [row.new_number for row in rows] == [1, 0, 0, 0, 0, 0, 0]
