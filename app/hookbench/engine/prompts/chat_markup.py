"""Converting a rendered prompt to messages, according to its `<message role="…">` elements.

The XML parser sees a placeholder for each inserted value, never the value itself. Values therefore
arrive verbatim, and markup in them is not interpreted.
"""

import html
import re
import secrets
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import cast

from hookbench.engine.errors import PromptError
from hookbench.engine.messages import Attachment, Message, Role
from hookbench.engine.prompts.elements import Element, MalformedXmlError, parse_elements
from hookbench.engine.prompts.template import MAX_PROMPT_CHARACTERS, Piece
from hookbench.engine.utils.json_values import JsonObject, replace_surrogates

ROLES = ("system", "developer", "user", "assistant")
PART_TAGS = ("text", "image", "audio", "binary")
MESSAGE_TAG = re.compile(r"<message\s", re.IGNORECASE)
INVALID_XML_CHARACTER = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
ENTITY_REFERENCE = re.compile(r"&#?\w+;")
_PADDING = " \t\r\n"
_CDATA_OR_COMMENT = re.compile(r"<!\[CDATA\[(.*?)\]\]>|<!--.*?-->", re.DOTALL)
_IMAGE_URL = re.compile(r"(?:https?://|data:image/[\w.+-]+(?:;[\w=.-]+)*;base64,)\S+", re.I)
_PLACEHOLDER_PREFIX = f"v{secrets.token_hex(8)}_"
_PLACEHOLDER = re.compile(rf"{_PLACEHOLDER_PREFIX}(\d+)_")


@dataclass(frozen=True, slots=True)
class RenderedPrompt:
    messages: list[Message]
    warning: str = ""


class PlaceholderMap:
    """Replaces untrusted values with placeholders that have a random prefix, and restores them."""

    def __init__(self) -> None:
        self._values: list[str] = []

    def build_markup(self, pieces: Sequence[Piece]) -> str:
        if sum([len(piece.text) for piece in pieces]) > MAX_PROMPT_CHARACTERS:
            raise PromptError(f"The prompt is longer than {MAX_PROMPT_CHARACTERS:,} characters.")
        placeholders: dict[str, str] = {"": ""}
        for text, markup in pieces:
            if not (markup or text in placeholders):
                placeholders[text] = f"{_PLACEHOLDER_PREFIX}{len(self._values)}_"
                self._values.append(text)
        return replace_surrogates(
            "".join([text if markup else placeholders[text] for text, markup in pieces])
        )

    def restore_values(self, text: str) -> str:
        if _PLACEHOLDER_PREFIX not in text:
            return text
        parts = _PLACEHOLDER.split(text)
        parts[1::2] = [self._values[int(number)] for number in parts[1::2]]
        return "".join(parts)

    def resolve_role(self, raw_role: str) -> Role:
        """Validate `raw_role`. An untrusted value may select only `user` or `assistant`."""
        if (role := self.restore_values(raw_role).strip().lower()) not in ROLES:
            role_description = f'the role "{role[:40]}"' if role else "no role"
            raise PromptError(f"A message has {role_description}. Use one of: {', '.join(ROLES)}.")
        if _PLACEHOLDER_PREFIX in raw_role and role not in ("user", "assistant"):
            raise PromptError(f'Only an input that the config trusts may set the role "{role}".')
        return cast(Role, role)


def parse_messages(pieces: Sequence[Piece]) -> RenderedPrompt:
    placeholders = PlaceholderMap()
    markup = placeholders.build_markup(pieces)
    if not MESSAGE_TAG.search(markup):
        return RenderedPrompt([Message("user", placeholders.restore_values(markup))])
    # Semantic Kernel falls back to one message too, even if the character is in a value.
    unique_text = "".join(dict.fromkeys(piece.text for piece in pieces))
    if match := INVALID_XML_CHARACTER.search(unique_text):
        reason = f"Message XML cannot contain U+{ord(match[0]):04X}"
        return _build_fallback_prompt(_decode_entities(markup), reason, placeholders)
    source = markup.encode()
    try:
        parts = list(iter_top_level_parts(parse_elements(source)))
    except MalformedXmlError as error:
        line = source.count(b"\n", 0, error.offset) + 1
        reason = f"The message XML is malformed on line {line} ({error})"
        return _build_fallback_prompt(_decode_entities(markup), reason, placeholders)
    if all(isinstance(part, slice) for part in parts):
        return _build_fallback_prompt(markup, "There is no top-level <message>", placeholders)
    messages: list[Message] = []
    for part in parts:
        if isinstance(part, Element):
            messages.append(_build_message(source, part, placeholders))
        elif source[part].strip():
            text = placeholders.restore_values(decode_outside_text(source[part]))
            if text.strip():
                messages.append(Message("user" if messages else "system", text))
    return RenderedPrompt(messages)


def serialize_message(message: Message) -> JsonObject:
    """Return `message` in the Chat Completions format."""
    text = [{"type": "text", "text": message.content}] if message.content else []
    images = [{"type": "image_url", "image_url": {"url": url}} for url in message.images]
    return {"role": message.role, "content": [*text, *images] if images else message.content}


def iter_top_level_parts(root: Element) -> Iterator[Element | slice]:
    """Yield the `<message>` elements and the slices of source around them."""
    for part in root.split_content(("message", "chat_history")):
        if isinstance(part, Element) and part.tag == "chat_history":
            yield from part.split_content(("message",))
        else:
            yield part


def decode_outside_text(markup: bytes) -> str:
    """Decode text that is outside all messages, dropping its comments."""
    text = _CDATA_OR_COMMENT.sub(lambda match: match[0] if match[1] else "", markup.decode())
    return _decode_text(text.encode())


def _build_fallback_prompt(
    markup: str, reason: str, placeholders: PlaceholderMap
) -> RenderedPrompt:
    message = Message("user", placeholders.restore_values(markup))
    warning = f"{reason}, so the whole prompt is sent as one user message."
    return RenderedPrompt([message], placeholders.restore_values(warning))


def _decode_entities(text: str) -> str:
    if "&" not in text:
        return text
    return ENTITY_REFERENCE.sub(lambda match: html.unescape(match[0]), text)


def _decode_text(markup: bytes) -> str:
    text = markup.decode().strip(_PADDING)
    if "<!" in text:
        text = _CDATA_OR_COMMENT.sub(lambda m: m[0] if m[1] is None else m[1], text)
    return _decode_entities(text)


def _build_message(source: bytes, element: Element, placeholders: PlaceholderMap) -> Message:
    texts: list[str] = []
    images: list[Attachment] = []
    for part in element.split_content(PART_TAGS):
        text = _decode_text(source[part if isinstance(part, slice) else part.inner])
        if isinstance(part, slice) or part.tag == "text":
            texts.append(text)
        elif part.tag != "image":
            raise PromptError(f"<{part.tag}> is not supported, only text and images.")
        elif url := placeholders.restore_values(text or part.attributes.get("uri", "")).strip():
            images.append(Attachment(f"Image {len(images) + 1}", image=_validate_image_url(url)))
    role = placeholders.resolve_role(element.attributes.get("role", ""))
    content = placeholders.restore_values("\n".join(filter(None, texts)))
    return Message(role, content, attachments=tuple(images))


def _validate_image_url(url: str) -> str:
    """Return `url`, rejecting a path, so that no template or value can send the user's files."""
    url = "".join(url.split()) if url.startswith("data:") else url  # Base64 is often wrapped.
    if not _IMAGE_URL.fullmatch(url):
        raise PromptError(f'<image> needs an http(s) or data:image/… URL, not "{url[:60]}".')
    return url
