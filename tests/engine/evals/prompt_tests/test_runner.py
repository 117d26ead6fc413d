import asyncio
import gc
import json
import threading
import time
import weakref
from contextlib import asynccontextmanager, suppress

import pytest

from hookbench.engine.errors import UsageError
from hookbench.engine.evals.prompt_tests.dry_run import DryRunFactory
from hookbench.engine.evals.prompt_tests.runner import (
    TRACE_RETENTION_DAYS,
    PromptTestPlan,
    PromptTestRunner,
)
from hookbench.engine.evals.prompt_tests.suites import find_suites
from hookbench.engine.home import PROMPT_LIBRARY
from hookbench.engine.hooks.policy import DEFAULT_POLICY_PATH
from hookbench.engine.settings import ChatSetup
from hookbench.engine.tool_registry import ToolRegistry
from tests.support.prompt_tests import write_function_with_tests
from tests.support.server import (
    HANG,
    make_error_response,
    make_text_response,
    make_tool_call_response,
)

GREETING_CASE = "- {name: hi, inputs: {word: hi}, reply: [contains: hi]}"


@pytest.fixture
def make_setup(server, workspace):
    return lambda name="m": ChatSetup(
        model=f"compatible:{name}", base_url=server.url, workspace=str(workspace)
    )


@pytest.fixture
def create_runner(workbench, tmp_path, make_setup):
    def create_runner(tests, prompt="Say {{$word}}", settings=None, **plan):
        write_function_with_tests(tmp_path / "P" / "F", tests, prompt, **settings or {})
        suites, diagnostics = find_suites(tmp_path / "P")
        assert diagnostics == []
        return PromptTestRunner(
            workbench, PromptTestPlan(suites, **{"models": [make_setup()], "jobs": 1} | plan)
        )

    return create_runner


async def wait_for_requests(server, count):
    async with asyncio.timeout(120):
        while len(server.requests) < count:  # noqa: ASYNC110 (the server has a thread of its own)
            await asyncio.sleep(0.005)


def add_rule(home, **rule):
    policy = json.loads(DEFAULT_POLICY_PATH.read_text())
    policy["bindings"][0]["config"]["rules"].append({"id": "mine", **rule})
    home.policy.write_text(json.dumps(policy))


async def test_prompt_only_case_runs_without_model_or_trace(create_runner, workbench):
    tests = """
    - name: rendered
      inputs: {word: hi}
      repeat: 9
      prompt:
        - equals: HI
        - called: text.uppercase
          with: {input: hi}
    - {name: asked, reply: [contains: hi]}
    - {name: judged, prompt: [judge: It is clear.]}
    """
    results = await create_runner(tests, "{{text.uppercase $word}}", models=[]).run()
    assert [result.status for result in results] == ["passed", "skipped", "skipped"]
    assert len(results[0].attempts) == 1
    assert workbench.journal.list_conversations(None) == []


async def test_attempt_and_judge_pass_hooks_and_are_not_listed_as_chats(
    create_runner, workbench, server, make_setup
):
    server.queue_responses(make_text_response("hi there"), make_text_response("It greets.\nPASS"))
    tests = "- {name: a, inputs: {word: hi}, prompt: [equals: Say hi], reply: [judge: It greets.]}"
    [result] = await create_runner(tests, judge=make_setup("judge")).run()
    assert (result.status, result.attempts[0].reply) == ("passed", "hi there")
    assert [request["model"] for request in server.requests] == ["m", "judge"]
    question = server.requests[1]["messages"][-1]["content"]
    assert all(part in question for part in ("Say hi", "hi there", "It greets."))
    steps = [
        e
        for e in workbench.journal.read_entries(result.attempts[0].conversation_id)
        if e.kind == "step"
    ]
    turn = ["input", "pre_model_call", "post_model_call", "output"]
    points = [step.data["record"]["interception_point"] for step in steps]
    assert points == ["agent_startup", *turn, "agent_shutdown"] * 2
    assert workbench.journal.list_conversations() == []


@pytest.mark.parametrize(("rate", "status"), [("60%", "passed"), ("0.7", "failed")])
async def test_repeats_apply_pass_rate_and_share_no_history(create_runner, server, rate, status):
    server.queue_responses(
        make_text_response("hi"), make_text_response("no"), make_text_response("hi")
    )
    tests = f"- {{name: a, repeat: 3, pass_rate: {rate}, reply: [contains: hi]}}"
    [result] = await create_runner(tests).run()
    assert (result.status, result.pass_count, result.run_count) == (status, 2, 3)
    assert result.failures == ['line 2: reply contains "hi": Substring not found.']
    assert [len(request["messages"]) for request in server.requests] == [1, 1, 1]


