"""Writing a trace as signed JSON Lines. docs/trace-format.md defines the format."""

import hashlib
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from hookbench.engine.errors import UsageError
from hookbench.engine.journal.requests import collect_body_hashes
from hookbench.engine.journal.serialization import encode_json
from hookbench.engine.traces.exports import signing
from hookbench.engine.traces.queries.stored_trace import EntryRow, StoredTrace
from hookbench.engine.utils.json_values import JsonObject
from hookbench.engine.version import __version__

FORMAT_NAME = "hookbench-trace"
FORMAT_VERSION = 1


def iter_jsonl_lines(trace: StoredTrace, journal_path: Path) -> Iterator[str]:
    """Yield the lines of the export, signed with the key that belongs to `journal_path`."""
    if trace.imported_frame:
        yield from _iter_imported_lines(trace)
        return
    key = signing.load_signing_key(journal_path)
    header: JsonObject = {
        "type": "header",
        "format": FORMAT_NAME,
        "version": FORMAT_VERSION,
        "hookbench": __version__,
        "conversation": trace.conversation_id,
        "title": trace.title,
    }
    if trace.turn is not None:
        header["turn"] = trace.turn
    header_line = encode_json(header)
    yield header_line
    digest = hashlib.sha256(f"{header_line}\n".encode())
    entry_count = 0
    head_hash = trace.conversation_id
    for row in trace.iter_rows() if trace.turn is None else _iter_turn_rows(trace):
        for line in _iter_row_lines(trace, row):
            digest.update(f"{line}\n".encode())
            yield line
        entry_count += 1
        head_hash = row.hash
    yield format_head_line(
        entry_count,
        head_hash,
        signing.get_public_key(key),
        signing.sign_digest(key, digest.digest()),
    )


def format_head_line(entry_count: int, head_hash: str, public_key: bytes, signature: bytes) -> str:
    signed = {"key": public_key.hex(), "signature": signature.hex()}
    return encode_json({"type": "head", "entries": entry_count, "hash": head_hash, **signed})


def _iter_imported_lines(trace: StoredTrace) -> Iterator[str]:
    """Reproduce the imported file. The local key never signs another installation's entries."""
    if trace.turn is not None:
        raise UsageError(
            f"Cannot export only turn {trace.turn} of an imported trace as jsonl: "
            "its signature covers the whole trace."
        )
    if len(trace.imported_frame) == 1:
        raise UsageError(f"The import of conversation {trace.conversation_id} did not finish.")
    yield trace.imported_frame[0]
    for row in trace.iter_rows():
        yield from _iter_row_lines(trace, row)
    yield trace.imported_frame[1]


def _iter_row_lines(trace: StoredTrace, row: EntryRow) -> Iterator[str]:
    """Yield an entry and its new bodies, each as the exact text that was hashed."""
    for digest in row.new_body_hashes:
        yield f'{{"type":"body","hash":"{digest}","value":{trace.get_body_text(digest)}}}'
    yield f'{{"type":"entry","hash":"{row.hash}","entry":{row.text}}}'


def _iter_turn_rows(trace: StoredTrace) -> Iterator[EntryRow]:
    """Yield one turn and its prerequisites, with a gap entry for each omitted range."""
    prerequisite_seqs = trace.find_prerequisite_seqs()
    exported_hashes: set[str] = set()
    missing_hashes: dict[str, None] = {}  # Bodies first referenced by an omitted entry.
    for row in chain(map(trace.get_row, prerequisite_seqs), trace.iter_rows(report_progress=False)):
        exported_hashes.update(row.new_body_hashes)
        missing_hashes |= {
            digest: None
            for digest in collect_body_hashes(row.parse_entry(), trace.get_body)
            if digest not in exported_hashes
        }
    expected_seq = 0
    for row in chain(map(trace.get_row, prerequisite_seqs), trace.iter_rows()):
        if row.seq > expected_seq:
            yield _build_gap_row(expected_seq, trace.get_row(row.seq - 1), list(missing_hashes))
            missing_hashes.clear()
        yield row
        expected_seq = row.seq + 1


def _build_gap_row(first_seq: int, last_row: EntryRow, hashes: list[str]) -> EntryRow:
    """Return a gap entry. It has the hash of `last_row`, from which the chain continues."""
    gap = {
        "seq": first_seq,
        "kind": "gap",
        "turn": 0,
        "time": last_row.parse_entry().timestamp,
        "last": last_row.seq,
        "bodies": hashes,
    }
    return EntryRow(first_seq, last_row.hash, encode_json(gap), hashes)
