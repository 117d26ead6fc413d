"""The registry of toolsets: built-in tools, trusted Python files, MCP servers and prompts."""

import asyncio
import os
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import override

from hookbench.engine.errors import FileError, HookbenchError, UsageError
from hookbench.engine.home import PROMPT_LIBRARY, RESOURCES, Home
from hookbench.engine.hooks.policy import Policy
from hookbench.engine.settings import ChatSetup, Settings, SettingsFile
from hookbench.engine.tool_catalog import Registration, ToolCatalog
from hookbench.engine.tools.base import Tool, Toolset
from hookbench.engine.tools.command_runner import CommandRunner
from hookbench.engine.tools.mcp.config import McpConfig, parse_server_configs
from hookbench.engine.tools.mcp.manager import McpManager
from hookbench.engine.tools.python import PythonFileToolset, compute_file_digest
from hookbench.engine.tools.shell import SHELL_TOOL_NAME, ShellToolset
from hookbench.engine.tools.toolsets import StaticToolset
from hookbench.engine.tools.workspace import Workspace
from hookbench.engine.tools.workspace.path_access import resolve_real_path
from hookbench.engine.utils.files import read_text
lazy from hookbench.engine.prompts import loader
lazy from hookbench.engine.prompts.commands import SlashCommands
lazy from hookbench.engine.prompts.function import PromptFunction
lazy from hookbench.engine.tools.pure import PURE_TOOLS
lazy from hookbench.engine.tools.web import WebToolset


class PromptToolset(Toolset):
    """Prompt functions as tools."""

    def __init__(self, functions: Sequence[PromptFunction]) -> None:
        self.functions = functions

    @override
    def get_tools(self) -> list[Tool]:
        return [function.as_tool() for function in self.functions]


class ToolRegistry:
    """Loads and caches the user's toolsets, and builds the `ToolCatalog` of a chat."""

    def __init__(
        self,
        home: Home,
        settings: SettingsFile,
        mcp: McpManager,
        command_runner: CommandRunner,
        plugins: Sequence[Path] = (),
        mcp_file: Path | None = None,
    ) -> None:
        """`plugins` and `mcp_file` add to the settings. Their tools are enabled by default."""
        self.mcp = mcp
        self._home = home
        self._settings = settings
        self._command_runner = command_runner
        self._plugin_directories = plugins
        self._mcp_file = mcp_file
        self._python_toolsets: dict[tuple[str, str], PythonFileToolset] = {}
        self._library_cache: dict[Path, tuple[object, loader.Library]] = {}
        # Cached because the schemas are slow to build.
        self._get_builtin_toolsets = lru_cache(maxsize=16)(_register_builtin_toolsets)

    def load_libraries(self) -> dict[Path, loader.Library]:
        """Return the prompt libraries by directory. A later one overrides same-named functions."""
        directories = [PROMPT_LIBRARY]
        if any(self._home.prompts.glob("*/*")):
            directories.append(self._home.prompts)
        directories += map(Path, self._settings.read().plugin_folders)
        return {directory: self._load_library(directory) for directory in directories}

    def load_commands(self) -> SlashCommands:
        """Return every prompt function as a slash command, whether or not it is enabled."""
        return SlashCommands(self._load_functions(self._plugin_directories))

    def read_mcp_configs(self) -> dict[str, McpConfig]:
        """Return the MCP servers in the settings, overridden by those in `mcp_file`."""
        configs = self._settings.read().mcp_servers
        if path := self._mcp_file:
            return configs | parse_server_configs(read_text(path).text, path)
        return configs

    def trust_file(self, path: Path) -> list[Tool]:
        """Execute the tool file at `path`, and trust it until its content changes."""
        file = str(path.resolve())
        digest = compute_file_digest(path)
        toolset = PythonFileToolset(Path(file), digest)
        tools = toolset.get_tools()
        self._python_toolsets[file, digest] = toolset
        self._settings.update(lambda old: {"python_tools": old.python_tools | {file: digest}})
        return tools

    def distrust_file(self, path: Path) -> None:
        file = str(path.resolve())
        if file not in self._settings.read().python_tools:
            raise UsageError(f"{file} is not trusted.")
        self._settings.update(
            lambda old: {
                "python_tools": {
                    name: digest for name, digest in old.python_tools.items() if name != file
                }
            }
        )

    def get_python_toolsets(self) -> dict[str, PythonFileToolset]:
        """Return the toolset of each trusted file, by path."""
        return {
            file: self._python_toolsets.setdefault(
                (file, digest), PythonFileToolset(Path(file), digest)
            )
            for file, digest in self._settings.read().python_tools.items()
        }

    async def build_catalog(
        self,
        setup: ChatSetup,
        policy: Policy,
        template_plugin: Path | None = None,
        *,
        start_servers: bool = True,
    ) -> ToolCatalog:
        """Collect the tools of a chat. An unavailable toolset becomes a warning.

        Args:
            template_plugin: An additional plugin directory whose functions templates may call.
            start_servers: Whether to start MCP servers, or use only the tools listed so far.
        """
        settings = self._settings.read()
        workspace = Path(setup.workspace) if setup.workspace else None
        if workspace and not workspace.is_dir():
            raise UsageError(f"The workspace {workspace} is not a directory.")
        warnings: list[str] = []
        plugin_functions = [
            *self._load_plugin_functions(directory, warnings)
            for directory in self._plugin_directories
        ]
        await self.mcp.configure_servers(self.read_mcp_configs())
        servers = await self.mcp.refresh_servers() if start_servers else self.mcp.servers.values()
        external = await _register_available_toolsets(
            [*self.get_python_toolsets().values(), *servers], warnings
        )
        read_only_paths = tuple(self._iter_read_only_paths(settings))
        builtin = self._get_builtin_toolsets(
            workspace and resolve_real_path(workspace),
            tuple(map(resolve_real_path, (self._home.root, self._home.settings))),
            tuple(map(resolve_real_path, [*policy.get_protected_paths(), *read_only_paths])),
            tuple(policy.extension.private_hosts),
        )
        shell = ShellToolset(
            workspace and resolve_real_path(workspace),
            self._command_runner,
            (self._home.settings,),
            read_only_paths,
            {profile.key_env for profile in settings.profiles},
            self._home,
        )
        return ToolCatalog(
            [*builtin, await _register_shell_toolset(shell, setup, policy), *external],
            partial(self._register_prompt_toolsets, plugin_functions, template_plugin),
            setup.switches,
            has_enabled_deferred_tools=bool(plugin_functions),
            is_read_only=not (policy.is_enforcing or setup.unlocked),
            warnings=warnings,
        )

    def _iter_read_only_paths(self, settings: Settings) -> Iterator[Path]:
        """Yield the paths that control permissions, or hold code that runs without approval."""
        yield self._home.policy
        if self._mcp_file:
            yield self._mcp_file
        yield from (Path(__file__).parents[1], RESOURCES, Path(sysconfig.get_path("purelib")))
        yield from (Path(sys.prefix), Path(sys.executable))
        yield from map(Path, settings.python_tools)
        for server in self.mcp.servers.values():
            for argument in (server.config.command, *server.config.args):
                if (path := Path(server.config.cwd, argument)).is_file():
                    yield path

    def _register_prompt_toolsets(
        self, plugin_functions: Sequence[PromptFunction], template_plugin: Path | None
    ) -> list[Registration]:
        enabled = _index_by_name(plugin_functions)
        library = _index_by_name(self._load_functions([template_plugin] if template_plugin else []))
        disabled = [function for name, function in library.items() if name not in enabled]
        return [
            Registration(
                PromptToolset(disabled),
                is_enabled_by_default=False,
                is_always_template_callable=True,
            ),
            Registration(PromptToolset(list(enabled.values())), is_always_template_callable=True),
        ]

    def _load_plugin_functions(self, directory: Path, warnings: list[str]) -> list[PromptFunction]:
        library = self._load_library(directory)
        errors = [str(item) for item in library.diagnostics if item.severity == "error"]
        if not library.functions:
            raise UsageError("\n".join(errors))
        warnings += errors
        return library.functions

    def _load_functions(self, extra_directories: Iterable[Path]) -> list[PromptFunction]:
        libraries = [*self.load_libraries().values(), *map(self._load_library, extra_directories)]
        return [*library.functions for library in libraries]

    def _load_library(self, directory: Path) -> loader.Library:
        signature = list(_iter_file_signatures(directory, depth=2))
        cached = self._library_cache.get(directory)
        if not cached or cached[0] != signature:
            cached = self._library_cache[directory] = signature, loader.load_library(directory)
        return cached[1]


