"""The paths of bundled resources and of the user's data."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import platformdirs

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
# A wheel has the bundled directories inside the package. A checkout has them at its root.
_BUNDLE_DIRECTORY = (
    _PACKAGE_DIRECTORY
    if (_PACKAGE_DIRECTORY / "resources").is_dir()
    else _PACKAGE_DIRECTORY.parents[1]
)

RESOURCES = _BUNDLE_DIRECTORY / "resources"
PROMPT_LIBRARY = _BUNDLE_DIRECTORY / "prompt_library"


@dataclass(frozen=True, slots=True)
class Home:
    """The user's data directory."""

    root: Path

    @classmethod
    def default(cls) -> Self:
        directory = os.environ.get("HOOKBENCH_HOME") or platformdirs.user_data_dir(
            "hookbench", False
        )
        return cls(Path(directory).expanduser().resolve())

    def create(self) -> None:
        self.root.mkdir(mode=0o700, parents=True, exist_ok=True)

    @property
    def journal(self) -> Path:
        return self.root / "journal.sqlite3"

    @property
    def settings(self) -> Path:
        return self.root / "settings.json"

    @property
    def policy(self) -> Path:
        return self.root / "policy.json"

    @property
    def models(self) -> Path:
        return self.root / "models"

    @property
    def prompts(self) -> Path:
        return self.root / "prompts"

    @property
    def locks(self) -> Path:
        return self.root / "locks"

    @property
    def checkpoints(self) -> Path:
        return self.root / "checkpoints"

    @property
    def file_versions(self) -> Path:
        return self.root / "file-versions"

    @property
    def oauth(self) -> Path:
        return self.root / "oauth"

    @property
    def crashes(self) -> Path:
        return self.root / "crashes"

    @property
    def drafts(self) -> Path:
        return self.root / "drafts"
