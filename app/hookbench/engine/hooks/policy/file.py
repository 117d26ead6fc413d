"""The active policy, reloaded when its file changes."""

from pathlib import Path

from hookbench.engine.hooks.policy import DEFAULT_POLICY_PATH, Policy, read_policy_document
from hookbench.engine.utils.files import PRIVATE_FILE_MODE, parse_json, write_bytes
from hookbench.engine.utils.masking import Masker


class PolicyFile:
    def __init__(self, path: Path, masker: Masker, *, optional: bool) -> None:
        """If `optional` is set, the default preset applies while `path` does not exist."""
        self.path = path
        self._masker = masker
        self._is_optional = optional
        self._cached_policy: Policy | None = None

    @property
    def source_path(self) -> Path:
        is_missing = not (self.path.exists() or self.path.is_symlink())
        return DEFAULT_POLICY_PATH if self._is_optional and is_missing else self.path

    def load_policy(self) -> Policy:
        """Return the policy, cached until the file changes.

        Raises `PolicyError` if the file is invalid. There is no fallback policy.
        """
        source = self.source_path
        document = read_policy_document(source)
        policy = self._cached_policy
        if policy is None or policy.path != source or policy.document != document:
            policy = self._cached_policy = Policy(document, path=source, masker=self._masker)
        return policy

    def parse_text(self, text: str) -> Policy:
        """Raise `FileError` if `text` is not JSON, and `PolicyError` if it is not a policy."""
        return Policy(parse_json(text, Path(self.path.name), allow_nan=False), masker=self._masker)

    def save_text(self, text: str) -> None:
        """Validate `text` as a policy, then write it to the file."""
        self.parse_text(text)
        write_bytes(self.path, text.encode(), PRIVATE_FILE_MODE)
