"""Splits a streaming reply into segments, each of which is checked and then released."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable

from hookbench.engine.models.base import Delta

type Segmenter = Callable[[AsyncIterator[Delta]], AsyncGenerator[Delta]]
"""Joins deltas into segments. Text that it never yields is checked by the final verdict."""


async def segment_by_time(
    deltas: AsyncIterator[Delta], interval_seconds: float = 0.05
) -> AsyncGenerator[Delta]:
    """Yield every `interval_seconds`, so that a paused or broken stream delays no text."""
    pending: list[Delta] = []

    async def read_deltas() -> None:
        async for delta in deltas:
            pending.append(delta)

    reader = asyncio.create_task(read_deltas())
    try:
        while not reader.done():
            await asyncio.wait([reader], timeout=interval_seconds)
            if pending and not (reader.done() and reader.exception() is None):
                segment = join_deltas(pending)
                pending.clear()
                yield segment
        reader.result()
    finally:
        reader.cancel()
        await asyncio.gather(reader, return_exceptions=True)


def join_deltas(deltas: list[Delta]) -> Delta:
    return Delta("".join(d.text for d in deltas), "".join(d.reasoning for d in deltas))
