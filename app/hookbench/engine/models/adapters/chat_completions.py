"""The Chat Completions protocol, including common servers' deviations from it."""

from contextlib import aclosing
from typing import override

from hookbench.engine.errors import ModelError
from hookbench.engine.messages import Exchange, Message, Usage
from hookbench.engine.models.adapters.base import (
    Adapter,
    encode_tool_definition,
    encode_tool_name,
    get_model_entries,
    normalize_messages,
)
from hookbench.engine.models.adapters.error_mapping import RequestRejectedError
from hookbench.engine.models.adapters.stream_reader import StreamReader, parse_usage
from hookbench.engine.models.adapters.tool_calls import (
    RawToolCall,
    ToolCallAccumulator,
    parse_tool_calls,
)
from hookbench.engine.models.base import Abilities, Finish, Request, Stream
from hookbench.engine.utils.json_values import Json, JsonObject, as_text

_PLACEHOLDER_REPLY = Exchange(Message("assistant", "(The turn ended here.)"))


class ChatCompletionsAdapter(Adapter):
    optional_fields = ("stream_options",)

    @override
    async def fetch_abilities(self) -> Abilities:
        provider, endpoint = self.provider, self.endpoint
        url = (
            endpoint.root_url + provider.model_details_path
            if provider.model_details_path
            else f"{endpoint.base_url}/models"
        )
        entries = (
            get_model_entries(await endpoint.fetch_optional_json(url))
            if provider.context_window_keys
            else []
        )
        entry = next((entry for entry in entries if entry["id"] == self.model_name), {})
        sizes = (self.context_window, *map(entry.get, provider.context_window_keys))
        window = min((size for size in sizes if isinstance(size, int) and size > 0), default=None)
        return Abilities(
            window,
            _supports_tools(entry),
            json_schema=provider.supports_json_schema,
            images=_supports_images(entry),
        )

    @override
    def build_body(self, request: Request) -> JsonObject:
        body = {
            **request.settings,
            "model": self.model_name,
            "messages": self._encode_messages(request),
            "stream": True,
        }
        if "stream_options" not in self.provider.field_names:
            body["stream_options"] = {"include_usage": True}
        if request.grammar:
            body["grammar"] = request.grammar
        if request.tools:
            body["tools"] = [
                {"type": "function", "function": encode_tool_definition(tool)}
                for tool in request.tools
            ]
        return body

    @override
    def adapt_to_rejection(self, request: Request, error: RequestRejectedError) -> str:
        if request.tools and error.details.get("param") == "reasoning_effort":
            raise ModelError(
                f"{self.model_name} supports tools only through the Responses API. "
                "Use the kind 'openai' with this base URL."
            ) from error
        return super().adapt_to_rejection(request, error)

    @override
    async def stream(self, request: Request) -> Stream:
        url = f"{self.endpoint.base_url}/chat/completions"
        try:
            async with aclosing(self.send_request(url, request, _ChatCompletionsReader())) as parts:
                async for part in parts:
                    yield part
        except RequestRejectedError as error:
            if error.details.get("code") != "tool_use_failed":
                raise
            # Groq could not parse the call. Report it like any other malformed call.
            raw_call = RawToolCall(
                argument_chunks=[as_text(error.details.get("failed_generation"))]
            )
            yield Finish("tool_calls", parse_tool_calls([raw_call], request, "tool_calls"))

    def _encode_messages(self, request: Request) -> list[JsonObject]:
        system, turns = normalize_messages(request.messages)
        messages: list[JsonObject] = [{"role": "system", "content": system}] if system else []
        for turn in turns:
            if turn.message.role == "assistant":
                messages += self._encode_assistant_turn(turn)
                continue
            # Mistral's template forbids a user message directly after a tool message.
            if messages and messages[-1]["role"] == "tool":
                messages += self._encode_assistant_turn(_PLACEHOLDER_REPLY)
            messages.append({"role": "user", "content": _encode_content(turn.message)})
        return messages

    def _encode_assistant_turn(self, turn: Exchange) -> list[JsonObject]:
        message, state = turn.message, turn.message.provider_state
        reply = {
            "role": "assistant",
            "content": message.content,
            **self.provider.foreign_reply_fields,
        }
        if state.get("echo"):
            reply["reasoning_content"] = message.reasoning
        if details := state.get("details"):
            reply["reasoning_details"] = details
        extras = state.get("extras", {})
        calls = [
            {
                "id": self.encode_call_id(call),
                "type": "function",
                "function": {"name": encode_tool_name(call.name), "arguments": as_text(call.args)},
                **(extras.get(call.id, {}) if extras else self.provider.foreign_call_fields),
            }
            for call in turn.calls
        ]
        results = [
            {"role": "tool", "tool_call_id": call["id"], "content": result.content}
            for call, result in zip(calls, turn.results, strict=True)
        ]
        return [reply | {"tool_calls": calls} if calls else reply, *results]


