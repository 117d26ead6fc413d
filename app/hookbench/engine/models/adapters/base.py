"""The base class of the protocol adapters, and the encodings that they share."""

import hashlib
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import replace

from hookbench.engine.errors import ModelError
from hookbench.engine.messages import Exchange, Message, ToolCall, group_exchanges
from hookbench.engine.models import control_tokens
from hookbench.engine.models.adapters.endpoint import Endpoint
from hookbench.engine.models.adapters.error_mapping import RequestRejectedError
from hookbench.engine.models.adapters.sse import EventSplitter, split_sse_events
from hookbench.engine.models.adapters.stream_reader import StreamReader
from hookbench.engine.models.base import Abilities, Request, Stream, ToolDefinition
from hookbench.engine.models.registry.providers import Provider
from hookbench.engine.utils.json_values import Json, JsonObject

DEFAULT_CONTEXT_WINDOW = 8192
"""The context window in tokens where Hookbench chooses its size."""
_SAMPLING_FIELDS = (
    "temperature",
    "top_p",
    "top_k",
    "seed",
    "presence_penalty",
    "frequency_penalty",
)


class Adapter(ABC):
    """Translates requests and replies for one model over one wire protocol.

    Requests arrive with settings under the provider's field names and text attachments inlined.
    Each message's provider state is what this adapter returned with that reply, or empty.
    """

    optional_fields: tuple[str, ...] = ()
    """Body fields that can be omitted if the server rejects them."""

    def __init__(
        self, provider: Provider, endpoint: Endpoint, model_name: str, context_window: int | None
    ) -> None:
        self.provider = provider
        self.endpoint = endpoint
        self.model_name = model_name
        self.context_window = context_window
        self._rejected_fields: list[tuple[str, Json]] = []

    @abstractmethod
    def build_body(self, request: Request) -> JsonObject: ...

    @abstractmethod
    def stream(self, request: Request) -> Stream: ...

    def send_request(
        self,
        url: str,
        request: Request,
        reader: StreamReader,
        split_events: EventSplitter = split_sse_events,
        headers: Mapping[str, str] | None = None,
    ) -> Stream:
        """POST `request` to `url`, and return the stream that `reader` parses from the response."""
        batches = self.endpoint.stream_events(
            url, self.build_accepted_body(request), split_events, headers or {}
        )
        return reader.read_stream(batches, request)

    async def fetch_abilities(self) -> Abilities:
        return Abilities(self.context_window)

    async def list_models(self) -> list[str]:
        return get_model_ids(await self.endpoint.fetch_json(f"{self.endpoint.base_url}/models"))

    async def find_control_tokens(self, candidates: set[str]) -> set[str]:
        """Return the `candidates` that the server would tokenize as control tokens."""
        return set() if self.provider.is_hosted else control_tokens.find_common_tokens(candidates)

    def adapt_to_rejection(self, request: Request, error: RequestRejectedError) -> str:
        """Change later requests to avoid `error`. Return a description of the change, or ""."""
        error_text = str(error.details.get("param") or error.body_text)
        rejected_fields = [
            (name, value)
            for name, value in self.build_accepted_body(request).items()
            if name in (*_SAMPLING_FIELDS, "tool_choice", *self.optional_fields)
            and re.search(rf"\b{name}\b", error_text)
        ]
        self._rejected_fields += rejected_fields
        names = " and ".join(name for name, _ in rejected_fields)
        return names and f"Retrying without {names}."

    def build_accepted_body(self, request: Request) -> JsonObject:
        """Build the body without the field values that the server has rejected."""
        fields = self.build_body(request).items()
        return dict(field for field in fields if field not in self._rejected_fields)

    def encode_call_id(self, call: ToolCall) -> str:
        """Return an ID that the server accepts. Hashing, unlike truncation, keeps IDs distinct."""
        is_accepted = re.fullmatch(self.provider.call_id_pattern, call.id)
        return call.id if is_accepted else _compute_short_hash(call.id)


def encode_tool_name(name: str) -> str:
    """Convert `name` to match `[A-Za-z0-9_-]{1,64}`, which every server accepts."""
    portable_name = name.replace(".", "-", 1)
    if re.fullmatch(r"[A-Za-z0-9_-]{1,64}", portable_name):
        return portable_name
    return f"{re.sub(r'[^A-Za-z0-9_-]', '_', portable_name)[:54]}_{_compute_short_hash(name)}"


def encode_tool_definition(tool: ToolDefinition, schema_key: str = "parameters") -> JsonObject:
    name = encode_tool_name(tool["name"])
    return {"name": name, "description": tool["description"], schema_key: tool["schema"]}


def normalize_messages(messages: Iterable[Message]) -> tuple[str, list[Exchange]]:
    """Return one system prompt and turns with alternating roles, as many chat templates require."""
    system_texts: list[str] = []
    turns: list[Exchange] = []
    for exchange in group_exchanges(messages):
        message = exchange.message
        if message.role in ("system", "developer"):
            system_texts.append(message.content)
        elif turns and turns[-1].message.role == message.role and not turns[-1].results:
            previous = turns[-1].message
            text = "\n\n".join(filter(None, (previous.content, message.content)))
            merged = Message(
                message.role, text, attachments=previous.attachments + message.attachments
            )
            turns[-1] = replace(exchange, message=merged)
        else:
            turns.append(exchange)
    return "\n\n".join(system_texts), turns


def get_model_entries(listing: Json) -> list[JsonObject]:
    match listing:
        case {"data": list(entries)} | list(entries):
            return [entry for entry in entries if isinstance(entry, dict) and "id" in entry]
    return []


def get_model_ids(listing: Json) -> list[str]:
    """Return the IDs in `listing`, without the prefix that Gemini adds only there."""
    return [str(entry["id"]).removeprefix("models/") for entry in get_model_entries(listing)]


def get_response_schema(response_format: Json) -> JsonObject | None:
    match response_format:
        case {"json_schema": {"schema": dict(schema)}}:
            return schema
        case {"type": "json_schema"}:
            raise ModelError(f"response_format has no json_schema.schema object: {response_format}")
    return None


def _compute_short_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:9]
