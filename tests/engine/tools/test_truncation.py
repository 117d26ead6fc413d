from hypothesis import given
from hypothesis import strategies as st

from hookbench.engine.tools.truncation import iter_truncations, truncate_text
from hookbench.engine.utils.diff import split_lines
from hookbench.engine.utils.markers import MARKER_PATTERN


@given(st.lists(st.integers(0, 150), min_size=60, max_size=90), st.sampled_from(["", "\n"]))
def test_marker_names_exactly_the_incomplete_lines(lengths, ending):
    text = "\n".join(f"<{index}{'x' * n}>" for index, n in enumerate(lengths)) + ending
    truncated, lines = truncate_text(text, 200), split_lines(text)
    [(line_count, omitted_lines)] = iter_truncations(truncated)
    assert line_count == len(lines)
    missing = {index for index, line in enumerate(lines) if line.strip() not in truncated}
    assert missing <= set(omitted_lines)
    assert len(omitted_lines) <= len(missing) + 1  # A line may lack only its line ending.
    assert MARKER_PATTERN.search(truncated)
