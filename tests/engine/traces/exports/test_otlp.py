import asyncio
import base64
import json
import socket
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest
from google.protobuf import json_format
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as service

from hookbench.engine.agent.side_call import run_side_call
from hookbench.engine.errors import ModelError, ToolError, UsageError
from hookbench.engine.messages import Message, Usage
from hookbench.engine.models.base import Delta, Finish
from hookbench.engine.traces.exports import collector, otlp
from hookbench.engine.traces.exports.collector import CollectorError, send_spans
from tests.support.builders import make_policy, make_rule, make_rules, make_tool
from tests.support.scripted import ScriptedModel, make_call
from tests.support.traces import read_json_lines

PROTOBUF = "application/x-protobuf"


def get_spans(batches):
    resources = (resource for batch in batches for resource in batch["resourceSpans"])
    return [span for resource in resources for span in resource["scopeSpans"][0]["spans"]]


def get_attributes(holder):
    return {a["key"]: next(iter(a["value"].values())) for a in holder["attributes"]}


def build_span_tree(spans, parent=None):
    children = sorted((s for s in spans if s.get("parentSpanId") == parent), key=get_start_time)
    return [
        (s["name"], get_attributes(s).get("error.type"), build_span_tree(spans, s["spanId"]))
        for s in children
    ]


def get_start_time(span):
    return int(span["startTimeUnixNano"])


@pytest.fixture
async def recorded_trace(trace_recorder):
    async def call_nested_model(args, scope):
        return await scope.call_model([Message("user", "nested question")], {})

    tools = [
        replace(make_tool("P.Ask", "read"), run=call_nested_model),
        make_tool("t.fail", result=ToolError("No")),
        make_tool(),
    ]
    deny_policy = make_policy(make_rules(make_rule("deny", tool="demo.act")))
    calls = [make_call("P.Ask", x="argument"), make_call("t.fail"), make_call("demo.act")]
    replies = calls, "nested answer", "answer", ModelError("Down")
    await trace_recorder.run_turns(
        *replies,
        prompt="question",
        turn_count=2,
        tools=tools,
        policy=deny_policy,
        provider="mistral",
    )
    await run_side_call(
        "title",
        "Name it",
        model=ScriptedModel("Title"),
        policy=deny_policy,
        sink=trace_recorder.record_event,
    )
    return trace_recorder


def test_spans_follow_action_nesting(recorded_trace, monkeypatch):
    monkeypatch.setattr(otlp, "SPANS_PER_BATCH", 3)
    spans, chat = (
        get_spans(read_json_lines(recorded_trace.save_export("otlp"))),
        ("chat scripted", None, []),
    )
    first = [
        chat,
        ("execute_tool P.Ask", None, [chat]),
        ("execute_tool t.fail", "tool_error", []),
        ("execute_tool demo.act", "rule:deny", []),
        chat,
    ]
    assert build_span_tree(spans) == [
        ("invoke_agent hookbench", None, first),
        ("invoke_agent hookbench", "error", [("chat scripted", "unfinished", [])]),
        ("invoke_agent hookbench", None, [chat]),
    ]
    by_id = {span["spanId"]: span for span in spans}
    assert (len(by_id), len({span["traceId"] for span in spans})) == (len(spans), 3)
    for span in spans:
        parent, span_attributes = by_id.get(span.get("parentSpanId"), span), get_attributes(span)
        times = (
            get_start_time(parent),
            get_start_time(span),
            int(span["endTimeUnixNano"]),
            int(parent["endTimeUnixNano"]),
        )
        assert (list(times), span["traceId"]) == (sorted(times), parent["traceId"])
        assert span["name"].split()[0] == span_attributes["gen_ai.operation.name"]
        assert span_attributes.get("gen_ai.provider.name", "mistral_ai") == "mistral_ai"
        assert (span["status"].get("code") == 2) == ("error.type" in span_attributes)


def test_every_verdict_is_an_event(recorded_trace):
    spans = get_spans(read_json_lines(recorded_trace.save_export("otlp")))
    events = [get_attributes(event) for span in spans for event in span["events"]]
    assert sorted(
        (e["agent_hooks.session_id"], int(e["agent_hooks.sequence"])) for e in events
    ) == sorted(
        (record["session_id"], record["sequence"])
        for entry in recorded_trace.journal.read_entries(recorded_trace.conversation_id)
        if (record := entry.data.get("record"))
    )


