"""Escapes text that a local model would read as control tokens of its chat template.

Servers render messages into the template and then tokenize the result, so `<|im_end|>` in a file
would end the turn and could start a forged one. A zero-width space inside makes it plain text.
"""

import json
import re
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial

from hookbench.engine.messages import Message, ToolCall
from hookbench.engine.models.base import Request
from hookbench.engine.utils.json_values import Json, as_text

_ZERO_WIDTH_SPACE = "\u200b"
_CANDIDATE = re.compile(r"<[^<>\s]{1,80}>|\[/?[A-Za-z_]{2,40}\]")
_ESCAPE_MARKER = re.compile(rf"(?<=[<\[]){_ZERO_WIDTH_SPACE}")
_COMMON_CONTROL_TOKEN = re.compile(
    r"<[|\uff5c].*|.*[|\uff5c]>|</?s>|<(bos|eos|(start|end)_of_\w+)>"
    r"|\[/?(INST|SYSTEM_PROMPT|AVAILABLE_TOOLS|TOOL_CALLS|TOOL_RESULTS|ARGS)\]"
)

type ControlTokenFinder = Callable[[set[str]], Awaitable[set[str]]]
"""Returns the candidates that are control tokens."""


def find_common_tokens(candidates: set[str]) -> set[str]:
    """Return the `candidates` that match common templates, for servers with no tokenizer API."""
    return set(filter(_COMMON_CONTROL_TOKEN.fullmatch, candidates))


async def escape_control_tokens(request: Request, find_tokens: ControlTokenFinder) -> Request:
    """Return an escaped copy of `request`, or `request` itself if it has no control token."""
    # A control token contains nothing that `repr` would escape.
    call_arguments = [message.call.args for message in request.messages if message.call]
    texts = [repr([request.tools, call_arguments])]
    texts += (*(message.content, message.reasoning) for message in request.messages)
    candidates = {*_CANDIDATE.findall(text) for text in texts if "<" in text or "[" in text}
    if not (candidates and (tokens := await find_tokens(candidates))):
        return request

    def escape_match(match: re.Match[str]) -> str:
        token = match[0]
        return f"{token[0]}{_ZERO_WIDTH_SPACE}{token[1:]}" if token in tokens else token

    return _map_request_text(request, partial(_CANDIDATE.sub, escape_match))


class TokenUnescaper:
    """Removes the escapes from text that a model copies into its reply or a call."""

    def __init__(self) -> None:
        self._last_character = " "

    def unescape_text(self, chunk: str) -> str:
        joined = self._last_character + chunk
        self._last_character = joined[-1]
        return _ESCAPE_MARKER.sub("", joined)[1:]

    def unescape_call(self, call: ToolCall) -> ToolCall:
        return replace(call, args=json.loads(_ESCAPE_MARKER.sub("", as_text(call.args))))


def _map_request_text(request: Request, transform: Callable[[str], str]) -> Request:
    def map_value(item: Json) -> Json:
        if isinstance(item, dict):
            return {transform(key): map_value(inner) for key, inner in item.items()}
        if isinstance(item, list):
            return [map_value(inner) for inner in item]
        return transform(item) if isinstance(item, str) else item

    def map_message(original: Message) -> Message:
        call = original.call and replace(original.call, args=map_value(original.call.args))
        return replace(
            original,
            content=transform(original.content),
            reasoning=transform(original.reasoning),
            call=call,
        )

    messages = [map_message(original) for original in request.messages]
    return replace(request, messages=messages, tools=map_value(list(request.tools)))
