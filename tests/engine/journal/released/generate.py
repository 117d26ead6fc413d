"""Record a journal and its export with the current code, as fixtures for later releases.

Usage: python -m tests.engine.journal.released.generate

Run it for each release that changes either format. Never regenerate an existing fixture.
"""

import asyncio
import json
import shutil
import tempfile
from pathlib import Path

from hookbench import __version__
from hookbench.bootstrap import open_workbench
from hookbench.engine.chat import Chat
from hookbench.engine.home import Home
from hookbench.engine.hooks.approvals import Approved, Remember
from hookbench.engine.hooks.policy import DEFAULT_POLICY_PATH
from hookbench.engine.journal import chat_list, search
from hookbench.engine.messages import Attachment, Message
from hookbench.engine.settings import ChatSetup, Sampling
from hookbench.engine.traces.exports.export import save_trace
from hookbench.engine.traces.exports.importing import import_trace
from tests.support.scripted import ScriptedApprover
from tests.support.server import ChatServer, make_text_response, make_tool_call_response

FILES = (
    Attachment("walrus.txt", "Tusks: 2\n東京"),
    Attachment("dot.gif", image="data:image/gif;base64,R0lGODlhAQABAAAAACw="),
)
RULES = [
    {"id": "ask-sums", "action": "ask", "tool": "math.add"},
    {"id": "no-shouting", "action": "deny", "tool": "text.uppercase"},
]


async def record_conversation(workbench, server):
    setup = ChatSetup(
        model="compatible:scripted",
        base_url=server.url,
        system="Be brief.",
        sampling=Sampling(temperature=0.5),
        switches={"*": False, "math.add": True, "text.uppercase": True},
    )
    server.queue_responses(
        make_tool_call_response("math.add", a=1, b=2),
        make_text_response("Three."),
        make_text_response("Add numbers"),
    )
    server.queue_responses(
        make_tool_call_response("math.add", a=3, b=4), make_text_response("Seven.")
    )
    server.queue_responses(
        make_tool_call_response("text.uppercase", input="three"), make_text_response("I may not.")
    )
    approver = ScriptedApprover(Approved(remember=Remember()))
    async with Chat(workbench, Chat.create(workbench, setup), approver) as chat:
        first = await chat.send(Message("user", "Add 1 and 2", attachments=FILES))
        await chat.generate_title()
        await chat.send("Add 4 to that")
        await chat.send("Shout it", after=first.messages[-1].id)
    return chat.id


async def generate_fixtures(home, directory):
    policy = json.loads(DEFAULT_POLICY_PATH.read_text("utf-8"))
    policy["bindings"][0]["config"]["rules"] += RULES
    home.policy.write_text(json.dumps(policy))
    async with open_workbench(home) as workbench:
        with ChatServer() as server:
            conversation_id = await record_conversation(workbench, server)
        directory.mkdir()
        save_trace(home.journal, conversation_id, directory / "trace.jsonl")
        import_trace(home.journal, directory / "trace.jsonl")
        chat_list.set_pinned(workbench.journal, conversation_id, True)
        await search.update_index(workbench.journal.database)
    shutil.copy(home.journal, directory)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(generate_fixtures(Home(Path(scratch)), Path(__file__).with_name(__version__)))
