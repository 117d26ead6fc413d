import asyncio
import json
import threading
from itertools import count

import pytest

from hookbench.engine import events
from hookbench.engine.chat import Chat
from hookbench.engine.hooks.approvals import Approved
from hookbench.engine.hooks.policy import DEFAULT_POLICY_PATH
from hookbench.engine.journal.store import Branch
from hookbench.engine.messages import Attachment, Message
from hookbench.engine.prompts.editing.file_operations import create_function
from hookbench.engine.prompts.editing.scaffolds import SCAFFOLDS
from hookbench.engine.prompts.loader import load_function
from hookbench.engine.settings import ChatSetup, Sampling
from hookbench.engine.traces.exports.export import export_trace
from tests.support.scripted import ScriptedApprover
from tests.support.server import (
    HANG,
    make_error_response,
    make_text_response,
    make_tool_call_response,
)


@pytest.fixture
def conversation(workbench, server, workspace):
    setup = ChatSetup(model="compatible:m", base_url=server.url, workspace=str(workspace))
    return Chat.create(workbench, setup)


@pytest.fixture
async def chat(workbench, conversation):
    async with Chat(workbench, conversation) as opened:
        yield opened


def load_messages(workbench, conversation):
    head = workbench.journal.get_conversation(conversation).head_message_id
    return [(m.role, m.content) for m in Branch(workbench.journal, conversation, head)]


def get_session_points(workbench, conversation):
    """The points that each session passed."""
    points = {}
    for entry in workbench.journal.read_entries(conversation):
        if record := entry.data.get("record"):
            points.setdefault(record["session_id"], []).append(record["interception_point"])
    return list(points.values())


def get_last_request(server):
    return [message["content"] for message in server.requests[-1]["messages"]]


def update_setup(chat, **values):
    chat.setup = chat.setup.model_copy(update=values)


def save_policy(workbench, *rules, mode="enforce"):
    """The default policy with these rules, and nothing else."""
    policy = json.loads(DEFAULT_POLICY_PATH.read_text())
    policy["configuration"]["mode"] = mode
    config = {"rules": rules, "unmatched": "allow"}
    policy["bindings"] = [{"id": "rules", "kind": "hookbench.rules", "config": config}]
    workbench.policy.save_text(json.dumps(policy))


async def test_reopened_chat_has_history_and_new_session(workbench, conversation, server):
    server.queue_responses(make_text_response("One"), make_text_response("Two"))
    for text in ("1", "2"):
        async with Chat(workbench, conversation) as chat:
            assert (await chat.send(text)).outcome == "completed"
    assert get_last_request(server) == ["1", "One", "2"]
    assert workbench.journal.get_conversation(conversation).title == "1"
    ends = [(points[0], points[-1]) for points in get_session_points(workbench, conversation)]
    assert ends == [("agent_startup", "agent_shutdown")] * 2


@pytest.mark.parametrize(
    ("apply_change", "restarts"),
    [
        (lambda workbench, chat: None, False),
        (lambda workbench, chat: save_policy(workbench), True),
        (lambda workbench, chat: update_setup(chat, switches={"math.add": False}), True),
        (lambda workbench, chat: update_setup(chat, model="compatible:other"), True),
        (
            lambda workbench, chat: update_setup(chat, workspace=str(workbench.home.root.parent)),
            True,
        ),
    ],
    ids=["nothing", "policy", "tools", "model", "workspace"],
)
async def test_setup_change_starts_new_session(workbench, chat, server, apply_change, restarts):
    server.queue_responses(make_text_response("One"), make_text_response("Two"))
    await chat.send("1")
    apply_change(workbench, chat)
    assert (await chat.send("2")).text == "Two"
    last_points = [points[-1] for points in get_session_points(workbench, chat.id)]
    assert last_points == (["agent_shutdown", "output"] if restarts else ["output"])


