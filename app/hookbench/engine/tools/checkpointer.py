"""How a tool makes its file changes undoable. `workspace.checkpoints` implements it."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Protocol

type FileVersion = tuple[int, int, int, int, int]
"""A file's `st_mode`, `st_ino`, `st_size`, `st_mtime_ns` and `st_ctime_ns`."""


class WriteAttribution(Protocol):
    """The paths that a command changed. The sandbox's `WriteReport` implements and documents it."""

    @property
    def initial_stats(self) -> Mapping[str, FileVersion | None]: ...

    @property
    def final_stats(self) -> Mapping[str, FileVersion | None]: ...

    @property
    def incomplete_reason(self) -> str: ...

    def find_shared_paths(
        self, matches_checkpoint: Callable[[str, FileVersion | None], bool]
    ) -> frozenset[str]: ...


@dataclass(slots=True)
class CommandWrites:
    report: WriteAttribution | None = None
    """Set by the tool once the command has ended, also if cancelled. None if it is unmonitored."""
    open_report_file: Callable[[], BinaryIO | None] = lambda: None
    """Returns a file for the monitor's output, which is read if this process dies."""


class Checkpointer(Protocol):
    """Each `record_*` block raises `ToolError` on entry if its checkpoint cannot be stored."""

    def record_write(
        self, call_id: str, root: Path, paths: Sequence[Path]
    ) -> AbstractAsyncContextManager[None]:
        """Record what the block does to `paths`: resolved, absolute, and under `root`.

        The block may also create their parent directories. If it raises an `Exception`, it must
        have changed nothing.
        """

    def record_command(
        self, call_id: str, root: Path
    ) -> AbstractAsyncContextManager[CommandWrites]:
        """Record what the block does to the tree at `root`."""

    async def describe_write_gaps(self, root: Path, paths: Sequence[Path]) -> list[str]:
        """Return warnings about what `record_write` cannot cover. Nothing is stored."""

    async def describe_command_gaps(self, root: Path | None, *, is_monitored: bool) -> list[str]:
        """Return warnings about what `record_command` cannot cover. Nothing is stored.

        `root` is None without a workspace. `is_monitored` is whether there will be a report.
        """


class _NoCheckpoints:
    _WARNING = "This cannot be undone: a run without a trace has no checkpoints."

    def record_write(
        self, call_id: str, root: Path, paths: Sequence[Path]
    ) -> AbstractAsyncContextManager[None]:
        return nullcontext()

    def record_command(
        self, call_id: str, root: Path
    ) -> AbstractAsyncContextManager[CommandWrites]:
        return nullcontext(CommandWrites())

    async def describe_write_gaps(self, root: Path, paths: Sequence[Path]) -> list[str]:
        return [self._WARNING]

    async def describe_command_gaps(self, root: Path | None, *, is_monitored: bool) -> list[str]:
        return [self._WARNING]


NO_CHECKPOINTS: Checkpointer = _NoCheckpoints()
