"""Separates reasoning that a server leaves in the text between `<think>` and `</think>`."""

import re
from typing import Literal

from hookbench.engine.models.base import Delta

_OPEN_TAG = "<think>"
_CLOSE_TAG = "</think>"
# The lookbehind excludes a mention of the tag in a sentence.
_UNMATCHED_CLOSE_TAG = re.compile(rf"(?<![ `'\"]){_CLOSE_TAG}\s*")


class ThinkTagParser:
    """Splits streamed text. Only a block at the start of the reply is reasoning."""

    def __init__(self) -> None:
        self._state: Literal["before", "inside", "after", "text"] = "before"
        self._buffer = ""

    def feed(self, chunk: str) -> Delta:
        text = self._buffer + chunk
        self._buffer = reasoning = ""
        if self._state == "before":
            if text.lstrip().startswith(_OPEN_TAG):
                self._state, text = "inside", text.lstrip().removeprefix(_OPEN_TAG)
            elif _OPEN_TAG.startswith(text.lstrip()):
                self._buffer, text = text, ""
            else:
                self._state = "text"
        if self._state == "inside":
            reasoning, closed, text = text.partition(_CLOSE_TAG)
            tag_start = reasoning.rfind("<")
            if closed:
                self._state = "after"
            elif tag_start >= 0 and _CLOSE_TAG.startswith(reasoning[tag_start:]):
                reasoning, self._buffer = reasoning[:tag_start], reasoning[tag_start:]
        if self._state == "after" and (text := text.lstrip()):
            self._state = "text"
        return Delta(text, reasoning)

    def flush(self) -> Delta:
        return Delta(reasoning=self._buffer) if self._state == "inside" else Delta(self._buffer)


def split_unopened_reasoning(text: str) -> Delta:
    """Split a complete reply that has only `</think>`, because the prompt opened the block."""
    match = _UNMATCHED_CLOSE_TAG.search(text)
    if not match or _OPEN_TAG in (before := text[: match.start()]) or before.count("```") % 2:
        return Delta(text)
    return Delta(text[match.end() :], before)
