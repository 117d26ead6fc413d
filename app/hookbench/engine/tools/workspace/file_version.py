"""The version of a file that the model last read or wrote, and the lines of it that it saw."""

import json
from dataclasses import astuple, dataclass, replace
from pathlib import Path
from typing import Self

from hookbench.engine.tools.environment import WorkspaceState
from hookbench.engine.tools.sent_results import SentResults


@dataclass(frozen=True, slots=True)
class LineRead:
    """A call that returned the lines from index `start` up to `stop`."""

    start: int
    stop: int
    call_id: str
    path: str


@dataclass(frozen=True, slots=True)
class LineEdit:
    """An edit that replaced the lines from index `start` up to `stop` with `added_count` lines."""

    start: int
    stop: int
    added_count: int


@dataclass(frozen=True, slots=True)
class FileVersion:
    """Keeps events, not ranges, since the context window can truncate a result later."""

    digest: str
    """The hash of the content after the last of `events`."""
    line_count: int
    """Before the first of `events`."""
    is_authored: bool = False
    """Whether the model wrote all of those lines."""
    events: tuple[LineRead | LineEdit, ...] = ()

    def add_event(self, event: LineRead | LineEdit, digest: str) -> Self:
        return replace(self, digest=digest, events=(*self.events, event))

    def find_unseen_lines(self, results: SentResults, *, require_sent: bool = False) -> list[int]:
        """Return the indexes of the current lines that the model has not seen.

        A model's own read counts once its result is sent. A template's read counts at once, unless
        `require_sent` is set.
        """
        is_seen = [self.is_authored] * self.line_count
        for event in self.events:
            start, stop = event.start, event.stop
            if isinstance(event, LineEdit):
                is_seen[start:stop] = [all(is_seen[start:stop])] * event.added_count
            elif not results.is_pending(event.call_id, event.path) and (
                not require_sent or results.is_sent(event.call_id, event.path)
            ):
                omitted = results.get_omitted_lines(event.call_id, event.path, stop - start)
                is_seen[start : start + omitted.start] = [True] * omitted.start
                is_seen[start + omitted.stop : stop] = [True] * (stop - start - omitted.stop)
        return [index for index, value in enumerate(is_seen) if not value]


def load_version(state: WorkspaceState, target: Path) -> FileVersion | None:
    if (stored := state.file_versions.get(str(target))) is None:
        return None
    try:
        digest, line_count, is_authored, rows = json.loads(stored)
        events = tuple(LineEdit(*row) if len(row) == 3 else LineRead(*row) for row in rows)
    except TypeError, ValueError:
        return FileVersion("", 0)  # Matches no content, so the model must read the file again.
    return FileVersion(digest, line_count, is_authored, events)


def store_version(state: WorkspaceState, target: Path, version: FileVersion) -> None:
    state.file_versions[str(target)] = json.dumps(astuple(version))
