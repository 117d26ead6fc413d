"""The `@tool` decorator, and the loading of Python tool files that the user trusts."""

import hashlib
import inspect
import re
import traceback
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, overload, override

from hookbench.engine.errors import FileError, ToolError, UsageError
from hookbench.engine.tools.base import Effect, Tool, ToolContext, ToolResult, Toolset
from hookbench.engine.tools.docstrings import move_parameter_descriptions
from hookbench.engine.tools.functions import check_tool_options, wrap_function
from hookbench.engine.utils.json_values import Json, JsonObject
from hookbench.engine.utils.trusted_code import run_module

_OPTIONS_ATTRIBUTE = "__hookbench_tool__"


@dataclass(frozen=True, slots=True)
class ToolOptions:
    """The arguments of `@tool`."""

    name: str | None = None
    effect: Effect = "external"


@overload
def tool[F: Callable[..., Any]](
    function: F, *, name: str | None = None, effect: Effect = "external"
) -> F: ...
@overload
def tool[F: Callable[..., Any]](
    *, name: str | None = None, effect: Effect = "external"
) -> Callable[[F], F]: ...
def tool(function: Any = None, *, name: str | None = None, effect: Effect = "external") -> Any:
    """Mark a function as a tool, with `@tool` or `@tool(name=..., effect=...)`.

    The function itself is returned, so it stays callable.

    Args:
        name: The name that the model calls. The default is the function's name.
        effect: What the function can do. The default policy asks before an `external` call.
    """
    check_tool_options(name, effect)

    def mark_function(target: Any) -> Any:
        if not callable(target):
            raise UsageError(
                f"function must be callable, got {target!r}. To set a name, use @tool(name=...)."
            )
        try:
            setattr(target, _OPTIONS_ATTRIBUTE, ToolOptions(name, effect))
        except AttributeError as error:
            raise UsageError(
                f"function must be defined with def, got {target!r}. "
                "For a bound method, use function_tool(method, name, effect)."
            ) from error
        return target

    return mark_function if function is None else mark_function(function)


def get_tool_options(function: object) -> ToolOptions | None:
    """Return the options that `@tool` attached to `function`, if any."""
    options = getattr(function, _OPTIONS_ATTRIBUTE, None)
    return options if isinstance(options, ToolOptions) else None


class PythonFileToolset(Toolset):
    """The `@tool` functions of one trusted file. The file is executed once, even if that fails."""

    def __init__(self, path: Path, trusted_digest: str) -> None:
        self._path = path
        self._trusted_digest = trusted_digest
        self._load_result: list[Tool] | FileError | None = None

    @override
    def get_tools(self) -> list[Tool]:
        """Return the tools, or raise `FileError`. It blocks, so call it in a thread."""
        _read_trusted_source(self._path, self._trusted_digest)
        if self._load_result is None:
            try:
                self._load_result = load_tools(self._path, self._trusted_digest)
            except FileError as error:
                self._load_result = error
        if isinstance(self._load_result, FileError):
            raise self._load_result.with_traceback(None)
        return self._load_result


def compute_file_digest(path: Path) -> str:
    return hashlib.sha256(_read_source(path)).hexdigest()


def load_tools(path: Path, trusted_digest: str) -> list[Tool]:
    """Execute the file at `path` if its SHA-256 is `trusted_digest`, and return its tools."""
    source = _read_trusted_source(path, trusted_digest)
    try:
        members = vars(run_module(path, source))
    except (Exception, SystemExit) as error:
        raise _to_file_error(path, error) from error
    tools = [
        _create_file_tool(member, options.name or name, options.effect, path, trusted_digest)
        for name, member in members.items()
        if (options := get_tool_options(member))
    ]
    if not tools:
        raise FileError(path, "has no function marked with @tool")
    return tools


def _create_file_tool(
    function: Callable[..., Any], name: str, effect: Effect, path: Path, digest: str
) -> Tool:
    if "." not in name:
        plugin = re.sub(r"\W", "_", path.stem)
        name = f"{plugin}.{name}"
    try:
        unparsed_tool = wrap_function(function, name, effect, source="python")
    except UsageError as error:
        code = getattr(inspect.unwrap(function), "__code__", None)
        raise FileError(path, str(error), code and code.co_firstlineno) from error

    async def run_tool(args: JsonObject, context: ToolContext) -> ToolResult | Json:
        try:
            return await unparsed_tool.run(args, context)
        except ToolError:
            raise
        except (Exception, SystemExit) as error:
            located = _to_file_error(path, error)
            # The model receives the file's name, but not its directory.
            message = str(FileError(Path(path.name), located.reason, located.line))
            raise ToolError(message) from error

    return replace(
        move_parameter_descriptions(unparsed_tool),
        run=run_tool,
        revision=digest,
        # Stored grants must not depend on how the docstring is parsed.
        unparsed_definition=unparsed_tool.definition,
    )


def _to_file_error(path: Path, error: BaseException) -> FileError:
    """Convert `error` to a `FileError` at the innermost traceback line that is in `path`."""
    if isinstance(error, SyntaxError) and error.filename == str(path):
        return FileError(path, f"{type(error).__name__}: {error.msg}", error.lineno)
    frames = traceback.extract_tb(error.__traceback__)
    line = next((frame.lineno for frame in reversed(frames) if frame.filename == str(path)), None)
    return FileError(path, f"{type(error).__name__}: {error}", line)


def _read_trusted_source(path: Path, trusted_digest: str) -> bytes:
    source = _read_source(path)
    if hashlib.sha256(source).hexdigest() != trusted_digest:
        raise FileError(path, "has changed since you trusted it, so it was not loaded")
    return source


def _read_source(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise FileError(path, error.strerror or str(error)) from error
