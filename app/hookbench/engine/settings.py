"""The user's settings, in a JSON file that other processes and editors may also write."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, Self

import filelock
from pydantic import Field, ValidationError, model_validator

from hookbench.engine.errors import FileError
from hookbench.engine.models.base import CallingSetting
from hookbench.engine.models.registry.profiles import Profile
from hookbench.engine.tools.mcp.config import McpConfig
from hookbench.engine.utils.files import (
    PRIVATE_FILE_MODE,
    parse_json,
    quarantine_file,
    read_text,
    write_bytes,
)
from hookbench.engine.utils.validation import StrictModel, format_validation_error

SETTINGS_VERSION = 1


class Sampling(StrictModel):
    """Sampling parameters, named as in Chat Completions. `None` means the server's default."""

    temperature: float | None = Field(default=None, ge=0, le=2)
    top_p: float | None = Field(default=None, ge=0, le=1)
    top_k: int | None = Field(default=None, ge=0, lt=2**31)
    max_tokens: int | None = Field(default=None, ge=1, lt=2**31)
    presence_penalty: float | None = Field(default=None, ge=-2, le=2)
    frequency_penalty: float | None = Field(default=None, ge=-2, le=2)
    seed: int | None = Field(default=None, ge=0, lt=2**31)


class Preset(StrictModel):
    """A reusable system prompt, sampling parameters and tool selection."""

    system: str = ""
    sampling: Sampling = Field(default_factory=Sampling)
    switches: dict[str, bool] = {}
    """Maps a tool name to whether it is enabled, overriding its default."""


class ChatSetup(Preset):
    """The settings that are stored with each conversation."""

    model: str = ""
    base_url: str = ""
    calling: CallingSetting | None = None
    workspace: str = ""
    unlocked: bool = False
    """Whether the user allowed tools with side effects under an evaluate-only policy."""

    @property
    def preset(self) -> Preset:
        return Preset(system=self.system, sampling=self.sampling, switches=self.switches)


class Settings(StrictModel):
    version: Literal[1] = 1
    theme: Literal["system", "light", "dark"] = "system"
    model: str = ""
    """The default model, for new chats and for commands without `--model`."""
    workspace: str = ""
    """The workspace of new chats in the window."""
    preset: str = ""
    """The name of the preset of new chats in the window."""
    titles: bool = True
    """Whether the window generates a chat's title after the first turn."""
    presets: dict[str, Preset] = {}
    profiles: list[Profile] = []
    plugin_folders: list[str] = []
    python_tools: dict[str, str] = {}
    """Maps the path of each trusted file to its SHA-256 at the time it was trusted."""
    mcp_servers: dict[str, McpConfig] = {}

    @model_validator(mode="after")
    def _check_preset(self) -> Self:
        if self.preset and self.preset not in self.presets:
            raise ValueError(f'/preset: there is no preset named "{self.preset}"')
        return self

    def find_preset_name(self, preset: Preset) -> str:
        return next((name for name, saved in self.presets.items() if saved == preset), "")

    def create_chat_setup(self) -> ChatSetup:
        """Return the initial setup of a new chat in the window."""
        return ChatSetup(workspace=self.workspace, **dict(self.presets.get(self.preset, {})))


class SettingsFile:
    def __init__(self, path: Path) -> None:
        self.path = path

    def read(self) -> Settings:
        if not self.path.exists():
            return Settings()
        document = parse_json(read_text(self.path).text, self.path)
        match document:
            case {"version": int(version)} if version > SETTINGS_VERSION:
                raise FileError(self.path, "was written by a newer Hookbench; upgrade to use it")
        try:
            return Settings.model_validate(document)
        except ValidationError as error:
            raise FileError(self.path, format_validation_error(error)) from error

    def quarantine(self) -> Path:
        """Rename the file, so that the defaults apply, and return its new path."""
        return quarantine_file(self.path)

    def update(self, get_changes: Callable[[Settings], dict[str, Any]]) -> Settings:
        """Save the fields that `get_changes` returns for the current settings, under a file lock.

        An unreadable file raises `FileError`, and is not overwritten.
        """
        try:
            lock = filelock.FileLock(
                self.path.with_suffix(".lock"), mode=PRIVATE_FILE_MODE
            ).acquire()
        except OSError as error:
            raise FileError(self.path, f"cannot be written: {error.strerror}") from error
        with lock:
            current = self.read()
            settings = current.model_copy(update=get_changes(current))
            document = {"version": SETTINGS_VERSION} | settings.model_dump(exclude_defaults=True)
            write_bytes(
                self.path, f"{json.dumps(document, indent=2)}\n".encode(), PRIVATE_FILE_MODE
            )
        return settings
