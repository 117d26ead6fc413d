"""Runs a sandboxed command inside a checkpoint, or as a trial on an overlay."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from hookbench.engine.tools.base import ToolResult
from hookbench.engine.tools.checkpointer import CommandWrites
from hookbench.engine.tools.command_runner import Command, CommandResult
from hookbench.engine.tools.environment import CallEnvironment
from hookbench.engine.tools.workspace.path_access import resolve_real_path
from hookbench.engine.tools.workspace.sandbox.overlay import Overlay, OverlayTrial
from hookbench.engine.tools.workspace.sandbox.runner import Sandbox, SandboxCommandRunner
from hookbench.engine.tools.workspace.sandbox.write_monitor import WriteMonitor


@dataclass(frozen=True, slots=True)
class CommandTrial:
    """A `TrialRun`, with the result that the model receives if it is applied."""

    changes: OverlayTrial
    result: CommandResult

    @property
    def diff(self) -> str:
        return self.changes.diff

    @property
    def output(self) -> str:
        return self.changes.output

    @property
    def refusal_reason(self) -> str:
        return self.changes.refusal_reason

    def discard(self) -> None:
        self.changes.discard()


async def run_sandboxed(
    runner: SandboxCommandRunner, command: Command, environment: CallEnvironment
) -> CommandResult:
    """Run `command`, or apply the trial that was approved in its place."""
    if not command.restrictions.is_directory_writable:
        return await runner.run_command(command)
    root = resolve_real_path(command.working_directory)
    async with (
        environment.state.checkpoints.record_command(environment.call_id, root) as writes,
        runner.prepare_sandbox(command) as sandbox,
    ):
        try:
            if isinstance(trial := environment.authorization.trial, CommandTrial):
                writes.report = await trial.changes.apply()
                result = trial.result
            else:
                result = await _run_monitored(sandbox, root, writes)
        finally:
            audit_notes = await sandbox.revert_protected_changes()
    return result.add_notes(audit_notes)


async def run_trial(
    runner: SandboxCommandRunner,
    command: Command,
    staging_directory: Path,
    format_result: Callable[[Command, CommandResult], ToolResult],
) -> CommandTrial:
    """A trial never has network access, because it must be possible to discard all its effects."""
    restrictions = replace(command.restrictions, has_network=False)
    command = replace(command, restrictions=restrictions)
    overlay = await Overlay.create(resolve_real_path(command.working_directory), staging_directory)
    async with overlay, runner.prepare_sandbox(command, overlay.bwrap_arguments) as sandbox:
        result = await sandbox.run_command(overlay)
    changes = await overlay.build_trial(
        str(format_result(command, result).value),
        is_protected=sandbox.is_protected,
        is_readable=restrictions.read_filter.is_readable,
    )
    return CommandTrial(changes, result)


async def _run_monitored(sandbox: Sandbox, root: Path, writes: CommandWrites) -> CommandResult:
    monitor = WriteMonitor(root, writes.open_report_file())
    try:
        async with monitor:
            return await sandbox.run_command(monitor)
    finally:
        writes.report = monitor.report
