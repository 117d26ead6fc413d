import json

from hookbench.engine.agent.agent import Agent
from hookbench.engine.events import StepRecorded
from hookbench.engine.messages import Attachment, Message
from tests.support.builders import KEY, make_binding, make_policy, make_rule, make_rules, run_turn
from tests.support.scripted import ScriptedModel

NOTES = Attachment("notes.txt", f"The key is {KEY}")
PHOTO = Attachment("cat.png", image=f"data:image/png;base64,/{'AKIA' + 'B' * 16}/{'A' * 6_000_000}")
MESSAGE = Message("user", "Look", attachments=(NOTES, PHOTO))


async def test_model_receives_attached_text_and_oversized_image():
    turn = await run_turn(request=MESSAGE)
    (sent,) = turn.model.requests[0].messages
    assert sent.full_text == f"[File: notes.txt]\nThe key is {KEY}\n[End of file]\n\nLook"
    assert sent.images == [PHOTO.image]


async def test_input_rule_matches_attached_text():
    turn = await run_turn(
        request=MESSAGE,
        policy=make_policy(make_rules(make_rule("deny", at="input", text="The key"))),
    )
    assert (turn.result.outcome, turn.result.messages) == ("blocked", [])


async def test_input_redaction_masks_stored_attachment():
    turn = await run_turn(
        request=MESSAGE, policy=make_policy(make_rules(), make_binding("redact", at=["input"]))
    )
    notes, photo = turn.result.messages[0].attachments
    assert notes.text.startswith("The key is [masked:") and photo == PHOTO


async def test_request_redaction_preserves_image():
    turn = await run_turn(
        request=MESSAGE,
        policy=make_policy(make_rules(), make_binding("redact", at=["pre_model_call"])),
    )
    (sent,) = turn.model.requests[0].messages
    assert KEY not in sent.full_text and "notes.txt" in sent.full_text
    assert sent.images == [PHOTO.image]


async def test_journal_masks_attached_text_and_preserves_image(workbench):
    journal, steps = workbench.journal, []
    chat = journal.create_conversation({})

    async def record(event):
        if (entry := journal.record_event(chat, event)) and isinstance(event, StepRecorded):
            steps.append(entry.data)

    async with Agent(ScriptedModel("A cat."), sink=record) as agent:
        await agent.run(MESSAGE)
    stored, _ = journal.read_messages(chat, journal.get_conversation(chat).head_message_id, 2)
    assert stored.attachments[1] == PHOTO
    assert stored.attachments[0].text.startswith("The key is [masked:")
    assert len(json.dumps(steps)) < 20_000
