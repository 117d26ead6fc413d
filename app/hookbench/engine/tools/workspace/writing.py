"""The preview and the execution of a planned write."""

import asyncio

from hookbench.engine.errors import ToolError
from hookbench.engine.tools.environment import CallEnvironment, ToolPreview
from hookbench.engine.tools.workspace.confined_io import write_file
from hookbench.engine.tools.workspace.file_version import store_version
from hookbench.engine.tools.workspace.path_access import translate_file_errors
from hookbench.engine.tools.workspace.write_plan import WritePlan
from hookbench.engine.utils.diff import format_unified_diff
from hookbench.engine.utils.threads import run_in_thread_to_completion


async def preview_write(plan: WritePlan, environment: CallEnvironment) -> ToolPreview:
    file = plan.file
    diff = await asyncio.to_thread(
        format_unified_diff,
        file.target.relative_to(file.root).as_posix(),
        file.content.text if file.snapshot else None,
        plan.text,
    )
    gaps = await environment.state.checkpoints.describe_write_gaps(file.root, [file.target])
    return ToolPreview(diff, file.precondition, warnings=(*plan.warnings, *gaps))


async def apply_write(plan: WritePlan, environment: CallEnvironment) -> None:
    """Take a checkpoint and write the file, if it is still as it was planned and approved."""
    file, state = plan.file, environment.state
    approved_precondition = environment.authorization.precondition
    if approved_precondition is None and plan.unapproved_error:
        raise ToolError(plan.unapproved_error)
    if approved_precondition not in (None, file.precondition):
        raise ToolError(
            f"Refused: {file.path} changed after this write was approved, so nothing was written. "
            "Read it again with files.read, then make your change."
        )
    is_written = False

    def write_in_thread() -> None:
        nonlocal is_written
        with translate_file_errors(file.path):
            write_file(file.root, file.target, plan.data, file.snapshot)
        is_written = True

    async with state.checkpoints.record_write(environment.call_id, file.root, [file.target]):
        try:
            await run_in_thread_to_completion(write_in_thread)
        finally:  # A cancelled call may still have written the file.
            if is_written and plan.version:
                store_version(state, file.target, plan.version)
