"""Attributes each inotify event to the command, or to another process.

The command's system calls are known before they execute, so each predicts its events. A predicted
event confirms that the command changed the path. Any other event is another process's write.
"""

# pathlib is slow to import.
# ruff: noqa: PTH208

import os
import stat
import time
from collections.abc import Callable, Iterator

from .inotify import (
    IN_ATTRIB,
    IN_CLOSE_WRITE,
    IN_CREATE,
    IN_DELETE,
    IN_ISDIR,
    IN_MODIFY,
    IN_MOVED_FROM,
    IN_MOVED_TO,
    DirectoryWatches,
)
from .operations import AT_REMOVEDIR, RENAME_EXCHANGE, Operation, try_lstat

_EVENT_MASKS = {"create": IN_CREATE, "remove": IN_DELETE, "setattr": IN_ATTRIB | IN_MODIFY}
_RACE_TIMEOUT_SECONDS = 0.05

type _Stat = tuple[int, int, int, int, int]
"""The fields of `FileStat`."""


class _Prediction:
    """One event that a resumed system call causes if it succeeds."""

    __slots__ = ("deadline", "link_source", "mask", "moves", "path")

    def __init__(self, path: str, mask: int) -> None:
        self.path = path
        self.mask = mask
        self.deadline = time.monotonic() + _RACE_TIMEOUT_SECONDS
        self.link_source = ""
        self.moves: list[tuple[str, str]] = []
        """For a rename, the source and destination of every entry that moves."""


