"""The view of a stored trace that exports use, with heuristically detected secrets masked.

Masking changes a body's hash, so the view recomputes every hash that depends on it. The result is
a valid trace of format 1 that has no digest of the masked text.
"""

import json
import re
from collections.abc import Iterator
from typing import override

from hookbench.engine.journal.database.connection import Database
from hookbench.engine.journal.entries import Entry, MessageEntry, StepEntry
from hookbench.engine.journal.requests import MessageRange, get_request_parts
from hookbench.engine.journal.serialization import compute_chain_hash, encode_json
from hookbench.engine.traces.exports.export_masker import ExportMasker
from hookbench.engine.traces.progress import ProgressCallback
from hookbench.engine.traces.queries.stored_trace import MAX_TRACE_DEPTH, EntryRow, StoredTrace
from hookbench.engine.utils.json_values import JsonObject, is_text_too_deep

_QUOTED_HASH = re.compile(r'(?<=")[0-9a-f]{64}(?=")')
_BODIES_QUERY = """
SELECT hash, json FROM bodies WHERE conversation = ? AND hash > ? ORDER BY hash LIMIT 32
"""
_TEXT_FIELDS = ("text", "problem", "flaw", "facts")
_IDENTITY_FIELDS = ("input_identity", "enforced_identity")


class MaskedTrace(StoredTrace):
    """If the conversation has no secret, every row is the stored one."""

    def __init__(
        self,
        database: Database,
        conversation_id: str,
        turn: int | None,
        on_progress: ProgressCallback,
    ) -> None:
        super().__init__(database, conversation_id, turn, on_progress)
        self._masker = ExportMasker()
        self._masked_hashes: dict[str, str] = {}
        """Maps the stored hash of each changed body to its new hash."""
        self._masked_bodies: dict[str, str] = {}
        self._changed_rows: dict[int, EntryRow] = {}
        self._chain_hashes: dict[int, str] = {}
        self._collect_secrets()
        self.title = self._masker.mask_title(self.title)
        if self._masker.collected_secrets:
            # The chain covers all turns, so that an entry has one hash in every export.
            source = StoredTrace(database, conversation_id, None, lambda _: on_progress(0))
            self._rebuild_chain(source, self._mask_bodies(source))

    @property
    @override
    def system_prompt(self) -> str:
        return self._masker.mask_text(super().system_prompt)

    @override
    def iter_rows(self, report_progress: bool = True) -> Iterator[EntryRow]:
        return map(self._get_masked_row, super().iter_rows(report_progress))

    @override
    def get_row(self, seq: int) -> EntryRow:
        return self._get_masked_row(super().get_row(seq))

    @override
    def get_body_text(self, digest: str) -> str:
        return self._masked_bodies.get(digest) or super().get_body_text(digest)

    def _get_masked_row(self, row: EntryRow) -> EntryRow:
        if digest := self._chain_hashes.get(row.seq):
            return self._changed_rows.get(row.seq, row)._replace(hash=digest)
        return row

    def _collect_secrets(self) -> None:
        self._masker.mask_text(super().system_prompt)
        last_hash = ""
        while rows := self._select_rows(_BODIES_QUERY, last_hash):
            self._on_progress(0)
            for _, text in rows:
                self._mask_body(text)
            last_hash = rows[-1][0]
        self._masker.finish_collection()

    def _mask_body(self, text: str) -> str:
        if is_text_too_deep(text, MAX_TRACE_DEPTH):
            return text  # `get_body` rejects it.
        masked = self._masker.mask_value(value := json.loads(text))
        return text if masked == value else encode_json(masked)

    def _replace_hashes(self, text: str) -> str:
        return _QUOTED_HASH.sub(lambda match: self._masked_hashes.get(match[0], match[0]), text)

    def _mask_bodies(self, source: StoredTrace) -> set[tuple[int, str]]:
        """Mask each body, and return the turn and id of each action whose content changed."""
        changed_actions: set[tuple[int, str]] = set()
        reply_id = ""
        for row in source.iter_rows():
            for digest in row.new_body_hashes:
                # A request's prefix follows the bodies whose hashes it lists.
                text = source.get_body_text(digest)
                if (masked := self._replace_hashes(self._mask_body(text))) != text:
                    masked_hash = self._masked_hashes[digest] = compute_chain_hash("", masked)
                    self._masked_bodies[masked_hash] = masked
            if not isinstance(entry := row.parse_entry(), MessageEntry):
                continue
            if entry.role == "assistant":
                reply_id = entry.message_id
                if self._has_masked_body(entry):
                    changed_actions.add((entry.turn, reply_id))
            elif entry.call and entry.data["args"] in self._masked_hashes:
                changed_actions |= {(entry.turn, reply_id), (entry.turn, entry.call.id)}
        return changed_actions

    def _has_masked_body(self, entry: Entry) -> bool:
        return not self._masked_hashes.keys().isdisjoint(entry.body_hashes)

    def _rebuild_chain(self, source: StoredTrace, changed_actions: set[tuple[int, str]]) -> None:
        chain_hash = self.conversation_id
        exported_hashes: set[str] = set()
        masked_branch_ids: set[str] = set()  # Messages that are masked, or follow a masked one.
        for row in source.iter_rows():
            entry = row.parse_entry()
            data = json.loads(self._replace_hashes(row.text))
            is_masked = data != entry.data
            if isinstance(entry, MessageEntry):
                if is_masked or entry.parent_id in masked_branch_ids:
                    masked_branch_ids.add(entry.message_id)
            elif isinstance(entry, StepEntry):
                for verdict in (data["record"]["verdict"], *data["record"].get("verdicts", ())):
                    self._mask_fields(verdict, ("message", "warnings"))
                if (
                    is_masked
                    or (entry.turn, entry.action_id) in changed_actions
                    or _references_messages(entry, source, masked_branch_ids)
                ):
                    _replace_identities(data)
            self._mask_fields(data, _TEXT_FIELDS)
            # Bodies that differed only in a secret are now equal.
            hashes = [h for h in dict.fromkeys(data.get("bodies", ())) if h not in exported_hashes]
            exported_hashes.update(hashes)
            if hashes:
                data["bodies"] = hashes
            else:
                data.pop("bodies", None)
            text = row.text if data == entry.data else encode_json(data)
            chain_hash = self._chain_hashes[row.seq] = compute_chain_hash(chain_hash, text)
            if text != row.text:
                self._changed_rows[row.seq] = EntryRow(row.seq, chain_hash, text, hashes)

    def _mask_fields(self, data: JsonObject, keys: tuple[str, ...]) -> None:
        data.update({key: self._masker.mask_value(data[key]) for key in keys if key in data})


def _references_messages(step: StepEntry, source: StoredTrace, message_ids: set[str]) -> bool:
    """Return whether a range in the request of `step` ends at one of `message_ids`."""
    if not (message_ids and step.has_request):
        return False
    parts = get_request_parts(step, source.get_body)
    return any(isinstance(part, MessageRange) and part.last_id in message_ids for part in parts)


def _replace_identities(data: JsonObject) -> None:
    """Replace a record's context hashes, with which a guess at a masked value could be tested."""
    record = data["record"]
    replacements: dict[str, str] = {}
    for field in _IDENTITY_FIELDS:
        if identity := record.get(field):
            digest = compute_chain_hash("", f"{record['session_id']}:{record['sequence']}:{field}")
            record[field] = replacements.setdefault(identity, f"sha256:{digest}")
    if replacements:
        data["identities_replaced"] = True
