"""The open models, shared by all chats."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from hookbench.engine.errors import ModelError
from hookbench.engine.events import Sink, discard_event
from hookbench.engine.keychain import Keychain
from hookbench.engine.models.base import Abilities, Model
from hookbench.engine.models.registry.profiles import Profile
from hookbench.engine.models.registry.providers import PROVIDERS

# httpx and the adapters are loaded on first use, for a fast start.
lazy from hookbench.engine.models.adapters.error_mapping import RequestRejectedError
lazy from hookbench.engine.models.local.downloads import Download, fetch_hub_file, list_downloads
lazy from hookbench.engine.models.local.embedded import EmbeddedModel
lazy from hookbench.engine.models.local.starter import fetch_starter, get_starter_path
lazy from hookbench.engine.models.served import ServedModel


@dataclass(frozen=True, slots=True)
class ConnectionTestResult:
    """The result of `ModelPool.check_connection`."""

    abilities: Abilities
    warning: str = ""
    """What the test could not confirm."""

    @property
    def summary(self) -> str:
        window = self.abilities.window
        window_text = f"{window:,} tokens" if window else "unknown"
        summary = f"{self.warning or 'It is ready.'} Context window: {window_text}."
        return summary if self.abilities.native_tools else f"{summary} No native tool calls."


class ModelPool:
    def __init__(self, directory: Path, keychain: Keychain) -> None:
        self._directory = directory
        self._keychain = keychain
        self._served_models: dict[tuple[object, ...], Model] = {}
        self._embedded_models: dict[tuple[Path, int | None], Model] = {}
        self._reference_counts: Counter[Model] = Counter()

    @asynccontextmanager
    async def acquire_model(self, profile: Profile) -> AsyncIterator[Model]:
        """Provide the model of `profile`. Acquiring an embedded model unloads the idle ones."""
        model = await self._get_model(profile)
        self._reference_counts[model] += 1
        try:
            if not profile.is_served:
                await self._unload_idle_models()
            yield model
        finally:
            self._reference_counts -= Counter([model])

    async def list_models(self, profile: Profile, key: str = "") -> list[str]:
        """List the models at the server of `profile`. `key` overrides the stored API key."""
        async with _create_served_model(profile, key or await self._get_api_key(profile)) as model:
            return await model.list_models()

    async def check_connection(
        self, profile: Profile, key: str = "", sink: Sink = discard_event
    ) -> ConnectionTestResult:
        """Load a model file, or check a server's URL, key and model. No text is generated."""
        if not profile.is_served:
            async with self.acquire_model(profile) as embedded:
                return ConnectionTestResult(await embedded.prepare(sink))
        async with _create_served_model(profile, key or await self._get_api_key(profile)) as model:
            try:
                names = await model.list_models()
            except RequestRejectedError as error:
                return ConnectionTestResult(
                    await model.prepare(sink), f"The server did not list its models: {error}"
                )
            abilities = await model.prepare(sink)
        accepts_any_name = abilities.grammar and len(names) == 1  # Single-model llama.cpp.
        if accepts_any_name or profile.model.removesuffix(":latest") in names:
            return ConnectionTestResult(abilities)
        return ConnectionTestResult(
            abilities, f"The server is reachable, but does not list {profile.model!r}."
        )

    def list_downloads(self) -> list[Download]:
        return list_downloads(self._directory)

    async def delete_download(self, download: Download) -> None:
        paths = (download.path, self._directory / download.name)
        if any(
            path in paths and self._reference_counts[model]
            for (path, _), model in self._embedded_models.items()
        ):
            raise ModelError(f"{download.name} is in use. Stop the chat or test that uses it.")
        await self._unload_idle_models(download.path)
        try:
            download.path.unlink(missing_ok=True)
        except OSError as error:
            raise ModelError(f"Cannot delete {download.path}: {error.strerror}.") from error

    async def aclose(self) -> None:
        for models in (self._embedded_models, self._served_models):
            while models:
                await models.popitem()[1].aclose()

    async def _get_model(self, profile: Profile) -> Model:
        if profile.is_served:
            key = await self._get_api_key(profile)
            cache_key = (profile.kind, profile.base_url, profile.model, profile.window, key)
            if cache_key not in self._served_models:
                self._served_models[cache_key] = _create_served_model(profile, key)
            return self._served_models[cache_key]
        path, model = self._create_embedded_model(profile)
        return self._embedded_models.setdefault((path, profile.window), model)

    def _create_embedded_model(self, profile: Profile) -> tuple[Path, Model]:
        """Return the path of the model file, and a model that is not yet loaded."""

        async def get_local_path(_: Sink) -> Path:
            return path

        if profile.kind == "starter":
            path = get_starter_path(self._directory)
            fetch_file = partial(fetch_starter, self._directory)
            return path, EmbeddedModel("starter", fetch_file, profile.window)
        if profile.is_on_hub:
            path = self._directory / profile.model
            fetch_file = partial(fetch_hub_file, self._directory, profile.model)
            return path, EmbeddedModel(path.stem, fetch_file, profile.window)
        path = Path(profile.model).expanduser()
        return path, EmbeddedModel(path.stem, get_local_path, profile.window)

    async def _unload_idle_models(self, only_path: Path | None = None) -> None:
        idle_keys = [
            (path, window)
            for (path, window), model in self._embedded_models.items()
            if not self._reference_counts[model] and only_path in (None, path)
        ]
        await asyncio.gather(*(self._embedded_models.pop(key).aclose() for key in idle_keys))

    async def _get_api_key(self, profile: Profile) -> str:
        saved_key = ""
        if profile.keychain:  # This can block until the user unlocks the keychain.
            saved_key = await asyncio.to_thread(self._keychain.get_key, profile.base_url)
        return saved_key or self._keychain.get_environment_key(profile.key_env)


def _create_served_model(profile: Profile, key: str) -> ServedModel:
    provider = PROVIDERS[profile.kind]
    if not key and provider.is_hosted and profile.base_url == provider.base_url:
        raise ModelError(
            f"{provider.title} needs a key. Set {profile.key_env}, or enter one in Settings."
        )
    return ServedModel(profile.model, profile.base_url, key, profile.window, profile.kind)
