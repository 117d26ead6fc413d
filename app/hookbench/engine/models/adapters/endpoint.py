"""HTTP requests to a model server. Every failure is raised as a `ModelError`."""

import ssl
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from urllib.parse import urlsplit

import httpx
from pydantic_core import PydanticSerializationError, to_json

from hookbench.engine.errors import ModelError, RetryableError
from hookbench.engine.models.adapters.connections import (
    KEEPALIVE_SECONDS,
    ClientPool,
    open_response,
)
from hookbench.engine.models.adapters.error_mapping import (
    classify_error,
    get_error_message,
    get_error_status,
)
from hookbench.engine.models.adapters.sse import EventSplitter
from hookbench.engine.models.base import SENT_REQUEST_BODIES
from hookbench.engine.models.registry.providers import Provider
from hookbench.engine.utils.addresses import is_loopback
from hookbench.engine.utils.json_values import MAX_JSON_DEPTH, Json, JsonObject, load_json
from hookbench.engine.utils.masking import mask_known_secrets

# A local model can process a long prompt for minutes before its first token.
_STREAM_TIMEOUT = httpx.Timeout(600, connect=10)
_LOOKUP_TIMEOUT = httpx.Timeout(30, connect=10)
_MAX_RESPONSE_DEPTH = 2 * MAX_JSON_DEPTH
"""Responses embed call arguments, which have their own check against `MAX_JSON_DEPTH`."""
_MAX_DETAIL_LENGTH = 500


def create_http_client(url: str) -> httpx.AsyncClient:
    """Create a client for the server at `url`. Proxy variables do not apply to loopback."""
    return _create_client_factory(url, needs_tls=True)()


def _create_client_factory(url: str, needs_tls: bool) -> Callable[[], httpx.AsyncClient]:
    """Return a function that creates clients for `url`, which share one TLS context."""
    trust_env = not is_loopback(urlsplit(url).hostname or "")
    with _translate_configuration_errors():
        if needs_tls:
            tls_context = httpx.create_ssl_context(trust_env=trust_env)
        else:  # Loading the certificates takes 20 ms. A context without them trusts no server.
            tls_context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)

    def create_client() -> httpx.AsyncClient:
        with _translate_configuration_errors():
            return httpx.AsyncClient(
                timeout=_STREAM_TIMEOUT,
                limits=httpx.Limits(keepalive_expiry=KEEPALIVE_SECONDS),
                trust_env=trust_env,
                verify=tls_context,
            )

    return create_client


@contextmanager
def _translate_configuration_errors() -> Iterator[None]:
    try:
        yield
    except (ImportError, ValueError, OSError) as error:
        raise ModelError(f"The proxy or certificate settings are invalid: {error}") from error