async def test_jobs_limits_concurrency_per_model(create_runner, server, make_setup):
    release = threading.Event()
    server.queue_responses(*[make_text_response(release, "hi")] * 6)
    tests = "- {name: a, repeat: 3, reply: [contains: hi]}"
    running = asyncio.create_task(
        create_runner(tests, models=[make_setup("a"), make_setup("b")], jobs=2).run()
    )
    await wait_for_requests(server, 4)
    assert sorted(request["model"] for request in server.requests) == ["a", "a", "b", "b"]
    release.set()
    results = await running
    assert [(result.model, result.pass_count) for result in results] == [
        ("compatible:a", 3),
        ("compatible:b", 3),
    ]


async def test_stop_keeps_finished_results_and_cancels_rest(create_runner, server, workbench):
    server.queue_responses(make_text_response("hi"), make_text_response(HANG))
    tests = create_runner("\n".join(GREETING_CASE.replace("name: hi", f"name: {n}") for n in "abc"))
    running = asyncio.create_task(tests.run())
    await wait_for_requests(server, 2)
    tests.stop()
    assert [result.status for result in await running] == ["passed", "cancelled", "cancelled"]
    assert await asyncio.to_thread(server.client_disconnected.wait, 120)
    assert len(server.requests) == 2
    assert not any(stored.is_running for stored in workbench.journal.list_conversations(None))


async def test_error_does_not_pass_negated_assertion(create_runner, server):
    server.queue_responses(
        make_error_response(400, {"error": "no such model"}),
        make_text_response("hi"),
        make_text_response("Hard to say."),
    )
    tests = "- {name: a, reply: [not_contains: x]}\n- {name: b, reply: [not_judge: It is rude.]}"
    first, second = await create_runner(tests).run()
    assert (first.status, second.status) == ("error", "error")
    assert "no such model" in first.failures[0]
    assert "no clear PASS or FAIL" in second.failures[0]


async def test_policy_blocks_case(create_runner, server, home):
    add_rule(home, at=["pre_model_call"], action="deny", message="Not today.")
    [result] = await create_runner(GREETING_CASE).run()
    assert result.status == "blocked"
    assert "Not today." in result.failures[0]
    assert server.requests == []


async def test_policy_applies_to_dry_run(create_runner, home):
    add_rule(home, effect=["pure"], action="ask")
    [result] = await create_runner("- {name: a, prompt: [contains: 2]}", "{{time.year}}").run()
    assert result.status == "blocked"
    assert "no approver is available" in result.failures[0]


async def test_template_write_requires_approval(create_runner, server, workspace, make_setup):
    tests = f"{GREETING_CASE}\n- {{name: rendered, prompt: [called: files.write]}}"
    prompt = "{{files.write path='a.txt' content='x'}}"
    results = await create_runner(tests, prompt, setup=make_setup()).run()
    assert [result.status for result in results] == ["blocked", "passed"]
    assert (list(workspace.iterdir()), server.requests) == ([], [])


async def test_unapproved_call_satisfies_called_without_running(create_runner, server, workspace):
    server.queue_responses(
        make_tool_call_response("files.write", path="a.txt", content="x"),
        make_text_response("I could not."),
    )
    tests = """
    - name: a
      prompt: [called: time.year, not_called: files.write]
      reply: [{called: files.write, with: {path: a.txt}}, not_called: time.year]
    """
    choice = {"function_choice_behavior": {"type": "auto"}}
    [result] = await create_runner(tests, "Note down {{time.year}}", choice).run()
    assert result.failures == []
    assert result.attempts[0].notes[0].startswith("files.write did not run")
    assert list(workspace.iterdir()) == []


async def test_unknown_input_produces_warning(create_runner):
    [result] = await create_runner("- {name: a, inputs: {wrod: hi}, prompt: [contains: Say]}").run()
    assert result.warnings == [
        "The function has no input named wrod.",
        "No value for word, so it is empty.",
    ]


async def test_unknown_model_raises_before_run(create_runner):
    with pytest.raises(UsageError, match="no model"):
        create_runner(GREETING_CASE, judge=ChatSetup(model="nobody"))


