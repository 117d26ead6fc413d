"""The icon, label and color of each verdict and turn outcome."""

from hookbench.engine.journal.entries import StepEntry
from hookbench.engine.traces.formatting import get_verdict_label
from hookbench.ui.widgets.banners import StatusIndicator

WAITING = StatusIndicator("question", "waiting", "warn")
RUNNING = StatusIndicator("spinner-gap", "running", "accent")
STREAMING = StatusIndicator("check", "streaming", "accent")
RESTORE = StatusIndicator("arrow-counter-clockwise", "by the user", "accent")
NOTE = StatusIndicator("info", "", "muted")
OUTCOME_INDICATORS = {
    "blocked": StatusIndicator("prohibit", "blocked", "bad"),
    "cancelled": StatusIndicator("stop-circle", "stopped", "muted"),
    "error": StatusIndicator("warning-circle", "failed", "bad"),
}
_VERDICT_STYLES = {
    "allowed": ("check", "good"),
    "warned": ("warning", "warn"),
    "denied": ("prohibit", "bad"),
    "stopped": ("stop-circle", "muted"),
    **dict.fromkeys(("changed", "masked"), ("pencil-simple", "accent")),
    **dict.fromkeys(("approved", "edited", "granted"), ("user-circle", "good")),
    **dict.fromkeys(("would ask", "would change", "would deny"), ("eye", "warn")),
}


def get_step_indicator(step: StepEntry) -> StatusIndicator:
    label = get_verdict_label(step)
    if step.is_partial and label == "allowed":
        return STREAMING
    if (approval := step.metadata.approval) and approval.options and label != "denied":
        return StatusIndicator("shield-warning", label, "warn")
    icon_name, color_role = _VERDICT_STYLES[label]
    return StatusIndicator(icon_name, label, color_role)
