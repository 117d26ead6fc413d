"""`PolicyEnforcer`: takes steps through the hooks, and has no loop of its own."""

import asyncio
from collections.abc import Iterable, Reversible
from pathlib import Path
from typing import Self

from hookbench.engine.errors import BlockedError
from hookbench.engine.events import SessionStarted
from hookbench.engine.hooks.arguments import (
    ApproverArgument,
    PolicyArgument,
    SinkArgument,
    resolve_authority,
    resolve_policy,
    resolve_sink,
)
from hookbench.engine.hooks.desk import Authority
from hookbench.engine.hooks.segments import Segmenter, segment_by_time
from hookbench.engine.hooks.session import ClientInfo, HookSession, VerdictSource
from hookbench.engine.hooks.turn import Turn
from hookbench.engine.hooks.turn_hooks import TurnHooks
from hookbench.engine.messages import Message
from hookbench.engine.tools.base import Tool
from hookbench.engine.tools.environment import WorkspaceState
from hookbench.engine.tools.toolsets import ToolsArgument, collect_tools
from hookbench.engine.utils.json_values import JsonObject


class PolicyEnforcer:
    """One hook session, whose turns may run concurrently. Close it with `async with`."""

    def __init__(
        self,
        policy: PolicyArgument = None,
        tools: ToolsArgument = (),
        *,
        approver: ApproverArgument = None,
        sink: SinkArgument = None,
        client: ClientInfo | None = None,
        authority: Authority | None = None,
        template_tools: ToolsArgument = (),
        workspace: str | Path | None = None,
        workspace_state: WorkspaceState | None = None,
        segmenter: Segmenter = segment_by_time,
        verdict_source: VerdictSource | None = None,
    ) -> None:
        """`template_tools` may be called by a prompt's template, and are not offered to a model.

        `workspace` is the base of relative paths for tools that have no root of their own.
        """
        self.tools = collect_tools(tools)
        template_tools = collect_tools(template_tools, "template_tools")
        tools_by_name = {tool.name: tool for tool in (*template_tools, *self.tools)}
        self.all_tools = list(tools_by_name.values())
        tool_root = next((tool.root for tool in self.all_tools if tool.root), None)
        self._session = HookSession(
            resolve_policy(policy),
            resolve_authority(approver, authority),
            resolve_sink(sink),
            client or ClientInfo(),
            Path(workspace).resolve() if workspace else tool_root,
            workspace_state or WorkspaceState(),
            verdict_source,
        )
        self._segmenter = segmenter
        self._startup_lock = asyncio.Lock()
        self._is_started = False
        self._block_reason = ""
        self._turns: list[Turn] = []
        """The open turns, and last the newest one, whose outcome is the reason for shutdown."""

    @property
    def can_continue(self) -> bool:
        """False once the session has ended, or its startup was denied."""
        return not self._block_reason

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def create_turn(self, history: Reversible[Message] = (), labels: Iterable[str] = ()) -> Turn:
        """Return a turn that follows `history`, with `labels` and those of its last message."""
        if breakpoints := self._session.authority.breakpoints:
            breakpoints.stepping = False
        turn = Turn(
            self._session, self._start_session, self.tools, history, labels, self._segmenter
        )
        self._turns = [*(other for other in self._turns if not other.outcome), turn]
        return turn

    async def aclose(self) -> None:
        """Cancel the open turns and emit `agent_shutdown`, with the last turn's outcome."""
        for turn in self._turns:
            turn.stop()
            await turn.end("cancelled")
        is_started, self._is_started = self._is_started, False
        self._block_reason = self._block_reason or "The session has ended."
        if is_started:
            last_turn = self._turns[-1]
            reason = last_turn.outcome or "completed"
            await last_turn.hooks.record_shutdown("error" if reason == "blocked" else reason)

    async def _start_session(self, hooks: TurnHooks) -> None:
        """Emit `agent_startup` once. Raise `BlockedError` if the session cannot take a turn."""
        async with self._startup_lock:
            if self._block_reason:
                raise BlockedError(self._block_reason)
            if self._is_started:
                return
            self._is_started = True
            self._block_reason = "The session's startup was interrupted."
            session = self._session
            tools = [self._describe_tool(tool) for tool in self.all_tools]
            workspace = str(session.workspace or "")
            await session.sink(
                SessionStarted(session.id, session.policy.document, tools, workspace)
            )
            try:
                await hooks.check_startup([tool.name for tool in self.all_tools])
            except BlockedError as error:
                self._block_reason = str(error)
                raise
            self._block_reason = ""

    def _describe_tool(self, tool: Tool) -> JsonObject:
        return {
            **tool.definition,
            "effect": tool.effect,
            "source": tool.source,
            "fingerprint": tool.fingerprint,
            "offered": tool in self.tools,
        }
