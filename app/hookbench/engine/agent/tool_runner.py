"""Runs authorized tool calls in this process."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import suppress

from hookbench.engine.errors import BlockedError, HookbenchError, JournalError, ToolError
from hookbench.engine.hooks.guarded_call import GuardedCall
from hookbench.engine.hooks.transcript import Transcript
from hookbench.engine.tools.base import Tool, ToolContext, ToolResult, to_tool_result
from hookbench.engine.utils.json_values import JsonObject

type ToolContextFactory = Callable[[GuardedCall], ToolContext]

_CONCURRENT_EFFECTS = frozenset({"pure", "read", "network"})
"""Calls with these effects run concurrently, since none changes what another reads."""


async def run_pending_calls(transcript: Transcript, create_context: ToolContextFactory) -> None:
    """Run the last reply's calls, and add their tool messages in the model's order."""
    for batch in list(_iter_batches(transcript.pending_calls)):
        contexts = [create_context(call) for call in batch]
        await _run_concurrently([*map(run_tool_call, batch, contexts, strict=True)])
        await transcript.add_tool_messages(len(batch))


async def run_tool_call(call: GuardedCall, context: ToolContext) -> None:
    """Run `call` between its two hooks. Its `result` holds the outcome, including a failure."""
    with suppress(BlockedError, ToolError):
        tool = await call.authorize()
        try:
            result = await _invoke_tool(tool, call.args, context)
        except asyncio.CancelledError:
            await call.record_cancellation()
            raise
        await call.check_result(result)


async def _invoke_tool(tool: Tool, args: JsonObject, context: ToolContext) -> ToolResult:
    try:
        return to_tool_result(await tool.run(args, context))
    except JournalError:
        raise
    except HookbenchError as error:
        return ToolResult(str(error), is_error=True)
    except (Exception, SystemExit) as error:
        return ToolResult(f"{type(error).__name__}: {error}", is_error=True)


def _iter_batches(calls: Iterable[GuardedCall]) -> Iterator[list[GuardedCall]]:
    batch: list[GuardedCall] = []
    for call in calls:
        if call.tool and call.tool.effect not in _CONCURRENT_EFFECTS:
            yield from filter(None, (batch, [call]))
            batch = []
        else:
            batch.append(call)
    if batch:
        yield batch


async def _run_concurrently(jobs: Sequence[Awaitable[None]]) -> None:
    """Like a `TaskGroup`, but raise the first exception itself instead of a group."""
    if len(jobs) == 1:
        await jobs[0]
        return
    tasks = [asyncio.ensure_future(job) for job in jobs]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_EXCEPTION)
    finally:
        for task in tasks:
            task.cancel()
        outcomes = await asyncio.gather(*tasks, return_exceptions=True)
    for outcome in outcomes:
        if isinstance(outcome, Exception):
            raise outcome
