"""The root API, used as docs/library.md describes it."""

import asyncio
import json
import signal
import subprocess
import sys
import threading
from dataclasses import replace

import psutil
import pytest

import hookbench
from hookbench import (
    Agent,
    Approved,
    Denied,
    FileError,
    Message,
    Policy,
    ServedModel,
    ToolResult,
    TurnResult,
    UsageError,
    Workspace,
    events,
    verify_trace,
)
from hookbench.engine.journal.entries import StepEntry
from hookbench.engine.traces.replay.run import replay_file
from tests.support.builders import make_policy, make_rule, make_rules
from tests.support.scripted import EventRecorder, ScriptedModel, make_call
from tests.support.server import HANG, make_text_response, make_tool_call_response


def refund(order: str, amount: int = 1) -> str:
    """Refund an order."""
    return f"Refunded {amount} on {order}."


def make_refund_model():
    return ScriptedModel(make_call("refund", order="A1"), "Done.")


def test_import_loads_no_other_module():
    script = "import sys; old = set(sys.modules); import hookbench; print(*set(sys.modules) - old)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == [
        "hookbench"
    ]


def test_every_export_resolves():
    assert all(getattr(hookbench, name) for name in hookbench.__all__)


def test_call_without_approver_is_blocked_with_hint_that_works():
    result = Agent(make_refund_model(), [refund]).run_sync("Go")
    assert [(call.status, call.ran) for call in result.calls] == [("blocked", False)]
    assert "policy=Policy.load().allow_tools('refund')" in result.hints[0]
    policy = Policy.load().allow_tools("refund")
    result = Agent(make_refund_model(), [refund], policy=policy).run_sync("Go")
    assert (result.calls[0].value, result.hints) == ("Refunded 1 on A1.", [])


async def approve_async(approval):
    return Approved({"order": approval.target["order"], "amount": 5})


@pytest.mark.parametrize(
    ("approver", "expected"),
    [
        (lambda approval: True, "Refunded 1 on A1."),
        (lambda approval: False, "The user denied this request."),
        (lambda approval: Denied("Too late."), "The user denied this request. Too late."),
        (approve_async, "Refunded 5 on A1."),
    ],
)
def test_approver_can_be_any_function(approver, expected):
    result = Agent(make_refund_model(), [refund], approver=approver).run_sync("Go")
    assert (result.calls[0].value, result.hints) == (expected, [])


def test_approver_with_invalid_answer_fails_turn_and_runs_nothing():
    result = Agent(make_refund_model(), [refund], approver=lambda approval: "no").run_sync("Go")
    assert (result.outcome, result.calls[0].ran) == ("error", False)
    assert result.problem == "approver must return a bool, Approved or Denied, got 'no'."


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"model": "gpt"}, "gpt"),
        ({"model": 42}, "model .* got 42"),
        ({"model": "starter", "api_key": "k"}, "api_key .* 'starter'"),
        ({"base_url": "http://localhost/v1"}, "base_url .* model name"),
        ({"tools": [42]}, r"tools\[0\] .* got 42"),
        ({"calling": "magic"}, "calling .* got 'magic'"),
        ({"policy": {}}, r"policy .* got \{\}"),
        ({"approver": True}, "approver .* got True"),
        ({"sink": []}, r"sink .* got \[\]"),
        ({"system": None}, "system .* got None"),
        ({"trace": 1}, "trace .* got 1"),
        ({"trace": "missing/run.jsonl"}, "trace .* got 'missing/run.jsonl'"),
    ],
)
def test_invalid_agent_argument_is_named_with_its_value(arguments, message):
    with pytest.raises(UsageError, match=message):
        Agent(**{"model": ScriptedModel()} | arguments)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((["Hi"],), r"request .* got \['Hi'\]"),
        (("Hi", "earlier"), "history .* got 'earlier'"),
        (("Hi", [{"role": "user"}]), "history .* got .*'role'"),
        (("Hi", [], 0.5), "settings .* got 0.5"),
    ],
)
def test_invalid_run_argument_is_named_with_its_value(arguments, message):
    with pytest.raises(UsageError, match=message):
        Agent(ScriptedModel()).run_sync(*arguments)


