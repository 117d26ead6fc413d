"""The exchange with the approver over one step, until it is denied or approved as it was shown."""

from collections.abc import Awaitable, Callable
from copy import deepcopy
from dataclasses import replace

from hookbench.engine.errors import BlockedError, ToolError, UsageError
from hookbench.engine.events import NoteAdded, Sink
from hookbench.engine.hooks.approvals import Approval, Approved, Approver, Denied
from hookbench.engine.hooks.approvals.dry_run import PolicyDryRun, PolicyFindings
from hookbench.engine.hooks.emission import Emission
from hookbench.engine.tools.base import Tool
from hookbench.engine.tools.environment import (
    Authorization,
    CallEnvironment,
    ToolPreview,
    TrialRun,
)
from hookbench.engine.utils.json_values import MAX_JSON_DEPTH, Json, is_value_too_deep, to_json_safe

MAX_REQUESTS = 20
"""For one step. It stops a program that repeats an invalid edit forever."""
_EDIT_REWRITTEN = "The policy rewrote the edit. Review the result."
_EDIT_CHANGED_FILE = "The edit applies to other content than was shown. Review the new diff."
_FILE_CHANGED = "The file changed while this request was open. Review the new diff."
_NO_TRIAL = "There is no preview of these arguments to apply."


async def preview_step(
    findings: PolicyFindings, tool: Tool | None, environment: CallEnvironment
) -> ToolPreview:
    """Return what the call would do. Raise `ToolError` if the call is invalid."""
    if not (tool and findings.point == "pre_tool_call"):
        return ToolPreview()
    tool.validate_arguments(findings.target)
    return await tool.preview(findings.target, environment) if tool.preview else ToolPreview()


class ApprovalReview:
    """Repeats the request whenever an approval would cover something that was not shown."""

    def __init__(
        self, findings: PolicyFindings, emission: Emission, dry_run: PolicyDryRun, sink: Sink
    ) -> None:
        self.findings = findings
        """For the current target, which an edit replaces."""
        self._emission = emission
        self._dry_run = dry_run
        self._sink = sink
        self._trial: TrialRun | None = None
        self._is_open = True

    async def request_decision(self, approver: Approver, approval: Approval) -> Approved | Denied:
        """An approval also sets the emission's authorization.

        Raise `ToolError` if the call became invalid while the request was open.
        """
        approval = replace(approval, preview=self._track_trials(approval.preview))
        try:
            for _ in range(MAX_REQUESTS):
                if not isinstance(decision := await approver.decide(approval), Approved):
                    return decision
                if not (repeated := await self._build_repeated_request(approval, decision)):
                    self._authorize_call(approval.preview, decision)
                    return decision
                approval = repeated
            raise ToolError(
                f"The request was repeated {MAX_REQUESTS} times. {approval.error_message}"
            )
        finally:
            self._is_open = False
            self._discard_trial()

    async def _build_repeated_request(
        self, displayed: Approval, decision: Approved
    ) -> Approval | None:
        """Return the request to show next, or None if `decision` is final."""
        draft = None
        if decision.edited is not None and decision.edited != self.findings.target:
            try:
                findings = await self._evaluate_edit(decision.edited)
                preview = await self._preview_findings(findings)
            except ToolError as error:
                target = deepcopy(self.findings.target)
                return replace(
                    displayed, target=target, error_message=str(error), draft=decision.edited
                )
            self.findings, draft = findings, deepcopy(findings.target)
            self._discard_trial()
        else:
            preview = await self._preview_findings(self.findings)

        if draft is not None and draft != decision.edited:
            reason = _EDIT_REWRITTEN
        elif preview.precondition != displayed.preview.precondition:
            reason = _FILE_CHANGED if draft is None else _EDIT_CHANGED_FILE
        elif decision.apply_trial and not self._trial:
            reason = _NO_TRIAL
        else:
            return None
        target, preview = deepcopy(self.findings.target), self._track_trials(preview)
        return replace(displayed, target=target, preview=preview, error_message=reason, draft=draft)

    async def _evaluate_edit(self, edited: Json) -> PolicyFindings:
        """Check `edited` against the tool's schema and the policy, which saw only the original."""
        point, tool = self.findings.point, self._emission.tool
        if point == "agent_startup":
            raise ToolError("The target of agent_startup cannot be edited.")
        if is_value_too_deep(edited):
            raise ToolError(f"The edit is nested more than {MAX_JSON_DEPTH} levels deep.")
        if to_json_safe(edited) != edited:
            raise ToolError("The edit contains a number or character that JSON cannot represent.")
        if point == "pre_tool_call" and tool:
            tool.validate_arguments(edited)
        try:
            self._emission.parse_target(edited)
        except BlockedError as error:
            raise ToolError("The edit must have the same fields as the original.") from error
        findings = await self._dry_run.evaluate_edit(self.findings.context, edited)
        if findings.hard_deny:
            raise ToolError(f"The policy denies the edit: {findings.hard_deny}")
        return findings

    def _preview_findings(self, findings: PolicyFindings) -> Awaitable[ToolPreview]:
        return preview_step(findings, self._emission.tool, self._emission.environment)

    def _authorize_call(self, displayed: ToolPreview, decision: Approved) -> None:
        options = frozenset(decision.options)
        if isinstance(decision.options, str) or not options <= displayed.options.keys():
            raise UsageError(
                f"Approved.options must be a list of ids from {list(displayed.options)}, "
                f"got {decision.options!r}."
            )
        trial = None
        if decision.apply_trial:
            trial, self._trial = self._trial, None
        self._emission.authorization = Authorization(displayed.precondition, options, trial)

    def _track_trials(self, preview: ToolPreview) -> ToolPreview:
        """Return `preview` with a `run_trial` whose result this review owns and records."""
        if not (run_trial := preview.run_trial):
            return preview
        findings = self.findings
        return replace(preview, run_trial=lambda: self._run_trial(run_trial, findings))

    async def _run_trial(
        self, run_trial: Callable[[], Awaitable[TrialRun]], findings: PolicyFindings
    ) -> TrialRun:
        subject = self._emission.subject
        await self._sink(NoteAdded(f"The user started a preview run of {subject}."))
        trial = await run_trial()
        if not self._is_open or findings is not self.findings:
            trial.discard()
            raise ToolError("The request changed or was decided while its preview ran.")
        self._discard_trial()
        self._trial = trial
        return trial

    def _discard_trial(self) -> None:
        trial, self._trial = self._trial, None
        if trial:
            trial.discard()
