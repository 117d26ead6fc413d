"""Parsing and validating a prompt function's config."""

import difflib
import json
import math
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace

from hookbench.engine.errors import FileError
from hookbench.engine.prompts.config_fields import (
    CANONICAL_INPUT_KEYS,
    CANONICAL_TOP_LEVEL_KEYS,
    INPUT_KEYS,
    NUMERIC_SETTINGS,
    SETTING_KEYS,
    TOP_LEVEL_KEYS,
    TRUST_KEY,
    ConfigField,
    find_inputs_key,
    find_settings_key,
    get_input_entries,
    get_service_entries,
    list_fields,
    list_input_fields,
    list_setting_fields,
    normalize_key,
    resolve_fields,
)
from hookbench.engine.prompts.diagnostics import MAX_DIAGNOSTICS, Diagnostic, SourceFile
from hookbench.engine.prompts.function_choice import FUNCTION_CHOICE_KEY, FunctionChoice
from hookbench.engine.utils.json_values import Json, JsonObject, as_text, load_json

DEFAULT_FORMAT = "semantic-kernel"
SCALAR_TYPES = ("boolean", "integer", "number")
_JSON_SCALAR = re.compile(r"true|false|-?(?:0|[1-9][0-9]{0,17})(?:\.[0-9]+)?")
_MAX_EXCERPT_LENGTH = 60


@dataclass(frozen=True, slots=True)
class InputVariable:
    name: str
    description: str = ""
    default: str | None = None
    required: bool = True
    trusted: bool = False
    """Whether markup in the value is interpreted: `allow_dangerously_set_content`."""
    json_schema: str = ""
    is_scalar: bool = field(default=False, compare=False)
    """Whether the default or the schema declares a number or a boolean."""

    def coerce_value(self, value: Json) -> Json:
        """Convert a string to a number or boolean if `is_scalar` and it prints the same.

        Forms and commands supply only strings, and the string `false` is truthy in a condition.
        """
        if self.is_scalar and isinstance(value, str) and _JSON_SCALAR.fullmatch(value):
            parsed = json.loads(value)
            if as_text(parsed) == value:
                return parsed
        return value

    @property
    def needs_value(self) -> bool:
        return self.required and self.default is None

    @property
    def schema(self) -> JsonObject:
        """The JSON Schema sent to a model: a string, unless `json_schema` is a JSON object."""
        try:
            parsed = load_json(self.json_schema) if self.json_schema else None
        except ValueError:
            parsed = None
        annotations = {"description": self.description} if self.description else {}
        return annotations | (parsed if isinstance(parsed, dict) else {"type": "string"})


@dataclass(frozen=True, slots=True)
class PromptConfig:
    description: str = ""
    template_format: str = DEFAULT_FORMAT
    inputs: tuple[InputVariable, ...] = ()
    trusts_results: bool = False
    """Whether markup in the results of calls is interpreted."""
    services: dict[str, JsonObject] = field(default_factory=dict)
    """Execution settings by service id, with canonical keys."""

    def get_settings(self, model: str) -> JsonObject:
        """Return the settings for the name `model`, else the default ones, else the first."""
        entries = self.services.items()
        candidates = (
            *(settings for key, settings in entries if key.lower() == model.lower()),
            *(settings for _, settings in entries if settings.get("model_id") == model),
            *(settings for key, settings in entries if key.lower() == "default"),
            *self.services.values(),
        )
        return candidates[0] if candidates else {}


def build_sampling_settings(settings: JsonObject) -> JsonObject:
    """Convert execution `settings` to the settings of a model request."""
    result = {name: settings[name] for name in NUMERIC_SETTINGS if name in settings}
    if stop_sequences := list(filter(None, settings.get("stop_sequences", ()))):
        result["stop"] = stop_sequences
    if response_format := settings.get("response_format"):
        is_type_name = isinstance(response_format, str)
        result["response_format"] = {"type": response_format} if is_type_name else response_format
    if FunctionChoice.from_setting(settings.get(FUNCTION_CHOICE_KEY)).kind == "required":
        result["tool_choice"] = "required"
    return result


def format_suggestion(name: str, candidates: Iterable[str]) -> str:
    """Return ` Did you mean "…"?` for the closest of `candidates`, or "" if none is close."""
    matches = difflib.get_close_matches(name, list(candidates), n=1, cutoff=0.75)
    return f' Did you mean "{matches[0]}"?' if matches else ""


def parse_config(
    raw_config: Json, source: SourceFile, on_warning: Callable[[Diagnostic], None]
) -> PromptConfig:
    """Parse `raw_config`, the value of `source`. Raise `FileError` if it is invalid."""
    return _ConfigParser(source, on_warning).parse_document(raw_config)