async def test_chat_span_has_settings_and_token_usage(trace_recorder):
    async def stream_reply(_):
        yield Delta("Hi")
        yield Finish("length", usage=Usage(7, 2))

    async with trace_recorder.open_session() as agent:
        agent.model.stream = stream_reply
        await agent.run("Go", settings={"temperature": 0, "max_tokens": 2, "seed": "odd"})
    [chat] = [
        s for s in get_spans(read_json_lines(trace_recorder.save_export("otlp"))) if s["kind"] == 3
    ]
    assert {a["key"].removeprefix("gen_ai."): a["value"] for a in chat["attributes"][3:]} == {
        "request.model": {"stringValue": "scripted"},
        "request.temperature": {"doubleValue": 0.0},
        "request.max_tokens": {"intValue": "2"},
        "response.finish_reasons": {"arrayValue": {"values": [{"stringValue": "length"}]}},
        "usage.input_tokens": {"intValue": "7"},
        "usage.output_tokens": {"intValue": "2"},
    }


def test_spans_omit_content_by_default(recorded_trace):
    bare = recorded_trace.save_export("otlp").read_text()
    assert [word for word in ("question", "argument", '"answer') if word in bare] == []
    spans = get_spans(
        read_json_lines(recorded_trace.save_export("otlp", turn=1, include_content=True))
    )
    named = {span["name"]: get_attributes(span) for span in spans}
    root, tool_span = named["invoke_agent hookbench"], named["execute_tool P.Ask"]
    assert json.loads(root["gen_ai.input.messages"]) == [
        {"role": "user", "parts": [{"type": "text", "content": "question"}]}
    ]
    assert json.loads(root["gen_ai.output.messages"])[0]["parts"][0]["content"] == "answer"
    assert json.loads(tool_span["gen_ai.tool.call.arguments"]) == {"x": "argument"}
    assert tool_span["gen_ai.tool.call.result"] == "nested answer"


@pytest.fixture
def mock_collector(monkeypatch):
    """An OTLP receiver on a loopback port. It sends its queued `responses`, then succeeds."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            server.requests.append(
                (self.path, self.headers, service.ExportTraceServiceRequest.FromString(body))
            )
            status, kind, response = (
                server.responses.pop(0) if server.responses else (200, PROTOBUF, b"")
            )
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.end_headers()
            self.wfile.write(response)

        def log_message(self, *_):
            pass

    monkeypatch.setattr(collector, "RETRY_DELAYS", (0, 0))
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.requests, server.responses = (
            f"http://127.0.0.1:{server.server_port}",
            [],
            [],
        )
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def send_trace(recorder, url):
    return asyncio.to_thread(send_spans, *recorder.location, url)


async def test_send_spans_retries_and_matches_file_export(recorded_trace, mock_collector):
    mock_collector.responses = [(503, PROTOBUF, b"")]
    count = await send_trace(recorded_trace, mock_collector.url)
    [_, (path, headers, request)] = mock_collector.requests
    assert (path, headers["Content-Type"]) == ("/v1/traces", PROTOBUF)
    received = get_spans([json_format.MessageToDict(request)])
    saved = get_spans(read_json_lines(recorded_trace.save_export("otlp")))
    assert [base64.b64decode(span["spanId"]).hex() for span in received] == [
        s["spanId"] for s in saved
    ]
    assert [span["attributes"] for span in received] == [span["attributes"] for span in saved]
    assert count == len(saved)


PARTIAL_REJECTION = service.ExportTraceServiceResponse(
    partial_success={"rejected_spans": 2, "error_message": "old"}
)


@pytest.mark.parametrize(
    ("response", "expected_error"),
    [
        ((404, "text/plain", b""), "returned HTTP 404"),
        ((307, "text/plain", b""), "returned HTTP 307"),
        ((503, PROTOBUF, b""), "returned HTTP 503"),
        ((200, "text/html", b"<p>"), "did not return an OTLP response"),
        ((200, PROTOBUF, PARTIAL_REJECTION.SerializeToString()), "rejected 2 spans: old"),
    ],
)
async def test_send_spans_raises_on_rejection(
    recorded_trace, mock_collector, response, expected_error
):
    mock_collector.responses = [response] * 3
    with pytest.raises(CollectorError, match=expected_error):
        await send_trace(recorded_trace, mock_collector.url)


async def test_send_spans_rejects_invalid_or_unreachable_url(recorded_trace):
    for url in ("localhost:4318", "ftp://x", "http://", "http://127.0.0.1:99999", "http://[::"):
        with pytest.raises(UsageError, match="such as http://localhost:4318"):
            await send_trace(recorded_trace, url)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(CollectorError, match="cannot be reached"):
            await send_trace(recorded_trace, f"http://127.0.0.1:{unused.getsockname()[1]}")


async def test_environment_headers_apply_only_to_their_endpoint(
    recorded_trace, mock_collector, monkeypatch
):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "authorization=Basic%20abc=, x-team = a")
    for endpoint in ("", "https://collector.example", mock_collector.url):
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint)
        await send_trace(recorded_trace, f"{mock_collector.url}/own/path")
    assert [headers["Authorization"] for _, headers, _ in mock_collector.requests] == [
        None,
        None,
        "Basic abc=",
    ]
    assert mock_collector.requests[0][0] == "/own/path"
