import asyncio
import json
from dataclasses import replace

import pytest

from hookbench.engine.errors import ModelError
from hookbench.engine.evals.fitness.cases import FitnessCase
from hookbench.engine.evals.fitness.comparison import measure_fitness, save_calling_mode
from hookbench.engine.evals.fitness.scoring import Ratio
from hookbench.engine.events import Progress
from hookbench.engine.hooks.policy import DEFAULT_POLICY_PATH
from hookbench.engine.models.registry.profiles import STARTER_PROFILE, Profile, resolve_profile
from tests.support.calling import make_tool_definition, make_user_message
from tests.support.scripted import EventRecorder
from tests.support.server import (
    HANG,
    make_error_response,
    make_text_response,
    make_tool_call_response,
)

TOOLS = [make_tool_definition("oven.heat", "Heat the oven.", degrees="integer")]
CASES = [
    FitnessCase(
        "heat",
        [make_user_message("Heat the oven to 180")],
        TOOLS,
        [{"oven.heat": {"degrees": [180]}}],
    ),
    FitnessCase("talk", [make_user_message("Hello")], TOOLS, []),
]


@pytest.fixture
def profile(server):
    return Profile(name="mine", kind="compatible", model="m", base_url=server.url)


async def test_measure_interleaves_modes_and_selects_best(workbench, server, profile):
    text_call = make_text_response("<call>oven.heat(degrees=180)</call>")
    server.queue_responses(
        make_tool_call_response("oven.heat", degrees="hot"),
        text_call,
        make_text_response("Hi"),
        make_text_response("Hi"),
    )
    reports = EventRecorder()
    report = await measure_fitness(
        workbench, profile, CASES, sink=(recorder := EventRecorder()), on_report=reports
    )
    assert [(s.mode, s.valid_calls, s.right_calls, s.right_refusals) for s in report.scores] == [
        ("native", Ratio(0, 1), Ratio(0, 1), Ratio(1, 1)),
        ("text", Ratio(1, 1), Ratio(1, 1), Ratio(1, 1)),
    ]
    assert (report.current_mode, report.best_mode) == ("native", "text")
    assert [progress.fraction for progress in recorder.get_events(Progress)] == [0, 0.5]
    assert [len(partial_report.trials["text"]) for partial_report in reports.events] == [1, 2]
    assert ["tools" in request for request in server.requests] == [True, False, True, False]


async def test_single_mode_falls_back_when_tools_are_rejected(workbench, server, profile):
    rejection = make_error_response(400, {"error": "m does not support tools"})
    server.queue_responses(
        rejection, make_text_response("<call>oven.heat(180)</call>"), make_text_response("Hi")
    )
    report = await measure_fitness(workbench, profile, CASES, compare=False)
    assert (report.current_mode, [trial.is_correct for trial in report.trials["text"]]) == (
        "text",
        [True, True],
    )


async def test_measure_raises_if_model_never_replies(workbench, server, profile):
    with pytest.raises(ModelError, match="no response is queued"):
        await measure_fitness(workbench, profile)
    assert len(server.requests) == 6


async def test_policy_denial_prevents_model_request(workbench, server, profile, home):
    policy = json.loads(DEFAULT_POLICY_PATH.read_text())
    rules = next(b for b in policy["bindings"] if b["kind"] == "hookbench.rules")["config"]["rules"]
    rules.insert(0, {"id": "mute", "at": "input", "action": "deny", "message": "No input."})
    home.policy.write_text(json.dumps(policy))
    with pytest.raises(ModelError, match="No input"):
        await measure_fitness(workbench, profile, CASES)
    assert server.requests == []


async def test_cancellation_closes_pending_request(workbench, server, profile):
    server.queue_responses(make_text_response("Hm", HANG))
    run = asyncio.create_task(measure_fitness(workbench, profile, CASES))
    async with asyncio.timeout(30):
        while not server.requests:  # noqa: ASYNC110 (There is no event to await.)
            await asyncio.sleep(0.01)
    run.cancel()
    with pytest.raises(asyncio.CancelledError):
        await run
    assert await asyncio.to_thread(server.client_disconnected.wait, 30)


async def test_save_calling_mode_preserves_other_settings(workbench, profile):
    await workbench.save_profile(profile)
    save_calling_mode(workbench, STARTER_PROFILE, "constrained")
    save_calling_mode(workbench, profile, "text")
    settings = workbench.settings.read()
    assert settings.profiles[0] == profile.model_copy(update={"calling": "text"})
    assert resolve_profile("starter", settings.profiles).calling == "constrained"
    assert settings.model == "mine"


async def test_trial_retries_transient_error_and_stops_after_first_reply(
    workbench, server, profile
):
    call = make_tool_call_response("oven.heat", degrees=180)
    server.queue_responses(make_error_response(503, "Busy"), call, make_text_response("Done"))
    case = replace(CASES[0], tools=TOOLS * 2)  # A duplicate definition is tolerated.
    report = await measure_fitness(workbench, profile, [case], compare=False)
    assert (report.trials["native"][0].is_correct, len(server.requests)) == (True, 2)
