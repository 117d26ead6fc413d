"""Replays a stored conversation or an export. Call it from a thread that has no event loop."""

import asyncio
import json
from collections.abc import Iterable, Iterator
from pathlib import Path

from hookbench.engine.journal.entries import (
    BodyGetter,
    EndEntry,
    Entry,
    MessageEntry,
    SessionEntry,
    StepEntry,
    TurnEntry,
    parse_entry,
)
from hookbench.engine.traces.exports.validation import validate_item
from hookbench.engine.traces.exports.verify import (
    BodyLine,
    TraceFile,
    open_trace_file,
    verify_trace,
)
from hookbench.engine.traces.progress import ProgressCallback, ignore_progress, scale_progress
from hookbench.engine.traces.queries.stored_trace import open_trace
from hookbench.engine.traces.replay.policy import ReplayPolicy
from hookbench.engine.traces.replay.recording import RecordedBranch, RecordedTurn, TraceReader
from hookbench.engine.traces.replay.report import ReplayReport
from hookbench.engine.traces.replay.session import ReplayedSession
from hookbench.engine.utils.json_values import Json

_VERIFICATION_SHARE = 0.05
"""The part of the progress bar that verifying a file takes."""


def replay_conversation(
    journal_path: Path,
    conversation_id: str,
    document: Json = None,
    on_progress: ProgressCallback = ignore_progress,
) -> ReplayReport:
    """Replay under the policy `document`, or without one, under each session's recorded policy."""
    with open_trace(journal_path, conversation_id, on_progress=on_progress) as trace:
        replay = _Replay(trace.get_body, document)
        return asyncio.run(replay.replay_entries(trace.iter_entries()))


def replay_file(
    path: Path, document: Json = None, on_progress: ProgressCallback = ignore_progress
) -> ReplayReport:
    """Like `replay_conversation`, for a `jsonl` export. An altered file is refused first."""
    bodies: dict[str, str] = {}

    def get_body(body_hash: str) -> Json:
        return json.loads(bodies[body_hash])

    def iter_entries(file: TraceFile) -> Iterator[Entry]:
        for item in file:
            validate_item(path, item, get_body)
            if isinstance(item, BodyLine):
                bodies[item.hash] = item.text
            else:
                yield parse_entry(item.data)

    replay = _Replay(get_body, document)
    verify_trace(path, scale_progress(on_progress, 0, _VERIFICATION_SHARE))
    with open_trace_file(path, scale_progress(on_progress, _VERIFICATION_SHARE, 1)) as file:
        return asyncio.run(replay.replay_entries(iter_entries(file)))


class _Replay:
    def __init__(self, get_body: BodyGetter, document: Json) -> None:
        self._reader = TraceReader(get_body)
        self._report = ReplayReport()
        self._candidate = None if document is None else ReplayPolicy(document, is_recorded=False)
        if self._candidate:
            self._candidate.policy  # noqa: B018 (an invalid policy fails even for an empty trace)
        self._sessions: dict[str, ReplayedSession] = {}
        self._turn: RecordedTurn | None = None
        self._changed_labels: dict[str, tuple[str, ...]] = {}
        """By message id, the labels that differ under the candidate policy."""

    async def replay_entries(self, entries: Iterable[Entry]) -> ReplayReport:
        for entry in entries:
            await self._read_entry(entry)
        await self._end_turn()
        for steps in (self._report.changed, self._report.unreplayable):
            steps.sort(key=lambda step: step.seq)
        return self._report

    async def _read_entry(self, entry: Entry) -> None:
        match entry:
            case SessionEntry() if not entry.side_call:
                session = ReplayedSession(entry, self._reader, self._candidate, self._report)
                self._sessions[entry.session_id] = session
            case TurnEntry():
                await self._end_turn()
                self._turn = RecordedTurn(self._reader)
            case EndEntry():
                await self._end_turn()
            case MessageEntry():
                message = self._reader.add_message(entry)
                if self._turn:
                    self._turn.add_message(entry, message)
            case StepEntry() if entry.record.session_id in self._sessions:
                await self._read_step(entry)

    async def _read_step(self, entry: StepEntry) -> None:
        if self._turn and not entry.point.startswith("agent_"):
            self._turn.add_step(entry)
            return
        single_step = RecordedTurn(self._reader)
        single_step.add_step(entry)
        await self._replay_turn(single_step)
        if entry.point == "agent_shutdown":
            del self._sessions[entry.record.session_id]

    async def _end_turn(self) -> None:
        turn, self._turn = self._turn, None
        if turn:
            await self._replay_turn(turn)

    async def _replay_turn(self, turn: RecordedTurn) -> None:
        steps = turn.steps
        if not (session := steps and self._sessions.get(steps[0].entry.record.session_id)):
            return
        self._report.steps += len(steps)
        history = self._reader.branches.get(turn.messages[0].parent) if turn.messages else None
        recorded_labels = _get_inherited_labels(turn, history)
        parent_id = history.message.id if history else ""
        initial_labels = self._changed_labels.get(parent_id, recorded_labels)
        labels = await session.replay_turn(turn, history, initial_labels)
        if set(labels) != set(recorded_labels).union(*(step.labels for step in steps)):
            self._changed_labels |= dict.fromkeys((m.id for m in turn.messages), labels)


def _get_inherited_labels(turn: RecordedTurn, history: RecordedBranch | None) -> tuple[str, ...]:
    """A library caller's history may come from outside the trace, and still pass on its labels."""
    if history:
        return history.message.labels
    if not turn.messages:
        return ()
    new_labels = {*step.labels for step in turn.steps if not step.message_count}
    return tuple(label for label in turn.messages[0].labels if label not in new_labels)
