"""The approval resolver. It consults earlier denials, then grants, then the approver."""

import asyncio
import json
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from functools import partial

from agent_hooks import (
    ALLOW,
    ApprovalOutcome,
    ApprovalRequest,
    ApprovalResolution,
    Decision,
    Transform,
    Verdict,
)

from hookbench.engine.errors import ToolError
from hookbench.engine.events import ApprovalPending, Sink
from hookbench.engine.hooks.approvals import Approval, Approved, Approver
from hookbench.engine.hooks.approvals.dry_run import PolicyDryRun, PolicyFindings
from hookbench.engine.hooks.approvals.grant_matcher import GrantMatcher, describe_trust_option
from hookbench.engine.hooks.approvals.grant_suggestions import suggest_conditions
from hookbench.engine.hooks.approvals.review import ApprovalReview, preview_step
from hookbench.engine.hooks.breakpoints import BREAKPOINT_REASON
from hookbench.engine.hooks.desk import Authority
from hookbench.engine.hooks.emission import Emission
from hookbench.engine.hooks.policy import Policy
from hookbench.engine.hooks.policy.budgets import UsageMeter
from hookbench.engine.tools.base import Tool
from hookbench.engine.tools.environment import Authorization, CallEnvironment, ToolPreview
from hookbench.engine.utils.json_values import Json

type _QueuedCall = tuple[Tool, PolicyFindings]


