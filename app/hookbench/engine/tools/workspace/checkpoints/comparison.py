"""Finds the changes between two snapshots, and decides which of them a command made."""

import posixpath
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Literal, NamedTuple

from hookbench.engine.tools.checkpointer import FileVersion, WriteAttribution
from hookbench.engine.tools.workspace.checkpoints.directories import (
    ROOT_PATH,
    get_parent,
    iter_ancestors,
    join_path,
)
from hookbench.engine.tools.workspace.checkpoints.file_state import ABSENT, FileState
from hookbench.engine.tools.workspace.checkpoints.snapshots import Listing, Snapshot
from hookbench.engine.tools.workspace.checkpoints.store import CheckpointStore

type Attribution = Literal["tool", "unverified", "shared", "unknown"]
"""Who made a change.

`unverified`: an unmonitored command, or anyone meanwhile. `shared`: the tool and someone else.
`unknown`: anyone, during or after a call whose process died.
"""


class PathChange(NamedTuple):
    path: str
    before: FileState
    after: FileState
    attribution: Attribution = "tool"


class HardLinkIndex:
    def __init__(self, states: Iterable[tuple[str, FileState]]) -> None:
        self._paths: defaultdict[tuple[int, int], list[str]] = defaultdict(list)
        for path, state in states:
            if state.link_count > 1:
                self._paths[state.inode, state.mtime_ns].append(path)

    def add_links(self, path: str, state: FileState) -> FileState:
        paths = self._paths.get((state.inode, state.mtime_ns), ())
        return state._replace(links=[other for other in paths if other != path])


class SnapshotReader:
    """Looks up paths in a snapshot, loading each listing once."""

    def __init__(self, store: CheckpointStore, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self._store = store
        self._listings: dict[str, Listing] = {}

    def get_listing(self, directory: str) -> Listing:
        if directory not in self._listings:
            self._listings[directory] = self.snapshot.load_listing(self._store, directory)
        return self._listings[directory]

    def get_state(self, path: str) -> FileState:
        if path == ROOT_PATH:
            return self.snapshot.root_state
        state = self.get_listing(get_parent(path)).get(posixpath.basename(path), ABSENT)
        return self._hard_links.add_links(path, state) if state.link_count > 1 else state

    @cached_property
    def _hard_links(self) -> HardLinkIndex:
        return HardLinkIndex(
            (join_path(directory, name), state)
            for directory, summary in self.snapshot.directories.items()
            if summary.has_hard_links
            for name, state in self.get_listing(directory).items()
        )


def iter_changes(before: SnapshotReader, after: SnapshotReader) -> Iterator[PathChange]:
    """Yield the changed paths, except below a directory that either snapshot could not list."""
    old, new = before.snapshot.directories, after.snapshot.directories
    unknown = {
        d for side in (old, new) for d, summary in side.items() if not summary.listing_digest
    }
    old_root, new_root = before.snapshot.root_state, after.snapshot.root_state
    if old_root.kind == new_root.kind and old_root.mode != new_root.mode:
        yield PathChange(ROOT_PATH, old_root, new_root)
    for directory in old.keys() | new.keys():
        old_summary, new_summary = old.get(directory), new.get(directory)
        if old_summary and new_summary and old_summary.listing_digest == new_summary.listing_digest:
            continue
        if not unknown.isdisjoint((ROOT_PATH, directory, *iter_ancestors(directory))):
            continue
        old_listing, new_listing = before.get_listing(directory), after.get_listing(directory)
        for name in old_listing.keys() | new_listing.keys():
            first, last = old_listing.get(name, ABSENT), new_listing.get(name, ABSENT)
            is_same_inode = (first.inode, first.link_count) == (last.inode, last.link_count)
            if not (is_same_inode and first.is_equivalent(last)):
                path = join_path(directory, name)
                yield PathChange(path, before.get_state(path), after.get_state(path))


def get_scan_scope(report: WriteAttribution | None) -> set[str] | None:
    """Return the directories in which the command may have changed an entry, or None for all."""
    if report is None or report.incomplete_reason:
        return None
    paths = report.initial_stats
    return {ROOT_PATH, *paths, *(parent for path in paths for parent in iter_ancestors(path))}


def attribute_changes(
    changes: Iterable[PathChange], before: SnapshotReader, report: WriteAttribution | None
) -> Iterator[PathChange]:
    """Yield the changes that the command made, or may have made."""
    reported: Mapping[str, FileVersion | None] = report.initial_stats if report else {}

    def matches_checkpoint(path: str, version: FileVersion | None) -> bool:
        state = before.get_state(path)
        if state.matches_version(version):
            return True
        # The command may have changed this inode earlier, through another hard link.
        is_same_inode = version is not None and version[1] == state.inode
        return is_same_inode and any(
            link in reported and state.matches_version(reported[link]) for link in state.links
        )

    shared_paths = report.find_shared_paths(matches_checkpoint) if report else frozenset()
    final_versions = report.final_stats if report else {}
    for change in changes:
        names = [change.path]
        if change.before.inode == change.after.inode:
            names += (*change.before.links, *change.after.links)
        kinds = {change.before.kind, change.after.kind}
        is_shared = not shared_paths.isdisjoint(names) or (
            change.path in final_versions
            and not change.after.matches_version(final_versions[change.path])
        )
        # Creating or removing a directory cannot overwrite what another process put in it.
        if is_shared and kinds != {"absent", "directory"}:
            yield change._replace(attribution="shared")
        elif any(name in reported for name in names):
            yield change
        elif report is None or report.incomplete_reason:
            yield change._replace(attribution="unverified")
