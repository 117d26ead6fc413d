"""Reads, filters and writes git configuration. git itself is the parser."""

import os
import re
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from hookbench.engine.tools.command_variables import is_credential
from hookbench.engine.tools.workspace.sandbox.probe import find_program
from hookbench.engine.utils.masking import Masker

type ConfigEntry = tuple[str, str]

_GIT_TIMEOUT_SECONDS = 30
_MAX_CACHED_OUTPUTS = 256
_URL_USER_INFO = re.compile(r"(?<=://)[^/\s@]*:[^/\s@]*@|(?:(?<=https://)|(?<=http://))[^/\s@]+@")
_CREDENTIAL_KEY = re.compile(r"credential\..*|.*\.(?:extraheader|smtppass|cookiefile)")
_SIGNING_KEY = re.compile(r"(?:commit|tag|push)\.gpgsign")
_INCLUDE_KEY = re.compile(r"include(?:if\..*)?\.path")
_INERT_KEY = re.compile(
    r"core\.(?:repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|symlinks"
    r"|precomposeunicode|autocrlf|eol|sparsecheckout|sparsecheckoutcone)"
    r"|user\.(?:name|email)|extensions\.(?:objectformat|refstorage|relativeworktrees)"
    r"|remote\..+\.(?:url|pushurl|fetch|mirror|tagopt|promisor|partialclonefilter)"
    r"|branch\..+\.(?:remote|merge|rebase)|submodule\.(?:.+\.)?(?:url|active)"
    r"|init\.defaultbranch|commit\.gpgsign|pull\.(?:rebase|ff)|lfs\.repositoryformatversion"
)


class GitReader:
    """Runs the host's git, with subcommands that execute nothing from a repository."""

    def __init__(self, workspace: Path | None) -> None:
        self._executable = find_program("git", workspace)
        self._outputs: dict[Path, tuple[object, str | None]] = {}

    def read_global_config(
        self, directory: Path, variables: Mapping[str, str]
    ) -> list[ConfigEntry]:
        """Return the user's configuration as it applies in `directory`, with includes expanded."""
        arguments = ["config", "--list", "-z", "--show-scope"]
        fields = (self._run_git(arguments, directory, variables) or "").split("\0")
        scoped_records = zip(fields[::2], fields[1::2], strict=False)
        entries = _parse_records(record for scope, record in scoped_records if scope == "global")
        return [entry for entry in entries if not is_include_key(entry[0])]

    def read_config(self, file: Path) -> list[ConfigEntry] | None:
        """Return the entries of `file` without its includes, or None if it cannot be parsed."""
        output = self._read_cached(file, ["config", "--file", str(file), "--list", "-z"])
        return None if output is None else _parse_records(output.split("\0")[:-1])

    def find_tracked_names(self, git_directory: Path, names: Iterable[str]) -> set[str]:
        """Return those of `names`, relative to the working tree, that are in the index."""
        arguments = ["-c", "core.fsmonitor=", f"--git-dir={git_directory}", "ls-files", "-z"]
        output = self._read_cached(git_directory / "index", [*arguments, "--sparse", "--full-name"])
        if output is None:  # git before 2.35 has no `--sparse`.
            output = self._run_git([*arguments, "--full-name"], Path("/"), {})
        return set(names).intersection((output or "").split("\0"))

    def query_repository(
        self, git_directory: Path, arguments: Sequence[str], input_text: str, timeout_seconds: float
    ) -> str | None:
        """Return None if git fails. No protocol is allowed, so a partial clone fetches nothing."""
        arguments = ["-c", "core.fsmonitor=", f"--git-dir={git_directory}", *arguments]
        variables = {"GIT_ALLOW_PROTOCOL": "", "GIT_NO_LAZY_FETCH": "1"}
        return self._run_git(arguments, Path("/"), variables, input_text, timeout_seconds)

    def _read_cached(self, file: Path, arguments: Sequence[str]) -> str | None:
        if not file.is_file():
            return ""
        result = file.stat()
        signature = result.st_ino, result.st_size, result.st_ctime_ns
        cached = self._outputs.get(file)
        if not cached or cached[0] != signature:
            if len(self._outputs) >= _MAX_CACHED_OUTPUTS:
                self._outputs.clear()
            cached = self._outputs[file] = signature, self._run_git(arguments, Path("/"), {})
        return cached[1]

    def _run_git(
        self,
        arguments: Sequence[str],
        directory: Path,
        variables: Mapping[str, str],
        input_text: str = "",
        timeout_seconds: float = _GIT_TIMEOUT_SECONDS,
    ) -> str | None:
        if not self._executable:
            return None
        try:
            process = subprocess.run(
                [self._executable, *arguments],
                cwd=directory,
                env=variables,
                input=os.fsencode(input_text),
                capture_output=True,
                timeout=timeout_seconds,
                check=True,
            )
        except OSError, subprocess.SubprocessError:
            return None
        return os.fsdecode(process.stdout)


def is_include_key(key: str) -> bool:
    return bool(_INCLUDE_KEY.fullmatch(key))


def is_inert_key(key: str) -> bool:
    """Return whether `key` is known not to make git run a program or read other configuration."""
    return bool(_INERT_KEY.fullmatch(key))


def remove_credentials(entries: Iterable[ConfigEntry]) -> list[ConfigEntry]:
    """Also remove the settings for signing, which would fail without the user's keys."""
    masker, safe_entries = Masker(), []
    for key, original_value in entries:
        value = _URL_USER_INFO.sub("", original_value)
        if not (
            _CREDENTIAL_KEY.fullmatch(key)
            or _SIGNING_KEY.fullmatch(key)
            or _URL_USER_INFO.search(key)
            or is_credential(key.rpartition(".")[2], value, masker)
        ):
            safe_entries.append((key, value))
    return safe_entries


def format_config(entries: Iterable[ConfigEntry]) -> bytes:
    lines = []
    for key, value in entries:
        section, _, remainder = key.partition(".")
        subsection, separator, name = remainder.rpartition(".")
        lines.append(f"[{section} {_quote(subsection)}]\n" if separator else f"[{section}]\n")
        lines.append(f"\t{name} = {_quote(value)}\n")
    return os.fsencode("".join(lines))


def _quote(text: str) -> str:
    escaped = text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    return f'"{escaped}"'


def _parse_records(records: Iterable[str]) -> list[ConfigEntry]:
    parts = (record.partition("\n") for record in records)
    return [(key, value if separator else "true") for key, separator, value in parts]
