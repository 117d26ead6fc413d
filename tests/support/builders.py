"""Builders for policies and tools, and `run_turn`, for tests of the hooks and the agent loop."""

from dataclasses import dataclass

from hookbench.engine.agent.agent import Agent
from hookbench.engine.agent.result import TurnResult
from hookbench.engine.events import StepRecorded
from hookbench.engine.hooks.approvals.grants import MemoryGrantStore
from hookbench.engine.hooks.desk import Authority
from hookbench.engine.hooks.policy import Policy
from hookbench.engine.tools.base import Tool
from tests.support.scripted import EventRecorder, ScriptedModel

KEY = "sk-" + "a1B2c3D4" * 4
RUN_ALL = {"profile": "sequential/run_all"}
STOP = {"profile": "sequential/first_deny", "on_approval": "stop"}
RESUME = {"profile": "sequential/first_deny", "on_approval": "resume"}
STRICTEST = {"profile": "parallel/strictest", "on_transform_conflict": "deny"}
CONFLICT_ASKS = {"profile": "parallel/strictest", "on_transform_conflict": "approval"}
UNANIMOUS = {"profile": "parallel/unanimous", "on_disagreement": "deny"}
DISAGREEMENT_ASKS = {"profile": "parallel/unanimous", "on_disagreement": "approval"}
COMPOSITIONS = [RUN_ALL, STOP, RESUME, STRICTEST, CONFLICT_ASKS, UNANIMOUS, DISAGREEMENT_ASKS]


def format_composition(composition):
    return "-".join(composition.values())


def make_binding(kind, at=None, **config):
    return {"kind": f"hookbench.{kind}", "config": config} | ({"at": at} if at else {})


def make_rules(*rules, unmatched="allow"):
    """A rules binding. A rule without an id is named after its action."""
    return make_binding(
        "rules", rules=[{"id": r["action"]} | r for r in rules], unmatched=unmatched
    )


def make_rule(action, **keys):
    return {"action": action, **keys}


def make_document(*bindings, composition=RUN_ALL, mode="enforce", **members):
    return {
        "declaration": "agent-hooks-declaration/1.0",
        "configuration": {
            "mode": mode,
            "composition": composition,
            "approval": {"resolver": "hookbench"},
            "timeouts": {"approval_resolver_ms": None},
        },
        "bindings": [{"id": f"b{n}"} | b for n, b in enumerate(bindings or [make_rules()])],
        **members,
    }


def make_policy(*bindings, **options):
    return Policy(make_document(*bindings, **options))


def make_tool(name="demo.act", effect="write", result="done", source="builtin", **properties):
    """Return a tool that returns `result`, or raises it."""

    async def run_tool(args, scope):
        if isinstance(result, BaseException):
            raise result
        return result

    return Tool(name, "", {"type": "object", "properties": properties}, effect, run_tool, source)


@dataclass
class TurnRecord:
    result: TurnResult
    sink: EventRecorder
    model: ScriptedModel

    @property
    def executed_args(self):
        return [result.call.args for result in self.result.calls if result.ran]

    @property
    def statuses(self):
        return [result.status for result in self.result.calls]

    @property
    def tool_results(self):
        """The tool results in the model's last request."""
        return [m.content for m in self.model.requests[-1].messages if m.role == "tool"]

    def get_steps(self, point):
        steps = self.sink.get_events(StepRecorded)
        return [s for s in steps if s.record["interception_point"] == point and not s.is_partial]

    def get_verdict(self, point):
        return self.get_steps(point)[-1].record["verdict"]


async def run_turn(
    *replies,
    tools=(),
    request="go",
    history=(),
    approver=None,
    grants=None,
    conversation_id="chat",
    **options,
):
    """Run one turn in a new session. After `replies`, the model answers "ok"."""
    model, sink = ScriptedModel(*replies, "ok"), EventRecorder()
    authority = Authority(approver, grants or MemoryGrantStore(), conversation_id)
    async with Agent(model, tools, authority=authority, sink=sink, **options) as agent:
        return TurnRecord(await agent.run(request, history), sink, model)


async def segment_by_delta(deltas):
    """A segmenter that does not depend on the clock."""
    async for delta in deltas:
        yield delta
