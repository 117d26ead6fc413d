"""Loads and lints a function's unsaved text. The editor runs this in a worker thread."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

from hookbench.engine.errors import FileError
from hookbench.engine.prompts.diagnostics import Diagnostic
from hookbench.engine.prompts.editing.buffers import FunctionBuffer
from hookbench.engine.prompts.editing.config_text import ConfigText
from hookbench.engine.prompts.editing.line_endings import escape_line_separators, normalize_newlines
from hookbench.engine.prompts.editing.upgrade import upgrade_config
from hookbench.engine.prompts.lint.linter import lint_function
from hookbench.engine.prompts.loader import LoadResult, load_function
from hookbench.engine.tools.base import Tool


@dataclass(frozen=True, slots=True)
class BufferAnalysis:
    edited: LoadResult
    saved: LoadResult
    diagnostics: list[Diagnostic]
    config: ConfigText | None
    """None if the function has no JSON config, or if it cannot be parsed."""
    upgraded_config: str | None
    """The config in the current schema, or None if it needs no upgrade."""


def analyze_buffer(
    buffer: FunctionBuffer, saved: LoadResult | None, tools: Sequence[Tool]
) -> BufferAnalysis:
    """Analyze `buffer`. `saved` is the cached load result of its files, or None to load them."""
    saved = saved or load_function(buffer.files)
    # With None for an unreadable file, the loader reads it again and reports the error.
    texts = [None if item.read_error else item.file.text for item in buffer.buffers]
    prompt = texts[0]
    config = texts[1] if len(texts) > 1 else None
    edited = load_function(buffer.files, prompt, config)
    diagnostics = lint_function(edited, prompt or "", config or "", tools)
    config_text, upgraded_config = (
        (None, None) if config is None else _parse_config(normalize_newlines(config))
    )
    return BufferAnalysis(edited, saved, diagnostics, config_text, upgraded_config)


@lru_cache(maxsize=1)
def _parse_config(text: str) -> tuple[ConfigText | None, str | None]:
    with suppress(FileError):
        upgraded_text = upgrade_config(text)
        return ConfigText(text), upgraded_text and escape_line_separators(upgraded_text)
    return None, None
