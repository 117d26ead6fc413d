"""Editing of tests files. Text outside the edit is preserved byte for byte."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from hookbench.engine.errors import FileError
from hookbench.engine.evals.prompt_tests.assertions import AssertionTarget
from hookbench.engine.evals.prompt_tests.cases import compose_yaml, parse_cases
from hookbench.engine.prompts.editing.buffers import ConflictError
from hookbench.engine.utils.files import TextFile, read_text, write_bytes
from hookbench.engine.utils.json_values import replace_surrogates

_PLAIN_SCALAR = re.compile(r"(?!(true|false|null)$)[^\W\d][\w .,'()/?!-]*(?<! )")
_UNPRINTABLE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")


@dataclass(frozen=True, slots=True)
class Expectation:
    """An assertion to write, of a kind whose expected value is a string."""

    target: AssertionTarget
    kind: str
    value: str


def read_tests_file(path: Path) -> TextFile:
    return read_text(path) if os.path.lexists(path) else TextFile("")


def save_tests_file(path: Path, original: TextFile, text: str, *, overwrite: bool = False) -> None:
    """Write `text`. Raise `ConflictError` if the file changed since `original` was read."""
    saved = original.with_text(text)
    if not (overwrite or read_tests_file(path) in (original, saved)):
        raise ConflictError(path, "was changed by another program")
    write_bytes(path, saved.to_bytes())


def build_example_file(inputs: Iterable[str]) -> str:
    """Return the text of a tests file with one placeholder case for `inputs`."""
    expected = [Expectation("reply", "contains", "expected text")]
    lines = _format_case_lines("A first case", dict.fromkeys(inputs, "an example"), expected)
    return "cases:\n" + "".join(f"  {line}\n" for line in lines)


def add_case(
    path: Path, name: str, inputs: Mapping[str, str], expectations: Sequence[Expectation]
) -> None:
    file = read_tests_file(path)
    existing_cases = parse_cases(file.text, path)
    if any(case.name == name.strip() for case in existing_cases):
        raise FileError(path, f'already has a case named "{name.strip()}"')
    head, indent, tail = _find_insertion_point(file.text, path)
    lines = "\n".join(_format_case_lines(name, inputs, expectations)).split("\n")
    added = "".join(f"{indent}{line}\n" if line else "\n" for line in lines)
    edited = file.with_text(head + added + tail)
    if parse_cases(edited.text, path)[:-1] != existing_cases:
        raise FileError(path, "must end with a newline before a case can be added")
    write_bytes(path, edited.to_bytes())


def _find_insertion_point(text: str, path: Path) -> tuple[str, str, str]:
    """Return the text before a new case, its indentation, and the text after it."""
    root = compose_yaml(text, path)
    end = re.search(r"^\.\.\.(?=\s|$)", text, re.MULTILINE)
    head, tail = (text[: end.start()], text[end.start() :]) if end else (text, "")
    if head and not head.endswith("\n"):
        head += "\n"
    if not (root and root.value) and not getattr(root, "flow_style", False):
        return f"{head}cases:\n", "  ", tail
    cases = None if root.flow_style else root.value[0][1]
    if cases and not cases.value:  # Blank, or [].
        head = head[: cases.start_mark.index] + head[cases.end_mark.index :]
        return head, " " * (root.start_mark.column + 2), tail
    if not cases or cases.flow_style:
        raise FileError(path, "uses flow style for cases; convert it to a block list to add a case")
    return head, " " * cases.start_mark.column, tail


def _format_case_lines(
    name: str, inputs: Mapping[str, str], expectations: Sequence[Expectation]
) -> Iterator[str]:
    yield f"- name: {_format_inline_scalar(name.strip())}"
    if inputs:
        yield "  inputs:"
        yield from (
            f"    {_format_inline_scalar(key)}: {_format_scalar(value, 6)}"
            for key, value in inputs.items()
        )
    for target in dict.fromkeys(expectation.target for expectation in expectations):
        yield f"  {target}:"
        yield from (
            f"    - {expectation.kind}: {_format_scalar(expectation.value, 8)}"
            for expectation in expectations
            if expectation.target == target
        )


def _format_scalar(text: str, indent: int) -> str:
    """Format multiline `text` as a block scalar if that round-trips, and otherwise inline."""
    body = text.removesuffix("\n")
    if "\n" not in body or body != body.strip() or _UNPRINTABLE.search(text):
        return _format_inline_scalar(text)
    lines = (" " * indent + line if line else "" for line in body.split("\n"))
    return "\n".join(["|-" if body == text else "|", *lines])


def _format_inline_scalar(text: str) -> str:
    if _PLAIN_SCALAR.fullmatch(text):
        return text
    quoted = json.dumps(replace_surrogates(text), ensure_ascii=False)
    return _UNPRINTABLE.sub(lambda match: f"\\u{ord(match[0]):04x}", quoted)
