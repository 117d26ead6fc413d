from types import SimpleNamespace

import pytest

from hookbench.engine.agent.agent import Agent
from hookbench.engine.hooks.approvals import Approved
from hookbench.engine.hooks.policy import budgets
from hookbench.engine.messages import Usage
from hookbench.engine.models.base import Finish
from hookbench.engine.tools.functions import function_tool
from tests.support.builders import make_binding, make_policy, make_rules, make_tool, run_turn
from tests.support.scripted import ScriptedModel, make_call

TOOLS = [make_tool(effect="read")]


def make_budget_policy(**limits):
    return make_policy(make_rules(unmatched="ask"), make_binding("budget", **limits))


def make_calls(*values):
    return [make_call("demo.act", n=value) for value in values]


@pytest.mark.parametrize(("steps", "outcome"), [(2, "blocked"), (3, "completed")])
async def test_step_budget_counts_model_calls(steps, outcome):
    turn = await run_turn(*make_calls(1, 2), tools=TOOLS, policy=make_budget_policy(steps=steps))
    assert (turn.result.outcome, len(turn.model.requests)) == (outcome, steps)


async def test_budget_resets_each_turn():
    async with Agent(ScriptedModel("one", "two"), policy=make_budget_policy(steps=1)) as agent:
        assert [(await agent.run("go")).text for _ in range(2)] == ["one", "two"]


async def test_token_budget_uses_reported_usage():
    class UsageReportingModel(ScriptedModel):
        async def stream(self, request):
            yield Finish("tool_calls", make_calls(1), Usage(900, 101))

    async with Agent(UsageReportingModel(), TOOLS, policy=make_budget_policy(tokens=1000)) as agent:
        result = await agent.run("go")
    assert result.problem.endswith("(budget:tokens): Exceeded the limit of 1,000 tokens.")
    assert [call_result.ran for call_result in result.calls] == [False]


async def test_token_budget_estimates_missing_usage():
    turn = await run_turn(
        *make_calls(1), request="word " * 1000, tools=TOOLS, policy=make_budget_policy(tokens=1000)
    )
    assert "budget:tokens" in turn.result.problem


@pytest.mark.parametrize(("slow", "outcome"), [("tool", "blocked"), ("approver", "completed")])
async def test_time_budget_counts_tool_time_but_not_approval_time(monkeypatch, slow, outcome):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(budgets, "time", clock)

    async def run_job():
        clock.now += 100 if slow == "tool" else 0

    async def decide(approval):
        clock.now += 100 if slow == "approver" else 0
        return Approved()

    turn = await run_turn(
        make_call("run_job"),
        tools=[function_tool(run_job)],
        policy=make_budget_policy(seconds=60),
        approver=SimpleNamespace(decide=decide),
    )
    assert turn.result.outcome == outcome


@pytest.mark.parametrize(
    ("values", "ran", "outcome"),
    [
        ("aaaa", 3, "blocked"),
        ("abababab", 7, "blocked"),
        ("aaa", 3, "completed"),
        ("abacadaea", 9, "completed"),
    ],
)
async def test_default_policy_blocks_repeated_identical_calls(values, ran, outcome):
    turn = await run_turn(*make_calls(*values), tools=TOOLS)
    assert (len(turn.executed_args), turn.result.outcome) == (ran, outcome)
