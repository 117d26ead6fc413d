"""The calls that a template or a running tool makes. They pass the hooks like the model's."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from hookbench.engine.agent.loop import AgentLoop
from hookbench.engine.agent.tool_runner import run_tool_call
from hookbench.engine.errors import BlockedError, ToolError
from hookbench.engine.hooks.guarded_call import GuardedCall
from hookbench.engine.hooks.transcript import Transcript
from hookbench.engine.hooks.turn import Turn
from hookbench.engine.messages import Message, ToolCall, generate_id
from hookbench.engine.models.base import Model
from hookbench.engine.tools.base import Tool, find_tool
from hookbench.engine.tools.environment import CallEnvironment
from hookbench.engine.utils.json_values import Json, JsonObject, as_text

MAX_NESTING_DEPTH = 8


@dataclass(frozen=True, slots=True)
class TurnToolContext:
    """The `ToolContext` of `call`, or without one, of the turn's own template."""

    turn: Turn
    model: Model
    enabled_tools: Sequence[Tool]
    all_tools: Sequence[Tool]
    depth: int = 0
    call: GuardedCall | None = None

    @property
    def model_name(self) -> str:
        return self.model.name

    @property
    def environment(self) -> CallEnvironment:
        return self.call.environment if self.call else CallEnvironment()

    @property
    def parent_action(self) -> str:
        return self.call.call.id if self.call else ""

    def create_child(self, call: GuardedCall) -> Self:
        self._check_depth(call.name)
        return replace(self, call=call, depth=self.depth + 1)

    def find_tool(self, name: str) -> Tool:
        return find_tool(self.all_tools, name)

    async def call_tool(self, tool: Tool, args: JsonObject) -> Json:
        call = ToolCall(generate_id(), tool.name, args)
        self._check_depth(tool.name)
        guarded = self.turn.guard_call(call, [tool], self.parent_action, is_from_model=False)
        await run_tool_call(guarded, self.create_child(guarded))
        result = guarded.result
        if result.status == "blocked":
            raise BlockedError(result.value)
        if result.status != "ok":
            raise ToolError(as_text(result.value))
        return result.value

    async def call_model(
        self, messages: Sequence[Message], settings: JsonObject, tools: Sequence[Tool] = ()
    ) -> str:
        transcript = Transcript(self.parent_action)
        transcript.messages += messages
        loop = AgentLoop(self.turn, self.model, transcript, self.create_child)
        return (await loop.run_until_answer(tools, settings)).text

    def _check_depth(self, tool_name: str) -> None:
        if self.depth >= MAX_NESTING_DEPTH:
            raise ToolError(
                f"Calls nest more than {MAX_NESTING_DEPTH} deep. Does {tool_name} call itself?"
            )
