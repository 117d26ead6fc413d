"""Sending spans to an OpenTelemetry collector, as protobuf over HTTP."""

import asyncio
import base64
import os
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import unquote

import httpx
from google.protobuf import json_format  # type: ignore[import-untyped]
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as service

from hookbench.engine.errors import HookbenchError, UsageError
from hookbench.engine.models.adapters.endpoint import create_http_client
from hookbench.engine.traces.exports.masked_trace import MaskedTrace
from hookbench.engine.traces.exports.otlp import iter_otlp_batches
from hookbench.engine.traces.progress import ProgressCallback, ignore_progress
from hookbench.engine.traces.queries.stored_trace import open_trace
from hookbench.engine.utils.json_values import JsonObject

RETRY_DELAYS = (0.5, 2.0)
_TIMEOUT_SECONDS = 10
_RETRYABLE_STATUSES = (429, 502, 503, 504)
_PROTOBUF_CONTENT_TYPE = "application/x-protobuf"


class CollectorError(HookbenchError):
    """A collector was unreachable, or rejected the spans."""


def send_spans(
    journal_path: Path,
    conversation_id: str,
    url: str,
    *,
    turn: int | None = None,
    include_content: bool = False,
    on_progress: ProgressCallback = ignore_progress,
) -> int:
    """Send the spans to `url`, and return their count. Call it in a thread with no event loop."""
    endpoint_url = _parse_endpoint(url)
    with open_trace(
        journal_path, conversation_id, turn, on_progress, trace_type=MaskedTrace
    ) as trace:
        return asyncio.run(_send_batches(iter_otlp_batches(trace, include_content), endpoint_url))


async def _send_batches(batches: Iterable[JsonObject], endpoint_url: httpx.URL) -> int:
    sent_count = 0
    async with create_http_client(str(endpoint_url)) as client:
        client.headers.update(
            {**_get_environment_headers(endpoint_url), "Content-Type": _PROTOBUF_CONTENT_TYPE}
        )
        for batch in batches:
            spans = batch["resourceSpans"][0]["scopeSpans"][0]["spans"]
            try:
                await _post_batch(client, endpoint_url, _encode_protobuf(batch, spans))
            except CollectorError as error:
                message = f"The collector at {endpoint_url.netloc.decode()} {error}."
                if sent_count:
                    message += f" It accepted {sent_count:,} spans before that."
                raise CollectorError(message) from error
            sent_count += len(spans)
    return sent_count


def _parse_endpoint(url: str) -> httpx.URL:
    """Return `url` as an HTTP URL, with the default OTLP path if it has no path."""
    try:
        endpoint_url = httpx.URL(url.strip())
    except httpx.InvalidURL:
        endpoint_url = httpx.URL()
    if (
        endpoint_url.scheme not in ("http", "https")
        or not endpoint_url.host
        or (endpoint_url.port or 0) > 65535
    ):
        raise UsageError(
            f"The collector URL must be an HTTP URL such as http://localhost:4318, got {url!r}."
        )
    return endpoint_url.copy_with(path="/v1/traces") if endpoint_url.path == "/" else endpoint_url


def _get_environment_headers(endpoint_url: httpx.URL) -> dict[str, str]:
    """Return the configured headers only for the configured endpoint: they hold credentials."""
    if not (endpoint := os.environ.get("OTEL_EXPORTER_OTLP_ENDPOINT")):
        return {}
    configured_url = _parse_endpoint(endpoint)
    if (configured_url.scheme, configured_url.netloc) != (endpoint_url.scheme, endpoint_url.netloc):
        return {}
    pairs = (p.partition("=") for p in os.environ.get("OTEL_EXPORTER_OTLP_HEADERS", "").split(","))
    headers = {name.strip(): unquote(value).strip() for name, _, value in pairs if name.strip()}
    if not all(text.isascii() and text.isprintable() for pair in headers.items() for text in pair):
        raise UsageError("OTEL_EXPORTER_OTLP_HEADERS must contain only printable ASCII characters.")
    return headers


def _encode_protobuf(batch: JsonObject, spans: list[JsonObject]) -> bytes:
    for span in spans:  # OTLP/JSON encodes ids as hex, and protobuf's JSON mapping as base64.
        for key in span.keys() & {"traceId", "spanId", "parentSpanId"}:
            span[key] = base64.urlsafe_b64encode(bytes.fromhex(span[key])).decode()
    json_format.ParseDict(batch, request := service.ExportTraceServiceRequest())
    return bytes(request.SerializeToString())


async def _post_batch(client: httpx.AsyncClient, endpoint_url: httpx.URL, body: bytes) -> None:
    for delay in (0, *RETRY_DELAYS):
        await asyncio.sleep(delay)
        try:
            response = await client.post(endpoint_url, content=body, timeout=_TIMEOUT_SECONDS)
        except httpx.HTTPError as error:
            raise CollectorError(f"cannot be reached: {str(error) or 'timeout'}") from error
        if response.status_code not in _RETRYABLE_STATUSES:
            break
    if not response.is_success:
        raise CollectorError(f"returned HTTP {response.status_code} {response.reason_phrase}")
    content_type = response.headers.get("Content-Type", "")
    response_body = response.content if content_type == _PROTOBUF_CONTENT_TYPE else b""
    try:
        export_response = service.ExportTraceServiceResponse.FromString(response_body)
    except DecodeError:
        export_response = None
    # HTML usually means that the URL points to the collector's web interface.
    if export_response is None or content_type.startswith("text/html"):
        raise CollectorError("did not return an OTLP response. The OTLP/HTTP port is usually 4318")
    if rejected_count := export_response.partial_success.rejected_spans:
        raise CollectorError(
            f"rejected {rejected_count:,} spans: {export_response.partial_success.error_message}"
        )
