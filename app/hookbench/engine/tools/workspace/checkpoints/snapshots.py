"""Snapshots of a tree. Only a directory whose `lstat` results changed is loaded or stored again."""

import os
import shutil
import stat
import threading
import zlib
from collections import deque
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from hookbench.engine.errors import FileError
from hookbench.engine.tools.workspace.checkpoints import limits
from hookbench.engine.tools.workspace.checkpoints.directories import (
    ROOT_PATH,
    join_path,
    open_directory,
)
from hookbench.engine.tools.workspace.checkpoints.file_state import (
    ABSENT,
    FileState,
    build_state,
    get_file_version,
    read_state,
)
from hookbench.engine.tools.workspace.checkpoints.repositories import compute_repository_signature
from hookbench.engine.tools.workspace.checkpoints.store import CheckpointStore

type Listing = dict[str, FileState]


class DirectorySummary(NamedTuple):
    listing_digest: str
    """Of the states of its entries. Empty if they are unknown."""
    signature: int = 0
    """The hash of its entries' names and `lstat` results. 0 forces a comparison of each entry."""
    subdirectories: Sequence[str] = ()
    entry_count: int = 0
    stored_bytes: int = 0
    has_hard_links: bool = False
    gaps: Sequence[Sequence[str]] = ()
    """The path and the gap code of each entry whose content is not stored."""


@dataclass(slots=True)
class Snapshot:
    root_state: FileState = ABSENT
    directories: dict[str, DirectorySummary] = field(default_factory=dict)
    digest: str = ""
    repositories: dict[str, int] = field(default_factory=dict)
    """By directory that contains a `.git`, its signature."""

    def load_listing(self, store: CheckpointStore, directory: str) -> Listing:
        if not ((summary := self.directories.get(directory)) and summary.listing_digest):
            return {}
        listing = store.read_json(summary.listing_digest)
        return {name: FileState.from_json(fields) for name, fields in listing.items()}

    def iter_digests(self, store: CheckpointStore) -> Iterator[str]:
        """Yield the digest of all content that the snapshot references."""
        yield self.digest
        for directory, summary in self.directories.items():
            yield summary.listing_digest
            yield from (state.digest for state in self.load_listing(store, directory).values())


def load_snapshot(store: CheckpointStore, digest: str) -> Snapshot:
    root_state, directories, repositories = store.read_json(digest)
    summaries = {path: DirectorySummary._make(fields) for path, fields in directories.items()}
    return Snapshot(FileState.from_json(root_state), summaries, digest, repositories)


def load_latest_snapshot(store: CheckpointStore, root: Path) -> Snapshot:
    """Return the last snapshot of `root` from any conversation, or an empty one."""
    query = "SELECT digest FROM latest_snapshots WHERE root = ?"
    if row := store.db.execute(query, (os.fsencode(root),)).fetchone():
        with suppress(FileError):
            return load_snapshot(store, row[0])
    return Snapshot()


class ScanCancelledError(Exception):
    """The scan's `cancellation` event was set."""


@dataclass(slots=True)
class _ChangedDirectory:
    signature: int
    subdirectories: list[str]
    listing: Listing
    unread_sizes: dict[str, int]
    """By name, the size of each entry whose state in `listing` is still incomplete."""


