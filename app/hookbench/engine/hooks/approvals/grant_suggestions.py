"""The conditions that an approval request offers for a grant."""

import glob
import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from agent_hooks import AgentContext

from hookbench.engine.hooks.approvals.grant_scope import (
    build_exact_conditions,
    covers_call,
    pin_other_arguments,
)
from hookbench.engine.hooks.context import get_host_metadata
from hookbench.engine.hooks.policy.conditions import Condition, Conditions, parse_host
from hookbench.engine.tools.base import Tool

_SUBCOMMAND = re.compile(
    r"(?:git (?:add|blame|branch|commit|diff|grep|log|ls-files|show|status|switch|tag)"
    r"|cargo (?:bench|build|check|clippy|doc|fmt|test)|go (?:build|doc|fmt|list|test|vet)"
    r"|(?:npm|pnpm|yarn) test|ruff (?:check|format))(?: --?[\w=-]+)*(?= |$)"
)
"""Known subcommands whose operands name no program to run, with their leading options."""


def suggest_conditions(context: AgentContext, tool: Tool) -> list[Conditions]:
    """Return grant conditions that cover the call: the exact call first, any arguments last."""
    metadata = get_host_metadata(context)["tool"]
    args = context["tool_call"]["args"]
    # Empty conditions would mean any arguments.
    exact_args = args or {name: metadata["defaults"].get(name) for name in tool.parameters}
    exact = build_exact_conditions(exact_args, context)
    candidates = [
        pin_other_arguments({name: condition}, context, tool)
        for name, exact_condition in exact.items()
        for condition in _iter_wider_conditions(exact_condition, metadata["formats"].get(name, ""))
    ]
    suggestions: list[Conditions] = []
    for conditions in (exact, *candidates, {}):
        if conditions not in suggestions and covers_call(conditions, context, tool):
            suggestions.append(conditions)
    return suggestions


def _iter_wider_conditions(exact: Condition, value_format: str) -> Iterator[Condition]:
    if not isinstance(value := exact.equals, str):
        return
    if value_format == "path":
        yield exact
        if (parent := PurePosixPath(value).parent).name:
            yield Condition(under=str(parent))
    elif value_format == "command":
        # Only a known subcommand's operands are dropped: in `rm build x`, `build` is an operand.
        subcommand = _SUBCOMMAND.match(value)
        prefix = subcommand[0] if subcommand and " -" not in value[subcommand.end() :] else value
        yield Condition(glob=f"{glob.escape(prefix)} *")
    elif value.startswith(("http://", "https://")) and (host := parse_host(value)):
        yield Condition(host=host)
