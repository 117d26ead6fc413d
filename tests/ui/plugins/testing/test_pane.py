"""The Tests tab."""

import threading

import pytest
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QLabel

from hookbench.engine.evals.prompt_tests.cases import load_cases
from tests.support.server import HANG, make_text_response
from tests.support.window import wait_until


@pytest.fixture
async def pane(runner, select_tab):
    await select_tab("Tests")
    await wait_until(lambda: runner.tests.cases)
    return runner.tests


def get_grid_texts(pane):
    rows = map(pane.grid.topLevelItem, range(pane.grid.topLevelItemCount()))
    return [[row.text(column) for column in range(pane.grid.columnCount())] for row in rows]


def get_detail_texts(pane):
    return [label.text() for label in pane.details.findChildren(QLabel) if label.isVisible()]


async def test_pane_runs_cases_per_model_and_shows_failure_details(
    user, pane, server, second_server
):
    server.queue_responses(make_text_response("hi"))
    second_server.queue_responses(make_text_response("<b>no</b>"))
    await user.click_menu_item("Models to test", "second")
    assert get_grid_texts(pane) == [
        ["renders", "not run", "not run"],
        ["greets", "not run", "not run"],
    ]
    await user.click_widget("Run")
    await wait_until(lambda: pane.summary_label.text() == "2 passed, 1 failed")
    assert get_grid_texts(pane) == [["renders", "passed", "passed"], ["greets", "passed", "failed"]]
    await wait_until(lambda: "Substring not found." in get_detail_texts(pane))
    assert 'reply contains "hi"' in get_detail_texts(pane)
    assert (await user.wait_for_widget("Reply")).toPlainText() == "<b>no</b>"
    page = user.window.pages["plugins"]
    await wait_until(lambda: ("output", "allowed") in user.get_trace_steps(page))
    user.qtbot.keyClick(pane.grid, Qt.Key.Key_Left)
    await wait_until(
        lambda: user.find_widget("Reply") and user.find_widget("Reply").toPlainText() == "hi"
    )
    assert (
        await user.window.app_context.bridge.run_in_engine(
            lambda workbench: workbench.journal.list_conversations()
        )
        == []
    )


async def test_pane_shows_progress_and_stop_preserves_results(user, pane, server):
    server.queue_responses(make_text_response(HANG))
    await user.click_widget("Run")
    await wait_until(lambda: pane.summary_label.text() == "1 of 2 runs" and server.requests)
    assert get_grid_texts(pane) == [["renders", "passed"], ["greets", "running"]]
    await user.click_widget("Stop")
    await user.wait_for_widget("Run")
    assert get_grid_texts(pane) == [["renders", "passed"], ["greets", "stopped"]]


async def test_run_continues_after_function_switch(user, pane, server, open_function):
    server.queue_responses(make_text_response(release_event := threading.Event(), "hi"))
    await user.click_widget("Run")
    await wait_until(lambda: server.requests)
    await open_function("Other")
    await user.wait_for_widget("Write a test…")
    assert not user.find_widget("Stop")
    release_event.set()
    await open_function("Greet")
    await wait_until(lambda: pane.summary_label.text() == "2 passed")


async def test_unsaved_edit_is_tested_and_marks_results_stale(user, pane, server):
    await user.click_item("Test results", "renders")
    await user.click_widget("Run this case")
    await wait_until(lambda: pane.summary_label.text() == "1 passed")
    await user.type_text("Prompt", "Shout {{$word}}")
    await wait_until(lambda: pane.summary_label.text() == "Edited since this run")
    await user.click_widget("Run this case")
    await wait_until(lambda: pane.summary_label.text() == "1 failed")
    assert server.requests == []


async def test_details_show_each_attempt(user, pane, server, function_directory):
    (function_directory / "tests.yaml").write_text(
        "cases: [{name: a, repeat: 2, reply: [equals: hi]}]"
    )
    server.queue_responses(make_text_response("hi"), make_text_response("no"))
    await user.click_widget("Run")
    await user.wait_for_widget("Which run")
    assert get_grid_texts(pane) == [["a", "failed, 1/2 ok"]]
    assert pane.details.attempt.reply == "no"
    await user.select_option("Which run", "passed")
    assert pane.details.attempt.reply == "hi"


async def test_invalid_tests_file_reports_line_and_is_editable(user, pane, function_directory):
    (tests_path := function_directory / "tests.yaml").write_bytes(
        b"cases:\r\n- name: a\r\n  rely: [equals: hi]\r\n"
    )
    await user.click_widget("Run")
    await user.click_widget("Fix…")
    assert "line 3" in pane.banner.text
    source = await user.wait_for_widget("Tests file")
    await wait_until(lambda: source.markers)
    assert source.textCursor().blockNumber() == 2
    source.find("rely")
    user.qtbot.keyClicks(source, "reply")
    await user.click_widget("Save tests")
    await wait_until(lambda: get_grid_texts(pane) == [["a", "not run"]])
    assert tests_path.read_bytes() == b"cases:\r\n- name: a\r\n  reply: [equals: hi]\r\n"
    assert pane.banner.text == ""


async def test_file_dialog_confirms_discard_and_overwrite(user, pane, function_directory):
    await user.click_widget("Edit the tests…")
    await user.type_text("Tests file", "# mine")
    (tests_path := function_directory / "tests.yaml").write_text("# theirs")
    await user.click_widget("Cancel")
    await user.wait_for_widget("Discard")
    await user.click_widget("Cancel")
    await user.click_widget("Save tests")
    await user.wait_for_widget("Overwrite")
    assert tests_path.read_text() == "# theirs"
    await user.click_widget("Overwrite")
    await user.wait_for_widget("Write a test…")
    assert tests_path.read_text() == "# mine"


async def test_first_case_uses_function_inputs(user, pane, function_directory, open_function):
    (tests_path := function_directory.with_name("Other") / "tests.yaml").unlink()
    await open_function("Other")
    await user.click_widget("Write a test…")
    await user.click_widget("Save tests")
    await wait_until(lambda: pane.cases)
    assert [list(case.inputs) for case in load_cases(tests_path)] == [["word"]]


async def test_focus_moves_to_visible_control(user, runner, server, select_tab):
    server.queue_responses(make_text_response(HANG))
    await user.type_text("word", "hi")
    await select_tab("Tests")
    assert user.window.focusWidget() is user.find_widget("Ways to try the prompt")
    (await user.wait_for_widget("Run")).setFocus()
    await user.toggle_checkbox("Run")
    await wait_until(lambda: server.requests)
    assert user.window.focusWidget() is user.find_widget("Stop")
    user.qtbot.keyClick(user.window.focusWidget(), Qt.Key.Key_Escape)
    await wait_until(lambda: get_grid_texts(runner.tests)[-1] == ["greets", "stopped"])
