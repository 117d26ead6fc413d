"""`Agent`: a model, its tools and a policy, run by the agent loop."""

import asyncio
from collections.abc import AsyncIterator, Reversible, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Self

from hookbench.engine.agent.blocking import run_blocking
from hookbench.engine.agent.context_window import ContextWindow, MeasuredHistory
from hookbench.engine.agent.event_stream import EventStream
from hookbench.engine.agent.loop import AgentLoop
from hookbench.engine.agent.model_source import ModelSource
from hookbench.engine.agent.result import TurnResult, build_turn_result
from hookbench.engine.agent.tool_context import TurnToolContext
from hookbench.engine.errors import HookbenchError, ModelError, UsageError
from hookbench.engine.events import Event, Sink
from hookbench.engine.hooks.arguments import (
    ApproverArgument,
    PolicyArgument,
    SinkArgument,
    resolve_authority,
    resolve_policy,
    resolve_sink,
)
from hookbench.engine.hooks.desk import Authority
from hookbench.engine.hooks.enforcer import PolicyEnforcer
from hookbench.engine.hooks.segments import Segmenter, segment_by_time
from hookbench.engine.hooks.turn import Turn
from hookbench.engine.invocation import Invocation, TurnInput
from hookbench.engine.messages import Message
from hookbench.engine.models.base import CallingSetting, Model
from hookbench.engine.tools.base import Tool
from hookbench.engine.tools.environment import WorkspaceState
from hookbench.engine.tools.toolsets import ToolsArgument, collect_tools
from hookbench.engine.utils.json_values import JsonObject
from hookbench.engine.utils.masking import Masker
lazy from hookbench.engine.traces.recorder import TraceRecorder


@dataclass(slots=True)
class _Session:
    enforcer: PolicyEnforcer
    resources: AsyncExitStack
    model: Model | None = None
    """Opened in the first turn, where a failure is reported and Stop applies."""
    context_window: ContextWindow = field(default_factory=ContextWindow)


