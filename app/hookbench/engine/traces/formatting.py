"""Text descriptions of a step, shared by the trace view and the exports."""

import re
from collections.abc import Iterable

from hookbench.engine.hooks.approvals.formatting import escape_invisible_characters
from hookbench.engine.journal.entries import StepEntry
from hookbench.engine.journal.records import BindingVerdict, HookRecord, StepMetadata
from hookbench.engine.utils.json_values import as_text

APPROVER_LABELS = frozendict(
    user="the user",
    grant="a saved grant",
    earlier_refusal="the user's earlier denial",
    nobody="nobody (no approver available)",
    policy="the policy (it denies the edited arguments)",
    bounds="the tool's path restrictions",
)
"""The display text for each value of `RecordedApproval.resolved_by`."""
_OPTION_LABELS = frozendict(network="network access", unsandboxed="no sandbox")

# Control characters other than tab and newline, and bidirectional overrides.
_TERMINAL_CHARACTERS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def escape_terminal_characters(text: str) -> str:
    """Spell out the characters that could control a terminal or reorder `text`, and use LF."""
    return _TERMINAL_CHARACTERS.sub(
        lambda match: escape_invisible_characters(match[0]), text.replace("\r\n", "\n")
    )


def get_verdict_label(step: StepEntry) -> str:
    """Return the outcome of `step`, such as `allowed`, `approved`, `masked` or `would deny`."""
    record = step.record
    verdict = record.verdict
    if step.metadata.is_stopped:
        return "stopped"
    if record.mode == "evaluate_only" and verdict.decision != "allow":
        if verdict.decision == "transform":
            return "would change"
        return "would ask" if verdict.requires_approval else "would deny"
    if verdict.decision == "deny":
        return "denied"
    if record.is_resolved_by_approval:
        approval = step.metadata.approval
        if approval and approval.resolved_by == "grant":
            return "granted"
        return "edited" if approval and approval.is_edited else "approved"
    if verdict.decision == "transform":
        return "masked" if verdict.reason == "redacted" else "changed"
    return "warned" if verdict.warnings else "allowed"


def describe_masking(masked_count: int) -> str:
    """Explain that the journal masked `masked_count` secrets. Return "" if it masked none."""
    if not masked_count:
        return ""
    subject = "1 secret is" if masked_count == 1 else f"{masked_count:,} secrets are"
    return (
        f"{subject} masked in the stored copy. Its own turn used the clear text; later turns send "
        "the mask."
    )


def describe_approval_terms(step: StepEntry) -> str:
    """Return the options that `step` was approved with, or "" if there were none."""
    if not (approval := step.metadata.approval):
        return ""
    preview_text = "applied from a preview" if approval.is_previewed else ""
    return ", ".join(filter(None, [_describe_options(approval.options), preview_text]))


def describe_step(step: StepEntry) -> dict[str, str]:
    """Return the details of `step` by heading. A detail that does not apply is empty."""
    record = step.record
    verdict = record.verdict
    metadata = step.metadata
    approval = metadata.approval
    context_hashes = filter(None, (record.input_identity, record.enforced_identity))
    return {
        "Verdict": _describe_verdict(record),
        "Reason": verdict.reason,
        "Message": verdict.message,
        "Warnings": "\n".join(verdict.warnings),
        "Bindings": "\n".join(
            _describe_binding(binding, step) for binding in record.binding_verdicts
        ),
        "Skipped": "later bindings (fold_truncated)" if record.is_fold_truncated else "",
        "Resolved by": APPROVER_LABELS.get(approval.resolved_by, "") if approval else "",
        "Edited": "yes" if approval and approval.is_edited else "",
        "Permissions": _describe_options(approval.options) if approval else "",
        "Applied from": "a preview run" if approval and approval.is_previewed else "",
        "Grant": approval.grant_id if approval else "",
        "Note": approval.note if approval else "",
        "Masked": describe_masking(step.masked_count),
        "Labels": ", ".join(step.labels),
        "Settings": as_text(metadata.settings) if metadata.settings else "",
        "Result metadata": as_text(metadata.result_metadata) if metadata.result_metadata else "",
        "Tokens": _format_token_usage(metadata),
        "Duration": "" if metadata.duration_ms is None else f"{metadata.duration_ms:,.1f} ms",
        "Composition": record.composition_profile,
        "Context hash": "\nafter transform: ".join(dict.fromkeys(context_hashes)),
    }


def _describe_options(option_ids: Iterable[str]) -> str:
    return ", ".join(_OPTION_LABELS.get(option_id, option_id) for option_id in option_ids)


def _describe_verdict(record: HookRecord) -> str:
    decision = record.verdict.decision
    if record.mode == "evaluate_only":
        return f"{decision} (evaluate only)"
    if record.is_resolved_by_approval and decision != "deny":
        return f"{decision} (approved)"
    return decision


def _describe_binding(binding: BindingVerdict, step: StepEntry) -> str:
    record = step.record
    is_deciding = binding.index == record.deciding_index
    # A record stores an approval request as a deny, which the approval then lifts.
    is_request = is_deciding and binding.decision == "deny" and step.metadata.approval is not None
    text = f"{binding.name or binding.index}: "
    text += "approval required" if is_request else binding.decision
    if binding.reason:
        text += f" ({binding.reason})"
    return f"{text}, decisive" if is_deciding and not is_request else text


def _format_token_usage(metadata: StepMetadata) -> str:
    if metadata.prompt_tokens is None:
        return ""
    return f"{metadata.prompt_tokens:,} input, {metadata.completion_tokens or 0:,} output"
