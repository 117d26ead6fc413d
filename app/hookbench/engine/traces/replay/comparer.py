"""Compares a policy's verdict on a step with the recorded one."""

from collections.abc import Sequence
from contextlib import suppress

from agent_hooks import AgentContext, Decision, EnforcementMode, InterceptionRecord
from agent_hooks.canonical import context_identity

from hookbench.engine.errors import PolicyError
from hookbench.engine.hooks.breakpoints import BREAKPOINT_REASON
from hookbench.engine.hooks.context import Context
from hookbench.engine.hooks.policy.sensitive_files import SENSITIVE_FILE_MESSAGES
from hookbench.engine.traces.replay.policy import (
    RUNS_CODE,
    TIME_BUDGET,
    ReplayPolicy,
    ReplayVerdict,
)
from hookbench.engine.traces.replay.recording import RecordedStep
from hookbench.engine.traces.replay.report import (
    PolicyDecision,
    ReplayReport,
    SkippedStep,
    VerdictChange,
)

CONTENT_NOT_STORED = "The original content is not stored."
STOPPED = "The turn was stopped before the verdict."
INTERCEPTOR_FAILED = "An interceptor failed or timed out."
DEPENDS_ON_SYMLINK = "The verdict depended on a symbolic link."
_FAILURE_REASONS = ("host_error:interceptor_failed", "host_error:interceptor_timeout")


class VerdictComparer:
    """Adds the steps of one session to a report."""

    def __init__(
        self, recorded: ReplayPolicy, candidate: ReplayPolicy, report: ReplayReport
    ) -> None:
        self._recorded, self.candidate, self._report = recorded, candidate, report

    async def compare_step(
        self, step: RecordedStep, context: Context, is_approximate: bool
    ) -> Sequence[str] | None:
        """Report on `step`, and return its result labels, or `None` if its content is missing.

        `is_approximate` means that the labels or counts in `context` may differ from the originals.
        """
        recorded_labels = step.record.verdict.result_labels
        if skip_reason := self._get_skip_reason(step, context):
            self.skip_step(step, skip_reason)
            return None if skip_reason == CONTENT_NOT_STORED else recorded_labels
        verdict = await self._evaluate_step(step, context, self.candidate)
        if _has_file_guard_verdict(verdict.record) and await self._predates_file_guard(
            step, context
        ):
            verdict = await self._evaluate_step(step, context, self.candidate.without_file_guard)
        before = await self._get_recorded_decision(step, context)
        after = get_policy_decision(verdict.record)
        omission_reason = self.candidate.get_omission_reason(step.entry.point)
        if before.decision == after.decision and _is_same_transform(step.record, verdict):
            skip_reason = omission_reason
        elif not (skip_reason := await self._explain_difference(step, context, is_approximate)):
            change = VerdictChange(
                *_get_location(step), before, after, _describe_divergence(step, before, after)
            )
            self._report.changed.append(change)
        if skip_reason:
            self.skip_step(step, skip_reason)
        labels = verdict.record.verdict.result_labels
        return (
            (*recorded_labels, *labels)
            if skip_reason or omission_reason or not verdict.record.proceeds
            else labels
        )

    def skip_step(self, step: RecordedStep, skip_reason: str) -> None:
        self._report.unreplayable.append(SkippedStep(*_get_location(step), skip_reason))

    def _get_skip_reason(self, step: RecordedStep, context: Context) -> str:
        """Return why `step` cannot be replayed, or ""."""
        record = step.record
        if step.entry.metadata.is_stopped:
            return STOPPED
        if not _matches_record(step, context):
            return CONTENT_NOT_STORED
        for verdict in record.verdicts:
            if verdict.decision is not Decision.ALLOW:
                name = verdict.name or ""
                if (
                    self._recorded.disabled_bindings.get(name) == RUNS_CODE
                    or name in self.candidate.disabled_bindings
                ):
                    return self.candidate.disabled_bindings.get(name, RUNS_CODE)
                if verdict.reason == "budget:seconds":
                    return TIME_BUDGET
                if verdict.reason in _FAILURE_REASONS:
                    return INTERCEPTOR_FAILED
        return ""

    async def _predates_file_guard(self, step: RecordedStep, context: Context) -> bool:
        """Return whether the step lacks an approval that its own policy would now request."""
        if not _has_file_guard_verdict(step.record):
            with suppress(PolicyError):
                baseline = await self._recorded.evaluate_context(context)
                return _has_file_guard_verdict(baseline.record)
        return False

    async def _get_recorded_decision(self, step: RecordedStep, context: Context) -> PolicyDecision:
        if step.record.verdict.reason == "approval:policy":
            # The resolver anticipated a later binding's deny, which a replay reaches instead.
            with suppress(PolicyError):
                baseline = await self._recorded.evaluate_context(context)
                if (decision := get_policy_decision(baseline.record)).decision == "deny":
                    return decision
        return get_policy_decision(step.record)

    @staticmethod
    async def _evaluate_step(
        step: RecordedStep, context: Context, policy: ReplayPolicy
    ) -> ReplayVerdict:
        """Evaluate `context`, and also the user's edit of it against the hard denies."""
        verdict = await policy.evaluate_context(context)
        if step.proposed is not None and step.content is not None:
            call = context["tool_call"] | {"args": step.content}
            edited = await policy.evaluate_context(
                Context(context, target=step.content, tool_call=call)
            )
            if get_policy_decision(edited.record).decision == "deny":
                return edited
        return verdict

    async def _explain_difference(
        self, step: RecordedStep, context: Context, is_approximate: bool
    ) -> str:
        """Return a skip reason if the recorded policy also fails to reproduce the verdict."""
        with suppress(PolicyError):
            baseline = await self._recorded.evaluate_context(context)
            if (
                get_policy_decision(baseline.record).decision
                != get_policy_decision(step.record).decision
            ):
                if baseline.has_path_condition:
                    return DEPENDS_ON_SYMLINK
                if is_approximate or not _has_identity(step.record):
                    return CONTENT_NOT_STORED
        return ""


