"""`files.search`."""

import os
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from hookbench.engine.errors import FileError, ToolError
from hookbench.engine.tools.environment import CallEnvironment
from hookbench.engine.tools.workspace.confined_io import read_snapshot
from hookbench.engine.tools.workspace.file_version import FileVersion, load_version, store_version
from hookbench.engine.tools.workspace.path_access import PathAccess, translate_file_errors
from hookbench.engine.tools.workspace.read_guard import ReadGuard
from hookbench.engine.tools.workspace.reading import mask_file_text
from hookbench.engine.utils.diff import escape_multiline_name, split_lines
from hookbench.engine.utils.files import decode_text
from hookbench.engine.utils.threads import run_in_daemon_thread

MAX_MATCHES = 200
MAX_MATCH_LENGTH = 2000
SEARCH_TIMEOUT_SECONDS = 30


async def search_files(
    access: PathAccess, environment: CallEnvironment, text: str, path: str
) -> str:
    search = _Search(access, environment, text)
    try:
        result = await run_in_daemon_thread(lambda: search.scan_tree(path))
    finally:
        search.cancelled.set()
    # The model has now seen these files in part. A match never refreshes an earlier version.
    for target, version in search.matched_files.items():
        if not load_version(environment.state, target):
            store_version(environment.state, target, version)
    return result


class _Search:
    def __init__(self, access: PathAccess, environment: CallEnvironment, text: str) -> None:
        self.cancelled = threading.Event()
        self.matched_files: dict[Path, FileVersion] = {}
        self._access = access
        self._environment = environment
        self._query = text.casefold()
        self._guard = ReadGuard(access, environment.read_filter)
        self._matches: list[str] = []
        self._protected_count = 0

    def scan_tree(self, path: str) -> str:
        with translate_file_errors(path):
            (start := self._access.resolve_path(path)).stat()
        given_start = Path(os.path.normpath(self._access.root / path))
        deadline = time.monotonic() + SEARCH_TIMEOUT_SECONDS
        failed_count = 0
        is_truncated = False
        for file in _walk_files(start):
            if is_truncated := time.monotonic() > deadline or self.cancelled.is_set():
                break
            try:
                self._scan_file(
                    file, file if given_start == start else given_start / file.relative_to(start)
                )
            except ToolError, FileError, OSError:
                failed_count += 1
            if is_truncated := len(self._matches) > MAX_MATCHES:
                break
        lines = self._matches[:MAX_MATCHES] or ["No line matches."]
        if is_truncated:
            lines.append("[The search stopped early. Narrow the text or the path.]")
        if failed_count:
            lines.append(f"[Files skipped as binary, too large or inaccessible: {failed_count}]")
        if protected_count := self._protected_count:
            lines.append(f"[Files skipped as secret or restricted by policy: {protected_count}]")
        return "\n".join(lines)

    def _scan_file(self, file: Path, given_name: Path) -> None:
        """A file is counted as protected before it is matched, so the count reveals no content."""
        target = self._access.resolve_path(str(file))
        if self._guard.is_name_protected(given_name, file, target):
            self._protected_count += 1
            return
        snapshot = read_snapshot(self._access.root, target)
        if self._guard.has_protected_link(target, snapshot.status):
            self._protected_count += 1
            return
        text = decode_text(snapshot.data, target).text
        if not self._environment.read_filter.is_content_readable(file, text):
            self._protected_count += 1
            return
        if self._query not in text.casefold():
            return
        lines = split_lines(mask_file_text(self._environment, text, target))
        if matches := list(self._iter_matches(file, lines)):
            self._matches += matches
            self.matched_files[target] = FileVersion(snapshot.digest, len(lines))

    def _iter_matches(self, file: Path, lines: list[str]) -> Iterator[str]:
        name = escape_multiline_name(self._access.get_relative_name(file))
        for line_number, line in enumerate(lines, 1):
            if self._query not in line.casefold():
                continue
            # A truncated line could end in part of a secret, which no detector would mask.
            if len(line) > MAX_MATCH_LENGTH:
                yield f"{name}:{line_number}: [a line of {len(line)} characters]"
            else:
                yield f"{name}:{line_number}: {line.rstrip('\r\n')}"


def _walk_files(start: Path) -> Iterator[Path]:
    if start.is_file():
        yield start
    for directory, subdirectories, names in os.walk(start):
        subdirectories[:] = sorted(name for name in subdirectories if name != ".git")
        yield from (Path(directory, name) for name in sorted(names))
