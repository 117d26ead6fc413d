"""Exporting a conversation or one turn. Exports stream, and can run in any thread."""

from collections.abc import Generator, Iterator
from contextlib import closing
from pathlib import Path
from typing import Literal

from hookbench.engine.errors import UsageError
from hookbench.engine.journal.entries import StepEntry
from hookbench.engine.journal.serialization import encode_json
from hookbench.engine.traces.progress import ProgressCallback, ignore_progress
from hookbench.engine.traces.queries.stored_trace import StoredTrace, open_trace
from hookbench.engine.utils.files import PRIVATE_FILE_MODE, open_atomic
lazy from hookbench.engine.traces.exports.html import iter_html_lines
lazy from hookbench.engine.traces.exports.jsonl import iter_jsonl_lines
lazy from hookbench.engine.traces.exports.markdown import iter_markdown_blocks
lazy from hookbench.engine.traces.exports.masked_trace import MaskedTrace
lazy from hookbench.engine.traces.exports.otlp import iter_otlp_batches

type ExportFormat = Literal["jsonl", "records", "otlp", "html", "markdown"]

FILE_SUFFIXES: frozendict[ExportFormat, str] = frozendict(
    {
        "jsonl": ".jsonl",
        "records": ".records.jsonl",
        "otlp": ".otlp.json",
        "html": ".html",
        "markdown": ".md",
    }
)


def export_trace(
    journal_path: Path,
    conversation_id: str,
    export_format: ExportFormat = "jsonl",
    *,
    turn: int | None = None,
    include_content: bool = False,
    on_progress: ProgressCallback = ignore_progress,
) -> Generator[bytes]:
    """Yield the export as UTF-8 chunks. `include_content` adds the message text to `otlp`."""
    with open_trace(journal_path, conversation_id, turn) as stored_trace:
        # An imported file keeps its author's signature, so it is reproduced as it was received.
        is_verbatim = export_format == "jsonl" and bool(stored_trace.imported_frame)
    trace_type = StoredTrace if is_verbatim else MaskedTrace
    with open_trace(
        journal_path, conversation_id, turn, on_progress, trace_type=trace_type
    ) as trace:
        match export_format:
            case "jsonl":
                lines = iter_jsonl_lines(trace, journal_path)
            case "records":
                lines = _iter_record_lines(trace)
            case "otlp":
                lines = map(encode_json, iter_otlp_batches(trace, include_content))
            case "html":
                lines = iter_html_lines(trace)
            case "markdown":
                lines = iter_markdown_blocks(trace)
            case _:
                formats = ", ".join(FILE_SUFFIXES)
                raise UsageError(f"export_format must be one of {formats}, got {export_format!r}.")
        for line in lines:
            yield f"{line}\n".encode()


def save_trace(
    journal_path: str | Path,
    conversation_id: str,
    output_path: str | Path,
    export_format: ExportFormat = "jsonl",
    *,
    turn: int | None = None,
    include_content: bool = False,
    on_progress: ProgressCallback = ignore_progress,
) -> None:
    """Write an export to `output_path`, atomically. The default format is signed JSONL."""
    journal_path = Path(journal_path)
    output_path = Path(output_path)
    _validate_output_path(output_path, journal_path)
    chunks = export_trace(
        journal_path,
        conversation_id,
        export_format,
        turn=turn,
        include_content=include_content,
        on_progress=on_progress,
    )
    with closing(chunks), open_atomic(output_path, PRIVATE_FILE_MODE) as file:
        file.writelines(chunks)


def _validate_output_path(output_path: Path, journal_path: Path) -> None:
    output = output_path.resolve()
    journal = journal_path.resolve()
    # The write-ahead log, the lock files and the signing key share the journal's stem.
    if output.parent == journal.parent and output.stem.lower() == journal.stem.lower():
        raise UsageError(f"Cannot export to {output_path}: the name is reserved for the journal.")
    if output_path.exists() and not output_path.is_file():
        raise UsageError(f"Cannot export to {output_path}: it is not a regular file.")


def _iter_record_lines(trace: StoredTrace) -> Iterator[str]:
    for entry in trace.iter_entries():
        if isinstance(entry, StepEntry):
            yield encode_json(entry.record.to_json())