class WriteTracker:
    def __init__(self, root: str) -> None:
        self._prefix = f"{root}/"
        self._watches = DirectoryWatches(root)
        self.event_descriptor: int | None = self._watches.descriptor
        self.directories = self._watches.watch_ids
        self._initial_stats: dict[str, _Stat | None] = {}
        self._changed_paths: set[str] = set()
        self._external_paths: set[str] = set()
        self._external_subtrees: set[str] = set()
        self._origins: dict[str, set[str]] = {}
        self._predictions_by_path: dict[str, list[_Prediction]] = {}
        self._predictions_by_thread: dict[int, list[_Prediction]] = {}
        self._next_expiry_time = 0.0
        self._rename_cookies: set[int] = set()
        self._open_counts: dict[str, int] = {}
        """By path, how many writable descriptions the command has open."""
        self._file_watch_ids: dict[str, int] = {}
        self._last_opened_path = ""
        self._link_groups: dict[str, set[str]] = {}
        """By path, the names that share its inode: an external write to one changes them all."""
        # The rest concerns only files with several hard links, by inode number.
        self._link_names: dict[int, set[str]] = {}
        self._link_stats: dict[int, _Stat] = {}
        self._unwritten_stats: dict[int, _Stat | None] = {}
        """For files that the command renamed or linked, and has not written."""
        self._has_scanned_links = False

    def handle_operation(self, operation: Operation) -> None:
        """Record the state that `operation` is about to change. Process queued events first."""
        self._expire_predictions(operation.thread_id)
        self._last_opened_path = ""
        if operation.kind == "link":
            self._handle_link(operation)
        elif operation.kind == "setattr" and f"{operation.path}/" == self._prefix:
            self._store_initial_stat(f"{self._prefix}.", try_lstat(operation.path))
            self._changed_paths.add(f"{self._prefix}.")
            self._watches.watch_directory(operation.path)
        elif not self._record_path(operation.path):
            return
        elif operation.kind == "open":
            self._handle_open(operation)
        elif operation.kind == "rename":
            self._handle_rename(operation)
        elif operation.kind != "remove" or _has_removable_type(operation):
            self._predict_event(operation, operation.path, _EVENT_MASKS[operation.kind])
            if operation.kind == "setattr":
                self._record_hard_links(operation.path, try_lstat(operation.path))

    def cancel_operation(self, operation: Operation) -> None:
        """Revert the last `handle_operation`, whose system call did not execute."""
        self._expire_predictions(operation.thread_id)
        if self._open_counts.get(self._last_opened_path):
            self._open_counts[self._last_opened_path] -= 1

    def process_events(self) -> None:
        exited_threads = []
        if (now := time.monotonic()) > self._next_expiry_time:
            self._next_expiry_time = now + _RACE_TIMEOUT_SECONDS
            exited_threads = [
                thread_id
                for thread_id in self._predictions_by_thread
                if not try_lstat(f"/proc/{thread_id}")
            ]
        for path, mask, cookie in self._watches.read_events():
            if self._consume_event(path, mask, cookie):
                self._changed_paths.add(path)
                continue
            self._external_paths.add(path)
            if mask & (IN_MODIFY | IN_ATTRIB):
                self._external_paths.update(self._link_groups.get(path, ()))
            if mask & IN_ISDIR and mask & (IN_MOVED_FROM | IN_MOVED_TO):
                self._external_subtrees.add(path)
                self._watches.invalidate_subtree(path)
        for thread_id in exited_threads:
            self._expire_predictions(thread_id)

    def build_records(self) -> list[tuple[object, ...]]:
        """Return (path, initial stat, final stat, is concurrent, origins) for each changed path."""
        self.process_events()
        final_stats = {
            path: _to_stat(try_lstat(path)) if path.rpartition("/")[0] in self.directories else None
            for path in self._changed_paths
        }
        self.process_events()  # A write that a final stat includes is now attributed.
        start = len(self._prefix)
        return [
            (
                path[start:],
                self._initial_stats.get(path),
                final_stat,
                self._is_external(path) or self._is_written_through_link(path, final_stat),
                [origin[start:] for origin in self._origins.get(path, ())],
            )
            for path, final_stat in final_stats.items()
        ]

    def _is_external(self, path: str) -> bool:
        if path in self._external_paths:
            return True
        while self._external_subtrees and (path := path.rpartition("/")[0]):
            if path in self._external_subtrees:
                return True
        return False

    def _is_written_through_link(self, path: str, final_stat: _Stat | None) -> bool:
        """Detect an external write through a name that is not watched."""
        if not final_stat or path not in self._link_names.get(final_stat[1], ()):
            return False
        expected = self._unwritten_stats.get(final_stat[1])
        return expected is not None and expected[2:4] != final_stat[2:4]

    def _record_path(self, path: str) -> bool:
        """Watch `path` and store its initial stat. Return False if it is not in the workspace."""
        if not path.startswith(self._prefix):
            return False
        parent = path.rpartition("/")[0]
        if not self._check_after_race(parent, lambda: self._watches.watch_directory(parent)):
            return False
        if path not in self._initial_stats:
            self._store_initial_stat(path, try_lstat(path))
        return True

    def _store_initial_stat(self, path: str, result: os.stat_result | None) -> None:
        current = _to_stat(result)
        if result and current and not stat.S_ISDIR(result.st_mode):
            if result.st_nlink > 1:
                self._link_stats.setdefault(result.st_ino, current)
            # Removing or renaming one hard link changes the ctime of the others.
            if (earlier := self._link_stats.get(result.st_ino)) and earlier[:4] == current[:4]:
                current = earlier
        self._initial_stats.setdefault(path, current)

    def _check_after_race(self, path: str, check: Callable[[], bool]) -> bool:
        """Return `check()`, retrying while another thread's call on `path` may be running."""
        while not check():
            predictions = self._predictions_by_path.get(path)
            if not predictions or time.monotonic() > predictions[-1].deadline:
                return False
            time.sleep(0.0005)
            self.process_events()
        return True

    def _handle_open(self, operation: Operation) -> None:
        path = operation.path
        # A failed open has no close event, so its count would hide another process's close.
        if not self._check_after_race(path, lambda: _can_open_workspace_file(operation)):
            return
        if result := try_lstat(path):
            self._record_hard_links(path, result)
            self._file_watch_ids[path] = self._watches.separate_close_events(path)
        if operation.flags & os.O_CREAT:
            self._predict_event(operation, path, IN_CREATE)
        if operation.flags & (os.O_WRONLY | os.O_RDWR):
            self._open_counts[path] = self._open_counts.get(path, 0) + 1
            self._last_opened_path = path
        elif result and operation.flags & os.O_TRUNC:
            self._predict_event(operation, path, IN_MODIFY)

    def _handle_link(self, operation: Operation) -> None:
        if not self._record_path(operation.destination):
            return
        prediction = self._predict_event(operation, operation.destination, IN_CREATE)
        if self._record_path(operation.path) and (result := try_lstat(operation.path)):
            prediction.link_source = operation.path
            self._record_new_name(operation.path, operation.destination, result)

    def _handle_rename(self, operation: Operation) -> None:
        source, destination = operation.path, operation.destination
        # The workspace is a mount point, so a rename out of it fails with EXDEV.
        if not self._record_path(destination):
            return
        prediction = self._predict_event(operation, source, IN_MOVED_FROM)
        prediction.moves = self._record_moves(source, destination)
        if operation.flags & RENAME_EXCHANGE:
            prediction.moves += self._record_moves(destination, source)
            self._predict_event(operation, destination, IN_MOVED_FROM)

    def _record_moves(self, source: str, destination: str) -> list[tuple[str, str]]:
        moves = []
        for path, result in self._walk_tree(source, watch=True):
            new_path = destination + path[len(source) :]
            moves.append((path, new_path))
            self._store_initial_stat(path, result)
            if result.st_nlink > 1 and not stat.S_ISDIR(result.st_mode):
                self._record_new_name(path, new_path, result)
        return moves

    def _record_new_name(self, path: str, new_path: str, result: os.stat_result) -> None:
        self._link_names.setdefault(result.st_ino, set()).update((path, new_path))
        if self._initial_stats.get(path) and path not in self._changed_paths:
            self._unwritten_stats.setdefault(result.st_ino, _to_stat(result))

    def _walk_tree(self, top: str, watch: bool) -> Iterator[tuple[str, os.stat_result]]:
        pending = [top]
        while pending:
            if not (result := try_lstat(path := pending.pop())):
                continue
            yield path, result
            if stat.S_ISDIR(result.st_mode) and (not watch or self._watches.watch_directory(path)):
                try:
                    pending += [f"{path}/{name}" for name in os.listdir(path)]
                except FileNotFoundError, NotADirectoryError, PermissionError:
                    continue

    def _record_hard_links(self, path: str, result: os.stat_result | None) -> None:
        """A write to `path` also changes its other names, for which inotify reports nothing."""
        if result:
            self._unwritten_stats.pop(result.st_ino, None)
        if not result or result.st_nlink < 2 or stat.S_ISDIR(result.st_mode):
            return
        names = self._find_link_names(result) | {path}
        if len(names) < result.st_nlink and not self._has_scanned_links:
            self._has_scanned_links = True
            for name, entry in self._walk_tree(self._prefix[:-1], watch=False):
                if entry.st_nlink > 1 and not stat.S_ISDIR(entry.st_mode):
                    self._link_names.setdefault(entry.st_ino, set()).add(name)
            names |= self._find_link_names(result)
        self._changed_paths.update([name for name in names if self._record_path(name)])
        self._link_groups |= dict.fromkeys(names, names)
        if not names.isdisjoint(self._external_paths):
            self._external_paths |= names

    def _find_link_names(self, result: os.stat_result) -> set[str]:
        return {
            name
            for name in self._link_names.get(result.st_ino, ())
            if (current := try_lstat(name)) and os.path.samestat(current, result)
        }

    def _predict_event(self, operation: Operation, path: str, mask: int) -> _Prediction:
        prediction = _Prediction(path, mask)
        self._predictions_by_path.setdefault(path, []).append(prediction)
        self._predictions_by_thread.setdefault(operation.thread_id, []).append(prediction)
        return prediction

    def _expire_predictions(self, thread_id: int) -> None:
        """The thread's previous system call has returned, so its remaining events never come."""
        for prediction in self._predictions_by_thread.pop(thread_id, ()):
            if prediction in (predictions := self._predictions_by_path[prediction.path]):
                predictions.remove(prediction)

    def _consume_event(self, path: str, mask: int, cookie: int) -> bool:
        """Return whether the command caused the event."""
        if mask & IN_MOVED_TO:
            return cookie in self._rename_cookies
        if mask & (IN_MODIFY | IN_CLOSE_WRITE) and (open_count := self._open_counts.get(path)):
            if mask & IN_CLOSE_WRITE:
                self._open_counts[path] -= 1
                if open_count == 1 and path in self._file_watch_ids:
                    self._watches.remove_watch(self._file_watch_ids.pop(path))
            return True
        predictions = self._predictions_by_path.get(path, [])
        # The newest first: an older one may belong to a failed call of an exited process.
        prediction = next((item for item in reversed(predictions) if item.mask & mask), None)
        if not prediction:
            return False
        predictions.remove(prediction)
        if mask & IN_DELETE:  # An unlinked file has no further events.
            self._open_counts.pop(path, None)
            self._origins.pop(path, None)
            self._link_groups.pop(path, set()).discard(path)
        elif mask & IN_MOVED_FROM:
            self._rename_cookies.add(cookie)
            self._apply_moves(prediction.moves, keep_sources=False)
        elif prediction.link_source:
            self._apply_moves([(prediction.link_source, path)], keep_sources=True)
        return True

    def _apply_moves(self, moves: list[tuple[str, str]], keep_sources: bool) -> None:
        """Transfer each source's state, so that a user's write is followed through a rename."""
        states = []
        for source, destination in moves:  # Read every state first: an exchange has cycles.
            origins = set(self._origins.get(source, ()))
            if self._initial_stats.get(source):
                origins.add(source)
            open_count = 0 if keep_sources else self._open_counts.pop(source, 0)
            states.append((destination, origins, open_count, self._is_external(source)))
            self._changed_paths.update((source, destination))
            self._initial_stats.setdefault(destination, None)
            if keep_sources or source in self._link_groups:
                group = self._link_groups.setdefault(source, {source})
                group.add(destination)
                self._link_groups[destination] = group
        for destination, origins, open_count, is_external in states:
            self._origins[destination], self._open_counts[destination] = origins, open_count
            if is_external:
                self._external_paths.add(destination)
        self._watches.move_directories(moves)


def _to_stat(result: os.stat_result | None) -> _Stat | None:
    if not result:
        return None
    return result.st_mode, result.st_ino, result.st_size, result.st_mtime_ns, result.st_ctime_ns


def _has_removable_type(operation: Operation) -> bool:
    result = try_lstat(operation.path)
    return not result or stat.S_ISDIR(result.st_mode) == bool(operation.flags & AT_REMOVEDIR)


def _can_open_workspace_file(operation: Operation) -> bool:
    """Predict whether the open succeeds, on a file that no mount of the sandbox hides."""
    path, flags = operation.path, operation.flags
    if result := try_lstat(path):
        if not stat.S_ISREG(result.st_mode) or (flags & os.O_CREAT and flags & os.O_EXCL):
            return False
    elif flags & os.O_CREAT:
        result = try_lstat(path := path.rpartition("/")[0])
    sandbox_path = operation.get_sandbox_path(path)
    sandbox_result = try_lstat(sandbox_path)
    return bool(
        result
        and sandbox_result
        and os.path.samestat(result, sandbox_result)
        and os.access(sandbox_path, os.W_OK)
    )
