"""Editor buffers: unsaved edits, conflicts with changes on disk, and saving."""

import os
from collections.abc import Container, Iterable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Self

from hookbench.engine.errors import FileError
from hookbench.engine.prompts.editing.line_endings import normalize_newlines, restore_newlines
from hookbench.engine.prompts.loader import FunctionFiles
from hookbench.engine.utils.files import MAX_TEXT_BYTES, TextFile, read_text, write_bytes
from hookbench.engine.utils.json_values import replace_surrogates

_normalize_cached = lru_cache(maxsize=4)(normalize_newlines)  # Called on every keystroke.


class ConflictError(FileError):
    """The file has changed on disk since it was opened."""


@dataclass(frozen=True)
class FileBuffer:
    """The editor's text for one file, with the file's last known content."""

    path: Path
    saved: TextFile | None
    """The file when it was last read or written. None if it was missing or unreadable."""
    text: str
    """The editor's text, with LF line endings."""
    read_error: str = ""

    @classmethod
    def from_disk(cls, path: Path) -> Self:
        try:
            saved = read_text(path) if os.path.lexists(path) else None
        except FileError as error:
            return cls(path, None, "", error.reason)
        return cls(path, saved, _normalize_cached(saved.text) if saved else "")

    @property
    def saved_text(self) -> str:
        return _normalize_cached(self.saved.text) if self.saved else ""

    @property
    def is_modified(self) -> bool:
        return self.text != self.saved_text

    @cached_property
    def file(self) -> TextFile:
        """The content that saving would write."""
        saved = self.saved or TextFile("")
        if not self.is_modified:
            return saved
        return replace(saved, text=restore_newlines(replace_surrogates(self.text), saved.text))

    @property
    def has_bom(self) -> bool:
        return bool(self.saved and self.saved.bom)

    def to_bytes(self, *, strip_bom: bool) -> bytes:
        return self.file.text.lstrip("\ufeff").encode() if strip_bom else self.file.to_bytes()

    def has_conflict(self, disk: FileBuffer) -> bool:
        """Return whether this buffer and `disk` have different changes."""
        has_other_text = disk.text not in (self.saved_text, self.text)
        return self.is_modified and (has_other_text or disk.read_error != self.read_error)

    def rebase_onto(self, disk: FileBuffer) -> FileBuffer:
        """Return this text as an edit of `disk`."""
        return replace(disk, text=self.text)


@dataclass(frozen=True, slots=True)
class FunctionBuffer:
    files: FunctionFiles
    buffers: tuple[FileBuffer, ...]
    """The prompt file, followed by the config file if the function has one."""

    @classmethod
    def from_disk(cls, files: FunctionFiles) -> Self:
        return cls(
            files,
            tuple(FileBuffer.from_disk(path) for path in (files.prompt, files.config) if path),
        )

    @property
    def texts(self) -> tuple[str, ...]:
        return tuple(buffer.text for buffer in self.buffers)

    @property
    def is_modified(self) -> bool:
        return any(buffer.is_modified for buffer in self.buffers)

    @property
    def is_deleted(self) -> bool:
        return not (self.buffers[0].saved or self.buffers[0].read_error)

    def with_texts(self, texts: Iterable[str]) -> Self:
        pairs = zip(self.buffers, texts, strict=False)
        return replace(self, buffers=tuple(replace(buffer, text=text) for buffer, text in pairs))

    def with_saved_texts(self) -> Self:
        return self.with_texts(buffer.saved_text for buffer in self.buffers)

    def with_files(self, files: FunctionFiles) -> Self:
        """Return the same edits with the paths of `files`."""
        pairs = zip(self.buffers, (files.prompt, files.config), strict=False)
        buffers = tuple(replace(buffer, path=path) for buffer, path in pairs if path)
        return replace(self, files=files, buffers=buffers)

    def find_conflicts(self, disk: FunctionBuffer) -> list[tuple[FileBuffer, FileBuffer]]:
        """Return (ours, theirs) for each file that conflicts with `disk`."""
        pairs = zip(self.buffers, disk.buffers, strict=True)
        return [(ours, theirs) for ours, theirs in pairs if ours.has_conflict(theirs)]

    def merge_with(self, disk: FunctionBuffer, *, keep_ours: bool | None = None) -> Self:
        """Merge the changes in `disk` into this buffer.

        A conflict is resolved according to `keep_ours`, or left unresolved if that is None.
        """

        def merge_buffer(ours: FileBuffer, theirs: FileBuffer) -> FileBuffer:
            if keep_ours is None and ours.has_conflict(theirs):
                return ours
            dropped = keep_ours is False and ours.has_conflict(theirs)
            return ours.rebase_onto(theirs) if ours.is_modified and not dropped else theirs

        return replace(
            self, buffers=tuple(map(merge_buffer, self.buffers, disk.buffers, strict=False))
        )


def save_function(edited: FunctionBuffer, strip_bom_paths: Container[Path] = ()) -> FunctionBuffer:
    """Write the modified files, and return the function as it then is on disk.

    A deleted function is recreated. Files in `strip_bom_paths` are written as UTF-8 without a
    BOM, even if unmodified. Raise `ConflictError` if another program changed a modified file.
    """
    disk = FunctionBuffer.from_disk(edited.files)
    if disk.is_deleted:
        pairs = zip(edited.buffers, disk.buffers, strict=True)
        changes = [
            ours for ours, theirs in pairs if ours.is_modified or (ours.saved and not theirs.saved)
        ]
    elif conflicts := edited.find_conflicts(disk):
        raise ConflictError(conflicts[0][0].path, "was changed by another program")
    else:
        changes = [
            buffer
            for buffer in edited.merge_with(disk).buffers
            if buffer.is_modified or (buffer.path in strip_bom_paths and buffer.saved)
        ]
    contents = {
        buffer.path: buffer.to_bytes(strip_bom=buffer.path in strip_bom_paths) for buffer in changes
    }
    for path, data in contents.items():
        if len(data) > MAX_TEXT_BYTES:
            raise FileError(path, f"would be larger than the limit of {MAX_TEXT_BYTES >> 20} MiB")
    # Write the prompt file last: the loader treats a directory as a function once it exists.
    for path, data in reversed(contents.items()):
        write_bytes(path, data)
    return FunctionBuffer.from_disk(edited.files)
