"""The services that all conversations share. `bootstrap.open_workbench` builds them."""

import asyncio
from dataclasses import dataclass

from hookbench.engine.home import Home
from hookbench.engine.hooks.policy.file import PolicyFile
from hookbench.engine.journal.store import Journal
from hookbench.engine.keychain import Keychain
from hookbench.engine.models.pool import ModelPool
from hookbench.engine.models.registry.profiles import Profile
from hookbench.engine.settings import Preset, SettingsFile
from hookbench.engine.tool_registry import ToolRegistry
from hookbench.engine.tools.mcp.config import McpConfig


@dataclass(frozen=True, slots=True)
class Workbench:
    home: Home
    settings: SettingsFile
    keychain: Keychain
    journal: Journal
    policy: PolicyFile
    models: ModelPool
    tool_registry: ToolRegistry

    async def save_profile(self, profile: Profile, key: str = "", previous_name: str = "") -> bool:
        """Save `profile` as the default model, and return whether `key` persists after exit.

        If `previous_name` is given, that profile is replaced, and its conversations are updated.
        """
        is_persistent = not key or await asyncio.to_thread(
            self.keychain.set_key, profile.base_url, key
        )
        saved = profile.model_copy(update={"keychain": True}) if key else profile
        replaced_names = (profile.name, previous_name)
        before = self.settings.read().profiles
        after = self.settings.update(
            lambda old: {
                "profiles": [*(p for p in old.profiles if p.name not in replaced_names), saved],
                "model": saved.name,
            }
        ).profiles
        if previous_name not in ("", profile.name):
            self._rename_model_in_conversations(previous_name, profile.name)
        await self._delete_unused_keys(before, after)
        return is_persistent

    async def remove_profile(self, profile: Profile) -> None:
        remaining_profiles = self.settings.update(
            lambda old: {
                "profiles": [p for p in old.profiles if p.name != profile.name],
                "model": "" if old.model == profile.name else old.model,
            }
        ).profiles
        await self._delete_unused_keys([profile], remaining_profiles)

    def save_preset(self, name: str, preset: Preset) -> None:
        masked = preset.model_copy(
            update={"system": self.journal.masker.high_confidence.mask_text(preset.system)}
        )
        self.settings.update(lambda old: {"presets": old.presets | {name: masked}})

    def remove_preset(self, name: str) -> None:
        self.settings.update(
            lambda old: {
                "presets": {n: preset for n, preset in old.presets.items() if n != name},
                "preset": "" if old.preset == name else old.preset,
            }
        )

    async def add_mcp_servers(self, servers: dict[str, McpConfig]) -> bool:
        """Save `servers`, and return whether their secrets persist after exit."""
        manager = self.tool_registry.mcp
        before = self.settings.read().mcp_servers
        added = {}
        is_persistent = True
        for name, config in servers.items():
            added[name], is_stored = await asyncio.to_thread(
                manager.secrets.store_secrets, name, config
            )
            is_persistent &= is_stored
        self.settings.update(lambda old: {"mcp_servers": old.mcp_servers | added})
        for name in added.keys() & before.keys():
            await asyncio.to_thread(manager.secrets.delete_secrets, name, before[name], added[name])
        # A server with only a new secret has an unchanged config, but must still restart.
        configs = self.tool_registry.read_mcp_configs()
        await manager.configure_servers(
            {name: config for name, config in configs.items() if name not in added}
        )
        await manager.configure_servers(configs)
        return is_persistent

    async def remove_mcp_server(self, name: str) -> None:
        config = self.settings.read().mcp_servers.get(name)
        self.settings.update(
            lambda old: {"mcp_servers": {n: c for n, c in old.mcp_servers.items() if n != name}}
        )
        await self.tool_registry.mcp.configure_servers(self.tool_registry.read_mcp_configs())
        if config:
            await self.tool_registry.mcp.delete_credentials(name, config)

    def _rename_model_in_conversations(self, old_name: str, new_name: str) -> None:
        """Update the stored setups, which refer to a model by name."""
        for conversation in self.journal.list_conversations(None):
            if conversation.setup.get("model") == old_name:
                self.journal.save_setup(conversation.id, conversation.setup | {"model": new_name})

    async def _delete_unused_keys(self, before: list[Profile], after: list[Profile]) -> None:
        """Delete the key of each endpoint that no profile uses any more."""
        for url in {p.base_url for p in before if p.keychain} - {p.base_url for p in after}:
            await asyncio.to_thread(self.keychain.delete_key, url)