async def test_workspace_root_applies_to_path_rules(workspace):
    (workspace / "private").mkdir()
    (secret := workspace / "private" / "a.txt").write_text("secret")
    policy = make_policy(make_rules(make_rule("deny", args={"path": {"under": "private"}})))
    model = ScriptedModel(make_call("files.read", path=str(secret)), "ok")
    result = await Agent(model, Workspace(workspace).tools(), policy=policy).run("Go")
    assert result.calls[0].status == "blocked"


async def test_file_tools_cannot_write_the_agents_policy(workspace):
    content = json.dumps(Policy.load("default").document)
    (path := workspace / "policy.json").write_text(content)
    policy = Policy.load(path).allow_tools("files.edit")
    call = make_call("files.edit", path="policy.json", old='"bindings"', new='"other"')
    model = ScriptedModel(make_call("files.read", path="policy.json"), call, "ok")
    await Agent(model, Workspace(workspace).tools(), policy=policy).run("Go")
    assert "read-only for tools" in model.requests[-1].messages[-1].content
    assert path.read_text() == content


@pytest.mark.parametrize(("is_entered", "session_count"), [(True, 1), (False, 2)])
def test_turns_share_session_only_inside_with(is_entered, session_count):
    agent = Agent(ScriptedModel("1", "2"), sink=(sink := EventRecorder()))
    if is_entered:
        with agent:
            results = [agent.run_sync("Go"), agent.run_sync("Go")]
    else:
        results = [agent.run_sync("Go"), agent.run_sync("Go")]
    assert [result.text for result in results] == ["1", "2"]
    assert (
        sink.points.count("agent_startup") == sink.points.count("agent_shutdown") == session_count
    )


async def test_run_sync_reuses_model_object_inside_running_loop(server):
    server.queue_responses(make_text_response("1"), make_text_response("2"))
    model = ServedModel("m", server.url)
    assert [Agent(model).run_sync("Go").text for _ in range(2)] == ["1", "2"]


async def test_named_model_sends_api_key_and_closes_its_connection(server, tmp_path):
    server.queue_responses(make_text_response("The key is plainlowercasewords"))
    options = {"base_url": server.url, "api_key": "plainlowercasewords"}
    await Agent("compatible:m", trace=tmp_path / "run.jsonl", **options).run("Go")
    assert server.headers[0]["Authorization"] == "Bearer plainlowercasewords"
    assert "The key is [masked:key]" in (tmp_path / "run.jsonl").read_text()
    connections = psutil.Process().net_connections()
    assert [c for c in connections if c.raddr and c.raddr.port == server.server_port] == []


async def test_trace_holds_every_turn_verifies_and_replays(workbench, tmp_path):
    def fetch_page() -> ToolResult:
        return ToolResult("A page", labels=("untrusted:web",))

    model = ScriptedModel(make_call("fetch_page"), "Read.", make_call("refund", order="A1"), "No.")
    policy = make_policy(make_rules(make_rule("deny", tool="refund", labels="untrusted:*")))
    agent = Agent(model, [fetch_page, refund], policy=policy, trace=(path := tmp_path / "t.jsonl"))
    first = await agent.run("Read it")
    second = await agent.run("Refund it", first.messages)
    assert second.calls[0].status == "blocked"
    assert verify_trace(path).conversation == first.trace_id == second.trace_id
    assert workbench.journal.get_conversation(first.trace_id).title == "Read it"
    report = await asyncio.to_thread(replay_file, path)
    assert (report.steps, report.changed, report.unreplayable) == (19, [], [])
    path.write_text(path.read_text().replace("A page", "A lie"))
    with pytest.raises(FileError):
        verify_trace(path)


async def test_trace_stores_foreign_and_edited_history_as_sent(workbench):
    foreign = (await Agent(ScriptedModel("One")).run("1")).messages
    agent = Agent(model := ScriptedModel("Two", "Three"), trace=True)
    own = (await agent.run("2", foreign)).messages
    result = await agent.run("3", [*foreign, own[0], replace(own[1], content="Edited")])
    entries = workbench.journal.read_entries(result.trace_id)
    steps = [entry for entry in entries if isinstance(entry, StepEntry) and entry.has_request]
    stored = [workbench.journal.read_request(result.trace_id, step) for step in steps]
    assert [[message.content for message in request] for request in stored] == [
        ["1", "One", "2"],
        ["1", "One", "2", "Edited", "3"],
    ]
    assert len(model.requests) == 2


