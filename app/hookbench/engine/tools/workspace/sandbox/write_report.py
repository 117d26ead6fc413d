"""Which workspace paths one command changed, and which of those another process also wrote."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self


class FileStat(NamedTuple):
    """The fields of an `lstat` result that identify one version of a file."""

    mode: int
    inode: int
    size: int
    mtime_ns: int
    ctime_ns: int

    @classmethod
    def from_stat(cls, result: os.stat_result) -> Self:
        return cls(
            result.st_mode, result.st_ino, result.st_size, result.st_mtime_ns, result.st_ctime_ns
        )


@dataclass(frozen=True, slots=True)
class WriteReport:
    """Paths are relative to the workspace, which is ".". A directory rename lists every entry."""

    initial_stats: Mapping[str, FileStat | None] = frozendict()
    """By path that the command changed, its stat just before the first change. None if absent."""
    final_stats: Mapping[str, FileStat | None] = frozendict()
    """Their stats when monitoring ended. If a later scan differs, another process wrote since."""
    concurrent_paths: frozenset[str] = frozenset()
    """The changed paths that another process was seen to write."""
    origins: Mapping[str, Sequence[str]] = frozendict()
    """By destination of a rename or link, the changed paths that its file had before."""
    incomplete_reason: str = ""
    """If set, the command may have changed other paths too, and no attribution is reliable."""

    def find_shared_paths(
        self, matches_checkpoint: Callable[[str, FileStat | None], bool]
    ) -> frozenset[str]:
        """Return the changed paths that also hold another process's write, which undo must skip.

        `matches_checkpoint(path, stat)` returns whether the checkpoint recorded that version of
        `path`. It must ignore a directory's size and times, which change with its entries.
        """
        written_before = {
            path for path, stat in self.initial_stats.items() if not matches_checkpoint(path, stat)
        }
        moved = {
            path for path, origins in self.origins.items() if not written_before.isdisjoint(origins)
        }
        return self.concurrent_paths | written_before | moved
