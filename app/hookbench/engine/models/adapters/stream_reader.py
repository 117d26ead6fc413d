"""The base class of the parsers that turn a protocol's events into a reply."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator, Iterable
from contextlib import aclosing, suppress

from hookbench.engine.errors import ModelError
from hookbench.engine.messages import Usage
from hookbench.engine.models.base import Delta, Finish, Request, Stream
from hookbench.engine.utils.json_values import Json

_DRAIN_TIMEOUT_SECONDS = 0.1
"""How long to wait for the end of the response body after the last event."""


class StreamReader(ABC):
    """Accumulates the events of one reply."""

    def __init__(self) -> None:
        self.is_done = False
        """Whether the protocol's last event has arrived."""
        self._text: list[str] = []
        self._reasoning: list[str] = []

    @abstractmethod
    def handle_event(self, event: Json) -> None: ...

    @abstractmethod
    def build_finish(self, request: Request) -> Finish | None:
        """Return the reply's `Finish`, or `None` if no event gave a finish reason."""

    async def read_stream(
        self, batches: AsyncGenerator[Iterable[Json]], request: Request
    ) -> Stream:
        """Yield a `Delta` for each batch, including the text before an error, then `Finish`."""
        async with aclosing(batches):
            async for batch in batches:
                try:
                    for event in batch:
                        self.handle_event(event)
                        if self.is_done:
                            break
                except ModelError:
                    yield self._flush_delta()
                    raise
                yield self._flush_delta()
                if self.is_done:
                    await _drain_response(batches)
                    break
        if not (finish := self.build_finish(request)):
            raise ModelError("The reply was cut off: the stream ended without a finish reason.")
        yield finish

    def _flush_delta(self) -> Delta:
        delta = Delta("".join(self._text), "".join(self._reasoning))
        self._text, self._reasoning = [], []
        return delta


def is_token_count(value: Json) -> bool:
    return type(value) is int and 0 <= value < 1 << 32


def parse_usage(prompt_tokens: Json, completion_tokens: Json) -> Usage:
    return Usage(
        *(count if is_token_count(count) else 0 for count in (prompt_tokens, completion_tokens))
    )


async def _drain_response(batches: AsyncIterator[object]) -> None:
    """Read the rest of the response, so that its connection can be reused."""
    with suppress(TimeoutError, ModelError):
        async with asyncio.timeout(_DRAIN_TIMEOUT_SECONDS):
            async for _ in batches:
                pass
