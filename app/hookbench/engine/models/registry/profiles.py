"""A profile names a model and its location. It never contains an API key."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, ValidationError, model_validator

from hookbench.engine.errors import UsageError
from hookbench.engine.models.base import CallingSetting
from hookbench.engine.models.registry.providers import PROVIDERS
from hookbench.engine.utils.json_values import Json
from hookbench.engine.utils.validation import StrictModel, format_validation_error

MODEL_KINDS = ("local", *PROVIDERS)
API_KEY_VARIABLE = "HOOKBENCH_API_KEY"
"""The environment variable with the API key for a custom base URL."""
_HUB_FILE = re.compile(r"(\w[\w.+-]*/){2,}\w[\w.+-]*\.gguf", re.ASCII | re.IGNORECASE)


def _validate_kind(kind: str) -> str:
    if kind not in ("starter", *MODEL_KINDS):
        raise ValueError(f"must be one of {', '.join(MODEL_KINDS)}, got {kind!r}")
    return kind


def normalize_base_url(url: str) -> str:
    """Return `url` without a trailing slash, or raise `ValueError` if it is not a base URL."""
    if not url:
        return url
    url = url.strip().rstrip("/")
    if re.search(r"[?#]|^([^/]*//)?[^/]*@", url):  # It may contain a secret, so do not quote it.
        raise ValueError("must contain no user name, password or query; pass the key separately")
    with suppress(ValueError):  # From an invalid port or IPv6 address.
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return url
    raise ValueError(f"must look like http://localhost:8080/v1, got {url!r}")


class Profile(StrictModel):
    name: str = Field(min_length=1)
    kind: Annotated[str, AfterValidator(_validate_kind)]
    model: str = ""
    """The model's name on its server, the path of its file, or `owner/repo/file.gguf`."""
    base_url: Annotated[str, AfterValidator(normalize_base_url)] = ""
    key_env: str = ""
    keychain: bool = False
    """Whether the keychain has an API key for `base_url`."""
    window: Annotated[int, Field(ge=256)] | None = None
    calling: CallingSetting = "auto"

    @model_validator(mode="before")
    @classmethod
    def _apply_provider_defaults(cls, fields: Json) -> Json:
        """Default `base_url`, and default `key_env` only for the provider's own URL."""
        if isinstance(fields, dict) and (provider := PROVIDERS.get(str(fields.get("kind")))):
            url = str(fields.get("base_url") or provider.base_url)
            if url.rstrip("/").removesuffix("/v1") == provider.base_url.removesuffix("/v1"):
                variable = fields.get("key_env") or provider.key_variable
                return fields | {"base_url": url, "key_env": variable}
        return fields

    @model_validator(mode="after")
    def _validate_required_fields(self) -> Self:
        if self.kind != "starter" and not self.model:
            raise ValueError(
                "a model name is required" if self.is_served else "a GGUF file is required"
            )
        if self.is_served and not self.base_url:
            raise ValueError(
                f"kind {self.kind!r} requires a base URL, such as http://localhost:8080/v1"
            )
        return self

    @property
    def is_served(self) -> bool:
        return self.kind in PROVIDERS

    @property
    def is_on_hub(self) -> bool:
        return self.kind == "local" and bool(_HUB_FILE.fullmatch(self.model))


STARTER_PROFILE = Profile(name="starter", kind="starter")


def resolve_profile(
    name: str,
    saved_profiles: Sequence[Profile],
    base_url: str = "",
    calling: CallingSetting | None = None,
) -> Profile:
    """Resolve a `--model` value: a saved profile's name, `starter`, or `KIND:NAME`."""
    kind, _, model = name.partition(":")
    known_profiles = (*saved_profiles, STARTER_PROFILE)
    if named_profile := next((each for each in known_profiles if each.name == name), None):
        fields = named_profile.model_dump()
    elif kind in MODEL_KINDS and model:
        fields = {
            "name": name,
            "kind": kind,
            "model": _resolve_model_file(model) if kind == "local" else model,
        }
    else:
        names = ", ".join(dict.fromkeys(profile.name for profile in known_profiles))
        raise UsageError(
            f'There is no model "{name}". Use {names}, or KIND:NAME with {", ".join(MODEL_KINDS)}.'
        )
    if base_url:
        if not (provider := PROVIDERS.get(fields["kind"])):
            raise UsageError(f"Model {name!r} runs on this computer, so it takes no base URL.")
        key_url = (
            named_profile.base_url if named_profile else provider.key_variable and provider.base_url
        )
        if base_url.rstrip("/") != key_url:
            fields |= {"base_url": base_url, "keychain": False, "key_env": API_KEY_VARIABLE}
    try:
        return Profile.model_validate(fields | ({"calling": calling} if calling else {}))
    except ValidationError as error:
        raise UsageError(f"{name}: {format_validation_error(error).removeprefix('/')}.") from error


def _resolve_model_file(name: str) -> str:
    """Keep `owner/repo/file.gguf` as a hub name, unless the directory `owner/repo` exists."""
    if _HUB_FILE.fullmatch(name) and not Path(name).parent.is_dir():
        return name
    return str(Path(name).expanduser().absolute())
