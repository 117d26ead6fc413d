"""`hookbench.python`: a custom interceptor, loaded by import path."""

import asyncio
import importlib
import inspect
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, override

from agent_hooks import AgentContext
from pydantic import Field, JsonValue

from hookbench.engine.hooks.policy.binding import TEXT_POINTS, BindingConfig, Point
from hookbench.engine.utils.masking import Masker
from hookbench.engine.utils.trusted_code import run_module


def is_interceptor(value: object) -> bool:
    """Return whether `value` is callable or has a callable `intercept` attribute."""
    return callable(getattr(value, "intercept", value))


@dataclass(frozen=True, slots=True)
class ThreadedInterceptor:
    """Runs a synchronous interceptor in a thread, so it can time out and never blocks the loop."""

    inner: Any

    async def intercept(self, context: AgentContext, /) -> Any:
        intercept = getattr(self.inner, "intercept", self.inner)
        is_async = inspect.iscoroutinefunction(intercept)
        try:
            verdict = (
                intercept(context) if is_async else await asyncio.to_thread(intercept, context)
            )
            return await verdict if inspect.isawaitable(verdict) else verdict
        except SystemExit as error:  # The emitter would propagate it and stop the event loop.
            raise RuntimeError("the interceptor raised SystemExit") from error


class PythonConfig(BindingConfig):
    kind: ClassVar[str] = "hookbench.python"

    path: str = Field(pattern=r"^.+:[A-Za-z_]\w*$")
    """`package.module:name` or `/directory/file.py:name`."""
    args: dict[str, JsonValue] | None = None
    """Keyword arguments. If set, or if `path` names a class, the object is called as a factory."""
    prefix_safe: bool = False

    @override
    def create_interceptor(self, masker: Masker) -> Any:
        module_name, _, name = self.path.rpartition(":")
        try:
            module = (
                run_module(self._get_file_path())
                if self._is_file
                else importlib.import_module(module_name)
            )
            interceptor = getattr(module, name)
            if self.args is not None or inspect.isclass(interceptor):
                interceptor = interceptor(**self.args or {})
        except (Exception, SystemExit) as error:
            raise ValueError(f"cannot load {self.path}: {type(error).__name__}: {error}") from error
        if not is_interceptor(interceptor):
            raise ValueError(f"{self.path} is not callable and has no intercept method")
        return ThreadedInterceptor(interceptor)

    @override
    def get_buffering_points(self) -> frozenset[Point]:
        return frozenset() if self.prefix_safe else TEXT_POINTS

    def get_source_paths(self) -> list[Path]:
        """Return the interceptor's file, or the directories of its top-level package."""
        if self._is_file:
            return [self._get_file_path()]
        package = importlib.import_module(self.path.rpartition(":")[0].partition(".")[0])
        locations = getattr(package, "__path__", None) or [package.__file__]
        return [Path(location) for location in locations if location]

    @property
    def _is_file(self) -> bool:
        return self.path.rpartition(":")[0].endswith(".py")

    def _get_file_path(self) -> Path:
        file = Path(self.path.rpartition(":")[0]).expanduser()
        if not file.is_absolute():
            raise ValueError(f"the file path must be absolute, got {str(file)!r}")
        return file
