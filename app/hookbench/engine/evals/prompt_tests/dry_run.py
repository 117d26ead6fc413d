"""Dry runs: rendering a prompt function under a policy, with no model and no side effects."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import override

from hookbench.engine.agent.tool_runner import run_tool_call
from hookbench.engine.errors import BlockedError, HookbenchError, ToolError
from hookbench.engine.evals.prompt_tests.attempts import UncheckedAttempt
from hookbench.engine.evals.prompt_tests.results import Attempt
from hookbench.engine.hooks.desk import Authority
from hookbench.engine.hooks.enforcer import PolicyEnforcer
from hookbench.engine.hooks.policy import Policy
from hookbench.engine.hooks.turn import Turn
from hookbench.engine.messages import ToolCall, generate_id
from hookbench.engine.prompts.function import PreviewContext, PromptFunction
from hookbench.engine.settings import ChatSetup
from hookbench.engine.tools.base import Tool
from hookbench.engine.utils.json_values import Json, JsonObject, as_text
from hookbench.engine.workbench import Workbench


@dataclass(frozen=True)
class PromptDryRun:
    """Runs the steps of a turn that precede its first model call."""

    tools: Sequence[Tool]
    model_name: str
    """Selects the function's execution settings."""
    policy: Policy
    authority: Authority

    async def render_prompt(self, function: PromptFunction, inputs: JsonObject) -> UncheckedAttempt:
        """Render `function` with `inputs`. A denial or an error is reported in the attempt."""
        start_time = time.monotonic()
        pure_tools = [tool for tool in self.tools if tool.effect == "pure"]
        enforcer = PolicyEnforcer(self.policy, authority=self.authority, template_tools=pure_tools)
        try:
            async with enforcer, enforcer.create_turn() as turn:
                arguments = await turn.check_invocation(function.full_name, inputs)
                context = _DryRunContext(self.tools, self.model_name, turn=turn)
                rendering = await function.render(arguments, context)
        except HookbenchError as error:
            is_blocked = isinstance(error, BlockedError)
            return UncheckedAttempt(Attempt(error_message=str(error), blocked=is_blocked))
        attempt = Attempt(
            rendering.messages,
            notices=[rendering.warning] if rendering.warning else [],
            duration_seconds=time.monotonic() - start_time,
        )
        return UncheckedAttempt(attempt, context.calls)


class DryRunFactory:
    """Builds the `PromptDryRun` for each plugin, whose templates can call its other functions.

    A tool list includes every installed prompt function, so it is expensive. Installed plugins
    share one list, and only the latest list of any other plugin is retained.
    """

    def __init__(self, workbench: Workbench, setup: ChatSetup, model_name: str) -> None:
        self._workbench = workbench
        self._setup = setup
        self._model_name = model_name
        self._dry_runs: dict[Path | None, PromptDryRun] = {}
        """By plugin directory. The key of the shared instance is `None`."""
        self._lock = asyncio.Lock()

    async def get_dry_run(self, plugin_directory: Path) -> PromptDryRun:
        async with self._lock:
            is_installed = plugin_directory.resolve() in self._installed_plugins
            key = None if is_installed else plugin_directory
            if key not in self._dry_runs:
                for stale_key in self._dry_runs.keys() - {None}:
                    del self._dry_runs[stale_key]
                self._dry_runs[key] = await self._build_dry_run(key)
            return self._dry_runs[key]

    async def _build_dry_run(self, plugin_directory: Path | None) -> PromptDryRun:
        policy = self._workbench.policy.load_policy()
        catalog = await self._workbench.tool_registry.build_catalog(
            self._setup, policy, plugin_directory, start_servers=False
        )
        authority = Authority(grants=self._workbench.journal)
        return PromptDryRun(catalog.tools, self._model_name, policy, authority)

    @cached_property
    def _installed_plugins(self) -> set[Path]:
        """The plugin directories whose functions are all installed, with none overridden."""
        plugins_by_function: dict[str, Path] = {}
        installed: set[Path] = set()
        overridden: set[Path] = set()
        for directory, library in self._workbench.tool_registry.load_libraries().items():
            for entry in library.entries:
                if not entry.function:
                    continue
                plugin = entry.files.function_path.parent.resolve()
                if entry.files.function_path != directory:  # Not a library of one function.
                    installed.add(plugin)
                name = entry.function.full_name.lower()
                if plugins_by_function.get(name, plugin) != plugin:
                    overridden.add(plugins_by_function[name])
                plugins_by_function[name] = plugin
        return installed - overridden


@dataclass(frozen=True, slots=True, kw_only=True)
class _DryRunContext(PreviewContext):
    """Records every call of a template. Only pure tools run, between the hooks of `turn`."""

    turn: Turn
    calls: list[ToolCall] = field(default_factory=list)

    @override
    async def call_tool(self, tool: Tool, args: JsonObject) -> Json:
        call = ToolCall(generate_id(), tool.name, args)
        self.calls.append(call)
        if tool.effect != "pure":
            return await super().call_tool(tool, args)
        guarded = self.turn.guard_call(call, [tool], is_from_model=False)
        await run_tool_call(guarded, self)
        result = guarded.result
        if result.status == "blocked":
            raise BlockedError(result.value)
        if result.status != "ok":
            raise ToolError(as_text(result.value))
        return result.value
