"""Storage of API keys and other secrets in the system keychain."""

import os

lazy import keyring
lazy from keyring.errors import KeyringError

from hookbench.engine.utils.masking import Masker

_SERVICE_NAME = "hookbench"


class Keychain:
    """Stores keys by name, and registers every key that it handles with `masker`.

    Without a system keychain, keys stay in memory until the process exits.
    """

    def __init__(self, masker: Masker) -> None:
        self._masker = masker
        self._memory_keys: dict[str, str] = {}

    def get_key(self, name: str) -> str:
        """Return the key stored under `name`, or ""."""
        try:
            key = self._memory_keys.get(name) or keyring.get_password(_SERVICE_NAME, name) or ""
        except KeyringError:
            key = ""
        self._masker.add_secret(key)
        return key

    def get_environment_key(self, variable: str) -> str:
        """Return the key in the environment variable `variable`, or ""."""
        key = os.environ.get(variable, "").strip()
        self._masker.add_secret(key)
        return key

    def set_key(self, name: str, key: str) -> bool:
        """Store `key` under `name`, and return whether it persists after the process exits."""
        self._masker.add_secret(key)
        try:
            keyring.set_password(_SERVICE_NAME, name, key)
        except KeyringError:
            self._memory_keys[name] = key
            return False
        self._memory_keys.pop(name, None)
        return True

    def delete_key(self, name: str) -> None:
        self._memory_keys.pop(name, None)
        try:
            keyring.delete_password(_SERVICE_NAME, name)
        except KeyringError:
            return
