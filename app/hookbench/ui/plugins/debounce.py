"""Coalesces frequent requests, such as keystrokes, into few runs of a background job."""

import asyncio
import time
from collections.abc import Awaitable, Callable

from hookbench.engine.errors import HookbenchError
from hookbench.ui.engine_client.app_context import AppContext

_MAX_COOLDOWN_SECONDS = 1.0


class Debouncer:
    """Runs `job` on request. Requests during a run or its cooldown share one further run."""

    def __init__(
        self,
        app_context: AppContext,
        job: Callable[[], Awaitable[None]],
        on_error: Callable[[str], object],
        cooldown_seconds: float = 0.1,
    ) -> None:
        """The cooldown is `cooldown_seconds`, or the duration of a slower run, up to one second."""
        self._app_context = app_context
        self._job = job
        self._on_error = on_error
        self._cooldown_seconds = cooldown_seconds
        self._task: asyncio.Task[None] | None = None
        self._is_pending = False
        self._idle = asyncio.Event()
        self._idle.set()

    def request_run(self) -> None:
        self._is_pending = True
        self._idle.clear()
        if not self._task or self._task.done():
            self._task = self._app_context.spawn_task(self._run_pending())

    async def wait_until_idle(self) -> None:
        """Wait until a run has completed after the last request."""
        await self._idle.wait()

    async def _run_pending(self) -> None:
        try:
            while self._is_pending:
                self._is_pending = False
                start_time = time.monotonic()
                try:
                    await self._job()
                except HookbenchError as error:
                    self._on_error(str(error))
                if not self._is_pending:
                    self._idle.set()
                elapsed_seconds = min(time.monotonic() - start_time, _MAX_COOLDOWN_SECONDS)
                await asyncio.sleep(max(self._cooldown_seconds, elapsed_seconds))
        finally:
            self._idle.set()
