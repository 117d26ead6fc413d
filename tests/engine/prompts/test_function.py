import json

import pytest

from hookbench.engine.agent.agent import Agent
from hookbench.engine.prompts.diagnostics import RenderError
from hookbench.engine.prompts.function import PreviewContext
from hookbench.engine.prompts.loader import load_function
from hookbench.engine.tools.base import Tool, ToolResult
from hookbench.engine.tools.pure import PURE_TOOLS
from tests.support.scripted import EventRecorder, ScriptedModel, make_call

GREETING = {
    "input_variables": [{"name": "who", "default": "friend"}],
    "execution_settings": {"default": {"temperature": 0.1, "response_format": "json_object"}},
}


@pytest.fixture
def make_function(files):
    return lambda template, config=None: (
        load_function(files, template, json.dumps(config or {})).function
    )


@pytest.mark.parametrize(
    ("arguments", "text"), [({}, "[friend]"), ({"who": ""}, "[]"), ({"WHO": "Ada"}, "[Ada]")]
)
async def test_default_applies_to_absent_but_not_empty_value(render_prompt, arguments, text):
    assert await render_prompt("[{{$who}}]", arguments, GREETING) == [("user", text)]


def test_undeclared_variables_are_required_inputs(make_function):
    inputs = make_function("{{$a}} {{$WHO}} {{f $b c=$d}} {{$A}}", GREETING).inputs
    assert [(i.name, i.default) for i in inputs] == [("who", "friend"), *((n, None) for n in "abd")]


async def test_chat_system_prompt_is_prepended(render_prompt):
    config = {"completion": {"chat_system_prompt": "Rules"}}
    assert await render_prompt("Hi", config=config) == [("system", "Rules"), ("user", "Hi")]


async def test_preview_inserts_placeholder_for_impure_call(render_prompt):
    async def fail_test(*_):
        pytest.fail("It ran.")

    tools = [Tool("files.read", "", {}, "read", fail_test)]
    assert await render_prompt("{{files.read}}", tools=tools) == [
        ("user", "[result of files.read]")
    ]


async def test_run_sends_previewed_messages_with_settings(make_function):
    greet, model = make_function("Hi {{$who}}", GREETING), ScriptedModel("Hello")
    async with Agent(model) as agent:
        assert (await agent.run(greet.invocation({}))).text == "Hello"
    (request,), preview = model.requests, await greet.render({}, PreviewContext([]))
    assert [m.content for m in request.messages] == [m.content for m in preview.messages]
    assert request.settings == {"temperature": 0.1, "response_format": {"type": "json_object"}}


async def test_prompt_tool_model_call_passes_the_hooks(make_function):
    model = ScriptedModel(make_call("Plugin.Function", who="Ada"), "inner", "outer")
    async with Agent(
        model, [make_function("Hi {{$who}}").as_tool()], sink=(sink := EventRecorder())
    ) as agent:
        result = await agent.run("Greet Ada")
    assert (result.calls[0].value, result.text) == ("inner", "outer")
    assert model.requests[1].messages[0].content == "Hi Ada"
    assert sink.points.count("pre_model_call") == 3


async def test_recursive_function_fails_with_one_location(make_function):
    recursive = make_function("{{Plugin.Function}}")
    async with Agent(ScriptedModel(), template_tools=[recursive.as_tool()]) as agent:
        result = await agent.run(recursive.invocation({}))
    assert result.outcome == "error"
    assert "Does Plugin.Function call itself?" in result.problem
    assert result.problem.count("skprompt.txt") == 1


def test_prompt_tool_uses_input_json_schema(make_function):
    count = {"name": "n", "description": "Count", "json_schema": '{"type": "integer"}'}
    assert make_function("{{$n}} {{$a}}", {"input_variables": [count]}).as_tool().parameters == {
        "n": {"description": "Count", "type": "integer"},
        "a": {"type": "string"},
    }


def test_edit_changes_tool_fingerprint(make_function):
    assert make_function("a").as_tool().fingerprint == make_function("a").as_tool().fingerprint
    assert make_function("a").as_tool().fingerprint != make_function("b").as_tool().fingerprint


async def test_values_pass_through_a_prompt_that_does_not_use_them(make_function):
    inner = make_function("{{text.uppercase}}").as_tool()
    model = ScriptedModel("inner", "outer")
    async with Agent(model, template_tools=[inner, *PURE_TOOLS]) as agent:
        await agent.run(make_function("[{{Plugin.Function}}]").invocation({"input": "a"}))
    assert [request.messages[0].content for request in model.requests] == ["A", "[inner]"]


async def test_image_is_sent_to_the_model(make_function):
    function, model = (
        make_function('<message role="user"><image>{{$u}}</image></message>'),
        ScriptedModel("A"),
    )
    async with Agent(model) as agent:
        await agent.run(function.invocation({"u": "data:image/png;base64,AA=="}))
    assert model.requests[0].messages[0].images == ["data:image/png;base64,AA=="]


async def test_render_error_carries_path_line_and_reason(make_function, files):
    with pytest.raises(RenderError) as raised:
        await make_function("\n{{no.such}}").render({}, PreviewContext([]))
    error = raised.value
    assert (error.path, error.line) == (files.prompt, 2)
    assert error.reason == "There is no function named no.such."
    assert str(error) == f"{files.prompt}:2: {error.reason}"


async def test_render_rejects_deeply_nested_argument(make_function):
    value = json.loads("[" * 5000 + "]" * 5000)
    with pytest.raises(RenderError, match='"a" is nested more than 128 levels'):
        await make_function("{{$a}}").render({"a": value}, PreviewContext([]))


def test_deeply_nested_json_schema_is_ignored(make_function):
    variable = {"name": "a", "json_schema": '{"not":' * 5000 + "{}" + "}" * 5000}
    tool = make_function("{{$a}}", {"input_variables": [variable]}).as_tool()
    assert tool.parameters == {"a": {"type": "string"}}


async def test_deeply_nested_call_argument_stays_a_string(render_prompt):
    async def get_type_name(args, _):
        return type(args["x"]).__name__

    tool = Tool("t.type", "", {"properties": {"x": {"type": "array"}}}, "pure", get_type_name)
    assert await render_prompt("{{t.type '[[]]'}}", tools=[tool]) == [("user", "list")]
    with pytest.raises(RenderError, match=r"t\.type"):
        await render_prompt("{{t.type $x}}", {"x": "[" * 5000 + "]" * 5000}, tools=[tool])


async def test_preview_unwraps_tool_result(render_prompt):
    async def echo_input(args, _):
        return ToolResult(args["input"], is_error=args["input"] == "bad")

    tools = [Tool("t.echo", "", {"properties": {"input": {}}}, "pure", echo_input)]
    assert await render_prompt("{{t.echo 'good'}}", tools=tools) == [("user", "good")]
    with pytest.raises(RenderError, match="bad"):
        await render_prompt("{{t.echo 'bad'}}", tools=tools)
