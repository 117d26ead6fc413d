"""Creating, copying and renaming functions, together with their tests."""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from hookbench.engine.errors import FileError, UsageError
from hookbench.engine.home import PROMPT_LIBRARY
from hookbench.engine.prompts.case_paths import find_tests_file
from hookbench.engine.prompts.config_fields import normalize_key
from hookbench.engine.prompts.editing.buffers import FunctionBuffer
from hookbench.engine.prompts.editing.scaffolds import Scaffold
from hookbench.engine.prompts.loader import (
    CONFIG_FILE,
    PLUGIN_NAME_PATTERN,
    PROMPT_FILE,
    FunctionFiles,
)
from hookbench.engine.prompts.single_file import FRONT_MATTER, PROMPTY_SUFFIX, SINGLE_FILE_SUFFIXES
from hookbench.engine.prompts.yaml_values import locate_top_level_scalars
from hookbench.engine.utils.files import read_text, write_bytes

_PLAIN_YAML_STRING = re.compile(r"(?i)(?!(?:true|false|null)$)[a-z_]")
"""Matches a valid function name that YAML parses as a string without quotes."""


def is_bundled(files: FunctionFiles) -> bool:
    return files.directory.is_relative_to(PROMPT_LIBRARY)


def get_function_paths(files: FunctionFiles) -> list[Path]:
    """Return the function's directory, or its file followed by its tests file if that exists."""
    tests_path = find_tests_file(files.prompt)
    if files.config or not tests_path.exists():
        return [files.function_path]
    return [files.function_path, tests_path]


def get_plugin_path(library: Path, name: str) -> Path:
    _validate_name(name)
    return library / name


def create_function(plugin: Path, name: str, scaffold: Scaffold) -> FunctionFiles:
    _check_name_available(plugin, name)
    if scaffold.suffix:
        files = FunctionFiles(plugin.name, plugin / f"{name}{scaffold.suffix}", None)
    else:
        files = FunctionFiles(plugin.name, plugin / name / PROMPT_FILE, plugin / name / CONFIG_FILE)
        write_bytes(files.directory / CONFIG_FILE, scaffold.config.encode())
    write_bytes(files.prompt, _replace_name(scaffold.prompt, files, name).encode())
    return files


def copy_function(files: FunctionFiles, plugin: Path, name: str) -> FunctionFiles:
    """Copy a function to `plugin` atomically. The copy is writable even if the original is not."""
    _check_name_available(plugin, name)
    copy = _relocate_files(files, plugin, name)
    with _translate_os_errors(copy.function_path, "cannot be created"):
        if files.config:
            plugin.mkdir(parents=True, exist_ok=True)
            with TemporaryDirectory(prefix=".hookbench-", dir=plugin) as staging_directory:
                staged_path = _copy_directory(files.directory, Path(staging_directory, name))
                staged_path.rename(copy.function_path)
        else:
            for tests_path in get_function_paths(files)[1:]:
                write_bytes(find_tests_file(copy.prompt), tests_path.read_bytes())
            write_bytes(copy.prompt, files.prompt.read_bytes())
    if name != files.name:
        _write_name(copy)
    return copy


def ensure_user_copy(files: FunctionFiles, library: Path) -> FunctionFiles:
    """Return the copy of a bundled function in `library`, creating it if necessary."""
    copy = _relocate_files(files, library / files.plugin, files.name)
    if copy.function_path.exists():
        return copy
    return copy_function(files, copy.function_path.parent, files.name)


def rename_function(files: FunctionFiles, name: str) -> FunctionFiles:
    _check_name_available(files.function_path.parent, name, ignored_path=files.function_path)
    renamed = replace(_relocate_files(files, files.function_path.parent, name), plugin=files.plugin)
    with _translate_os_errors(files.function_path, "cannot be renamed"):
        function_path, *tests_paths = get_function_paths(files)
        function_path.rename(renamed.function_path)
        for path in tests_paths:
            path.rename(path.with_stem(name))
    _write_name(renamed)
    return renamed


