"""Reading a `jsonl` export, and verifying its hash chain and signature."""

import codecs
import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Literal, NamedTuple, NoReturn

from hookbench.engine.errors import FileError
from hookbench.engine.journal.serialization import compute_chain_hash
from hookbench.engine.traces.exports import signing
from hookbench.engine.traces.exports.jsonl import FORMAT_NAME, FORMAT_VERSION, format_head_line
from hookbench.engine.traces.progress import ProgressCallback, ignore_progress
from hookbench.engine.traces.queries.stored_trace import MAX_TRACE_DEPTH
from hookbench.engine.utils.files import reject_special_file
from hookbench.engine.utils.json_values import (
    Json,
    JsonObject,
    is_text_too_deep,
    load_json,
    replace_surrogates,
)

MAX_LINE_BYTES = 256 << 20
_MAX_HEADER_BYTES = 1 << 20
_HASHED_LINE_PREFIX = re.compile(
    rb'\{"type":"(?:(body)|entry)","hash":"([0-9a-f]{64})","(?(1)value|entry)":'
)

type TamperingKind = Literal["changed", "removed", "reordered", "added", "cut_off", "signature"]


class VerificationError(FileError):
    """An export was modified after it was signed."""

    def __init__(
        self, path: Path, reason: str, line: int, kind: TamperingKind, entry_seq: int | None
    ) -> None:
        """`entry_seq` is the first untrusted entry, or `None` if it cannot be identified."""
        super().__init__(path, reason, line)
        self.kind = kind
        self.entry_seq = entry_seq


@dataclass(frozen=True, slots=True)
class VerificationResult:
    conversation: str
    title: str
    turn: int | None
    """The exported turn, or `None` for a whole conversation."""
    entries: int
    head: str
    signer: str
    """The fingerprint of the signing key."""


class BodyLine(NamedTuple):
    hash: str
    text: str


class ChainEntry(NamedTuple):
    """An entry whose position in the hash chain is verified. Its fields are not validated."""

    hash: str
    text: str
    data: JsonObject


def verify_trace(
    path: str | Path, on_progress: ProgressCallback = ignore_progress
) -> VerificationResult:
    """Verify the signed `jsonl` export at `path`.

    Raises `VerificationError` for the first modification, and `FileError` if `path` is not a
    readable export.
    """
    with open_trace_file(Path(path), on_progress) as file:
        return file.verify_to_end()


@contextmanager
def open_trace_file(
    path: Path, on_progress: ProgressCallback = ignore_progress
) -> Iterator[TraceFile]:
    reject_special_file(path)
    try:
        with path.open("rb") as file:
            yield TraceFile(path, file, on_progress)
    except OSError as error:
        raise FileError(path, error.strerror or str(error)) from error


