"""The linter's entry points."""

from collections.abc import Iterator, Sequence
from itertools import islice

from hookbench.engine.errors import FileError
from hookbench.engine.prompts.config import DEFAULT_FORMAT, parse_config
from hookbench.engine.prompts.diagnostics import MAX_DIAGNOSTICS, Diagnostic, SourceFile
from hookbench.engine.prompts.lint.config import check_config
from hookbench.engine.prompts.lint.context import LintContext, TemplateSource
from hookbench.engine.prompts.lint.markup import check_markup
from hookbench.engine.prompts.lint.names import check_names
from hookbench.engine.prompts.lint.syntax import check_blocks, check_syntax
from hookbench.engine.prompts.loader import LoadResult, parse_definition, read_function_texts
from hookbench.engine.tools.base import Tool


def lint_function(
    load_result: LoadResult, prompt_text: str, config_text: str, tools: Sequence[Tool]
) -> list[Diagnostic]:
    """Return the loader's and the linter's diagnostics for a function, errors first.

    `prompt_text` and `config_text` are the texts from which `load_result` was loaded.
    `tools` are the tools that its template may call.
    """
    diagnostics: list[Diagnostic] = []
    for check in _start_checks(load_result, prompt_text, config_text, tools):
        diagnostics += islice(check, MAX_DIAGNOSTICS)
        if next(check, None):
            message = f"Only the first {MAX_DIAGNOSTICS} problems of one kind are listed."
            path = load_result.files.prompt
            diagnostics.append(
                Diagnostic(path, None, "warning", message, rule="too-many-diagnostics")
            )
    from_loader = load_result.diagnostics
    if any(diagnostic.rule == "invalid-block" for diagnostic in diagnostics):
        # The loader reports the first invalid block too, but without a column.
        from_loader = [d for d in from_loader if d.rule != "invalid-block"]
    unique = dict.fromkeys([*from_loader, *diagnostics])
    return sorted(unique, key=lambda d: (d.severity, d.path, d.line or 0))


def lint_saved_function(load_result: LoadResult, tools: Sequence[Tool]) -> list[Diagnostic]:
    """Call `lint_function` with the function's texts as they are on disk."""
    try:
        return lint_function(load_result, *read_function_texts(load_result.files), tools)
    except FileError:  # The loader has reported the same error.
        return load_result.diagnostics


def _start_checks(
    load_result: LoadResult, prompt_text: str, config_text: str, tools: Sequence[Tool]
) -> list[Iterator[Diagnostic]]:
    """Return a lazy iterator of diagnostics for each check that applies."""
    try:
        definition = parse_definition(load_result.files, prompt_text, config_text)
        config = parse_config(definition.config, definition.source, lambda _: None)
    except FileError:
        return []
    file = SourceFile(load_result.files.prompt, prompt_text)
    template = TemplateSource(file, definition.template, definition.line_offset)
    if not load_result.function:
        return [check_blocks(template)] if config.template_format == DEFAULT_FORMAT else []
    context = LintContext(load_result.files, load_result.function, definition, template, tools)
    return [check(context) for check in (check_names, check_markup, check_syntax, check_config)]
