"""The messages of a conversation's current branch, or of one turn, as a Markdown document.

Headings of level 1 and 2 belong to the document: its title and the role of each message. A
message keeps its Markdown formatting, but cannot imitate those headings or affect later messages.
"""

import json
import re
from collections.abc import Iterator

from markdown_it import MarkdownIt
from markdown_it.token import Token

from hookbench.engine.messages import Message
from hookbench.engine.traces.formatting import describe_masking, escape_terminal_characters
from hookbench.engine.traces.queries.stored_trace import StoredTrace

_PARSER = MarkdownIt()
_FENCE = re.compile(r"^ {0,3}(`{3,}(?=[^`\n]*$)|~{3,})(.*)$", re.MULTILINE)
_SETEXT_UNDERLINE = re.compile(r"(?=[=-]+\s*$)")
_ACTIVE_TOKEN_TYPES = frozenset({"html_block", "html_inline", "image"})
"""Raw HTML can imitate a heading, and a viewer fetches an image's URL."""


def iter_markdown_blocks(trace: StoredTrace) -> Iterator[str]:
    """Yield the document's blocks. Each but the first starts with the blank line before it."""
    yield f"# {_escape_inline(trace.title or 'New chat')}"
    for block in _iter_conversation_blocks(trace):
        yield f"\n{block}"


def _iter_conversation_blocks(trace: StoredTrace) -> Iterator[str]:
    if trace.system_prompt:
        yield "## System prompt"
        yield _format_content(trace.system_prompt)
    previous_role = ""
    for message in trace.iter_messages():
        if message.role == "notice":
            yield f"> {_escape_inline(message.content)}"
            continue
        role = "assistant" if message.role == "tool" else message.role
        if role != previous_role:
            yield f"## {role.capitalize()}"
            previous_role = role
        yield from _iter_message_blocks(message)
        if message.masked_count:
            yield f"> {describe_masking(message.masked_count)}"


def _iter_message_blocks(message: Message) -> Iterator[str]:
    if call := message.call:
        yield f"**Tool call: {_escape_inline(call.name)}** ({message.status})"
        yield _format_code_block(json.dumps(call.args, indent=2, ensure_ascii=False), "json")
        yield _format_code_block(message.content)
        return
    for attachment in message.attachments:
        yield f"**{'Image' if attachment.image else 'File'}: {_escape_inline(attachment.name)}**"
        if attachment.text:
            yield _format_code_block(attachment.text)
    if message.reasoning:
        yield "**Reasoning**"
        yield _format_code_block(message.reasoning)
    if message.content:
        yield _format_content(message.content)


def _format_content(text: str) -> str:
    """Return `text` as Markdown if it can be contained, and otherwise as a code block."""
    text = escape_terminal_characters(text)
    markdown = _close_open_fence(_demote_headings(text))
    return markdown if _is_contained(markdown) else _format_code_block(text)


def _demote_headings(text: str) -> str:
    """Move `#` and `##` headings down two levels, and escape the underlines of setext headings."""
    lines = text.split("\n")
    for token in filter(_is_document_heading, _PARSER.parse(text)):
        assert token.map
        index = token.map[1] - 1
        if token.markup.startswith("#"):
            lines[index] = lines[index].replace("#", "###", count=1)
        else:
            lines[index] = _SETEXT_UNDERLINE.sub(r"\\", lines[index], count=1)
    return "\n".join(lines)


def _is_contained(markdown: str) -> bool:
    """Return whether `markdown` is inert, and a heading after it is the only document heading."""
    tokens = _PARSER.parse(f"{markdown}\n\n## Next")
    inline_tokens = [*(token.children or ()) for token in tokens]
    if any(token.type in _ACTIVE_TOKEN_TYPES for token in (*tokens, *inline_tokens)):
        return False
    # The parser skips content beyond its nesting limit, which other parsers may render.
    if any(token.level >= _PARSER.options["maxNesting"] - 1 for token in tokens):
        return False
    heading_indexes = [index for index, token in enumerate(tokens) if _is_document_heading(token)]
    return heading_indexes == [len(tokens) - 3]  # A heading is three tokens: open, inline, close.


def _is_document_heading(token: Token) -> bool:
    return token.type == "heading_open" and token.tag in ("h1", "h2")


def _close_open_fence(text: str) -> str:
    """Close a code block that an interrupted reply left open."""
    open_fence = ""
    for fence, info_string in _FENCE.findall(text):
        if not open_fence:
            open_fence = fence
        elif fence.startswith(open_fence) and not info_string.strip():
            open_fence = ""
    return f"{text.rstrip()}\n{open_fence}".rstrip()


def _escape_inline(text: str) -> str:
    single_line = escape_terminal_characters(" ".join(text.split()))
    return re.sub(r"([\\`*_\[\]<>#&~])", r"\\\1", single_line)


def _format_code_block(text: str, language: str = "") -> str:
    fence = "`" * (max(map(len, re.findall("``+", text)), default=2) + 1)
    return f"{fence}{language}\n{escape_terminal_characters(text).rstrip()}\n{fence}"
