"""Runs the async engine for synchronous callers."""

import asyncio
import os
import threading
from collections.abc import Coroutine
from concurrent.futures import Future
from contextlib import suppress
from functools import cache
from typing import Any

from hookbench.engine.errors import UsageError

_THREAD_NAME = "hookbench-sync"
_start_lock = threading.Lock()


def run_blocking[T](coroutine: Coroutine[Any, Any, T]) -> T:
    """Run `coroutine` on a background event loop. Ctrl+C cancels it, and waits for its clean-up.

    All calls share that loop, because a model's connections belong to the loop that opened them.
    """
    if threading.current_thread().name == _THREAD_NAME:
        coroutine.close()
        raise UsageError("run_sync() cannot be called from an async tool or sink. Await run().")
    with _start_lock:
        loop = _start_loop(os.getpid())
    finished_task: Future[asyncio.Task[T]] = Future()
    tasks: list[asyncio.Task[T]] = []

    def start_task() -> None:
        tasks.append(loop.create_task(coroutine))
        tasks[0].add_done_callback(finished_task.set_result)

    loop.call_soon_threadsafe(start_task)
    try:
        task = finished_task.result()
    except BaseException:
        loop.call_soon_threadsafe(lambda: tasks[0].cancel())
        with suppress(asyncio.CancelledError):
            finished_task.result().result()
        raise
    return task.result()


@cache
def _start_loop(process_id: int) -> asyncio.AbstractEventLoop:
    """`process_id` is the cache key: a forked child does not inherit the loop's thread."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name=_THREAD_NAME, daemon=True).start()
    return loop