async def test_edited_prompt_is_reloaded(workbench, chat, server):
    files = create_function(workbench.home.prompts / "Mine", "Note", SCAFFOLDS["Prompt"])
    update_setup(chat, switches={"Mine.Note": True})
    for template in ("old", "new"):
        files.prompt.write_text(template)
        server.queue_responses(
            make_tool_call_response("Mine.Note", input="x"),
            make_text_response("inner"),
            make_text_response("outer"),
        )
        await chat.send("Go")
        assert server.requests[-2]["messages"][0]["content"] == template


async def test_invocation_can_call_other_prompts(workbench, chat, server):
    function = load_function(
        create_function(workbench.home.prompts / "Mine", "Outer", SCAFFOLDS["Prompt"]),
        "{{WritingPlugin.Proofread 'x'}}!",
    ).function
    server.queue_responses(make_text_response("inner"), make_text_response("outer"))
    assert (await chat.send(function.invocation({}))).text == "outer"
    assert get_last_request(server) == ["inner!"]


async def test_new_branch_preserves_existing_branch(workbench, chat, server):
    server.queue_responses(*map(make_text_response, ["One", "Two", "Other", "Three", "Fresh"]))
    first, second = await chat.send("1"), await chat.send("2")
    await chat.send("2b", after=first.messages[-1].id)
    assert [text for _, text in load_messages(workbench, chat.id)] == ["1", "One", "2b", "Other"]
    await chat.send("3", after=second.messages[-1].id)
    assert get_last_request(server) == ["1", "One", "2", "Two", "3"]
    await chat.send("0", after="")
    assert get_last_request(server) == ["0"]
    assert "no message with the id nope" in (await chat.send("x", after="nope")).problem


async def test_stop_cancels_at_every_loop_iteration(workbench, conversation, server):
    server.queue_responses(*(make_text_response(HANG) for _ in range(500)))
    for steps in count(1):
        async with Chat(workbench, conversation) as chat:
            turn = asyncio.create_task(chat.send("Go"))
            for _ in range(steps):
                await asyncio.sleep(0)
            chat.stop()
            result = await asyncio.wait_for(turn, 20)
        assert result.outcome == "cancelled"
        assert not workbench.journal.get_conversation(conversation).is_running
        if result.messages:  # From here on, it is the agent that is stopped.
            break


async def test_stop_cancels_at_every_event_and_chat_continues(workbench, conversation, server):
    def on_event(event, _):
        received.append(event)
        if len(received) == stop_index:
            chat.stop()

    for stop_index in count(1):
        received = []
        server.responses[:] = [
            make_tool_call_response("math.add", a=1, b=2),
            make_text_response("3", HANG),
        ]
        async with Chat(workbench, conversation, listener=on_event) as chat:
            assert (await asyncio.wait_for(chat.send("Go", after=""), 20)).outcome == "cancelled"
            assert received[-1] == events.TurnEnded("cancelled")
            if isinstance(received[stop_index - 1], events.TextReleased):
                server.queue_responses(make_text_response("Again"))
                assert (await chat.send("More")).text == "Again"
                break
    assert ("assistant", "3") in load_messages(workbench, conversation)


async def test_stop_while_idle_does_not_affect_next_turn(chat, server):
    server.queue_responses(make_text_response("One"), make_text_response("Two"))
    for text in ("One", "Two"):
        chat.stop()
        assert (await chat.send("Go")).text == text


async def test_conversation_rejects_concurrent_turn(workbench, conversation, server):
    server.queue_responses(make_text_response("Wait", HANG))
    streaming = asyncio.Event()

    def on_event(event, _):
        if isinstance(event, events.TextReleased):
            streaming.set()

    async with Chat(workbench, conversation, listener=on_event) as chat:
        turn = asyncio.create_task(chat.send("1"))
        await streaming.wait()
        for sender in (chat, Chat(workbench, conversation)):
            assert "in the middle of another turn" in (await sender.send("2")).problem
        chat.stop()
        await turn
    assert [text for _, text in load_messages(workbench, conversation)] == ["1", "Wait", "Stopped."]


