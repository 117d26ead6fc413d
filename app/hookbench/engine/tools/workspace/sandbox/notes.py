"""What the user is told about a sandbox beforehand, and the model about its effects."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from hookbench.engine.tools.command_runner import Command, CommandResult
from hookbench.engine.tools.workspace.sandbox.survey import Survey

_MAX_LISTED_PATHS = 3
_MAX_PATH_LENGTH = 40
_MAX_CHECKED_FILES = 1000
_NETWORK_ERROR = re.compile(
    r"network is unreachable|could(?: not|n't) (?:resolve|connect)|name resolution|getaddrinfo"
    r"|name or service not known|connection refused|failed to connect|dial tcp|dns error"
    r"|\b(?:enotfound|eai_again|enetunreach|econnrefused)\b|unable to resolve|unknownhost",
    re.IGNORECASE,
)
_WRITE_ERROR = re.compile(r"read-only file system|resource busy|\be(?:rofs|busy)\b", re.IGNORECASE)
_ACCESS_ERROR = re.compile(
    r"operation not permitted|permission denied|no new privileges|\.sock\b|open display"
    r"|^bwrap: |not a git repository|could not read username|publickey",
    re.IGNORECASE | re.MULTILINE,
)
_MISSING_PATH_ERROR = re.compile(
    r"(?:^|[\s'\"])(?:/|\.\./)\S+.*(?:no such file|not found|nonexistent)"
    r"|(?:no such file|can't cd).*[\s'\"](?:/|\.\./)",
    re.IGNORECASE,
)
_UNSANDBOXED_ADVICE = "The user can approve a run outside the sandbox if you call again."
UNSANDBOXED_WARNING = (
    "The command has your permissions: it can use the network, and read or change any of your "
    "files. Undo covers only the workspace. API keys are removed from its environment."
)


def describe_sandbox(survey: Survey) -> str:
    restrictions = survey.restrictions
    writable = "the workspace" if restrictions.is_directory_writable else "a temporary directory"
    if survey.external_git_directory:
        writable += f" and its repository, {survey.external_git_directory}"
    network = "network allowed by the policy" if restrictions.has_network else "no network"
    return f"On: writes only in {writable}; no secrets; {network}"


def describe_risks(survey: Survey) -> list[str]:
    risks = list(filter(None, [survey.restrictions.read_filter.warning]))
    if survey.tracked_files:
        names = format_paths(sorted(survey.tracked_files), survey.root)
        risks.append(
            "The lines of these hidden files are withheld from the output, but a command could "
            f"copy or encode them from git, which tracks them: {names}."
        )
    return risks


def describe_effects(command: Command, result: CommandResult, survey: Survey) -> list[str]:
    notes = []
    output = "\n".join(line[:500] for line in result.output.splitlines()[-200:])
    text = f"{command.command_line}\n{output if result.exit_code else ''}"
    hidden_files = sorted(set(survey.scan.hidden_files[:_MAX_CHECKED_FILES]))
    if mentioned := [file for file in hidden_files if _contains_name(text, file.name)]:
        notes.append(
            f"secret and denied files appear blank and cannot be changed: "
            f"{format_paths(mentioned, survey.root)}. Their real content is intact."
        )
    if result.exit_code == 0:
        return notes
    if not command.restrictions.has_network and _NETWORK_ERROR.search(output):
        notes.append(
            "the command had no network access, not even to this machine's servers. "
            "The user can approve network access if you call again."
        )
    elif _WRITE_ERROR.search(output):
        notes.append(
            "only the workspace and /tmp are writable, without git hooks, git configuration, "
            f"hidden files and Hookbench's own files. {_UNSANDBOXED_ADVICE}"
        )
    elif _ACCESS_ERROR.search(output) or _MISSING_PATH_ERROR.search(output):
        notes.append(
            "the command could not use credentials, outside sockets or the user's files outside "
            f"the workspace, and /tmp starts empty. That may be the cause. {_UNSANDBOXED_ADVICE}"
        )
    return notes


def describe_disabled_paths(paths: Sequence[Path], root: Path) -> list[str]:
    if not paths:
        return []
    return [
        "a command cannot add git hooks, git configuration or files that Hookbench loads. "
        f"They were disabled by renaming them: {format_paths(paths, root)}."
    ]


def format_paths(paths: Iterable[Path], root: Path) -> str:
    names = [str(path).removeprefix(f"{root}/") for path in paths]
    listed_names = [
        re.sub(
            r"[\[\]\r\n]",
            "?",
            name if len(name) <= _MAX_PATH_LENGTH else f"…{name[-_MAX_PATH_LENGTH:]}",
        )
        for name in names[:_MAX_LISTED_PATHS]
    ]
    omitted_count = len(names) - len(listed_names)
    return ", ".join(listed_names) + (f" and {omitted_count:,} more" if omitted_count else "")


def _contains_name(text: str, name: str) -> bool:
    return name in text and bool(re.search(rf"(?<![\w.-]){re.escape(name)}(?![\w.-])", text))
