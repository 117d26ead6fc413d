"""Reads a function's most recent run from the journal."""

from dataclasses import dataclass

from hookbench.engine.journal.entries import EndEntry, StepEntry, TurnEntry
from hookbench.engine.journal.store import Journal
from hookbench.engine.utils.json_values import as_text

_TAIL_ENTRY_COUNT = 50
"""Exceeds the number of entries that can follow a turn, such as the session's shutdown."""


@dataclass(frozen=True, slots=True)
class CompletedRun:
    """A run as stored in the journal, so with secrets masked."""

    inputs: dict[str, str]
    reply: str
    tools: list[str]
    """The distinct names of the tools that the model called."""
    model: str
    duration_seconds: float
    """From the first model call to the end of the turn."""
    completion_tokens: int


def find_last_run(journal: Journal, conversation_id: str) -> CompletedRun | None:
    """Return the conversation's last turn, or None unless it is a completed function run."""
    entries = journal.read_entries(conversation_id, min_count=_TAIL_ENTRY_COUNT)
    turn_number = max((entry.turn for entry in entries), default=0)
    turn = [entry for entry in entries if entry.turn == turn_number]
    match turn:
        case [TurnEntry() as start, *_, EndEntry(outcome="completed") as end]:
            steps = [entry for entry in turn if isinstance(entry, StepEntry)]
        case _:
            return None
    input_step = next(step for step in steps if step.point == "input")
    match journal.read_body(conversation_id, input_step.content_hash):
        case {"arguments": dict(arguments)}:
            inputs = {name: as_text(value) for name, value in arguments.items()}
        case _:
            return None
    head_message_id = journal.get_conversation(conversation_id).head_message_id
    messages = journal.read_messages(conversation_id, head_message_id, len(turn))
    first_request = next(step for step in steps if step.point == "pre_model_call")
    responses = (step for step in steps if step.point == "post_model_call")
    return CompletedRun(
        inputs=inputs,
        reply=next(m.content for m in reversed(messages) if m.role == "assistant"),
        tools=list(dict.fromkeys(message.call.name for message in messages if message.call)),
        model=start.model,
        duration_seconds=(end.time - first_request.time).total_seconds(),
        completion_tokens=sum(step.metadata.completion_tokens or 0 for step in responses),
    )
