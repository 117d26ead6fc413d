"""The environment variables that a command may receive: Hookbench's own, without credentials."""

import os
import re
from collections.abc import Collection

from hookbench.engine.models.registry.providers import PROVIDERS
from hookbench.engine.utils.masking import Masker

_CREDENTIAL_NAME = re.compile(
    r"(?:TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIAL|APIKEY|ACCESSKEY|PRIVATEKEY)S?(?![A-Z])"
    r"|(?<![A-Z])(?:KEYS?|PASS|PAT|AUTH|AUTHORIZATION|BEARER|COOKIE|CREDS|JWT|DSN|WEBHOOK)(?![A-Z])"
    r"|_PWD$|CONNECTION_?STRING|^(?:BW|OP)_SESSION|_HEADERS$"
)
_NON_CREDENTIAL_NAME = re.compile(r"SSH_AUTH_SOCK|COREPACK_INTEGRITY_KEYS|GIT_CONFIG_KEY_\d+")
_URL_PASSWORD = re.compile(r"://[^/\s:@]*:[^/\s@]+@")
_REQUIRED_NAMES = frozenset({"PATH", "HOME", "USER", "LOGNAME", "LANG", "SHELL"})
"""Kept even if a short key happens to be a substring of their value."""


def is_credential(name: str, value: str, masker: Masker) -> bool:
    """Return whether a setting's `name` or `value` looks like that of a credential."""
    return bool(
        (_CREDENTIAL_NAME.search(name.upper()) and not _NON_CREDENTIAL_NAME.fullmatch(name))
        or _URL_PASSWORD.search(value)
        or masker.high_confidence.mask_text(value) != value
    )


def build_command_variables(
    key_variables: Collection[str] = (), masker: Masker | None = None
) -> dict[str, str]:
    """Return `os.environ` without credentials.

    Args:
        key_variables: The names of further variables that hold keys.
        masker: Supplies the keys in use, which are withheld under any name.
    """
    withheld_names = {*key_variables, *(provider.key_variable for provider in PROVIDERS.values())}
    detector = Masker()
    for secret in masker.known_secrets if masker else ():
        detector.add_secret(secret)
    for name in withheld_names:
        detector.add_secret(os.environ.get(name, "").strip())
    variables = {
        name: value
        for name, value in os.environ.items()
        if name in _REQUIRED_NAMES
        or not (name in withheld_names or is_credential(name, value, detector))
    }
    for name in [name for name in variables if name.startswith("GIT_CONFIG_KEY_")]:
        # git exits with an error if a key has no value.
        variables.setdefault(name.replace("_KEY_", "_VALUE_"), "")
    return variables
