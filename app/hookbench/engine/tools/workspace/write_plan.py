"""What a `files.write` or `files.edit` call would write, and the reasons to refuse it."""

import os
from collections import Counter
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from hookbench.engine.errors import FileError, ToolError
from hookbench.engine.tools.environment import CallEnvironment
from hookbench.engine.tools.workspace.confined_io import FileSnapshot, hash_content, read_snapshot
from hookbench.engine.tools.workspace.file_version import FileVersion, LineEdit, load_version
from hookbench.engine.tools.workspace.path_access import PathAccess, translate_file_errors
from hookbench.engine.tools.workspace.read_guard import ReadGuard
from hookbench.engine.tools.workspace.reading import mask_file_text
from hookbench.engine.tools.workspace.text_edit import (
    iter_visible_matches,
    normalize_line_endings,
    restore_line_endings,
)
from hookbench.engine.utils.diff import count_common_ends, split_lines
from hookbench.engine.utils.files import TextFile, decode_text
from hookbench.engine.utils.markers import MARKER_PATTERN, describe_marker, find_added_marker
from hookbench.engine.utils.masking import MASK_PATTERN
from hookbench.engine.utils.pluralize import format_count

_EMPTY_CONTENT = TextFile("")


@dataclass(frozen=True, slots=True)
class TargetFile:
    """The file of a call, in its state when the call was planned."""

    root: Path
    path: str
    """As the model wrote it."""
    target: Path
    version: FileVersion | None
    """What the model last read or wrote."""
    snapshot: FileSnapshot | None = None
    """None if the file does not exist."""
    content: TextFile = _EMPTY_CONTENT
    is_withheld: bool = False
    """The model may not read it freely and has not read all of it: no error may depend on it."""

    @property
    def precondition(self) -> str:
        return f"{self.snapshot.digest if self.snapshot else 'absent'}:{self.target}"

    @property
    def is_stale(self) -> bool:
        return bool(self.version and self.snapshot and self.version.digest != self.snapshot.digest)


@dataclass(frozen=True, slots=True)
class WritePlan:
    file: TargetFile
    text: str
    data: bytes
    version: FileVersion | None
    """The version to record after the write. None keeps the recorded one."""
    warnings: tuple[str, ...] = ()
    unapproved_error: str = ""
    """If set, the write is refused with this message unless a user approved its diff."""


def plan_write(
    access: PathAccess, environment: CallEnvironment, path: str, content: str
) -> WritePlan:
    file = _load_target(access, environment, path)
    if path.endswith(("/", os.sep)):
        raise ToolError(f"{path} is a directory path. Write a file in it to create it.")
    if file.is_stale:
        raise ToolError(
            f"Refused: {path} has changed since you last read or wrote it, and this write would "
            "erase that change. Read it again with files.read, then make your change."
        )
    before = file.content.text
    if marker := find_added_marker("" if file.is_withheld else before, content):
        raise _create_marker_error(path, marker)
    text = restore_line_endings(normalize_line_endings(content, before), before)
    data = _encode_text(file, text)
    version = FileVersion(hash_content(data), len(split_lines(text)), is_authored=True)
    plan = WritePlan(file, text, data, version)
    if not file.version:
        return plan
    if not file.snapshot:
        return replace(plan, warnings=("The file was deleted or moved after the model saw it.",))
    return _check_unseen_lines(plan, file.version, environment)


def plan_edit(
    access: PathAccess, environment: CallEnvironment, path: str, old: str, new: str
) -> WritePlan:
    file = _load_target(access, environment, path)
    if not file.snapshot:
        raise ToolError(f"{path}: No such file or directory.")
    if file.is_withheld:
        raise ToolError(
            f"Refused: {path} is secret or restricted by policy, so files.edit works on it only "
            "after files.read has returned all of its current content."
        )
    before = file.content.text
    normalized = normalize_line_endings(before, before)
    masked = normalize_line_endings(mask_file_text(environment, before, file.target), before)
    old = normalize_line_endings(old, before).replace("\r\n", "\n")
    index = _find_only_match(normalized, masked, old, path)
    edited = (
        normalized[:index] + normalize_line_endings(new, before) + normalized[index + len(old) :]
    )
    added_markers = Counter(MARKER_PATTERN.findall(edited))
    if added_markers and (added_markers := added_markers - Counter(MARKER_PATTERN.findall(before))):
        raise _create_marker_error(path, next(iter(added_markers)))
    text = restore_line_endings(edited, before)
    data = _encode_text(file, text)
    if file.is_stale:
        # The model still has not seen the other change, so a later files.write must be refused.
        return WritePlan(file, text, data, None)
    old_lines, new_lines = split_lines(before), split_lines(text)
    start, suffix_length = count_common_ends(old_lines, new_lines)
    edit = LineEdit(start, len(old_lines) - suffix_length, len(new_lines) - suffix_length - start)
    version = file.version or FileVersion("", len(old_lines))
    return WritePlan(file, text, data, version.add_event(edit, hash_content(data)))


