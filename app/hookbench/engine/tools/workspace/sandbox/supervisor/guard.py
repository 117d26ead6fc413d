"""Enforces what mounts cannot: hard links that leave the workspace, and mounts that are lost."""

# pathlib is slow to import.
# ruff: noqa: PTH112, PTH123

import _signal  # type: ignore[import-not-found]
import errno
import marshal
import os
import stat

from .inotify import ReplacementWatches
from .operations import Operation, try_lstat
from .seccomp import Notification

LINKED_FILE, REPLACED_PATH = "linked", "replaced"
_MODE_INDEXES = {"chmod": 1, "fchmod": 1, "fchmodat": 2, "fchmodat2": 2}
_MAX_LOGGED_FILES = 1000


class Guard:
    """`rules_path` holds the marshalled writable roots and mount points. Events are appended."""

    def __init__(self, rules_path: str, process_id: int) -> None:
        self._roots: list[str] = []
        mount_points: list[str] = []
        if rules_path:
            with open(rules_path, "rb") as stream:
                self._roots, mount_points = marshal.load(stream)
        self._prefixes = tuple(f"{root}/" for root in self._roots)
        self._mounted_files = {path for path in mount_points if not os.path.isdir(path)}
        self._rules_path = rules_path
        self._process_id = process_id
        self._watches = ReplacementWatches(mount_points)
        self.event_descriptor = self._watches.descriptor
        self._has_lost_mount = False
        self._refused_paths: set[str] = set()
        self._external_file_ids: set[tuple[int, int]] | None = None

    def check_mounts(self) -> bool:
        """Return whether every mount is intact. If not, kill the command."""
        for path in self._watches.read_replaced_paths():
            self._log_event(REPLACED_PATH, path)
            if not self._has_lost_mount:
                self._has_lost_mount = True
                try:  # noqa: SIM105
                    os.killpg(self._process_id, _signal.SIGKILL)
                except ProcessLookupError:
                    pass
        return not self._has_lost_mount

    def check_operation(self, operation: Operation, notification: Notification) -> int:
        """Return the errno with which `operation` must fail, or 0."""
        # The mount would refuse these too, unless it is lost just after the call is resumed.
        if operation.path in self._mounted_files or operation.destination in self._mounted_files:
            if operation.kind in ("remove", "rename"):
                return errno.EBUSY
            if operation.kind == "setattr" or _is_opened_for_writing(operation):
                return errno.EROFS
        return 0 if self._check_hard_links(operation, notification) else errno.EPERM

    def _check_hard_links(self, operation: Operation, notification: Notification) -> bool:
        """Return False if `operation` would change a file that also has a name outside."""
        path = operation.path
        if operation.kind not in ("open", "setattr") or not path.startswith(self._prefixes):
            return True
        result = try_lstat(path)
        if not (result and stat.S_ISREG(result.st_mode) and result.st_nlink > 1):
            return True
        if _is_file_unchanged(operation, notification, result):
            return True
        if self._external_file_ids is None:
            # One scan suffices, because the command cannot link across mounts.
            self._external_file_ids = _find_external_file_ids(self._roots)
        if (result.st_dev, result.st_ino) not in self._external_file_ids:
            return True
        if path not in self._refused_paths and len(self._refused_paths) < _MAX_LOGGED_FILES:
            self._refused_paths.add(path)
            self._log_event(LINKED_FILE, path)
        return False

    def _log_event(self, kind: str, path: str) -> None:
        try:
            with open(self._rules_path, "ab") as stream:
                marshal.dump((kind, path), stream)
        except OSError:  # Enforcement must not depend on the log.
            pass


def _is_opened_for_writing(operation: Operation) -> bool:
    """Return whether `operation` opens an existing file so that it can be changed."""
    flags = operation.flags
    if operation.kind != "open" or (flags & os.O_CREAT and flags & os.O_EXCL):
        return False
    return bool(flags & (os.O_WRONLY | os.O_RDWR | os.O_TRUNC))


def _is_file_unchanged(
    operation: Operation, notification: Notification, result: os.stat_result
) -> bool:
    if operation.kind == "open":
        return not _is_opened_for_writing(operation)
    index = _MODE_INDEXES.get(notification.name)
    return bool(index and not (notification.arguments[index] ^ result.st_mode) & 0o7777)


def _find_external_file_ids(roots: list[str]) -> set[tuple[int, int]]:
    """Return the device and inode of each file with more links than names below `roots`."""
    missing_counts: dict[tuple[int, int], int] = {}
    pending = list(roots)
    while pending:
        try:
            entries = list(os.scandir(pending.pop()))
        except OSError:
            continue
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                pending.append(entry.path)
            elif (result := try_lstat(entry.path)) and result.st_nlink > 1:
                file_id = result.st_dev, result.st_ino
                missing_counts[file_id] = missing_counts.get(file_id, result.st_nlink) - 1
    return {file_id for file_id, count in missing_counts.items() if count > 0}
