"""The tool interfaces: `Tool`, `Toolset`, `ToolResult` and `ToolContext`."""

import hashlib
import json
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal, Protocol, runtime_checkable

lazy import jsonschema
lazy import referencing

from hookbench.engine.errors import ToolError
from hookbench.engine.messages import Message
from hookbench.engine.models.base import ToolDefinition
from hookbench.engine.tools.environment import CallEnvironment, ToolPreview
from hookbench.engine.utils.json_values import Json, JsonObject, to_json_safe

type Effect = Literal["pure", "read", "write", "network", "command", "external"]
"""What a tool can do. `external` means unknown: the default for Python and MCP tools."""

READ_ONLY_EFFECTS: frozenset[Effect] = frozenset({"pure", "read"})
_MAX_ERROR_CHARACTERS = 300


@dataclass(frozen=True, slots=True)
class ToolResult:
    """The outcome of one tool call."""

    value: Json
    """What the model receives."""
    is_error: bool = False
    labels: tuple[str, ...] = ()
    """Result labels, such as `untrusted:web`, which rules can match later in the conversation."""
    metadata: JsonObject = field(default_factory=dict)
    """Data for the trace, such as an exit code. It must not contain the tool's content."""


class ToolContext(Protocol):
    """Lets a running tool, such as a prompt function, make nested calls through the hooks."""

    def find_tool(self, name: str) -> Tool: ...

    async def call_tool(self, tool: Tool, args: JsonObject) -> Json: ...

    async def call_model(
        self, messages: Sequence[Message], settings: JsonObject, tools: Sequence[Tool] = ()
    ) -> str: ...

    @property
    def enabled_tools(self) -> Sequence[Tool]:
        """The tools that the model may call."""

    @property
    def model_name(self) -> str: ...

    @property
    def environment(self) -> CallEnvironment: ...


@dataclass(frozen=True)
class Tool:
    """A function that a model or a template can call."""

    name: str
    description: str
    schema: JsonObject
    """The JSON Schema of the arguments. Rules use its `path` and `command` formats."""
    effect: Effect
    run: Callable[[JsonObject, ToolContext], Awaitable[ToolResult | Json]]
    """A bare value means `ToolResult(value)`. `ToolError` means an error result."""
    source: str = "builtin"
    """`builtin`, `prompt`, `python` or `mcp:SERVER`."""
    preview: Callable[[JsonObject, CallEnvironment], Awaitable[ToolPreview]] | None = None
    """Describes a call without making it, or raises the `ToolError` that the call would raise."""
    revision: str = ""
    """Identifies the implementation, so that grants expire when it changes."""
    root: Path | None = None
    """The resolved directory of relative path arguments. It is not part of the fingerprint."""
    unparsed_definition: ToolDefinition | None = None
    """If set, the fingerprint covers its description and schema, from which the tool's derive."""

    @property
    def plugin(self) -> str:
        return self.name.partition(".")[0]

    @property
    def source_kind(self) -> str:
        """`source` without the server name."""
        return self.source.partition(":")[0]

    @property
    def parameters(self) -> dict[str, JsonObject]:
        properties = self.schema.get("properties", {})
        return {name: spec if isinstance(spec, dict) else {} for name, spec in properties.items()}

    @cached_property
    def definition(self) -> ToolDefinition:
        """What the model receives about this tool."""
        return ToolDefinition(
            name=to_json_safe(self.name),
            description=to_json_safe(self.description),
            schema=to_json_safe(self.schema),
        )

    @cached_property
    def definition_length(self) -> int:
        return len(json.dumps(self.definition))

    @cached_property
    def fingerprint(self) -> str:
        """The hash that grants are bound to. It is stored, so its inputs must stay stable."""
        definition = (self.unparsed_definition or self.definition) | {
            "name": self.definition["name"]
        }
        serialized = json.dumps([definition, self.effect, self.source, self.revision])
        return hashlib.sha256(serialized.encode()).hexdigest()[:32]

    def validate_arguments(self, args: Json) -> None:
        """Raise `ToolError` unless `args` matches `schema`."""
        _validate_against_schema(self.name, self.schema, args)


@runtime_checkable
class Toolset(Protocol):
    """A source of tools, such as a workspace, a Python file or an MCP server."""

    def get_tools(self) -> Sequence[Tool]:
        """Return the current tools, or raise `HookbenchError` if the source is unavailable."""


def to_tool_result(output: ToolResult | Json) -> ToolResult:
    """Normalize the return value of `Tool.run`."""
    return output if isinstance(output, ToolResult) else ToolResult(output)


def validate_arguments(definition: ToolDefinition, args: Json) -> None:
    """Raise `ToolError` unless `args` matches the schema in `definition`."""
    _validate_against_schema(definition["name"], definition["schema"], args)


def _validate_against_schema(tool_name: str, schema: JsonObject, args: Json) -> None:
    if not isinstance(args, dict):
        raise ToolError(
            f"The arguments of {tool_name} must be an object, got {type(args).__name__}."
        )
    try:
        validator_class = jsonschema.validators.validator_for(
            schema, jsonschema.Draft202012Validator
        )
        # Without a registry, jsonschema would fetch a `$ref` to a URL.
        errors = list(validator_class(schema, registry=referencing.Registry()).iter_errors(args))
    except Exception as error:  # An MCP server's schema can be malformed in any way.
        raise ToolError(f"The schema of {tool_name} cannot be used: {error}") from error
    if errors:
        messages = (
            f"{error.json_path[2:]}: {error.message[:_MAX_ERROR_CHARACTERS]}".removeprefix(": ")
            for error in errors
        )
        raise ToolError(f"Wrong arguments for {tool_name}: {'; '.join(messages)}.")


def find_tool(tools: Sequence[Tool], name: str) -> Tool:
    """Look up `name` as Semantic Kernel does: case-insensitively, and with an optional plugin."""
    lowercase_name = name.lower()
    matches = (
        [tool for tool in tools if tool.name == name]
        or [tool for tool in tools if tool.name.lower() == lowercase_name]
        or [tool for tool in tools if tool.name.lower().partition(".")[2] == lowercase_name]
    )
    if len(matches) > 1:
        raise ToolError(f"{name} could mean {' or '.join(tool.name for tool in matches)}.")
    if not matches:
        raise ToolError(f"There is no function named {name}.")
    return matches[0]
