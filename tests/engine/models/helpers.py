"""Helpers for the tests of the protocol adapters."""

import json
from dataclasses import dataclass

from pydantic import ConfigDict, TypeAdapter

from hookbench.engine.messages import Attachment, Message, ToolCall
from hookbench.engine.models.base import Delta, Finish, Note, Request
from tests.support.server import MockResponse, make_error_response

API_KEY = "key-for-the-tests"
LS_TOOL = {
    "name": "files.ls",
    "description": "List a directory.",
    "schema": {"type": "object", "properties": {"dir": {"type": "string"}}},
}
USER_MESSAGE = Message("user", "Hi")
PNG_BASE64 = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="
)
PIXEL_IMAGE = Attachment("pixel.png", image=f"data:image/png;base64,{PNG_BASE64}")


@dataclass
class Reply:
    text: str
    reasoning: str
    finish: Finish
    notes: list

    @property
    def calls(self):
        return [(call.name, call.args) for call in self.finish.calls]

    @property
    def messages(self):
        """The reply as a turn would store it, with a result for every call."""
        state = json.loads(json.dumps(self.finish.provider_state))
        results = [Message("tool", "done", call=call) for call in self.finish.calls]
        return [Message("assistant", self.text, self.reasoning, provider_state=state), *results]


async def request_reply(model, *messages, tools=(LS_TOOL,), **fields):
    parts = [
        part async for part in model.stream(Request(messages or [USER_MESSAGE], tools, **fields))
    ]
    deltas = [part for part in parts if isinstance(part, Delta)]
    assert [part for part in parts if isinstance(part, Finish)] == parts[-1:]
    return Reply(
        "".join(delta.text for delta in deltas),
        "".join(delta.reasoning for delta in deltas),
        parts[-1],
        [part.text for part in parts if isinstance(part, Note)],
    )


def make_tool_result(call_id="c1", content="a", status="ok", **args):
    return Message("tool", content, call=ToolCall(call_id, "files.ls", args), status=status)


def make_sse_response(*events):
    lines = (
        e if isinstance(e, str) else f"data: {json.dumps(e, ensure_ascii=False)}" for e in events
    )
    return MockResponse([f"{line}\n\n".encode() for line in lines])


def make_json_response(document):
    return make_error_response(200, document)


def split_into_bytes(response):
    """Send each byte as a separate HTTP chunk, so that the client receives them separately."""
    chunks = b"".join(b"1\r\n%c\r\n" % byte for byte in b"".join(response.chunks))
    headers = response.headers | {"Transfer-Encoding": "chunked"}
    return MockResponse([chunks + b"0\r\n\r\n"], response.status, headers)


def matches_sdk_type(body, sdk_type):
    """Return whether `body` survives validation as `sdk_type`, which drops unknown keys."""

    def materialize_value(value):
        if isinstance(value, dict):
            return {key: materialize_value(item) for key, item in value.items()}
        is_sequence = not isinstance(value, str) and hasattr(value, "__iter__")
        return [materialize_value(item) for item in value] if is_sequence else value

    adapter = TypeAdapter(list[sdk_type], config=ConfigDict(arbitrary_types_allowed=True))
    return materialize_value(adapter.validate_python([body])) == [body]
