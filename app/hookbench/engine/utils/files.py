"""Reading and atomic writing of files that users also edit."""

import codecs
import json
import math
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import count, zip_longest
from pathlib import Path
from typing import Any, BinaryIO, Self

import webencodings
lazy from json5.loader import DefaultLoader
lazy from json5.model import JSONArray, JSONObject
lazy from json5.parser import parse_source

from hookbench.engine.errors import FileError
from hookbench.engine.utils.json_values import MAX_JSON_DEPTH, Json, JsonObject, is_value_too_deep
from hookbench.engine.utils.replacement import open_replacement, read_metadata

MAX_TEXT_BYTES = 4 << 20
PRIVATE_FILE_MODE = 0o600
_MAX_JSON5_CHARACTERS = 200_000  # The JSON5 parser is 300 times slower than the strict one.


@dataclass(frozen=True, slots=True)
class TextFile:
    """A file's text, with the encoding and byte-order mark that it must be saved with."""

    text: str
    encoding: str = "utf-8"
    bom: bool = False

    def with_text(self, text: str) -> Self:
        """Return a copy with `text`, converted to CRLF if all current line endings are CRLF."""
        if 0 < self.text.count("\r\n") == self.text.count("\n"):
            text = re.sub(r"\r?\n", "\r\n", text)
        return replace(self, text=text)

    def to_bytes(self) -> bytes:
        prefix = "\ufeff" if self.bom else ""
        return (prefix + self.text).encode(self.encoding)


def reject_special_file(path: Path) -> None:
    """Raise `FileError` if `path` is not a regular file. Opening a pipe would block forever."""
    if path.exists() and not path.is_file():
        raise FileError(path, "is not a regular file")


def read_text(path: Path) -> TextFile:
    """Read UTF-8, or UTF-16 with a byte-order mark. Raise `FileError` for anything else."""
    try:
        reject_special_file(path)
        with path.open("rb") as file:
            return decode_text(file.read(MAX_TEXT_BYTES + 1), path)
    except OSError as error:
        raise FileError(path, error.strerror or str(error)) from error


def decode_text(data: bytes, path: Path) -> TextFile:
    """Decode `data` as `read_text` does. Errors refer to `path`."""
    if len(data) > MAX_TEXT_BYTES:
        raise FileError(path, f"is larger than the limit of {MAX_TEXT_BYTES >> 20} MiB")
    try:
        text, encoding = webencodings.decode(data, "utf-8", errors="strict")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise FileError(path, "is not UTF-8 text; save it as UTF-8", line) from error
    boms = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    return TextFile(text, encoding.codec_info.name, data.startswith(boms))


def parse_json(text: str, path: Path, *, allow_nan: bool = True) -> Json:
    """Parse `text` as JSON, allowing comments and trailing commas. Errors refer to `path`.

    Without `allow_nan`, NaN and infinite numbers are errors.
    """
    value = _parse_json_or_json5(text, path)
    if is_value_too_deep(value):
        raise _create_depth_error(path)
    if not allow_nan:
        _reject_non_finite_numbers(value, path)
    return value


def _reject_non_finite_numbers(value: Json, path: Path, pointer: str = "") -> None:
    if isinstance(value, float) and not math.isfinite(value):
        raise FileError(path, f"{pointer or '/'} must be a finite number, got {json.dumps(value)}")
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            _reject_non_finite_numbers(item, path, f"{pointer}/{key}")


def _create_depth_error(path: Path) -> FileError:
    return FileError(path, f"is nested more than {MAX_JSON_DEPTH} levels deep")


