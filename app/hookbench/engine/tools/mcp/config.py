"""MCP server configuration, in the common `mcpServers` JSON format."""

import os
import re
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    AliasChoices,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)

from hookbench.engine.errors import FileError, ToolError
from hookbench.engine.utils.files import parse_json
from hookbench.engine.utils.json_values import JsonObject, as_text
from hookbench.engine.utils.validation import StrictModel, format_validation_error

KEYCHAIN_PLACEHOLDER = "${keychain}"
_VARIABLE = re.compile(r"\$\{(?:env:)?(\w+)(?::-([^}]*))?\}")
_WRAPPER_KEYS = ("mcp", "mcpservers", "mcp_servers", "servers", "context_servers")
_Text = Annotated[str, BeforeValidator(as_text)]


class McpConfig(StrictModel):
    # Other applications add keys such as `autoApprove`. They are preserved but have no effect.
    model_config = ConfigDict(extra="allow")

    type: Literal["stdio", "http", "sse"] | None = Field(
        None, validation_alias=AliasChoices("type", "transport", "transportType")
    )
    command: str = ""
    args: list[_Text] = []
    env: dict[str, _Text] = {}
    cwd: str = ""
    url: str = Field("", validation_alias=AliasChoices("url", "serverUrl", "httpUrl"))
    headers: dict[str, _Text] = {}
    timeout: float = Field(120, gt=0)
    """The seconds that a call may run without a result or a progress notification."""
    disabled: bool = False

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, raw_config: object) -> object:
        if not isinstance(raw_config, dict):
            return raw_config
        return {key: value for key, value in raw_config.items() if value is not None}

    @field_validator("type", mode="before")
    @classmethod
    def _normalize_transport(cls, transport: object) -> object:
        return (
            re.sub(r"streamable[-_]?", "", transport.lower())
            if isinstance(transport, str)
            else transport
        )

    @model_validator(mode="after")
    def _check_transport(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("give either a command or a url")
        if self.url and not self.url.startswith(("http://", "https://", "${")):
            raise ValueError("url must start with http:// or https://")
        return self

    @property
    def ignored_keys(self) -> list[str]:
        return list(self.model_extra or ())

    @property
    def uses_sse(self) -> bool:
        return self.type == "sse" or (not self.type and self.url.partition("?")[0].endswith("/sse"))


def expand_variables(value: str) -> str:
    """Expand `${NAME}`, `${env:NAME}` and `${NAME:-default}` from the environment."""

    def get_variable(match: re.Match[str]) -> str:
        if match[2] is not None:
            return os.environ.get(match[1]) or match[2]
        if match[1] not in os.environ:
            raise ToolError(f"the environment variable {match[1]} is not set")
        return os.environ[match[1]]

    if input_reference := re.search(r"\$\{input:[^}]*\}", value):
        raise ToolError(f"{input_reference[0]} is not supported; give the value, or ${{VARIABLE}}")
    return _VARIABLE.sub(get_variable, value)


def parse_server_configs(text: str, path: Path) -> dict[str, McpConfig]:
    """Parse `{"mcpServers": {...}}`, a variant or a fragment of it. Errors refer to `path`."""
    text = re.sub(r"(?m)^```\w*", "", text)  # Remove a Markdown code fence.
    if text.lstrip().startswith('"'):
        text = f"{{{text}\n}}"
    document = parse_json(text, path)
    pointer = ""
    while isinstance(document, dict) and (key := _find_wrapper_key(document)):
        document = document[key]
        pointer += f"/{key}"
    if not isinstance(document, dict) or not all(isinstance(v, dict) for v in document.values()):
        raise FileError(path, 'expected {"mcpServers": {"NAME": {"command": …}}}')
    servers = {}
    for name, raw_config in document.items():
        try:
            servers[name] = McpConfig.model_validate(raw_config)
        except ValidationError as error:
            raise FileError(path, format_validation_error(error, f"{pointer}/{name}")) from error
    return servers


def _find_wrapper_key(document: JsonObject) -> str | None:
    """Return the key that contains the servers, unless it is the name of a server itself."""
    for key, value in document.items():
        is_server = isinstance(value, dict) and any(isinstance(v, str) for v in value.values())
        if key.lower() in _WRAPPER_KEYS and not is_server:
            return key
    return None
