"""Extraction of the visible text of an HTML page."""

import re
from html.parser import HTMLParser
from typing import override


class _TextExtractor(HTMLParser):
    _HIDDEN_TAGS = frozenset({"script", "style", "template", "noscript", "svg"})
    _BLOCK_TAG = re.compile(r"p|div|br|li|tr|h\d|pre|title|section|article|blockquote|d[td]|table")

    def __init__(self) -> None:
        super().__init__()
        self.parts: list[str] = []
        self._hidden_depth = self._preformatted_depth = 0

    @override
    def handle_starttag(self, tag: str, attrs: object) -> None:
        self._handle_tag(tag, 1)

    @override
    def handle_endtag(self, tag: str) -> None:
        self._handle_tag(tag, -1)

    @override
    def handle_data(self, data: str) -> None:
        if not self._hidden_depth:
            starts_line = not self.parts or self.parts[-1] == "\n"
            collapsed = re.sub(r"\s+", " ", data.lstrip() if starts_line else data)
            self.parts += filter(None, [data if self._preformatted_depth else collapsed])

    def _handle_tag(self, tag: str, depth_change: int) -> None:
        if tag in self._HIDDEN_TAGS:
            self._hidden_depth = max(0, self._hidden_depth + depth_change)
        elif tag == "pre":
            self._preformatted_depth = max(0, self._preformatted_depth + depth_change)
        if self._BLOCK_TAG.fullmatch(tag) and self.parts[-1:] != ["\n"]:
            self.parts.append("\n")
        elif tag in ("td", "th") and depth_change < 0:
            self.parts.append("\t")


def convert_html_to_text(html: str) -> str:
    parser = _TextExtractor()
    # Outside SVG, browsers treat `<![` as a comment that ends at the next `>`. The parser is not
    # closed, which drops an unterminated tag as browsers do. The newline flushes the last text.
    parser.feed(html.replace("<![", "<! [") + "\n")
    return "\n".join(line.rstrip() for line in "".join(parser.parts).strip().split("\n"))
