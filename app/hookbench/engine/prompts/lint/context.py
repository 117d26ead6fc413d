"""The input of the checks, and the mapping from template offsets to file locations."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from hookbench.engine.prompts.config import DEFAULT_FORMAT
from hookbench.engine.prompts.diagnostics import Diagnostic, RuleId, Severity, SourceFile
from hookbench.engine.prompts.function import PromptFunction
from hookbench.engine.prompts.loader import FunctionFiles
from hookbench.engine.prompts.single_file import FunctionDefinition
from hookbench.engine.prompts.template import FunctionCall, Operand, iter_block_spans, parse_block
from hookbench.engine.tools.base import Tool

BOTH_RUNTIMES = "Semantic Kernel"
DOTNET_RUNTIME = "Semantic Kernel for .NET"
PYTHON_RUNTIME = "Semantic Kernel for Python"


@dataclass(frozen=True)
class TemplateSource:
    """A template's text, which is all or part of `file`. Offsets are relative to `text`."""

    file: SourceFile
    text: str
    line_offset: int
    """The number of lines in `file` before the template."""

    def report_span(
        self, start: int, end: int, rule: RuleId, message: str, severity: Severity = "warning"
    ) -> Diagnostic:
        if self.text == self.file.text:
            return self.file.report_span(start, end, rule, message, severity)
        # YAML indents, folds and escapes a template, so search the file for the span's text.
        line_index = self.line_offset + self.text.count("\n", 0, start)
        remaining_text = self.file.text.split("\n", line_index)[-1]
        line_prefix = self.text[self.text.rfind("\n", 0, start) + 1 : start]
        span_text = self.text[start:end].partition("\n")[0]
        for prefix in (line_prefix, ""):
            if (offset := self.file.text.find(prefix + span_text, -len(remaining_text))) >= 0:
                offset += len(prefix)
                end = offset + len(span_text)
                return self.file.report_span(offset, end, rule, message, severity)
        return Diagnostic(self.file.path, line_index + 1, severity, message, rule=rule)

    def report_name(
        self, name: str, rule: RuleId, message: str, severity: Severity = "warning"
    ) -> Diagnostic:
        """Build a diagnostic at the first use of `name`, which includes a variable's `$`."""
        pattern = rf"\{{[{{%][^{{}}]*?(?<![\w.$])({re.escape(name)})(?!\w)"
        match = re.search(pattern, self.text)
        start, end = match.span(1) if match else (0, 0)
        return self.report_span(start, end, rule, message, severity)

    def report_matches(
        self, pattern: str, rule: RuleId, message: str, search_text: str | None = None
    ) -> Iterator[Diagnostic]:
        """Yield a warning at each match of `pattern`.

        `search_text` is searched instead of `text`, and must have the same length.
        """
        for match in re.finditer(pattern, self.text if search_text is None else search_text):
            yield self.report_span(*match.span(match.lastindex or 0), rule, message)


@dataclass(frozen=True)
class LintContext:
    files: FunctionFiles
    function: PromptFunction
    definition: FunctionDefinition
    template: TemplateSource
    tools: Sequence[Tool]

    @property
    def template_format(self) -> str:
        return self.function.config.template_format

    @cached_property
    def blocks(self) -> dict[tuple[int, int], Operand | FunctionCall]:
        """The parsed `{{ }}` blocks by span. Empty unless the format is `DEFAULT_FORMAT`."""
        text = self.template.text if self.template_format == DEFAULT_FORMAT else ""
        return {span: parse_block(text, span) for span in iter_block_spans(text)}

    @cached_property
    def masked_text(self) -> str:
        """The template, with `_` for each character of code and `x` for each non-ASCII one.

        Its character offsets and its UTF-8 byte offsets both equal the template's offsets.
        """
        text = self.template.text
        if self.template_format != DEFAULT_FORMAT:
            text = re.sub(r"\{[{%#][^{}]*+\}\}?", lambda code: "_" * len(code[0]), text)
        parts: list[str] = []
        position = 0
        for (start, end), block in self.blocks.items():
            code = block.ljust(end - start) if isinstance(block, str) else "_" * (end - start)
            parts += (text[position:start], code)
            position = end
        return re.sub(r"[^\x00-\x7f]", "x", "".join([*parts, text[position:]]))