class TraceFile:
    """Yields the bodies and entries in order. The signature is verified after the last one."""

    def __init__(self, path: Path, file: BinaryIO, on_progress: ProgressCallback) -> None:
        self.path = path
        self.line_number = 0
        self.frame: list[str] = []
        """The header line, and once it is verified, the head line."""
        self._lines = self._iter_lines(file, on_progress)
        self._header = self._read_header(next(self._lines, b""))
        self._digest = hashlib.sha256(f"{self.frame[0]}\n".encode())
        self._next_seq = self._entry_count = 0
        self._head_hash: str = self._header["conversation"]
        self._pending_body_hashes: list[str] = []
        self._signer = ""

    @property
    def verification(self) -> VerificationResult:
        assert self._signer, "The file has not been read to its end."
        return VerificationResult(
            conversation=self._header["conversation"],
            title=self._header["title"],
            turn=self._header.get("turn"),
            entries=self._entry_count,
            head=self._head_hash,
            signer=self._signer,
        )

    def verify_to_end(self) -> VerificationResult:
        for _ in self:
            pass
        return self.verification

    def __iter__(self) -> Iterator[BodyLine | ChainEntry]:
        for line in self._lines:
            if not (match := _HASHED_LINE_PREFIX.match(line)):
                self._verify_head(line)
                return
            self._digest.update(line + b"\n")
            digest = match[2].decode()
            text = self._extract_payload(match, line)
            yield self._verify_body(digest, text) if match[1] else self._verify_entry(digest, text)
        self._raise_truncated()

    def _iter_lines(self, file: BinaryIO, on_progress: ProgressCallback) -> Iterator[bytes]:
        """Yield the non-empty lines, without a BOM or surrounding whitespace."""
        file_size = self.path.stat().st_size
        bytes_read = 0
        limit = _MAX_HEADER_BYTES
        while raw := file.readline(limit):
            self.line_number += 1
            bytes_read += len(raw)
            if len(raw) == limit:
                raise FileError(
                    self.path, f"has a line over {limit >> 20} MiB long", self.line_number
                )
            on_progress(bytes_read / max(file_size, bytes_read))
            if line := raw.removeprefix(codecs.BOM_UTF8).strip():
                limit = MAX_LINE_BYTES
                yield line

    def _read_header(self, line: bytes) -> JsonObject:
        match header := _try_parse_json(line):
            case {"type": "header", "format": name, "version": int(version)} if name == FORMAT_NAME:
                if version > FORMAT_VERSION:
                    reason = f"is a trace of version {version}. Upgrade Hookbench to read it"
                    raise FileError(self.path, reason)
                texts = header.get("conversation"), header.get("title")
                if version == FORMAT_VERSION and all(
                    type(t) is str and t == replace_surrogates(t) for t in texts
                ):
                    self.frame.append(line.decode())
                    return dict(header)
        if line.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise FileError(self.path, "is not UTF-8 text; save it as UTF-8")
        raise FileError(self.path, "is not a Hookbench jsonl export: it has no valid header")

    def _extract_payload(self, start: re.Match[bytes], line: bytes) -> str:
        if not line.endswith(b"}"):
            self._raise_unparsable()
        try:
            return line[start.end() : -1].decode()
        except UnicodeDecodeError:
            self._raise_unparsable()

    def _verify_body(self, digest: str, text: str) -> BodyLine:
        if compute_chain_hash("", text) != digest:
            if _try_parse_json(text) is None:
                self._raise_unparsable()
            self._raise_error("changed", f"the content of entry {self._next_seq} was changed")
        self._pending_body_hashes.append(digest)
        return BodyLine(digest, text)

    def _verify_entry(self, digest: str, text: str) -> ChainEntry:
        data = _try_parse_json(text)
        if not (isinstance(data, dict) and type(seq := data.get("seq")) is int):
            if is_text_too_deep(text, MAX_TRACE_DEPTH):
                reason = f"entry {self._next_seq} is nested more than {MAX_TRACE_DEPTH} levels deep"
                raise FileError(self.path, reason, self.line_number)
            self._raise_unparsable()
        if seq < self._next_seq:
            self._raise_error(
                "added", f"entry {seq} is duplicated; expected entry {self._next_seq}"
            )
        if seq > self._next_seq:
            self._raise_out_of_sequence()
        gap_last_seq = (
            data.get("last") if "turn" in self._header and data.get("kind") == "gap" else None
        )
        if type(gap_last_seq) is not int and compute_chain_hash(self._head_hash, text) != digest:
            self._raise_error("changed", f"entry {seq} was changed")
        if data.get("bodies", []) != self._pending_body_hashes:
            self._raise_error("changed", f"bodies were added to or removed from entry {seq}")
        self._next_seq = max(seq, gap_last_seq if type(gap_last_seq) is int else 0) + 1
        self._entry_count += 1
        self._head_hash = digest
        self._pending_body_hashes = []
        return ChainEntry(digest, text, data)

    def _verify_head(self, line: bytes) -> None:
        head = _try_parse_json(line)
        if not (isinstance(head, dict) and head.get("type") == "head"):
            self._raise_unparsable()
        if type(head.get("entries")) is int and head["entries"] > self._entry_count:
            self._raise_out_of_sequence()
        key = _decode_hex(head.get("key"))
        signature = _decode_hex(head.get("signature"))
        if (
            line != format_head_line(self._entry_count, self._head_hash, key, signature).encode()
            or self._pending_body_hashes
        ):
            self._raise_error("signature", "the signed head does not match the entries before it")
        if not signing.is_valid_signature(key, self._digest.digest(), signature):
            reason = "the header or head was changed, or the hash chain was recomputed"
            self._raise_error("signature", f"the signature does not match: {reason}")
        if next(self._lines, None):
            self._raise_error("added", "lines were added after the signed head")
        self.frame.append(line.decode())
        self._signer = signing.compute_fingerprint(key)

    def _raise_out_of_sequence(self) -> NoReturn:
        """Report the expected entry as reordered if a later line has it, or else as removed."""
        line_number = self.line_number
        expected_prefix = b'"entry":{"seq":%d,' % self._next_seq
        for line in self._lines:
            if (match := _HASHED_LINE_PREFIX.match(line)) and line.startswith(
                expected_prefix, match.end() - 8
            ):
                reason = f"entry {self._next_seq} was reordered: it is on line {self.line_number}"
                self._raise_error("reordered", reason, line_number)
        self._raise_error("removed", f"entry {self._next_seq} was removed", line_number)

    def _raise_unparsable(self) -> NoReturn:
        line_number = self.line_number
        if next(self._lines, None) is None:
            self._raise_truncated()
        self._raise_error(
            "changed", f"entry {self._next_seq} was changed or reformatted", line_number
        )

    def _raise_truncated(self) -> NoReturn:
        position = (
            f"after entry {self._next_seq - 1}" if self._next_seq else "before the first entry"
        )
        self._raise_error(
            "cut_off", f"the file is truncated {position}: its signed head is missing"
        )

    def _raise_error(self, kind: TamperingKind, reason: str, line: int | None = None) -> NoReturn:
        entry = None if kind == "signature" else self._next_seq
        raise VerificationError(self.path, reason, line or self.line_number, kind, entry)


def _try_parse_json(text: str | bytes) -> Json:
    try:
        return load_json(text if isinstance(text, str) else text.decode(), MAX_TRACE_DEPTH)
    except ValueError:
        return None


def _decode_hex(text: Json) -> bytes:
    try:
        return bytes.fromhex(text)
    except ValueError, TypeError:
        return b""
