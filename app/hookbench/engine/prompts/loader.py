"""Finding and loading prompt functions. Loading never runs code and never writes."""

import hashlib
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from hookbench.engine.errors import FileError, PromptError
from hookbench.engine.prompts.config import DEFAULT_FORMAT, parse_config
from hookbench.engine.prompts.diagnostics import Diagnostic, RuleId, SourceFile
from hookbench.engine.prompts.formats.isolated import IsolatedTemplate
from hookbench.engine.prompts.function import PromptFunction
from hookbench.engine.prompts.roles import ROLE_ANYWHERE, RoleMarkerTemplate
from hookbench.engine.prompts.single_file import (
    SINGLE_FILE_SUFFIXES,
    EmbeddedTemplate,
    FunctionDefinition,
    is_function_file,
    parse_single_file,
)
from hookbench.engine.prompts.template import BlockError, KernelTemplate, TemplateFactory
from hookbench.engine.utils.files import parse_json, read_text

PROMPT_FILE = "skprompt.txt"
CONFIG_FILE = "config.json"
FORMATS: dict[str, TemplateFactory] = {
    DEFAULT_FORMAT: KernelTemplate,
    "handlebars": partial(IsolatedTemplate, "handlebars"),
    "jinja2": partial(IsolatedTemplate, "jinja2"),
    "liquid": partial(RoleMarkerTemplate, partial(IsolatedTemplate, "liquid"), ROLE_ANYWHERE),
}
"""The template factory for each value of `template_format`."""
FUNCTION_NAME_PATTERN = re.compile(r"[A-Za-z0-9_-]+")
PLUGIN_NAME_PATTERN = re.compile(r"[A-Za-z0-9_]+")
_TESTS_FILE_PATTERN = re.compile(r"(?:^|\.)tests\.ya?ml$", re.IGNORECASE)
_MAX_SEARCH_DEPTH = 2
"""A library contains plugin directories, which contain function directories."""


@dataclass(frozen=True, slots=True)
class FunctionFiles:
    """The paths of a function's files."""

    plugin: str
    prompt: Path
    config: Path | None
    """It need not exist. None for a YAML or Prompty function, whose only file is `prompt`."""

    @property
    def directory(self) -> Path:
        return self.prompt.parent

    @property
    def function_path(self) -> Path:
        """The path that identifies the function: its directory, or its only file."""
        return self.directory if self.config else self.prompt

    @property
    def name(self) -> str:
        """The name on disk. The `name` key of a YAML or Prompty file may override it."""
        return self.directory.name if self.config else self.prompt.stem


@dataclass(frozen=True, slots=True)
class LoadResult:
    """The result of loading one function. After an error, `function` is None."""

    files: FunctionFiles
    function: PromptFunction | None
    diagnostics: list[Diagnostic]


@dataclass(slots=True)
class Library:
    entries: list[LoadResult] = field(default_factory=list)
    directory_diagnostics: list[Diagnostic] = field(default_factory=list)
    """The diagnostics that belong to no single entry."""

    @property
    def functions(self) -> list[PromptFunction]:
        return [entry.function for entry in self.entries if entry.function]

    @property
    def diagnostics(self) -> list[Diagnostic]:
        return self.directory_diagnostics + [*entry.diagnostics for entry in self.entries]


def load_library(
    path: str | os.PathLike[str],
    name: str | None = None,
    formats: Mapping[str, TemplateFactory] = FORMATS,
) -> Library:
    """Load the functions at `path`: one function, one plugin or a directory of plugins.

    `name` overrides the plugin's name, unless `path` is a directory of plugins.
    """
    path = Path(os.path.abspath(path))  # noqa: PTH100 (resolve() would replace a symlink's name)
    if path.suffix.lower() in SINGLE_FILE_SUFFIXES and path.is_file():
        files = FunctionFiles(name or path.parent.name, path, None)
        return Library([load_function(files, formats=formats)])
    entries: list[LoadResult] = []
    diagnostics: list[Diagnostic] = []
    for result in _scan_directory(path, 0, name):
        if isinstance(result, Diagnostic):
            diagnostics.append(result)
        else:
            entries.append(load_function(result, formats=formats))
    diagnostics += _find_duplicate_names(entries)
    if not entries and all(diagnostic.severity != "error" for diagnostic in diagnostics):
        listing = ", ".join(sorted(child.name for child in path.iterdir())[:8]) or "nothing"
        message = f"No functions found: expected Plugin/Function/{PROMPT_FILE}, found {listing}."
        diagnostics.append(Diagnostic(path, None, "error", message, rule="no-functions"))
    return Library(entries, diagnostics)


