"""Syntax highlighting with Pygments. Lexing is slow: call it from a worker thread."""

from collections.abc import Sequence
from functools import cache

lazy from pygments.lexers import get_lexer_by_alias
lazy from pygments.util import ClassNotFound

from hookbench.ui.widgets.text_views import HighlightSpan

_COMMENT_COLOR = "muted"
_STRING_COLOR = "good"
_TOKEN_COLORS = (
    ("Token.Comment.Preproc", "accent"),
    ("Token.Comment", _COMMENT_COLOR),
    ("Token.Literal.String", _STRING_COLOR),
    ("Token.Literal.Number", "warn"),
    ("Token.Keyword.Constant", "warn"),
    ("Token.Keyword", "accent"),
    ("Token.Operator.Word", "accent"),
    ("Token.Name.Tag", "accent"),
    ("Token.Name.Function", "blue"),
    ("Token.Name.Class", "blue"),
    ("Token.Name.Builtin", "blue"),
    ("Token.Name.Attribute", "blue"),
    ("Token.Name.Decorator", "warn"),
    ("Token.Generic.Heading", "accent"),
    ("Token.Generic.Subheading", "accent"),
    ("Token.Generic.Inserted", "good"),
    ("Token.Generic.Deleted", "bad"),
)
_MAX_LOOKBACK_LINES = 60


def compute_line_spans(language: str, source: str) -> list[list[HighlightSpan]]:
    """Return the spans of each line of `source`, or no lines if `language` is unknown."""
    try:
        lexer = get_lexer_by_alias(language, stripnl=False)
    except ClassNotFound:
        return []
    lines: list[list[HighlightSpan]] = [[]]
    offset = 0
    for token, value in lexer.get_tokens(f"{source}\n"):
        for index, part in enumerate(value.split("\n")):
            if index:
                lines.append([])
                offset = 0
            if part and (color_role := _get_token_color(token)):
                lines[-1].append((offset, offset + len(part), color_role))
            offset += len(part)
    return lines[:-1]


def find_restart_line(lines: Sequence[Sequence[HighlightSpan]]) -> int:
    """Return the index of a recent line that does not start inside a string or comment."""
    indexes = range(len(lines) - 1, max(len(lines) - _MAX_LOOKBACK_LINES, -1), -1)
    candidates = (
        index for index in indexes if lines[index] and not _is_continuation_span(lines[index][0])
    )
    return next(candidates, max(len(lines) - _MAX_LOOKBACK_LINES, 0))


def _is_continuation_span(first_span: HighlightSpan) -> bool:
    return first_span[0] == 0 and first_span[2] in (_COMMENT_COLOR, _STRING_COLOR)


@cache
def _get_token_color(token: object) -> str:
    return next(
        (color_role for prefix, color_role in _TOKEN_COLORS if str(token).startswith(prefix)), ""
    )
