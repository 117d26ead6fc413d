import json

from PySide6.QtCore import QPoint, Qt

from hookbench.engine.journal.entries import parse_entry
from hookbench.engine.traces.formatting import describe_step
from hookbench.ui.chat.transcript.rows import PromptRow
from hookbench.ui.chat.transcript.tool_call_widget import ToolCallWidget
from hookbench.ui.trace.tree import TraceTree
from tests.support.builders import KEY
from tests.support.history import fill_conversation
from tests.support.server import (
    HANG,
    make_error_response,
    make_text_response,
    make_tool_call_response,
)
from tests.support.window import find_visible_widgets, wait_until


async def read_inspector_tab(user, index, name):
    (await user.wait_for_widget("The selected step")).setCurrentIndex(index)
    view = await user.wait_for_widget(name)
    return await wait_until(lambda: view.text)


async def wait_for_breakpoint(user, previous_dialog=None):
    await wait_until(lambda: user.window.approvals.dialog not in (None, previous_dialog))
    await user.wait_for_widget("Continue")
    return user.window.approvals.dialog


async def test_breakpoint_allows_edit_and_step_pauses_at_next_point(user, server):
    await user.click_menu_item("Pause at", "pre_tool_call")
    server.queue_responses(
        make_tool_call_response("math.add", a=1, b=2), make_text_response("Done.")
    )
    await user.send_message("Add")
    first = await wait_for_breakpoint(user)
    assert user.find_widget("Remember") is None
    await user.click_widget("Edit…")
    await user.type_text("b", "40")
    await user.click_widget("Step")
    second = await wait_for_breakpoint(user, first)
    assert second.windowTitle() == "Give the model this result of math.add?"
    await user.click_widget("Continue")
    await user.wait_until_idle()
    assert server.requests[1]["messages"][-1]["content"] == "41"
    assert user.get_trace_steps()[4:6] == [
        ("pre_tool_call", "edited"),
        ("post_tool_call", "approved"),
    ]
    await user.click_item("Trace", "pre_tool_call")
    assert await read_inspector_tab(user, 2, "Changes") == "@@ $target.b\n-2\n+40"


async def test_conditional_breakpoint_pauses_on_match_and_can_deny(user, server):
    await user.click_menu_item("Pause at", "Conditional breakpoint")
    await user.wait_for_widget("Done")
    await user.type_text("Tools", "text.*")
    await user.click_widget("Done")
    server.queue_responses(
        make_tool_call_response("math.add", a=1, b=2),
        make_tool_call_response("text.trim", input=" x"),
        make_text_response("Done."),
    )
    await user.send_message("Go")
    await wait_for_breakpoint(user)
    await user.click_widget("Deny")
    await user.wait_until_idle()
    assert user.calls == [("math.add", "ok"), ("text.trim", "blocked")]
    await user.click_widget("Clear")
    server.queue_responses(
        make_tool_call_response("text.trim", input=" x"), make_text_response("Done.")
    )
    await user.run_turn("Again")
    assert user.calls[-1] == ("text.trim", "ok")


async def test_changes_tab_masks_redacted_text(user, server):
    text = "HOST=db\nAPI_KEY=" + "q7x" * 6
    server.queue_responses(
        make_tool_call_response("text.trim", input=text), make_text_response("Read.")
    )
    await user.run_turn("Read it")
    await user.click_item("Trace", "post_tool_call")
    assert (
        await read_inspector_tab(user, 2, "Changes")
        == "@@ $target, line 2\n-API_KEY=•••\n+API_KEY=[masked:secret]"
    )


async def test_message_and_step_selection_are_linked(launch_window, default_settings, home):
    fill_conversation(home, turns=60)
    async with launch_window() as user:
        await user.click_item("Chats list", "Question 0")
        trace = user.chat_page.trace
        card = max(
            await wait_until(lambda: find_visible_widgets(ToolCallWidget)),
            key=lambda widget: widget.y(),
        )
        user.qtbot.mouseClick(card, Qt.MouseButton.LeftButton, pos=QPoint(300, 2))
        step = await wait_until(lambda: trace.model.get_node(trace.view.currentIndex()))
        assert (step.turn.title, step.title) == ("Turn 60", "pre_tool_call")

        earliest = next(turn for turn in trace.model.root_nodes if turn.children)
        question_text = f"Question {int(earliest.title.split()[1]) - 1}"
        assert question_text not in [row.text for row in user.get_rows(PromptRow)]
        trace.view.select_node(earliest.children[0])
        await wait_until(
            lambda: any(
                widget.toPlainText() == question_text
                for widget in find_visible_widgets(type(user.find_widget("Reply")))
            )
        )


