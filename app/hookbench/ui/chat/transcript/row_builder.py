"""Conversion of messages to transcript rows. It creates no widgets, so any thread can call it."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

from hookbench.engine.messages import Message
from hookbench.ui.chat.transcript.markdown import (
    MAX_ROW_WEIGHT,
    MarkdownBlock,
    MarkdownSource,
    parse_blocks,
    wrap_in_container,
)
from hookbench.ui.chat.transcript.rows import (
    CodeRow,
    MaskingRow,
    ModelNoticeRow,
    NoticeRow,
    PromptRow,
    ReasoningRow,
    RichTextRow,
    ToolCallRow,
    TranscriptRow,
)
from hookbench.ui.engine_client.message_pages import SINGLE_VERSION, Versions

PARSE_CHUNK_LENGTH = 3000
"""The most characters of Markdown that the UI thread parses in one event-loop iteration."""
_MAX_SINGLE_PARSE_LENGTH = 30_000
"""Longer replies are parsed in chunks: garbage collection of one large parse pauses all threads."""
_CODE_REPARSE_LENGTH = 200
"""The tail of a streaming code block that is reparsed, since it may hold the closing fence."""
_WITHHELD_TEXT = "Text sent with these tool calls is withheld, because the policy checks output."


def build_message_rows(message: Message, edits: Versions = SINGLE_VERSION) -> list[TranscriptRow]:
    """`edits` are the versions of a message that starts a turn."""
    rows = _build_content_rows(message, edits)
    if message.masked_count and message.role != "notice":
        rows.append(MaskingRow(f"{message.id}:masked", message.masked_count))
    return rows


def _build_content_rows(message: Message, edits: Versions) -> list[TranscriptRow]:
    key, text = message.id, message.content
    if message.call:
        return [ToolCallRow(key, message.call, message.status, text, message.parent)]
    if message.is_for_model:
        return [ModelNoticeRow(key, text)]
    if message.role == "notice":
        return [NoticeRow(key, text, message.status)]
    if message.role != "assistant":
        return [PromptRow.from_message(message, edits)]
    if message.status == "blocked":
        return [NoticeRow(key, _WITHHELD_TEXT)]
    rows = _build_reply_rows(key, text)
    if message.reasoning:
        rows.insert(0, ReasoningRow(f"{key}:reasoning", message.reasoning))
    return rows


def _build_reply_rows(key: str, text: str) -> list[TranscriptRow]:
    if len(text) <= _MAX_SINGLE_PARSE_LENGTH:
        return _build_rows(key, 0, _group_blocks(MarkdownSource(text)))
    parser = StreamingReplyParser(key)
    rows: list[TranscriptRow] = []
    while True:
        final_rows, pending_rows = parser.parse_next_chunk(text, is_streaming=False)
        rows += final_rows
        if parser.parsed_length == len(text):
            return rows + pending_rows


class StreamingReplyParser:
    """An incremental parser for a streaming reply, which reparses only the unfinished tail."""

    def __init__(self, key: str) -> None:
        self.key = key
        self.parsed_length = 0
        """The number of characters consumed so far."""
        self._tail = MarkdownSource()
        self._final_row_count = 0
        self._code_prefix = ""
        """The finished start of the code block that `_tail` begins in."""

    def parse_next_chunk(
        self, text: str, *, is_streaming: bool = True
    ) -> tuple[list[TranscriptRow], list[TranscriptRow]]:
        """Parse up to `PARSE_CHUNK_LENGTH` more characters of `text`, the whole reply so far.

        Return the rows that became final in this call, and the rows that may still change.
        """
        chunk = text[self.parsed_length : self.parsed_length + PARSE_CHUNK_LENGTH]
        if text.endswith("\r", 0, self.parsed_length):
            chunk = chunk.removeprefix("\n")
        self.parsed_length = min(len(text), self.parsed_length + PARSE_CHUNK_LENGTH)
        self._tail = replace(self._tail, text=self._tail.text + chunk)
        groups = _group_blocks(self._tail)
        rows = _build_rows(self.key, self._final_row_count, groups)
        if rows and isinstance(first_row := rows[0], CodeRow):
            rows[0] = replace(first_row, source=self._code_prefix + first_row.source)
        final_count = max(
            (index for index, group in enumerate(groups) if group[0].is_stable), default=0
        )
        if final_count:
            self._tail = groups[final_count][0].get_remaining_source()
            self._final_row_count += final_count
            self._code_prefix = ""
        if rows and isinstance(last_row := rows[-1], CodeRow):
            if is_streaming:  # Hide a partial closing fence, which would be removed again.
                rows[-1] = replace(
                    last_row, source=last_row.source.rstrip("\n `~"), is_streaming=True
                )
            if final_count == len(rows) - 1:
                self._freeze_code_prefix(groups[-1][0])
        return rows[:final_count], rows[final_count:]

    def _freeze_code_prefix(self, code: MarkdownBlock) -> None:
        """Move the finished start of the block `code` from `_tail` to `_code_prefix`."""
        max_length = len(code.body) - _CODE_REPARSE_LENGTH
        if max_length <= 0:
            return
        split_offset = code.body[:max_length].rstrip().rfind("\n") + 1
        if not split_offset and max_length > MAX_ROW_WEIGHT:  # The block is a single long line.
            split_offset = max_length
        if split_offset:
            self._tail = code.get_remaining_source(split_offset)
            self._code_prefix += code.body[:split_offset]


def _group_blocks(source: MarkdownSource) -> list[list[MarkdownBlock]]:
    """Parse `source`, and return the blocks of each row."""
    groups: list[list[MarkdownBlock]] = []
    weight = 0
    for block in parse_blocks(source):
        if (
            not groups
            or block.starts_row
            or block.kind != groups[-1][0].kind
            or weight > MAX_ROW_WEIGHT
        ):
            groups.append([])
            weight = 0
        groups[-1].append(block)
        weight += block.weight
    return groups


def _build_rows(
    key: str, first_index: int, groups: Sequence[Sequence[MarkdownBlock]]
) -> list[TranscriptRow]:
    rows: list[TranscriptRow] = []
    for index, group in enumerate(groups):
        row_key = f"{key}:{first_index + index}"
        first_block = group[0]
        if first_block.kind == "code":
            rows.append(CodeRow(row_key, first_block.language, first_block.body, first_block.depth))
            continue
        runs = groupby(group, lambda block: block.container_tags)
        html = "".join(
            wrap_in_container(tags, "".join(block.body for block in run)) for tags, run in runs
        )
        is_continued = index + 1 < len(groups) and groups[index + 1][0].is_continuation
        rows.append(RichTextRow(row_key, html, first_block.kind == "cells", is_continued))
    return rows
