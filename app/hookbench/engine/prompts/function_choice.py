"""The setting `function_choice_behavior`: the tools that a prompt's model may call."""

from dataclasses import dataclass, field
from typing import Self

from hookbench.engine.errors import PromptError, ToolError
from hookbench.engine.prompts.binding import resolve_function
from hookbench.engine.tools.base import Tool, ToolContext
from hookbench.engine.utils.json_values import Json, iter_strings

FUNCTION_CHOICE_KEY = "function_choice_behavior"
CHOICE_TYPES = ("auto", "required", "none")
FILTER_KEYS = ("included_plugins", "excluded_plugins", "included_functions", "excluded_functions")


@dataclass(frozen=True, slots=True)
class FunctionChoice:
    kind: str = "none"
    functions: list[str] | None = None
    """None selects all tools that are enabled for the model."""
    filters: dict[str, list[str]] = field(default_factory=dict)
    """The filters of Semantic Kernel for Python, which names a function `Plugin-Function`."""

    @classmethod
    def from_setting(cls, raw_value: Json) -> Self:
        """Parse `raw_value`, or raise a `ValueError` whose message follows the setting's key."""
        fields = raw_value if isinstance(raw_value, dict) else {"type": raw_value or "none"}
        fields = {key.lower(): value for key, value in fields.items()}
        if (kind := str(fields.get("type", "auto")).lower()) not in CHOICE_TYPES:
            raise ValueError(f"must have one of the types {', '.join(CHOICE_TYPES)}")
        functions = fields.get("functions")
        filters = fields.get("filters") or {}
        if not (isinstance(filters, dict) and filters.keys() <= set(FILTER_KEYS)):
            raise ValueError(f"may have only the filters {', '.join(FILTER_KEYS)}")
        name_lists = (functions or [], *filters.values())
        if any(names != list(iter_strings(names)) for names in name_lists):
            raise ValueError("must specify functions and plugins as lists of strings")
        return cls(kind, None if functions is None else list(functions or ()), filters)

    def select_tools(self, context: ToolContext, caller: str) -> list[Tool]:
        """Return the tools for the prompt function named `caller`.

        `caller` itself is included only if `functions` lists it.
        """
        if self.kind == "none":
            return []
        if self.functions is None:
            candidates = [tool for tool in context.enabled_tools if tool.name != caller]
        else:
            try:
                candidates = [resolve_function(context.find_tool, name) for name in self.functions]
            except ToolError as error:
                raise PromptError(f"{FUNCTION_CHOICE_KEY} of {caller}: {error}") from error
        tools = {tool.name: tool for tool in candidates if self._matches_filters(tool)}
        if self.kind == "required" and not tools:
            raise PromptError(f"{caller} requires a call, but no function is available.")
        return list(tools.values())

    def _matches_filters(self, tool: Tool) -> bool:
        for key, names in self.filters.items():
            tool_name = tool.plugin if key.endswith("plugins") else tool.name
            is_listed = _normalize_name(tool_name) in map(_normalize_name, names)
            if names and is_listed != key.startswith("included"):
                return False
        return True


def _normalize_name(name: str) -> str:
    return name.lower().replace(".", "-")
