"""Calls between the UI thread's event loop and the engine thread's."""

import asyncio
import inspect
import threading
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from typing import Any, overload

from PySide6.QtCore import QObject, Signal

from hookbench.engine.errors import HookbenchError
lazy from hookbench.engine.workbench import Workbench


class EngineBridge(QObject):
    """Owns the engine thread, the workbench, and the tasks that views start."""

    failed = Signal(str)
    """Emitted with the error message of a failed task that has no `on_error` callback."""

    def __init__(self) -> None:
        super().__init__()
        self.ui_loop = asyncio.get_running_loop()
        self._engine_loop = asyncio.new_event_loop()
        self._engine_loop.set_exception_handler(lambda _, context: self._forward_exception(context))
        self._thread = threading.Thread(target=self._run_engine_loop, name="engine", daemon=True)
        self._thread.start()
        self._resources = AsyncExitStack()
        self._tasks: set[asyncio.Task[Any]] = set()
        self._workbench: Workbench

    @property
    def workbench(self) -> Workbench:
        """The workbench, which is not thread-safe and may be used only on the engine thread."""
        if threading.current_thread() is not self._thread:
            raise RuntimeError(
                "The workbench may be used only on the engine thread, "
                f"not on {threading.current_thread().name!r}. Use @engine_method."
            )
        return self._workbench

    async def open_workbench(
        self, workbench_factory: Callable[[], AbstractAsyncContextManager[Workbench]]
    ) -> None:
        async def enter_workbench() -> None:
            self._workbench = await self._resources.enter_async_context(workbench_factory())

        await _run_on_loop(enter_workbench(), self._engine_loop)

    @overload
    async def run_in_engine[T](self, operation: Callable[[Workbench], Awaitable[T]]) -> T: ...
    @overload
    async def run_in_engine[T](self, operation: Callable[[Workbench], T]) -> T: ...
    async def run_in_engine(self, operation: Callable[[Workbench], Any]) -> Any:
        """Run `operation` on the engine thread. Views call a service method instead."""

        async def run_operation() -> Any:
            result = operation(self._workbench)
            return await result if inspect.isawaitable(result) else result

        return await _run_on_loop(run_operation(), self._engine_loop)

    async def run_in_thread[**P, T](
        self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Run a blocking `function` on a worker thread, where it stalls neither event loop."""
        return await self.run_in_engine(lambda _: asyncio.to_thread(function, *args, **kwargs))

    async def run_in_ui[T](self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Run `coroutine` on the UI thread. Call this from the engine thread."""
        return await _run_on_loop(coroutine, self.ui_loop)

    def spawn_task(
        self,
        coroutine: Coroutine[Any, Any, object],
        on_error: Callable[[str], object] | None = None,
        owner: QObject | None = None,
    ) -> asyncio.Task[None]:
        """Run `coroutine` as a task on the UI thread, and cancel it if `owner` is destroyed.

        The message of a `HookbenchError` goes to `on_error`, or else to the `failed` signal.
        """

        async def run_and_report_errors() -> None:
            try:
                await coroutine
            except HookbenchError as error:
                (on_error or self.failed.emit)(str(error))
            except Exception as error:
                self._forward_exception({"message": "A task failed", "exception": error})

        task = self.ui_loop.create_task(run_and_report_errors())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(lambda _: coroutine.close())  # It may be cancelled before it starts.
        if owner:
            connection = owner.destroyed.connect(lambda: task.cancel())
            task.add_done_callback(lambda _: QObject.disconnect(connection))
        return task

    async def aclose(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        try:
            await _run_on_loop(self._resources.aclose(), self._engine_loop)
        finally:
            self._engine_loop.call_soon_threadsafe(self._engine_loop.stop)
            self._thread.join()

    def _forward_exception(self, context: dict[str, Any]) -> None:
        """Pass an unhandled exception from either loop to the UI loop's exception handler."""
        self.ui_loop.call_soon_threadsafe(self.ui_loop.call_exception_handler, context)

    def _run_engine_loop(self) -> None:
        # On exit, the runner cancels the remaining tasks and closes the loop.
        with asyncio.Runner(loop_factory=lambda: self._engine_loop):
            self._engine_loop.run_forever()


async def _run_on_loop[T](coroutine: Coroutine[Any, Any, T], loop: asyncio.AbstractEventLoop) -> T:
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(coroutine, loop))
