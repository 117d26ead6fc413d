import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hookbench.engine.utils.diff import count_common_ends, format_unified_diff


def apply_patch(before, diff):
    old, new, index = before.splitlines(), [], 0
    for line in diff.split("\n")[2:]:
        if hunk := re.match(r"@@ -(\d+)(,0 )?", line):
            start = int(hunk[1]) - (not hunk[2])
            new, index = new + old[index:start], start
            continue
        if line[0] in " -":
            assert old[index] == line[1:]
            index += 1
        if line[0] in " +":
            new.append(line[1:])
    return new + old[index:]


TEXTS = st.lists(st.sampled_from(["a\n", "b\n", "c\n", "\n"]), max_size=30).map("".join)


@given(TEXTS, TEXTS, TEXTS, TEXTS)
def test_diff_applies_to_old_text(head, old, new, tail):
    before, after = head + old + tail, head + new + tail
    assert apply_patch(before, format_unified_diff("f", before, after)) == after.splitlines()


def test_diff_of_new_file_has_only_additions():
    assert (
        format_unified_diff("f", None, "a\nb") == "--- (new file)\n+++ f\n@@ -0,0 +1,2 @@\n+a\n+b"
    )


def test_diff_reports_removed_final_newline():
    assert format_unified_diff("f", "a\n", "a").endswith(
        "-a\n+a\n\\ Newline removed at end of file"
    )


def test_diff_of_one_change_in_large_file_is_one_hunk():
    lines = [f"{n % 200}\n" for n in range(200_000)]
    after = "".join([*lines[:100_000], "new\n", *lines[100_000:]])
    assert format_unified_diff("f", "".join(lines), after).split("\n")[2:] == [
        "@@ -99998,6 +99998,7 @@",
        *(" 197", " 198", " 199", "+new", " 0", " 1", " 2"),
    ]


@pytest.mark.parametrize("order", [lambda n: n ^ 1, lambda n: -n])
def test_diff_of_large_reordered_file_applies(order):
    before = "".join(f"{n}\n" for n in range(50_000))
    after = "".join(f"{n}\n" for n in sorted(range(50_000), key=order))
    assert apply_patch(before, format_unified_diff("f", before, after)) == after.splitlines()


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [("abXcd", "abYYcd", (2, 2)), ("aa", "aaa", (2, 0)), ("", "a", (0, 0)), (["a"], ["b"], (0, 0))],
)
def test_common_prefix_and_suffix_do_not_overlap(old, new, expected):
    assert count_common_ends(old, new) == expected


def test_diff_of_distant_changes_in_large_file_has_only_changed_lines():
    before = "".join(f"{n}\n}}\n" for n in range(20_000))
    after = before.replace("\n5\n", "\nfive\n").replace("\n19990\n}\n", "\n")
    diff = format_unified_diff("f", before, after)
    assert apply_patch(before, diff) == after.splitlines()
    assert sum(line[0] in "+-" for line in diff.split("\n")[2:]) == 4


@given(st.lists(st.integers(0, 20), max_size=30), st.lists(st.integers(0, 20), max_size=30))
def test_diff_split_at_unique_lines_applies(old, new):
    before, after = ("".join(f"{n}\n" for n in numbers) for numbers in (old, new))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("hookbench.engine.utils.diff._MAX_COMPARED_PAIRS", 20)
        assert apply_patch(before, format_unified_diff("f", before, after)) == after.splitlines()


def test_file_name_cannot_add_diff_lines():
    assert format_unified_diff("a\n+b", None, "") == '--- (new file)\n+++ "a\\n+b"'
