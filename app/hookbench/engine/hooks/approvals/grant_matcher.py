"""Finds the grant that covers an approval request, and creates new ones."""

from dataclasses import dataclass

from agent_hooks import AgentContext

from hookbench.engine.hooks.approvals import Remember
from hookbench.engine.hooks.approvals.dry_run import PolicyFindings
from hookbench.engine.hooks.approvals.formatting import format_label
from hookbench.engine.hooks.approvals.grant_scope import pin_other_arguments
from hookbench.engine.hooks.approvals.grants import Grant, GrantStore
from hookbench.engine.hooks.context import get_host_metadata
from hookbench.engine.hooks.policy.labels import UNTRUSTED_PREFIX
from hookbench.engine.tools.base import READ_ONLY_EFFECTS, Tool

_MCP_LABEL_PREFIX = f"{UNTRUSTED_PREFIX}mcp:"


@dataclass(frozen=True, slots=True)
class GrantMatcher:
    store: GrantStore
    conversation_id: str

    def find_grant(self, findings: PolicyFindings, tool: Tool | None) -> tuple[Grant | None, str]:
        """Return a matching grant, or `None` and a warning if one expired or is suspended."""
        if tool is None or findings.hard_deny:
            return None, ""
        warning = ""
        untrusted_labels = (
            [] if tool.effect in READ_ONLY_EFFECTS else _get_untrusted_labels(findings.context)
        )
        for grant in self.store.list_grants(self.conversation_id):
            if grant.tool == tool.name and grant.fingerprint != tool.fingerprint:
                warning = warning or "The remembered approval expired because the tool changed."
            elif grant.matches_call(findings.context, tool, findings.reason_codes):
                known_labels = grant.labels if grant.conversation == self.conversation_id else []
                new_labels = [
                    label
                    for label in untrusted_labels
                    if label not in known_labels
                    and not (grant.trust_mcp_results and label.startswith(_MCP_LABEL_PREFIX))
                ]
                if not new_labels:
                    return grant, ""
                sources = " and ".join(map(format_label, new_labels))
                warning = (
                    "The remembered approval is suspended: this chat now contains content from "
                    f"{sources}, which may have influenced the model."
                )
        return None, warning

    def create_grant(self, findings: PolicyFindings, tool: Tool, remember: Remember) -> str:
        grant = Grant(
            point=findings.point,
            tool=tool.name,
            fingerprint=tool.fingerprint,
            reasons=findings.reason_codes,
            conditions=pin_other_arguments(remember.conditions, findings.context, tool),
            conversation=self.conversation_id,
            always=remember.always,
            labels=_get_untrusted_labels(findings.context),
            trust_mcp_results=remember.trust_mcp_results,
        )
        for stored in self.store.list_grants(self.conversation_id):
            if stored.is_duplicate_of(grant):
                grant = _merge_grants(stored, grant)
        self.store.add_grant(grant)
        return grant.id


def describe_trust_option(context: AgentContext, tool: Tool) -> str:
    """Return the label of `Remember.trust_mcp_results`, or "" if no MCP result is in prospect."""
    has_results = any(
        label.startswith(_MCP_LABEL_PREFIX) for label in _get_untrusted_labels(context)
    )
    if tool.effect in READ_ONLY_EFFECTS or not (has_results or tool.source_kind == "mcp"):
        return ""
    return "Keep allowing it after MCP results, which can influence the model"


def _merge_grants(stored: Grant, new: Grant) -> Grant:
    """Keep the id of `stored`, which traces refer to."""
    labels = stored.labels if stored.conversation == new.conversation else []
    return new.model_copy(
        update={
            "id": stored.id,
            "reasons": sorted({*stored.reasons, *new.reasons}),
            "labels": sorted({*labels, *new.labels}),
            "trust_mcp_results": stored.trust_mcp_results or new.trust_mcp_results,
        }
    )


def _get_untrusted_labels(context: AgentContext) -> list[str]:
    return [
        label
        for label in get_host_metadata(context)["source_labels"]
        if label.startswith(UNTRUSTED_PREFIX)
    ]
