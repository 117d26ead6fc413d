"""The choices that a chat offers: models, tools, presets and slash commands."""

import os

from hookbench.engine.models.registry.providers import PROVIDERS
from hookbench.engine.settings import ChatSetup, Preset
from hookbench.engine.tool_catalog import ToolCatalog
from hookbench.ui.engine_client.service import EngineService, engine_method
lazy from hookbench.engine.models.discovery import LOCAL_SERVERS, ModelSuggestion, discover_models
lazy from hookbench.engine.prompts.commands import SlashCommands


class ChatSetupService(EngineService):
    @engine_method
    async def discover_models(self) -> list[ModelSuggestion]:
        """Return the models to suggest on first run, best first.

        `HOOKBENCH_LOCAL_SERVERS`, a space-separated list of `KIND=URL`, replaces the default list
        of local servers to probe.
        """
        server_list = os.environ.get("HOOKBENCH_LOCAL_SERVERS")
        if server_list is None:
            return await discover_models(LOCAL_SERVERS)
        entries = (entry.partition("=") for entry in server_list.split())
        return await discover_models([(kind, url) for kind, _, url in entries if kind in PROVIDERS])

    @engine_method
    async def build_tool_catalog(self, setup: ChatSetup, *, start_servers: bool) -> ToolCatalog:
        """Return the tools for `setup`. `start_servers` first starts stopped MCP servers."""
        policy = self._workbench.policy.load_policy()
        return await self._workbench.tool_registry.build_catalog(
            setup, policy, start_servers=start_servers
        )

    @engine_method
    def load_commands(self) -> SlashCommands:
        return self._workbench.tool_registry.load_commands()

    @engine_method
    def save_preset(self, name: str, preset: Preset) -> None:
        self._workbench.save_preset(name, preset)

    @engine_method
    def remove_preset(self, name: str) -> None:
        self._workbench.remove_preset(name)
