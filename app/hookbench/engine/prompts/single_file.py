"""Functions whose config and template share one YAML or Prompty file."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from hookbench.engine.errors import FileError, PromptError
from hookbench.engine.prompts.config import SCALAR_TYPES
from hookbench.engine.prompts.config_fields import normalize_key
from hookbench.engine.prompts.diagnostics import SourceFile
from hookbench.engine.prompts.formats.base import load_language
from hookbench.engine.prompts.roles import ROLE_LINE, RoleMarkerTemplate
from hookbench.engine.prompts.template import (
    Piece,
    Template,
    TemplateFactory,
    Trust,
    get_called_functions,
)
from hookbench.engine.prompts.yaml_values import parse_yaml
from hookbench.engine.tools.base import ToolContext
from hookbench.engine.utils.files import read_text
from hookbench.engine.utils.json_values import Json, JsonObject, as_text

PROMPTY_SUFFIX = ".prompty"
SINGLE_FILE_SUFFIXES = (".yaml", ".yml", PROMPTY_SUFFIX)
FRONT_MATTER = re.compile(r"\s*^---[ \t]*\r?$(.*?)^---[ \t]*(?:\r?\n|\Z)", re.DOTALL | re.MULTILINE)
_TEMPLATE_KEY = re.compile(r"""(?im)(?:^|[\r{,])[ \t]*+["']?template["']?\s*:[ \t]*([|>])?""")
_PROMPTY_KEYS = ("name", "description", "model", "inputs", "template")
_FILE_REFERENCE = re.compile(r"\$\{file:(.+)\}")


@dataclass(frozen=True, slots=True)
class FunctionDefinition:
    """A function's raw config and template source, before either is validated."""

    name: str
    config: Json
    source: SourceFile
    """The file that contains the config."""
    template: str
    line_offset: int = 0
    """The number of lines before the template in its file."""


class EmbeddedTemplate:
    """A template inside a larger file. Line numbers in its errors are relative to that file."""

    def __init__(self, factory: TemplateFactory, definition: FunctionDefinition) -> None:
        self._line_offset = definition.line_offset
        if definition.source.path.suffix.lower() == PROMPTY_SUFFIX:
            factory = partial(RoleMarkerTemplate, factory, ROLE_LINE)
        with self._adjust_error_lines():
            self._template: Template = factory(definition.template)
        self.calls = get_called_functions(self._template)

    @property
    def variables(self) -> Sequence[str]:
        return self._template.variables

    async def render(self, arguments: JsonObject, trust: Trust, scope: ToolContext) -> list[Piece]:
        with self._adjust_error_lines():
            return await self._template.render(arguments, trust, scope)

    @contextmanager
    def _adjust_error_lines(self) -> Iterator[None]:
        try:
            yield
        except PromptError as error:
            error.line = error.line and error.line + self._line_offset
            raise


def is_function_file(path: Path) -> bool:
    """Return whether `path` is a Prompty file or a YAML file with a `template` key.

    An unreadable file counts as one, so that loading it reports the error.
    """
    if path.suffix.lower() == PROMPTY_SUFFIX:
        return True
    try:
        return bool(_TEMPLATE_KEY.search(read_text(path).text))
    except FileError:
        return True


def parse_single_file(source: SourceFile) -> FunctionDefinition:
    if source.path.suffix.lower() == PROMPTY_SUFFIX:
        return _parse_prompty_function(source)
    return _parse_yaml_function(source)


def _parse_yaml_function(source: SourceFile) -> FunctionDefinition:
    raw_config = parse_yaml(source.text, source.path)
    fields = _normalize_keys(raw_config)
    if not isinstance(template := fields.get("template"), str):
        reason = "template must be a string, as in `template: |`"
        raise FileError(source.path, reason, source.find_key_line("template"))
    line_offset = 0
    if match := _TEMPLATE_KEY.search(source.text):
        line_offset = source.text.count("\n", 0, match.end())
        if match[1]:  # A block scalar starts on the line after its key.
            line_offset += 1
    name = as_text(fields.get("name") or source.path.stem)
    source = replace(source, document=raw_config)
    return FunctionDefinition(name, raw_config, source, template, line_offset)


def _parse_prompty_function(source: SourceFile) -> FunctionDefinition:
    if not (front_matter := FRONT_MATTER.match(source.text)):
        raise FileError(source.path, "must begin with YAML between two lines of ---", 1)
    padding = "\n" * source.text.count("\n", 0, front_matter.start(1))  # Keeps the line numbers.
    raw_config = parse_yaml(padding + front_matter[1], source.path) or {}
    if not isinstance(raw_config, dict):
        raise FileError(source.path, "must have a YAML mapping between its lines of ---", 1)
    fields = {
        key: _resolve_file_references(value, source)
        for key, value in _normalize_keys(raw_config).items()
        if key in _PROMPTY_KEYS
    }
    template = source.text[front_matter.end() :]
    config = {
        "description": fields.get("description"),
        "template_format": _get_prompty_format(fields.get("template"))
        or _detect_language(template),
        "input_variables": _convert_prompty_inputs(fields.get("inputs") or []),
        "execution_settings": [_convert_prompty_model(fields.get("model"))],
    }
    name = as_text(fields.get("name") or source.path.stem)
    return FunctionDefinition(name, config, source, template, front_matter[0].count("\n"))


def _get_prompty_format(value: Json) -> Json:
    while isinstance(value, dict):
        value = value.get("format") or value.get("kind") or value.get("type")
    return "handlebars" if value == "mustache" else value


def _detect_language(template: str) -> str:
    """Return the first language that parses `template`.

    Semantic Kernel defaults to Liquid, and Prompty's own tools to Jinja2.
    """
    for name in ("liquid", "jinja2"):
        with suppress(PromptError, RecursionError):
            load_language(name).analyze_template(template)
            return name
    return "liquid"


def _convert_prompty_model(raw_model: Json) -> Json:
    model = {"id": raw_model} if isinstance(raw_model, str) else _normalize_keys(raw_model)
    options = model.get("options") or model.get("parameters") or {}
    if model.get("id") and isinstance(options, dict):
        return {"model_id": model["id"]} | options
    return options


def _convert_prompty_inputs(raw_inputs: Json) -> Json:
    """Convert a list or a mapping of Prompty inputs, which are optional by default."""
    if isinstance(raw_inputs, dict):
        raw_inputs = [
            (entry if isinstance(entry, dict) else {"default": entry}) | {"name": name}
            for name, entry in raw_inputs.items()
        ]
    if not isinstance(raw_inputs, list):
        return raw_inputs
    return [
        {"required": False, "json_schema": _infer_schema(entry)}
        | {
            key: entry[key]
            for key in ("name", "description", "default", "required")
            if key in entry
        }
        for entry in map(_normalize_keys, raw_inputs)
    ]


def _infer_schema(entry: JsonObject) -> JsonObject | None:
    type_name = entry.get("kind") or entry.get("type")
    return {"type": type_name} if type_name in SCALAR_TYPES else None


def _resolve_file_references(value: Json, source: SourceFile) -> Json:
    """Replace each `${file:…}` in `value` with a file from the directory tree of `source`."""
    if isinstance(value, dict):
        return {key: _resolve_file_references(item, source) for key, item in value.items()}
    if isinstance(value, list):
        return [_resolve_file_references(item, source) for item in value]
    if not (isinstance(value, str) and (match := _FILE_REFERENCE.fullmatch(value))):
        return value
    directory = source.path.parent.resolve()
    line = source.find_text_line(value)
    try:
        path = (directory / match[1]).resolve()
    except (ValueError, OSError) as error:  # For example, a NUL character.
        raise FileError(source.path, f"{value!r} is not a valid path", line) from error
    if not path.is_relative_to(directory):
        raise FileError(source.path, f"{value} is outside the function's directory", line)
    try:
        text = read_text(path).text
        return parse_yaml(text, path) if path.suffix.lower() in (".json", ".yaml", ".yml") else text
    except FileError as error:  # Locate it in the function's file, the only one the editor shows.
        raise FileError(source.path, f"{value}: {error.reason}", line) from error


def _normalize_keys(value: Json) -> JsonObject:
    if not isinstance(value, dict):
        return {}
    return {normalize_key(key): item for key, item in value.items()}
