"""Token estimates, for when a server reports no usage."""

from collections.abc import Iterable

from hookbench.engine.messages import Message
from hookbench.engine.utils.json_values import as_text

BYTES_PER_TOKEN = 3.5
_IMAGE_TOKENS = 1000


def estimate_tokens(messages: Iterable[Message]) -> int:
    return sum(map(_estimate_message_tokens, messages))


def _estimate_message_tokens(message: Message) -> int:
    call = message.call
    text = message.full_text + (as_text(call.args) + call.name if call else "")
    images = _IMAGE_TOKENS * len(message.images) if message.attachments else 0
    return int(len(text.encode(errors="replace")) / BYTES_PER_TOKEN) + 4 + images