def _parse_json_or_json5(text: str, path: Path) -> Json:
    def build_object(pairs: list[tuple[str, Json]], lines: Iterable[int] = ()) -> JsonObject:
        members: JsonObject = {}
        for (key, value), line in zip_longest(pairs, lines):
            if str(key) in members and members[str(key)] != value:
                raise FileError(path, f'gives "{key}" two different values', line)
            members[str(key)] = value
        return members

    try:
        return json.loads(text, object_pairs_hook=build_object)
    except json.JSONDecodeError as error:
        reason = f"is not valid JSON: {error.msg.removesuffix(' at')}"
        strict_error = FileError(path, reason, error.lineno)
    except FileError as error:  # Only the JSON5 parser reports the line of a duplicate key.
        strict_error = error
    except RecursionError as error:
        raise _create_depth_error(path) from error
    except ValueError as error:
        raise FileError(path, f"is not usable JSON: {error}") from error
    if len(text) > _MAX_JSON5_CHARACTERS:
        raise FileError(
            path,
            f"{strict_error.reason}. Comments and trailing commas are allowed only up to "
            f"{_MAX_JSON5_CHARACTERS:,} characters, and this file has {len(text):,}",
            strict_error.line,
        )
    try:
        value = _parse_json5(text, build_object)
    except RecursionError as error:
        raise _create_depth_error(path) from error
    except ValueError as error:
        # The strict parser has better messages, unless it stopped at syntax that JSON5 allows.
        if (line := getattr(error, "lineno", 0)) > (strict_error.line or 0):
            raise FileError(path, "is not valid JSON", line) from error
        raise strict_error from error
    return json.loads(json.dumps(value))  # Joins the surrogate pairs that json-five leaves split.


def _parse_json5(text: str, build_object: Callable[..., JsonObject]) -> Json:
    """Convert json-five's syntax tree, because its object hook cannot see duplicate keys."""
    load = DefaultLoader().load

    def convert_node(node: Any) -> Any:
        if isinstance(node, JSONObject):
            pairs = [(load(p.key), convert_node(p.value)) for p in node.key_value_pairs]
            return build_object(pairs, [p.key.lineno for p in node.key_value_pairs])
        return (
            [convert_node(item) for item in node.values]
            if isinstance(node, JSONArray)
            else load(node)
        )

    return convert_node(parse_source(text).value)


@contextmanager
def open_atomic(path: Path, mode: int = 0o666) -> Iterator[BinaryIO]:
    """Open a temporary file that replaces `path` once it is fully written and synced.

    An existing file keeps its owner, permissions and extended attributes. If that is impossible,
    or it has hard links, `FileError` is raised. Hookbench's own files, those written with
    `PRIVATE_FILE_MODE`, are replaced regardless. A new file gets `mode`, reduced by the umask.
    """
    target = Path(os.path.realpath(path))
    is_private = mode == PRIVATE_FILE_MODE
    try:
        metadata = None
        if path.exists():
            _check_replaceable(path)
            metadata = read_metadata(target)
            if metadata.link_count > 1 and not is_private:
                raise FileError(path, "cannot be written: replacing it would break its hard links")
        target.parent.mkdir(parents=True, exist_ok=True)
        with open_replacement(str(target), metadata, mode, is_strict=not is_private) as replacement:
            yield replacement.file
            replacement.sync()
            replacement.commit()
    except OSError as error:
        raise FileError(path, f"cannot be written: {error.strerror or error}") from error


def _check_replaceable(path: Path) -> None:
    """Check the type and the permissions of `path`, which a rename would ignore."""
    if not path.is_file():
        raise FileError(path, "cannot be written: it is not a regular file")
    if not os.access(path, os.W_OK):
        raise FileError(path, "cannot be written: it is read-only")


def write_bytes(path: Path, data: bytes, mode: int = 0o666) -> None:
    with open_atomic(path, mode) as file:
        file.write(data)


def quarantine_file(path: Path, sidecar_suffixes: Iterable[str] = ()) -> Path:
    """Rename the damaged file `path` to an unused name, and return the new path.

    Files named `path` plus one of `sidecar_suffixes` are renamed with it.
    """
    candidates = (path.with_name(f"{path.name}.{number}.damaged") for number in count(1))
    quarantine_path = next(name for name in candidates if not os.path.lexists(name))
    try:
        for suffix in sidecar_suffixes:
            with suppress(FileNotFoundError):
                Path(f"{path}{suffix}").rename(f"{quarantine_path}{suffix}")
        return path.rename(quarantine_path)
    except OSError as error:
        raise FileError(
            path, f"cannot be renamed to {quarantine_path.name}: {error.strerror}"
        ) from error
