"""OpenAI's Responses API, which its current models require for tool calls."""

from typing import override

from hookbench.engine.messages import Exchange, Message, group_exchanges
from hookbench.engine.models.adapters.base import Adapter, encode_tool_definition, encode_tool_name
from hookbench.engine.models.adapters.endpoint import Endpoint
from hookbench.engine.models.adapters.stream_reader import StreamReader, parse_usage
from hookbench.engine.models.adapters.tool_calls import RawToolCall, parse_tool_calls
from hookbench.engine.models.base import Finish, Request, Stream
from hookbench.engine.utils.json_values import Json, JsonObject, as_text

_STORED_FIELDS = {
    "reasoning": ("type", "id", "summary", "encrypted_content"),
    "message": ("type", "id", "role", "status", "phase", "content"),
    "function_call": ("type", "id", "call_id"),
}


class ResponsesAdapter(Adapter):
    optional_fields = ("reasoning", "include")  # Non-reasoning models reject these.

    @override
    def build_body(self, request: Request) -> JsonObject:
        body = {
            **request.settings,
            "model": self.model_name,
            "input": [*self._encode_items(turn) for turn in group_exchanges(request.messages)],
            "stream": True,
            "store": False,
            "include": ["reasoning.encrypted_content"],
            "reasoning": {"summary": "auto"},
        }
        if response_format := body.pop("response_format", None):
            body["text"] = {
                "format": {
                    "type": response_format.get("type"),
                    **response_format.get("json_schema", {}),
                }
            }
        if request.tools:
            body["tools"] = [
                {"type": "function", **encode_tool_definition(tool), "strict": False}
                for tool in request.tools
            ]
        return body

    @override
    def stream(self, request: Request) -> Stream:
        url = f"{self.endpoint.base_url}/responses"
        return self.send_request(url, request, _ResponsesReader(self.endpoint))

    def _encode_items(self, turn: Exchange) -> list[JsonObject]:
        message = turn.message
        calls = {
            call.id: {
                "type": "function_call",
                "call_id": self.encode_call_id(call),
                "name": encode_tool_name(call.name),
                "arguments": as_text(call.args),
            }
            for call in turn.calls
        }
        results = [
            {
                "type": "function_call_output",
                "call_id": self.encode_call_id(call),
                "output": result.content,
            }
            for call, result in zip(turn.calls, turn.results, strict=True)
        ]
        stored_items = message.provider_state.get("items", [])
        stored_call_ids = [item["call_id"] for item in stored_items if "call_id" in item]
        if stored_items and stored_call_ids == list(calls):
            return [*(item | calls.get(item.get("call_id"), {}) for item in stored_items), *results]
        content = _encode_content(message)
        message_items = [{"role": message.role, "content": content}] if content else []
        return [*message_items, *calls.values(), *results]


def _encode_content(message: Message) -> Json:
    if not message.images:
        return message.content
    images = [{"type": "input_image", "image_url": url, "detail": "auto"} for url in message.images]
    return [*images, {"type": "input_text", "text": message.content}] if message.content else images


class _ResponsesReader(StreamReader):
    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__()
        self._endpoint = endpoint
        self._items: list[JsonObject] = []
        self._response: JsonObject = {}
        self._has_reasoning = False

    @override
    def handle_event(self, event: Json) -> None:
        match event and event.get("type"):
            case "response.output_text.delta" | "response.refusal.delta":
                self._text.append(event["delta"])
            case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta":
                self._has_reasoning = True
                self._reasoning.append(event["delta"])
            case "response.reasoning_summary_part.added" if self._has_reasoning:
                self._reasoning.append("\n\n")
            case "response.output_item.done":
                self._items.append(event["item"])
            case "response.completed" | "response.incomplete":
                self._response = event["response"]
                self.is_done = True
            case "response.failed" | "error":
                raise self._endpoint.create_stream_error(event.get("response", event))

    @override
    def build_finish(self, request: Request) -> Finish | None:
        if not self.is_done:
            return None
        raw_calls = [
            RawToolCall(item["call_id"], item["name"], [item["arguments"]])
            for item in self._items
            if item["type"] == "function_call"
        ]
        if incomplete_reason := (self._response.get("incomplete_details") or {}).get("reason"):
            reason = "content_filter" if incomplete_reason == "content_filter" else "length"
        else:
            reason = "tool_calls" if raw_calls else "stop"
        counts = self._response.get("usage")
        usage = parse_usage(counts["input_tokens"], counts["output_tokens"]) if counts else None
        state = {} if incomplete_reason else _build_provider_state(self._items)
        return Finish(reason, parse_tool_calls(raw_calls, request, reason), usage, state)


def _build_provider_state(items: list[JsonObject]) -> JsonObject:
    """Return the `items` to resend with the reply.

    With `store` off, reasoning can be resent only encrypted, and with the items that follow it.
    """
    stored_items = [
        {key: item[key] for key in _STORED_FIELDS[item["type"]] if item.get(key) is not None}
        for item in items
        if item["type"] in _STORED_FIELDS
    ]
    is_complete = all(
        "encrypted_content" in item for item in stored_items if item["type"] == "reasoning"
    )
    return {"items": stored_items} if stored_items and is_complete else {}