class _ChatCompletionsReader(StreamReader):
    def __init__(self) -> None:
        super().__init__()
        self._accumulator = ToolCallAccumulator()
        self._finish_reason = ""
        self._usage: Usage | None = None
        self._echoes_reasoning = False
        self._reasoning_details: list[JsonObject] = []

    @override
    def handle_event(self, event: Json) -> None:
        if event is None:
            self._finish_reason = self._finish_reason or "stop"
            self.is_done = True
            return
        if counts := event.get("usage") or (event.get("x_groq") or {}).get("usage"):
            self._usage = parse_usage(counts.get("prompt_tokens"), counts.get("completion_tokens"))
        choice = (event.get("choices") or [{}])[0]
        self._finish_reason = str(choice.get("finish_reason") or self._finish_reason)
        delta = choice.get("delta") or choice.get("message") or {}
        for fragment in delta.get("tool_calls") or ():
            self._accumulator.add_fragment(fragment)
        for detail in delta.get("reasoning_details") or ():
            self._add_reasoning_detail(detail)
        if reasoning := delta.get("reasoning_content") or delta.get("reasoning"):
            self._echoes_reasoning |= bool(delta.get("reasoning_content"))
            self._reasoning.append(_extract_text(reasoning))
        if isinstance(content := delta.get("content") or delta.get("refusal"), str):
            self._text.append(content)
        elif content:  # Mistral can send a list of parts.
            self._text.append(_extract_text(content))
            self._reasoning += (_extract_text(part.get("thinking")) for part in content)

    @override
    def build_finish(self, request: Request) -> Finish | None:
        if not self._finish_reason:
            return None
        if self._finish_reason == "error":
            raise ModelError("The model server ended the reply with an error.")
        reason = "length" if self._finish_reason == "model_length" else self._finish_reason
        calls = parse_tool_calls(self._accumulator.raw_calls, request, reason)
        extras = {
            call.id: {"extra_content": raw_call.extra_content}
            for call, raw_call in zip(calls, self._accumulator.raw_calls, strict=True)
            if raw_call.extra_content
        }
        state = {
            "echo": self._echoes_reasoning,
            "details": self._reasoning_details,
            "extras": extras,
        }
        return Finish(
            reason, calls, self._usage, {key: item for key, item in state.items() if item}
        )

    def _add_reasoning_detail(self, fragment: JsonObject) -> None:
        """Merge `fragment` into its block: OpenRouter streams fragments but requires blocks."""
        last = self._reasoning_details[-1] if self._reasoning_details else {}
        key = str(fragment.get("type")).removeprefix("reasoning.")
        is_same_block = all(last.get(name) == fragment.get(name) for name in ("type", "index"))
        if key in ("text", "summary") and is_same_block:
            text = (last.get(key) or "") + (fragment.get(key) or "")
            last |= {name: value for name, value in fragment.items() if value} | {key: text}
        else:
            self._reasoning_details.append(fragment)


def _encode_content(message: Message) -> Json:
    """Use content parts only if there are images, because some servers accept only a string."""
    if not message.images:
        return message.content
    images = [{"type": "image_url", "image_url": {"url": url}} for url in message.images]
    return [*images, {"type": "text", "text": message.content}] if message.content else images


def _extract_text(content: Json) -> str:
    if isinstance(content, list):
        return "".join(part["text"] for part in content if part.get("type") == "text")
    return as_text(content or "")


def _supports_tools(entry: JsonObject) -> bool:
    match entry:
        case {"supported_parameters": list(parameters)}:
            return "tools" in parameters
        case {"capabilities": {"function_calling": bool(is_supported)}}:
            return is_supported
    return True


def _supports_images(entry: JsonObject) -> bool:
    match entry:
        case {"architecture": {"input_modalities": list(modalities)}}:
            return "image" in modalities
        case {"capabilities": {"vision": bool(is_supported)}}:
            return is_supported
    return True
