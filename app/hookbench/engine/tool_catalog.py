"""The tools of one chat, and which of them are enabled."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from hookbench.engine.tools.base import READ_ONLY_EFFECTS, Tool, Toolset
from hookbench.engine.tools.workspace import FILE_TOOL_NAMES


@dataclass(frozen=True, slots=True)
class Registration:
    """A toolset, with the defaults that apply to its tools."""

    toolset: Toolset
    is_enabled_by_default: bool = True
    is_always_template_callable: bool = False
    """Whether templates may call its tools even when they are disabled for the model."""
    is_builtin: bool = False
    """Whether its tools may use the reserved names."""


type _Entry = tuple[Tool, Registration]


class ToolCatalog:
    """A snapshot of a chat's tools."""

    def __init__(
        self,
        registrations: Sequence[Registration],
        load_deferred: Callable[[], Sequence[Registration]],
        switches: Mapping[str, bool],
        *,
        has_enabled_deferred_tools: bool,
        is_read_only: bool,
        warnings: list[str],
    ) -> None:
        """Read the tools of `registrations`. In a name collision, the earlier tool keeps the name.

        Args:
            load_deferred: Returns the toolsets that are slow to load, such as prompt libraries.
                It is called on first need, and its tools come last.
            switches: Maps a tool name to whether it is enabled, overriding the default.
            has_enabled_deferred_tools: Whether any deferred tool is enabled by default.
            is_read_only: Disables every tool whose effect is not `pure` or `read`.
            warnings: Messages about toolsets that are unavailable.
        """
        self.warnings = warnings
        self._entries = list(_assign_unique_names(registrations, used_names=()))
        self._load_deferred = load_deferred
        self._switches = switches
        self._has_enabled_deferred_tools = has_enabled_deferred_tools
        self._is_read_only = is_read_only

    @cached_property
    def tools(self) -> list[Tool]:
        return [tool for tool, _ in self._all_entries]

    @cached_property
    def enabled_tools(self) -> list[Tool]:
        """The tools that the model may call."""
        enabled_names = {name for name, is_enabled in self._switches.items() if is_enabled}
        unknown_names = enabled_names - {tool.name for tool, _ in self._entries}
        needs_deferred = self._has_enabled_deferred_tools or unknown_names
        entries = self._all_entries if needs_deferred else self._entries
        return [tool for tool, registration in entries if self._is_enabled(tool, registration)]

    @cached_property
    def template_tools(self) -> list[Tool]:
        """The tools that a prompt's template may call."""
        return [
            tool
            for tool, registration in self._all_entries
            if registration.is_always_template_callable or self._is_enabled(tool, registration)
        ]

    @cached_property
    def _all_entries(self) -> list[_Entry]:
        used_names = [tool.name for tool, _ in self._entries]
        return [*self._entries, *_assign_unique_names(self._load_deferred(), used_names)]

    def _is_enabled(self, tool: Tool, registration: Registration) -> bool:
        if self._is_read_only and tool.effect not in READ_ONLY_EFFECTS:
            return False
        return self._switches.get(tool.name, registration.is_enabled_by_default)


def _assign_unique_names(
    registrations: Iterable[Registration], used_names: Iterable[str]
) -> Iterator[_Entry]:
    """Rename each tool whose name is in use, so that rules for another tool never match it."""
    names = set(used_names)
    for registration in registrations:
        # The file tools' names are reserved even in a chat without a workspace.
        reserved_names = () if registration.is_builtin else FILE_TOOL_NAMES
        for tool in registration.toolset.get_tools():
            while tool.name in names or tool.name in reserved_names:
                plugin, dot, function = tool.name.partition(".")
                tool = replace(tool, name=f"{plugin}_{tool.source_kind}{dot}{function}")
            names.add(tool.name)
            yield tool, registration
