"""Highlighting rules and completion syntax for each template format."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from hookbench.engine.prompts.config import DEFAULT_FORMAT
from hookbench.ui.widgets.text_views import (
    HighlightSpan,
    LineHighlighter,
    create_pattern_highlighter,
    highlight_json,
)

_BRACES = r"\{\{(?:(?!\{\{|\}\}).)*+\}\}+"
_TAGS = r"\{%(?:(?!\{%|%\}).)*+%\}"
_QUOTED = (r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\"""", "good")
_DELIMITERS = (r"^\{[{%]+[-~]?|[-~]?[%}]\}+$", "muted")
_NAMES = (r"\b[A-Za-z_][\w.-]*", "accent")
_FILTERS = (r"(?<=\|)\s*\w+", "warn")
_KEYWORDS = (r"(?:(?<=^\{%)|(?<=^\{%-))\s*\w+|\b(?:in|and|or|not|is|if|else)\b", "warn")
_MESSAGE_TAGS = (r"(?i)</?(?:message|text|image|chat_history)\b[^<>]*>", "good")
_YAML = ((r"^\s*(?:- )?[a-z_]\w*(?=:(?:\s|$))", "accent"), (r"^(?:#.*|---\s*)$", "muted"))
_MAX_LINE_LENGTH = 5000


@dataclass(frozen=True, slots=True)
class TemplateSyntax:
    title: str
    block_pattern: str
    block_rules: tuple[tuple[str, str], ...]
    """(pattern, color role) pairs that apply inside a block."""
    line_rules: tuple[tuple[str, str], ...] = ()
    sigil: str = ""
    """The prefix of a variable name."""
    call_separator: str = ""
    """The separator between plugin and function names. Empty if the format has no calls."""

    def create_highlighter(self, *, in_yaml: bool = False) -> LineHighlighter:
        yaml_rules = _YAML if in_yaml else ()
        highlight_markup = create_pattern_highlighter(*yaml_rules, _MESSAGE_TAGS)
        highlight_block = create_pattern_highlighter(*self.block_rules, _QUOTED, _DELIMITERS)
        highlight_overrides = create_pattern_highlighter(*self.line_rules)

        def highlight_line(line_index: int, line: str) -> Iterator[HighlightSpan]:
            yield from highlight_markup(line_index, line)
            for block in (
                re.finditer(self.block_pattern, line) if len(line) < _MAX_LINE_LENGTH else ()
            ):
                for start, end, color_role in highlight_block(line_index, block[0]):
                    yield block.start() + start, block.start() + end, color_role
            yield from highlight_overrides(line_index, line)

        return highlight_line


SYNTAXES = {
    DEFAULT_FORMAT: TemplateSyntax(
        "Semantic Kernel",
        _BRACES,
        ((r"[\w.]++(?!\s*=)", "warn"), (r"\$\w+", "accent")),
        sigil="$",
        call_separator=".",
    ),
    "handlebars": TemplateSyntax(
        "Handlebars",
        _BRACES,
        (_NAMES, (r"[#/][\w-]+|\belse\b|(?<=[{(])[\w-]++(?=\s+[^\s}])", "warn")),
        ((r"\{\{!(?:(?!\{\{|\}\}).)*+\}\}", "muted"),),
        call_separator="-",
    ),
    "liquid": TemplateSyntax(
        "Liquid",
        f"{_BRACES}|{_TAGS}",
        (_NAMES, _FILTERS, _KEYWORDS),
        ((r"^\s*(?:system|developer|user|assistant):(?=\s|$)", "good"),),
    ),
    "jinja2": TemplateSyntax(
        "Jinja2",
        f"{_BRACES}|{_TAGS}",
        (_NAMES, _FILTERS, _KEYWORDS, (r"\b\w++(?=\()", "warn")),
        ((r"\{#(?:(?!\{#|#\}).)*+#\}", "muted"),),
        call_separator="_",
    ),
}


def highlight_config(line_index: int, line: str) -> Iterator[HighlightSpan]:
    """Highlight a line of JSON that may contain comments."""
    yield from highlight_json(line_index, line)
    if match := re.match(r"""(?:[^"/]|"(?:[^"\\]|\\.)*+")*+(//.*|/\*.*?(?:\*/|$))""", line):
        yield *match.span(1), "muted"
