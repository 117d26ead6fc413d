"""What a chat stores, and how it recovers, when a server or a child process fails."""

import asyncio
import sys
from pathlib import Path

import httpx
import psutil
import pytest

from hookbench.engine.chat import Chat
from hookbench.engine.events import TextReleased
from hookbench.engine.hooks.approvals import Approved
from hookbench.engine.journal.store import Branch
from hookbench.engine.models.adapters import endpoint
from hookbench.engine.settings import ChatSetup, Sampling
from hookbench.engine.tools.mcp.config import McpConfig
from hookbench.engine.tools.pure import PURE_TOOLS
from tests.support.scripted import ScriptedApprover
from tests.support.server import (
    HANG,
    MockResponse,
    make_sse_chunk,
    make_text_response,
    make_tool_call_response,
)

FAULTY_MCP_SERVER = Path(__file__).parents[1] / "engine/tools/mcp/faulty_mcp_server.py"


def read_stored_messages(workbench, chat):
    stored = workbench.journal.get_conversation(chat.id)
    assert not stored.is_running
    return [
        (m.role, m.content, m.status)
        for m in Branch(workbench.journal, chat.id, stored.head_message_id)
    ]


@pytest.fixture
def conversation(workbench, server, workspace):
    setup = ChatSetup(model="compatible:m", base_url=server.url, workspace=str(workspace))
    return Chat.create(workbench, setup)


async def test_stalled_stream_ends_turn(workbench, server, conversation, monkeypatch):
    monkeypatch.setattr(endpoint, "_STREAM_TIMEOUT", httpx.Timeout(60, read=3))
    server.queue_responses(make_text_response("Half", HANG))
    async with Chat(workbench, conversation) as chat:
        assert "stopped answering" in (await chat.send("Go")).problem
    assert read_stored_messages(workbench, chat)[1] == ("assistant", "Half", "error")
    assert await asyncio.to_thread(server.client_disconnected.wait, 60)


async def test_broken_stream_after_tool_call_does_not_rerun_tool(
    workbench, server, conversation, workspace
):
    broken = MockResponse([make_sse_chunk({"content": "Half"}), b'data: {"choi'])
    server.queue_responses(
        make_tool_call_response("files.write", path="a", content="x"),
        broken,
        make_text_response("Whole"),
    )
    async with Chat(workbench, conversation, approver := ScriptedApprover(Approved())) as chat:
        assert (await chat.send("Go")).outcome == "error"
        (workspace / "a").unlink()
        assert (await chat.send("Go on")).text == "Whole"
    assert ("assistant", "Half", "error") in read_stored_messages(workbench, chat)
    assert [m["role"] for m in server.requests[-1]["messages"]].count("tool") == 1
    assert (len(approver.approvals), list(workspace.iterdir())) == (1, [])


async def test_tool_call_in_broken_stream_is_not_run(workbench, server, conversation, workspace):
    response = make_tool_call_response("files.write", path="a", content="x")
    unfinished_chunk = response.chunks[0].replace(b'"stop"', b"null")
    server.queue_responses(MockResponse([unfinished_chunk]), make_text_response("Whole"))
    async with Chat(workbench, conversation, approver := ScriptedApprover(Approved())) as chat:
        await chat.send("Go")
    assert (approver.approvals, list(workspace.iterdir())) == ([], [])


async def test_tool_call_is_not_retried_after_mcp_server_exits(workbench, server, conversation):
    await workbench.add_mcp_servers(
        {"faulty": McpConfig(command=sys.executable, args=[str(FAULTY_MCP_SERVER)])}
    )
    server.queue_responses(
        make_tool_call_response("faulty.crash"),
        make_tool_call_response("faulty.pid"),
        make_text_response("Done"),
    )
    async with Chat(
        workbench, conversation, approver := ScriptedApprover(Approved(), Approved())
    ) as chat:
        result = await chat.send("Go")
    assert [(c.call.name, c.status) for c in result.calls] == [
        ("faulty.crash", "error"),
        ("faulty.pid", "ok"),
    ]
    assert "out of memory" in result.calls[0].value
    assert (len(approver.approvals), result.text) == (2, "Done")


def find_model_processes(parent):
    return [p for p in parent.children() if "llama_process" in " ".join(p.cmdline())]


@pytest.mark.starter
async def test_chat_recovers_after_model_process_crashes(workbench, starter):
    def kill_once(event, _):
        if isinstance(event, TextReleased) and not killed:
            killed.extend(find_model_processes(psutil.Process()))
            killed[0].kill()

    killed = []
    switches = {tool.name: False for tool in PURE_TOOLS}
    setup = ChatSetup(model="starter", sampling=Sampling(temperature=0), switches=switches)
    conversation = Chat.create(workbench, setup)
    async with Chat(workbench, conversation, listener=kill_once) as chat:
        await chat.send("Write a long story about a lighthouse.")
        *_, reply, notice = read_stored_messages(workbench, chat)
        assert reply[1] and "starter crashed" in notice[1]
        chat.setup = setup.model_copy(update={"sampling": Sampling(temperature=0, max_tokens=12)})
        assert "Paris" in (await chat.send("What is the capital of France?", after="")).text


@pytest.mark.starter
def test_child_processes_exit_when_app_is_killed(start_command, starter, tmp_path):
    server = McpConfig(command=sys.executable, args=[str(FAULTY_MCP_SERVER)]).model_dump_json()
    (tmp_path / "mcp.json").write_text(f'{{"mcpServers": {{"faulty": {server}}}}}')
    process = start_command("ask", "Write a long story.", "--model", "starter", "--mcp", "mcp.json")
    app = psutil.Process(process.pid)
    while not find_model_processes(app):
        with pytest.raises(psutil.TimeoutExpired):
            app.wait(0.05)
    assert len(children := app.children()) == 2
    process.kill()
    assert all(c.status() == "zombie" for c in psutil.wait_procs(children, 60)[1])
