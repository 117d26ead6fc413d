"""Reading, filtering, exporting and importing traces."""

import asyncio
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hookbench.engine.events import Sink, discard_event
from hookbench.engine.journal.entries import Entry, StepEntry
from hookbench.engine.messages import Message
from hookbench.engine.traces.exports.export import ExportFormat, save_trace
from hookbench.engine.traces.progress import ProgressCallback, run_with_progress
from hookbench.engine.traces.queries.filters import TraceFilter
from hookbench.engine.utils.json_values import Json, JsonObject
from hookbench.ui.engine_client.service import EngineService, engine_method
lazy from hookbench.engine.traces.exports.collector import send_spans
lazy from hookbench.engine.traces.exports.importing import import_trace
lazy from hookbench.engine.traces.exports.signing import get_local_fingerprint


@dataclass(frozen=True, slots=True)
class StepContent:
    """The data that a step references but that is stored outside its entry."""

    content: Json
    """The permitted input, arguments or result, or `None`."""
    changes: Sequence[JsonObject]
    """A transform's changes, as `{path, before, after}`."""
    request_messages: Sequence[Message]
    reply_text: str
    raw_requests: Sequence[Json]
    """The HTTP request bodies, with secrets masked."""
    grant_description: str
    """Empty if the step used no grant, or if that grant no longer exists."""


@dataclass(frozen=True, slots=True)
class ImportResult:
    conversation_id: str
    signer: str
    """The fingerprint of the key that signed the file."""
    is_local_signer: bool


class TraceService(EngineService):
    @engine_method
    async def read_entries(
        self,
        conversation_id: str,
        trace_filter: TraceFilter,
        before_seq: int | None,
        min_count: int,
    ) -> list[Entry]:
        """Return the page of entries before `before_seq`, or the last page if it is `None`."""
        journal = self._workbench.journal
        if not trace_filter:
            return journal.read_entries(conversation_id, before_seq, min_count)
        # A filter may scan the whole trace, which must not block running turns.
        return await asyncio.to_thread(
            trace_filter.read_entries, journal.path, conversation_id, before_seq, min_count
        )

    @engine_method
    def read_step_content(
        self, conversation_id: str, step: StepEntry, request_bodies: Sequence[bytes]
    ) -> StepContent:
        """Return the content of `step`. `request_bodies` are the HTTP bodies of its model call."""
        journal = self._workbench.journal
        bodies = journal.read_bodies(conversation_id, step.body_hashes)
        content = bodies.get(step.content_hash)
        request_messages: Sequence[Message] = ()
        raw_requests: Sequence[Json] = ()
        reply_text = ""
        if step.has_request:
            request_messages = journal.read_request(conversation_id, step)
            masker = journal.masker.high_confidence
            raw_requests = [masker.mask_value(json.loads(body)) for body in request_bodies]
        elif content is None and step.action_id and step.record.verdict.decision != "deny":
            messages = journal.read_messages(conversation_id, step.action_id, 1)
            reply_text = "".join(message.content for message in messages)
        changes = bodies.get(step.changes_hash, [])
        return StepContent(
            content, changes, request_messages, reply_text, raw_requests, self._describe_grant(step)
        )

    @engine_method
    def read_message_text(self, conversation_id: str, message_id: str) -> str:
        messages = self._workbench.journal.read_messages(conversation_id, message_id, 1)
        return "".join(message.content for message in messages)

    @engine_method
    async def export_trace(
        self,
        conversation_id: str,
        path: Path,
        export_format: ExportFormat,
        turn: int | None = None,
        sink: Sink = discard_event,
    ) -> None:
        """Write the trace, or only `turn`, to `path`. `sink` receives progress events."""
        journal_path = self._workbench.journal.path

        def write_file(on_progress: ProgressCallback) -> None:
            save_trace(
                journal_path,
                conversation_id,
                path,
                export_format,
                turn=turn,
                on_progress=on_progress,
            )

        await run_with_progress("Exporting", write_file, sink)

    @engine_method
    async def import_trace(self, path: Path, sink: Sink) -> ImportResult:
        """Verify the signed trace at `path`, and store it as a read-only conversation."""
        journal_path = self._workbench.journal.path

        def verify_and_import(on_progress: ProgressCallback) -> ImportResult:
            imported = import_trace(journal_path, path, on_progress)
            signer = imported.verification.signer
            is_local_signer = signer == get_local_fingerprint(journal_path)
            return ImportResult(imported.conversation_id, signer, is_local_signer)

        return await run_with_progress("Importing", verify_and_import, sink)

    @engine_method
    async def send_spans(
        self, conversation_id: str, url: str, *, turn: int | None, include_content: bool, sink: Sink
    ) -> int:
        """Send the trace, or only `turn`, to the OTLP collector at `url`. Return the span count."""
        journal_path = self._workbench.journal.path

        def post_spans(on_progress: ProgressCallback) -> int:
            return send_spans(
                journal_path,
                conversation_id,
                url,
                turn=turn,
                include_content=include_content,
                on_progress=on_progress,
            )

        return await run_with_progress("Sending", post_spans, sink)

    def _describe_grant(self, step: StepEntry) -> str:
        approval = step.metadata.approval
        if approval and approval.grant_id:
            for grant in self._workbench.journal.list_grants():
                if grant.id == approval.grant_id:
                    return grant.format_description()
        return ""
