"""Reading and editing the fields of a config's text, preserving its layout and spellings."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from hookbench.engine.errors import FileError
from hookbench.engine.prompts.config_fields import (
    CANONICAL_TOP_LEVEL_KEYS,
    ConfigField,
    build_canonical_keys,
    find_inputs_key,
    find_nonempty_key,
    find_settings_key,
    get_service_entries,
    list_fields,
    list_input_fields,
    list_setting_fields,
    resolve_fields,
)
from hookbench.engine.prompts.editing.json_edits import JsonPath, remove_value, set_value
from hookbench.engine.prompts.loader import CONFIG_FILE
from hookbench.engine.utils.files import parse_json
from hookbench.engine.utils.json_values import Json, JsonObject


@dataclass(frozen=True, slots=True)
class ConfigSection:
    """An object in a config. It need not exist in the text yet."""

    json_path: JsonPath
    fields: Sequence[ConfigField]

    def find_paths(self, name: str) -> list[JsonPath]:
        """Return the absolute path of every spelling of the field `name`."""
        return [self.json_path + field.json_path for field in self.fields if field.name == name]

    def get_value(self, name: str) -> Json:
        """Return the value that the loader uses for `name`, or None."""
        field = resolve_fields(self.fields).get(name)
        return field.value if field else None

    def get_subsection(self, name: str, *keys: str) -> ConfigSection:
        """Return the value of `name` as a section whose canonical keys are `keys`."""
        if field := resolve_fields(self.fields).get(name):
            json_path = self.json_path + field.json_path
        else:
            json_path = (self.find_paths(name) or [(*self.json_path, name)])[-1]
        fields = list_fields(_as_object(self.get_value(name)), build_canonical_keys(keys))
        return ConfigSection(json_path, fields)


class ConfigText:
    """The text of a config. Each `with_` method returns an edited copy of that text.

    Any JSON object is accepted, so that an invalid config can be fixed field by field.
    """

    def __init__(self, text: str) -> None:
        self.text = text
        self._json_text = text if text.strip() else "{}\n"
        raw_config = parse_json(self._json_text, Path(CONFIG_FILE))
        if not isinstance(raw_config, dict):
            raise FileError(Path(CONFIG_FILE), "must be an object")
        self.top_level = ConfigSection((), list_fields(raw_config, CANONICAL_TOP_LEVEL_KEYS))
        self._inputs_path, entries = _find_inputs(raw_config)
        self.inputs = [
            ConfigSection((*self._inputs_path, index), list_input_fields(_as_object(entry)))
            for index, entry in enumerate(entries)
        ]
        self.services = _find_services(raw_config)
        """The execution settings by service id. There is always at least one entry."""

    def with_value(self, section: ConfigSection, name: str, value: Json) -> str:
        """Set every spelling of the field `name` to `value`, or remove them if it is None."""
        if value == section.get_value(name):
            return self.text
        # Before Semantic Kernel 1.0, inputs were in `input.parameters` and used `defaultValue`.
        new_key = "defaultValue" if name == "default" and len(self._inputs_path) > 1 else name
        text = self._json_text
        for json_path in section.find_paths(name) or [(*section.json_path, new_key)]:
            if value is None:
                text = remove_value(text, json_path)
            else:
                text = set_value(text, json_path, value)
        return text

    def with_added_inputs(self, names: Iterable[str]) -> str:
        text = self._json_text
        for index, name in enumerate(names, len(self.inputs)):
            text = set_value(text, (*self._inputs_path, index), {"name": name, "description": ""})
        return text

    def with_input_removed(self, index: int) -> str:
        return remove_value(self._json_text, self.inputs[index].json_path)


def _find_section(
    parent: JsonObject, effective_key: str | None, default_key: str
) -> tuple[str, Json]:
    """Return the key and value of `effective_key`, else of `default_key` in any spelling."""
    existing_key = find_nonempty_key(dict.fromkeys(parent, True), [default_key])
    key = effective_key or existing_key or default_key
    return key, parent.get(key)


def _find_inputs(raw_config: JsonObject) -> tuple[JsonPath, list[Json]]:
    key, entries = _find_section(raw_config, find_inputs_key(raw_config), "input_variables")
    json_path: JsonPath = (key,)
    if entries and isinstance(entries, dict):
        inner_key, entries = _find_section(entries, None, "parameters")
        json_path = (key, inner_key)
    return json_path, entries if isinstance(entries, list) else []


def _find_services(raw_config: JsonObject) -> dict[str, ConfigSection]:
    key, section = _find_section(raw_config, find_settings_key(raw_config), "execution_settings")
    services: dict[str, ConfigSection] = {}
    for index, (service_id, entry) in enumerate(get_service_entries(section or {"default": {}})):
        inner_key = index if section and isinstance(section, list) else service_id
        json_path = (key,) if entry is section else (key, inner_key)
        fields = list_setting_fields(_as_object(entry))
        services.setdefault(service_id, ConfigSection(json_path, fields))
    return services


def _as_object(value: Json) -> JsonObject:
    return value if isinstance(value, dict) else {}
