import json
import math
import os
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hookbench.engine.errors import FileError
from hookbench.engine.utils.files import (
    PRIVATE_FILE_MODE,
    TextFile,
    open_atomic,
    parse_json,
    quarantine_file,
    read_text,
    write_bytes,
)


def parse_text(text):
    return parse_json(text, Path("a.json"))


@pytest.mark.parametrize(
    ("bom", "encoding"),
    [("", "utf-8"), ("\ufeff", "utf-8"), ("\ufeff", "utf-16-le"), ("\ufeff", "utf-16-be")],
)
def test_text_file_round_trips_encoding_and_bom(tmp_path, bom, encoding):
    (path := tmp_path / "a").write_bytes(data := f"{bom}é😀\r\n".encode(encoding))
    assert (read_text(path).text, read_text(path).to_bytes()) == ("é😀\r\n", data)


@pytest.mark.parametrize(
    ("before", "after"), [("a\r\n", "x\r\ny\r\n"), ("a\r\nb\n", "x\ny\r\n"), ("", "x\ny\r\n")]
)
def test_with_text_uses_crlf_only_for_crlf_files(before, after):
    assert TextFile(before).with_text("x\ny\r\n").text == after


@pytest.mark.parametrize(
    ("create_file", "expected_error"),
    [
        (lambda path: None, "No such file"),
        (Path.mkdir, "not a regular file"),
        (os.mkfifo, "not a regular file"),
        (lambda path: path.write_bytes(b"a\n\xe9"), "a:2: is not UTF-8"),
        (lambda path: path.write_bytes(b"a" * (5 << 20)), "limit of 4 MiB"),
    ],
)
def test_read_text_reports_unreadable_file(tmp_path, create_file, expected_error):
    create_file(tmp_path / "a")
    with pytest.raises(FileError, match=expected_error):
        read_text(tmp_path / "a")


def test_parse_json_accepts_comments_and_trailing_commas():
    assert parse_text('// c\n{"a": [1, "\\ud83d\\ude00",], /* d */ b: 2,}') == {
        "a": [1, "😀"],
        "b": 2,
    }


def test_parse_json_rejects_duplicate_key_with_different_values():
    assert parse_text('{"a": 1, "a": 1}') == {"a": 1}
    assert math.isnan(parse_text('{"a": NaN}')["a"])
    for text in ('{"a": 1, "a": 2}', '{"a": 1, "a": 2,}', '// c\n{"a": 1, "a": 2}'):
        with pytest.raises(FileError, match='"a" two different values'):
            parse_text(text)


def test_duplicate_key_error_includes_line_number():
    with pytest.raises(FileError) as caught:
        parse_text('[{"a": 1,\n"b": 1,\n"a": 2},\n{"a": 3}]')
    assert caught.value.line == 3


@pytest.mark.parametrize(
    ("text", "line"), [('{\n"a": 1\n"b": 2}', 3), ('// c\n{\n"a": ,\n}', 3), ("", 1)]
)
def test_syntax_error_includes_line_number(text, line):
    with pytest.raises(FileError, match="not valid JSON") as caught:
        parse_text(text)
    assert caught.value.line == line


@pytest.mark.parametrize(
    "text", ["[" * 100_000, "//\n" + "[" * 3000 + "]" * 3000, "9" * 5000], ids="abc"
)
def test_parse_json_rejects_extreme_nesting_and_numbers(text):
    with pytest.raises(FileError):
        parse_text(text)


@given(
    st.lists(st.sampled_from([*"{}[]:,'\"\\\n 0-+.aeux", "//", "/*", "*/", "null"])).map("".join)
)
def test_parse_json_returns_plain_json_or_raises_file_error(text):
    with suppress(FileError):
        assert json.loads(json.dumps(value := parse_text(text))) == value


def test_failed_write_keeps_original_and_removes_temporary_file(tmp_path):
    def write_half():
        with open_atomic(path) as file:
            file.write(b"ne")
            raise OSError(28, "No space left")

    (path := tmp_path / "a").write_text("old")
    with pytest.raises(FileError, match="cannot be written: No space left"):
        write_half()
    assert [(file, file.read_text()) for file in tmp_path.iterdir()] == [(path, "old")]


def test_write_bytes_creates_parents_and_sets_mode(tmp_path):
    write_bytes(path := tmp_path / "a/b", b"x", PRIVATE_FILE_MODE)
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (b"x", PRIVATE_FILE_MODE)


def test_write_bytes_never_replaces_pipe_or_directory(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    (link := tmp_path / "link").symlink_to(pipe)
    (directory := tmp_path / "folder").mkdir()
    for path in (pipe, link, directory):
        with pytest.raises(FileError, match="not a regular file"):
            write_bytes(path, b"x")
    assert (pipe.is_fifo(), link.is_symlink(), len(list(tmp_path.iterdir()))) == (True, True, 3)


def test_quarantine_file_never_overwrites_earlier_copy(tmp_path):
    quarantined_paths = []
    for text in ("first", "second"):
        (path := tmp_path / "a.json").write_text(text)
        quarantined_paths.append(quarantine_file(path))
    assert [copy.read_text() for copy in quarantined_paths] == ["first", "second"]
    assert not path.exists()


@pytest.mark.parametrize("prefix", ["", "// JSON5\n"])
def test_parse_json_limits_nesting_depth(prefix):
    assert parse_text(prefix + "[" * 128 + "]" * 128)
    for depth in (129, 5000):
        with pytest.raises(FileError, match="nested more than 128 levels"):
            parse_text(prefix + "[" * depth + "]" * depth)


@pytest.mark.parametrize("number", ["NaN", "-Infinity", "1e999"])
@pytest.mark.parametrize("prefix", ["", "// JSON5\n"])
def test_non_finite_number_error_includes_json_pointer(prefix, number):
    with pytest.raises(FileError, match=r"a\.json: /a/1/b must be a finite number"):
        parse_json(f'{prefix}{{"a": [0.5, {{"b": {number}}}]}}', Path("a.json"), allow_nan=False)


def test_error_for_long_commented_file_names_limit():
    with pytest.raises(FileError, match=r"Comments .* only up to 200,000 characters"):
        parse_text("// comment\n" + " " * 200_000 + "{}")
