"""Progress reporting and cancellation for long operations on traces."""

import asyncio
import threading
import time
from collections.abc import Callable

from hookbench.engine.events import Progress, Sink

type ProgressCallback = Callable[[float], None]
"""Receives the completed fraction, frequently. It raises to cancel the operation."""

_REPORT_INTERVAL_SECONDS = 0.1
_TIME_SLICE_SECONDS = 0.005
_YIELD_SECONDS = 0.0002


def ignore_progress(_: float) -> None:
    """The default `ProgressCallback`."""


def scale_progress(on_progress: ProgressCallback, start: float, end: float) -> ProgressCallback:
    """Return a callback for one phase, which reports to `on_progress` from `start` to `end`."""
    return lambda fraction: on_progress(start + (end - start) * fraction)


async def run_with_progress[T](title: str, work: Callable[[ProgressCallback], T], sink: Sink) -> T:
    """Run `work` in a thread, and emit its progress to `sink`. Cancellation stops `work`."""
    cancelled = threading.Event()
    latest_fraction = 0.0
    last_yield_time = 0.0

    def on_progress(fraction: float) -> None:
        nonlocal latest_fraction, last_yield_time
        if cancelled.is_set():
            raise asyncio.CancelledError
        latest_fraction = fraction
        # A thread that releases the GIL only briefly, as on each read, starves other threads.
        if time.monotonic() - last_yield_time > _TIME_SLICE_SECONDS:
            time.sleep(_YIELD_SECONDS)
            last_yield_time = time.monotonic()

    future = asyncio.get_running_loop().run_in_executor(None, work, on_progress)
    try:
        while not (await asyncio.wait([future], timeout=_REPORT_INTERVAL_SECONDS))[0]:
            await sink(Progress(title, latest_fraction))
        return future.result()
    finally:
        cancelled.set()
        await asyncio.gather(future, return_exceptions=True)  # Wait for its cleanup.
