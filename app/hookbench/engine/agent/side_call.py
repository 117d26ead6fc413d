"""A model call that adds no turn to its conversation, such as a title request."""

from dataclasses import replace

from hookbench.engine.agent.agent import Agent
from hookbench.engine.agent.result import TurnResult
from hookbench.engine.events import Event, SessionStarted, Sink, StepRecorded
from hookbench.engine.hooks.policy import Policy
from hookbench.engine.models.base import Model
from hookbench.engine.utils.json_values import JsonObject


async def run_side_call(
    purpose: str,
    text: str,
    *,
    model: Model,
    policy: Policy,
    sink: Sink,
    system: str = "",
    settings: JsonObject | None = None,
) -> TurnResult:
    """Run one turn in its own session, with no tools or approver. `sink` gets only its steps."""

    async def forward_steps(event: Event) -> None:
        if isinstance(event, SessionStarted):
            await sink(replace(event, side_call=purpose))
        elif isinstance(event, StepRecorded):
            # Without an id, a message is stored with its step, not resolved in the message tree.
            request = [replace(message, id="") for message in event.request]
            metadata = (event.metadata or {}) | {"aside": purpose}
            await sink(replace(event, request=request, metadata=metadata))

    async with Agent(model, policy=policy, sink=forward_steps) as agent:
        return await agent.run(text, settings=settings, system=system)
