"""Checks of template syntax: invalid blocks, likely typos and non-portable constructs."""

import re
from collections.abc import Iterator
from functools import partial

from hookbench.engine.prompts.config import DEFAULT_FORMAT
from hookbench.engine.prompts.diagnostics import Diagnostic
from hookbench.engine.prompts.lint.context import (
    DOTNET_RUNTIME,
    PYTHON_RUNTIME,
    LintContext,
    TemplateSource,
)
from hookbench.engine.prompts.template import (
    ARGUMENT_PATTERN,
    BlockError,
    FunctionCall,
    iter_block_spans,
    parse_block,
)

_MALFORMED_VARIABLE = r"\{\{?\s*\$[A-Za-z_]\w*"
_PYTHON_ONLY_HELPERS = (
    "get|messages|message_?[tT]o_?[pP]rompt|double_?(?:[oO]pen|[cC]lose)|(?:camel|snake)_?[cC]ase"
    "|(?:less|greater)_?[tT]han(?:_or_equal|OrEqual)?"
)
_HELPER_WARNINGS = {
    "range": f"{DOTNET_RUNTIME} includes the end of a range. Hookbench and Python exclude it.",
    "message": f"In {DOTNET_RUNTIME}, this helper creates no message. Use a <message> element.",
    "raw": f"{PYTHON_RUNTIME} lacks this helper.",
    _PYTHON_ONLY_HELPERS: f"{DOTNET_RUNTIME} lacks this helper.",
}


def check_blocks(template: TemplateSource) -> Iterator[Diagnostic]:
    """Yield an error for every invalid block. The loader stops at the first."""
    for span in iter_block_spans(template.text):
        try:
            parse_block(template.text, span)
        except BlockError as error:
            yield template.report_span(*span, "invalid-block", str(error), "error")


def check_syntax(context: LintContext) -> Iterator[Diagnostic]:
    template = context.template
    if not template.text.strip():
        message = "The template is empty."
        yield Diagnostic(template.file.path, None, "warning", message, rule="empty-template")
    if context.template_format == DEFAULT_FORMAT:
        message = "This is sent as text. A variable is written {{$name}}, with every quote closed."
        yield from template.report_matches(
            _MALFORMED_VARIABLE, "malformed-variable", message, _mask_blocks(context)
        )
    elif context.template_format == "handlebars":
        yield from _check_handlebars(template)
    for span, block in context.blocks.items():
        if isinstance(block, FunctionCall):
            yield from _check_named_arguments(template, span)
        elif isinstance(block, str) and re.search(r"<message\s", block):
            message = f"{DOTNET_RUNTIME} escapes string literals, so this creates no message."
            yield template.report_span(*span, "portability", message)


def _check_handlebars(template: TemplateSource) -> Iterator[Diagnostic]:
    message = "A Handlebars variable is written without the $."
    yield from template.report_matches(_MALFORMED_VARIABLE, "malformed-variable", message)
    for names, message in _HELPER_WARNINGS.items():
        pattern = rf"(?:\{{\{{[{{~#]*+|\((?=[^{{}}]{{0,200}}\}}\}}))({names})(?:\s|(?<=[eEn])\}})"
        yield from template.report_matches(pattern, "portability", message)


def _mask_blocks(context: LintContext) -> str:
    """Return `masked_text` with string literals masked too, since a quoted `{{` is intended."""
    masked = bytearray(context.masked_text, "ascii")
    for start, end in context.blocks:
        masked[start:end] = b"_" * (end - start)
    return masked.decode()


def _check_named_arguments(template: TemplateSource, span: tuple[int, int]) -> Iterator[Diagnostic]:
    for argument in ARGUMENT_PATTERN.finditer(template.text, span[0], span[1] - 2):
        name, value = argument.groups()
        if not name:
            continue
        report = partial(template.report_span, argument.start(1), argument.end(), "portability")
        if argument[0].lstrip() != f"{name}={value}":
            yield report(f"{PYTHON_RUNTIME} rejects spaces around the = of an argument.")
        if value[0] != "$" and not re.fullmatch(r"""[^\s'"^]+""", value[1:-1]):
            construct = "a named string argument that is empty or contains a space, a quote or ^"
            yield report(f"{PYTHON_RUNTIME} rejects {construct}. Pass a variable.")
        if "=" in value:
            yield report(f"{DOTNET_RUNTIME} rejects = in a named string argument. Pass a variable.")