async def test_invalid_policy_fails_turn_until_fixed(workbench, chat, server):
    workbench.home.policy.write_text("{")
    result = await chat.send("Go")
    assert (result.outcome, result.messages, server.requests) == ("error", (), [])
    assert "policy.json" in result.problem
    workbench.home.policy.unlink()
    server.queue_responses(make_text_response("One"))
    assert (await chat.send("Go")).text == "One"


async def test_tool_warning_is_reported_once(workbench, chat, server, tmp_path):
    workbench.settings.update(lambda _: {"python_tools": {str(tmp_path / "gone.py"): "0"}})
    server.queue_responses(make_text_response("One"), make_text_response("Two"))
    assert [(await chat.send("Go")).text for _ in range(2)] == ["One", "Two"]
    notes = [
        e.data["text"] for e in workbench.journal.read_entries(chat.id) if e.data.get("warning")
    ]
    assert ["gone.py" in note for note in notes] == [True]


@pytest.mark.parametrize("mode", ["enforce", "evaluate_only"])
async def test_keys_are_never_stored_or_exported(
    workbench, conversation, server, workspace, monkeypatch, mode
):
    own, other = "plainlowercasewords", "ghp_" + "a1B2" * 9
    monkeypatch.setenv("HOOKBENCH_API_KEY", own)
    both = f"{own} and {other}"
    (workspace / "notes").write_text(both)
    save_policy(workbench, mode=mode)
    server.queue_responses(
        make_tool_call_response("files.read", path="notes"),
        make_tool_call_response("text.trim", input=both),
    )
    server.queue_responses(
        make_text_response(both[:9], both[9:]),
        make_error_response(401, {"error": {"message": both}}),
    )
    async with Chat(workbench, conversation, ScriptedApprover(Approved())) as chat:
        assert [(await chat.send(both)).outcome for _ in range(2)] == ["completed", "error"]
    assert server.headers[0]["Authorization"] == f"Bearer {own}"
    stored_bytes = b"".join(export_trace(workbench.journal.path, conversation))
    stored_bytes += b"".join(
        path.read_bytes() for path in workbench.home.root.rglob("*") if path.is_file()
    )
    assert b"[masked:key] and [masked:api-key]" in stored_bytes
    assert own.encode() not in stored_bytes
    assert other.encode() not in stored_bytes


async def test_system_prompt_and_sampling_reach_model_and_trace(workbench, chat, server):
    update_setup(chat, system="Be brief.", sampling=Sampling(temperature=0, seed=7))
    server.queue_responses(make_text_response("One"), make_text_response("Two"))
    await chat.send("Hi")
    assert get_last_request(server) == ["Be brief.", "Hi"]
    assert (server.requests[0]["temperature"], server.requests[0]["seed"]) == (0, 7)
    (step,) = (
        entry for entry in workbench.journal.read_entries(chat.id) if "request" in entry.data
    )
    assert workbench.journal.read_request(chat.id, step)[0].content == "Be brief."
    assert step.data["facts"]["settings"] == {"temperature": 0, "seed": 7}
    update_setup(chat, system="", sampling=Sampling())
    await chat.send("More")
    assert get_last_request(server) == ["Hi", "One", "More"]
    assert "temperature" not in server.requests[1]


def get_title(workbench, chat):
    return workbench.journal.get_conversation(chat.id).title


async def test_attachment_only_message_is_titled_by_file_name(workbench, chat, server):
    server.queue_responses(make_text_response("Read."))
    await chat.send(Message("user", "", attachments=(Attachment("notes.md", "Plums"),)))
    assert get_title(workbench, chat) == "notes.md"


@pytest.fixture
async def answered_chat(chat, server):
    server.queue_responses(make_text_response("In autumn."))
    await chat.send("When are plums ripe?")
    return chat


async def wait_for_requests(server, request_count):
    while len(server.requests) < request_count:  # noqa: ASYNC110 (the server is a thread)
        await asyncio.sleep(0.005)


