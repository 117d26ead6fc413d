"""Ollama's native API. Unlike `/v1`, it can set the context window and disable truncation."""

import re
from typing import override

from hookbench.engine.errors import ModelError
from hookbench.engine.messages import Exchange
from hookbench.engine.models.adapters.base import (
    DEFAULT_CONTEXT_WINDOW,
    Adapter,
    encode_tool_definition,
    encode_tool_name,
    get_response_schema,
    normalize_messages,
)
from hookbench.engine.models.adapters.sse import split_json_lines
from hookbench.engine.models.adapters.stream_reader import StreamReader, parse_usage
from hookbench.engine.models.adapters.tool_calls import RawToolCall, parse_tool_calls
from hookbench.engine.models.attachments import parse_data_url
from hookbench.engine.models.base import Abilities, Finish, Request, Stream, ToolDefinition
from hookbench.engine.utils.json_values import Json, JsonObject, as_text

_MAX_REFERENCE_DEPTH = 4


class OllamaAdapter(Adapter):
    _loaded_window: int | None = None

    @override
    async def list_models(self) -> list[str]:
        listing = await self.endpoint.fetch_json(f"{self.endpoint.root_url}/api/tags")
        return [entry["name"].removesuffix(":latest") for entry in listing["models"] or ()]

    @override
    async def fetch_abilities(self) -> Abilities:
        model_details = await self.endpoint.fetch_json(
            f"{self.endpoint.root_url}/api/show", {"model": self.model_name}
        )
        info = model_details.get("model_info") or {}
        trained_window = info.get(f"{info.get('general.architecture')}.context_length")
        is_remote = bool(model_details.get("remote_host"))
        requested_window = self.context_window or (
            trained_window if is_remote else await self._fetch_default_window(model_details)
        )
        self._loaded_window = min(filter(None, (requested_window, trained_window)), default=None)
        capabilities = model_details.get("capabilities", ["tools", "vision"])
        return Abilities(
            self._loaded_window,
            "tools" in capabilities,
            json_schema=not is_remote,
            images="vision" in capabilities,
        )

    @override
    def build_body(self, request: Request) -> JsonObject:
        options = dict(request.settings)
        response_format = options.pop("response_format", {})
        options["num_ctx"] = self._loaded_window or self.context_window or DEFAULT_CONTEXT_WINDOW
        system, turns = normalize_messages(request.messages)
        messages = [*self._encode_turn(turn) for turn in turns]
        body = {
            "model": self.model_name,
            "messages": [{"role": "system", "content": system}, *messages] if system else messages,
            "stream": True,
            "options": options,
            "truncate": False,
            "shift": False,
        }
        if response_format.get("type") in ("json_schema", "json_object"):
            body["format"] = get_response_schema(response_format) or "json"
        if request.tools:
            body["tools"] = [_encode_tool(tool) for tool in request.tools]
        return body

    @override
    def stream(self, request: Request) -> Stream:
        return self.send_request(
            f"{self.endpoint.root_url}/api/chat", request, _OllamaReader(), split_json_lines
        )

    async def _fetch_default_window(self, model_details: JsonObject) -> int:
        """Return the Modelfile's `num_ctx`, or the larger of the default and loaded sizes."""
        parameters = model_details.get("parameters", "")
        if match := re.search(r"^num_ctx\s+(\d+)", parameters, re.MULTILINE):
            return int(match[1])
        running = await self.endpoint.fetch_optional_json(f"{self.endpoint.root_url}/api/ps") or {}
        loaded_windows = [
            int(entry.get("context_length", 0))
            for entry in running.get("models") or ()
            if entry["name"] in (self.model_name, f"{self.model_name}:latest")
        ]
        return max([DEFAULT_CONTEXT_WINDOW, *loaded_windows])

    def _encode_turn(self, turn: Exchange) -> list[JsonObject]:
        message: JsonObject = {"role": turn.message.role, "content": turn.message.content}
        if turn.message.images:
            message["images"] = [_get_image_base64(url) for url in turn.message.images]
        if turn.message.provider_state:
            message["thinking"] = turn.message.reasoning
        results = []
        for call, result in zip(turn.calls, turn.results, strict=True):
            name = encode_tool_name(call.name)
            function = {"name": name, "arguments": call.args}
            message.setdefault("tool_calls", []).append({"id": call.id, "function": function})
            results.append(
                {
                    "role": "tool",
                    "tool_name": name,
                    "tool_call_id": call.id,
                    "content": result.content,
                }
            )
        return [message, *results]


class _OllamaReader(StreamReader):
    def __init__(self) -> None:
        super().__init__()
        self._raw_calls: list[RawToolCall] = []
        self._state: JsonObject = {}
        self._last_event: JsonObject = {}

    @override
    def handle_event(self, event: Json) -> None:
        message = event.get("message") or {}
        for call in message.get("tool_calls") or ():
            name, args = call["function"]["name"], call["function"].get("arguments")
            self._raw_calls.append(RawToolCall(call.get("id") or "", name, [as_text(args or {})]))
        if reasoning := message.get("thinking"):
            self._state = {"echo": True}
            self._reasoning.append(reasoning)
        self._text.append(message.get("content") or "")
        self._last_event = event
        self.is_done = bool(event.get("done"))

    @override
    def build_finish(self, request: Request) -> Finish | None:
        if not self.is_done:
            return None
        reason = str(self._last_event.get("done_reason") or "stop")
        usage = parse_usage(
            self._last_event.get("prompt_eval_count"), self._last_event.get("eval_count")
        )
        return Finish(
            reason, parse_tool_calls(self._raw_calls, request, reason), usage, self._state
        )


def _encode_tool(tool: ToolDefinition) -> JsonObject:
    schema = _inline_references(tool["schema"], tool["schema"])
    return {"type": "function", "function": encode_tool_definition(tool | {"schema": schema})}


def _get_image_base64(url: str) -> str:
    if not (parsed_url := parse_data_url(url)):
        raise ModelError(f"Ollama cannot fetch the image URL {url[:200]}. Attach the file itself.")
    return parsed_url[1]


def _inline_references(value: Json, root: JsonObject, depth: int = 0) -> Json:
    """Replace each `$ref` in `value` with its target in `root`, because Ollama drops them."""
    if isinstance(value, list):
        return [_inline_references(item, root, depth) for item in value]
    if not isinstance(value, dict):
        return value
    if not isinstance(reference := value.get("$ref"), str):
        return {key: _inline_references(item, root, depth) for key, item in value.items()}
    target: Json = root
    for segment in reference.split("/")[1:]:
        target = target.get(segment) if isinstance(target, dict) else None
    if depth == _MAX_REFERENCE_DEPTH or not isinstance(target, dict):
        target = {}
    siblings = {key: item for key, item in value.items() if key != "$ref"}
    return _inline_references(target | siblings, root, depth + 1)
