"""The bundled prompts, through the same loader, linter and test runner as a user's."""

from hookbench.engine.evals.prompt_tests.runner import PromptTestPlan, PromptTestRunner
from hookbench.engine.evals.prompt_tests.suites import find_suites
from hookbench.engine.home import PROMPT_LIBRARY
from hookbench.engine.prompts.lint.linter import lint_function
from hookbench.engine.prompts.loader import load_library, read_function_texts
from hookbench.engine.settings import ChatSetup


async def test_bundled_prompts_have_no_diagnostics(workbench):
    library = load_library(PROMPT_LIBRARY)
    tools = (
        await workbench.tool_registry.build_catalog(ChatSetup(), workbench.policy.load_policy())
    ).tools
    assert library.diagnostics == []
    assert [
        p for e in library.entries for p in lint_function(e, *read_function_texts(e.files), tools)
    ] == []


async def test_bundled_prompts_pass_offline_cases_and_have_model_cases(workbench):
    suites, diagnostics = find_suites(PROMPT_LIBRARY)
    results = await PromptTestRunner(workbench, PromptTestPlan(suites)).run()
    assert diagnostics == []
    assert [(c.case.name, message) for c in results for message in c.failures + c.warnings] == []
    names = {function.full_name for function in load_library(PROMPT_LIBRARY).functions}
    for status in ("passed", "skipped"):
        assert {result.function.full_name for result in results if result.status == status} == names
