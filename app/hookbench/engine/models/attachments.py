"""Prepares a message's attachments for any wire protocol."""

import re
from collections.abc import Sequence
from dataclasses import replace

from hookbench.engine.errors import ModelError
from hookbench.engine.messages import Attachment, Message

_DATA_URL = re.compile(r"data:([\w.+/-]+)(?:;[^;,]+)*?;base64,", re.IGNORECASE)


def get_images(message: Message) -> tuple[Attachment, ...]:
    return tuple(attachment for attachment in message.attachments if attachment.image)


def inline_text_attachments(message: Message) -> Message:
    """Return `message` with text attachments moved into its content. Images stay attached."""
    if not message.attachments:
        return message
    if message.images and message.role != "user":
        raise ModelError(f"Only user messages can contain images, got role {message.role!r}.")
    return replace(message, content=message.full_text, attachments=get_images(message))


def replace_images_with_names(messages: Sequence[Message], model_name: str) -> list[Message]:
    """Replace earlier images for a text-only model. Raise if the last user message has one."""
    if next(m for m in reversed(messages) if m.role == "user").images:
        raise ModelError(
            f"{model_name} does not accept images. Choose a vision model, or send only text."
        )

    def replace_images(message: Message) -> Message:
        placeholders = [f"[Image not shown: {image.name}]" for image in get_images(message)]
        return replace(message, content="\n".join([*placeholders, message.content]), attachments=())

    return [replace_images(message) if message.images else message for message in messages]


def parse_data_url(url: str) -> tuple[str, str] | None:
    """Return the media type and Base64 data of a `data:` URL, or `None` for any other URL."""
    match = _DATA_URL.match(url)
    return match and (match[1].lower(), url[match.end() :])
