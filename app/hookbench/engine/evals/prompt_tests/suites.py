"""Discovery of prompt tests in a directory."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from hookbench.engine.errors import FileError
from hookbench.engine.evals.prompt_tests.cases import PromptTestCase, load_cases
from hookbench.engine.prompts.case_paths import find_tests_file
from hookbench.engine.prompts.diagnostics import Diagnostic
from hookbench.engine.prompts.function import PromptFunction
from hookbench.engine.prompts.loader import load_library


@dataclass(frozen=True, slots=True)
class Suite:
    function: PromptFunction
    function_path: Path
    """The function's directory, or its file if it is a single-file function."""
    cases: list[PromptTestCase]


def find_suites(directory: Path) -> tuple[list[Suite], list[Diagnostic]]:
    """Return the valid suites in `directory`, and the errors of those that failed to load."""
    library = load_library(directory.parent if _is_tests_file(directory) else directory)
    suites = []
    diagnostics = _select_errors(library.directory_diagnostics)
    for entry in library.entries:
        if not os.path.lexists(path := find_tests_file(entry.files.prompt)):
            continue
        try:
            cases = load_cases(path)
        except FileError as error:
            diagnostics.append(Diagnostic.from_file_error(error))
            continue
        if entry.function:
            suites.append(Suite(entry.function, entry.files.function_path, cases))
        else:
            diagnostics += _select_errors(entry.diagnostics)
    return suites, diagnostics


def _select_errors(diagnostics: Iterable[Diagnostic]) -> list[Diagnostic]:
    return [diagnostic for diagnostic in diagnostics if diagnostic.severity == "error"]


def _is_tests_file(path: Path) -> bool:
    return path.is_file() and path == find_tests_file(path.with_suffix(".txt"))
