"""A stored Hookbench chat, with the default policy and the built-in tools."""

import tempfile
from contextlib import asynccontextmanager
from pathlib import Path

from benchmarks.workloads import USER_MESSAGE, run_client
from hookbench.bootstrap import open_workbench
from hookbench.engine.chat import Chat
from hookbench.engine.events import MessageAdded
from hookbench.engine.home import Home
from hookbench.engine.messages import Message, generate_id
from hookbench.engine.settings import ChatSetup


def store_history(journal, conversation_id, history):
    """Record `history` in the conversation, and return the id of its last message."""
    parent_id = ""
    for role, text in history:
        message = Message(role, text, id=generate_id(), parent=parent_id)
        journal.record_event(conversation_id, MessageAdded(message))
        parent_id = message.id
    return parent_id


@asynccontextmanager
async def open_client(base_url, workload):
    async def run_turn():
        # Each turn is a new branch, so that the history has the same length every time.
        result = await chat.send(USER_MESSAGE, after=last_message_id)
        if result.outcome != "completed":
            raise RuntimeError(f"The turn's outcome is {result.outcome}: {result.problem}")
        return result.text

    setup = ChatSetup(model=f"compatible:{workload.model}", base_url=base_url)
    with tempfile.TemporaryDirectory() as directory:
        async with open_workbench(Home(Path(directory))) as workbench:
            conversation_id = Chat.create(workbench, setup)
            history = workload.build_history()
            last_message_id = store_history(workbench.journal, conversation_id, history)
            async with Chat(workbench, conversation_id) as chat:
                yield run_turn


if __name__ == "__main__":
    run_client(open_client)
