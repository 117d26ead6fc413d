"""The unsent text and attachments of each chat, persisted until the journal stores them."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from PySide6.QtCore import QObject, Signal
from PySide6.QtGui import QImage

from hookbench.engine.errors import FileError, HookbenchError, UsageError
from hookbench.engine.journal.drafts import get_attachments_path
from hookbench.engine.messages import Attachment
from hookbench.engine.tools.documents.attachments import read_attachment
from hookbench.engine.utils.files import (
    MAX_TEXT_BYTES,
)
from hookbench.engine.utils.json_values import replace_surrogates
from hookbench.ui.chat.composer.images import encode_image, scale_attachment
from hookbench.ui.chat.composer.widget import Composer
from hookbench.ui.engine_client.app_context import AppContext
from hookbench.ui.engine_client.drafts import DraftMessage

MAX_ATTACHMENTS = 10


@dataclass(slots=True)
class _ChatDraft:
    key: str
    """A conversation id, or `NEW_CHAT_KEY`."""
    current: DraftMessage = field(default_factory=DraftMessage)
    in_flight: DraftMessage = field(default_factory=DraftMessage)
    """The message that was sent but is not in the journal yet."""
    stashed: DraftMessage = field(default_factory=DraftMessage)
    """The composer's content before the current edit began."""
    loading_names: list[str] = field(default_factory=list)
    saved_attachments: tuple[Attachment, ...] = ()

    @property
    def is_fully_stored(self) -> bool:
        """Whether loading the stored form would restore the whole state."""
        return (
            not self.loading_names
            and self.current.branch_parent_id is None
            and self.in_flight == self.stashed == DraftMessage()
        )


