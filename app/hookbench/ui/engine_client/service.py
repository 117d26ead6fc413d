"""The base of the services: typed async methods that views call to use the engine."""

from collections.abc import Callable, Coroutine
from functools import wraps
from typing import Any, Concatenate, overload

from hookbench.ui.engine_client.bridge import EngineBridge
lazy from hookbench.engine.workbench import Workbench


class EngineService:
    """A group of related engine operations. `AppContext` has one instance of each subclass.

    Example:
        class GrantService(EngineService):
            @engine_method
            def revoke_grant(self, grant_id: str) -> None:
                self._workbench.journal.revoke_grant(grant_id)
    """

    def __init__(self, bridge: EngineBridge) -> None:
        self._bridge = bridge

    @property
    def _workbench(self) -> Workbench:
        """The workbench. Reading it outside the engine thread raises `RuntimeError`."""
        return self._bridge.workbench


@overload
def engine_method[S: EngineService, **P, T](
    method: Callable[Concatenate[S, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[S, P], Coroutine[Any, Any, T]]: ...
@overload
def engine_method[S: EngineService, **P, T](
    method: Callable[Concatenate[S, P], T],
) -> Callable[Concatenate[S, P], Coroutine[Any, Any, T]]: ...
def engine_method(method: Callable[..., Any]) -> Callable[..., Coroutine[Any, Any, Any]]:
    """Turn a sync or async service method into a coroutine that runs it on the engine thread.

    The result or exception returns to the caller's loop, and cancelling the caller cancels it.
    """

    @wraps(method)
    async def run_on_engine_thread(service: EngineService, /, *args: Any, **kwargs: Any) -> Any:
        return await service._bridge.run_in_engine(lambda _: method(service, *args, **kwargs))

    return run_on_engine_thread