async def test_tree_nests_prompt_steps_under_tool_call(user, server):
    await user.click_widget("Tools")
    tree = await user.wait_for_widget("Tools for this chat")
    [office] = await wait_until(
        lambda: tree.findItems("OfficePlugin", Qt.MatchFlag.MatchStartsWith)
    )
    office.setCheckState(0, Qt.CheckState.Checked)
    tree.window().hide()
    server.queue_responses(
        make_tool_call_response("OfficePlugin.ScheduleMeeting", topic="x"),
        make_text_response("Invitation"),
        make_text_response("Done."),
    )
    await user.run_turn("Plan it")
    [call] = [step for step in user.chat_page.trace.model.root_nodes[-1].children if step.children]
    assert (call.title, call.subject) == ("pre_tool_call", "OfficePlugin.ScheduleMeeting")
    assert [step.title for step in call.children][-2:] == ["pre_model_call", "post_model_call"]
    assert (
        call.start_time
        <= call.children[0].start_time
        <= call.children[-1].end_time
        <= call.end_time
    )


async def test_inspector_shows_outcome_of_failed_turn(user, server):
    server.queue_responses(make_error_response(400, {"error": "Bad request."}))
    await user.run_turn("Hi")
    await user.click_item("Trace", "Turn 1")
    summary = await read_inspector_tab(user, 0, "Verdicts")
    assert summary.startswith("Model: tester\nOutcome: error\nError:")
    assert json.loads(await read_inspector_tab(user, 3, "Record"))["end"]["outcome"] == "error"


async def test_inspector_tabs_fit_minimum_panel_width(user, server):
    server.queue_responses(make_text_response("Hello."))
    await user.run_turn("Hi")
    await user.click_item("Trace", "pre_model_call")
    await read_inspector_tab(user, 4, "Sent")
    inspector = await user.wait_for_widget("The selected step")
    assert inspector.tabBar().sizeHint().width() <= user.chat_page.trace.minimumWidth()


async def test_tree_marks_cancelled_reply_as_stopped(user, server):
    server.queue_responses(make_text_response("Once upon", HANG))
    await user.send_message("Tell a story")
    await wait_until(lambda: ("post_model_call", "streaming") in user.get_trace_steps())
    await user.click_widget("Stop")
    await user.wait_until_idle()
    assert user.get_trace_steps()[-1] == ("post_model_call", "stopped")


async def test_inspector_shows_raw_request_after_http_error(user, server):
    server.queue_responses(make_error_response(400, {"error": "No."}))
    await user.run_turn(f"My key is {KEY}")
    await user.click_item("Trace", "pre_model_call")
    inspector = await user.wait_for_widget("The selected step")
    await wait_until(lambda: not inspector.isTabVisible(2))
    displayed = json.loads(await read_inspector_tab(user, 4, "Sent"))
    received = server.requests[0]
    assert displayed["tools"] == received["tools"]
    assert KEY in received["messages"][0]["content"]
    assert displayed["messages"][0]["content"].startswith("My key is [masked:")


def test_step_shows_approval_options():
    approval = {"by": "user", "options": ["network", "unsandboxed"], "previewed": True}
    record = {"interception_point": "pre_tool_call", "verdict": {"decision": "allow"}}
    record |= {"mode": "enforce", "composition": {"profile": "sequential/run_all"}}
    record |= {"input_identity": None, "enforced_identity": None}
    step = parse_entry(
        {"seq": 1, "kind": "step", "turn": 0, "time": "2027-01-02T10:00:00.000000Z"}
        | {"subject": "shell.run", "record": record, "facts": {"approval": approval}}
    )
    tree = TraceTree()
    tree.add_entry(step)
    [node] = tree.root_nodes
    assert node.subject == "shell.run · network access, no sandbox, applied from a preview"
    assert node.tool_name == "shell.run"
    assert describe_step(step)["Permissions"] == "network access, no sandbox"
    assert describe_step(step)["Applied from"] == "a preview run"
