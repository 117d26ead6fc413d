"""The `files.*` tools."""

import asyncio
import os
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Annotated, override

from pydantic import Field

from hookbench.engine.errors import UsageError
from hookbench.engine.tools.base import Tool, ToolResult, Toolset
from hookbench.engine.tools.environment import CallEnvironment, ToolPreview
from hookbench.engine.tools.functions import wrap_function
from hookbench.engine.tools.workspace import reading, search, writing
from hookbench.engine.tools.workspace.path_access import PathAccess, resolve_real_path
from hookbench.engine.tools.workspace.write_plan import WritePlan, plan_edit, plan_write
from hookbench.engine.utils.json_values import JsonObject

FILE_TOOL_NAMES = ("files.list", "files.search", "files.read", "files.write", "files.edit")

# Not `type` statements: pydantic would emit those as `$defs`, which changes the schemas.
WorkspacePath = Annotated[
    str, Field(description="relative to the workspace", json_schema_extra={"format": "path"})
]
LineNumber = Annotated[int, Field(ge=1)]


class Workspace(Toolset):
    """The `files.*` tools, confined to one directory.

    Args:
        root: An existing directory. Relative paths in calls and in rules are resolved against it.
        hidden_paths: Paths that the tools can neither read nor write, absolute or below `root`.
        read_only_paths: Paths that the tools cannot write, absolute or below `root`.
    """

    def __init__(
        self,
        root: str | Path,
        hidden_paths: Iterable[str | Path] = (),
        read_only_paths: Iterable[str | Path] = (),
    ) -> None:
        if not isinstance(root, str | os.PathLike) or not Path(root).expanduser().is_dir():
            raise UsageError(f"root must be an existing directory, got {root!r}.")
        self.root = resolve_real_path(Path(root).expanduser())
        self._path_access = PathAccess(
            self.root,
            self._resolve_paths(hidden_paths, "hidden_paths"),
            self._resolve_paths(read_only_paths, "read_only_paths"),
        )

    @override
    def get_tools(self) -> list[Tool]:
        tools = [
            wrap_function(self.list_directory, "files.list", "read"),
            wrap_function(self.search_files, "files.search", "read", pass_environment=True),
            wrap_function(self.read_file, "files.read", "read", pass_environment=True),
            self._create_write_tool("files.write", self.write_file, plan_write),
            self._create_write_tool("files.edit", self.edit_file, plan_edit),
        ]
        return [replace(tool, root=self.root) for tool in tools]

    tools = get_tools  # The documented name.

    # The signatures and docstrings of the next five methods are the tools' definitions: a change
    # expires their grants.

    def list_directory(self, path: WorkspacePath = ".") -> str:
        """List the files in a folder."""
        return reading.list_directory(self._path_access, path)

    async def search_files(
        self, environment: CallEnvironment, text: str, path: WorkspacePath = "."
    ) -> str:
        """Search the files for lines that contain some text, ignoring case."""
        return await search.search_files(self._path_access, environment, text, path)

    async def read_file(
        self,
        environment: CallEnvironment,
        path: WorkspacePath,
        first_line: LineNumber = 1,
        last_line: LineNumber | None = None,
    ) -> ToolResult:
        """Read a text file, to show what it contains."""
        return await reading.read_lines(self._path_access, environment, path, first_line, last_line)

    async def write_file(
        self, environment: CallEnvironment, path: WorkspacePath, content: str
    ) -> str:
        """Write text to a file: create it, or save over it."""
        plan = await asyncio.to_thread(plan_write, self._path_access, environment, path, content)
        await writing.apply_write(plan, environment)
        return f"Wrote {path}."

    async def edit_file(
        self,
        environment: CallEnvironment,
        path: WorkspacePath,
        old: Annotated[str, Field(min_length=1)],
        new: str,
    ) -> str:
        """Edit a file: replace the one place where the old text stands with the new text."""
        plan = await asyncio.to_thread(plan_edit, self._path_access, environment, path, old, new)
        await writing.apply_write(plan, environment)
        return f"Edited {path}."

    def _resolve_paths(self, paths: Iterable[str | Path], parameter_name: str) -> tuple[Path, ...]:
        if isinstance(paths, str | os.PathLike):
            raise UsageError(f"{parameter_name} must be a list of paths, got {paths!r}.")
        return tuple(resolve_real_path(self.root / Path(path).expanduser()) for path in paths)

    def _create_write_tool(
        self, name: str, function: Callable[..., object], build_plan: Callable[..., WritePlan]
    ) -> Tool:
        async def preview_call(args: JsonObject, environment: CallEnvironment) -> ToolPreview:
            tool.validate_arguments(args)
            plan = await asyncio.to_thread(build_plan, self._path_access, environment, **args)
            return await writing.preview_write(plan, environment)

        tool = wrap_function(function, name, "write", pass_environment=True)
        return replace(tool, preview=preview_call, revision=str(self.root))