@dataclass(slots=True)
class _ConfigParser:
    source: SourceFile
    on_warning: Callable[[Diagnostic], None]
    warning_count: int = 0

    def parse_document(self, raw_config: Json) -> PromptConfig:
        if not isinstance(raw_config, dict):
            raise self._build_error("the config", "must be an object", raw_config)
        inputs_key = find_inputs_key(raw_config)
        settings_key = find_settings_key(raw_config)
        for key, value in raw_config.items():
            if key in (inputs_key, settings_key) or value in (None, [], {}) or key.startswith("_"):
                continue
            if normalize_key(key) not in CANONICAL_TOP_LEVEL_KEYS:
                message = f'The key "{key}" has no effect.'
                self._report_warning(key, message, raw_config, TOP_LEVEL_KEYS)
        fields = resolve_fields(list_fields(raw_config, CANONICAL_TOP_LEVEL_KEYS))
        return PromptConfig(
            description=_get_text(fields, "description"),
            template_format=_get_text(fields, "template_format").lower() or DEFAULT_FORMAT,
            inputs=self._parse_inputs(inputs_key, raw_config[inputs_key]) if inputs_key else (),
            trusts_results=self._parse_boolean(fields.get(TRUST_KEY), default=False),
            services=self._parse_services(raw_config[settings_key]) if settings_key else {},
        )

    def _parse_inputs(self, section_key: str, section: Json) -> tuple[InputVariable, ...]:
        if not isinstance(entries := get_input_entries(section), list):
            raise self._build_error(section_key, "must be a list", entries)
        inputs: dict[str, InputVariable] = {}
        for entry in entries:
            if not isinstance(entry, dict):
                reason = 'must contain objects, such as {"name": "input"}'
                raise self._build_error(section_key, reason, entry)
            fields = resolve_fields(list_input_fields(entry))
            name = fields["name"].value if "name" in fields else None
            if not isinstance(name, str) or not name:
                if normalize_key(section_key) == normalize_key("input_variables"):
                    raise self._build_error(section_key, "needs a name in each entry", entry)
                self._report_warning(section_key, "An input with no name has no effect.")
            elif name.lower() in inputs:
                self._report_warning(name, f'The input "{name}" is declared twice.')
            else:
                inputs[name.lower()] = self._parse_input(name, entry, fields)
        return tuple(inputs.values())

    def _parse_input(
        self, name: str, entry: JsonObject, fields: Mapping[str, ConfigField]
    ) -> InputVariable:
        for key in entry:
            if normalize_key(key) not in CANONICAL_INPUT_KEYS:
                self._report_warning(key, f'The key "{key}" has no effect.', entry, INPUT_KEYS)
        default = fields["default"].value if "default" in fields else None
        variable = InputVariable(
            name,
            description=_get_text(fields, "description"),
            default=None if default is None else as_text(default),
            required=self._parse_boolean(fields.get("is_required"), default=True),
            trusted=self._parse_boolean(fields.get(TRUST_KEY), default=False),
            json_schema=_get_text(fields, "json_schema"),
        )
        schema_type = variable.json_schema and variable.schema.get("type")
        if isinstance(default, int | float) or schema_type in SCALAR_TYPES:
            return replace(variable, is_scalar=True)
        return variable

    def _parse_services(self, section: Json) -> dict[str, JsonObject]:
        services: dict[str, JsonObject] = {}
        for service_id, entry in get_service_entries(section):
            if service_id in services:
                message = f'Only the first settings for "{service_id}" have an effect.'
                self._report_warning(service_id, message)
            if not isinstance(entry, dict):
                raise self._build_error("execution_settings", "must be an object", entry)
            # Parse overridden fields too, so that an invalid value is never ignored.
            settings = resolve_fields(
                setting._replace(value=self._parse_setting(setting))
                for setting in list_setting_fields(entry)
                if setting.value is not None
            )
            services.setdefault(service_id, {name: s.value for name, s in settings.items()})
        return services

    def _parse_setting(self, setting: ConfigField) -> Json:
        value = setting.value
        match setting.name:
            case name if name in NUMERIC_SETTINGS:
                return self._parse_number(setting, NUMERIC_SETTINGS[name])
            case "service_id" | "model_id" | "chat_system_prompt":
                return as_text(value)
            case "stop_sequences":
                return [as_text(stop) for stop in (value if isinstance(value, list) else [value])]
            case "response_format":
                return value
            case name if name == FUNCTION_CHOICE_KEY:
                try:
                    FunctionChoice.from_setting(value)
                except ValueError as error:
                    raise self._build_field_error(setting, str(error)) from error
                return value
        message = f'The setting "{setting.name}" is not sent to the model.'
        self._report_warning(setting.name, message, setting.parent, SETTING_KEYS)
        return value

    def _parse_boolean(self, config_field: ConfigField | None, *, default: bool) -> bool:
        if config_field is None:
            return default
        if (text := str(config_field.value).lower()) not in ("true", "false"):
            raise self._build_field_error(config_field, "must be true or false")
        return text == "true"

    def _parse_number(self, setting: ConfigField, number_type: type) -> Json:
        try:
            number = float(str(setting.value))
        except ValueError:
            number = math.nan
        if not math.isfinite(number) or number_type(number) != number:
            expected = "a whole number" if number_type is int else "a number"
            raise self._build_field_error(setting, f"must be {expected}")
        if abs(number) >= 2**53:
            raise self._build_field_error(setting, "is too large to be sent exactly")
        return number_type(number)

    def _report_warning(
        self, key: str, message: str, parent: Json = None, known_keys: Iterable[str] = ()
    ) -> None:
        self.warning_count += 1
        if self.warning_count <= MAX_DIAGNOSTICS:
            message += format_suggestion(key, known_keys)
            self.on_warning(self.source.report_key(key, "ignored-config", message, parent))

    def _build_field_error(self, config_field: ConfigField, reason: str) -> FileError:
        key = config_field.json_path[-1]
        return self._build_error(key, reason, config_field.value, config_field.parent)

    def _build_error(self, key: str, reason: str, value: Json, parent: Json = None) -> FileError:
        excerpt = json.dumps(value, ensure_ascii=False)
        if len(excerpt) > _MAX_EXCERPT_LENGTH:
            excerpt = f"{excerpt[:_MAX_EXCERPT_LENGTH]}…"
        line = self.source.find_key_line(key, parent) or self.source.find_key_line(key)
        return FileError(self.source.path, f"{key} {reason}, got {excerpt}", line)


def _get_text(fields: Mapping[str, ConfigField], name: str) -> str:
    return as_text(fields[name].value or "") if name in fields else ""
