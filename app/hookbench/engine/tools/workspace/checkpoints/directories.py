"""Access to workspace paths through directory descriptors, which never follows a symbolic link."""

import errno
import os
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hookbench.engine.tools.workspace.checkpoints.file_state import (
    ABSENT,
    ContentSink,
    FileState,
    read_state,
)

ROOT_PATH = "."


def open_directory(path: str | Path, parent_fd: int | None = None) -> int:
    return os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent_fd)


def join_path(directory: str, name: str) -> str:
    return name if directory == ROOT_PATH else f"{directory}/{name}"


def get_parent(path: str) -> str:
    return path.rpartition("/")[0] or ROOT_PATH


def iter_ancestors(path: str) -> Iterator[str]:
    """Yield the directories that contain `path`, innermost first, without the root."""
    while path := path.rpartition("/")[0]:
        yield path


@contextmanager
def open_parent(root: Path, path: str) -> Iterator[tuple[int, str]]:
    """Yield a descriptor of the directory that contains `path`, and the name in it."""
    descriptor = open_directory(root)
    try:
        for name in path.split("/")[:-1]:
            descriptor, parent_fd = open_directory(name, descriptor), descriptor
            os.close(parent_fd)
        yield descriptor, posixpath.basename(path)
    finally:
        os.close(descriptor)


def is_missing_directory(error: OSError) -> bool:
    return error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)


def read_path_state(root: Path, path: str, add_content: ContentSink) -> FileState:
    """Return the state of `path`, which is absent if an ancestor is not a real directory."""
    try:
        with open_parent(root, path) as (descriptor, name):
            return read_state(descriptor, name, add_content)
    except OSError as error:
        if is_missing_directory(error):
            return ABSENT
        raise
