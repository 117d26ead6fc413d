"""Undo with the real tools, sandbox and write monitor, in a real git repository."""

import asyncio
import json
import random

import pytest

from hookbench import Agent
from hookbench.engine.chat import Chat
from hookbench.engine.hooks.approvals import Approved
from hookbench.engine.settings import ChatSetup
from hookbench.engine.tools.workspace import Workspace
from hookbench.engine.traces.exports.export import save_trace
from hookbench.engine.traces.exports.verify import verify_trace
from hookbench.engine.undo import ChangeHistory
from tests.support.checkpoints import get_skip_reasons, read_tree, run_shell
from tests.support.sandbox import create_repository, require_sandbox, user_home  # noqa: F401
from tests.support.scripted import ScriptedApprover, ScriptedModel, make_call
from tests.support.server import make_text_response, make_tool_call_response

pytestmark = pytest.mark.usefixtures("user_home")

COMMANDS = [
    "echo agent >> {0}",
    "sed -i s/original/agent/ {0}",
    "rm {0}",
    "chmod 755 {0}",
    "mkdir -p moved/src; mv {0} moved/{0}",
    "ln -sf target {0}",
    "ln {0} {0}.link",
    "rm {0}; mkdir -p {0}/empty",
]
# The command waits for the user's save, so that they overlap without depending on timing.
HANDSHAKE = "touch {0}.started; while [ -e {0}.started ]; do sleep 0.01; done"


@pytest.fixture
async def chat(workbench, server, workspace):
    setup = ChatSetup(
        model="compatible:m",
        base_url=server.url,
        workspace=str(workspace),
        switches={"shell.run": True},
    )
    approver = ScriptedApprover(*[Approved()] * 50)
    async with Chat(workbench, Chat.create(workbench, setup), approver) as opened:
        yield opened


@pytest.fixture
def history(chat, workbench):
    return ChangeHistory(workbench.home, workbench.journal, chat.id)


def save_file(path):
    with path.open("a") as file:
        file.write("user\n")


async def save_during_commands(workspace, saves):
    for marker_name, name in saves:
        marker = workspace / f"{marker_name}.started"
        while not marker.exists():  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        save_file(workspace / name)
        marker.unlink()


@pytest.mark.parametrize("seed", range(6))
async def test_undo_restores_all_but_the_users_edits(chat, history, server, workspace, seed):
    require_sandbox()
    generator = random.Random(seed)
    names = [
        f"{generator.choice(['', 'src/'])}f{n}.{generator.choice(['py', 'db'])}" for n in range(16)
    ]
    create_repository(
        workspace, {name: f"original {name}\n" for name in names} | {".gitignore": "*.db"}
    )
    run_shell(workspace, "ln -s src link; echo 1 > first; ln first second; mkdir empty")
    expected, git_tree = read_tree(workspace), read_tree(workspace / ".git")
    generator.shuffle(names)
    written, edited, both_before, both_after, user_only, between, later = (
        names.pop() for _ in range(7)
    )
    commands = [
        *(script.format(names.pop()) for script in COMMANDS),
        "echo 2 >> first; rmdir empty",
    ]
    steps = [
        [("files.write", {"path": "new/deep/a.txt", "content": "agent\n"})],
        [
            ("files.read", {"path": written}),
            ("files.write", {"path": written, "content": "agent\n"}),
        ],
        [
            ("files.read", {"path": edited}),
            ("files.edit", {"path": edited, "old": "original", "new": "agent"}),
        ],
        *([("shell.run", {"command": "; ".join(commands[n::2])})] for n in range(2)),
        [("shell.run", {"command": f"echo agent >> {later}"})],
    ]
    scripts = {
        both_before: f"{HANDSHAKE.format(both_before)}; echo agent >> {both_before}",
        both_after: f"echo agent >> {both_after}; {HANDSHAKE.format(both_after)}",
        user_only: f"echo agent >> {between}; {HANDSHAKE.format(user_only)}",
    }
    steps += [[("shell.run", {"command": script})] for script in scripts.values()]
    generator.shuffle(steps)
    order = [
        name
        for step in steps
        for name, text in scripts.items()
        if step[0][1].get("command") == text
    ]
    last_step = [("shell.run", {"command": f"echo agent >> {between}"})]
    saver = asyncio.create_task(save_during_commands(workspace, zip(order, order, strict=True)))
    for turn_steps, saved_name in ((steps, between), ([last_step], later)):
        calls = [
            make_tool_call_response(name, **args) for step in turn_steps for name, args in step
        ]
        server.queue_responses(*calls, make_text_response("Done."))
        result = await chat.send("Change the files.")
        assert all(call.status == "ok" for call in result.calls), result.calls
        save_file(workspace / saved_name)
    await asyncio.wait_for(saver, 60)

    changed_tree, changes = read_tree(workspace), await history.list_changes()
    assert user_only not in {change.path for change in changes}
    assert all(diff.text or diff.notes for diff in await history.load_diffs(changes))
    result = await history.undo(1)
    skipped = {both_before, both_after, between, later}
    assert (get_skip_reasons(result).keys(), result.unverified) == (skipped, [])
    expected |= {name: changed_tree[name] for name in (*skipped, user_only)}
    assert read_tree(workspace) == expected
    assert read_tree(workspace / ".git") == git_tree
    await history.redo()
    assert read_tree(workspace) == changed_tree


async def test_undo_is_in_the_trace_and_sent_to_the_model(
    chat, history, server, workbench, tmp_path
):
    write = make_tool_call_response("files.write", path="a.txt", content="1")
    server.queue_responses(write, *(make_text_response("Done.") for _ in range(3)))
    answer = (await chat.send("Write a.txt.")).messages[-1]
    await history.undo()
    await chat.send("Next.")
    assert 'Removed 1 file: \\"a.txt\\"' in json.dumps(server.requests[-1]["messages"])
    await chat.send("Next, on a branch without the notice.", answer.id)
    assert "undid" in server.requests[-1]["messages"][0]["content"]
    save_trace(workbench.journal.path, chat.id, path := tmp_path / "trace.jsonl")
    assert verify_trace(path).entries and "undid" in path.read_text()


@pytest.mark.parametrize("is_approved", [True, False])
async def test_library_takes_a_checkpoint_only_if_authorized(workbench, workspace, is_approved):
    model = ScriptedModel(make_call("files.write", path="a.txt", content="1"), "Done.")
    approver = ScriptedApprover(Approved()) if is_approved else None
    await Agent(model, [Workspace(workspace)], approver=approver, trace=True).run("Write.")
    assert workbench.home.checkpoints.exists() == is_approved
    [conversation] = workbench.journal.list_conversations()
    await ChangeHistory(workbench.home, workbench.journal, conversation.id).undo()
    assert not list(workspace.iterdir())
