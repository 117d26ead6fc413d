"""Detection of secrets in the columns of CSV and TSV text."""

import re
from collections.abc import Iterator

from hookbench.engine.utils.masking.assignments import Span
from hookbench.engine.utils.masking.names import NameClass, classify_name
from hookbench.engine.utils.masking.values import is_secret_value

_MAX_HEADER_OFFSET = 4096
_HEADER_CELL = r'"?[A-Za-z_](?:[\w .()/-]{0,40}[\w)])?"?'
_DELIMITERS = ",;\t"


def find_column_secrets(text: str, _lowercase_text: str) -> Iterator[Span]:
    """Yield the cells under each secret's name, if a header is among the first five lines."""
    offset = 0
    previous_line = ""
    for line in text[:_MAX_HEADER_OFFSET].split("\n", 5)[:5]:
        offset += len(line) + 1
        for delimiter in _DELIMITERS:
            if delimiter not in line or delimiter in previous_line:
                continue
            names = line.strip("\ufeff\r").split(delimiter)
            name_classes = [classify_name(name) for name in names]
            if any(name_classes) and all(re.fullmatch(_HEADER_CELL, name) for name in names):
                yield from _iter_secret_cells(text, offset, delimiter, name_classes)
                return
        previous_line = line


def _iter_secret_cells(
    text: str, offset: int, delimiter: str, name_classes: list[NameClass | None]
) -> Iterator[Span]:
    cell_pattern = re.compile(
        rf'(?:"(?P<quoted>(?:[^"]|""){{0,4096}}+)"|(?P<bare>[^{delimiter}\r\n]*+))'
        rf"(?P<end>{delimiter}|\r\n?|\n|\Z)"
    )
    column_index = 0
    for cell in cell_pattern.finditer(text, offset):
        group = "bare" if cell["quoted"] is None else "quoted"
        name_class = name_classes[column_index] if column_index < len(name_classes) else None
        is_row_end = cell["end"] != delimiter
        is_in_table = column_index > 0 or not is_row_end
        value = cell[group] if is_in_table else ""
        is_password = name_class is NameClass.PASSWORD
        if value and name_class and (is_password or is_secret_value(name_class, value)):
            yield cell.span(group)
        column_index = 0 if is_row_end else column_index + 1
