"""A hook session: the emitter, the context builder and the sink that all of its turns share."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from agent_hooks import (
    AgentContextBuilder,
    InterceptionEmitter,
    InterceptionPoint,
    InterceptionRecord,
)

from hookbench.engine.events import Sink
from hookbench.engine.hooks import sdk
from hookbench.engine.hooks.context import Context
from hookbench.engine.hooks.desk import Authority
from hookbench.engine.hooks.emission import Emission
from hookbench.engine.hooks.policy import Policy
from hookbench.engine.messages import generate_id
from hookbench.engine.tools.environment import WorkspaceState
from hookbench.engine.version import __version__

sdk.install_encoder()


@dataclass(frozen=True, slots=True)
class ClientInfo:
    """The program whose steps are checked, as interceptors see it in a context's `agent`."""

    name: str = "hookbench"
    version: str = __version__


class VerdictSource(Protocol):
    """Decides steps. A replay supplies recorded verdicts through this interface."""

    async def decide_step(self, context: Context, emission: Emission) -> InterceptionRecord:
        """Return the record of the step, and leave the permitted target in `context`."""


@dataclass(frozen=True, slots=True)
class _EmitterVerdictSource:
    emitter: InterceptionEmitter

    async def decide_step(self, context: Context, emission: Emission) -> InterceptionRecord:
        if not (reason := context.exceeded_limit):
            return await emission.emit(self.emitter, context)
        self.emitter.record_host_failure(
            InterceptionPoint(context["interception_point"]),
            reason,
            session_id=context["session"]["id"],
            sequence=context["sequence"],
            timestamp=context["timestamp"],
        )
        return self.emitter.take_records()[-1]


class HookSession:
    def __init__(
        self,
        policy: Policy,
        authority: Authority,
        sink: Sink,
        client: ClientInfo,
        workspace: Path | None,
        workspace_state: WorkspaceState,
        verdict_source: VerdictSource | None,
    ) -> None:
        self.id = generate_id()
        self.policy = policy
        self.authority = authority
        self.sink = sink
        self.workspace = workspace
        self.workspace_state = workspace_state
        self.emitter = policy.create_emitter(breakpoints=authority.breakpoints is not None)
        self.verdict_source = verdict_source or _EmitterVerdictSource(self.emitter)
        self.context_builder = AgentContextBuilder(
            agent_id=client.name,
            framework="hookbench",
            agent_version=client.version,
            session_id=self.id,
        )

    @property
    def buffers_output(self) -> bool:
        """Whether a reply's text must be withheld until its final verdict."""
        breakpoints = self.authority.breakpoints
        return self.policy.buffers_output or bool(breakpoints and breakpoints.buffers_output)
