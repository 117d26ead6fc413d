"""The editor's document model, which synchronizes the open function with its files and draft."""

import asyncio
from contextlib import suppress
from pathlib import Path

from PySide6.QtCore import QFile, QObject, QStandardPaths, Signal

from hookbench.engine.errors import FileError
from hookbench.engine.prompts.editing import file_operations
from hookbench.engine.prompts.editing.buffers import (
    ConflictError,
    FileBuffer,
    FunctionBuffer,
)
from hookbench.engine.prompts.editing.drafts import DraftStore
from hookbench.engine.prompts.loader import FunctionFiles
from hookbench.ui.engine_client.app_context import AppContext
from hookbench.ui.plugins.debounce import Debouncer

_DRAFT_INTERVAL_SECONDS = 0.5


class FunctionDocument(QObject):
    changed = Signal()
    """Emitted when `buffer` or `disk_buffer` is replaced."""
    files_changed = Signal(object)
    """Emitted with the `FunctionFiles` that a save or another program changed on disk."""
    failed = Signal(str)

    def __init__(self, app_context: AppContext, drafts: DraftStore) -> None:
        super().__init__()
        self.buffer: FunctionBuffer | None = None
        self.disk_buffer: FunctionBuffer | None = None
        """The files' content at the last read."""
        self._app_context = app_context
        self._plugins = app_context.plugins
        self._drafts = drafts
        self._file_lock = asyncio.Lock()  # Prevents a stale read from overwriting a save.
        self._draft_writer = Debouncer(
            app_context,
            lambda: app_context.run_in_thread(drafts.flush),
            self._report_draft_error,
            _DRAFT_INTERVAL_SECONDS,
        )

    @property
    def conflicts(self) -> list[tuple[FileBuffer, FileBuffer]]:
        if self.buffer and self.disk_buffer and not self.disk_buffer.is_deleted:
            return self.buffer.find_conflicts(self.disk_buffer)
        return []

    async def open_function(self, files: FunctionFiles) -> None:
        async with self._file_lock:
            disk_buffer = await self._plugins.read_function(files)
            self._merge_disk_buffer(
                self._drafts.buffers.get(files.function_path, disk_buffer).with_files(files),
                disk_buffer,
            )

    def close_function(self) -> None:
        self.buffer = self.disk_buffer = None
        self.changed.emit()

    def set_texts(self, *texts: str) -> None:
        if self.buffer and (edited := self.buffer.with_texts(texts)) != self.buffer:
            self._set_buffer(edited)

    def revert_edits(self) -> None:
        if self.buffer and self.disk_buffer:
            self._merge_disk_buffer(self.buffer.with_saved_texts(), self.disk_buffer)

    def resolve_conflicts(self, theirs: FunctionBuffer, *, keep_edits: bool) -> None:
        """Resolve the conflicts with `theirs`, the on-disk version that the user reviewed."""
        if self.buffer and self.buffer.files == theirs.files:
            self._set_buffer(self.buffer.merge_with(theirs, keep_ours=keep_edits))

    async def sync_with_disk(self) -> None:
        async with self._file_lock:
            await self._sync_with_disk()

    async def save_files(self, *strip_bom_paths: Path) -> None:
        """Write the modified files, and remove the byte order mark from `strip_bom_paths`.

        A bundled function is first copied to the user's library.
        """
        async with self._file_lock:
            if self.buffer and file_operations.is_bundled(self.buffer.files):
                await self._switch_to_writable_copy(self.buffer.files)
            if not (submitted := self.buffer):
                return
            try:
                disk_buffer = await self._plugins.save_function(submitted, strip_bom_paths)
            except ConflictError:
                await self._sync_with_disk()
                raise
            if self.buffer:  # Preserve text that was typed during the save.
                versions = zip(self.buffer.texts, submitted.texts, disk_buffer.texts, strict=True)
                self.disk_buffer = disk_buffer
                self._set_buffer(
                    disk_buffer.with_texts(
                        saved_text if current_text == submitted_text else current_text
                        for current_text, submitted_text, saved_text in versions
                    )
                )
            self.files_changed.emit(submitted.files)

    async def rename_function(self, files: FunctionFiles, name: str) -> FunctionFiles:
        async with self._file_lock:
            result = await self._plugins.rename_function(files, name)
            if draft := self._pop_draft(files):
                self._drafts.update_draft(file_operations.rename_draft(draft, result.files))
        if result.warning:
            self._app_context.bridge.failed.emit(result.warning)
        return result.files

    async def move_to_trash(self, files: FunctionFiles) -> None:
        async with self._file_lock:
            await self._app_context.run_in_thread(_move_to_trash, files)
            self._pop_draft(files)

    def flush_drafts(self) -> None:
        """Write the drafts synchronously, since the window may be about to close."""
        try:
            self._drafts.flush()
        except FileError as error:
            self._report_draft_error(str(error))

    async def _sync_with_disk(self) -> None:
        if not self.buffer:
            return
        disk_buffer = await self._plugins.read_function(self.buffer.files)
        if self.buffer and disk_buffer != self.disk_buffer:
            self._merge_disk_buffer(self.buffer, disk_buffer)
            self.files_changed.emit(disk_buffer.files)

    async def _switch_to_writable_copy(self, bundled: FunctionFiles) -> None:
        library = self._app_context.home.prompts
        copy = await self._plugins.ensure_user_copy(bundled, library)
        if self.buffer and self.disk_buffer:
            self._drafts.discard_draft(bundled)
            self._merge_disk_buffer(self.buffer.with_files(copy), self.disk_buffer.with_files(copy))

    def _merge_disk_buffer(self, buffer: FunctionBuffer, disk_buffer: FunctionBuffer) -> None:
        self.disk_buffer = disk_buffer
        self._set_buffer(buffer if disk_buffer.is_deleted else buffer.merge_with(disk_buffer))

    def _set_buffer(self, buffer: FunctionBuffer) -> None:
        self.buffer = buffer
        self._drafts.update_draft(buffer)
        self._draft_writer.request_run()
        self.changed.emit()

    def _pop_draft(self, files: FunctionFiles) -> FunctionBuffer | None:
        """Remove and return the draft of `files`, and close the function if it is open."""
        draft = self._drafts.buffers.pop(files.function_path, None)
        self._draft_writer.request_run()
        if self.buffer and self.buffer.files == files:
            self.close_function()
        return draft

    def _report_draft_error(self, error_message: str) -> None:
        self.failed.emit(
            f"Cannot save a draft, so a crash would lose unsaved edits. {error_message}"
        )


def _move_to_trash(files: FunctionFiles) -> None:
    with suppress(OSError):  # Qt creates the trash directory, but not its parent.
        data_directory = QStandardPaths.writableLocation(
            QStandardPaths.StandardLocation.GenericDataLocation
        )
        Path(data_directory).mkdir(0o700, parents=True, exist_ok=True)
    paths = [path for path in file_operations.get_function_paths(files) if path.exists()]
    for path in paths:
        if not (file := QFile(path)).moveToTrash():
            raise FileError(path, f"cannot be moved to the trash: {file.errorString()}")
    for tests_path in paths[1:]:
        with suppress(OSError):  # The directory may contain other functions' tests.
            tests_path.parent.rmdir()
