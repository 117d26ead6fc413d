"""Runs one case: a single model call through the hooks, whose tool calls are never run."""

import time

from hookbench.engine.errors import BlockedError, ModelError, RetryableError
from hookbench.engine.evals.fitness.cases import FitnessCase
from hookbench.engine.evals.fitness.scoring import Trial
from hookbench.engine.events import discard_event
from hookbench.engine.hooks.enforcer import PolicyEnforcer
from hookbench.engine.hooks.policy import Policy
from hookbench.engine.models.base import Model, ToolDefinition
from hookbench.engine.models.retries import RetryBackoff
from hookbench.engine.tools.base import Tool, ToolContext
from hookbench.engine.utils.json_values import Json, JsonObject

MAX_REPLY_TOKENS = 512
"""Includes reasoning."""


async def run_trial(
    model: Model, case: FitnessCase, policy: Policy, max_tokens: int = MAX_REPLY_TOKENS
) -> Trial:
    """Return the reply of `model` to `case`. The duration is that of the last attempt."""
    *history, user_message = case.messages
    # A case may define a name twice, which the enforcer would reject.
    tools = {definition["name"]: _create_stub_tool(definition) for definition in case.tools}
    settings = {"temperature": 0, "max_tokens": max_tokens}
    backoff = RetryBackoff(discard_event)
    start_time = time.perf_counter()
    try:
        async with (
            PolicyEnforcer(policy, list(tools.values())) as enforcer,
            enforcer.create_turn(history) as turn,
        ):
            await turn.check_input(user_message)
            await turn.prepare_model(model)
            while True:
                start_time = time.perf_counter()
                try:
                    reply = await turn.call_model(model, settings=settings)
                    break
                except RetryableError as error:
                    await backoff.wait_before_retry(error)
            trial = Trial(case, reply.calls, reply.usage, time.perf_counter() - start_time)
            if not reply.calls:
                await turn.check_output(reply)
    except (BlockedError, ModelError) as error:
        return Trial(case, [], None, time.perf_counter() - start_time, str(error))
    return trial


def _create_stub_tool(definition: ToolDefinition) -> Tool:
    async def run_stub(args: JsonObject, context: ToolContext) -> Json:
        return None

    return Tool(
        definition["name"], definition["description"], definition["schema"], "pure", run_stub
    )
