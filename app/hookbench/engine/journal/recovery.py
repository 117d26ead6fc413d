"""Completing a turn that was interrupted by a crash or a full disk."""

from collections.abc import Iterator
from dataclasses import replace

from hookbench.engine.events import Event, MessageAdded, TurnEnded
from hookbench.engine.journal.entries import StepEntry
from hookbench.engine.journal.step_tree import build_step_tree
from hookbench.engine.journal.store import Journal
from hookbench.engine.messages import Message, ToolCall, generate_id
from hookbench.engine.utils.json_values import as_text

_INTERRUPTED_TURN_MESSAGE = "This turn was interrupted: the app exited before it finished."
_INTERRUPTED_CALL_MESSAGE = "Interrupted while the tool ran. It may have taken effect."


def build_recovery_events(journal: Journal, conversation_id: str) -> Iterator[Event]:
    """Yield the events that end the conversation's unfinished turn, if it has one.

    The caller must hold the turn lock. Each permitted tool call gets a tool message, because a
    model that saw no result would repeat the call.
    """
    conversation = journal.get_conversation(conversation_id)
    if not conversation.is_running:
        return
    entries = journal.read_entries(conversation_id, min_count=1)
    parent_id = conversation.head_message_id
    labels = [*head.labels for head in journal.read_messages(conversation_id, parent_id, 1)]
    labels += (*entry.labels for entry in entries if isinstance(entry, StepEntry))
    messages = [
        _build_tool_message(journal, conversation_id, pre_step, action.post_step)
        for action in build_step_tree(entries).root.children
        if not action.message and (pre_step := action.pre_step) and _is_permitted_call(pre_step)
    ]
    messages.append(Message("notice", _INTERRUPTED_TURN_MESSAGE, status="error"))
    unique_labels = tuple(dict.fromkeys(labels))
    for message in messages:
        message_id = generate_id()
        yield MessageAdded(replace(message, id=message_id, parent=parent_id, labels=unique_labels))
        parent_id = message_id
    yield TurnEnded("error", _INTERRUPTED_TURN_MESSAGE)


def _is_permitted_call(step: StepEntry) -> bool:
    return step.point == "pre_tool_call" and bool(step.content_hash)


def _build_tool_message(
    journal: Journal, conversation_id: str, pre_step: StepEntry, post_step: StepEntry | None
) -> Message:
    args = journal.read_body(conversation_id, pre_step.content_hash)
    call = ToolCall(pre_step.action_id, pre_step.subject, args)
    if post_step is None or not post_step.content_hash:
        return Message("tool", _INTERRUPTED_CALL_MESSAGE, call=call, status="error")
    result = as_text(journal.read_body(conversation_id, post_step.content_hash))
    is_error = post_step.metadata.is_error
    return Message("tool", result, call=call, status="error" if is_error else "ok")
