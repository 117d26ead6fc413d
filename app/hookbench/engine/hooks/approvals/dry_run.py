"""Unrecorded policy evaluation, to collect every deny. The SDK gives a resolver only one."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property

from agent_hooks import (
    AgentContext,
    ApprovalRequest,
    CompositionProfile,
    InterceptionEmitter,
    Verdict,
)

from hookbench.engine.hooks.approvals import DenyReason
from hookbench.engine.hooks.context import NAMESPACE, build_tool_metadata, get_host_metadata
from hookbench.engine.hooks.emission import Emission
from hookbench.engine.hooks.policy import Policy
from hookbench.engine.messages import ToolCall
from hookbench.engine.tools.base import Tool
from hookbench.engine.utils.json_values import Json

_TARGET_FIELDS = frozendict(
    input="input", pre_model_call="messages", post_model_call="response", output="output"
)


@dataclass(frozen=True, slots=True)
class PolicyFindings:
    """The result of evaluating one step against every interceptor."""

    context: AgentContext
    """The context, with the target that would be used after all transforms."""
    deny_reasons: list[DenyReason]
    hard_deny: DenyReason | None = None
    """A deny that is not liftable. It is also in `deny_reasons`."""

    @property
    def point(self) -> str:
        return str(self.context["interception_point"])

    @property
    def target(self) -> Json:
        return self.context["target"]

    @property
    def reason_codes(self) -> list[str]:
        return [deny_reason.reason for deny_reason in self.deny_reasons]


class PolicyDryRun:
    """Runs every interceptor of a policy without recording a step."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self.can_override_hard_deny = policy.can_override_hard_deny

    async def evaluate_request(
        self, request: ApprovalRequest, denies: Sequence[Verdict]
    ) -> PolicyFindings:
        """Evaluate `request`. `denies` are the deny verdicts of its emission so far."""
        original_context = deepcopy(request.context)
        context = _apply_rewrites(original_context, denies)
        known_reasons = _build_deny_reasons(denies or [request.verdict])
        profile = self._policy.profile
        if profile is CompositionProfile.SEQUENTIAL_RUN_ALL and context is original_context:
            # Every interceptor has already evaluated this exact context.
            return PolicyFindings(context, known_reasons)
        findings, _ = await self._run_interceptors(context)
        # Under first_deny, the emitter itself decides whether later transforms apply.
        if profile is not CompositionProfile.SEQUENTIAL_FIRST_DENY:
            context = findings.context
        deny_reasons = list(dict.fromkeys(known_reasons + findings.deny_reasons))
        return PolicyFindings(context, deny_reasons, findings.hard_deny)

    async def evaluate_edit(self, context: AgentContext, edited: Json) -> PolicyFindings:
        """Evaluate `context` with `edited` as its target."""
        findings, denies = await self._run_interceptors(_replace_target(context, edited))
        if (rewritten := _apply_rewrites(findings.context, denies)) is not findings.context:
            findings, _ = await self._run_interceptors(rewritten)
        return findings

    async def evaluate_call(
        self, context: AgentContext, tool: Tool, call: ToolCall
    ) -> PolicyFindings:
        """Evaluate another call in the place of the one in the `pre_tool_call` `context`."""
        metadata = get_host_metadata(context) | build_tool_metadata(tool)
        tool_call = {"id": call.id, "name": tool.name}
        other_context = context | {"tool_call": tool_call, "extensions": {NAMESPACE: metadata}}
        return await self.evaluate_edit(other_context, call.args)

    async def _run_interceptors(
        self, context: AgentContext
    ) -> tuple[PolicyFindings, list[Verdict]]:
        context_copy = deepcopy(context)
        emission = Emission()
        verdict = (await emission.emit(self._emitter, context_copy)).verdict
        if verdict.decision.permits or verdict.is_liftable:
            findings = PolicyFindings(context_copy, _build_deny_reasons(emission.denies))
            return findings, emission.denies
        [hard_deny] = _build_deny_reasons([verdict])
        return PolicyFindings(context_copy, [hard_deny], hard_deny), []

    @cached_property
    def _emitter(self) -> InterceptionEmitter:
        return self._policy.create_dry_run_emitter()


def _build_deny_reasons(denies: Sequence[Verdict]) -> list[DenyReason]:
    return [
        DenyReason(deny.reason or "interceptor", deny.message or "", not deny.is_liftable)
        for deny in denies
    ]


def _apply_rewrites(context: AgentContext, denies: Sequence[Verdict]) -> AgentContext:
    """Apply the rewrites in the `approval` payloads of `denies`.

    A verdict cannot both escalate and transform, so a rule that does both stores its target there.
    """
    for deny in denies:
        if deny.approval and "target" in deny.approval:
            context = _replace_target(context, deny.approval["target"])
    return context


def _replace_target(context: AgentContext, target: Json) -> AgentContext:
    updated = context | {"target": target}
    match context["interception_point"]:
        case "pre_tool_call":
            updated["tool_call"] = context["tool_call"] | {"args": target}
        case "post_tool_call":
            updated["tool_result"] = context["tool_result"] | {"value": target}
        case point if point in _TARGET_FIELDS:
            updated[_TARGET_FIELDS[point]] = target
    return updated