def _load_target(access: PathAccess, environment: CallEnvironment, path: str) -> TargetFile:
    access = access.with_read_only_paths(environment.get_protected_paths())
    with translate_file_errors(path):
        target = access.resolve_path(path, for_writing=True)
        file = TargetFile(access.root, path, target, load_version(environment.state, target))
        try:
            snapshot = read_snapshot(access.root, target)
        except FileNotFoundError:
            return file
    if (link_count := snapshot.status.st_nlink) > 1:
        raise ToolError(
            f"Refused: {path} has {link_count} hard links. A write would either separate them or "
            "change the file under its other names. Ask the user to make this change."
        )
    if not os.access(target, os.W_OK):
        raise ToolError(f"{path} is read-only.")
    file = replace(file, snapshot=snapshot, content=_decode_content(path, snapshot))
    return replace(file, is_withheld=_is_withheld(file, access, environment))


def _decode_content(path: str, snapshot: FileSnapshot) -> TextFile:
    """Any other file is never overwritten, because no diff could show the loss."""
    with translate_file_errors(path):
        content = decode_text(snapshot.data, Path(path))
        if "\0" in content.text:
            raise FileError(Path(path), "is binary, or UTF-16 without a byte-order mark")
    return content


def _is_withheld(file: TargetFile, access: PathAccess, environment: CallEnvironment) -> bool:
    names = {Path(os.path.normpath(access.root / file.path)), file.target}
    read_filter = environment.read_filter
    is_restricted = not all(
        read_filter.is_content_readable(name, file.content.text) for name in names
    )
    if not (is_restricted or ReadGuard(access, read_filter).is_name_protected(*names)):
        return False
    if not file.version or file.is_stale:
        return True
    # The policy can block the result of a read that has already run.
    results = environment.state.sent_results
    return bool(file.version.find_unseen_lines(results, require_sent=is_restricted))


def _find_only_match(text: str, masked_text: str, old: str, path: str) -> int:
    indexes = list(islice(iter_visible_matches(text, masked_text, old), 2))
    if len(indexes) > 1:
        raise ToolError(f"The old text occurs more than once in {path}. Add context.")
    if indexes:
        return indexes[0]
    hint = ""
    if match := MARKER_PATTERN.search(old):
        kind = "mask" if MASK_PATTERN.fullmatch(match[0]) else "marker"
        hint = f" A {kind} is not in the file: omit {match[0]} from old."
    raise ToolError(f"The old text is not in {path}.{hint}")


def _check_unseen_lines(
    plan: WritePlan, version: FileVersion, environment: CallEnvironment
) -> WritePlan:
    """Refuse a partial copy of the file. Other content that drops unseen lines needs approval."""
    path = plan.file.path
    if plan.file.is_withheld:
        return replace(
            plan,
            warnings=("The model has not seen all of this file, and replaces all of it.",),
            unapproved_error=f"Refused: you have not seen all of {path}. Read it with files.read.",
        )
    if not (unseen_indexes := version.find_unseen_lines(environment.state.sent_results)):
        return plan
    old_lines = [line.strip() for line in split_lines(plan.file.content.text)]
    new_counts = Counter(filter(None, map(str.strip, split_lines(plan.text))))
    old_counts = Counter(filter(None, old_lines))
    removed_counts = old_counts - new_counts
    if not (dropped := [index for index in unseen_indexes if old_lines[index] in removed_counts]):
        return plan
    summary = format_count(len(dropped), "line")
    message = (
        f"Refused: this would remove {summary} of {path} that you have not seen. Use files.edit to "
        f"change a part of the file, or first read lines {dropped[0] + 1} to {dropped[-1] + 1} "
        "with first_line and last_line, in parts that are not truncated."
    )
    if 2 * (new_counts & old_counts).total() >= new_counts.total() > 0:
        raise ToolError(message)
    warning = f"This removes {summary} that the model has not seen."
    return replace(plan, warnings=(warning,), unapproved_error=message)


def _encode_text(file: TargetFile, text: str) -> bytes:
    try:
        return replace(file.content, text=text).to_bytes()
    except UnicodeEncodeError as error:
        character = ascii(error.object[error.start])
        raise ToolError(
            f"The text for {file.path} has an unpaired surrogate, {character}."
        ) from error


def _create_marker_error(path: str, marker: str) -> ToolError:
    advice = (
        "Use files.edit on text that is not masked. If the policy masks a value that the file "
        "needs, even one that you wrote, ask the user to add it."
        if MASK_PATTERN.fullmatch(marker)
        else "Use files.edit to change a part of a file, or read the omitted lines with "
        "first_line and last_line."
    )
    return ToolError(f"Refused: this would put {describe_marker(marker)}, into {path}. {advice}")
