"""The `Checkpointer` of a stored conversation."""

import asyncio
import os
import threading
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path

from hookbench.engine.errors import FileError, ToolError
from hookbench.engine.events import NoteAdded, Sink
from hookbench.engine.tools.checkpointer import CommandWrites
from hookbench.engine.utils.pluralize import format_count
from hookbench.engine.utils.threads import run_in_thread_to_completion
lazy from hookbench.engine.tools.workspace.checkpoints import (
    collection,
    file_state,
    formatting,
    limits,
    recording,
    snapshots,
    store,
)

IS_SUPPORTED = os.open in os.supports_dir_fd
"""False on Windows, which has no directory descriptors."""

_UNSUPPORTED_WARNING = "This cannot be undone: checkpoints are not available on this platform."
_NO_WORKSPACE_WARNING = "This cannot be undone: the conversation has no workspace."
_GIT_WARNING = "Undo restores files, but not commits or anything else in .git."
_UNMONITORED_WARNING = (
    "Undo cannot tell this command's changes from files that you save while it runs. It reverts "
    "both and names them, and Redo brings your version back."
)

type _CheckpointOpener = Callable[
    [store.CheckpointStore, recording.CallPosition, threading.Event], recording.OpenCheckpoint
]


class StoredCheckpointer:
    def __init__(
        self, directory: Path, get_position: Callable[[], tuple[str, int, int, str]], sink: Sink
    ) -> None:
        """`get_position` returns the fields of the running call's `CallPosition`."""
        self._directory = directory
        self._get_position = get_position
        self._sink = sink

    @asynccontextmanager
    async def record_write(
        self, call_id: str, root: Path, paths: Sequence[Path]
    ) -> AsyncIterator[None]:
        async with self._record_changes(
            lambda opened, position, _: recording.open_write_checkpoint(
                opened, position, call_id, root, paths
            )
        ):
            yield

    def record_command(
        self, call_id: str, root: Path
    ) -> AbstractAsyncContextManager[CommandWrites]:
        return self._record_changes(
            lambda opened, position, cancellation: recording.open_command_checkpoint(
                opened, position, call_id, root, cancellation
            )
        )

    async def describe_write_gaps(self, root: Path, paths: Sequence[Path]) -> list[str]:
        if not IS_SUPPORTED:
            return [_UNSUPPORTED_WARNING]
        gaps = []
        for path in paths:
            with suppress(OSError):
                gap = file_state.build_state(path.lstat()).gap
                if gap or not os.access(path, os.R_OK):
                    gaps.append([path.relative_to(root).as_posix(), gap or "unreadable"])
        return formatting.format_gaps(gaps)

    async def describe_command_gaps(self, root: Path | None, *, is_monitored: bool) -> list[str]:
        if not (IS_SUPPORTED and root):
            return [_NO_WORKSPACE_WARNING if IS_SUPPORTED else _UNSUPPORTED_WARNING]
        cancellation = threading.Event()
        try:
            warnings = await asyncio.to_thread(self._describe_tree_gaps, root, cancellation)
        except (FileError, OSError) as error:
            raise ToolError(f"No checkpoint can be stored: {error}") from error
        finally:
            cancellation.set()
        return warnings if is_monitored else [*warnings, _UNMONITORED_WARNING]

    def _describe_tree_gaps(self, root: Path, cancellation: threading.Event) -> list[str]:
        exists = store.has_store(self._directory)
        with store.open_store(self._directory) if exists else nullcontext() as opened:
            previous = (
                snapshots.load_latest_snapshot(opened, root) if opened else snapshots.Snapshot()
            )
            scan = snapshots.TreeScan(
                root,
                self._directory,
                previous,
                lambda directory: previous.load_listing(opened, directory) if opened else {},
                cancellation,
            )
            scan.compare_tree()
        warnings = formatting.format_gaps(scan.list_gaps())
        in_repository = any((p / limits.GIT_DIRECTORY_NAME).exists() for p in (root, *root.parents))
        return (
            [*warnings, _GIT_WARNING] if in_repository or scan.repository_directories else warnings
        )

    @asynccontextmanager
    async def _record_changes(
        self, open_checkpoint: _CheckpointOpener
    ) -> AsyncIterator[CommandWrites]:
        writes = CommandWrites()
        if not IS_SUPPORTED:
            yield writes
            return
        position = recording.CallPosition(*self._get_position())
        checkpoints: list[recording.OpenCheckpoint] = []
        cancellation, finished = threading.Event(), threading.Event()

        def open_in_thread() -> None:
            with store.open_store(self._directory) as opened:
                recording.close_interrupted_checkpoints(opened, position.conversation_id)
                checkpoints.append(open_checkpoint(opened, position, cancellation))

        try:
            try:
                await run_in_thread_to_completion(open_in_thread, cancellation.set)
            except FileError as error:
                raise ToolError(
                    f"Nothing was changed, because no checkpoint could be stored: {error}"
                ) from error
            descriptor = os.dup(checkpoints[0].heartbeat_fd)
            heartbeat = threading.Thread(
                target=_send_heartbeats, args=(descriptor, finished), daemon=True
            )
            heartbeat.start()
            writes.open_report_file = partial(
                recording.open_report_file, self._directory, checkpoints[0]
            )
            yield writes
        except Exception:
            for checkpoint in checkpoints:
                checkpoint.states = {}  # A failed write changed nothing, but the user may have.
            raise
        finally:
            finished.set()
            for checkpoint in checkpoints:
                await self._close_checkpoint(checkpoint, writes)

    async def _close_checkpoint(
        self, checkpoint: recording.OpenCheckpoint, writes: CommandWrites
    ) -> None:
        end_time_ns = time.time_ns()
        notes: list[NoteAdded] = []

        def close_in_thread() -> None:
            try:
                with checkpoint.resources, store.open_store(self._directory) as opened:
                    os.utime(checkpoint.heartbeat_fd)
                    paths = recording.close_checkpoint(
                        opened, checkpoint, end_time_ns, writes.report
                    )
                    is_due = collection.is_collection_due(opened)
            except FileError as error:
                text = f"The file changes are not recorded yet, and undo will retry: {error}"
                notes.append(NoteAdded(text, warning=True))
                return
            if paths:
                count = format_count(len(paths), "file")
                notes.append(NoteAdded(f"{count} changed: {formatting.format_paths(paths)}"))
            if is_due:
                collect = partial(collection.collect_if_idle, self._directory)
                threading.Thread(target=collect, daemon=True).start()

        try:
            await run_in_thread_to_completion(close_in_thread)
        finally:
            for note in notes:
                await self._sink(note)


def _send_heartbeats(descriptor: int, finished: threading.Event) -> None:
    with suppress(OSError):
        while not finished.wait(recording.HEARTBEAT_SECONDS):
            os.utime(descriptor)
    os.close(descriptor)
