"""Storage of the secrets in an MCP server's config in the keychain."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from hookbench.engine.errors import ToolError
from hookbench.engine.keychain import Keychain
from hookbench.engine.tools.mcp.config import KEYCHAIN_PLACEHOLDER, McpConfig, expand_variables
from hookbench.engine.utils.json_values import Json
from hookbench.engine.utils.masking import Masker

_SECRET_NAME = (
    r"(?i:key|token|secret|pass(?:word|wd|phrase)?|auth(?:orization)?|credential|cookie|_pat)s?"
)
_NON_SECRET_VALUE = re.compile(r"(?i:true|false|none|\d{0,2})$|--|.*\$\{")


class McpSecretStore:
    def __init__(self, keychain: Keychain, masker: Masker) -> None:
        self._keychain = keychain
        self._masker = masker

    def store_secrets(self, server: str, config: McpConfig) -> tuple[McpConfig, bool]:
        """Move the secrets in `config` to the keychain.

        Return the config with placeholders, and whether the secrets persist after exit.
        """
        is_persistent = True

        def store_value(entry_name: str, name: str, value: str) -> str:
            nonlocal is_persistent
            if not _find_named_secrets(name, value) and self._masker.mask_text(value) == value:
                return value
            is_persistent &= self._keychain.set_key(entry_name, value)
            return KEYCHAIN_PLACEHOLDER

        ignored_fields = self._masker.mask_value(_mask_named_secrets("", config.model_extra or {}))
        stored_config = _map_config_values(server, config, store_value)
        return stored_config.model_copy(update=ignored_fields), is_persistent

    def resolve_config(self, server: str, config: McpConfig) -> McpConfig:
        """Return `config` with secrets and variables filled in, and start masking the secrets."""

        def resolve_value(entry_name: str, name: str, value: str) -> str:
            if value == KEYCHAIN_PLACEHOLDER and not (value := self._keychain.get_key(entry_name)):
                raise ToolError(
                    f"the secret {entry_name!r} is not in the keychain; add the server again"
                )
            for secret in _find_named_secrets(name, value := expand_variables(value)):
                self._masker.add_secret(secret)
            return value

        paths = {"command": _expand_path(config.command), "cwd": _expand_path(config.cwd)}
        return _map_config_values(server, config, resolve_value).model_copy(update=paths)

    def delete_secrets(
        self, server: str, config: McpConfig, replacement: McpConfig | None = None
    ) -> None:
        """Delete the keychain entries of `config`, except those that `replacement` uses."""
        entry_names = _get_keychain_entries(server, config)
        if replacement:
            entry_names -= _get_keychain_entries(server, replacement)
        for entry_name in entry_names:
            self._keychain.delete_key(entry_name)


def _expand_path(path: str) -> str:
    # `Path` would drop a leading "./".
    return os.path.expanduser(expand_variables(path))  # noqa: PTH111


def _find_named_secrets(name: str, value: str) -> list[str]:
    """Return any `key=…` secrets in `value`, and `value` itself if `name` suggests a secret."""
    candidates = re.findall(rf"""{_SECRET_NAME}"?(?:=|: ?)"?([^&"]+)""", value)
    if re.search(rf"{_SECRET_NAME}$", name):
        candidates.append(value)
    return [
        re.sub(r"^(?i:bearer|basic|token) ", "", candidate)
        for candidate in candidates
        if not (_NON_SECRET_VALUE.match(candidate) or _is_existing_path(candidate))
    ]


def _is_existing_path(text: str) -> bool:
    return Path(text).is_absolute() and Path(text).exists()


def _mask_named_secrets(name: str, value: Json) -> Json:
    """Mask the secrets in `value`, an ignored field, so that they are stored nowhere."""
    if isinstance(value, dict):
        return {key: _mask_named_secrets(key, item) for key, item in value.items()}
    return (
        "[masked:secret]" if isinstance(value, str) and _find_named_secrets(name, value) else value
    )


def _get_keychain_entries(server: str, config: McpConfig) -> set[str]:
    entry_names = set()

    def collect_entry(entry_name: str, _: str, value: str) -> str:
        if value == KEYCHAIN_PLACEHOLDER:
            entry_names.add(entry_name)
        return value

    _map_config_values(server, config, collect_entry)
    return entry_names


def _map_config_values(
    server: str, config: McpConfig, transform: Callable[[str, str, str], str]
) -> McpConfig:
    """Return a copy of `config` with each value replaced by `transform(entry_name, name, value)`.

    `entry_name` includes the host or command, so that a secret is never sent to another one.
    """
    origin = re.sub(r"^(\w+://)(?:[^/?]*@)?([^/?]*).*", r"\1\2", config.url)
    entry_prefix = f"mcp:{server}:{origin or config.command}"

    def map_field(field: str, values: dict[str, str]) -> dict[str, str]:
        return {
            name: transform(f"{entry_prefix}:{field}:{name}", name, value)
            for name, value in values.items()
        }

    flags = ["", *(arg if re.fullmatch(r"--?[\w-]+", arg) else "" for arg in config.args)]
    # A secret can be anywhere in a URL, so the whole URL is stored. Only its origin stays visible.
    placeholder_url = f"{origin}/{KEYCHAIN_PLACEHOLDER}"
    url = transform(
        f"{entry_prefix}:url",
        "",
        KEYCHAIN_PLACEHOLDER if config.url == placeholder_url else config.url,
    )
    update = {
        "env": map_field("env", config.env),
        "headers": map_field("headers", config.headers),
        "args": [
            transform(f"{entry_prefix}:args:{index}", flags[index], arg)
            for index, arg in enumerate(config.args)
        ],
        "url": placeholder_url if url == KEYCHAIN_PLACEHOLDER else url,
    }
    return config.model_copy(update=update)
