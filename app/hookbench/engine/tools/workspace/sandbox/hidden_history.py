"""Keeps the versions of hidden files that git stores out of a command's output.

The objects stay readable, because git needs them to commit, merge and pack.
"""

import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from hookbench.engine.tools.workspace.sandbox.git_config import GitReader

WITHHELD_MARKER = "[withheld: a line of a hidden file]"
MIN_LINE_LENGTH = 8
_MAX_BLOB_BYTES, _MAX_TOTAL_BYTES = 1 << 20, 32 << 20
_MAX_PATHSPECS = 200
_HISTORY_TIMEOUT_SECONDS = 5
_RAW_RECORD = re.compile(r":\d+ \d+ (\w+) (\w+) \w+\0([^\0]*)\0")
_INDEX_RECORD = re.compile(r"\d+ (\w+) \d\t([^\0]*)\0")
_LOG_ARGUMENTS = (
    *("log", "--ignore-missing", "--stdin", "--format=", "--raw", "-z", "-m", "--root"),
    "--full-history",
    *("--no-abbrev", "--no-renames", "--no-follow", "--no-show-signature", "--no-textconv"),
)


class LineMatcher:
    """Finds any of many strings, each of at least `MIN_LINE_LENGTH` characters."""

    def __init__(self, lines: Collection[str]) -> None:
        self._lines = lines
        self._lengths_by_prefix: dict[str, set[int]] = {}
        for line in lines:
            self._lengths_by_prefix.setdefault(line[:MIN_LINE_LENGTH], set()).add(len(line))

    def iter_matches(self, text: str) -> Iterator[tuple[int, str]]:
        """Yield the start index and the string of every match, including overlapping ones."""
        for start in range(len(text) if self._lines else 0):
            for length in self._lengths_by_prefix.get(text[start : start + MIN_LINE_LENGTH], ()):
                if (candidate := text[start : start + length]) in self._lines:
                    yield start, candidate


@dataclass(slots=True)
class HiddenHistory:
    """The stored versions of one repository's hidden files."""

    git: GitReader
    git_directory: Path
    names: frozenset[str]
    blob_ids: set[str] = field(default_factory=set)
    """Without the empty blob."""
    lines: set[str] = field(default_factory=set)
    _commit_ids: set[str] = field(default_factory=set)
    _checked_ids: set[str] = field(default_factory=set)
    _byte_count: int = 0

    def load_versions(self) -> None:
        """Read the index, and the commits that are new since the last call."""
        pathspecs = [f":(top,literal){name}" for name in self.names]
        pathspecs = ["--", *(pathspecs if len(pathspecs) <= _MAX_PATHSPECS else [])]
        index = self._run_git(["ls-files", "-sz", "--full-name", *pathspecs]) or ""
        ids = {blob for blob, name in _INDEX_RECORD.findall(index) if name in self.names}
        tips = set((self._run_git(["rev-parse", "--revs-only", "--all", "HEAD"]) or "").split())
        if not tips <= self._commit_ids:
            revisions = "".join(f"{tip}\n" for tip in tips)
            revisions += "".join(f"^{tip}\n" for tip in self._commit_ids)
            log = self._run_git([*_LOG_ARGUMENTS, *pathspecs], revisions)
            if log is None:  # The history is too long, so compare only HEAD with the index.
                log = self._run_git(["diff-index", "--cached", "-z", "HEAD", *pathspecs])
            for *versions, name in _RAW_RECORD.findall(log or ""):
                ids.update(versions if name in self.names else ())
            self._commit_ids = tips
        if ids := ids - self._checked_ids:
            self._load_blobs(ids)

    def find_public_lines(self, lines: Collection[str]) -> set[str]:
        """Return those of `lines` that a file of HEAD contains which is not hidden."""
        arguments = ["grep", "-IFz", "--no-color", "--no-line-number", "--no-column", "-f", "-"]
        output = self._run_git([*arguments, "--full-name", "HEAD"], "\n".join(lines)) or ""
        records = re.findall(r"HEAD:([^\0]*)\0([^\n]*)\n", output)
        text = "\n".join({line for name, line in records if name not in self.names})
        return {line for _, line in LineMatcher(lines).iter_matches(text)}

    def _load_blobs(self, ids: set[str]) -> None:
        sizes = self._run_git(["cat-file", "--batch-check"], "\n".join(sorted(ids))) or ""
        selected = []
        for blob, size in re.findall(r"(\w+) blob ([1-9]\d*)", sizes):
            self.blob_ids.add(blob)
            if int(size) <= min(_MAX_BLOB_BYTES, _MAX_TOTAL_BYTES - self._byte_count):
                self._byte_count += int(size)
                selected.append(blob)
        contents = self._run_git(["cat-file", "--batch="], "\n".join(selected)) or ""
        # Decode it as a command's output is decoded.
        lines = map(str.strip, os.fsencode(contents).decode(errors="replace").splitlines())
        self.lines.update(
            line for line in lines if len(line) >= MIN_LINE_LENGTH and any(map(str.isalnum, line))
        )
        self._checked_ids |= ids

    def _run_git(self, arguments: Sequence[str], input_text: str = "") -> str | None:
        return self.git.query_repository(
            self.git_directory, arguments, input_text, _HISTORY_TIMEOUT_SECONDS
        )


def load_histories(
    git: GitReader, hidden_names: Mapping[Path, Sequence[str]], cache: dict[Path, HiddenHistory]
) -> list[HiddenHistory]:
    """`hidden_names` and `cache` are by git directory."""
    histories = []
    for directory, names in hidden_names.items():
        history = cache.pop(directory, None)  # No other thread can load it meanwhile.
        if not history or history.names != set(names):
            history = HiddenHistory(git, directory, frozenset(names))
        history.load_versions()
        cache[directory] = history
        histories.append(history)
    return [history for history in histories if history.blob_ids]


def withhold_lines(output: str, histories: Iterable[HiddenHistory]) -> str:
    """Replace each line of a hidden file in `output`, unless a visible file has it too."""
    spans = []
    for history in histories:
        if matches := list(LineMatcher(history.lines.copy()).iter_matches(output)):
            public = history.find_public_lines({line for _, line in matches})
            spans += [(start, start + len(line)) for start, line in matches if line not in public]
    parts, position = [], 0
    for start, end in sorted(spans):
        if start >= position:
            parts += [output[position:start], WITHHELD_MARKER]
        position = max(position, end)
    return "".join([*parts, output[position:]])
