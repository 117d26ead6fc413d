"""The events of one turn as an async iterator."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn, Self

from hookbench.engine.agent.result import TurnResult
from hookbench.engine.errors import UsageError
from hookbench.engine.events import Event, Sink


class EventStream:
    """Yields each event, and last the `TurnResult`.

    The turn waits while the caller handles an event, so leaving the loop stops it before its next
    action. Use `async with` to also wait for its clean-up.
    """

    def __init__(
        self,
        run_turn: Callable[[Sink], Coroutine[Any, Any, TurnResult]],
        stop_turn: Callable[[], None],
    ) -> None:
        self._run_turn = run_turn
        self._stop_turn = stop_turn
        self._events: asyncio.Queue[Event] = asyncio.Queue()
        self._task: asyncio.Task[TurnResult] | None = None
        self._has_turn_started = False
        self._is_exhausted = False

    def __iter__(self) -> NoReturn:
        raise UsageError("stream() is async: use `async for`, or run_sync() with sink=.")

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event | TurnResult:
        if self._is_exhausted:
            raise StopAsyncIteration
        events = self._events
        if self._task:
            events.task_done()
        else:
            # The task must not reference `self`, or `__del__` would not run after a `break`.
            self._task = asyncio.create_task(self._run_turn(partial(_publish_event, events)))
            self._task.add_done_callback(lambda _: events.shutdown())
        try:
            event = await events.get()
        except asyncio.QueueShutDown:
            self._is_exhausted = True
            return self._task.result()
        except asyncio.CancelledError:
            await self.aclose()
            raise
        self._has_turn_started = True
        return event

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        """Stop the turn if it is still running, and wait until it has ended."""
        self._abandon_turn()
        if self._task:
            await asyncio.wait([self._task])

    def __del__(self) -> None:
        self._abandon_turn()

    def _abandon_turn(self) -> None:
        self._is_exhausted = True
        if self._task and not self._task.done() and not self._task.get_loop().is_closed():
            if self._has_turn_started:
                self._stop_turn()
            else:
                self._task.cancel()
            self._events.shutdown(immediate=True)


async def _publish_event(events: asyncio.Queue[Event], event: Event) -> None:
    with suppress(asyncio.QueueShutDown):
        events.put_nowait(event)
        await events.join()
