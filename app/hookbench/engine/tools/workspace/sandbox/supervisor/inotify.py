"""inotify watches on the workspace directories that a command writes in."""

import ctypes
import errno
import os
import struct
from collections.abc import Iterator

IN_MODIFY, IN_ATTRIB, IN_CLOSE_WRITE = 0x2, 0x4, 0x8
IN_MOVED_FROM, IN_MOVED_TO, IN_CREATE, IN_DELETE = 0x40, 0x80, 0x100, 0x200
IN_ISDIR = 0x40000000
_IN_Q_OVERFLOW = 0x4000
_IN_ONLYDIR, _IN_DONT_FOLLOW, _IN_EXCL_UNLINK = 0x1000000, 0x2000000, 0x4000000
_DIRECTORY_MASK = (
    (IN_MODIFY | IN_ATTRIB | IN_CLOSE_WRITE | IN_MOVED_FROM | IN_MOVED_TO | IN_CREATE | IN_DELETE)
    | _IN_ONLYDIR
    | _IN_DONT_FOLLOW
    | _IN_EXCL_UNLINK
)
_EVENT_HEADER = struct.Struct("iIII")
_BUFFER_SIZE = 1 << 16
_LIBC = ctypes.CDLL(None, use_errno=True)


class DirectoryWatches:
    """Methods raise `OSError` if events are or would be lost."""

    def __init__(self, root: str) -> None:
        self.descriptor: int = _LIBC.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        if self.descriptor < 0:
            code = ctypes.get_errno()
            raise OSError(code, f"inotify_init1 failed: {os.strerror(code)}")
        self.watch_ids: dict[str, int] = {}
        """By directory."""
        self._directories: dict[int, str] = {}
        self._root = root

    def watch_directory(self, path: str) -> bool:
        """Watch `path` and its ancestors up to the root. Return False if it is no directory."""
        unwatched = []
        while path not in self.watch_ids and len(path) >= len(self._root):
            unwatched.append(path)
            path = path.rpartition("/")[0]
        for directory in reversed(unwatched):
            watch_id = self._add_watch(directory, _DIRECTORY_MASK)
            if watch_id < 0:
                if (code := ctypes.get_errno()) in (errno.ENOENT, errno.ENOTDIR):
                    return False
                if code == errno.ENOSPC:
                    raise OSError(code, "fs.inotify.max_user_watches was exceeded")
                raise OSError(code, f"{directory} cannot be watched: {os.strerror(code)}")
            self.watch_ids[directory], self._directories[watch_id] = watch_id, directory
        return True

    def separate_close_events(self, path: str) -> int:
        """Also watch the file `path`, and return the id of the watch.

        inotify merges identical consecutive events. With a second watch, events alternate.
        """
        return self._add_watch(path, IN_CLOSE_WRITE | _IN_DONT_FOLLOW)

    def remove_watch(self, watch_id: int) -> None:
        _LIBC.inotify_rm_watch(self.descriptor, watch_id)

    def move_directories(self, moves: list[tuple[str, str]]) -> None:
        """Update the paths of the watches after a rename. `moves` holds (source, destination)."""
        moved = [(self.watch_ids.pop(source, None), destination) for source, destination in moves]
        for watch_id, destination in moved:
            self.watch_ids.pop(destination, None)
            if watch_id is not None:
                self.watch_ids[destination], self._directories[watch_id] = watch_id, destination

    def invalidate_subtree(self, path: str) -> None:
        for directory in [name for name in self.watch_ids if f"{name}/".startswith(f"{path}/")]:
            del self.watch_ids[directory]

    def read_events(self) -> Iterator[tuple[str, int, int]]:
        """Yield the path, mask and cookie of each queued event."""
        for watch_id, mask, cookie, name in _read_events(self.descriptor):
            if mask & _IN_Q_OVERFLOW:
                raise OSError(errno.ENOBUFS, "the inotify event queue overflowed")
            if name:
                path = f"{self._directories[watch_id]}/{name}"
                if mask & IN_DELETE:
                    self.watch_ids.pop(path, None)
                yield path, mask, cookie

    def _add_watch(self, path: str, mask: int) -> int:
        return int(_LIBC.inotify_add_watch(self.descriptor, os.fsencode(path), mask))


class ReplacementWatches:
    """Reports which of `paths` are replaced, renamed or removed, within the inotify limits."""

    def __init__(self, paths: list[str]) -> None:
        descriptor: int = _LIBC.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC) if paths else -1
        self.descriptor = descriptor if descriptor >= 0 else None
        self._paths: dict[tuple[int, str], str] = {}
        mask = IN_MOVED_FROM | IN_MOVED_TO | IN_DELETE
        for path in paths:
            parent, _, name = path.rpartition("/")
            self._paths[_LIBC.inotify_add_watch(descriptor, os.fsencode(parent), mask), name] = path

    def read_replaced_paths(self) -> list[str]:
        events = () if self.descriptor is None else _read_events(self.descriptor)
        return [
            path for watch_id, _, _, name in events if (path := self._paths.get((watch_id, name)))
        ]


def _read_events(descriptor: int) -> Iterator[tuple[int, int, int, str]]:
    """Yield the watch id, mask, cookie and name of each queued event."""
    while True:
        try:
            data = os.read(descriptor, _BUFFER_SIZE)
        except BlockingIOError:
            return
        offset = 0
        while offset < len(data):
            watch_id, mask, cookie, name_size = _EVENT_HEADER.unpack_from(data, offset)
            offset += _EVENT_HEADER.size + name_size
            name = os.fsdecode(data[offset - name_size : offset].rstrip(b"\0"))
            yield watch_id, mask, cookie, name
        if len(data) < _BUFFER_SIZE // 2:  # The queue was empty after this read.
            return
