import json
import re
from pathlib import Path

import pytest

import hookbench
from hookbench import Policy, Workspace, verify_trace
from hookbench.engine.hooks.policy.lint import lint_policy
from hookbench.engine.models.registry.profiles import Profile
from hookbench.engine.models.registry.providers import Provider
from tests.support.builders import run_turn
from tests.support.programs import read_code_blocks, run_program
from tests.support.scripted import ScriptedModel, make_call
from tests.support.server import make_text_response, make_tool_call_response

ROOT = Path(__file__).parents[1]
LIBRARY_PAGE = ROOT / "docs" / "library.md"


async def test_library_examples_print_documented_output(workbench, server, tmp_path):
    profile = Profile(name="starter", kind="compatible", model="m", base_url=server.url)
    await workbench.save_profile(profile)
    refund, done = (
        make_tool_call_response("refund", order="A1", amount=20),
        make_text_response("Done."),
    )
    server.queue_responses(refund, done, make_text_response("Two."), make_text_response("Three."))
    server.queue_responses(make_tool_call_response("get_status", order="A1"), refund, done)
    server.queue_responses(make_tool_call_response("refund", order="A1", amount=500), done)
    server.queue_responses(make_text_response("Hello."), refund, done, make_text_response("Hello"))
    output = run_program(read_code_blocks(LIBRARY_PAGE, "python"), tmp_path)
    assert output == "".join(read_code_blocks(LIBRARY_PAGE, "text"))
    assert verify_trace(tmp_path / "own.jsonl").title == "Refund 20 on order A1."


@pytest.mark.starter
def test_first_library_example_works_with_real_starter(starter, tmp_path):
    output = run_program(read_code_blocks(LIBRARY_PAGE, "python")[:1], tmp_path)
    assert output == read_code_blocks(LIBRARY_PAGE, "text")[0]


def test_contributing_examples_define_working_extensions():
    provider, toolset, binding = read_code_blocks(ROOT / "docs" / "contributing.md", "python")
    assert eval(provider, {"Provider": Provider}).kind == "example"
    exec(toolset + binding, namespace := {})
    agent = hookbench.Agent(
        ScriptedModel(make_call("ids.generate"), "ok"), [namespace["IdToolset"]()]
    )
    assert len(agent.run_sync("Go").calls[0].value) == 36
    interceptor = namespace["SizeLimitConfig"](max_characters=3).create_interceptor(None)
    context = {"interception_point": "post_tool_call", "target": "long"}
    assert interceptor.intercept(context).reason == "size_limit"


def test_library_page_names_every_export():
    page = LIBRARY_PAGE.read_text(encoding="utf-8")
    undocumented = [name for name in hookbench.__all__ if not re.search(rf"\b{name}\b", page)]
    assert undocumented == []


@pytest.mark.parametrize(
    "page", [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")], ids=lambda page: page.name
)
def test_relative_links_resolve(page):
    broken_links = []
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text(encoding="utf-8")):
        file_name, _, anchor = link.partition("#")
        target = page.parent / file_name if file_name else page
        if not target.exists() or (anchor and anchor not in list_anchors(target)):
            broken_links.append(link)
    assert broken_links == []


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


async def test_example_policy_matches_its_description(workspace):
    example = Policy(json.loads(read_code_blocks(ROOT / "docs" / "policy.md", "json")[0]))
    paths = ("notes/a", "notes/.env", "b")
    calls = [make_call("files.write", path=path, content="x") for path in paths]
    turn = await run_turn(calls, tools=Workspace(workspace), policy=example)
    reasons = [step.record["verdict"].get("reason") for step in turn.get_steps("pre_tool_call")]
    assert turn.statuses == ["ok", "blocked", "blocked"]
    assert (reasons[1:], lint_policy(example)) == (["rule:no-env", "approval:nobody"], [])
