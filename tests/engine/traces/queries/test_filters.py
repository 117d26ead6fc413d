import pytest

from hookbench.engine.traces.queries.filters import TraceFilter
from tests.support.builders import KEY, make_tool
from tests.support.scripted import make_call

TOOLS = [make_tool("demo.look", "read", f"Überraschung {KEY}"), make_tool("demo.act", "write")]


@pytest.fixture
async def filter_steps(journal, conversation_id, record_turns):
    replies = [
        make_call("demo.look"),
        "Seen.",
        make_call("demo.act"),
        "Refused.",
        'A "[star*]" here',
    ]
    await record_turns(["Look", "Act", "100%"], replies, TOOLS)

    def find_steps(**fields):
        entries = TraceFilter(**fields).read_entries(journal.path, conversation_id, None, 1000)
        return [(entry.turn, entry.point) for entry in entries if entry.kind == "step"]

    return find_steps


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"point": "input"}, [(1, "input"), (2, "input"), (3, "input")]),
        ({"point": "agent_startup"}, [(0, "agent_startup")]),
        ({"verdict": "denied"}, [(2, "pre_tool_call")]),
        ({"verdict": "asked"}, [(2, "pre_tool_call")]),
        ({"verdict": "changed"}, [(1, "post_tool_call")]),
        ({"tool": "demo.look"}, [(1, "pre_tool_call"), (1, "post_tool_call")]),
        ({"tool": "demo.look", "verdict": "allowed"}, [(1, "pre_tool_call")]),
        ({"text": "üBERR"}, [(1, "post_tool_call")]),
        ({"text": "needs approval"}, [(2, "pre_tool_call")]),
        ({"text": "DEMO.A"}, [(2, "pre_tool_call")]),
        ({"text": '"[star*]"'}, [(3, "post_model_call"), (3, "output")]),
        ({"text": "%"}, [(3, "input")]),
        ({"text": "?"}, []),
        ({"text": KEY}, []),
    ],
)
async def test_filter_requires_every_field_to_match(filter_steps, fields, expected):
    assert filter_steps(**fields) == expected


async def test_filter_pages_cover_all_matching_turns(journal, conversation_id, record_turns):
    await record_turns(["one", "skip", "one", "one"], ["a"] * 4)
    trace_filter, before, turns = TraceFilter(text="one"), None, []
    while page := trace_filter.read_entries(journal.path, conversation_id, before, 1):
        assert (page[0].kind, page[-1].kind) == ("turn", "end")
        before = page[0].seq
        turns.append(page[0].turn)
    assert turns == [4, 3, 1]
