"""Path resolution for conditions, and the two names by which a path is matched."""

import os
from contextvars import ContextVar
from pathlib import Path
from typing import NamedTuple

UNRESOLVED_PATHS: ContextVar[list[str] | None] = ContextVar("unresolved_paths", default=None)
"""If set to a list, `resolve_path` appends to it and follows no symlinks. Replay does no I/O."""


class PathNames(NamedTuple):
    """Absolute POSIX names. They are strings because a tree walk matches very many."""

    normalized: str
    """Without following symbolic links."""
    resolved: str


def resolve_path_names(path: str, base: str) -> PathNames:
    return PathNames(_normalize_path(path, base).as_posix(), resolve_path(path, base).as_posix())


def resolve_path(path: str, base: str) -> Path:
    if (unresolved_paths := UNRESOLVED_PATHS.get()) is not None:
        unresolved_paths.append(path)
        return _normalize_path(path, base)
    full_path = Path(base, path.replace("\0", ""))
    if full_path.drive.startswith("\\\\") and full_path.drive != Path(base).drive:
        return _normalize_path(path, base)  # Windows would authenticate to the UNC host.
    return Path(os.path.realpath(full_path))


def get_directory_prefix(directory: str) -> str:
    """Return `directory` in POSIX form with a trailing slash, or "" if it is empty."""
    return directory and f"{directory.replace(os.sep, '/').removesuffix('/')}/"


def get_relative_name(name: str, prefix: str) -> str:
    """Return `name` relative to the directory `prefix`, or unchanged if it is outside."""
    return (name[len(prefix) :] or ".") if f"{name}/".startswith(prefix) else name


def _normalize_path(path: str, base: str) -> Path:
    """Return `path` as an absolute, normalized path, without following symlinks."""
    return Path(os.path.normpath(Path(base, path).absolute()))
