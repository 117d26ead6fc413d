"""Anthropic's Messages API."""

from collections import defaultdict
from typing import override
from urllib.parse import quote

from hookbench.engine.errors import RetryableError
from hookbench.engine.messages import Exchange, Usage
from hookbench.engine.models.adapters.base import (
    Adapter,
    encode_tool_definition,
    encode_tool_name,
    get_model_ids,
    get_response_schema,
    normalize_messages,
)
from hookbench.engine.models.adapters.endpoint import Endpoint
from hookbench.engine.models.adapters.error_mapping import RequestRejectedError
from hookbench.engine.models.adapters.stream_reader import StreamReader, is_token_count
from hookbench.engine.models.adapters.tool_calls import RawToolCall, parse_tool_calls
from hookbench.engine.models.attachments import parse_data_url
from hookbench.engine.models.base import Abilities, Finish, Request, Stream
from hookbench.engine.models.registry.providers import Provider
from hookbench.engine.utils.json_values import Json, JsonObject

_BINDING_BETA_HEADERS = {"anthropic-beta": "thinking-binding-controls-2026-08-01"}
_MAX_TOKENS = 32_000
_MAX_TOKENS_IF_UNKNOWN = 8192
_MIN_THINKING_TOKENS = 1024
_INPUT_TOKEN_FIELDS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
_FINISH_REASONS = {
    "tool_use": "tool_calls",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "content_filter",
}


