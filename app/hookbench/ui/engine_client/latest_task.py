"""A task holder for work where only the most recent request matters."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

from PySide6.QtCore import QObject

from hookbench.ui.engine_client.bridge import EngineBridge


class LatestTask:
    """Runs one task at a time in the UI loop. Starting a task cancels the previous one."""

    def __init__(self, bridge: EngineBridge, owner: QObject | None = None) -> None:
        """The running task is also cancelled when `owner` is destroyed."""
        self.task: asyncio.Task[None] | None = None
        """The most recently started task, which may have finished."""
        self._bridge = bridge
        self._owner = owner

    def start(
        self,
        coroutine: Coroutine[Any, Any, object],
        on_error: Callable[[str], object] | None = None,
    ) -> None:
        """Cancel the previous task, and run `coroutine` as `EngineBridge.spawn_task` does."""
        self.cancel()
        self.task = self._bridge.spawn_task(coroutine, on_error, self._owner)

    def cancel(self) -> None:
        if self.task:
            self.task.cancel()
