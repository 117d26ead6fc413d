"""Finds the models to suggest on the first run."""

import asyncio
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import psutil

from hookbench.engine.errors import ModelError, UsageError
from hookbench.engine.home import RESOURCES
from hookbench.engine.models.local import starter
from hookbench.engine.models.registry.profiles import STARTER_PROFILE, Profile
from hookbench.engine.models.registry.providers import PROVIDERS
from hookbench.engine.models.served import ServedModel

LOCAL_SERVERS = (
    *(
        (kind, provider.base_url)
        for kind, provider in PROVIDERS.items()
        if provider.base_url and not provider.is_hosted
    ),
    ("llamacpp", "http://127.0.0.1:9931/v1"),  # The port of its newer builds.
)
"""The kind and default base URL of each self-hosted server."""
_PROBE_TIMEOUT_SECONDS = 2


@dataclass(frozen=True, slots=True)
class ModelSuggestion:
    source: Literal["server", "key", "download", "starter"]
    title: str
    detail: str
    profile: Profile
    model_names: Sequence[str] = ()
    """The models of a running server. `profile` uses the first."""
    download_bytes: int = 0


async def discover_models(
    servers: Sequence[tuple[str, str]], memory_bytes: int | None = None
) -> list[ModelSuggestion]:
    """Return suggestions, best first. Only `servers` are contacted, and without a key."""
    running = await asyncio.gather(*(_probe_server(kind, url) for kind, url in servers))
    recommended = _suggest_downloads(memory_bytes or psutil.virtual_memory().total)
    starter_detail = "Runs on this computer. A tiny demo model: expect wrong answers."
    return [
        *filter(None, running),
        *_suggest_hosted_models(),
        *recommended[:1],
        ModelSuggestion(
            "starter",
            starter.STARTER_TITLE,
            starter_detail,
            STARTER_PROFILE,
            download_bytes=starter.STARTER_DOWNLOAD_BYTES,
        ),
    ]


async def _probe_server(kind: str, url: str) -> ModelSuggestion | None:
    try:
        async with ServedModel("", url, kind=kind) as server:
            names = await asyncio.wait_for(server.list_models(), _PROBE_TIMEOUT_SECONDS)
    except ModelError, UsageError, TimeoutError:
        return None
    if not (names := [name for name in names if name and "embed" not in name.lower()]):
        return None
    profile = Profile(name=names[0].rpartition("/")[2], kind=kind, model=names[0], base_url=url)
    return ModelSuggestion("server", PROVIDERS[kind].title, f"Running at {url}.", profile, names)


def _suggest_hosted_models() -> list[ModelSuggestion]:
    return [
        ModelSuggestion(
            "key",
            provider.title,
            f"{provider.key_variable} is set. Chats are sent to and billed by {provider.title}.",
            Profile(name=provider.suggested_model, kind=kind, model=provider.suggested_model),
        )
        for kind, provider in PROVIDERS.items()
        if provider.key_variable and os.environ.get(provider.key_variable, "").strip()
    ]


def _suggest_downloads(memory_bytes: int) -> list[ModelSuggestion]:
    """Return the catalog's models that fit in `memory_bytes`, best first."""
    return [
        ModelSuggestion(
            "download",
            entry["name"],
            entry["about"],
            Profile(name=entry["name"], kind="local", model=entry["file"], window=entry["window"]),
            download_bytes=round(entry["size_gb"] * 1e9),
        )
        for entry in json.loads((RESOURCES / "models.json").read_bytes())
        if entry["memory_gb"] * 1e9 <= memory_bytes
    ]
