from dataclasses import replace

import pytest

from hookbench.engine.agent.tool_context import MAX_NESTING_DEPTH
from hookbench.engine.hooks.approvals import Approved
from hookbench.engine.invocation import Invocation
from hookbench.engine.messages import Message
from hookbench.engine.prompts.loader import load_library
from hookbench.engine.tools.pure import PURE_TOOLS
from tests.support.builders import (
    make_binding,
    make_policy,
    make_rule,
    make_rules,
    make_tool,
    run_turn,
)
from tests.support.scripted import ScriptedApprover, make_call


@pytest.fixture
def load_prompts(tmp_path):
    def load_templates(**templates):
        for name, template in templates.items():
            (directory := tmp_path / "P" / name).mkdir(parents=True)
            (directory / "skprompt.txt").write_text(template)
        return {function.name: function for function in load_library(tmp_path / "P").functions}

    return load_templates


def get_prompts(turn):
    return [request.messages[-1].content for request in turn.model.requests]


async def test_template_calls_pass_hooks_under_parent_action(load_prompts):
    functions = load_prompts(
        Outer="Say {{P.Inner $input}}", Inner="Rhyme {{text.uppercase $input}}"
    )
    turn = await run_turn(
        "hat",
        request=functions["Outer"].invocation({"input": "cat"}),
        template_tools=[*PURE_TOOLS, functions["Inner"].as_tool()],
    )
    assert get_prompts(turn) == ["Rhyme CAT", "Say hat"]
    inner, upper = turn.get_steps("pre_tool_call")
    assert (inner.parent_action, upper.parent_action) == ("", inner.action)
    assert [step.parent_action for step in turn.get_steps("post_model_call")] == [inner.action, ""]
    assert turn.sink.released_text == "ok"
    assert [m.content for m in turn.result.messages] == ["Say hat", "ok"]


async def test_nested_prompt_counts_against_turn_budget(load_prompts):
    tools = [load_prompts(Ask="Hello")["Ask"].as_tool()]
    policy = make_policy(make_rules(), make_binding("budget", steps=2))
    turn = await run_turn(make_call("P.Ask"), "inner", tools=tools, policy=policy)
    assert [result.value for result in turn.result.calls] == ["inner"]
    assert "budget:steps" in turn.result.problem


@pytest.mark.parametrize(
    ("approver", "outcome"), [(None, "blocked"), (ScriptedApprover(Approved()), "completed")]
)
async def test_template_call_requires_approval(load_prompts, approver, outcome):
    invocation = load_prompts(Ask="{{demo.act}}")["Ask"].invocation({})
    turn = await run_turn(request=invocation, template_tools=[make_tool()], approver=approver)
    assert (turn.result.outcome, get_prompts(turn)) == (outcome, ["done"] if approver else [])


async def test_template_calls_do_not_count_as_repeats(load_prompts):
    invocation = load_prompts(Ask="{{text.uppercase 'a'}}" * 5)["Ask"].invocation({})
    assert get_prompts(await run_turn(request=invocation, template_tools=PURE_TOOLS)) == ["AAAAA"]


async def test_recursive_prompt_stops_at_depth_limit(load_prompts):
    loop = load_prompts(Loop="{{P.Loop}}")["Loop"]
    turn = await run_turn(request=loop.invocation({}), template_tools=[loop.as_tool()])
    assert turn.result.outcome == "error"
    assert "Does P.Loop call itself?" in turn.result.problem
    assert (
        len(turn.get_steps("pre_tool_call"))
        == len(turn.get_steps("post_tool_call"))
        == MAX_NESTING_DEPTH
    )


async def test_template_renders_with_permitted_arguments(load_prompts):
    invocation = load_prompts(Ask="{{text.uppercase $input}}")["Ask"].invocation({"input": "cat"})
    options = {"request": invocation, "template_tools": PURE_TOOLS}
    rewrites = make_policy(make_rules(make_rule("rewrite", at="input", text="cat", replace="dog")))
    assert get_prompts(await run_turn(policy=rewrites, **options)) == ["DOG"]
    assert (
        await run_turn(policy=make_policy(make_rules(make_rule("deny", at="input"))), **options)
    ).executed_args == []


async def test_invocation_uses_its_settings_and_no_tools():
    async def render_prompt(arguments, scope):
        return [Message("user", scope.model_name)], {"temperature": 0}

    [request] = (
        await run_turn(request=Invocation("P.F", {}, render_prompt), tools=[make_tool()])
    ).model.requests
    assert (request.settings, request.tools) == ({"temperature": 0}, [])


async def test_denied_nested_result_is_withheld_from_calling_tool():
    async def run_tool(args, scope):
        return await scope.call_tool(scope.find_tool("inner"), {})

    tools = [
        replace(make_tool("demo.outer"), run=run_tool),
        make_tool("demo.inner", result="FORBIDDEN"),
    ]
    policy = make_policy(make_rules(make_rule("deny", at="post_tool_call", tool="demo.inner")))
    turn = await run_turn(make_call("demo.outer"), tools=tools, policy=policy)
    assert turn.tool_results == ["Blocked by the policy at post_tool_call (rule:deny)."]
