from hookbench.engine.agent.side_call import run_side_call
from hookbench.engine.hooks.policy import Policy
from tests.support.builders import make_policy, make_rule, make_rules
from tests.support.scripted import EventRecorder, ScriptedModel


async def test_side_call_journals_steps_and_adds_no_message(workbench):
    journal = workbench.journal
    chat = journal.create_conversation({})

    async def handle_event(event):
        journal.record_event(chat, event)

    options = {"model": ScriptedModel("Cats"), "policy": Policy.load(), "sink": handle_event}
    result = await run_side_call("title", "About cats", system="Name it.", **options)
    session, *steps = journal.read_entries(chat)
    assert (result.text, journal.get_conversation(chat).head_message_id) == ("Cats", "")
    assert session.data["aside"] == "title"
    assert {(step.kind, step.data["facts"]["aside"]) for step in steps} == {("step", "title")}
    assert [m.content for m in journal.read_request(chat, steps[2])] == ["Name it.", "About cats"]


async def test_side_call_is_denied_by_ask_rule():
    asking = make_policy(make_rules(make_rule("ask", at="pre_model_call")))
    result = await run_side_call(
        "title", "Hi", model=ScriptedModel(), policy=asking, sink=EventRecorder()
    )
    assert result.outcome == "blocked"
