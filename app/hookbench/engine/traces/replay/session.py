"""Takes the recorded steps of one session through a `PolicyEnforcer`, in their recorded order."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

from hookbench.engine.agent.context_window import ContextWindow, MeasuredHistory
from hookbench.engine.errors import BlockedError
from hookbench.engine.hooks.enforcer import PolicyEnforcer
from hookbench.engine.hooks.steps import StepLocation
from hookbench.engine.hooks.turn_hooks import TurnHooks
from hookbench.engine.journal.entries import SessionEntry
from hookbench.engine.messages import Message
from hookbench.engine.tools.base import Tool, ToolResult
from hookbench.engine.traces.replay.comparer import CONTENT_NOT_STORED, VerdictComparer
from hookbench.engine.traces.replay.policy import ReplayPolicy
from hookbench.engine.traces.replay.recording import (
    RecordedBranch,
    RecordedStep,
    RecordedTurn,
    TraceReader,
)
from hookbench.engine.traces.replay.report import ReplayReport
from hookbench.engine.traces.replay.verdicts import RecordedVerdictSource
from hookbench.engine.utils.json_values import JsonObject


class ReplayedSession:
    def __init__(
        self,
        entry: SessionEntry,
        reader: TraceReader,
        candidate: ReplayPolicy | None,
        report: ReplayReport,
    ) -> None:
        recorded = ReplayPolicy(reader.get_body(entry.policy_hash), is_recorded=True)
        self._reader = reader
        self._comparer = VerdictComparer(recorded, candidate or recorded, report)
        self._verdicts = RecordedVerdictSource(self._comparer)
        descriptions = reader.get_body(entry.tools_hash)
        self._tool_names = [description["name"] for description in descriptions]
        root = Path(entry.workspace) if entry.workspace else None
        self._tools = {item["name"]: _build_tool(item, root) for item in descriptions}
        policy = self._comparer.candidate.policy
        self._enforcer = PolicyEnforcer(policy, verdict_source=self._verdicts)
        self._context_window = ContextWindow()
        self._system_prompt = ""

    async def replay_turn(
        self, turn: RecordedTurn, history: RecordedBranch | None, labels: Sequence[str]
    ) -> tuple[str, ...]:
        """Report on each step, and return the labels after `turn` under the candidate policy."""
        steps, enforced_turn = turn.steps, self._enforcer.create_turn(labels=labels)
        hooks = enforced_turn.hooks
        self._verdicts.is_approximate, self._verdicts.label_times = not turn.messages, {}
        self._read_request_settings(steps)
        measured_history = MeasuredHistory(history or (), self._system_prompt)
        for step in steps:
            self._verdicts.next_step = step
            with suppress(BlockedError):
                if step.entry.point == "pre_model_call":
                    messages = turn.messages[: step.message_count]
                    await self._check_request(hooks, step, measured_history, messages)
                elif not step.is_incomplete_stream:
                    await self._check_step(hooks, step)
            if self._verdicts.next_step:
                self._comparer.skip_step(step, CONTENT_NOT_STORED)
        await enforced_turn.end()
        return hooks.labels

    def _read_request_settings(self, steps: Sequence[RecordedStep]) -> None:
        """Learn what is needed to rebuild a request that was denied, and therefore not stored."""
        for entry in (step.entry for step in steps if not step.entry.parent_action_id):
            if entry.has_request:
                self._system_prompt = self._reader.read_system_prompt(entry)
            if size := entry.metadata.context_window:
                self._context_window.resize(size)

    async def _check_request(
        self,
        hooks: TurnHooks,
        step: RecordedStep,
        history: MeasuredHistory,
        turn_messages: Sequence[Message],
    ) -> None:
        """A stored request is exact. A denied or rewritten one is rebuilt as the loop built it."""
        entry, tools = step.entry, list(self._tools.values())
        messages: list[Message] = []
        if not entry.parent_action_id:
            messages = self._context_window.fit_request(history, turn_messages, tools).messages
        if entry.has_request and not entry.metadata.is_rewritten:
            messages = self._reader.read_request(entry)
        await hooks.check_request(_get_location(step), messages, tools, entry.metadata.settings)

    async def _check_step(self, hooks: TurnHooks, step: RecordedStep) -> None:
        entry, location = step.entry, _get_location(step)
        tool = self._tools.get(entry.subject)
        match entry.point:
            case "agent_startup":
                await hooks.check_startup(self._tool_names)
            case "input":
                await hooks.check_input(step.content, lambda content: content)
            case "post_model_call":
                hooks.meter.token_count += entry.metadata.context_tokens or 0
                await hooks.check_reply(location, self._reader.read_reply(step))
            case "pre_tool_call" if tool:
                call = self._reader.read_call(step.action)
                if _is_requested_by_model(step):
                    hooks.meter.record_tool_request(call)
                await hooks.check_tool_call(location, tool, call)
            case "post_tool_call" if tool and (pre_step := step.action.pre_step):
                args = self._reader.read_optional_body(pre_step.content_hash) or {}
                call = replace(self._reader.read_call(step.action), args=args)
                result = ToolResult(step.content, entry.metadata.is_error, entry.metadata.labels)
                await hooks.check_tool_result(location, tool, call, result, 0)
            case "output":
                await hooks.check_output(location, self._reader.read_reply(step))
            case "agent_shutdown":
                await hooks.record_shutdown(entry.metadata.shutdown_reason)


def _get_location(step: RecordedStep) -> StepLocation:
    return StepLocation(step.entry.subject, step.entry.action_id, step.entry.parent_action_id)


def _is_requested_by_model(step: RecordedStep) -> bool:
    """A template's calls do not count as repeats."""
    action = step.action
    siblings = reversed(action.parent.children) if action.parent else ()
    return any(sibling.requested_calls.get(action.id) is action for sibling in siblings)


def _build_tool(description: JsonObject, root: Path | None) -> Tool:
    """Return the part of a recorded tool that rules read: effect, source, parameters and root."""
    properties = description["schema"].get("properties")
    schema = {"properties": properties if isinstance(properties, dict) else {}}
    name, effect, source = description["name"], description["effect"], description["source"]
    return Tool(name, "", schema, effect, _refuse_run, source, root=root)


async def _refuse_run(*_: object) -> NoReturn:
    raise AssertionError("A replay runs no tool.")
