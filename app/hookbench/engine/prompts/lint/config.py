"""Portability checks: files and configs that a Semantic Kernel runtime rejects or misreads."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from hookbench.engine.errors import FileError
from hookbench.engine.prompts import config_fields
from hookbench.engine.prompts.config_fields import TRUST_KEY, build_canonical_keys, normalize_key
from hookbench.engine.prompts.diagnostics import Diagnostic, SourceFile
from hookbench.engine.prompts.function_choice import FUNCTION_CHOICE_KEY, FunctionChoice
from hookbench.engine.prompts.lint.context import (
    BOTH_RUNTIMES,
    DOTNET_RUNTIME,
    PYTHON_RUNTIME,
    LintContext,
)
from hookbench.engine.prompts.loader import CONFIG_FILE, FUNCTION_NAME_PATTERN, PROMPT_FILE
from hookbench.engine.prompts.single_file import PROMPTY_SUFFIX
from hookbench.engine.utils.files import read_text
from hookbench.engine.utils.json_values import Json, JsonObject, load_json

_UNSUPPORTED_FORMATS = {"liquid": PYTHON_RUNTIME, "jinja2": DOTNET_RUNTIME}
_SETTING_RANGES = {
    "temperature": (0, 2),
    "top_p": (0, 1),
    "presence_penalty": (-2, 2),
    "frequency_penalty": (-2, 2),
    "max_tokens": (1, 2**31 - 1),
}
_JSON_ONLY_KEYS = ("schema", "$schema", "type")


def check_config(context: LintContext) -> Iterator[Diagnostic]:
    files = context.files
    source = context.definition.source
    if not files.config and files.prompt.suffix.lower() == PROMPTY_SUFFIX:
        yield _report_file(files.prompt, f"{PYTHON_RUNTIME} does not load Prompty files.")
        return
    if files.config:
        yield from _check_files(files.prompt, source)
    else:
        yield from _check_yaml_keys(source, context.definition.config)
    if runtime := _UNSUPPORTED_FORMATS.get(context.template_format):
        message = f"{runtime} has no {context.template_format} templates."
        yield source.report_key("template_format", "portability", message)
    yield from _KeyChecker(source).check_document(context.definition.config)


def _report_file(path: Path, message: str, line: int | None = None) -> Diagnostic:
    return Diagnostic(path, line, "warning", message, rule="portability")


def _check_files(prompt_path: Path, config_source: SourceFile) -> Iterator[Diagnostic]:
    for path, name in ((prompt_path, PROMPT_FILE), (config_source.path, CONFIG_FILE)):
        if path.name != name:
            yield _report_file(path, f"On Linux, {BOTH_RUNTIMES} finds only the name {name}.")
        with suppress(FileError):
            if read_text(path).bom:
                behavior = "rejects" if name == CONFIG_FILE else "misreads"
                message = f"{PYTHON_RUNTIME} {behavior} a byte order mark. Save it as plain UTF-8."
                yield _report_file(path, message, line=1)
    if not (config_source.text or os.path.lexists(config_source.path)):
        message = f"{PYTHON_RUNTIME} skips a function that has no {CONFIG_FILE}."
        yield _report_file(prompt_path, message)
        return
    try:
        json.loads(config_source.text)
    except json.JSONDecodeError as error:
        if config_source.text:
            message = f"{BOTH_RUNTIMES} rejects comments, trailing commas and other JSON5 syntax."
        else:
            message = f"{BOTH_RUNTIMES} rejects an empty file."
        yield config_source.report_span(error.pos, error.pos + 1, "portability", message)


def _check_yaml_keys(source: SourceFile, raw_config: JsonObject) -> Iterator[Diagnostic]:
    if not raw_config.get("name"):
        message = f"{PYTHON_RUNTIME} skips a YAML function with no name."
        yield _report_file(source.path, message, line=1)
    for key in raw_config:
        if key not in config_fields.TOP_LEVEL_KEYS or key in _JSON_ONLY_KEYS:
            message = f'{DOTNET_RUNTIME} rejects the key "{key}" in YAML.'
            yield source.report_key(key, "portability", message, parent=raw_config)


@dataclass(frozen=True, slots=True)
class _KeyChecker:
    source: SourceFile

    def check_document(self, document: JsonObject) -> Iterator[Diagnostic]:
        yield from self._check_spelling(document, config_fields.CANONICAL_TOP_LEVEL_KEYS)
        if document.get(TRUST_KEY) is True:
            message = f"With this, {PYTHON_RUNTIME} trusts every input too."
            yield self._report_key(document, TRUST_KEY, message)
        if key := config_fields.find_inputs_key(document):
            is_current_key = normalize_key(key) == normalize_key("input_variables")
            if not is_current_key or isinstance(document[key], dict):
                yield self._report_obsolete_key(document, key, "input_variables")
            else:
                for entry in document[key]:
                    yield from self._check_input(entry)
        if key := config_fields.find_settings_key(document):
            if normalize_key(key) != normalize_key("execution_settings"):
                yield self._report_obsolete_key(document, key, "execution_settings")
            else:
                yield from self._check_services(document, key)

    def _report_obsolete_key(self, document: JsonObject, key: str, new_key: str) -> Diagnostic:
        message = f'{BOTH_RUNTIMES} no longer reads "{key}" in this form. Use "{new_key}".'
        return self._report_key(document, key, message)

    def _check_spelling(
        self, parent: JsonObject, canonical_keys: Mapping[str, str]
    ) -> Iterator[Diagnostic]:
        for key, value in parent.items():
            name = canonical_keys.get(normalize_key(key), key)
            if name != key and name not in parent:
                message = f'{BOTH_RUNTIMES} ignores "{key}". Write "{name}".'
                yield self._report_key(parent, key, message)
            elif key in ("is_required", TRUST_KEY) and not isinstance(value, bool):
                message = f"{DOTNET_RUNTIME} accepts only true or false, with no quotes."
                yield self._report_key(parent, key, message)

    def _check_input(self, entry: JsonObject) -> Iterator[Diagnostic]:
        canonical_keys = build_canonical_keys(config_fields.INPUT_KEYS, config_fields.INPUT_ALIASES)
        yield from self._check_spelling(entry, canonical_keys)
        for key in ("default", "json_schema"):
            if not isinstance(entry.get(key), str | None):
                message = f'{BOTH_RUNTIMES} rejects a "{key}" that is not in quotes.'
                yield self._report_key(entry, key, message)
        if isinstance(schema := entry.get("json_schema"), str) and schema:
            try:
                load_json(schema)
            except ValueError:
                message = f"{DOTNET_RUNTIME} rejects a schema that is not valid JSON."
                yield self._report_key(entry, "json_schema", message)
        if "name" in entry and not FUNCTION_NAME_PATTERN.fullmatch(str(entry["name"])):
            message = f"{PYTHON_RUNTIME} rejects this name: use A-Z, 0-9 and _."
            yield self._report_key(entry, "name", message)

    def _check_services(self, document: JsonObject, key: str) -> Iterator[Diagnostic]:
        section = document[key]
        entries = config_fields.get_service_entries(section)
        if isinstance(section, list) or entries[0][1] is section:
            message = f'{BOTH_RUNTIMES} needs the settings by service, as in "default".'
            yield self._report_key(document, key, message)
            return
        if "default" not in section:
            message = (
                f'With no "default", {BOTH_RUNTIMES} fails unless it has one of these services.'
            )
            yield self._report_key(document, key, message)
        for service_id, settings in entries:
            if settings.get("service_id") not in (None, service_id):
                message = f'{DOTNET_RUNTIME} needs this to be "{service_id}".'
                yield self._report_key(settings, "service_id", message)
            yield from self._check_spelling(
                settings, build_canonical_keys(config_fields.SETTING_KEYS)
            )
            for setting_key, message in _iter_setting_warnings(settings):
                yield self._report_key(settings, setting_key, message)

    def _report_key(self, parent: JsonObject, key: str, message: str) -> Diagnostic:
        return self.source.report_key(key, "portability", message, parent)


def _iter_setting_warnings(settings: JsonObject) -> Iterator[tuple[str, str]]:
    """Yield (key, message) for each non-portable value in one service's `settings`."""
    for key, (minimum, maximum) in _SETTING_RANGES.items():
        if isinstance(value := settings.get(key), int | float) and not minimum <= value <= maximum:
            yield key, f"{PYTHON_RUNTIME} accepts only {minimum} to {maximum:,} for OpenAI."
    if settings.get("stop_sequences") and "stop" not in settings:
        yield "stop_sequences", f'For OpenAI, {PYTHON_RUNTIME} reads only "stop". Set both.'
    if settings.get("stop") and "stop_sequences" not in settings:
        yield "stop", f'{DOTNET_RUNTIME} reads only "stop_sequences". Set both.'
    if settings.get("chat_system_prompt"):
        yield "chat_system_prompt", f"{PYTHON_RUNTIME} ignores this. Write a system <message>."
    if isinstance(settings.get("response_format"), str):
        example = '{"type": "json_object"}'
        yield "response_format", f"{PYTHON_RUNTIME} needs an object here, such as {example}."
    if raw_choice := settings.get(FUNCTION_CHOICE_KEY):
        for message in _iter_function_choice_warnings(raw_choice):
            yield FUNCTION_CHOICE_KEY, message


def _iter_function_choice_warnings(raw_value: Json) -> Iterator[str]:
    choice = FunctionChoice.from_setting(raw_value)
    if not (isinstance(raw_value, dict) and next(iter(raw_value)) == "type"):
        yield f'{DOTNET_RUNTIME} needs an object here, whose first key is "type".'
    if isinstance(raw_value, dict) and choice.kind != "none" and not raw_value.get("auto_invoke"):
        yield f'{PYTHON_RUNTIME} runs the calls only with "auto_invoke": true.'
    if choice.functions == []:
        yield f"{PYTHON_RUNTIME} treats an empty list of functions as all functions."
    if choice.filters:
        yield f'{DOTNET_RUNTIME} ignores "filters", and offers more functions.'
