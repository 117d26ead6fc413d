import json

from tests.support.server import DONE_EVENT, MockResponse, make_sse_chunk


def make_calls_response(*calls):
    """Return one reply with a call for each `(tool name, arguments)` pair."""
    tool_calls = [
        {"index": i, "function": {"name": name.replace(".", "-"), "arguments": json.dumps(args)}}
        for i, (name, args) in enumerate(calls)
    ]
    return MockResponse([make_sse_chunk({"tool_calls": tool_calls}, "tool_calls"), DONE_EVENT])