class PolicyApprovalResolver:
    """Resolves the approvals of one turn, one at a time."""

    def __init__(self, policy: Policy, authority: Authority, meter: UsageMeter, sink: Sink) -> None:
        self._authority = authority
        self._meter = meter
        self._sink = sink
        self._grants = GrantMatcher(authority.grants, authority.conversation)
        self._dry_run = PolicyDryRun(policy)
        self._approval_lock = asyncio.Lock()
        self._denial_notes: dict[str, str] = {}
        self._reviewed_calls: dict[int, object] = {}
        """By identity, the calls that the approver was asked about. Servers may reuse call ids."""

    async def resolve(self, request: ApprovalRequest, emission: Emission) -> ApprovalResolution:
        try:
            verdict = await self._decide_verdict(request, emission)
        except ToolError as error:
            verdict = _build_deny_verdict(emission, "bounds", "The call is invalid.", str(error))
        outcome = ApprovalOutcome.APPROVE if verdict.decision.permits else ApprovalOutcome.REJECT
        return ApprovalResolution(outcome, request.context_identity, verdict)

    async def _decide_verdict(self, request: ApprovalRequest, emission: Emission) -> Verdict:
        findings = await self._dry_run.evaluate_request(request, emission.denies)
        if findings.hard_deny and not self._dry_run.can_override_hard_deny:
            return _build_deny_verdict(
                emission, "policy", f"Denied by the policy: {findings.hard_deny}"
            )
        preview = await preview_step(findings, emission.tool, emission.environment)
        if verdict := self._find_stored_verdict(request, emission, findings, preview):
            return verdict
        if not (approver := self._authority.approver):
            reasons = "; ".join(map(str, findings.deny_reasons))
            return _build_deny_verdict(
                emission, "nobody", f"Approval required, but no approver is available: {reasons}"
            )
        await self._sink(ApprovalPending(findings.point, emission.subject, emission.action))
        async with self._approval_lock:
            # The decision on the previous call may also apply to this one.
            if verdict := self._find_stored_verdict(request, emission, findings, preview):
                return verdict
            with self._meter.pause_clock():
                return await self._request_approval(approver, request, emission, findings, preview)

    def _find_stored_verdict(
        self,
        request: ApprovalRequest,
        emission: Emission,
        findings: PolicyFindings,
        preview: ToolPreview,
    ) -> Verdict | None:
        """Return the verdict from an earlier denial in this turn or from a grant, if any."""
        note = self._denial_notes.get(_build_denial_key(emission.subject, findings))
        if note is not None:
            message = "The user already denied this request. Do not retry it."
            return _build_deny_verdict(emission, "earlier_refusal", message, note)
        grant, _ = self._grants.find_grant(findings, emission.tool)
        if grant:
            emission.approval = {"by": "grant", "grant": grant.id}
            emission.authorization = Authorization(preview.precondition)
            return _build_allow_verdict(request, findings.target)
        return None

    async def _request_approval(
        self,
        approver: Approver,
        request: ApprovalRequest,
        emission: Emission,
        findings: PolicyFindings,
        preview: ToolPreview,
    ) -> Verdict:
        tool = emission.tool
        approval = self._build_approval(findings, emission.subject, emission.action, tool, preview)
        approval = await self._add_queue(approval, findings, emission)
        review = ApprovalReview(findings, emission, self._dry_run, self._sink)
        decision = await review.request_decision(approver, approval)
        if not isinstance(decision, Approved):
            self._denial_notes[_build_denial_key(emission.subject, findings)] = decision.note
            message = "The user denied this request."
            return _build_deny_verdict(emission, "user", message, decision.note)
        if breakpoints := self._authority.breakpoints:
            breakpoints.stepping = decision.step
        emission.approval = {"by": "user", "edited": review.findings.target != findings.target}
        if options := emission.authorization.options:
            emission.approval["options"] = sorted(options)
        if decision.apply_trial:
            emission.approval["previewed"] = True
        if decision.remember and tool and approval.suggested_conditions:
            grant_id = self._grants.create_grant(findings, tool, decision.remember)
            emission.approval["grant"] = grant_id
        return _build_allow_verdict(request, review.findings.target)

    def _build_approval(
        self,
        findings: PolicyFindings,
        subject: str,
        action_id: str,
        tool: Tool | None,
        preview: ToolPreview,
    ) -> Approval:
        _, grant_warning = self._grants.find_grant(findings, tool)
        suggestions, trust_option = [], ""
        if tool and not findings.hard_deny and BREAKPOINT_REASON not in findings.reason_codes:
            suggestions = suggest_conditions(findings.context, tool)
            trust_option = describe_trust_option(findings.context, tool)
        return Approval(
            findings.point,
            subject,
            findings.deny_reasons,
            deepcopy(findings.target),
            source=tool.source if tool else "",
            preview=preview,
            warning=grant_warning,
            suggested_conditions=tuple(suggestions),
            trust_option=trust_option,
            action_id=action_id,
        )

    async def _add_queue(
        self, approval: Approval, findings: PolicyFindings, emission: Emission
    ) -> Approval:
        """Return `approval` with its position among the requests for the calls of its reply."""
        position, queued = 1, list[_QueuedCall]()
        for other in emission.reply_calls:
            if other.call.id == emission.action:
                self._reviewed_calls[id(other)] = other
            elif id(other) in self._reviewed_calls:
                position += 1
            elif other.tool and not other.has_verdict and not other.call.parse_error:
                evaluated = await self._dry_run.evaluate_call(
                    findings.context, other.tool, other.call
                )
                if self._needs_decision(evaluated, other.tool):
                    queued.append((other.tool, evaluated))
        reply_id = emission.reply_calls[0].reply_id if emission.reply_calls else ""
        load_queued = partial(self._load_queued, queued, position, reply_id, emission.environment)
        return replace(
            approval,
            reply_id=reply_id,
            position=position,
            queued_count=len(queued),
            load_queued=load_queued if queued else None,
        )

    def _needs_decision(self, findings: PolicyFindings, tool: Tool) -> bool:
        return bool(
            findings.deny_reasons
            and not findings.hard_deny
            and _build_denial_key(tool.name, findings) not in self._denial_notes
            and not self._grants.find_grant(findings, tool)[0]
        )

    async def _load_queued(
        self,
        queued: Sequence[_QueuedCall],
        current_position: int,
        reply_id: str,
        environment: CallEnvironment,
    ) -> list[Approval]:
        approvals = []
        for index, (tool, findings) in enumerate(queued, 1):
            call_id, error_message = findings.context["tool_call"]["id"], ""
            try:
                preview = await preview_step(findings, tool, replace(environment, call_id=call_id))
            except ToolError as error:  # It may depend on the effect of an earlier call.
                preview, error_message = ToolPreview(), f"It cannot be previewed yet: {error}"
            approval = replace(
                self._build_approval(findings, tool.name, call_id, tool, preview),
                preview=replace(preview, run_trial=None),
                error_message=error_message,
                reply_id=reply_id,
                position=current_position + index,
                queued_count=len(queued) - index,
            )
            approvals.append(approval)
        return approvals


def _build_denial_key(subject: str, findings: PolicyFindings) -> str:
    return json.dumps([findings.point, subject, findings.target], sort_keys=True)


def _build_allow_verdict(request: ApprovalRequest, target: Json) -> Verdict:
    if target == request.context["target"]:
        return ALLOW
    return Verdict(Decision.TRANSFORM, "approval:edited", transform=Transform("$target", target))


def _build_deny_verdict(
    emission: Emission, decided_by: str, message: str, note: str = ""
) -> Verdict:
    """Build a deny verdict. `note` goes only on `emission`, because records carry no content."""
    emission.approval = {"by": decided_by, "note": note}
    return Verdict.deny(reason=f"approval:{decided_by}", message=message)