class TreeScan:
    """Compares the tree at `root` with `previous`. Call `compare_tree`, then one other method."""

    def __init__(
        self,
        root: Path,
        store_directory: Path,
        previous: Snapshot,
        load_listing: Callable[[str], Listing],
        cancellation: threading.Event | None = None,
    ) -> None:
        self.repository_directories: set[str] = set()
        self._root = root
        self._data_directory = store_directory.parent
        self._previous = previous
        self._load_listing = load_listing
        self._cancellation = cancellation or threading.Event()
        self._root_state = ABSENT
        self._summaries: dict[str, DirectorySummary] = {}
        self._changed: dict[str, _ChangedDirectory] = {}
        self._entry_count = 0
        self._excluded_path = os.path.relpath(self._data_directory.resolve(), root)

    def compare_tree(self, scope: Container[str] | None = None) -> None:
        """With `scope`, assume that the other directories are unchanged, but for hard links."""
        try:
            root_fd = open_directory(self._root)
        except FileNotFoundError:
            return
        except PermissionError:
            self._root_state = build_state(self._root.lstat())
            self._add_unknown_directory(ROOT_PATH, "unreadable")
            return
        try:
            self._root_state = build_state(os.fstat(root_fd))
            queue = deque([ROOT_PATH])
            while queue:
                self._raise_if_cancelled()
                queue += self._compare_directory(root_fd, queue.popleft(), scope)
        finally:
            os.close(root_fd)
        self._apply_size_budget()

    def list_gaps(self) -> list[Sequence[str]]:
        """Return the path and gap code of everything that `store_snapshot` would leave out."""
        gaps = [gap for summary in self._summaries.values() for gap in summary.gaps]
        for directory, changed in self._changed.items():
            gaps += _list_gaps(directory, changed.listing)
            for name in changed.unread_sizes:
                path = join_path(directory, name)
                is_file = changed.listing[name].kind == "file"
                if is_file and not os.access(f"{self._root}/{path}", os.R_OK):
                    gaps.append([path, "unreadable"])
        return gaps

    def store_snapshot(self, store: CheckpointStore) -> Snapshot:
        """Add the changed content to `store`. It is durable after the store's next transaction."""
        while self._changed:
            directory, changed = self._changed.popitem()
            try:
                self._summaries[directory] = self._store_directory(store, directory, changed)
            except FileNotFoundError, NotADirectoryError, PermissionError:
                self._add_unknown_directory(directory, "unstable")
        previous = self._previous
        repositories = {
            directory: compute_repository_signature(self._root, directory)
            for directory in sorted(self.repository_directories)
        }
        is_same = (previous.directories, previous.repositories) == (self._summaries, repositories)
        if previous.digest and is_same and previous.root_state.is_equivalent(self._root_state):
            return previous
        digest = store.add_json([self._root_state, self._summaries, repositories])
        return Snapshot(self._root_state, self._summaries, digest, repositories)

    def _compare_directory(
        self, root_fd: int, directory: str, scope: Container[str] | None
    ) -> Sequence[str]:
        """Return the paths of its subdirectories."""
        summary = self._previous.directories.get(directory)
        if scope is None or not summary or summary.has_hard_links or directory in scope:
            if self._entry_count > limits.MAX_ENTRY_COUNT:
                return self._add_unknown_directory(directory, "count")
            try:
                names, results = self._stat_entries(root_fd, directory)
            except OSError:
                return self._add_unknown_directory(directory, "unreadable")
            checksum = zlib.crc32("/".join(names).encode(errors="surrogatepass"))
            signature = hash((checksum, *map(get_file_version, results)))
            if not summary or summary.signature != signature:
                self._entry_count += len(names)
                changed = self._compare_entries(
                    directory, signature, zip(names, results, strict=True)
                )
                self._changed[directory] = changed
                return changed.subdirectories
        elif directory in self._previous.repositories:
            self.repository_directories.add(directory)
        self._entry_count += summary.entry_count
        self._summaries[directory] = summary
        return summary.subdirectories

    def _stat_entries(self, root_fd: int, directory: str) -> tuple[list[str], list[os.stat_result]]:
        descriptor, lstat = open_directory(directory, root_fd), os.lstat
        try:
            names = os.listdir(descriptor)  # noqa: PTH208
            if limits.GIT_DIRECTORY_NAME in names:
                names.remove(limits.GIT_DIRECTORY_NAME)
                self.repository_directories.add(directory)
            try:
                return names, [lstat(name, dir_fd=descriptor) for name in names]
            except FileNotFoundError:
                results = {}
                for name in names:
                    with suppress(FileNotFoundError):
                        results[name] = lstat(name, dir_fd=descriptor)
                return list(results), list(results.values())
        finally:
            os.close(descriptor)

    def _compare_entries(
        self, directory: str, signature: int, entries: Iterator[tuple[str, os.stat_result]]
    ) -> _ChangedDirectory:
        previous = self._load_listing(directory)
        changed = _ChangedDirectory(signature, [], {}, {})
        for name, result in entries:
            if stat.S_ISDIR(result.st_mode):
                if (path := join_path(directory, name)) == self._excluded_path:
                    continue
                changed.subdirectories.append(path)
            elif (state := previous.get(name)) and state.is_current(result):
                changed.listing[name] = state
                continue
            state = changed.listing[name] = build_state(result)
            if state.kind != "directory" and not state.gap:
                changed.unread_sizes[name] = state.size
        return changed

    def _apply_size_budget(self) -> None:
        """Leave out the largest unread files, until the others fit."""
        directories = self._changed.values()
        unread_bytes = sum(sum(changed.unread_sizes.values()) for changed in directories)
        total_bytes = sum(summary.stored_bytes for summary in self._summaries.values())
        total_bytes += sum(_sum_stored_bytes(changed.listing) for changed in directories)
        excess_bytes = max(
            total_bytes - limits.MAX_TREE_BYTES,
            unread_bytes - shutil.disk_usage(self._data_directory).free // 2,
        )
        if excess_bytes <= 0:
            return
        unread = [(size, name, d) for d in directories for name, size in d.unread_sizes.items()]
        for size, name, changed in sorted(unread, key=lambda item: -item[0]):
            if excess_bytes > 0 and changed.listing[name].kind == "file":
                changed.listing[name] = changed.listing[name]._replace(gap="total")
                del changed.unread_sizes[name]
                excess_bytes -= size

    def _store_directory(
        self, store: CheckpointStore, directory: str, changed: _ChangedDirectory
    ) -> DirectorySummary:
        listing, signature = changed.listing, changed.signature
        descriptor = open_directory(f"{self._root}/{directory}")
        try:
            for name in changed.unread_sizes:
                self._raise_if_cancelled()
                state = read_state(descriptor, name, store.add_content)
                if state.ctime_ns != listing[name].ctime_ns:
                    signature = 0
                listing[name] = state
        finally:
            os.close(descriptor)
        files = [state for state in listing.values() if state.kind != "directory"]
        if any(not state.ctime_ns or state.gap in ("total", "unstable") for state in files):
            signature = 0
        return DirectorySummary(
            store.add_json(listing),
            signature,
            changed.subdirectories,
            len(listing),
            _sum_stored_bytes(listing),
            any(state.link_count > 1 for state in files),
            _list_gaps(directory, listing),
        )

    def _add_unknown_directory(self, directory: str, gap: str) -> Sequence[str]:
        self._summaries[directory] = DirectorySummary("", 0, [], gaps=[[f"{directory}/", gap]])
        return ()

    def _raise_if_cancelled(self) -> None:
        if self._cancellation.is_set():
            raise ScanCancelledError


def take_snapshot(
    store: CheckpointStore,
    root: Path,
    previous: Snapshot,
    scope: Container[str] | None = None,
    cancellation: threading.Event | None = None,
) -> Snapshot:
    scan = TreeScan(
        root, store.directory, previous, lambda d: previous.load_listing(store, d), cancellation
    )
    scan.compare_tree(scope)
    return scan.store_snapshot(store)


def _sum_stored_bytes(listing: Listing) -> int:
    return sum(state.size for state in listing.values() if not state.gap)


def _list_gaps(directory: str, listing: Listing) -> list[Sequence[str]]:
    return [[join_path(directory, name), state.gap] for name, state in listing.items() if state.gap]