async def test_title_is_generated_once_in_separate_session(workbench, answered_chat, server):
    server.queue_responses(make_text_response("Plum season"))
    await answered_chat.generate_title()
    await answered_chat.generate_title()
    assert get_title(workbench, answered_chat) == "Plum season"
    assert ["tools" in request for request in server.requests] == [True, False]
    _, side_call_points = get_session_points(workbench, answered_chat.id)
    assert (side_call_points[0], side_call_points[-1]) == ("agent_startup", "agent_shutdown")
    assert [role for role, _ in load_messages(workbench, answered_chat.id)] == ["user", "assistant"]


@pytest.mark.parametrize(
    "reply", [make_text_response("Sure, here you go!"), make_error_response(400, "No")]
)
async def test_invalid_title_keeps_default_title(workbench, answered_chat, server, reply):
    server.queue_responses(reply)
    await answered_chat.generate_title()
    await answered_chat.generate_title()
    assert (get_title(workbench, answered_chat), len(server.requests)) == (
        "When are plums ripe?",
        2,
    )


async def test_failed_turn_requests_no_title(chat, server):
    server.queue_responses(make_error_response(401, "Bad key"))
    await chat.send("Hi")
    await chat.generate_title()
    assert len(server.requests) == 1


async def test_title_request_skips_approver(workbench, conversation, server):
    save_policy(workbench, {"id": "all", "at": ["pre_model_call"], "action": "ask"})
    server.queue_responses(make_text_response("In autumn."))
    async with Chat(workbench, conversation, approver := ScriptedApprover(Approved())) as chat:
        await chat.send("Plums?")
        await chat.generate_title()
    assert (len(approver.approvals), len(server.requests), get_title(workbench, chat)) == (
        1,
        1,
        "Plums?",
    )


async def test_rename_overrides_pending_title(workbench, answered_chat, server):
    server.queue_responses(make_text_response(resume := threading.Event(), "Plum season"))
    title_task = asyncio.create_task(answered_chat.generate_title())
    await wait_for_requests(server, 2)
    workbench.journal.rename_conversation(answered_chat.id, "Mine")
    resume.set()
    await title_task
    assert get_title(workbench, answered_chat) == "Mine"


async def test_new_turn_cancels_pending_title(workbench, answered_chat, server):
    server.queue_responses(
        make_text_response(HANG), make_text_response("Soon."), make_text_response("Plum season")
    )
    title_task = asyncio.create_task(answered_chat.generate_title())
    await wait_for_requests(server, 2)
    assert (await answered_chat.send("And pears?")).text == "Soon."
    await title_task
    steps = [
        entry.data
        for entry in workbench.journal.read_entries(answered_chat.id)
        if "facts" in entry.data
    ]
    assert {step["turn"] for step in steps if "aside" in step["facts"]} == {0}
    await answered_chat.generate_title()
    assert get_title(workbench, answered_chat) == "Plum season"


async def test_model_key_is_masked_in_stored_system_prompt(chat, server, home, monkeypatch):
    monkeypatch.setenv("HOOKBENCH_API_KEY", "shapeless-word")
    update_setup(chat, system="Sign in with shapeless-word")
    server.queue_responses(make_text_response("Done"))
    await chat.send("Go")
    assert chat.setup.system == "Sign in with [masked:key]"
    assert not any(b"shapeless" in file.read_bytes() for file in home.root.glob("journal*"))


async def test_refused_send_leaves_setup_unchanged(workbench, chat, server):
    server.queue_responses(make_text_response(HANG))
    original = chat.setup
    changed = original.model_copy(update={"system": "Changed"})
    unknown_model = changed.model_copy(update={"model": "unknown"})
    assert (await chat.send("1", setup=unknown_model)).outcome == "error"
    turn = asyncio.create_task(chat.send("2"))
    await wait_for_requests(server, 1)
    refusal = await Chat(workbench, chat.id).send("3", setup=changed)
    assert ("another turn" in refusal.problem, chat.setup) == (True, original)
    chat.stop()
    await turn
    server.queue_responses(make_text_response("Accepted"))
    await chat.send("4", setup=changed)
    assert (get_last_request(server)[0], chat.setup) == ("Changed", changed)
