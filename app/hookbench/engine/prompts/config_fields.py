"""Locating the fields of a config in every layout and spelling that Semantic Kernel has had.

The loader and the editor's form both read configs through this module, so they cannot disagree.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from hookbench.engine.prompts.function_choice import FUNCTION_CHOICE_KEY
from hookbench.engine.utils.json_values import Json, JsonObject, as_text

TRUST_KEY = "allow_dangerously_set_content"
NUMERIC_SETTINGS: Mapping[str, type] = frozendict(
    max_tokens=int,
    seed=int,
    top_k=int,
    temperature=float,
    top_p=float,
    presence_penalty=float,
    frequency_penalty=float,
)
SETTING_KEYS = (
    *(*NUMERIC_SETTINGS, "stop_sequences", "response_format", "chat_system_prompt"),
    *("service_id", "model_id", FUNCTION_CHOICE_KEY),
)
TOP_LEVEL_KEYS = (
    *("schema", "$schema", "type", "name", "description", "template", "template_format"),
    *("input_variables", "output_variable", "execution_settings", TRUST_KEY),
)
INPUT_KEYS = ("name", "description", "default", "is_required", "json_schema", "sample", TRUST_KEY)
INPUT_ALIASES = frozendict(default_value="default", required="is_required")

# The keys of the two sections, newest first. The first with a non-empty value applies.
_INPUT_SECTION_KEYS = ("input_variables", "input", "input_parameters", "inputs", "parameters")
_SETTING_SECTION_KEYS = ("execution_settings", "models", "completion")
_MAX_TOKENS_ALIASES = (
    *("max_completion_tokens", "max_output_tokens", "max_new_tokens", "max_tokens_to_sample"),
    "num_predict",
)


@lru_cache(maxsize=1024)
def normalize_key(key: str) -> str:
    """Return `key` in lower case, without underscores and hyphens."""
    return key.lower().replace("_", "").replace("-", "")


def build_canonical_keys(
    keys: Iterable[str], aliases: Mapping[str, str] = frozendict()
) -> dict[str, str]:
    """Map the normalized form of each key and alias to its canonical key."""
    canonical_keys = {normalize_key(key): key for key in keys}
    return canonical_keys | {normalize_key(alias): key for alias, key in aliases.items()}


CANONICAL_TOP_LEVEL_KEYS = build_canonical_keys(TOP_LEVEL_KEYS)
CANONICAL_INPUT_KEYS = build_canonical_keys((*INPUT_KEYS, "type"), INPUT_ALIASES)
CANONICAL_SETTING_KEYS = build_canonical_keys(
    SETTING_KEYS, {"stop": "stop_sequences"} | dict.fromkeys(_MAX_TOKENS_ALIASES, "max_tokens")
)
_NORMALIZED_INPUT_ALIASES = frozenset(map(normalize_key, INPUT_ALIASES))


class ConfigField(NamedTuple):
    """One key of a config object. Several fields may be spellings of the same `name`."""

    name: str
    """The canonical key, or the key itself if it is unknown."""
    json_path: tuple[str, ...]
    """The keys that lead to the value from the object whose fields were listed."""
    value: Json
    """None if the field counts as absent."""
    parent: JsonObject
    """The object that contains the last key of `json_path`."""


def list_fields(raw_object: JsonObject, canonical_keys: Mapping[str, str]) -> list[ConfigField]:
    """Return the fields of `raw_object`, lowest precedence first: a later key wins."""
    return [
        ConfigField(canonical_keys.get(normalize_key(key), key), (key,), value, raw_object)
        for key, value in raw_object.items()
    ]


def list_input_fields(raw_input: JsonObject) -> list[ConfigField]:
    """Like `list_fields`, but a current key wins over its legacy alias."""
    return sorted(
        list_fields(raw_input, CANONICAL_INPUT_KEYS),
        key=lambda field: normalize_key(field.json_path[0]) not in _NORMALIZED_INPUT_ALIASES,
    )


def list_setting_fields(raw_settings: JsonObject) -> list[ConfigField]:
    """Like `list_fields`, but with the settings in `extension_data`, at lower precedence.

    An empty string counts as absent.
    """
    fields: list[ConfigField] = []
    for field in list_fields(raw_settings, CANONICAL_SETTING_KEYS):
        if normalize_key(field.name) == "extensiondata" and isinstance(field.value, dict):
            fields[:0] = [
                inner._replace(json_path=field.json_path + inner.json_path)
                for inner in list_setting_fields(field.value)
            ]
        else:
            fields.append(field._replace(value=None) if field.value == "" else field)
    return fields


def resolve_fields(fields: Iterable[ConfigField]) -> dict[str, ConfigField]:
    """Return the effective field for each name: the last of `fields` that is not absent."""
    return {field.name: field for field in fields if field.value is not None}


def find_nonempty_key(raw_object: JsonObject, candidates: Iterable[str]) -> str | None:
    """Return the actual spelling of the first of `candidates` that has a non-empty value."""
    keys = {normalize_key(key): key for key, value in raw_object.items() if value}
    return next((keys[name] for name in map(normalize_key, candidates) if name in keys), None)


def find_inputs_key(raw_config: JsonObject) -> str | None:
    return _find_section_key(raw_config, _INPUT_SECTION_KEYS, get_input_entries)


def find_settings_key(raw_config: JsonObject) -> str | None:
    def get_entries(section: Json) -> Json:
        return [entry for _, entry in get_service_entries(section)]

    return _find_section_key(raw_config, _SETTING_SECTION_KEYS, get_entries)


def _find_section_key(
    raw_config: JsonObject, candidates: Sequence[str], get_entries: Callable[[Json], Json]
) -> str | None:
    """Return the key of the section that applies.

    A legacy key whose value has another shape is skipped, since Semantic Kernel ignores it.
    """
    for candidate in candidates:
        if not (key := find_nonempty_key(raw_config, [candidate])):
            continue
        if candidate == candidates[0]:
            return key
        entries = get_entries(raw_config[key])
        if isinstance(entries, list) and all(isinstance(entry, dict) for entry in entries):
            return key
    return None


def get_input_entries(section: Json) -> Json:
    """Return the list of inputs, which was nested under `parameters` before Semantic Kernel 1.0."""
    if isinstance(section, dict):
        for key, value in section.items():
            if normalize_key(key) == "parameters":
                return value or []
    return section


def get_service_entries(section: Json) -> list[tuple[str, Json]]:
    """Return (service id, settings) pairs from a mapping, a list or a single settings object."""
    if isinstance(section, list):
        return [(_get_service_id(entry), entry) for entry in section]
    is_keyed_by_service = isinstance(section, dict) and all(
        normalize_key(key) not in CANONICAL_SETTING_KEYS and isinstance(entry, dict | None)
        for key, entry in section.items()
    )
    if is_keyed_by_service:
        return [(service_id, entry or {}) for service_id, entry in section.items()]
    return [("default", section)]


def _get_service_id(entry: Json) -> str:
    key = isinstance(entry, dict) and find_nonempty_key(entry, ("service_id", "model_id"))
    return as_text(entry[key]) if key else "default"