async def test_run_deletes_only_expired_test_traces(
    workbench, server, make_setup, tmp_path, monkeypatch
):
    suites, _ = find_suites(write_function_with_tests(tmp_path / "P" / "F", GREETING_CASE))
    server.queue_responses(*[make_text_response("hi")] * 3)

    async def run_suites():
        [result] = await PromptTestRunner(workbench, PromptTestPlan(suites, [make_setup()])).run()
        return result.attempts[0].conversation_id

    with monkeypatch.context() as patch:
        expired_time = time.time() - (TRACE_RETENTION_DAYS + 1) * 86_400
        patch.setattr(time, "time", lambda: expired_time)
        other_ids = {
            workbench.journal.create_conversation({}),
            workbench.journal.create_conversation({}, str(suites[0].function_path)),
        }
        await run_suites()
    recent_ids = {await run_suites(), await run_suites()}
    assert {
        stored.id for stored in workbench.journal.list_conversations(None)
    } == other_ids | recent_ids


@pytest.mark.starter
async def test_starter_model_passes_bundled_case(starter, workbench):
    suites, _ = find_suites(PROMPT_LIBRARY / "DataPlugin" / "AnswerFromText")
    results = await PromptTestRunner(
        workbench, PromptTestPlan(suites, [ChatSetup(model="starter")])
    ).run()
    assert {result.case.name: result.status for result in results}["Finds the answer"] == "passed"


async def test_stop_cancels_task_that_is_already_cancelling(create_runner, workbench, monkeypatch):
    is_connecting = asyncio.Event()

    @asynccontextmanager
    async def acquire_model(profile):
        # Like anyio's connect_tcp, cancel the current task and handle that cancellation.
        asyncio.current_task().cancel()
        with suppress(asyncio.CancelledError):
            await asyncio.sleep(0)
        is_connecting.set()
        await asyncio.sleep(10)
        raise AssertionError("stop() was ignored")
        yield

    monkeypatch.setattr(workbench.models, "acquire_model", acquire_model)
    runner = create_runner(GREETING_CASE, models=[ChatSetup(model="starter")])
    running = asyncio.create_task(runner.run())
    await is_connecting.wait()
    runner.stop()
    assert [result.status for result in await running] == ["cancelled"]


async def test_stop_before_run_cancels_all_cases(create_runner, server):
    runner = create_runner(GREETING_CASE)
    runner.stop()
    assert [result.status for result in await runner.run()] == ["cancelled"]
    assert server.requests == []


def write_plugins(directory, count):
    """Write `count` plugins, each with a function that calls another in the same plugin."""
    for index in range(count):
        plugin = directory / f"P{index}"
        case = f"- {{name: a, prompt: [called: P{index}.Callee]}}"
        write_function_with_tests(plugin / "Caller", case, f"{{{{P{index}.Callee word='x'}}}}")
        write_function_with_tests(plugin / "Callee", "")
    return directory


@pytest.fixture
def catalog_calls(monkeypatch):
    """The `template_plugin` of each call to `build_catalog`."""
    calls = []
    build_catalog = ToolRegistry.build_catalog

    async def record_call(self, setup, policy, template_plugin=None, **options):
        calls.append(template_plugin)
        return await build_catalog(self, setup, policy, template_plugin, **options)

    monkeypatch.setattr(ToolRegistry, "build_catalog", record_call)
    return calls


async def test_installed_plugins_share_one_tool_list(workbench, tmp_path, catalog_calls):
    directory = write_plugins(tmp_path / "library", 3)
    override = write_plugins(tmp_path / "override", 1)
    workbench.settings.update(lambda _: {"plugin_folders": [str(directory), str(override)]})
    suites, _ = find_suites(directory)
    results = await PromptTestRunner(workbench, PromptTestPlan(suites)).run()
    assert [result.status for result in results] == ["passed"] * 3
    assert catalog_calls == [directory / "P0", None]


async def test_tool_list_of_previous_plugin_is_released(workbench, tmp_path):
    directory = write_plugins(tmp_path / "library", 2)
    factory = DryRunFactory(workbench, ChatSetup(), "")
    reference = weakref.ref(await factory.get_dry_run(directory / "P0"))
    assert await factory.get_dry_run(directory / "P0") is reference()
    await factory.get_dry_run(directory / "P1")
    gc.collect()
    assert reference() is None


async def test_dry_run_renders_inputs_as_rewritten_by_policy(create_runner, home):
    add_rule(home, at=["input"], action="rewrite", text="hi", replace="bye")
    case = "- {name: a, inputs: {word: hi}, prompt: [equals: BYE]}"
    [result] = await create_runner(case, "{{text.uppercase $word}}").run()
    assert result.status == "passed"


async def test_dry_run_reports_tool_error(create_runner):
    case = "- {name: a, prompt: [not_contains: x]}"
    [result] = await create_runner(case, "{{math.divide a='1' b='0'}}").run()
    assert result.status == "error"
    assert "math.divide" in result.failures[0]
