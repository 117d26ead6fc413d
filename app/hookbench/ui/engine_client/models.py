"""The service for model profiles, downloads and the tool-calling benchmark."""

import asyncio
from collections.abc import Callable
from pathlib import Path

from hookbench.engine.events import Sink
from hookbench.engine.models.base import CallingMode
from hookbench.engine.models.registry.profiles import Profile
from hookbench.ui.engine_client.service import EngineService, engine_method
lazy from hookbench.engine.evals.fitness.cases import read_cases
lazy from hookbench.engine.evals.fitness.comparison import (
    FitnessReport,
    measure_fitness,
    save_calling_mode,
)
lazy from hookbench.engine.models.discovery import ModelSuggestion, discover_models
lazy from hookbench.engine.models.local.downloads import Download
lazy from hookbench.engine.models.pool import ConnectionTestResult


class ModelService(EngineService):
    @engine_method
    async def save_profile(self, profile: Profile, key: str = "", previous_name: str = "") -> bool:
        """Save `profile` as the default, and return whether `key` persists after exit."""
        return await self._workbench.save_profile(profile, key, previous_name)

    @engine_method
    async def remove_profile(self, profile: Profile) -> None:
        await self._workbench.remove_profile(profile)

    @engine_method
    async def has_stored_key(self, profile: Profile) -> bool:
        return bool(await asyncio.to_thread(self._workbench.keychain.get_key, profile.base_url))

    @engine_method
    async def list_models(self, profile: Profile, key: str) -> list[str]:
        """Return the model names that the server of `profile` lists."""
        return await self._workbench.models.list_models(profile, key)

    @engine_method
    async def check_connection(
        self, profile: Profile, sink: Sink, key: str = ""
    ) -> ConnectionTestResult:
        """Test `profile`, downloading its model if needed. `sink` receives the progress."""
        return await self._workbench.models.check_connection(profile, key, sink)

    @engine_method
    async def list_downloadable_models(self) -> list[ModelSuggestion]:
        return [item for item in await discover_models(servers=()) if item.download_bytes]

    @engine_method
    def list_downloads(self) -> list[Download]:
        return self._workbench.models.list_downloads()

    @engine_method
    async def delete_download(self, download: Download) -> None:
        await self._workbench.models.delete_download(download)

    @engine_method
    async def measure_fitness(
        self,
        profile: Profile,
        cases_path: Path,
        answers_path: Path | None,
        sink: Sink,
        on_report: Callable[[FitnessReport], None],
    ) -> FitnessReport:
        """Run the benchmark. After each case, call `on_report` on the UI thread."""

        async def deliver_report(report: FitnessReport) -> None:
            on_report(report)

        return await measure_fitness(
            self._workbench,
            profile,
            read_cases(cases_path, answers_path),
            sink=sink,
            on_report=lambda report: self._bridge.run_in_ui(deliver_report(report)),
        )

    @engine_method
    def save_calling_mode(self, profile: Profile, mode: CallingMode) -> None:
        save_calling_mode(self._workbench, profile, mode)
