"""Upgrading a legacy or JSON5 `config.json` to the form that Semantic Kernel reads today."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from hookbench.engine.errors import FileError
from hookbench.engine.prompts import config_fields
from hookbench.engine.prompts.config import DEFAULT_FORMAT, parse_config
from hookbench.engine.prompts.config_fields import TRUST_KEY, build_canonical_keys, normalize_key
from hookbench.engine.prompts.diagnostics import SourceFile
from hookbench.engine.utils.files import parse_json
from hookbench.engine.utils.json_values import Json, JsonObject, as_text

_STOP_KEYS = ("stop_sequences", "stop")
_STRING_OR_COMMENT = re.compile(
    r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|//([^\n]*)|/\*(.*?)\*/""", re.DOTALL
)


def upgrade_config(config_text: str) -> str | None:
    """Return `config_text` in the current form, or None if it is current already or invalid.

    Unknown keys are preserved. Comments move to the key `_comments`. Other content that the
    current form cannot express, such as a duplicate input, moves to `_unused`.
    """
    source = SourceFile(Path("config.json"), config_text)
    try:
        raw_config = parse_json(config_text, source.path) if config_text.strip() else {}
        parse_config(raw_config, source, lambda _: None)
    except FileError:
        return None
    upgraded = _upgrade_document(raw_config)
    comments = [line or block for line, block in _STRING_OR_COMMENT.findall(config_text)]
    if comments := [comment.strip() for comment in comments if comment]:
        _extend_list(upgraded, "_comments", comments)
    with suppress(ValueError):
        if json.dumps(json.loads(config_text)) == json.dumps(upgraded):
            return None
    indent = re.search(r"^[ \t]+(?=\S)", config_text, re.MULTILINE)
    text = json.dumps(upgraded, indent=indent[0] if indent else 2, ensure_ascii=False) + "\n"
    text = text.encode(errors="backslashreplace").decode()  # Escapes lone surrogates.
    return text.replace("\n", "\r\n") if "\r\n" in config_text else text


def _upgrade_document(raw_config: JsonObject) -> JsonObject:
    inputs_key = config_fields.find_inputs_key(raw_config)
    settings_key = config_fields.find_settings_key(raw_config)
    upgraded: JsonObject = {}
    unused: list[Json] = []
    for key, value in raw_config.items():
        name = config_fields.CANONICAL_TOP_LEVEL_KEYS.get(normalize_key(key), key)
        if key == inputs_key:
            upgraded["input_variables"] = _upgrade_inputs(value, unused)
        elif key == settings_key:
            upgraded["execution_settings"] = _upgrade_services(value, unused)
        elif name in ("input_variables", "execution_settings"):  # Empty, or a duplicate.
            if value:
                unused.append({key: value})
            upgraded.setdefault(name, [] if name == "input_variables" else {})
        elif value is not None or name not in config_fields.TOP_LEVEL_KEYS:
            if name in upgraded:
                unused.append({name: upgraded[name]})
            upgraded[name] = _upgrade_value(name, value)
    if unused:
        _extend_list(upgraded, "_unused", unused)
    return upgraded


def _upgrade_inputs(section: Json, unused: list[Json]) -> list[JsonObject]:
    if isinstance(section, dict):
        unused += [
            {key: value} for key, value in section.items() if normalize_key(key) != "parameters"
        ]
    canonical_keys = build_canonical_keys(config_fields.INPUT_KEYS, config_fields.INPUT_ALIASES)
    inputs: dict[str, JsonObject] = {}
    for entry in config_fields.get_input_entries(section):
        upgraded = _canonicalize_keys(entry, canonical_keys)
        for key in ("description", "is_required", TRUST_KEY):
            if key in upgraded and upgraded[key] is None:
                del upgraded[key]
        if isinstance(name := upgraded.get("name"), str) and name and name.lower() not in inputs:
            inputs[name.lower()] = upgraded
        else:
            unused.append(entry)
    return list(inputs.values())


def _upgrade_services(section: Json, unused: list[Json]) -> JsonObject:
    canonical_keys = build_canonical_keys(config_fields.SETTING_KEYS)
    services: JsonObject = {}
    for raw_id, entry in config_fields.get_service_entries(section):
        service_id = "default" if raw_id.lower() == "default" else raw_id
        if service_id in services:
            unused.append(entry)
        else:
            services[service_id] = _add_stop_aliases(_canonicalize_keys(entry, canonical_keys))
    return services


def _add_stop_aliases(settings: JsonObject) -> JsonObject:
    """Set both `stop_sequences`, which .NET reads, and `stop`, which Python reads."""
    values = [value for key, value in settings.items() if key in _STOP_KEYS and value is not None]
    missing_keys = [key for key in _STOP_KEYS if key not in settings]
    return settings | dict.fromkeys(missing_keys, values[0]) if values and values[0] else settings


def _canonicalize_keys(entry: JsonObject, canonical_keys: Mapping[str, str]) -> JsonObject:
    """Rename each key to its canonical form, unless `entry` has that key already."""
    result: JsonObject = {}
    for key, value in entry.items():
        name = canonical_keys.get(normalize_key(key), key)
        if name in entry or name in result:
            name = key
        result[name] = _upgrade_value(name, value)
    return result


def _upgrade_value(name: str, value: Json) -> Json:
    match name:
        case _ if value is None:
            return None
        case _ if name in config_fields.NUMERIC_SETTINGS and isinstance(value, str):
            return config_fields.NUMERIC_SETTINGS[name](float(value)) if value else None
        case _ if name in ("is_required", TRUST_KEY):
            return str(value).lower() == "true"
        case "default":
            return as_text(value)
        case "description" | "json_schema":
            return as_text(value or "")
        case "template_format":
            return as_text(value or DEFAULT_FORMAT).lower()
        case "stop_sequences" | "stop" if not isinstance(value, list):
            return [value]
        case "function_choice_behavior" if isinstance(value, str):
            # The string form implies `auto_invoke`.
            return {"type": value.lower() or "none", "auto_invoke": True}
        case "function_choice_behavior" if isinstance(value, dict) and "type" in value:
            return {"type": value["type"]} | value
    return value


def _extend_list(document: JsonObject, key: str, items: list[Json]) -> None:
    existing = document.get(key, [])
    document[key] = [*(existing if isinstance(existing, list) else [existing]), *items]
