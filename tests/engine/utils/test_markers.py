import pytest

from hookbench.engine.errors import ToolError
from hookbench.engine.messages import Message, iter_model_messages
from hookbench.engine.utils.diff import format_unified_diff
from hookbench.engine.utils.markers import find_added_marker, reject_marked_arguments


@pytest.mark.parametrize(
    "text",
    [
        "a = [masked:api-key]",
        "[1,024 of 9,000 characters are left out here]",
        "[3 more are not listed]",
        "a:1: [a line of 3003 characters]",
        "[The search stopped early. Narrow the text or the path.]",
        "[Files skipped as secret or restricted by policy: 2]",
        "[Killed: timed out after 60 seconds.]",
        "[Sandbox: the command has no network.]",
        "[Exit status 1.]",
        "[No output.]",
        "[Truncated: the page exceeds the limit of 2 MiB.]",
        "[image image/png: not shown]",
        "[Image not shown: a.png]",
        "[End of file]",
        next(iter_model_messages([Message("notice", "x", is_for_model=True)])).content,
        format_unified_diff("a", "x", "x\n"),
    ],
)
def test_marker_is_found_unless_file_has_its_line(text):
    assert find_added_marker("", text)
    assert find_added_marker(text, f"new\r\n{text}\r\n") is None
    with pytest.raises(ToolError, match=r"arguments of a\.b contain a ma"):
        reject_marked_arguments("a.b", {"x": [1, {"y": text}]})


@pytest.mark.parametrize(
    "text",
    ["[Page 1]", "[masked]", "a[1 of 2]", "[...]", "[Truncated]", "\\ No newline at end of file"],
)
def test_ordinary_text_is_not_marker(text):
    assert find_added_marker("", text) is None
