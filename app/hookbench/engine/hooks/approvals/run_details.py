"""The text that the dialog and the terminal show around a request's content. All is escaped."""

import re
from collections.abc import Collection

from hookbench.engine.hooks.approvals import Approval
from hookbench.engine.hooks.approvals.formatting import escape_invisible_characters
from hookbench.engine.tools.environment import ToolPreview, TrialRun

_SANDBOX_LABEL = "Sandbox"
_UNCONFINED_ACCESS = "The command can read and change any of your files, and use the network."
_MAX_SUMMARY_LENGTH = 80
_MAX_SCANNED_DIFF_LENGTH = 100_000
_FIRST_HUNK = re.compile(r"^@@ -(\d{1,12})\b.*\n((?: .*\n)*)", re.MULTILINE)
"""Captures the hunk's first line number in the old file, and its leading context lines."""


def describe_run(preview: ToolPreview, options: Collection[str]) -> tuple[dict[str, str], str]:
    """Return the details of a run with `options`, and a warning if it has no sandbox."""
    details = {
        escape_invisible_characters(label): escape_invisible_characters(value)
        for label, value in preview.details.items()
    }
    if (state := details.get(_SANDBOX_LABEL)) is None:
        return details, ""
    if not state.startswith("On"):
        return details, f"No sandbox. {_UNCONFINED_ACCESS}"
    if "unsandboxed" in options:
        details[_SANDBOX_LABEL] = "Off for this command"
        return details, f"No sandbox. {_UNCONFINED_ACCESS} Undo covers only the workspace."
    if "network" in options:
        details[_SANDBOX_LABEL] = "On, with network access for this command"
    return details, ""


def describe_hard_denies(approval: Approval) -> str:
    """Return one line for each reason that is a deny, not an ask."""
    return "\n".join(
        escape_invisible_characters(f"Denied by the policy, and allowing overrides it: {reason}")
        for reason in approval.deny_reasons
        if reason.is_hard
    )


def describe_asks(approval: Approval) -> str:
    """Return one line for each reason that is not a hard deny."""
    reasons = (str(reason) for reason in approval.deny_reasons if not reason.is_hard)
    return escape_invisible_characters("\n".join(reasons))


def describe_warnings(approval: Approval) -> str:
    warnings = filter(None, [*approval.preview.warnings, approval.warning])
    return escape_invisible_characters("\n".join(warnings))


def describe_trial(trial: TrialRun) -> str:
    if trial.refusal_reason:
        return escape_invisible_characters(
            f"This preview cannot be applied: {trial.refusal_reason}"
        )
    if trial.diff:
        return "This is a preview. Your files change only if you apply it."
    return "The preview changed no files. Applying it gives the model this output."


def format_position(approval: Approval) -> str:
    """Return text such as `2 of 5`, or "" for the only request of a reply."""
    total_count = approval.position + approval.queued_count
    return f"{approval.position} of {total_count}" if total_count > 1 else ""


def summarize_arguments(approval: Approval) -> str:
    """Return one short line that identifies a call in a list."""
    arguments = approval.target if isinstance(approval.target, dict) else {}
    values = (*map(arguments.get, ("path", "command", "url")), *arguments.values())
    text = next((value for value in values if isinstance(value, str) and value), approval.subject)
    suffix = "…" if len(text) > _MAX_SUMMARY_LENGTH else ""
    if "path" in arguments and (line_number := _find_first_changed_line(approval.diff)):
        suffix += f":{line_number}"
    return escape_invisible_characters(" ".join(text[:_MAX_SUMMARY_LENGTH].split())) + suffix


def _find_first_changed_line(diff: str) -> int:
    """Return the line number of the first change in the old file, or 0 if it has no lines."""
    hunk = _FIRST_HUNK.search(diff, 0, _MAX_SCANNED_DIFF_LENGTH)
    return int(hunk[1]) + hunk[2].count("\n") if hunk else 0
