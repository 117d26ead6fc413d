"""Runs a command on an overlay of the workspace, so that its changes can be reviewed first."""

import os
import stat
import tempfile
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Self
lazy import fcntl

from hookbench.engine.errors import ToolError
from hookbench.engine.tools.workspace.sandbox.overlay_apply import (
    ChangeApplier,
    create_conflict_error,
    format_paths,
    remove_tree,
)
from hookbench.engine.tools.workspace.sandbox.overlay_changes import (
    ChangeCollector,
    StagedChange,
    get_version,
    is_directory,
    is_file,
    read_stat,
    remove_mount_points,
    walk_tree,
)
from hookbench.engine.tools.workspace.sandbox.overlay_diff import DiffFormatter
from hookbench.engine.tools.workspace.sandbox.supervisor_process import SupervisorProcess
from hookbench.engine.tools.workspace.sandbox.write_report import WriteReport
from hookbench.engine.utils.threads import run_in_thread_to_completion

MAX_WORKSPACE_ENTRIES = 1_000_000
_MAX_SYNCHRONOUS_DISCARD_ENTRIES = 200
_DIRECTORY_PREFIX = "preview-"
_APPLY_LINK_NAME = "apply"
"""A symbolic link to the temporary directory of an apply, so that a crash does not leave it."""


def remove_stale_overlays(staging_directory: Path) -> None:
    """Delete the previews of processes that have exited. A live preview's directory is locked."""
    for directory in staging_directory.glob(f"{_DIRECTORY_PREFIX}*"):
        with suppress(OSError):
            _remove_overlay(directory, _lock_directory(directory, wait=False))


def _lock_directory(directory: Path, wait: bool) -> int:
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def _remove_overlay(directory: Path, lock_descriptor: int) -> None:
    try:
        with suppress(OSError):
            remove_tree((directory / _APPLY_LINK_NAME).readlink())
        remove_tree(directory)
    finally:
        os.close(lock_descriptor)


class Overlay:
    """The staging area of one command, which must start and end inside the `async with` block."""

    def __init__(self, root: Path, staging_directory: Path) -> None:
        """Scan the workspace, which blocks. Use `create` on the event loop."""
        self.root = root
        entries = islice(walk_tree(root), MAX_WORKSPACE_ENTRIES + 1)
        self.initial_versions = {path: get_version(result) for path, result in entries}
        self.initial_versions["."] = get_version(root.lstat())
        if len(self.initial_versions) - 1 > MAX_WORKSPACE_ENTRIES:
            raise ToolError(
                f"A preview is limited to a workspace of {MAX_WORKSPACE_ENTRIES:,} files."
            )
        staging_directory.mkdir(0o700, parents=True, exist_ok=True)
        remove_stale_overlays(staging_directory)
        self._lock_descriptor: int | None = None
        while self._lock_descriptor is None:
            self.directory = Path(tempfile.mkdtemp(prefix=_DIRECTORY_PREFIX, dir=staging_directory))
            with suppress(FileNotFoundError):  # Another process removed it before it was locked.
                descriptor = _lock_directory(self.directory, wait=True)
                if self.directory.exists():
                    self._lock_descriptor = descriptor
                else:
                    os.close(descriptor)
        self.upper_directory = self.directory / "upper"
        self.upper_directory.mkdir()
        self.upper_directory.chmod(stat.S_IMODE(root.stat().st_mode))
        (self.directory / "work").mkdir()
        self._supervisor = SupervisorProcess()
        self._hard_links: Mapping[str, bool] | None = None

    @classmethod
    async def create(cls, root: Path, staging_directory: Path) -> Self:
        """`root` must be resolved. Raise `ToolError` if the overlay cannot be created."""
        created: list[Self] = []
        try:
            await run_in_thread_to_completion(lambda: created.append(cls(root, staging_directory)))
            return created.pop()
        except OSError as error:
            raise ToolError(f"The preview cannot be staged: {error}") from error
        finally:
            for overlay in created:  # The caller was cancelled.
                overlay.discard()

    @property
    def bwrap_arguments(self) -> list[str]:
        """These replace `--bind ROOT ROOT`. A writable bind beneath `root` would bypass them."""
        upper, work = str(self.upper_directory), str(self.directory / "work")
        return ["--overlay-src", str(self.root), "--overlay", upper, work, str(self.root)]

    @property
    def pass_fds(self) -> tuple[int, ...]:
        """The descriptors that the wrapped command must inherit."""
        return self._supervisor.pass_fds

    def wrap_arguments(self, arguments: Sequence[str], rules_path: Path | None = None) -> list[str]:
        """Return the arguments that execute `arguments` so that it can rename directories."""
        return self._supervisor.wrap_arguments(arguments, rules_path)

    async def __aenter__(self) -> Self:
        self._supervisor.start_process(self.root, self.upper_directory)
        return self

    async def __aexit__(self, exception_type: type[BaseException] | None, *_: object) -> None:
        is_finished = False
        try:
            records, incomplete_reason = await self._supervisor.stop_process()
            self._hard_links = None if incomplete_reason else dict(records)
            is_finished = exception_type is None
        finally:
            if not is_finished:
                self.discard()

    async def build_trial(
        self, output: str, is_protected: Callable[[Path], bool], is_readable: Callable[[Path], bool]
    ) -> OverlayTrial:
        """The callbacks take absolute paths, in a worker thread. A failure discards the overlay."""
        try:
            return await run_in_thread_to_completion(
                lambda: OverlayTrial(self, output, self._hard_links, is_protected, is_readable)
            )
        except BaseException as error:
            self.discard()
            if isinstance(error, OSError):
                raise ToolError(f"The preview's changes cannot be read: {error}") from error
            raise

    def discard(self) -> None:
        """Delete the staged files: at once if they are few, and otherwise in a thread."""
        descriptor, self._lock_descriptor = self._lock_descriptor, None
        if descriptor is None:
            return
        entries = walk_tree(self.directory)
        if any(islice(entries, _MAX_SYNCHRONOUS_DISCARD_ENTRIES, None)):
            threading.Thread(target=_remove_overlay, args=(self.directory, descriptor)).start()
        else:
            _remove_overlay(self.directory, descriptor)

    @property
    def is_discarded(self) -> bool:
        return self._lock_descriptor is None


