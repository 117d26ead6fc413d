import json

import pytest

from hookbench.engine.agent.agent import Agent
from hookbench.engine.prompts.loader import load_function
from hookbench.engine.tools.pure import PURE_TOOLS
from tests.support.scripted import EventRecorder, ScriptedModel, make_call

OFFERED = [tool for tool in PURE_TOOLS if tool.name in ("time.now", "math.add", "math.sqrt")]


@pytest.fixture
def load_with_choice(files):
    def load_with_choice(behavior):
        config = {"execution_settings": {"default": {"function_choice_behavior": behavior}}}
        return load_function(files, "Go", json.dumps(config))

    return load_with_choice


async def run_agent(request, *replies, tools=OFFERED, **options):
    model = ScriptedModel(*replies)
    async with Agent(model, tools, template_tools=PURE_TOOLS, **options) as agent:
        return await agent.run(request), model.requests


def get_tool_names(request):
    return [tool["name"] for tool in request.tools]


@pytest.mark.parametrize(
    ("behavior", "offered"),
    [
        (None, []),
        ({"type": "none", "functions": ["math.add"]}, []),
        ("Auto", ["time.now", "math.add", "math.sqrt"]),
        ({"type": "auto", "functions": []}, []),
        ({"type": "auto", "functions": ["Text.Trim", "math-add"]}, ["text.trim", "math.add"]),
        ({"filters": {"excluded_plugins": ["math"]}}, ["time.now"]),
        ({"filters": {"included_functions": ["math-sqrt"]}}, ["math.sqrt"]),
    ],
)
async def test_request_contains_selected_tools(load_with_choice, behavior, offered):
    _, (request,) = await run_agent(load_with_choice(behavior).function.invocation({}), "Done")
    assert (get_tool_names(request), request.settings) == (offered, {})


async def test_unselected_tool_does_not_run(load_with_choice):
    prompt = load_with_choice({"type": "auto", "functions": ["math.add"]}).function
    result, _ = await run_agent(prompt.invocation({}), make_call("time.now"), "Done")
    assert [tool_call.ran for tool_call in result.calls] == [False]


async def test_required_choice_applies_to_first_request_only(load_with_choice):
    prompt = load_with_choice({"type": "required", "functions": ["math.add"]}).function
    result, (first, second) = await run_agent(
        prompt.invocation({}), make_call("math.add", a=1, b=2), "3"
    )
    assert (get_tool_names(first), first.settings) == (["math.add"], {"tool_choice": "required"})
    assert (get_tool_names(second), second.settings) == ([], {})
    assert (result.calls[0].value, result.text) == (3, "3")


async def test_nested_prompt_tool_calls_pass_the_hooks(load_with_choice):
    tools, sink = [load_with_choice("auto").function.as_tool(), *OFFERED], EventRecorder()
    replies = make_call("Plugin.Function"), make_call("math.sqrt", number=9), "inner", "outer"
    result, requests = await run_agent("Hi", *replies, tools=tools, sink=sink)
    assert get_tool_names(requests[1]) == ["time.now", "math.add", "math.sqrt"]
    assert requests[2].messages[-1].content == "3"
    assert [tool_call.value for tool_call in result.calls] == ["inner", 3]
    assert [m.role for m in result.messages] == ["user", "assistant", "tool", "assistant"]
    assert sink.points.count("pre_tool_call") == 2


@pytest.mark.parametrize(
    ("behavior", "expected_error"),
    [
        ({"type": "auto", "functions": ["no.such"]}, "no function named no.such"),
        ({"type": "required", "functions": []}, "requires a call, but no function"),
    ],
)
async def test_unsatisfiable_choice_fails_before_model_call(
    load_with_choice, behavior, expected_error
):
    result, requests = await run_agent(load_with_choice(behavior).function.invocation({}))
    assert (result.outcome, requests) == ("error", [])
    assert expected_error in result.problem


@pytest.mark.parametrize(
    "behavior", ["always", {"functions": "a.b"}, {"functions": [1]}, {"filters": {"only": []}}]
)
def test_invalid_choice_fails_to_load(load_with_choice, behavior):
    loaded = load_with_choice(behavior)
    assert not loaded.function
    assert "function_choice_behavior m" in loaded.diagnostics[0].message
