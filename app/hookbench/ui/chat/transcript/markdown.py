"""Parsing of Markdown into a flat list of blocks, between which a text can be split into rows.

A block is a paragraph, a list item, a table row or a code block. Its HTML is self-contained Qt rich
text. Each block can also return the source from its own start, which allows incremental parsing.
"""

import html
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import accumulate, pairwise, takewhile
from typing import Any, Literal

lazy from markdown_it import MarkdownIt
lazy from markdown_it.token import Token

from hookbench.ui.widgets.theme import LIST_INDENT

MAX_ROW_WEIGHT = 1200
"""Blocks share a row up to about this total weight, which bounds the cost of one update."""
MAX_PARAGRAPH_LENGTH = 2000

_BLOCK_WEIGHT = 24
_CELL_WEIGHT = 12
_SAMPLED_ROWS = 5
_BULLETS = ("  •", "  ◦")
_LIST_MARKERS = re.compile(r"(?:[ \t>]*(?:[-+*]|\d+[.)])(?:[ \t]+|$))*")
_TASK_CHECKBOXES = frozendict({"[ ] ": "☐", "[x] ": "☑", "[X] ": "☑"})
_URL_PATTERN = re.compile(r"""(https?://[^\s<>"]*[^\s<>".,;:!?')\]])""")
_QUOTE_TAGS = "<table width='100%' class='quote'><tr><td class='quote'>"


@dataclass(frozen=True, slots=True)
class MarkdownSource:
    """Markdown text, possibly the remainder of a longer text."""

    text: str = ""
    context_line_count: int = 0
    """The number of leading lines that only reopen the enclosing lists or table."""
    list_numbers: tuple[int, ...] = ()
    """The current item number of each enclosing list."""


@dataclass(frozen=True, slots=True)
class MarkdownBlock:
    kind: Literal["text", "cells", "code"]
    body: str
    """HTML, or the source of code."""
    weight: int
    """The estimated layout cost: the text length plus a constant per block or cell."""
    get_remaining_source: Callable[..., MarkdownSource]
    """Return the source from this block on. A code block accepts an offset into `body`."""
    is_stable: bool
    """Whether the start of this block is independent of any text appended later."""
    starts_row: bool = False
    """Whether it must begin a new row, as a code block or a table's header does."""
    container_tags: str = ""
    """The opening tags of the quote or table that it shares with adjacent blocks."""
    language: str = ""
    depth: int = 0
    """The number of enclosing lists."""

    @property
    def is_continuation(self) -> bool:
        """Whether it continues the previous block's list or table, and so takes no margin."""
        return not self.starts_row and (self.kind == "cells" or self.depth > 0)


def parse_blocks(source: MarkdownSource) -> list[MarkdownBlock]:
    return list(_BlockParser(source).iter_blocks())


def wrap_in_container(container_tags: str, bodies: str) -> str:
    closing_tags = "</td></tr></table>" if container_tags == _QUOTE_TAGS else "</table>"
    return f"{container_tags}{bodies}{closing_tags}\n" if container_tags else bodies


@dataclass(slots=True)
class _ListLevel:
    is_ordered: bool
    number: int
    item_line: int = 0
    """The index of the line on which the current item starts."""
    is_marker_pending: bool = False
    """Whether the current item's marker has yet to be emitted."""


