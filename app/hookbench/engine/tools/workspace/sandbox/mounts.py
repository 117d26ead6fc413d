"""The sandbox's file system: a set of mounts, and the bubblewrap arguments that create it."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from hookbench.engine.errors import ToolError
from hookbench.engine.tools.workspace.path_access import resolve_real_path

MAX_MOUNTS = 1000
_PIN_DIRECTORY = "/run/hookbench/pins"

type Access = Literal["writable", "readable", "private", "hidden"]
"""`writable` and `readable` show the host's content. `private` is an empty, writable tmpfs."""


@dataclass(frozen=True, slots=True)
class _Mount:
    access: Access
    arguments: Sequence[str]
    needs_remount: bool = False


class MountTable:
    """Everything is hidden until it is mounted. The deepest mount decides the access to a path."""

    def __init__(self, empty_file: Path) -> None:
        self._empty_file = empty_file
        self._mounts: dict[Path, _Mount] = {}
        self._symlinks: set[Path] = set()
        self._pinned_directories: dict[Path, set[Path]] = {}
        """By writable mount, the directories in it that must not be renamed."""

    def get_access(self, path: Path) -> Access:
        mount_point = self._find_mount_point(path)
        return self._mounts[mount_point].access if mount_point else "hidden"

    def is_visible(self, path: Path) -> bool:
        return self.get_access(path) in ("writable", "readable")

    def add_mount(self, path: Path, access: Access, arguments: Sequence[str]) -> None:
        self.pin_ancestors(path)
        self._mounts[path] = _Mount(access, arguments)

    def add_tmpfs(self, path: Path, *, is_writable: bool) -> None:
        self.pin_ancestors(path)
        access: Access = "private" if is_writable else "hidden"
        self._mounts[path] = _Mount(access, ["--tmpfs", str(path)], needs_remount=not is_writable)

    def bind_path(self, path: Path, *, is_writable: bool = False) -> None:
        if is_writable:
            self.add_mount(path, "writable", ["--bind", str(path), str(path)])
        else:
            self.add_mount(path, "readable", ["--ro-bind", str(path), str(path)])

    def replace_path(self, path: Path, source: Path) -> None:
        """Show `source`, read-only, in place of the existing `path`."""
        if self.is_visible(path):
            self.add_mount(path, "hidden", ["--ro-bind", str(source), str(path)])

    def hide_path(self, path: Path) -> None:
        """Show the target of `path` as empty, if it exists and would be visible."""
        if not (path.exists() and self.is_visible(path := resolve_real_path(path))):
            return
        if path.is_dir():
            self.add_tmpfs(path, is_writable=False)
        else:
            self.replace_path(path, self._empty_file)

    def copy_symlink(self, path: Path) -> None:
        """Make `path` resolve as it does on the host, if no mount contains its symbolic links."""
        for link in filter(os.path.islink, (path, *path.parents)):
            self._symlinks.add(resolve_real_path(link.parent) / link.name)

    def pin_ancestors(self, path: Path) -> None:
        """Prevent renaming the directories above `path`, which would move it out of its rule."""
        root = self._find_mount_point(path.parent)
        if root and self._mounts[root].access == "writable":
            ancestors = path.parents[: len(path.parts) - len(root.parts) - 1]
            self._pinned_directories.setdefault(root, set()).update(ancestors)

    def find_restricting_mounts(self) -> list[Path]:
        """Return the mount points whose removal on the host would give a command more access."""
        return [
            path
            for path, mount in self._mounts.items()
            if (self.get_access(path.parent), mount.access)
            in (("writable", "hidden"), ("writable", "readable"), ("readable", "hidden"))
        ]

    def build_arguments(self) -> list[str]:
        mount_count = len(self._mounts) + sum(map(len, self._pinned_directories.values()))
        if mount_count > MAX_MOUNTS:
            raise ToolError(
                f"The sandbox needs {mount_count:,} mounts for hidden files and repositories, and "
                f"its limit is {MAX_MOUNTS:,}. The user can choose a smaller workspace, deny whole "
                "directories instead of single files, or approve a run outside the sandbox."
            )
        mounts = sorted(self._mounts.items(), key=lambda item: len(item[0].parts))
        return [
            *(*mount.arguments for _, mount in mounts),
            *(
                *("--symlink", str(resolve_real_path(link)), str(link))
                for link in self._symlinks
                if not self.is_visible(link)
            ),
            *self._iter_pin_arguments(),
            *(*("--remount-ro", str(path)) for path, mount in mounts if mount.needs_remount),
            *("--remount-ro", "/"),
        ]

    def _iter_pin_arguments(self) -> Iterator[str]:
        """Make each pinned directory a mount point in a second, covered view of its tree.

        The kernel refuses to rename a directory that is a mount point anywhere in the namespace.
        A mount in the first view would also make `rename` into the directory fail with EXDEV.
        """
        for index, (root, directories) in enumerate(self._pinned_directories.items()):
            view = f"{_PIN_DIRECTORY}/{index}"
            yield from ("--ro-bind", str(root), view)
            for directory in sorted(directories, reverse=True):
                if directory.is_dir():
                    yield from ("--tmpfs", f"{view}/{directory.relative_to(root)}")
        yield from ("--tmpfs", _PIN_DIRECTORY, "--remount-ro", _PIN_DIRECTORY)

    def _find_mount_point(self, path: Path) -> Path | None:
        return next((part for part in (path, *path.parents) if part in self._mounts), None)