async def test_stream_yields_events_then_result():
    items = [item async for item in Agent(ScriptedModel("Hi")).stream(Message("user", "Go"))]
    assert isinstance(items[0], events.SessionStarted)
    assert [item.text for item in items if isinstance(item, events.TextReleased)] == ["Hi"]
    assert isinstance(items[-1], TurnResult)
    assert items[-1].text == "Hi"


async def test_leaving_stream_stops_turn_before_its_next_action():
    orders = []

    def record_order(order: str) -> None:
        orders.append(order)

    model = ScriptedModel(make_call("record_order", order="A1"), "Next")
    sink = EventRecorder()
    async with Agent(model, [record_order], policy=make_policy(), sink=sink) as agent:
        async for event in agent.stream("Go"):
            if isinstance(event, events.CallStarted):
                break
        assert (await agent.run("Again")).text == "Next"
    assert orders == []
    assert [end.outcome for end in sink.get_events(events.TurnEnded)] == ["cancelled", "completed"]


def test_stop_works_from_another_thread():
    def stop_on_text(event):
        if isinstance(event, events.TextReleased):
            threading.Thread(target=agent.stop).start()

    agent = Agent(ScriptedModel(["So far", asyncio.Event()]), sink=stop_on_text)
    assert agent.run_sync("Go").outcome == "cancelled"


def test_ctrl_c_in_run_sync_leaves_complete_trace(server, tmp_path):
    server.queue_responses(make_tool_call_response("wait"), make_text_response(HANG))
    script = f"""
import time, hookbench
def wait() -> None:
    print("running", flush=True)
    time.sleep(600)
hookbench.Agent(
    "compatible:m", [wait], base_url={server.url!r}, approver=lambda _: True, trace="t.jsonl"
).run_sync("Go")
"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path, **pipes) as process:
        assert process.stdout.readline() == b"running\n"
        process.send_signal(signal.SIGINT)
        assert process.stderr.read().endswith(b"KeyboardInterrupt\n")
    assert process.returncode == -signal.SIGINT
    assert verify_trace(tmp_path / "t.jsonl").title == "Go"
    assert '"outcome":"cancelled"' in (tmp_path / "t.jsonl").read_text()


@pytest.mark.parametrize(
    ("approver", "expected"),
    [
        (
            lambda approval: approval.name,
            "approver raised AttributeError: 'Approval' object has no",
        ),
        (lambda: True, "takes 0 positional arguments"),
        (
            lambda approval: Approved(remember=True),
            "remember must be a Remember() or None, got True",
        ),
    ],
)
def test_failing_approver_ends_turn_with_its_cause(approver, expected):
    result = Agent(make_refund_model(), [refund], approver=approver).run_sync("Go")
    assert (result.outcome, expected in result.problem) == ("error", True)
    assert result.calls[0].value == "The turn ended before the tool ran."


def test_approver_that_repeats_invalid_edit_blocks_call():
    agent = Agent(make_refund_model(), [refund], approver=lambda _: Approved({"order": 1}))
    [call] = agent.run_sync("Go").calls
    assert (call.status, "1 is not of type 'string'" in call.value) == ("blocked", True)


@pytest.mark.parametrize(
    ("interceptor", "hint"),
    [
        (lambda context: context["zz"], "Interceptor 'mine' raised KeyError: 'zz'"),
        (lambda context: None, "Interceptor 'mine' must return ALLOW or a Verdict, got None"),
    ],
)
def test_failing_interceptor_is_named_in_hints(interceptor, hint):
    policy = make_policy().with_interceptor("mine", interceptor, at=["pre_tool_call"])
    result = Agent(make_refund_model(), [refund], policy=policy).run_sync("Go")
    assert (result.calls[0].status, result.hints) == ("blocked", [hint])
