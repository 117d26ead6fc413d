from contextlib import closing

import pytest

from hookbench.engine.agent.agent import Agent
from hookbench.engine.journal.store import Branch, Journal
from hookbench.engine.tools.pure import PURE_TOOLS
from tests.support.scripted import ScriptedModel
from tests.support.traces import other_installation, trace_recorder  # noqa: F401


@pytest.fixture
def journal(tmp_path):
    with closing(Journal(tmp_path / "journal.sqlite3")) as opened:
        yield opened


@pytest.fixture
def conversation_id(journal):
    return journal.create_conversation({})


@pytest.fixture
def record_turns(journal, conversation_id):
    """Return a function that records one turn for each text, and returns the scripted model."""

    async def record_event(event):
        journal.record_event(conversation_id, event)

    async def run_turns(texts, replies, tools=PURE_TOOLS):
        async with Agent(model := ScriptedModel(*replies), tools, sink=record_event) as agent:
            for text in texts:
                head = journal.get_conversation(conversation_id).head_message_id
                await agent.run(text, Branch(journal, conversation_id, head))
        return model

    return run_turns
