from hookbench.engine.authoring.runs import find_last_run
from tests.support.server import make_error_response, make_text_response


def find_run(workbench):
    [conversation] = workbench.journal.list_conversations(None)
    return find_last_run(workbench.journal, conversation.id)


async def test_last_run_has_inputs_and_reply_of_latest_turn(workbench, server, chat, greet):
    server.queue_responses(make_text_response("One."), make_text_response("Two."))
    for word in ("first", "second"):
        await chat.send(greet.function.invocation({"word": word}), after="")
    run = find_run(workbench)
    assert (run.inputs, run.reply, run.tools) == ({"word": "second"}, "Two.", [])
    assert run.model == "tester"
    assert run.duration_seconds > 0


async def test_last_run_is_none_before_first_turn(workbench, chat):
    assert find_run(workbench) is None


async def test_last_run_is_none_after_failed_turn(workbench, server, chat, greet):
    server.queue_responses(make_text_response("One."), make_error_response(400, "Bad request"))
    for word in ("first", "second"):
        await chat.send(greet.function.invocation({"word": word}), after="")
    assert find_run(workbench) is None