def _scan_directory(
    directory: Path, depth: int, plugin: str | None
) -> Iterator[FunctionFiles | Diagnostic]:
    try:
        all_names = os.listdir(directory)  # noqa: PTH208
    except OSError as error:
        yield Diagnostic(directory, None, "error", f"{error.strerror}.", rule="invalid-file")
        return
    names = sorted(name for name in all_names if not name.startswith((".", "__")))
    # Among names that differ only in case, the lowercase one sorts last and so wins.
    names_by_lowercase = {name.lower(): name for name in names}
    if prompt_name := names_by_lowercase.get(PROMPT_FILE):
        config = directory / names_by_lowercase.get(CONFIG_FILE, CONFIG_FILE)
        yield FunctionFiles(plugin or directory.parent.name, directory / prompt_name, config)
        if depth:
            return
    elif CONFIG_FILE in names_by_lowercase and depth:
        yield _report_skipped(directory, f"it has a config but no {PROMPT_FILE}")
    for path in map(directory.joinpath, names):
        if path.is_dir():
            if depth < _MAX_SEARCH_DEPTH:
                yield from _scan_directory(path, depth + 1, None if depth else plugin)
        elif not prompt_name and _has_function_file_name(path):
            if is_function_file(path):
                yield FunctionFiles((not depth and plugin) or directory.name, path, None)
            else:
                yield _report_skipped(path, "it has no template")


def _has_function_file_name(path: Path) -> bool:
    return path.suffix.lower() in SINGLE_FILE_SUFFIXES and not _TESTS_FILE_PATTERN.search(path.name)


def _report_skipped(path: Path, reason: str) -> Diagnostic:
    return Diagnostic(path, None, "warning", f"Skipped: {reason}.", rule="skipped-file")


def _find_duplicate_names(entries: Sequence[LoadResult]) -> Iterator[Diagnostic]:
    paths_by_name: dict[str, Path] = {}
    for entry in entries:
        if function := entry.function:
            path = entry.files.function_path
            first_path = paths_by_name.setdefault(function.full_name.lower(), path)
            if first_path is not path:
                message = f"{first_path} is also named {function.full_name}. This one overrides it."
                yield Diagnostic(path, None, "warning", message, rule="duplicate-function")


def load_function(
    files: FunctionFiles,
    prompt: str | None = None,
    config: str | None = None,
    formats: Mapping[str, TemplateFactory] = FORMATS,
) -> LoadResult:
    """Load one function. `prompt` and `config`, if given, replace the text of those files."""
    warnings: list[Diagnostic] = []
    try:
        function = _build_function(files, prompt, config, formats, warnings.append)
    except FileError as error:
        return LoadResult(files, None, [Diagnostic.from_file_error(error), *warnings])
    except PromptError as error:
        rule: RuleId = "invalid-block" if isinstance(error, BlockError) else "invalid-template"
        diagnostic = Diagnostic(files.prompt, error.line, "error", str(error), rule=rule)
        return LoadResult(files, None, [diagnostic, *warnings])
    for name, pattern in (
        (function.plugin, PLUGIN_NAME_PATTERN),
        (function.name, FUNCTION_NAME_PATTERN),
    ):
        if not pattern.fullmatch(name):
            message = f'Semantic Kernel rejects the name "{name}": use A-Z, 0-9 and _.'
            warnings.append(
                Diagnostic(files.function_path, None, "warning", message, rule="portability")
            )
    return LoadResult(files, function, warnings)


def read_function_texts(files: FunctionFiles) -> tuple[str, str]:
    """Read the prompt file and the config file. A missing config is an empty string."""
    return read_text(files.prompt).text, _read_config_text(files)


def _read_config_text(files: FunctionFiles) -> str:
    return read_text(files.config).text if files.config and os.path.lexists(files.config) else ""


def parse_definition(files: FunctionFiles, prompt: str, config: str) -> FunctionDefinition:
    if files.config is None:
        return parse_single_file(SourceFile(files.prompt, prompt))
    raw_config = parse_json(config, files.config) if config.strip() else {}
    source = SourceFile(files.config, config, raw_config)
    return FunctionDefinition(files.name, raw_config, source, prompt)


def _build_function(
    files: FunctionFiles,
    prompt_text: str | None,
    config_text: str | None,
    formats: Mapping[str, TemplateFactory],
    on_warning: Callable[[Diagnostic], None],
) -> PromptFunction:
    if prompt_text is None:
        prompt_text = read_text(files.prompt).text
    if config_text is None:
        config_text = _read_config_text(files)
    definition = parse_definition(files, prompt_text, config_text)
    config = parse_config(definition.config, definition.source, on_warning)
    if not (factory := formats.get(config.template_format)):
        raise FileError(
            definition.source.path,
            f'template_format "{config.template_format}" is not supported; '
            f"use one of {', '.join(formats)}",
            definition.source.find_key_line("template_format"),
        )
    digest = hashlib.sha256(f"{config_text}\0{prompt_text}".encode(errors="replace")).hexdigest()
    template = factory(prompt_text) if files.config else EmbeddedTemplate(factory, definition)
    return PromptFunction(files.plugin, definition.name, files.prompt, config, template, digest)
