"""A mock Chat Completions server on a loopback socket, which sends queued responses."""

import json
import select
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

HANG = sentinel("HANG")
"""As a chunk: send nothing more, and wait for the client to close the socket."""
DONE_EVENT = b"data: [DONE]\n\n"


@dataclass
class MockResponse:
    chunks: list
    """Bytes to send, or an event to wait for, or `HANG`."""
    status: int = 200
    headers: dict = field(default_factory=lambda: {"Content-Type": "text/event-stream"})


def make_sse_chunk(delta, finish_reason=None):
    chunk = {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}
    return f"data: {json.dumps(chunk, ensure_ascii=False)}\n\n".encode()


def make_text_response(*parts):
    chunks = [
        make_sse_chunk({"content": part}) if isinstance(part, str) else part for part in parts
    ]
    return MockResponse([*chunks, make_sse_chunk({}, "stop"), DONE_EVENT])


def make_tool_call_response(name, /, **args):
    function = {"name": name.replace(".", "-"), "arguments": json.dumps(args)}
    return MockResponse(
        [make_sse_chunk({"tool_calls": [{"index": 0, "function": function}]}, "stop"), DONE_EVENT]
    )


def make_error_response(status, body):
    return MockResponse([json.dumps(body).encode()], status, {"Content-Type": "application/json"})


class ChatServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.responses = []
        self.routes = {}
        """The response to a GET of each path."""
        self.requests = []
        self.headers = []
        self.client_disconnected = threading.Event()
        self.closing = threading.Event()

    def queue_responses(self, *responses):
        self.responses += responses

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def do_GET(self):
        self._send_mock_response(
            self.server.routes.get(self.path) or make_error_response(404, "not found")
        )

    def do_POST(self):
        self.server.headers.append(self.headers)
        self.server.requests.append(
            json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        )
        responses = self.server.responses
        self._send_mock_response(
            responses.pop(0) if responses else make_error_response(400, "no response is queued")
        )

    def _send_mock_response(self, response):
        self.send_response(response.status)
        for name, value in response.headers.items():
            self.send_header(name, value)
        try:
            self.end_headers()
            for chunk in response.chunks:
                if isinstance(chunk, bytes):
                    self.wfile.write(chunk)
                elif not self._wait_for_signal(chunk):
                    return
        except ConnectionError:
            self.server.client_disconnected.set()

    def _wait_for_signal(self, signal):
        while not self.server.closing.is_set():
            if signal is not HANG and signal.is_set():
                return True
            if select.select([self.connection], [], [], 0.01)[0]:
                self.server.client_disconnected.set()
                break
        return False

    def log_message(self, *_):
        pass