def _register_builtin_toolsets(
    workspace: Path | None,
    hidden_paths: tuple[Path, ...],
    read_only_paths: tuple[Path, ...],
    private_hosts: tuple[str, ...],
) -> list[Registration]:
    registrations = [Registration(StaticToolset(PURE_TOOLS), is_always_template_callable=True)]
    if workspace:
        registrations.append(Registration(Workspace(workspace, hidden_paths, read_only_paths)))
    registrations.append(Registration(WebToolset(private_hosts)))
    return [
        replace(item, toolset=StaticToolset(item.toolset.get_tools()), is_builtin=True)
        for item in registrations
    ]


async def _register_shell_toolset(
    shell: ShellToolset, setup: ChatSetup, policy: Policy
) -> Registration:
    """Probe for a sandbox only if the tool is enabled."""
    is_sandbox_enabled = policy.extension.sandbox.enabled
    if is_sandbox_enabled and setup.switches.get(SHELL_TOOL_NAME):
        tools = await asyncio.to_thread(shell.get_tools)
    else:
        tools = [shell.build_tool(is_sandboxed=is_sandbox_enabled)]
    return Registration(StaticToolset(tools), is_enabled_by_default=False, is_builtin=True)


async def _register_available_toolsets(
    toolsets: Iterable[Toolset], warnings: list[str]
) -> list[Registration]:
    """Load `toolsets` in a thread, and append a message to `warnings` for each that fails."""
    registrations = []
    for toolset in toolsets:
        try:
            tools = await asyncio.to_thread(toolset.get_tools)
        except FileError as error:
            warnings.append(f"Cannot load the tools of {error}.")
        except HookbenchError as error:
            warnings.append(str(error))
        else:
            registrations.append(Registration(StaticToolset(tools)))
    return registrations


def _index_by_name(functions: Iterable[PromptFunction]) -> dict[str, PromptFunction]:
    """Index `functions` by lowercase full name. The last of each name wins."""
    return {function.full_name.lower(): function for function in functions}


def _iter_file_signatures(directory: Path | str, depth: int) -> Iterator[object]:
    """Yield values that change whenever a file within `depth` levels of `directory` does."""
    try:
        entries = list(os.scandir(directory))
    except OSError as error:
        yield error.errno
        return
    for entry in entries:
        try:
            stat = entry.stat()
        except OSError:
            yield entry.path
            continue
        yield entry.path, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
        if depth and entry.is_dir() and not entry.name.startswith("."):
            yield from _iter_file_signatures(entry.path, depth - 1)
