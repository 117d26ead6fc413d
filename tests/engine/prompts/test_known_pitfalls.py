"""End-to-end regression tests for bugs that users have reported in Semantic Kernel's loaders."""

import json

import pytest

from hookbench.engine.agent.agent import Agent
from hookbench.engine.prompts.loader import load_function
from hookbench.engine.tools.pure import PURE_TOOLS
from tests.support.lint_cases import (
    SYSTEM_MESSAGE,
    make_inputs_config,
    make_settings_config,
    make_user_message,
)
from tests.support.scripted import ScriptedModel


@pytest.fixture
def run_prompt(files):
    async def run_prompt(template, config):
        function = load_function(files, template, json.dumps(config)).function
        async with Agent(model := ScriptedModel("Done"), template_tools=PURE_TOOLS) as agent:
            result = await agent.run(function.invocation({}))
        return model.requests[0], result

    return run_prompt


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({"completion": {"max_tokens": 30}}, {"max_tokens": 30}),
        (make_settings_config(temperature=0.3), {"temperature": 0.3}),
    ],
)
async def test_old_and_new_settings_reach_the_model(run_prompt, config, expected):
    request, _ = await run_prompt("Hi", config)
    assert request.settings == expected


@pytest.mark.parametrize(
    ("template", "config", "contents"),
    [
        ("Fix <p>this</p> façade 東京", {}, ["Fix <p>this</p> façade 東京"]),
        ("{{text.lowercase input='A B'}}", {}, ["a b"]),
        ("Dear {{$to}}", make_inputs_config("to", default="all"), ["Dear all"]),
        (
            SYSTEM_MESSAGE + make_user_message("As <![CDATA[<i></i>]]> does"),
            {},
            ["Rules", "As <i></i> does"],
        ),
        (
            make_user_message("R&amp;D") + make_user_message("B"),
            {"template_format": "handlebars"},
            ["R&D", "B"],
        ),
        (make_user_message("<text>A</text>B<text>C</text>"), {}, ["A\nB\nC"]),
    ],
)
async def test_text_reaches_the_model_unchanged(run_prompt, template, config, contents):
    request, _ = await run_prompt(template, config)
    assert [message.content for message in request.messages] == contents


async def test_unclosed_tag_adds_notice_to_chat(run_prompt):
    request, result = await run_prompt(SYSTEM_MESSAGE + make_user_message("Use <notes>"), {})
    assert len(request.messages) == 1
    assert result.messages[0].role == "notice"
    assert "<notes> is never closed" in result.messages[0].content
