"""The Reply and Compare tabs."""

import asyncio
import threading

from hookbench.engine.evals.prompt_tests.cases import load_cases
from hookbench.engine.home import PROMPT_LIBRARY
from tests.support.server import HANG, make_text_response, make_tool_call_response
from tests.support.window import wait_until


def get_sent_prompts(server):
    return sorted(request["messages"][-1]["content"] for request in server.requests)


async def wait_for_replies(runner):
    views = runner.comparison.views
    await wait_until(lambda: all(view.summary_label.isVisible() for view in views))
    return [view.last_run.reply for view in views]


async def test_save_as_test_uses_recorded_inputs(user, runner, server, function_directory):
    server.queue_responses(make_text_response("Well, hello."))
    await user.type_text("word", "hello: #1")
    await user.click_widget("Run")
    await user.wait_for_widget("Save as test…")
    await user.type_text("word", "typed later")
    await user.click_widget("Save as test…")
    assert (await user.wait_for_widget("Expected")).text == "Well, hello."
    await user.select_option("The reply", "pattern")
    await user.type_text("Expected", "(hello")
    await user.click_widget("Save test")
    await wait_until(
        lambda: "pattern is not valid" in user.find_widget("Save test").window().banner.text
    )
    await user.type_text("Expected", "hel+o")
    await user.click_widget("Save test")
    await user.wait_for_widget("Run this case")
    case = load_cases(function_directory / "tests.yaml")[-1]
    assert case.inputs == {"word": "hello: #1"}
    assert [str(assertion) for assertion in case.assertions] == ['reply pattern "hel+o"']
    assert runner.tests.grid.selected_cell == (2, 0)


async def test_save_as_test_copies_bundled_function_and_asserts_calls(
    user, open_function, server, home
):
    bundled = load_cases(PROMPT_LIBRARY / "OfficePlugin" / "CheckInvoice" / "tests.yaml")
    runner = await open_function("CheckInvoice")
    server.queue_responses(make_tool_call_response("math.add", a=1, b=2), make_text_response("3"))
    await user.type_text("invoice", "1 + 2")
    await user.click_widget("Run")
    await user.click_widget("Save as test…")
    await user.click_widget("Save test")
    await user.wait_for_widget("Run this case")
    *copied, new = load_cases(home.prompts / "OfficePlugin" / "CheckInvoice" / "tests.yaml")
    assert copied == bundled
    assert list(map(str, new.assertions)) == ['reply contains "3"', "reply called math.add"]
    assert runner.tests.cases[-1] == new


async def test_comparison_runs_two_models_concurrently(
    user, runner, server, second_server, select_tab
):
    release_event = threading.Event()
    server.queue_responses(make_text_response(release_event, "Left."))
    second_server.queue_responses(make_text_response(release_event, "Right."))
    await user.type_text("word", "hi")
    await select_tab("Compare")
    await user.click_widget("Run")
    await wait_until(lambda: server.requests and second_server.requests)
    release_event.set()
    assert await wait_for_replies(runner) == ["Left.", "Right."]
    assert get_sent_prompts(server) == get_sent_prompts(second_server) == ["Say hi"]
    await user.click_widget("Show the right side's trace")
    assert runner.live is runner.comparison.views[1].live
    await user.click_widget("Save the right run as a test…")
    assert (await user.wait_for_widget("Expected")).text == "Right."
    await user.click_widget("Cancel")


async def test_comparison_runs_saved_and_edited_prompts(
    user, runner, server, second_server, select_tab, function_directory
):
    server.queue_responses(make_text_response("One."), make_text_response("Two."))
    await user.type_text("word", "hi")
    await user.type_text("Prompt", "Shout {{$word}}")
    await select_tab("Compare")
    await user.click_widget("Run")
    await wait_for_replies(runner)
    assert get_sent_prompts(server) == ["Say hi", "Shout hi"]
    assert [view.summary_label.text().split()[0] for view in runner.comparison.views] == [
        "Saved",
        "Edited",
    ]
    assert (function_directory / "skprompt.txt").read_text() == "Say {{$word}}"
    second_server.queue_responses(make_text_response("Three."))
    server.queue_responses(make_text_response("Four."))
    await user.click_menu_item("Left side", "second")
    await user.click_widget("Run")
    await wait_until(lambda: second_server.requests and len(server.requests) == 3)
    assert get_sent_prompts(second_server) == ["Shout hi"]


async def test_comparison_requests_approval_per_side(user, runner, server, select_tab, workspace):
    server.queue_responses(make_text_response("Done."))
    await user.type_text("Prompt", "{{files.write path='a.txt' content='x'}}")
    await select_tab("Compare")
    await wait_until(lambda: "saved" in user.find_widget("Left side").text())
    await user.click_menu_item("Left side", "as edited")
    await user.click_widget("Run")
    views = runner.comparison.views
    await wait_until(lambda: all(view.live and view.live.pending_approval for view in views))
    assert list(workspace.iterdir()) == []
    await user.click_widget("Allow once")
    await wait_until(lambda: views[0].summary_label.isVisible())
    assert views[1].live.pending_approval
    assert runner.live is views[1].live
    await user.click_widget("Stop")
    await user.wait_for_widget("Run")
    assert len(server.requests) == 1


async def test_comparison_stop_cancels_both_sides(user, runner, server, select_tab):
    server.queue_responses(make_text_response(HANG), make_text_response(HANG))
    await select_tab("Compare")
    await user.click_widget("Run")
    await wait_until(lambda: len(server.requests) == 2)
    await user.click_widget("Stop")
    await user.wait_for_widget("Run")
    assert not any(view.live.pending_turn for view in runner.comparison.views)


async def test_every_tab_fits_1024_pixels_with_trace_open(user, runner, server, select_tab):
    server.queue_responses(make_text_response("One."), make_text_response("Two."))
    await user.type_text("Prompt", "Shout {{$word}}")
    await select_tab("Compare")
    await user.click_widget("Run")
    await wait_for_replies(runner)
    assert user.window.pages["plugins"].trace.isVisible()
    for name in ("Preview", "Reply", "Tests", "Compare"):
        await select_tab(name)
        await asyncio.sleep(0.05)  # Qt updates layouts through posted events.
        assert user.window.minimumSizeHint().width() <= 1024, name
