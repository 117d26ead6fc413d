"""The real starter model, and llama.cpp's real grammar engine."""

import pytest

from hookbench.engine.agent.agent import Agent
from hookbench.engine.calling.grammar import argument_lists
from hookbench.engine.calling.modes import CallingModel
from hookbench.engine.calling.syntax import Cursor
from hookbench.engine.calling.validation import get_validation_error
from hookbench.engine.events import discard_event
from hookbench.engine.home import RESOURCES
from hookbench.engine.hooks.policy import Policy
from hookbench.engine.models.base import Request
from hookbench.engine.models.registry.profiles import STARTER_PROFILE
from hookbench.engine.settings import ChatSetup
from tests.support.calling import collect_stream, make_tool_definition, make_user_message
from tests.support.scripted import make_call

pytestmark = pytest.mark.starter
SETTINGS = {"temperature": 0, "max_tokens": 24}


@pytest.fixture
async def model(workbench, starter):
    async with workbench.models.acquire_model(STARTER_PROFILE) as lent:
        await lent.prepare(discard_event)
        yield lent


async def test_the_starter_writes_a_file_does_sums_and_makes_small_talk(
    workbench, model, workspace
):
    policy = Policy.load(RESOURCES / "policies" / "trusted-workspace.json")
    tools = (
        await workbench.tool_registry.build_catalog(ChatSetup(workspace=str(workspace)), policy)
    ).enabled_tools
    history = []
    async with Agent(CallingModel(model), tools, policy=policy, workspace=workspace) as agent:

        async def ask(text):
            turn = await agent.run(text, history, SETTINGS)
            assert turn.outcome == "completed"
            history.extend(turn.messages)
            return turn.text, {each.call.name: each.value for each in turn.calls}

        text, ran = await ask("What is the capital of France?")
        assert "Paris" in text and not ran
        _, ran = await ask("Write hello world to hello.txt")
        assert list(ran) == ["files.write"]
        assert (workspace / "hello.txt").read_text() == "hello world"
        text, ran = await ask("What is 17 times 23?")
        assert "391" in text and ran == {"math.multiply": 391}
        _, ran = await ask("What is the current hour number, plus 5?")
        assert ran == {"time.hour": ran["time.hour"], "math.add": ran["time.hour"] + 5}


async def test_whatever_the_grammar_admits_is_valid(model):
    point = make_tool_definition("", x="integer", y_={"type": ["boolean", "null"]})["schema"]
    tools = [
        make_tool_definition("f"),
        make_tool_definition(
            "f", a_="boolean", b_={"enum": ['q"\\', "é\n", 1.5]}, c_={"const": None}
        ),
        make_tool_definition("f", **{"odd name=": "number", "ü": {"$ref": "#/$defs/point"}}),
        make_tool_definition(
            "f", v={"type": "array", "minItems": 1, "items": {"anyOf": [point, {"enum": [1]}]}}
        ),
        make_tool_definition(
            "f", v={"type": "object", "additionalProperties": {"type": "boolean"}}
        ),
        make_tool_definition("f", flag="boolean", next_={"$ref": "#"}),
    ]
    for declared in tools:
        declared["schema"]["$defs"] = {"point": point}
        finished = 0
        for seed in range(4):
            closers = dict.fromkeys('")]},', 6)
            settings = {"temperature": 1.5, "seed": seed, "max_tokens": 80, "logit_bias": closers}
            shape = argument_lists("f", declared["schema"])
            event_recorder = await collect_stream(
                model.stream(Request([make_user_message("Go")], (), settings, shape))
            )
            if event_recorder.finish.reason == "stop":
                finished += 1
                args = Cursor(event_recorder.text, len("f(")).arguments(())
                assert get_validation_error(make_call("f", **args), [declared]) == ""
        assert finished, declared


async def test_an_optional_argument_may_come_before_a_required_one(model):
    shape = argument_lists(
        "f", make_tool_definition("f", a_={"const": 1}, b={"const": 2})["schema"]
    )
    for first, text in [("a", "f(a=1, b=2)"), ("b", "f(b=2)")]:
        settings = {"temperature": 0, "logit_bias": {first: 50, ";": -50}}
        assert (
            await collect_stream(
                model.stream(Request([make_user_message("Go")], (), settings, shape))
            )
        ).text == text