def rename_draft(draft: FunctionBuffer, files: FunctionFiles) -> FunctionBuffer:
    """Return `draft` with the paths and the name of `files`, the renamed function."""
    prompt, *config = draft.with_files(files).buffers
    saved = prompt.saved and replace(
        prompt.saved, text=_replace_name(prompt.saved.text, files, files.name)
    )
    prompt = replace(prompt, saved=saved, text=_replace_name(prompt.text, files, files.name))
    return FunctionBuffer(files, (prompt, *config))


def _relocate_files(files: FunctionFiles, plugin: Path, name: str) -> FunctionFiles:
    if not files.config:
        return FunctionFiles(plugin.name, plugin / f"{name}{files.prompt.suffix}", None)
    directory = plugin / name
    return FunctionFiles(plugin.name, directory / files.prompt.name, directory / files.config.name)


def _copy_directory(source: Path, target: Path) -> Path:
    target.mkdir()
    for path in source.iterdir():
        if path.is_file():
            shutil.copyfile(path, target / path.name)
        elif path.is_symlink():
            (target / path.name).symlink_to(path.readlink())
        elif path.is_dir():
            _copy_directory(path, target / path.name)
    return target


def _replace_name(text: str, files: FunctionFiles, name: str) -> str:
    """Set the top-level `name` key of a single-file function's `text`, if it has that key."""
    if files.config:
        return text
    yaml_start, yaml_end = 0, len(text)
    if files.prompt.suffix.lower() == PROMPTY_SUFFIX:
        if not (front_matter := FRONT_MATTER.match(text)):
            return text
        yaml_start, yaml_end = front_matter.span(1)
    yaml_text = text[yaml_start:yaml_end]
    try:
        yaml_text = _replace_yaml_name(yaml_text, name)
    except ValueError:
        # A draft may be malformed. Its name must still change, so parse each line separately.
        lines = yaml_text.splitlines(keepends=True)
        for index, line in enumerate(lines):
            if "name" in line.lower() and not line[0].isspace():
                with suppress(ValueError):
                    lines[index] = _replace_yaml_name(line, name)
        yaml_text = "".join(lines)
    return text[:yaml_start] + yaml_text + text[yaml_end:]


def _replace_yaml_name(text: str, name: str) -> str:
    """Replace the value of `name`, keeping its quotes. Raise `ValueError` for malformed YAML."""
    for key, location in reversed(locate_top_level_scalars(text).items()):
        if normalize_key(key) != "name":
            continue
        if location.style in ("'", '"'):
            scalar = f"{location.style}{name}{location.style}"
        else:
            scalar = name if _PLAIN_YAML_STRING.match(name) else f'"{name}"'
        anchor = f"&{location.anchor} " if location.anchor else ""
        text = text[: location.start] + anchor + scalar + text[location.end :]
    return text


def _write_name(files: FunctionFiles) -> None:
    if not files.config:
        file = read_text(files.prompt)
        if (text := _replace_name(file.text, files, files.name)) != file.text:
            write_bytes(files.prompt, replace(file, text=text).to_bytes())


def _validate_name(name: str) -> None:
    if not PLUGIN_NAME_PATTERN.fullmatch(name):
        raise UsageError(f'The name "{name}" must consist of A-Z, a-z, 0-9 and _.')
    if name.startswith("__"):
        raise UsageError(f'The name "{name}" starts with __, so it would not be listed.')


def _check_name_available(plugin: Path, name: str, ignored_path: Path | None = None) -> None:
    """Raise `UsageError` if `name` is invalid or in use, ignoring case and file suffix."""
    _validate_name(name)
    conflicting_names = {f"{name}{suffix}".lower() for suffix in ("", *SINGLE_FILE_SUFFIXES)}
    with suppress(OSError):
        for path in plugin.iterdir():
            if path.name.lower() in conflicting_names and path != ignored_path:
                raise UsageError(f"{plugin.name} has {path.name} already.")


@contextmanager
def _translate_os_errors(path: Path, reason: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FileError(path, f"{reason}: {error.strerror or error}") from error