def get_policy_decision(record: InterceptionRecord) -> PolicyDecision:
    verdict = record.verdict
    verdicts = [item for item in record.verdicts if item.reason != BREAKPOINT_REASON]
    denies = [item for item in verdicts if item.decision is Decision.DENY]
    transforms = [item for item in verdicts if item.decision is Decision.TRANSFORM]
    warnings = [item for item in verdict.warnings if (item.reason or "").startswith("rule:")]
    paused = len(verdicts) < len(record.verdicts)
    enforced = record.mode is EnforcementMode.ENFORCE
    if verdict.decision is Decision.DENY and record.resolved_by != "rejection":
        # With no resolver, a liftable deny is enforced like any other.
        decision, reason = "ask" if verdict.is_liftable and not enforced else "deny", verdict.reason
    elif record.resolved_by and (denies or not paused):
        decision, reason = "ask", denies[0].reason if denies else ""
    elif transforms:
        decision, reason = "transform", transforms[-1].reason
    elif warnings:
        return PolicyDecision("warn", warnings[0].reason or "")
    else:
        return PolicyDecision("allow", "" if paused else verdict.reason or "")
    return PolicyDecision(decision if enforced else f"would {decision}", reason or "")


def _has_file_guard_verdict(record: InterceptionRecord) -> bool:
    reasons = (record.verdict.reason, *(verdict.reason for verdict in record.verdicts))
    return any(reason in SENSITIVE_FILE_MESSAGES for reason in reasons)


def _get_location(step: RecordedStep) -> tuple[int, int, str, str]:
    return step.entry.seq, step.entry.turn, step.entry.point, step.entry.subject


def _has_identity(record: InterceptionRecord) -> bool:
    return record.identity_provider == "jcs-sha256"


def _matches_record(step: RecordedStep, context: Context) -> bool:
    """Return whether `context` has the hash that the step's record holds."""
    if not _has_identity(step.record):
        return not step.entry.metadata.is_rewritten and step.record.proceeds
    return _compute_identity(context) == (step.record.input_identity or "")


def _compute_identity(context: AgentContext) -> str | None:
    try:
        return context_identity(context)
    except ValueError:
        return None


def _is_same_transform(record: InterceptionRecord, verdict: ReplayVerdict) -> bool:
    """Return false only if both policies transform the target, with different results."""
    comparable = _has_identity(record) and not record.resolved_by
    if not (comparable and get_policy_decision(record).decision == "transform"):
        return True
    return _compute_identity(verdict.context) == record.enforced_identity


def _describe_divergence(step: RecordedStep, before: PolicyDecision, after: PolicyDecision) -> str:
    proceeded = step.record.proceeds
    if step.entry.point == "agent_shutdown":
        return ""
    if after.decision == "ask":
        return "The step would need approval, and no decision was recorded."
    if after.decision == "deny":
        return "The step would be denied, but the recording continues." if proceeded else ""
    if not proceeded:
        return "The step would be allowed, but the recording lacks its result."
    approval = step.entry.metadata.approval
    if (approval and approval.is_edited) or "transform" in (before.decision, after.decision):
        return "The step would be allowed with different content."
    return ""
