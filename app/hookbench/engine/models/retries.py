"""Exponential backoff for model requests."""

import asyncio

from hookbench.engine.errors import ModelError, RetryableError
from hookbench.engine.events import NoteAdded, Progress, Sink

MAX_RETRIES = 4
FIRST_DELAY = 0.5
"""Seconds before the first retry, unless the server gives a delay. It doubles each time."""
MAX_DELAY_SECONDS = 60


class RetryBackoff:
    """The retry state of one request. The caller resends it, so each retry passes the hooks."""

    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self._retry_count = 0

    async def wait_before_retry(self, error: RetryableError) -> None:
        """Sleep until the next attempt, or raise `ModelError` if there should be none."""
        reason = str(error).rstrip(".")
        delay = FIRST_DELAY * 2**self._retry_count if error.delay is None else error.delay
        if delay > MAX_DELAY_SECONDS:
            raise ModelError(
                f"{reason}. The server asks for a delay of {delay:,.0f} seconds."
            ) from error
        if self._retry_count == MAX_RETRIES:
            raise ModelError(f"{reason}. It was tried {MAX_RETRIES + 1} times.") from error
        self._retry_count += 1
        label = f"Retry {self._retry_count} of {MAX_RETRIES}"
        if delay:
            label += f" in {delay:.2g} s"
        await self._sink(NoteAdded(f"{label}: {reason}."))
        await self._sink(Progress(label))
        await asyncio.sleep(delay)
