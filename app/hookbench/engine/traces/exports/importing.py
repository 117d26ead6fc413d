"""Importing a `jsonl` export as a read-only conversation."""

import json
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from hookbench.engine.errors import FileError
from hookbench.engine.journal.entries import parse_entry
from hookbench.engine.journal.imports import (
    ConversationImport,
    ImportedRow,
    MessageTreeError,
    find_imported_conversation,
)
from hookbench.engine.journal.store import Journal
from hookbench.engine.traces.exports.validation import validate_item
from hookbench.engine.traces.exports.verify import (
    BodyLine,
    TraceFile,
    VerificationResult,
    open_trace_file,
)
from hookbench.engine.traces.progress import ProgressCallback, ignore_progress, scale_progress
from hookbench.engine.utils.json_values import Json

_BATCH_CHARACTERS = 1 << 19
"""Bounds the time for which a batch holds the write lock, and so delays running turns."""
_VERIFY_PROGRESS_SHARE = 0.15
_MAX_TITLE_LENGTH = 200


@dataclass(frozen=True, slots=True)
class ImportResult:
    conversation_id: str
    """The id in this journal. Importing the same file again returns the same id."""
    verification: VerificationResult


def import_trace(
    journal_path: Path, path: Path, on_progress: ProgressCallback = ignore_progress
) -> ImportResult:
    """Verify and import the export at `path`. A failed or cancelled import stores nothing."""
    with open_trace_file(path, scale_progress(on_progress, 0, _VERIFY_PROGRESS_SHARE)) as file:
        verification = file.verify_to_end()
    with closing(Journal(journal_path)) as journal:
        if existing_id := find_imported_conversation(journal, _get_origin(file)):
            return ImportResult(existing_id, verification)
        with open_trace_file(path, scale_progress(on_progress, _VERIFY_PROGRESS_SHARE, 1)) as file:
            destination = ConversationImport(journal, _get_origin(file))
            try:
                _copy_trace(file, journal, destination)
            except BaseException as error:
                destination.abort_import()
                if isinstance(error, MessageTreeError):
                    reason = f"entry {error.entry_seq} is not valid: {error}"
                    raise FileError(path, reason) from error
                raise
    return ImportResult(destination.conversation_id, file.verification)


def _copy_trace(file: TraceFile, journal: Journal, destination: ConversationImport) -> None:
    """Validate each batch before its transaction, since validation takes most of the time."""
    bodies: dict[str, str] = {}
    rows: list[ImportedRow] = []
    batch_size = 0

    def get_body(digest: str) -> Json:
        if digest in bodies:
            return json.loads(bodies[digest])
        return journal.read_bodies(destination.conversation_id, [digest])[digest]

    for item in file:
        validate_item(file.path, item, get_body)
        if isinstance(item, BodyLine):
            bodies[item.hash] = item.text
        else:
            rows.append((parse_entry(item.data), item.text, item.hash))
        batch_size += len(item.text)
        if batch_size > _BATCH_CHARACTERS:
            destination.write_batch(bodies, rows)
            bodies.clear()
            rows.clear()
            batch_size = 0
    destination.write_batch(bodies, rows)
    title = " ".join(file.verification.title[:_MAX_TITLE_LENGTH].split())
    destination.finish_import(title, _get_origin(file))


def _get_origin(file: TraceFile) -> str:
    return "\n".join(file.frame)
