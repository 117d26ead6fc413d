"""Long stored conversations, made by the real turn loop."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from hookbench.engine.agent.agent import Agent
from hookbench.engine.journal.store import Journal
from hookbench.engine.tools.pure import PURE_TOOLS
from tests.support.scripted import ScriptedModel, make_call


def fill_conversation(home, turns, calls=1, answer="An answer.", setup=None):
    async def record_turns():
        home.create()
        with closing(Journal(home.journal)) as journal:
            conversation, model, last = (
                journal.create_conversation(setup or {}),
                ScriptedModel(),
                [],
            )
            journal.rename_conversation(conversation, f"Question 0 of {turns}")

            async def record_event(event):
                journal.record_event(conversation, event)

            async with Agent(model, PURE_TOOLS[:1], sink=record_event) as agent:
                for turn in range(turns):
                    model.replies = [*([make_call(PURE_TOOLS[0].name)] * calls), answer]
                    model.requests.clear()
                    last = (await agent.run(f"Question {turn}", last)).messages[-1:]
            return conversation

    with ThreadPoolExecutor(1) as thread:  # The caller may be inside an event loop.
        return thread.submit(asyncio.run, record_turns()).result()
