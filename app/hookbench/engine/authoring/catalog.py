"""The catalog of prompt functions in the open directories, with their diagnostics."""

import asyncio
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from hookbench.engine.errors import HookbenchError
from hookbench.engine.prompts.diagnostics import Diagnostic
from hookbench.engine.prompts.editing.file_operations import is_bundled
from hookbench.engine.prompts.lint.linter import lint_saved_function
from hookbench.engine.prompts.loader import FunctionFiles, Library, LoadResult
from hookbench.engine.settings import ChatSetup
from hookbench.engine.tools.base import Tool
from hookbench.engine.tools.pure import PURE_TOOLS
from hookbench.engine.workbench import Workbench


@dataclass(frozen=True, slots=True)
class CatalogEntry:
    files: FunctionFiles
    name: str
    description: str = ""
    diagnostics: Sequence[Diagnostic] = ()
    cache_key: object = None

    @property
    def full_name(self) -> str:
        return f"{self.files.plugin}.{self.name}"


@dataclass(frozen=True, slots=True)
class FunctionCatalog:
    libraries: dict[Path, Library] = field(default_factory=dict)
    functions: dict[Path, CatalogEntry] = field(default_factory=dict)
    """Keyed by function path. If several share a full name, calls resolve to the last."""
    tools: Sequence[Tool] = ()
    """The tools that a template can call."""

    @property
    def directory_diagnostics(self) -> list[Diagnostic]:
        return [*library.directory_diagnostics for library in self.libraries.values()]

    async def load_changes(self, workbench: Workbench, *, force: bool) -> FunctionCatalog:
        """Return an updated catalog, or `self` if no file changed.

        With `force`, reload the tools even if no file changed.
        """
        libraries = await asyncio.to_thread(workbench.tool_registry.load_libraries)
        if not force and [*map(id, libraries.values())] == [*map(id, self.libraries.values())]:
            return self
        tools = await _list_callable_tools(workbench, libraries.values())
        functions = await asyncio.to_thread(
            self._build_entries, libraries, tools, workbench.home.prompts
        )
        return FunctionCatalog(libraries, functions, tools)

    def _build_entries(
        self, libraries: dict[Path, Library], tools: Sequence[Tool], user_library: Path
    ) -> dict[Path, CatalogEntry]:
        """Lint the changed functions, and omit bundled ones that have a copy in `user_library`."""
        copies = {
            (e.files.plugin, e.files.name) for e in libraries.get(user_library, Library()).entries
        }
        cached = (
            self.functions
            if _get_tool_signatures(tools) == _get_tool_signatures(self.tools)
            else {}
        )
        return {
            load_result.files.function_path: _build_entry(
                load_result, tools, cached.get(load_result.files.function_path)
            )
            for library in libraries.values()
            for load_result in library.entries
            if not (
                (load_result.files.plugin, load_result.files.name) in copies
                and is_bundled(load_result.files)
            )
        }


async def _list_callable_tools(workbench: Workbench, libraries: Iterable[Library]) -> list[Tool]:
    setup = ChatSetup(workspace=workbench.settings.read().workspace)
    try:
        tool_catalog = await workbench.tool_registry.build_catalog(
            setup, workbench.policy.load_policy(), start_servers=False
        )
    except HookbenchError:  # An invalid policy must not prevent editing. A run reports it.
        return [*PURE_TOOLS, *(f.as_tool() for library in libraries for f in library.functions)]
    return await asyncio.to_thread(lambda: tool_catalog.tools)


def _get_tool_signatures(tools: Sequence[Tool]) -> list[tuple[str, ...]]:
    return [(tool.name, *tool.parameters) for tool in tools]


def _build_entry(
    load_result: LoadResult, tools: Sequence[Tool], cached: CatalogEntry | None
) -> CatalogEntry:
    files = load_result.files
    function = load_result.function
    if not function:
        return CatalogEntry(files, files.name, diagnostics=lint_saved_function(load_result, tools))
    cache_key = (files, function.digest, *map(_get_file_size, (files.prompt, files.config)))
    if cached and cached.cache_key == cache_key:
        return cached
    return CatalogEntry(
        files,
        function.name,
        function.config.description,
        lint_saved_function(load_result, tools),
        cache_key,
    )


def _get_file_size(path: Path | None) -> int | None:
    """Return the size in bytes, which detects changes that a text digest misses, such as a BOM."""
    with suppress(OSError):
        return path.stat().st_size if path else None
    return None
