from hookbench.engine.events import StepRecorded, TurnEnded, TurnStarted
from hookbench.engine.journal.recovery import build_recovery_events
from hookbench.engine.messages import ToolCall


def make_tool_step(point, call_id, decision="allow", **fields):
    record = {"interception_point": point, "mode": "enforce", "verdict": {"decision": decision}}
    return StepRecorded(record, "demo.act", call_id, **fields)


def test_recovery_answers_permitted_calls_and_keeps_result_labels(journal, conversation_id):
    for event in (
        TurnStarted("model"),
        make_tool_step("pre_tool_call", "denied", "deny"),
        make_tool_step("pre_tool_call", "finished", content={"x": 1}),
        make_tool_step("post_tool_call", "finished", content=2, metadata={"labels": ["private"]}),
        make_tool_step("pre_tool_call", "running", content={}),
    ):
        journal.record_event(conversation_id, event)
    *message_events, end = build_recovery_events(journal, conversation_id)
    finished, running, notice = (event.message for event in message_events)
    assert finished.call == ToolCall("finished", "demo.act", {"x": 1})
    assert (finished.content, finished.status) == ("2", "ok")
    assert (running.call.id, running.status, running.parent) == ("running", "error", finished.id)
    assert (notice.role, notice.labels) == ("notice", ("private",))
    assert end == TurnEnded("error", notice.content)
