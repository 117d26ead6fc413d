"""Appends turns to one conversation, for whichever process holds its lock."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from hookbench.engine.errors import UsageError
from hookbench.engine.events import Event, MessageAdded
from hookbench.engine.journal.entries import Entry
from hookbench.engine.journal.recovery import build_recovery_events
from hookbench.engine.journal.store import Journal
from hookbench.engine.utils.files import PRIVATE_FILE_MODE

type Listener = Callable[[Event, Entry | None], None]
"""Receives each event after its commit, with its entry if the journal stores that kind."""


class ConversationWriter:
    def __init__(
        self,
        journal: Journal,
        conversation_id: str,
        lock_directory: Path,
        listener: Listener | None = None,
    ) -> None:
        self._journal = journal
        self._conversation_id = conversation_id
        self._lock_path = lock_directory / conversation_id
        self._listener = listener

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Lock the conversation, and end any turn that an earlier writer left unfinished.

        The system releases the lock of a dead process, so a turn that is running without it was
        interrupted. Raise `UsageError` if another writer holds the lock.
        """
        try:
            lock = filelock.FileLock(self._lock_path, mode=PRIVATE_FILE_MODE, blocking=False)
            held_lock = lock.acquire()
        except filelock.Timeout as error:
            raise UsageError("This conversation is in the middle of another turn.") from error
        with held_lock:
            for event in build_recovery_events(self._journal, self._conversation_id):
                self._commit_event(event)
            yield

    def get_call_position(self) -> tuple[str, int, int, str]:
        """Return the conversation's id, followed by the fields of its `ConversationPosition`."""
        return self._conversation_id, *self._journal.get_position(self._conversation_id)

    async def record_event(self, event: Event) -> None:
        """The conversation's `Sink`."""
        self._commit_event(event)

    def _commit_event(self, event: Event) -> None:
        entry = self._journal.record_event(self._conversation_id, event)
        if isinstance(event, MessageAdded) and event.message.role == "user":
            file_names = (attachment.name for attachment in event.message.attachments)
            title = event.message.content.strip() or ", ".join(file_names)
            self._journal.set_default_title(self._conversation_id, title)
        if self._listener:
            self._listener(event, entry)
