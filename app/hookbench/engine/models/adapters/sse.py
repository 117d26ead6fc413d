"""Splits a response into events. It uses bytes, because text splitters also split at U+2028."""

from codecs import BOM_UTF8
from collections.abc import AsyncIterator, Callable

from hookbench.engine.errors import ModelError

MAX_RESPONSE_BYTES = 128 << 20

type EventSplitter = Callable[[AsyncIterator[bytes]], AsyncIterator[list[bytes]]]
"""Yields the events that arrive together as one batch, to reduce the overhead per event."""


async def split_sse_events(chunks: AsyncIterator[bytes]) -> AsyncIterator[list[bytes]]:
    """Yield batches of the `data` fields of server-sent events."""
    data: list[bytes] = []
    async for lines in _split_lines(chunks):
        batch = []
        for line in lines:
            if line:
                name, _, value = line.partition(b":")
                if name.removeprefix(BOM_UTF8) == b"data" and (value := value.strip()):
                    data.append(value)
                elif name == b"error":  # From older builds of llama.cpp.
                    data.append(b'{"error":%b}' % value)
            elif data:
                batch.append(b"\n".join(data))
                data.clear()
        yield batch
    if data:
        yield [b"\n".join(data)]


async def split_json_lines(chunks: AsyncIterator[bytes]) -> AsyncIterator[list[bytes]]:
    async for lines in _split_lines(chunks):
        yield [line for line in lines if line.strip()]


async def _split_lines(chunks: AsyncIterator[bytes]) -> AsyncIterator[list[bytes]]:
    partial_line = bytearray()
    size = 0
    after_cr = False
    async for chunk in chunks:
        if (size := size + len(chunk)) > MAX_RESPONSE_BYTES:
            raise ModelError(f"The server's response exceeds {MAX_RESPONSE_BYTES >> 20} MiB.")
        data = chunk.removeprefix(b"\n") if after_cr else chunk
        after_cr = chunk.endswith(b"\r")
        if end := max(data.rfind(b"\n"), data.rfind(b"\r")) + 1:
            yield (bytes(partial_line) + data[:end]).splitlines()
            partial_line.clear()
        partial_line += data[end:]
    if partial_line:
        yield [bytes(partial_line)]