class Agent:
    """Inside `with` or `async with`, turns share one session. Otherwise each turn has its own.

    docs/library.md describes the parameters.
    """

    def __init__(
        self,
        model: str | Model,
        tools: ToolsArgument = (),
        *,
        base_url: str = "",
        api_key: str = "",
        calling: CallingSetting | None = None,
        system: str = "",
        policy: PolicyArgument = None,
        approver: ApproverArgument = None,
        trace: bool | str | Path | None = None,
        sink: SinkArgument = None,
        authority: Authority | None = None,
        template_tools: ToolsArgument = (),
        workspace: str | Path | None = None,
        workspace_state: WorkspaceState | None = None,
        provider: str = "",
        segmenter: Segmenter = segment_by_time,
    ) -> None:
        masker = Masker()
        self.model = model
        self._model_source = ModelSource(model, base_url, api_key, calling, masker)
        self._provider = provider or self._model_source.provider
        self._system = _validate_system_prompt(system)
        self._recorder = None
        if trace is not None and trace is not False:
            self._recorder = TraceRecorder(None if trace is True else trace, masker=masker)
            workspace_state = workspace_state or self._recorder.workspace_state
        self._sinks: list[Sink] = [*filter(None, [self._recorder]), resolve_sink(sink)]
        self._create_enforcer = partial(
            PolicyEnforcer,
            resolve_policy(policy, masker),
            collect_tools(tools),
            authority=resolve_authority(approver, authority),
            sink=self._dispatch_event,
            template_tools=collect_tools(template_tools, "template_tools"),
            workspace=workspace,
            workspace_state=workspace_state or WorkspaceState(),
            segmenter=segmenter,
        )
        self._session: _Session | None = None
        self._is_closed = False
        self._turn_lock = asyncio.Lock()
        self._turn: Turn | None = None
        self._loop: asyncio.AbstractEventLoop | None = None

    async def __aenter__(self) -> Self:
        if self._session:
            raise UsageError("This Agent is already open: `with` blocks cannot be nested.")
        self._is_closed = False
        self._session = await self._open_session()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def __enter__(self) -> Self:
        return run_blocking(self.__aenter__())

    def __exit__(self, *_: object) -> None:
        run_blocking(self.aclose())

    @property
    def can_continue(self) -> bool:
        """False once the agent is closed, or its session's startup was denied."""
        return not self._is_closed and (not self._session or self._session.enforcer.can_continue)

    async def run(
        self,
        request: TurnInput,
        history: Reversible[Message] = (),
        settings: JsonObject | None = None,
        system: str = "",
    ) -> TurnResult:
        """Run one turn after `history`. Expected failures are in the result, and not raised.

        `system` replaces the agent's system prompt for this turn. Neither joins the history.
        """
        return await self._run_turn(request, history, settings, system, None)

    def run_sync(
        self,
        request: TurnInput,
        history: Reversible[Message] = (),
        settings: JsonObject | None = None,
        system: str = "",
    ) -> TurnResult:
        """Like `run`, but block until the turn ends. It also works inside a running event loop."""
        return run_blocking(self.run(request, history, settings, system))

    def stream(
        self,
        request: TurnInput,
        history: Reversible[Message] = (),
        settings: JsonObject | None = None,
        system: str = "",
    ) -> EventStream:
        """Like `run`, but return the turn's events for `async for`, and last its `TurnResult`."""
        return EventStream(partial(self._run_turn, request, history, settings, system), self.stop)

    def stop(self) -> None:
        """Cancel the running turn, whose outcome becomes `cancelled`. Any thread may call this."""
        turn, loop = self._turn, self._loop
        if not (turn and loop):
            return
        with suppress(RuntimeError):  # This thread has no running loop.
            if asyncio.get_running_loop() is loop:
                turn.stop()
                return
        with suppress(RuntimeError):  # The loop has closed, so the turn is over.
            loop.call_soon_threadsafe(turn.stop)

    async def aclose(self) -> None:
        """Cancel any running turn, and end the session."""
        self.stop()
        async with self._turn_lock:
            session, self._session, self._is_closed = self._session, None, True
            if session:
                await session.resources.aclose()

    async def _open_session(self) -> _Session:
        async with AsyncExitStack() as resources:
            if self._recorder:
                await resources.enter_async_context(self._recorder)
            enforcer = await resources.enter_async_context(self._create_enforcer())
            return _Session(enforcer, resources.pop_all())

    @asynccontextmanager
    async def _use_session(self, turn_sink: Sink | None) -> AsyncIterator[_Session]:
        """Yield the open session, or a new one that ends with the block."""
        async with AsyncExitStack() as stack:
            if turn_sink:
                self._sinks.append(turn_sink)
                stack.callback(self._sinks.remove, turn_sink)
            if not (session := self._session):
                session = await self._open_session()
                stack.push_async_exit(session.resources)
            yield session

    async def _run_turn(
        self,
        request: TurnInput,
        history: Reversible[Message],
        settings: JsonObject | None,
        system: str,
        turn_sink: Sink | None,
    ) -> TurnResult:
        _validate_turn_arguments(request, history, settings)
        system = _validate_system_prompt(system) or self._system
        if self._turn_lock.locked() and not (self._turn and self._turn.hooks.is_stopped):
            raise RuntimeError("An agent takes one turn at a time.")
        async with self._turn_lock:
            if self._is_closed:
                return TurnResult("blocked", problem="The session has ended.")
            async with self._use_session(turn_sink) as session:
                self._turn = turn = session.enforcer.create_turn(history)
                self._loop, text = asyncio.get_running_loop(), ""
                try:
                    async with turn:
                        text = await self._run_request(session, turn, request, settings, system)
                except HookbenchError:
                    pass  # The turn's outcome and error message report it.
        return build_turn_result(turn, text, self._recorder.trace_id if self._recorder else "")

    async def _run_request(
        self,
        session: _Session,
        turn: Turn,
        request: TurnInput,
        settings: JsonObject | None,
        system: str,
    ) -> str:
        if session.model is None:
            session.model = await session.resources.enter_async_context(self._model_source.open())
        await turn.start(session.model.name, self._provider)
        tools: Sequence[Tool] = session.enforcer.tools
        context = TurnToolContext(turn, session.model, tools, session.enforcer.all_tools)
        settings = settings or {}
        if isinstance(request, Invocation):
            arguments = await turn.check_invocation(request.function, request.arguments)
            messages, prompt_settings = await request.render(arguments, context)
            for message in messages:
                await turn.transcript.add_message(message)
            settings, tools = settings | prompt_settings, request.select_tools(context)
        else:
            await turn.check_input(request)
        loop = AgentLoop(
            turn,
            session.model,
            turn.transcript,
            context.create_child,
            MeasuredHistory(turn.history, system),
            session.context_window,
        )
        reply = await loop.run_until_answer(tools, settings)
        if not (reply.text.strip() or reply.reasoning):
            raise ModelError(
                "The model gave an empty reply. Some servers do that when the conversation is "
                "larger than the context size that they loaded."
            )
        return (await turn.check_output(reply)).text

    async def _dispatch_event(self, event: Event) -> None:
        for sink in self._sinks:
            await sink(event)


def _validate_system_prompt(system: object) -> str:
    if not isinstance(system, str):
        raise UsageError(f"system must be a str, got {system!r}.")
    return system


def _validate_turn_arguments(request: object, history: object, settings: object) -> None:
    if not isinstance(request, str | Message | Invocation):
        raise UsageError(
            f"request must be a str, a Message or a prompt invocation, got {request!r:.200}. "
            "Pass earlier messages as history."
        )
    # A stored history is not a sequence, and is read only as far as the context window reaches.
    items = history if isinstance(history, Sequence) else ()
    if not isinstance(history, Reversible) or not all(isinstance(m, Message) for m in items):
        raise UsageError(
            f"history must be a list of Message objects, such as result.messages, "
            f"got {history!r:.200}."
        )
    if not isinstance(settings, dict | None):
        raise UsageError(f'settings must be a dict such as {{"temperature": 0}}, got {settings!r}.')