class AnthropicAdapter(Adapter):
    optional_fields = ("cache_control",)

    def __init__(
        self, provider: Provider, endpoint: Endpoint, model_name: str, context_window: int | None
    ) -> None:
        super().__init__(provider, endpoint, model_name, context_window)
        endpoint.headers["anthropic-version"] = "2023-06-01"
        self._model_info: JsonObject = {}
        self._drops_mismatched_thinking = False

    @override
    async def list_models(self) -> list[str]:
        url = f"{self.endpoint.root_url}/v1/models?limit=1000"
        return get_model_ids(await self.endpoint.fetch_json(url))

    @override
    async def fetch_abilities(self) -> Abilities:
        url = f"{self.endpoint.root_url}/v1/models/{quote(self.model_name)}"
        self._model_info = await self.endpoint.fetch_optional_json(url) or {}
        sizes = (self.context_window, self._model_info.get("max_input_tokens"))
        return Abilities(min(filter(None, sizes), default=None))

    @override
    def build_body(self, request: Request) -> JsonObject:
        system, turns = normalize_messages(request.messages)
        model_max_tokens = self._model_info.get("max_tokens") or _MAX_TOKENS_IF_UNKNOWN
        body = {
            "max_tokens": min(model_max_tokens, _MAX_TOKENS),
            **request.settings,
            "model": self.model_name,
            "messages": self._encode_messages(turns),
            "stream": True,
            "cache_control": {"type": "ephemeral"},
        }
        if system:
            body["system"] = system
        if schema := get_response_schema(body.pop("response_format", None)):
            body["output_config"] = {"format": {"type": "json_schema", "schema": schema}}
        if request.tools:
            body["tools"] = [encode_tool_definition(tool, "input_schema") for tool in request.tools]
        if request.must_call:  # The API rejects thinking together with a forced call.
            body["tool_choice"] = {"type": "any"}
        elif thinking := self._build_thinking_config(body["max_tokens"] // 2, turns):
            binding = {"block_binding": {"prefix_mismatch_behavior": "drop_block"}}
            body["thinking"] = thinking | binding if self._drops_mismatched_thinking else thinking
        return body

    @override
    def adapt_to_rejection(self, request: Request, error: RequestRejectedError) -> str:
        is_prefix_mismatch = "bound to a different conversation" in error.body_text
        if is_prefix_mismatch and not self._drops_mismatched_thinking:
            self._drops_mismatched_thinking = True
            return "Asking the server to drop reasoning that no longer matches the conversation."
        return super().adapt_to_rejection(request, error)

    @override
    def stream(self, request: Request) -> Stream:
        url = f"{self.endpoint.root_url}/v1/messages"
        headers = _BINDING_BETA_HEADERS if self._drops_mismatched_thinking else None
        return self.send_request(url, request, _AnthropicReader(), headers=headers)

    def _build_thinking_config(self, budget: int, turns: list[Exchange]) -> JsonObject:
        if budget < _MIN_THINKING_TOKENS:  # Thinking would leave too few tokens for the reply.
            return {}
        # With a budget, thinking cannot begin in the middle of a turn that began without it.
        resumes_foreign_call = bool(
            turns and turns[-1].results and not turns[-1].message.provider_state
        )
        match (self._model_info.get("capabilities") or {}).get("thinking"):
            case {"types": {"adaptive": {"supported": True}}}:
                return {"type": "adaptive", "display": "summarized"}
            case {"types": {"enabled": {"supported": True}}} if not resumes_foreign_call:
                return {"type": "enabled", "budget_tokens": budget}
        return {}

    def _encode_messages(self, turns: list[Exchange]) -> list[JsonObject]:
        messages: list[JsonObject] = []
        for turn in turns:
            results = [
                {
                    "type": "tool_result",
                    "tool_use_id": self.encode_call_id(call),
                    "content": result.content,
                    "is_error": result.status != "ok",
                }
                for call, result in zip(turn.calls, turn.results, strict=True)
            ]
            content = self._encode_content_blocks(turn)
            for role, blocks in ((turn.message.role, content), ("user", results)):
                if messages and messages[-1]["role"] == role:
                    messages[-1]["content"] += blocks
                elif blocks:
                    messages.append({"role": role, "content": blocks})
        return messages

    def _encode_content_blocks(self, turn: Exchange) -> list[JsonObject]:
        calls = {
            call.id: {
                "type": "tool_use",
                "id": self.encode_call_id(call),
                "name": encode_tool_name(call.name),
                "input": call.args,
            }
            for call in turn.calls
        }
        stored_blocks = turn.message.provider_state.get("blocks", [])
        blocks: list[JsonObject] = [{"type": "text", "text": turn.message.content}, *calls.values()]
        stored_call_ids = [block["id"] for block in stored_blocks if "id" in block]
        if stored_blocks and stored_call_ids == list(calls):
            blocks = [calls.get(block.get("id"), block) for block in stored_blocks]
        blocks[:0] = (
            {"type": "image", "source": _encode_image_source(url)} for url in turn.message.images
        )
        return [block for block in blocks if block["type"] != "text" or block["text"].strip()]


def _encode_image_source(url: str) -> JsonObject:
    if parsed_url := parse_data_url(url):
        return {"type": "base64", "media_type": parsed_url[0], "data": parsed_url[1]}
    return {"type": "url", "url": url}


class _AnthropicReader(StreamReader):
    def __init__(self) -> None:
        super().__init__()
        self._blocks: dict[int, JsonObject] = {}
        self._chunks: defaultdict[tuple[int, str], list[str]] = defaultdict(list)
        self._token_counts: dict[str, int] = {}
        self._stop_reason = ""

    @override
    def handle_event(self, event: Json) -> None:
        match event:
            case {"type": "message_start", "message": {"usage": dict(counts)}}:
                self._update_token_counts(counts)
            case {"type": "message_delta"}:
                self._stop_reason = event["delta"].get("stop_reason") or self._stop_reason
                self._update_token_counts(event.get("usage") or {})
            case {"type": "content_block_start", "index": index, "content_block": block}:
                self._blocks[index] = block
                self._extend_block(index, block)
            case {"type": "content_block_delta", "index": index, "delta": delta}:
                self._extend_block(index, delta)
            case {"type": "message_stop"}:
                self.is_done = True

    @override
    def build_finish(self, request: Request) -> Finish | None:
        if not self._stop_reason:
            return None
        if self._stop_reason == "pause_turn":
            raise RetryableError("The server paused the reply.", delay=0)
        raw_calls, stored_blocks = [], []
        for index, block in self._blocks.items():
            match block["type"]:
                case "tool_use":
                    chunks = self._chunks[index, "partial_json"]
                    raw_calls.append(RawToolCall(block["id"], block["name"], chunks))
                    stored_blocks.append({"type": "tool_use", "id": block["id"]})
                case "thinking":
                    stored_blocks.append(self._join_block(index, "thinking", "signature"))
                case "text":
                    stored_blocks.append(self._join_block(index, "text"))
                case "redacted_thinking":
                    stored_blocks.append(block)
        reason = _FINISH_REASONS.get(self._stop_reason, "stop")
        usage = Usage(
            sum(self._token_counts.get(name, 0) for name in _INPUT_TOKEN_FIELDS),
            self._token_counts.get("output_tokens", 0),
        )
        state = {"blocks": stored_blocks} if reason != "length" else {}
        return Finish(reason, parse_tool_calls(raw_calls, request, reason), usage, state)

    def _extend_block(self, index: int, fields: JsonObject) -> None:
        for name in ("text", "thinking", "signature", "partial_json"):
            if chunk := fields.get(name):
                self._chunks[index, name].append(chunk)
        self._text.append(fields.get("text") or "")
        self._reasoning.append(fields.get("thinking") or "")

    def _join_block(self, index: int, block_type: str, *extra_fields: str) -> JsonObject:
        return {"type": block_type} | {
            key: "".join(self._chunks[index, key]) for key in (block_type, *extra_fields)
        }

    def _update_token_counts(self, counts: JsonObject) -> None:
        self._token_counts |= {
            name: count for name, count in counts.items() if is_token_count(count)
        }
