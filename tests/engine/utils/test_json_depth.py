import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hookbench.engine.utils.json_values import (
    MAX_JSON_DEPTH,
    is_text_too_deep,
    is_value_too_deep,
    load_json,
)

STRINGS = st.text('[]{}"\\é', max_size=5)
VALUES = st.recursive(STRINGS, lambda inner: st.lists(inner) | st.dictionaries(STRINGS, inner))


def compute_depth(value):
    if isinstance(value, str):
        return 0
    children = value.values() if isinstance(value, dict) else value
    return 1 + max(map(compute_depth, children), default=0)


@given(VALUES, st.integers(0, 4))
def test_depth_checks_agree_with_recursive_depth(value, max_depth):
    expected = compute_depth(value) > max_depth
    text = json.dumps(value, ensure_ascii=False)
    assert is_value_too_deep(value, max_depth) == expected
    assert is_text_too_deep(text, max_depth) == expected
    assert is_text_too_deep(text.encode(), max_depth) == expected


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_load_json_accepts_max_depth_and_rejects_one_more(encoding):
    text = "[" * MAX_JSON_DEPTH + "]" * MAX_JSON_DEPTH
    assert compute_depth(load_json(text.encode(encoding))) == MAX_JSON_DEPTH
    with pytest.raises(ValueError, match="more than 128 levels"):
        load_json(f"[{text}]".encode(encoding))


def test_value_check_handles_cycles_and_shared_references():
    cycle = []
    cycle += [cycle, cycle]
    assert is_value_too_deep(cycle)
    shared = []
    for _ in range(100):
        shared = [shared, shared]
    assert not is_value_too_deep(shared)


@pytest.mark.parametrize("tail", ["", "\\"])
def test_text_check_ignores_brackets_in_unterminated_string(tail):
    assert not is_text_too_deep('["' + '[\\"' * 500_000 + tail)
