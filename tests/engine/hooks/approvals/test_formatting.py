import json
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hookbench.engine.hooks.approvals import readable
from hookbench.engine.hooks.approvals.formatting import escape_invisible_characters


@pytest.mark.parametrize("code", [0x1B, 0x0D, 0xA0, 0x200B, 0x202E, 0x3164, 0xFE0F, 0xE0041])
def test_escape_replaces_invisible_character_with_code_point(code):
    assert escape_invisible_characters(f"a{chr(code)}b") == f"a⟨U+{code:04X}⟩b"


def test_escape_preserves_printable_text():
    assert escape_invisible_characters(text := "Größe 大小\n\t<b>🙂</b>") == text


@given(st.text())
def test_escape_removes_all_control_and_format_characters(text):
    categories = {
        unicodedata.category(c) for c in escape_invisible_characters(text) if c not in "\n\t"
    }
    assert not categories & {"Cc", "Cf", "Zl", "Zp"}


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        ({}, "(no arguments)"),
        ({"a": "", "b": {}, "c": None, "d": 0}, 'a: ""\nb: {}\nc: null\nd: 0'),
        ({"text": "x\npath: other"}, "text:\n    x\n    path: other"),
        ({"a\nb": "C:\\x"}, "a\\nb: C:\\x"),
        (["é\u200b"], '[\n  "é⟨U+200B⟩"\n]'),
    ],
)
def test_readable_formats_full_target_and_indents_multiline_values(target, expected):
    assert readable(target) == expected


def make_nested_value(depth, container_type):
    value = "leaf"
    for _ in range(depth):
        value = [value, 0] if container_type is list else {"a": value, "b": 0}
    return value


@pytest.mark.parametrize("container_type", [list, dict])
def test_readable_output_is_linear_for_deep_target(container_type):
    target = make_nested_value(128, container_type)
    text = readable(target)
    assert "leaf" in text
    assert len(text) < 2 * len(json.dumps(target))


@pytest.mark.parametrize("container_type", [list, dict])
def test_readable_marks_value_beyond_depth_limit(container_type):
    target = {"path": "a.txt", "data": make_nested_value(20_000, container_type)}
    assert readable(target) == "path: a.txt\ndata: [left out: nested more than 128 levels deep]"
