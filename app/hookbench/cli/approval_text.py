"""Formats a request for the terminal. Content lines start with `|`, unlike any prompt."""

from collections.abc import Collection

from hookbench.engine.hooks.approvals import Approval, readable
from hookbench.engine.hooks.approvals.run_details import (
    describe_asks,
    describe_hard_denies,
    describe_run,
    describe_trial,
    describe_warnings,
    format_position,
)
from hookbench.engine.tools.environment import TrialRun
from hookbench.engine.utils.json_values import Json

_MAX_ARGUMENT_LINES = 5
_MAX_ARGUMENT_LENGTH = 500


def format_approval(approval: Approval, options: Collection[str] = ()) -> str:
    target = _abbreviate_arguments(approval.target) if approval.diff else approval.target
    position = format_position(approval)
    lines = [
        f"\n{approval.title}  ({position})" if position else f"\n{approval.title}",
        describe_asks(approval),
        quote_lines("\n\n".join(filter(None, [readable(target), readable(approval.diff)]))),
        format_run(approval, options),
        *map(_format_warning, describe_warnings(approval).splitlines()),
        *map(_format_warning, describe_hard_denies(approval).splitlines()),
        *map(_format_warning, readable(approval.error_message).splitlines()),
    ]
    return "\n".join(filter(None, lines))


def format_run(approval: Approval, options: Collection[str]) -> str:
    details, sandbox_warning = describe_run(approval.preview, options)
    lines = [f"{label}: {value}".replace("\n", "\n  | ") for label, value in details.items()]
    return "\n".join([*lines, *map(_format_warning, sandbox_warning.splitlines())])


def format_trial(trial: TrialRun) -> str:
    output = trial.output.removesuffix("\n") or "(no output)"
    lines = ["\nOutput:", quote_lines(readable(output))]
    if trial.diff:
        lines += ["Changes:", quote_lines(readable(trial.diff))]
    return "\n".join([*lines, describe_trial(trial)])


def quote_lines(text: str) -> str:
    return "\n".join(f"  | {line}" for line in text.split("\n"))


def _format_warning(line: str) -> str:
    return f"! {line}"


def _abbreviate_arguments(target: Json) -> Json:
    """Replace the long strings of a write, whose diff shows what they change."""
    if not isinstance(target, dict):
        return target
    return {
        name: f"({len(value):,} characters, which [v] shows)"
        if isinstance(value, str)
        and (len(value) > _MAX_ARGUMENT_LENGTH or value.count("\n") > _MAX_ARGUMENT_LINES)
        else value
        for name, value in target.items()
    }
