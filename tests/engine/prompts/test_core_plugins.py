import re

import pytest

from hookbench.engine.agent.agent import Agent
from hookbench.engine.errors import PromptError
from hookbench.engine.prompts.lint.linter import lint_function
from hookbench.engine.prompts.loader import load_function
from hookbench.engine.tools.pure import PURE_TOOLS
from tests.support.scripted import EventRecorder, ScriptedModel

DATE = r"\d{4}-\d\d-\d\d"
CALLS = [
    ("time.Time", r"\d\d:\d\d:\d\d"),
    ("TimePlugin.UtcNow", rf"{DATE}T[\d:]{{8}}\+00:00"),
    ("time.timeZoneOffset", r"[+-]\d\d:\d\d"),
    ("time.TimeZoneName", r".+"),
    ("time.Second", r"\d\d?"),
    ("time.month_number", r"\d\d?"),
    ("time.day_of_week", r"\w+day"),
    ("time.DaysAgo '3'", DATE),
    ("time.days_ago days='3'", DATE),
    ("text.TrimStart ' a '", "a "),
    ("TextPlugin.trim_end ' a '", " a"),
    ("text.Concat 'a' input2='b'", "ab"),
    ("math.Add '1' amount='2'", "3"),
    ("MathPlugin.Subtract value='5' Amount='2'", "3"),
]


@pytest.mark.parametrize(("call", "result"), CALLS)
async def test_core_plugin_call_renders_and_passes_lint(render_prompt, files, call, result):
    template = f"{{{{{call}}}}}"
    [(_, text)] = await render_prompt(template)
    assert re.fullmatch(result, text)
    assert lint_function(load_function(files, template, "{}"), template, "{}", PURE_TOOLS) == []


async def test_days_ago_rejects_out_of_range_date(render_prompt):
    with pytest.raises(PromptError, match="is out of range"):
        await render_prompt("{{time.DaysAgo '99999999999'}}")


async def test_core_plugin_call_passes_the_hooks(files):
    function = load_function(files, "{{text.Concat 'a' input2='b'}}", "{}").function
    model, sink = ScriptedModel("Done"), EventRecorder()
    async with Agent(model, template_tools=PURE_TOOLS, sink=sink) as agent:
        await agent.run(function.invocation({}))
    assert model.requests[0].messages[0].content == "ab"
    assert "pre_tool_call" in sink.points
