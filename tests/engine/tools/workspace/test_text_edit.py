import pytest
from hypothesis import given
from hypothesis import strategies as st

from hookbench.engine.tools.workspace.text_edit import (
    iter_visible_matches,
    normalize_line_endings,
    restore_line_endings,
)
from tests.engine.tools.workspace.file_tools import FileTools


@given(st.text("ab\r\n", max_size=30))
def test_normalized_text_is_restored_exactly(text):
    assert restore_line_endings(normalize_line_endings(text, text), text) == text


@pytest.mark.parametrize(
    ("before", "expected"),
    [
        (b"a\r\nb\r\nc\r\nd\ne\r\n", b"a\r\nx\r\ny\r\nd\ne\r\n"),
        (b"a\nb\nc\nd\r\ne\n", b"a\nx\ny\nd\r\ne\n"),
        (b"a\rb\rc\rd\re\r", b"a\rx\ry\rd\re\r"),
    ],
)
@pytest.mark.parametrize(
    ("name", "args"),
    [("write", {"content": "a\nx\ny\nd\ne\n"}), ("edit", {"old": "b\nc", "new": "x\ny"})],
)
async def test_unchanged_lines_keep_their_endings(workspace, before, expected, name, args):
    (workspace / "a").write_bytes(before)
    await FileTools(workspace).run(name, path="a", **args)
    assert (workspace / "a").read_bytes() == expected


def test_unchanged_line_between_changes_keeps_its_ending():
    assert restore_line_endings("x\nb\ny\n", "a\r\nb\nc\r\n") == "x\r\nb\ny\r\n"


@pytest.mark.parametrize(
    ("query", "expected"),
    [("a=", [0]), ("a=S", []), ("T;", []), ("a=SECRET;", [0]), ("; b=", [8]), ("E", [20])],
)
def test_match_never_includes_part_of_masked_value(query, expected):
    text, masked = "a=SECRET; b=SECOND\n E", "a=[masked:key]; b=[masked:key]\n E"
    assert list(iter_visible_matches(text, masked, query)) == expected
