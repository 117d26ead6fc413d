"""Requests a chat's title from a model, and rejects replies that are not titles."""

import re

from hookbench.engine.agent.side_call import run_side_call
from hookbench.engine.events import Sink
from hookbench.engine.hooks.policy import Policy
from hookbench.engine.journal.store import Journal
from hookbench.engine.messages import Message
from hookbench.engine.models.base import Model

_SYSTEM_PROMPT = (
    "You write titles for chats. Reply with only a title of two to six words, in the language of "
    "the message. Never answer the message."
)
_SETTINGS = {"temperature": 0, "max_tokens": 400}  # Some models reason before they answer.
_EXCERPT_LENGTH, _MAX_LENGTH, _MAX_WORDS = 600, 60, 8
_QUOTE_CHARACTERS = " \t\"'`*#.“”‘’„«»「」《》。"  # noqa: RUF001 (quotation marks are meant)


def find_message_to_title(journal: Journal, conversation_id: str) -> Message | None:
    """Return the first message of a chat that needs a title and whose last turn succeeded."""
    stored = journal.get_conversation(conversation_id)
    if stored.has_final_title or stored.is_running or stored.prompt_path or stored.is_imported:
        return None
    match journal.read_messages(conversation_id, stored.head_message_id, 1):
        case [Message(role="assistant", status="ok")]:
            first_id, _ = journal.get_lineage(conversation_id, stored.head_message_id)[0]
            return journal.read_messages(conversation_id, first_id, 1)[0]
    return None


async def request_title(first_message: Message, model: Model, policy: Policy, sink: Sink) -> str:
    """Return a title for the chat that begins with `first_message`, or "" if there is none."""
    names = (file.name for file in first_message.attachments)
    text = "\n".join([first_message.content[:_EXCERPT_LENGTH], *names]).strip()
    request = f"Message:\n{text}\n\nWrite a short title for that message."
    result = await run_side_call(
        "title",
        request,
        model=model,
        policy=policy,
        sink=sink,
        system=_SYSTEM_PROMPT,
        settings=_SETTINGS,
    )
    return parse_title(result.text, text)


def parse_title(reply: str, message: str) -> str:
    """Return `reply` without quotes if it is one short line related to `message`, or else ""."""
    title = re.sub(r"(?i)^title\W*:", "", reply.strip().strip(_QUOTE_CHARACTERS)).strip(
        _QUOTE_CHARACTERS
    )
    if len(title) > _MAX_LENGTH or len(title.split()) > _MAX_WORDS or not title.isprintable():
        return ""
    words, message_text = re.findall(r"\w{3,}", title.casefold()), message.casefold()
    shared_count = sum(word[: 4 if word.isascii() else 2] in message_text for word in words)
    return (
        title if shared_count and shared_count * 3 >= len(words) and not title.endswith(":") else ""
    )
