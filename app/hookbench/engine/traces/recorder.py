"""A sink that stores a library user's run in the journal, and exports it signed."""

import asyncio
from contextlib import ExitStack, closing
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Self

from hookbench.engine.errors import FileError, UsageError
from hookbench.engine.events import Event, MessageAdded, StepRecorded
from hookbench.engine.home import Home
from hookbench.engine.journal.store import Journal
from hookbench.engine.journal.writer import ConversationWriter
from hookbench.engine.messages import Message
from hookbench.engine.tools.environment import WorkspaceState
from hookbench.engine.tools.workspace.checkpoints.checkpointer import StoredCheckpointer
from hookbench.engine.tools.workspace.checkpoints.file_versions import StoredFileVersions
from hookbench.engine.traces.exports.export import save_trace
from hookbench.engine.utils.masking import Masker


class TraceRecorder:
    """Open it with `async with`, and pass it as `sink`. Opening it again continues its trace."""

    def __init__(
        self, path: str | PathLike[str] | None = None, *, masker: Masker | None = None
    ) -> None:
        """Each time the block ends, the whole trace is exported to `path` as signed JSONL."""
        self.path = None if path is None else _validate_export_path(path)
        self.trace_id = ""
        self._home = Home.default()
        self._masker = masker
        self._resources = ExitStack()
        self._writer: ConversationWriter | None = None
        self._stored_messages: dict[str, Message] = {}
        self._file_versions = StoredFileVersions(self._home.file_versions)
        checkpointer = StoredCheckpointer(
            self._home.checkpoints, lambda: self._get_writer().get_call_position(), self
        )
        self.workspace_state = WorkspaceState(self._file_versions, checkpointer)
        """Pass it as `workspace_state`, so that `hookbench undo` can revert the file changes."""

    async def __aenter__(self) -> Self:
        try:
            self._home.create()
        except OSError as error:
            reason = f"cannot be the data directory: {error.strerror}"
            raise FileError(self._home.root, reason) from error
        with ExitStack() as resources:
            journal = resources.enter_context(closing(Journal(self._home.journal, self._masker)))
            self.trace_id = self.trace_id or journal.create_conversation({})
            writer = ConversationWriter(journal, self.trace_id, self._home.locks)
            resources.enter_context(writer.acquire_lock())
            self._file_versions.select_conversation(self.trace_id)
            self._writer, self._resources = writer, resources.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        self._writer = None
        self._resources.close()
        if self.path:
            await asyncio.to_thread(save_trace, self._home.journal, self.trace_id, self.path)

    async def __call__(self, event: Event) -> None:
        writer = self._get_writer()
        # The caller's history may hold edited messages, or ones from another trace. The journal
        # resolves ids within this trace, so such a message is stored with its request instead.
        if isinstance(event, StepRecorded) and event.request:
            event = replace(event, request=[*map(self._detach_unknown_message, event.request)])
        elif isinstance(event, MessageAdded):
            message = self._stored_messages[event.message.id] = event.message
            if message.parent not in self._stored_messages:
                event = MessageAdded(replace(message, parent=""))
        await writer.record_event(event)

    def _get_writer(self) -> ConversationWriter:
        if not self._writer:
            raise UsageError("This TraceRecorder is not open. Use it in `async with`.")
        return self._writer

    def _detach_unknown_message(self, message: Message) -> Message:
        is_stored = self._stored_messages.get(message.id) == message
        return message if is_stored else replace(message, id="")


def _validate_export_path(path: object) -> Path:
    """Refuse a path now that would fail only after the run."""
    if not isinstance(path, str | PathLike):
        raise UsageError(f"trace must be True or the path of a file, got {path!r}.")
    file_path = Path(path).expanduser().absolute()
    if file_path.is_dir() or not file_path.parent.is_dir():
        raise UsageError(f"trace must be a file in an existing directory, got {str(path)!r}.")
    return file_path
