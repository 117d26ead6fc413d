"""A fixed list of tools as a `Toolset`, and the conversion of the library's `tools` argument."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, override

from hookbench.engine.errors import UsageError
from hookbench.engine.tools.base import Tool, Toolset
lazy from hookbench.engine.tools.functions import function_tool
lazy from hookbench.engine.tools.python import ToolOptions, get_tool_options

type ToolsArgument = Tool | Toolset | Callable[..., Any] | Iterable[ToolsArgument]
"""A function, a `Tool`, a `Toolset`, or any nesting of those in lists."""


@dataclass(frozen=True, slots=True)
class StaticToolset(Toolset):
    tools: Sequence[Tool]

    @override
    def get_tools(self) -> Sequence[Tool]:
        return self.tools


def collect_tools(tools: ToolsArgument, parameter_name: str = "tools") -> list[Tool]:
    """Flatten `tools` to a list of `Tool` objects, in order.

    Raises:
        UsageError: An item is not a tool, or two tools have the same name. The message refers to
            the argument as `parameter_name`.
    """
    collected = list(_iter_tools(tools, parameter_name))
    for name, count in Counter(tool.name for tool in collected).items():
        if count > 1:
            raise UsageError(
                f"{parameter_name} has {count} tools named {name!r}. Names must be unique: "
                "set one with @tool(name=...) or function_tool(function, name)."
            )
    return collected


def _iter_tools(item: object, location: str) -> Iterator[Tool]:
    if isinstance(item, Tool):
        yield item
    elif isinstance(item, type):
        raise UsageError(f"{location} must be a function or an instance, got the class {item!r}.")
    elif isinstance(item, Toolset):
        yield from _iter_tools(list(item.get_tools()), f"{location}.get_tools()")
    elif callable(item):
        options = get_tool_options(item) or ToolOptions()
        try:
            tool = function_tool(item, options.name, options.effect)
        except UsageError as error:
            raise UsageError(f"{location}: {error}") from error
        yield tool
    elif isinstance(item, Iterable) and not isinstance(item, str | bytes | Mapping):
        for index, child in enumerate(item):
            yield from _iter_tools(child, f"{location}[{index}]")
    else:
        raise UsageError(
            f"{location} must be a function, a Tool, a Toolset or a list of those, got {item!r}."
        )
