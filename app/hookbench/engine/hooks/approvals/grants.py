"""Grants: remembered approvals, what they cover, and their stores."""

import json
from collections.abc import Iterable
from typing import Protocol

from agent_hooks import AgentContext
from pydantic import Field

from hookbench.engine.hooks.approvals.formatting import format_conditions
from hookbench.engine.hooks.approvals.grant_scope import covers_call
from hookbench.engine.hooks.policy.conditions import Conditions
from hookbench.engine.messages import generate_id
from hookbench.engine.tools.base import Tool
from hookbench.engine.utils.json_values import JsonObject
from hookbench.engine.utils.validation import StrictModel


class Grant(StrictModel):
    """A remembered approval. The field names are stored keys."""

    id: str = Field(default_factory=generate_id)
    point: str
    tool: str
    fingerprint: str
    """The fingerprint of the tool's definition. The grant expires when it changes."""
    reasons: list[str]
    """The deny reasons that the user approved. The grant lifts no others."""
    conditions: Conditions
    conversation: str
    """The id of the conversation in which the grant was created."""
    always: bool
    labels: list[str]
    """The conversation's untrusted labels when the grant was created."""
    trust_mcp_results: bool = False
    """Whether the grant stays in force when the chat contains results from MCP servers."""

    @property
    def scope_key(self) -> str:
        """Equal for grants that allow the same calls, in whichever conversations."""
        return json.dumps([self.point, self.tool, self.to_json()["conditions"]], sort_keys=True)

    @property
    def conversation_scope(self) -> str | None:
        return None if self.always else self.conversation

    def is_duplicate_of(self, other: Grant) -> bool:
        return (self.fingerprint, self.conversation_scope, self.scope_key) == (
            other.fingerprint,
            other.conversation_scope,
            other.scope_key,
        )

    def matches_call(self, context: AgentContext, tool: Tool, reasons: Iterable[str]) -> bool:
        return (
            self.point == context["interception_point"]
            and self.fingerprint == tool.fingerprint
            and set(reasons) <= set(self.reasons)
            and covers_call(self.conditions, context, tool)
        )

    def format_description(self) -> str:
        subject = self.tool if self.point == "pre_tool_call" else f"results of {self.tool}"
        suffix = ", even after MCP results" if self.trust_mcp_results else ""
        return f"{subject} {format_conditions(self.conditions)}{suffix}"

    def to_json(self) -> JsonObject:
        conditions = {
            name: {condition.operator: condition.operand}
            for name, condition in self.conditions.items()
        }
        # Without the newer key, an earlier release can still open the grant.
        excluded = None if self.trust_mcp_results else {"trust_mcp_results"}
        return self.model_dump(exclude=excluded) | {"conditions": conditions}


class GrantStore(Protocol):
    def list_grants(self, conversation_id: str | None = None) -> list[Grant]:
        """Return the grants that apply to `conversation_id`, or all grants if it is `None`."""

    def add_grant(self, grant: Grant) -> None:
        """Store `grant` in place of its duplicates."""


class MemoryGrantStore:
    """A `GrantStore` that is not persisted."""

    def __init__(self) -> None:
        self._grants: list[Grant] = []

    def list_grants(self, conversation_id: str | None = None) -> list[Grant]:
        return [
            grant
            for grant in self._grants
            if grant.always or conversation_id in (None, grant.conversation)
        ]

    def add_grant(self, grant: Grant) -> None:
        self._grants = [*(each for each in self._grants if not each.is_duplicate_of(grant)), grant]