class _BlockParser:
    def __init__(self, source: MarkdownSource) -> None:
        self._source = source
        self._text = re.sub(r"\r\n?", "\n", source.text).replace("\0", "\ufffd")
        self._lines = self._text.split("\n")
        self._lists: list[_ListLevel] = []
        self._quote_depth = 0
        self._references: dict[str, Any] = {}

    def iter_blocks(self) -> Iterator[MarkdownBlock]:
        tokens: list[Token] = []
        parser = _get_markdown_parser()
        parser.block.parse(self._text, parser, self._references, tokens)
        numbers = iter(self._source.list_numbers)
        stream = iter(tokens)
        for token in stream:
            line = token.map[0] if token.map else 0
            match token.type:
                case "bullet_list_open" | "ordered_list_open":
                    number = next(numbers, int(token.attrs.get("start", 1)))
                    self._lists.append(_ListLevel(token.tag == "ol", number))
                case "bullet_list_close" | "ordered_list_close":
                    self._lists.pop()
                case "list_item_open":
                    yield from self._flush_pending_marker()
                    self._lists[-1].item_line = line
                    self._lists[-1].is_marker_pending = line >= self._source.context_line_count
                case "list_item_close":
                    yield from self._flush_pending_marker()
                    self._lists[-1].number += 1
                case "blockquote_open" | "blockquote_close":
                    self._quote_depth += token.nesting
                case "paragraph_open" | "heading_open" if line >= self._source.context_line_count:
                    yield from self._iter_paragraph_blocks(token.tag, line, next(stream).content)
                case "hr":
                    yield from self._flush_pending_marker()
                    yield self._build_text_block("<hr>\n", 0, line)
                case "fence" | "code_block":
                    yield from self._flush_pending_marker()
                    yield self._build_code_block(token, line)
                case "table_open":
                    yield from self._flush_pending_marker()
                    yield from self._iter_table_rows(
                        line, takewhile(lambda inner: inner.tag != "table", stream)
                    )

    def _iter_paragraph_blocks(self, tag: str, line: int, content: str) -> Iterator[MarkdownBlock]:
        for start, end in _split_paragraph(content):
            text = content[start:end].rstrip()
            if self._lists and self._lists[-1].is_marker_pending:
                yield self._build_list_item(text, bold=tag != "p")
                continue
            margin = LIST_INDENT * len(self._lists)
            indent = f" style='margin-left:{margin}px'" if margin else ""
            body = f"<{tag}{indent}>{self._render_inline(text)}</{tag}>\n"
            yield self._build_text_block(body, len(text), line, content, start)

    def _flush_pending_marker(self) -> Iterator[MarkdownBlock]:
        """Yield a block for the marker of a list item that does not begin with text."""
        if any(level.is_marker_pending for level in self._lists):
            yield self._build_list_item("&nbsp;")

    def _build_list_item(self, text: str, *, bold: bool = False) -> MarkdownBlock:
        depth, level = next(
            (depth, level) for depth, level in enumerate(self._lists, 1) if level.is_marker_pending
        )
        marker = f"{level.number}." if level.is_ordered else _BULLETS[(depth - 1) % len(_BULLETS)]
        if checkbox := _TASK_CHECKBOXES.get(text[:4]):
            marker = checkbox
            text = text[4:]
        # Markers are text, because Qt's list markers have no padding and are not copied.
        style = f"margin-left:{LIST_INDENT * depth}px; text-indent:-{LIST_INDENT}px"
        inline_html = f"<b>{self._render_inline(text)}</b>" if bold else self._render_inline(text)
        body = (
            f"<p class=item style='{style}'><span class=marker>{marker}\t</span>{inline_html}</p>\n"
        )
        block = self._build_text_block(body, len(text), level.item_line)
        level.is_marker_pending = False
        return block

    def _build_text_block(
        self, body: str, size: int, line: int, content: str = "", start: int = 0
    ) -> MarkdownBlock:
        get_source = partial(self._create_source_getter(line, content), start)
        is_stable = start > 0 or self._is_line_complete(line)
        return MarkdownBlock(
            "text",
            body,
            size + _BLOCK_WEIGHT,
            get_source,
            is_stable,
            container_tags=_QUOTE_TAGS if self._quote_depth else "",
            depth=len(self._lists),
        )

    def _build_code_block(self, token: Token, line: int) -> MarkdownBlock:
        source = token.content.removesuffix("\n")
        return MarkdownBlock(
            "code",
            source,
            MAX_ROW_WEIGHT + 1,
            self._create_source_getter(line, source, fenced=token.type == "fence"),
            self._is_line_complete(line),
            starts_row=True,
            language=token.info.strip().partition(" ")[0][:40],
            depth=len(self._lists),
        )

    def _iter_table_rows(self, first_line: int, tokens: Iterator[Token]) -> Iterator[MarkdownBlock]:
        rows: dict[int, list[tuple[Token, str]]] = {}
        for token in tokens:
            if token.type == "tr_open" and token.map:
                cells = rows[token.map[0]] = []
            elif token.type in ("th_open", "td_open"):
                cells.append((token, next(tokens).content))
        weights = {
            line: sum(len(text) + _CELL_WEIGHT for _, text in cells) for line, cells in rows.items()
        }
        is_split = (
            first_line < self._source.context_line_count or sum(weights.values()) > MAX_ROW_WEIGHT
        )
        # Every part of a split table takes its widths from the same first rows, so columns align.
        widths = (
            _compute_column_widths(list(rows.values())[:_SAMPLED_ROWS])
            if is_split
            else [""] * len(cells)
        )
        for line, cells in rows.items():
            if line >= self._source.context_line_count:
                yield MarkdownBlock(
                    "cells",
                    f"<tr>{''.join(map(self._render_cell, cells, widths, strict=False))}</tr>\n",
                    weights[line],
                    self._create_source_getter(
                        line,
                        repeated_lines=range(first_line, min(first_line + _SAMPLED_ROWS + 1, line)),
                    ),
                    self._is_line_complete(line),
                    starts_row=line == first_line,
                    container_tags="<table width='100%'>",
                )

    def _render_cell(self, cell: tuple[Token, str], width: str) -> str:
        token, text = cell
        alignment = str(token.attrs.get("style", "left")).removeprefix("text-align:")
        return f"<{token.tag} align={alignment}{width}>{self._render_inline(text)}</{token.tag}>"

    def _render_inline(self, text: str) -> str:
        return str(_get_markdown_parser().renderInline(text, self._references))

    def _is_line_complete(self, line: int) -> bool:
        """Return whether `line` has its newline. Until then, its block type may still change."""
        return line < len(self._lines) - 1

    def _create_source_getter(
        self,
        line: int,
        content: str = "",
        *,
        fenced: bool = False,
        repeated_lines: Sequence[int] = (),
    ) -> Callable[..., MarkdownSource]:
        """Return a function that gives the source from the block that starts on `line`.

        The function takes an offset into `content`, the block's text. Its result begins with
        lines that reopen the enclosing lists, and with `repeated_lines`, a table's first rows.
        """
        item_lines = sorted(
            {level.item_line for level in self._lists if not level.is_marker_pending}
        )
        numbers = tuple(level.number for level in self._lists)

        def strip_markers(number: int) -> str:
            end = len(_get_list_markers(self._lines[number])) if number in item_lines else 0
            return _mask_markers(self._lines[number][:end]) + self._lines[number][end:]

        def find_column(number: int, offset: int) -> int:
            """Return where `content[offset:]` starts in line `number`, of which it is a suffix."""
            return len(self._lines[number].rstrip()) - len(content[offset:].split("\n")[0].rstrip())

        def get_source(offset: int = 0) -> MarkdownSource:
            markers = (_get_list_markers(self._lines[item]) for item in item_lines)
            lines = [*(f"{marker.rstrip()} x", _mask_markers(marker)) for marker in markers]
            lines += map(strip_markers, repeated_lines)
            context_line_count = len(lines)
            line_index = line
            lines.append(strip_markers(line))
            if offset:
                line_index += fenced + content.count("\n", 0, offset)
                start = content.rfind("\n", 0, offset) + 1
                remainder = self._lines[line_index][
                    find_column(line_index, start) + offset - start :
                ]
                if fenced:
                    lines.append(
                        self._lines[line_index][: find_column(line_index, start)] + remainder
                    )
                else:
                    lines[-1] = _mask_markers(lines[-1][: find_column(line, 0)]) + remainder
            return MarkdownSource(
                "\n".join([*lines, *self._lines[line_index + 1 :]]), context_line_count, numbers
            )

        return get_source