class ChatDraftStore(QObject):
    """Holds one draft per chat: text in `window.ini`, attachments in a file of their own."""

    attach_failed = Signal(str)
    """Emitted after files are attached, with one line per error, or with ""."""
    changed = Signal()

    def __init__(self, app_context: AppContext, composer: Composer) -> None:
        super().__init__()
        self._app_context = app_context
        self._composer = composer
        self._drafts: dict[str, _ChatDraft] = {}
        self._active_draft: _ChatDraft | None = None
        self._attach_lock = asyncio.Lock()
        composer.attachment_removed.connect(self.save_active_draft)
        composer.editor.files_received.connect(self.attach_files)
        composer.editor.image_received.connect(self._attach_image)
        composer.editor.large_text_received.connect(self._attach_text)
        composer.editor.escape_pressed.connect(self.cancel_edit)

    @property
    def is_editing(self) -> bool:
        return bool(self._active_draft and self._active_draft.current.branch_parent_id is not None)

    def is_sending(self, key: str) -> bool:
        return key in self._drafts and self._drafts[key].in_flight != DraftMessage()

    async def open_draft(self, key: str) -> None:
        """Show the draft `key` in the composer, after saving the active draft."""
        if key not in self._drafts:
            attachments = await self._read_saved_attachments(key)
            message = DraftMessage(self._app_context.load_ui_state(f"drafts/{key}"), attachments)
            self._drafts.setdefault(key, _ChatDraft(key, message, saved_attachments=attachments))
        self.save_active_draft()
        previous_draft = self._active_draft
        self._active_draft = self._drafts[key]
        if (
            previous_draft
            and previous_draft is not self._active_draft
            and previous_draft.is_fully_stored
        ):
            del self._drafts[previous_draft.key]
        self._show_draft(self._active_draft)

    def save_active_draft(self) -> None:
        if self._active_draft:
            self._save_draft(self._sync_draft(self._active_draft.key))

    def move_draft(self, old_key: str, new_key: str) -> bool:
        """Move a draft from `old_key` to `new_key`. Return False if `new_key` has a draft."""
        if (
            new_key in self._drafts
            or self._app_context.load_ui_state(f"drafts/{new_key}")
            or get_attachments_path(self._app_context.home.root, new_key).exists()
        ):
            return False
        draft = self._sync_draft(old_key)
        empty_draft = _ChatDraft(old_key, saved_attachments=draft.saved_attachments)
        self._drafts[new_key] = self._drafts.pop(old_key)
        draft.key = new_key
        draft.saved_attachments = ()
        self._save_draft(draft)
        self._save_draft(empty_draft)
        return True

    def begin_send(self, key: str) -> DraftMessage:
        """Clear and return the draft, which stays saved until `commit_send` or `revert_send`."""
        draft = self._sync_draft(key)
        draft.in_flight = draft.current
        draft.current = DraftMessage()
        self._show_and_save(draft)
        return draft.in_flight

    def commit_send(self, key: str) -> None:
        if self.is_sending(key):
            draft = self._sync_draft(key)
            draft.current = draft.stashed + draft.current
            draft.in_flight = draft.stashed = DraftMessage()
            self._show_and_save(draft)

    def revert_send(self, key: str) -> None:
        if self.is_sending(key):
            draft = self._sync_draft(key)
            draft.current = draft.in_flight + draft.current
            draft.in_flight = DraftMessage()
            self._show_and_save(draft)

    def begin_edit(self, key: str, message: DraftMessage) -> None:
        draft = self._sync_draft(key)
        if draft.current.branch_parent_id is None:
            draft.stashed = draft.current
        draft.current = message
        self._show_and_save(draft)

    def cancel_edit(self) -> None:
        if (draft := self._active_draft) and self.is_editing:
            draft.current = draft.stashed
            draft.stashed = DraftMessage()
            self._show_and_save(draft)

    def attach_files(self, paths: list[Path]) -> None:
        self._attach_sources([(path.name, partial(_read_file_attachment, path)) for path in paths])

    def _attach_image(self, image: QImage) -> None:
        self._attach_sources(
            [("the image", lambda: Attachment("Pasted image", image=encode_image(image)))]
        )

    def _attach_text(self, text: str) -> None:
        self._attach_sources([("the text", partial(_create_text_attachment, text))])

    def _attach_sources(self, sources: list[tuple[str, Callable[[], Attachment]]]) -> None:
        async def read_sources(draft: _ChatDraft) -> None:
            errors = []
            async with self._attach_lock:
                for _, read_source in sources:
                    try:
                        await self._add_attachment(draft, read_source)
                    except HookbenchError as error:
                        errors.append(_format_attachment_error(error))
                    finally:
                        del self._sync_draft(draft.key).loading_names[0]
                        self._show_and_save(draft)
            self.attach_failed.emit("\n".join(list(dict.fromkeys(errors))[:MAX_ATTACHMENTS]))

        if draft := self._active_draft:
            self._sync_draft(draft.key).loading_names += (name for name, _ in sources)
            self._show_draft(draft)
            self._composer.setFocus()
            self._app_context.spawn_task(read_sources(draft))

    async def _add_attachment(
        self, draft: _ChatDraft, read_source: Callable[[], Attachment]
    ) -> None:
        if len(self._sync_draft(draft.key).current.attachments) >= MAX_ATTACHMENTS:
            raise UsageError(f"A message can have at most {MAX_ATTACHMENTS} attachments.")
        attachment = await self._app_context.run_in_thread(read_source)
        if attachment not in self._sync_draft(draft.key).current.attachments:
            draft.current += DraftMessage(attachments=(attachment,))
            self._show_draft(draft)

    async def _read_saved_attachments(self, key: str) -> tuple[Attachment, ...]:
        try:
            return await self._app_context.drafts.load_attachments(key)
        except FileError as error:
            self._app_context.bridge.failed.emit(str(error))
            return ()

    def _sync_draft(self, key: str) -> _ChatDraft:
        """Return the draft `key`, updated from the composer if it is the active draft."""
        if (draft := self._drafts[key]) is self._active_draft:
            draft.current = self._composer.draft_message
        return draft

    def _show_and_save(self, draft: _ChatDraft) -> None:
        self._show_draft(draft)
        self._save_draft(draft)

    def _show_draft(self, draft: _ChatDraft) -> None:
        if draft is self._active_draft:
            self._composer.set_draft_message(draft.current)
            self._composer.set_loading_file(draft.loading_names[0] if draft.loading_names else "")
            self.changed.emit()

    def _save_draft(self, draft: _ChatDraft) -> None:
        app_context = self._app_context
        merged = draft.in_flight + draft.current + draft.stashed
        app_context.save_ui_state(f"drafts/{draft.key}", merged.text)
        if merged.attachments != draft.saved_attachments:
            draft.saved_attachments = merged.attachments
            app_context.spawn_task(
                app_context.drafts.save_attachments(draft.key, merged.attachments)
            )


def _read_file_attachment(path: Path) -> Attachment:
    return scale_attachment(read_attachment(path))


def _create_text_attachment(text: str) -> Attachment:
    if len(text) > MAX_TEXT_BYTES:
        raise UsageError(
            f"The pasted text has {len(text):,} characters; the limit is {MAX_TEXT_BYTES:,}."
        )
    return Attachment("Pasted text", replace_surrogates(text).replace("\r\n", "\n"))


def _format_attachment_error(error: HookbenchError) -> str:
    return f"{error.path.name}: {error.reason}" if isinstance(error, FileError) else str(error)
