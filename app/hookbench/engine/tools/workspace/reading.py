"""`files.list` and `files.read`."""

import os
from pathlib import Path

from hookbench.engine.errors import ToolError
from hookbench.engine.tools.base import ToolResult
from hookbench.engine.tools.environment import CallEnvironment
from hookbench.engine.tools.workspace.confined_io import read_snapshot
from hookbench.engine.tools.workspace.file_version import (
    FileVersion,
    LineRead,
    load_version,
    store_version,
)
from hookbench.engine.tools.workspace.path_access import PathAccess, translate_file_errors
from hookbench.engine.tools.workspace.read_guard import ReadGuard
from hookbench.engine.utils.diff import escape_multiline_name, split_lines
from hookbench.engine.utils.files import decode_text
from hookbench.engine.utils.masking import MASK_PATTERN
from hookbench.engine.utils.threads import run_in_daemon_thread

MAX_LISTED_ENTRIES = 1000


def list_directory(access: PathAccess, path: str) -> str:
    with translate_file_errors(path), os.scandir(access.resolve_path(path)) as entries:
        names = sorted(map(_format_entry_name, entries))
    if len(names) > MAX_LISTED_ENTRIES:
        names[MAX_LISTED_ENTRIES:] = [f"[{len(names) - MAX_LISTED_ENTRIES} more are not listed]"]
    return "\n".join(names) or "The directory is empty."


async def read_lines(
    access: PathAccess,
    environment: CallEnvironment,
    path: str,
    first_line: int,
    last_line: int | None,
) -> ToolResult:
    """Return lines of the masked file, and record that the model has read them."""
    target, digest, lines = await run_in_daemon_thread(
        lambda: _load_lines(access, environment, path)
    )
    if not (selected_lines := lines[first_line - 1 : last_line]) and lines:
        raise ToolError(
            f"first_line={first_line} and last_line={last_line} select nothing: "
            f"{path} has lines from 1 to {len(lines)}."
        )
    # On the event loop, because concurrent reads of one file update the same version.
    version = load_version(environment.state, target)
    if not version or version.digest != digest:
        version = FileVersion(digest, len(lines))
    start = min(first_line - 1, len(lines))
    read = LineRead(start, start + len(selected_lines), environment.call_id, path)
    store_version(environment.state, target, version.add_event(read, digest))
    text = "".join(selected_lines)
    # The policy's redaction then finds nothing to change, so the trace would not show the masks.
    mask_count = len(MASK_PATTERN.findall(text))
    return ToolResult(text, metadata={"mask_count": mask_count} if mask_count else {})


def mask_file_text(environment: CallEnvironment, text: str, target: Path) -> str:
    """Return `text`, the whole content of `target`, as the model may see it."""
    masker = environment.result_masker
    return masker.mask_file(text, target) if masker else text


def _load_lines(
    access: PathAccess, environment: CallEnvironment, path: str
) -> tuple[Path, str, list[str]]:
    with translate_file_errors(path):
        snapshot = read_snapshot(access.root, target := access.resolve_path(path))
        # The policy has checked `path`, but it cannot know the file's other hard links.
        if ReadGuard(access, environment.read_filter).has_protected_link(target, snapshot.status):
            raise ToolError(f"{path} is a hard link to a file that is secret or not readable.")
        text = decode_text(snapshot.data, target).text
    return target, snapshot.digest, split_lines(mask_file_text(environment, text, target))


def _format_entry_name(entry: os.DirEntry[str]) -> str:
    return escape_multiline_name(f"{entry.name}/" if Path(entry).is_dir() else entry.name)
