"""A loopback Chat Completions server with no latency, so that only the client's cost is measured.

Usage: python -m benchmarks.scripted_server

It prints its base URL, and serves until it is terminated. The model name selects the response:

    loop-N      calls the offered `add` tool N times, then answers "done"
    stream-N    answers with N chunks of four characters
"""

import json
from functools import cache
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import batched, cycle, islice, takewhile

from benchmarks.workloads import CHUNK_SIZE, FINAL_ANSWER, MARKDOWN_REPLY


def encode_stream(deltas, finish_reason):
    """Return a server-sent event stream with one `chat.completion.chunk` for each delta."""
    choices = [{"index": 0, "delta": delta, "finish_reason": None} for delta in deltas]
    choices.append({"index": 0, "delta": {}, "finish_reason": finish_reason})
    envelope = {"id": "benchmark", "object": "chat.completion.chunk", "created": 0, "model": "m"}
    payloads = [json.dumps(envelope | {"choices": [choice]}) for choice in choices]
    return "".join(f"data: {payload}\n\n" for payload in [*payloads, "[DONE]"]).encode()


@cache
def encode_long_reply(chunk_count):
    chunks = islice(batched(cycle(MARKDOWN_REPLY), CHUNK_SIZE), chunk_count)
    return encode_stream([{"role": "assistant", "content": "".join(c)} for c in chunks], "stop")


def encode_tool_loop_step(request, call_count):
    """Return the next tool call, or the final answer once the turn has `call_count` results."""
    turn = takewhile(lambda message: message["role"] != "user", reversed(request["messages"]))
    result_count = sum(message["role"] == "tool" for message in turn)
    if result_count >= call_count:
        return encode_stream([{"role": "assistant", "content": FINAL_ANSWER}], "stop")
    # Each framework prefixes the tool's name in its own way.
    tool_names = (tool["function"]["name"] for tool in request["tools"])
    function = {
        "name": next(name for name in tool_names if name.endswith("add")),
        "arguments": json.dumps({"a": result_count, "b": 1}),
    }
    call = {"index": 0, "id": f"call_{result_count}", "type": "function", "function": function}
    return encode_stream([{"role": "assistant", "tool_calls": [call]}], "tool_calls")


class ScriptedRequestHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self._send_body(HTTPStatus.NOT_FOUND, b"Not found")

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        match request["model"].split("-"):
            case ["loop", count] if count.isdecimal():
                self._send_body(HTTPStatus.OK, encode_tool_loop_step(request, int(count)))
            case ["stream", count] if count.isdecimal():
                self._send_body(HTTPStatus.OK, encode_long_reply(int(count)))
            case _:
                message = f"model must be loop-N or stream-N, got {request['model']!r}"
                self._send_body(HTTPStatus.BAD_REQUEST, message.encode())

    def log_message(self, *_):
        pass

    def _send_body(self, status, body):
        self.send_response(status)
        self.send_header("Content-Type", "text/event-stream" if status.is_success else "text/plain")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


if __name__ == "__main__":
    with ThreadingHTTPServer(("127.0.0.1", 0), ScriptedRequestHandler) as server:
        print(f"http://127.0.0.1:{server.server_port}/v1", flush=True)
        server.serve_forever()
