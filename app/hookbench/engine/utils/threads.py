"""Blocking calls that must not delay interpreter exit, or must not outlive their caller."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress


async def run_in_daemon_thread[T](function: Callable[[], T]) -> T:
    """Call `function` like `asyncio.to_thread`, but in a thread that exit does not wait for.

    `function` must not call back into Python through a Rust extension, such as pydantic-core: if
    the interpreter exits while such a frame is on the thread's stack, the process can abort.
    """
    result: Future[T] = Future()
    finished: Future[None] = Future()  # Separate, because asyncio rejects a `StopIteration`.

    def run_function() -> None:
        try:
            result.set_result(function())
        except BaseException as error:
            result.set_exception(error)
        finished.set_result(None)

    finished.set_running_or_notify_cancel()
    threading.Thread(target=run_function, daemon=True).start()
    await asyncio.wrap_future(finished)
    return result.result()


async def run_in_thread_to_completion[T](
    function: Callable[[], T], on_cancel: Callable[[], None] = lambda: None
) -> T:
    """Call `function` like `asyncio.to_thread`, but defer a cancellation until it has returned.

    `on_cancel` is called at the first cancellation, and can tell `function` to return early.
    """
    task = asyncio.create_task(asyncio.to_thread(function))
    try:
        await asyncio.wait([task])
    except asyncio.CancelledError:
        on_cancel()
        while not task.done():
            with suppress(asyncio.CancelledError):
                await asyncio.wait([task])
        task.exception()  # Marks it as retrieved.
        raise
    return task.result()
