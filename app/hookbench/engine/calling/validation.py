"""Checks a call against tool definitions, without running it."""

from collections.abc import Sequence

from hookbench.engine.errors import ToolError
from hookbench.engine.messages import ToolCall
from hookbench.engine.models.base import ToolDefinition
from hookbench.engine.tools.base import validate_arguments


def get_validation_error(call: ToolCall, tools: Sequence[ToolDefinition]) -> str:
    """Return why `call` is invalid for `tools`, or "" if it is valid."""
    if not (tool := next((tool for tool in tools if tool["name"] == call.name), None)):
        return f"There is no tool named {call.name}."
    try:
        validate_arguments(tool, call.args)
    except ToolError as error:
        return call.parse_error or str(error)
    return call.parse_error
