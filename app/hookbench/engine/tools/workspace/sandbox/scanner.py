"""Finds the files to hide and the git directories to protect in a directory tree."""

import os
import socket
import stat
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from hookbench.engine.errors import ToolError
from hookbench.engine.tools.read_filter import ReadFilter
from hookbench.engine.utils.secret_files import is_secret_file

MAX_ENTRIES = 2_000_000
_MIN_COLLAPSED_FILES = 20
"""A directory with this many hidden files and no others is hidden with a single mount."""
_TIMESTAMP_RESOLUTION_NS = 2_000_000_000
_MAX_CACHED_TREES = 8


@dataclass(slots=True)
class TreeScan:
    hidden_files: list[Path] = field(default_factory=list)
    """Includes the files in `hidden_directories`, and the targets of hidden symbolic links."""
    hidden_links: list[Path] = field(default_factory=list)
    hidden_directories: list[Path] = field(default_factory=list)
    unlistable_directories: list[Path] = field(default_factory=list)
    git_directories: list[Path] = field(default_factory=list)
    working_trees: list[Path] = field(default_factory=list)
    """The directories that have a `.git` entry."""

    def add_scan(self, other: TreeScan) -> None:
        self.hidden_files += other.hidden_files
        self.hidden_links += other.hidden_links
        self.hidden_directories += other.hidden_directories
        self.unlistable_directories += other.unlistable_directories
        self.git_directories += other.git_directories
        self.working_trees += other.working_trees


@dataclass(slots=True)
class _Listing:
    signature: tuple[int, int] | None
    subdirectories: list[str] = field(default_factory=list)
    hidden_files: list[str] = field(default_factory=list)
    sockets: list[str] = field(default_factory=list)
    entry_count: int = 0
    is_git_directory: bool = False
    is_working_tree: bool = False
    is_withheld: bool = False

    @property
    def has_visible_files(self) -> bool:
        return self.entry_count > len(self.subdirectories) + len(self.hidden_files)


class TreeScanner:
    """Lists a directory again only if its ctime has changed, which a command cannot forge."""

    def __init__(self) -> None:
        self._cache: dict[object, dict[str, _Listing]] = {}

    def scan_tree(
        self, root: Path, read_filter: ReadFilter, excluded_paths: Collection[Path] = ()
    ) -> TreeScan:
        """Scan the resolved `root` without following symbolic links. Any thread may call it."""
        key = root, read_filter.cache_key
        cached, listings = self._cache.pop(key, {}), dict[str, _Listing]()
        excluded = set(map(str, excluded_paths))
        scan, entry_count, pending = TreeScan(), 0, [(str(root), False)]
        while pending:
            directory, is_in_git = pending.pop()
            if directory in excluded:
                continue
            try:
                listing = _list_directory(directory, cached.get(directory), read_filter, is_in_git)
            except FileNotFoundError, NotADirectoryError:
                continue
            except OSError:
                scan.unlistable_directories.append(Path(directory))
                continue
            listings[directory] = listing
            if (entry_count := entry_count + listing.entry_count) > MAX_ENTRIES:
                raise ToolError(
                    f"The sandbox cannot check more than {MAX_ENTRIES:,} files for secrets. "
                    f"The user can choose a smaller workspace than {root}."
                )
            for subdirectory in listing.subdirectories:
                pending.append((subdirectory, is_in_git or listing.is_git_directory))
            if listing.hidden_files or listing.sockets:
                scan.hidden_files += _iter_hidden_targets(listing)
                scan.hidden_links += map(Path, filter(os.path.islink, listing.hidden_files))
            if listing.is_git_directory:
                scan.git_directories.append(Path(directory))
            if listing.is_working_tree:
                scan.working_trees.append(Path(directory))
            if listing.is_withheld:
                scan.hidden_directories.append(Path(directory))
        if len(scan.hidden_files) >= _MIN_COLLAPSED_FILES:
            scan.hidden_directories += _find_hidden_directories(listings, root)
        self._cache = dict([*self._cache.copy().items(), (key, listings)][-_MAX_CACHED_TREES:])
        return scan


def find_hard_links(root: Path, files: Iterable[Path]) -> list[Path]:
    """Return every name below `root` of those `files` that have several names."""
    file_ids = set()
    for file in files:
        with suppress(OSError):
            if (result := file.stat()).st_nlink > 1 and stat.S_ISREG(result.st_mode):
                file_ids.add((result.st_dev, result.st_ino))
    links = []
    for directory, _, names in os.walk(root) if file_ids else ():
        for name in names:
            with suppress(OSError):
                result = os.lstat(f"{directory}/{name}")
                if (result.st_dev, result.st_ino) in file_ids:
                    links.append(Path(directory, name))
    return links


def _list_directory(
    directory: str, cached: _Listing | None, read_filter: ReadFilter, is_in_git: bool
) -> _Listing:
    result = os.lstat(directory)
    signature = result.st_ino, result.st_ctime_ns
    if cached and cached.signature == signature:
        return cached
    # A second change within the resolution of the timestamps would leave the signature equal.
    is_stable = time.time_ns() - result.st_ctime_ns > _TIMESTAMP_RESOLUTION_NS
    if not os.access(directory, os.X_OK):  # Its files cannot be hidden one by one.
        raise PermissionError(directory)
    entries = list(os.scandir(directory))
    names = {entry.name.lower() for entry in entries}
    listing = _Listing(
        signature if is_stable else None,
        entry_count=len(entries),
        is_git_directory=directory.lower().endswith("/.git")
        or names >= {"head", "objects", "refs"}
        or names >= {"head", "commondir"},
        is_working_tree=".git" in names,
        is_withheld=read_filter.is_directory_withheld(Path(directory)),
    )
    for entry in entries:
        if entry.is_dir(follow_symlinks=False):
            listing.subdirectories.append(entry.path)
        elif not (entry.is_file(follow_symlinks=False) or entry.is_symlink()):
            if Path(entry.path).is_socket():
                listing.sockets.append(entry.path)
        elif is_secret_file(entry.path):
            if not (is_in_git or listing.is_git_directory):  # A branch can have any name.
                listing.hidden_files.append(entry.path)
        elif not read_filter.is_readable(Path(entry.path)):
            listing.hidden_files.append(entry.path)
    return listing


def _iter_hidden_targets(listing: _Listing) -> Iterator[Path]:
    for file in map(Path, listing.hidden_files):
        if not file.is_symlink():
            yield file
        elif file.is_file():
            yield file.resolve()
    yield from map(Path, filter(_is_socket_bound, listing.sockets))


def _is_socket_bound(path: str) -> bool:
    """A stale socket stays visible, so that the next server can delete it."""
    # Connecting a datagram socket sends nothing, and a stream server never notices it.
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as client:
        try:
            client.connect(path)
        except OSError as error:
            return not isinstance(error, ConnectionRefusedError | FileNotFoundError)
    return True


def _find_hidden_directories(listings: dict[str, _Listing], root: Path) -> list[Path]:
    """Return the topmost directories below `root` that hold only hidden files, and many."""
    hidden_counts: dict[str, int] = {}
    for directory, listing in reversed(listings.items()):  # Children precede their parent.
        children = listing.subdirectories
        if not listing.has_visible_files and all(child in hidden_counts for child in children):
            hidden_counts[directory] = len(listing.hidden_files) + sum(
                hidden_counts[child] for child in children
            )
    hidden_counts.pop(str(root), None)
    return [
        Path(directory)
        for directory, count in hidden_counts.items()
        if count >= _MIN_COLLAPSED_FILES and directory.rpartition("/")[0] not in hidden_counts
    ]