class OverlayTrial:
    """A `TrialRun` whose changes are in an overlay's upper directory."""

    def __init__(
        self,
        overlay: Overlay,
        output: str,
        hard_links: Mapping[str, bool] | None,
        is_protected: Callable[[Path], bool],
        is_readable: Callable[[Path], bool],
    ) -> None:
        self.output = output
        self._overlay = overlay
        root, upper_directory = overlay.root, overlay.upper_directory
        self._entries = remove_mount_points(
            ChangeCollector(root, upper_directory, hard_links).collect_changes(),
            lambda path: is_protected(root / path),
        )
        self._changes = [entry for entry in self._entries if entry.is_effective]
        self.changed_paths = [change.path for change in self._changes]
        """Relative to the workspace."""
        self.refusal_reason = self._find_refusal_reason(hard_links, is_protected)
        """Why `apply` will fail, if that is already known."""
        diff = DiffFormatter(root, upper_directory, is_readable).format_changes(self._changes)
        notice = f"This preview cannot be applied: {self.refusal_reason}\n"
        self.diff = notice + diff if self.refusal_reason else diff

    async def apply(self) -> WriteReport:
        """Make the changes in the workspace, or raise `ToolError` and make none."""
        if self._overlay.is_discarded:
            raise ToolError("The preview was not applied: it was already discarded.")
        if self.refusal_reason:
            raise ToolError(f"The preview was not applied: {self.refusal_reason}")
        if not self._changes:
            return WriteReport()
        try:
            return await run_in_thread_to_completion(self._apply_changes)
        except OSError as error:
            raise ToolError(f"The preview was not applied: {error}") from error

    def discard(self) -> None:
        self._overlay.discard()

    def _apply_changes(self) -> WriteReport:
        overlay = self._overlay
        temporary_directory = overlay.root / f".hookbench-{overlay.directory.name}.tmp"
        with suppress(FileExistsError):
            (overlay.directory / _APPLY_LINK_NAME).symlink_to(temporary_directory)
        applier = ChangeApplier(overlay.root, overlay.upper_directory, temporary_directory)
        return applier.apply_changes(self._changes, self._reject_conflicts)

    def _reject_conflicts(self) -> None:
        root, versions = self._overlay.root, self._overlay.initial_versions
        # A path beneath a new directory may still resolve through the link that it replaces.
        new_paths = {entry.path for entry in self._entries if not is_directory(entry.before)}
        paths = [
            entry.path
            for entry in self._entries
            if entry.path.rpartition("/")[0] not in new_paths
            and get_version(read_stat(f"{root}/{entry.path}")) != versions.get(entry.path)
        ]
        for change in self._changes:
            if is_directory(change.before) and not is_directory(change.after):
                with suppress(FileNotFoundError, NotADirectoryError):
                    children = (
                        f"{change.path}/{child.name}" for child in (root / change.path).iterdir()
                    )
                    paths += [path for path in children if path not in versions]
        if paths:
            raise create_conflict_error(paths)

    def _find_refusal_reason(
        self, hard_links: Mapping[str, bool] | None, is_protected: Callable[[Path], bool]
    ) -> str:
        root, versions = self._overlay.root, self._overlay.initial_versions
        if paths := [path for path in self.changed_paths if is_protected(root / path)]:
            return f"it changes a protected path: {format_paths(paths)}."
        if paths := [
            entry.path
            for entry in self._entries
            if get_version(entry.before) != versions.get(entry.path)
        ]:
            return f"{format_paths(paths)} changed after it began. Run the command again."
        if paths := [item.path for item in self._changes if _separates_links(item, hard_links)]:
            return (
                f"it would separate {format_paths(paths)} from other hard links. "
                "Run the command without a preview."
            )
        return ""


def _separates_links(change: StagedChange, hard_links: Mapping[str, bool] | None) -> bool:
    """Return whether a direct run would also have changed the file's other names."""
    before = change.before
    if not (before and is_file(before) and before.st_nlink > 1) or change.is_metadata_only:
        return False
    return is_file(change.after) if hard_links is None else hard_links.get(change.path, False)
