"""A model behind an HTTP server: the logic that all wire protocols share."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import aclosing, contextmanager
from dataclasses import replace
from typing import Self

from hookbench.engine.errors import ModelError, RetryableError, ToolsRefusedError, UsageError
from hookbench.engine.events import Sink
from hookbench.engine.messages import Message
from hookbench.engine.models.adapters.anthropic import AnthropicAdapter
from hookbench.engine.models.adapters.base import Adapter
from hookbench.engine.models.adapters.chat_completions import ChatCompletionsAdapter
from hookbench.engine.models.adapters.endpoint import Endpoint
from hookbench.engine.models.adapters.error_mapping import RequestRejectedError
from hookbench.engine.models.adapters.llamacpp import LlamaCppAdapter
from hookbench.engine.models.adapters.ollama import OllamaAdapter
from hookbench.engine.models.adapters.responses import ResponsesAdapter
from hookbench.engine.models.attachments import inline_text_attachments, replace_images_with_names
from hookbench.engine.models.base import Abilities, Delta, Finish, Note, Request, Stream
from hookbench.engine.models.control_tokens import TokenUnescaper, escape_control_tokens
from hookbench.engine.models.provider_state import pack_state, unpack_state
from hookbench.engine.models.registry.profiles import normalize_base_url
from hookbench.engine.models.registry.providers import PROVIDERS
from hookbench.engine.models.think_tags import ThinkTagParser
from hookbench.engine.utils.json_values import JsonObject

_ADAPTERS: dict[str, type[Adapter]] = {
    "chat": ChatCompletionsAdapter,
    "llamacpp": LlamaCppAdapter,
    "ollama": OllamaAdapter,
    "responses": ResponsesAdapter,
    "anthropic": AnthropicAdapter,
}
_STALE_STATE_PATTERN = re.compile(r"signature|encrypted.content|of type 'reasoning'", re.IGNORECASE)


class ServedModel:
    """The model `name` on the server at `base_url`. Use `async with`, or call `aclose`.

    `key` is the API key. `window` limits the context window, in tokens. `kind` is a key of
    `PROVIDERS`, and selects the wire protocol. An invalid argument raises `UsageError`.
    """

    def __init__(
        self,
        name: str,
        base_url: str,
        key: str = "",
        window: int | None = None,
        kind: str = "compatible",
    ) -> None:
        _validate_arguments(name, base_url, key, window, kind)
        base_url = normalize_base_url(base_url)
        self.name = name
        self._provider = PROVIDERS[kind]
        self._endpoint = Endpoint(self._provider, base_url, key)
        self._adapter = _ADAPTERS[self._provider.protocol](
            self._provider, self._endpoint, name, window
        )
        self._state_tag = f"{kind}:{hashlib.sha256(f'{base_url} {name}'.encode()).hexdigest()[:12]}"
        self._abilities: Abilities | None = None
        self._stale_states: list[JsonObject] = []
        self._is_text_only = False

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def prepare(self, sink: Sink) -> Abilities:
        """Fetch the abilities. Only hosted ones are cached: a local server can change models."""
        if not (self._abilities and self._abilities.window and self._provider.is_hosted):
            with self._translate_parse_errors():
                self._abilities = await self._adapter.fetch_abilities()
            self._is_text_only = not self._abilities.images
        return self._abilities

    async def list_models(self) -> list[str]:
        """List the names of all models on the server."""
        if path := self._provider.key_check_path:
            await self._endpoint.fetch_json(self._endpoint.root_url + path)
        with self._translate_parse_errors():
            return await self._adapter.list_models()

    async def stream(self, request: Request) -> Stream:
        messages = [self._prepare_message(message) for message in request.messages]
        if self._is_text_only and any(message.images for message in messages):
            messages = replace_images_with_names(messages, self.name)
            yield Note(f"{self.name} does not accept images. Earlier ones are sent as names.")
        field_names = self._provider.field_names
        if unsupported := [name for name in request.settings if not field_names.get(name, name)]:
            names = ", ".join(unsupported)
            yield Note(
                f"Settings that {self._provider.title} does not support are omitted: {names}."
            )
        prepared = replace(request, messages=messages, settings=self._translate_settings(request))
        try:
            with self._translate_parse_errors():
                async with aclosing(self._stream_prepared(prepared)) as parts:
                    async for part in parts:
                        yield part
        except RequestRejectedError as error:
            if adjustment := (
                self._adapter.adapt_to_rejection(prepared, error)
                or self._drop_stale_state(request, error)
                or self._disable_images(prepared, error)
            ):
                raise RetryableError(f"{str(error).rstrip('.')}. {adjustment}", delay=0) from error
            if request.tools and error.rejects_tools:
                raise ToolsRefusedError(str(error)) from error
            raise

    async def aclose(self) -> None:
        await self._endpoint.aclose()

    async def _stream_prepared(self, request: Request) -> Stream:
        """Send `request` with control tokens escaped, and separate the reply's reasoning."""
        escaped_request = await escape_control_tokens(request, self._adapter.find_control_tokens)
        unescaper = None if escaped_request is request else TokenUnescaper()
        think_parser = ThinkTagParser()
        deltas: list[Delta] = []
        async with aclosing(self._adapter.stream(escaped_request)) as parts:
            async for part in parts:
                if isinstance(part, Delta):
                    text = unescaper.unescape_text(part.text) if unescaper else part.text
                    split = think_parser.feed(text)
                    delta = Delta(split.text, part.reasoning + split.reasoning)
                else:
                    delta = think_parser.flush()
                if delta != Delta():
                    deltas.append(delta)
                    yield delta
                if isinstance(part, Finish):
                    yield self._build_finish(part, deltas, unescaper)

    def _build_finish(
        self, finish: Finish, deltas: list[Delta], unescaper: TokenUnescaper | None
    ) -> Finish:
        if finish.reason == "content_filter":
            raise ModelError("The provider's content filter stopped the reply.")
        reasoning = "".join(delta.reasoning for delta in deltas)
        text = "".join(delta.text for delta in deltas)
        calls = [unescaper.unescape_call(call) if unescaper else call for call in finish.calls]
        state = pack_state(self._state_tag, finish.provider_state, reasoning, text)
        return replace(finish, calls=calls, provider_state=state)

    def _prepare_message(self, message: Message) -> Message:
        if message.provider_state:
            message = replace(message, provider_state=self._get_provider_state(message))
        return inline_text_attachments(message)

    def _translate_settings(self, request: Request) -> JsonObject:
        settings = dict(request.settings)
        if request.json_schema is not None:
            schema_format = {"name": "reply", "schema": request.json_schema}
            settings["response_format"] = {"type": "json_schema", "json_schema": schema_format}
        field_names = self._provider.field_names
        return {
            provider_name: value
            for name, value in settings.items()
            if (provider_name := field_names.get(name, name))
        }

    def _get_provider_state(self, message: Message) -> JsonObject:
        is_stale = message.provider_state in self._stale_states
        return {} if is_stale else unpack_state(self._state_tag, message)

    def _drop_stale_state(self, request: Request, error: RequestRejectedError) -> str:
        """Stop resending signatures that the server rejects, for example after a key change."""
        if not _STALE_STATE_PATTERN.search(error.body_text):
            return ""
        sent_states = [
            message.provider_state
            for message in request.messages
            if self._get_provider_state(message)
        ]
        self._stale_states += sent_states
        return "Retrying without the earlier reasoning." if sent_states else ""

    def _disable_images(self, request: Request, error: RequestRejectedError) -> str:
        if not (error.rejects_images and any(message.images for message in request.messages)):
            return ""
        self._is_text_only = True
        replace_images_with_names(request.messages, self.name)  # Raises for a new image.
        return "Retrying without the earlier images."

    @contextmanager
    def _translate_parse_errors(self) -> Iterator[None]:
        try:
            yield
        except (LookupError, TypeError, AttributeError, ValueError) as error:
            raise ModelError(
                f"{self._endpoint.base_url} sent a response that cannot be parsed. "
                f"Is kind {self._provider.kind!r} correct for this server?"
            ) from error


def _validate_arguments(
    name: object, base_url: object, key: object, window: object, kind: object
) -> None:
    if not isinstance(name, str):
        raise UsageError(f"name must be a string, got {name!r}.")
    if not (isinstance(base_url, str) and base_url):
        raise UsageError(f"base_url must be a non-empty string, got {base_url!r}.")
    try:
        normalize_base_url(base_url)
    except ValueError as error:
        raise UsageError(f"base_url {error}.") from error
    if not isinstance(key, str):  # The message omits the value, which may be a secret.
        raise UsageError(f"key must be a string, got {type(key).__name__}.")
    if window is not None and not (type(window) is int and window > 0):
        raise UsageError(f"window must be a positive integer or None, got {window!r}.")
    if not (isinstance(kind, str) and kind in PROVIDERS):
        raise UsageError(f"kind must be one of {', '.join(PROVIDERS)}, got {kind!r}.")