class Endpoint:
    """One server. Redirects are never followed, so the API key is sent only to `base_url`."""

    def __init__(self, provider: Provider, base_url: str, key: str = "") -> None:
        if not (key.isascii() and key.isprintable()):
            raise ModelError(
                f"The key for {base_url} contains non-ASCII or control characters. Paste it again."
            )
        self.base_url = base_url
        self.root_url = base_url.removesuffix("/v1")
        self.headers: dict[str, str] = {}
        """Sent with every request."""
        if key:
            is_bearer = provider.key_header == "Authorization"
            self.headers[provider.key_header] = f"Bearer {key}" if is_bearer else key
        self._provider = provider
        self._key = key
        needs_tls = not base_url.startswith("http:")
        self._clients = ClientPool(_create_client_factory(base_url, needs_tls))

    async def aclose(self) -> None:
        await self._clients.aclose()

    async def fetch_json(self, url: str, body: JsonObject | None = None) -> Json:
        """GET `url`, or POST `body` to it, and return the decoded response."""
        response = await self._fetch_response(url, body)
        if not response.is_success:
            raise self._create_http_error(response)
        return self._decode_json(response.content)

    async def fetch_optional_json(self, url: str, body: JsonObject | None = None) -> Json:
        """Like `fetch_json`, but return `None` for an error status or a body that is not JSON."""
        response = await self._fetch_response(url, body)
        try:
            return load_json(response.content, _MAX_RESPONSE_DEPTH) if response.is_success else None
        except ValueError:
            return None

    async def stream_events(
        self, url: str, body: JsonObject, split_events: EventSplitter, headers: Mapping[str, str]
    ) -> AsyncGenerator[Iterable[Json]]:
        """POST `body`, and yield the response's events in batches, with `None` for `[DONE]`.

        Batches are decoded lazily, so an error event raises only after the events before it.
        """
        with self._translate_http_errors():
            content = to_json(body)
            if (sent_bodies := SENT_REQUEST_BODIES.get()) is not None:
                sent_bodies.append(content)
            async with self._send_request(url, content, headers, _STREAM_TIMEOUT) as response:
                content_type = response.headers.get("content-type", "")
                is_stream = not content_type.startswith(("application/json", "text/html"))
                if response.is_success and is_stream:
                    async for batch in split_events(response.aiter_bytes()):
                        yield map(self._decode_event, batch)
                    return
                await response.aread()
        if not response.is_success:
            raise self._create_http_error(response)
        yield [self._decode_json(response.content)]

    def create_stream_error(self, error_body: Json) -> ModelError:
        """Create the exception for an error that the server reported under HTTP 200."""
        is_transient = get_error_status(error_body) in self._provider.transient_statuses
        message = f"The model server reported: {self._format_error_detail(error_body)}"
        return classify_error(message, error_body, is_transient, {})

    async def _fetch_response(self, url: str, body: JsonObject | None) -> httpx.Response:
        with self._translate_http_errors():
            content = None if body is None else to_json(body)
            async with self._send_request(url, content, {}, _LOOKUP_TIMEOUT) as response:
                await response.aread()
        return response

    @asynccontextmanager
    async def _send_request(
        self, url: str, content: bytes | None, headers: Mapping[str, str], timeouts: httpx.Timeout
    ) -> AsyncIterator[httpx.Response]:
        """POST the JSON `content` to `url`, or GET `url` if `content` is `None`."""
        method = "GET" if content is None else "POST"
        all_headers = {**self.headers, **headers}
        if content is not None:
            all_headers["Content-Type"] = "application/json"
        async with self._clients.acquire_client() as client:
            request = client.build_request(
                method, url, content=content, headers=all_headers, timeout=timeouts
            )
            async with open_response(client, request) as response:
                # llama.cpp can close a kept-alive connection while the next request is sent.
                if response.headers.get("server") == "llama.cpp":
                    self.headers["Connection"] = "close"
                yield response

    def _decode_event(self, data: bytes) -> Json:
        return None if data == b"[DONE]" else self._decode_json(data)

    def _decode_json(self, data: bytes) -> Json:
        try:
            value = load_json(data.decode(), _MAX_RESPONSE_DEPTH)
        except ValueError as error:
            if data.lstrip().startswith(b"<"):
                raise ModelError(
                    f"{self.base_url} returned HTML instead of JSON. Check the base URL."
                ) from error
            raise ModelError(f"{self.base_url} sent invalid or truncated JSON: {error}.") from error
        if isinstance(value, dict) and value.get("error"):
            raise self.create_stream_error(value)
        return value

    def _create_http_error(self, response: httpx.Response) -> ModelError:
        try:
            error_body = load_json(response.content)
        except ValueError:
            is_plain_text = response.text and not response.text.lstrip().startswith("<")
            error_body = response.text if is_plain_text else response.reason_phrase
        status = response.status_code
        detail = self._format_error_detail(error_body)
        if status in (401, 403):
            reason = "refused the key" if self._key else "needs a key"
            return ModelError(f"{self.base_url} {reason} (HTTP {status}): {detail}")
        if response.has_redirect_location:
            detail = f"redirect to {self._format_error_detail(response.headers['location'])}"
        elif status == 404:
            detail = f"{detail.rstrip('.')}. Check the model name and the base URL."
        message = f"{self.base_url} returned HTTP {status}: {detail}"
        is_transient = status in self._provider.transient_statuses
        return classify_error(message, error_body, is_transient, response.headers)

    def _format_error_detail(self, error_body: Json) -> str:
        text = get_error_message(error_body).strip()
        return mask_known_secrets(text, [self._key])[:_MAX_DETAIL_LENGTH]

    @contextmanager
    def _translate_http_errors(self) -> Iterator[None]:
        try:
            yield
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            reason = "the connection was refused" if "attempts failed" in str(error) else str(error)
            hint = "Are you online?" if self._provider.is_hosted else "Is the server running?"
            raise ModelError(
                f"Cannot connect to {self.base_url}: {reason or 'timed out'}. {hint}"
            ) from error
        except httpx.TimeoutException as error:
            raise ModelError(
                f"{self.base_url} stopped answering: the request timed out."
            ) from error
        except (httpx.NetworkError, httpx.RemoteProtocolError) as error:
            reason = str(error) or "connection reset"
            raise RetryableError(f"The connection to {self.base_url} was lost: {reason}") from error
        except (
            httpx.HTTPError,
            httpx.InvalidURL,
            UnicodeError,
            PydanticSerializationError,
        ) as error:
            raise ModelError(f"Cannot send the request to {self.base_url}: {error}") from error