def _get_list_markers(line: str) -> str:
    return marker_match[0] if (marker_match := _LIST_MARKERS.match(line)) else ""


def _mask_markers(markers: str) -> str:
    return re.sub(r"[^>\t]", " ", markers)


def _split_paragraph(text: str) -> Iterator[tuple[int, int]]:
    """Yield the (start, end) parts of `text`, split preferably at a line, sentence or word end."""
    start = 0
    while len(text) - start > MAX_PARAGRAPH_LENGTH:
        min_end = start + MAX_ROW_WEIGHT
        max_end = start + MAX_PARAGRAPH_LENGTH
        ends = (
            text.rfind(separator, min_end, max_end) + len(separator)
            for separator in ("\n", ". ", "。", " ")
        )
        end = next((end for end in ends if end > min_end), max_end)
        yield start, end
        start = end
    yield start, len(text)


def _compute_column_widths(rows: Sequence[Sequence[tuple[Token, str]]]) -> list[str]:
    sizes = [min(max(len(text) for _, text in cells), 40) + 6 for cells in zip(*rows, strict=True)]
    edges = [100 * edge // sum(sizes) for edge in accumulate(sizes, initial=0)]
    return [f" width='{right - left}%'" for left, right in pairwise(edges)]


@cache
def _get_markdown_parser() -> MarkdownIt:
    def render_link(url: str, link_text: str) -> str:
        return f'<a href="{html.escape(url)}">{html.escape(link_text)}</a>'

    def render_image_as_link(_: Any, tokens: Sequence[Token], index: int, *__: Any) -> str:
        url = str(tokens[index].attrGet("src"))
        return render_link(url, f"[image: {tokens[index].content or url}]")

    def render_text_with_links(_: Any, tokens: Sequence[Token], index: int, *__: Any) -> str:
        parts = _URL_PATTERN.split(tokens[index].content)
        if len(parts) > 1 and sum(token.tag == "a" for token in tokens[:index]) % 2:
            parts = [tokens[index].content]  # The text is already inside a link.
        return "".join(
            render_link(part, part) if index % 2 else html.escape(part, quote=False)
            for index, part in enumerate(parts)
        )

    parser = MarkdownIt("commonmark", {"html": False, "breaks": True})
    parser.enable(["table", "strikethrough"])
    parser.add_render_rule("image", render_image_as_link)
    parser.add_render_rule("text", render_text_with_links)
    return parser
