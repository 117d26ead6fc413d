"""What passes between a tool and the host around one call, apart from arguments and result."""

from collections.abc import Awaitable, Callable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from hookbench.engine.tools.checkpointer import NO_CHECKPOINTS, Checkpointer
from hookbench.engine.tools.command_runner import SandboxSettings
from hookbench.engine.tools.read_filter import ALLOW_ALL_READS, ReadFilter
from hookbench.engine.tools.sent_results import SentResults
from hookbench.engine.utils.masking import Masker


class TrialRun(Protocol):
    """A finished run whose file changes are staged, and not yet in the workspace."""

    @property
    def diff(self) -> str: ...

    @property
    def output(self) -> str: ...

    @property
    def refusal_reason(self) -> str:
        """Why the changes cannot be applied, or "" if they can."""

    def discard(self) -> None:
        """Delete the staged changes. The host calls this exactly once, also after an apply."""


@dataclass(frozen=True, slots=True)
class ToolPreview:
    """What the user is shown before approving a call."""

    diff: str = ""
    precondition: str = ""
    """Identifies the state that `diff` was computed from, such as a file's path and hash."""
    details: Mapping[str, str] = frozendict()
    """Facts about the run by label, such as its directory and its sandbox."""
    warnings: Sequence[str] = ()
    """Risks to state beforehand, such as changes that an undo cannot revert."""
    options: Mapping[str, str] = frozendict()
    """By id, the labels of extra permissions that the user can give to this one call."""
    run_trial: Callable[[], Awaitable[TrialRun]] | None = None
    """Runs the call without changing anything. Raises `ToolError` if it cannot."""


@dataclass(frozen=True, slots=True)
class Authorization:
    """The terms on which a call was approved."""

    precondition: str | None = None
    """That of the approved preview, which the tool must verify. None if a rule allowed the call."""
    options: frozenset[str] = frozenset()
    trial: TrialRun | None = None
    """If set, the tool applies this run's changes instead of running again."""


@dataclass(frozen=True, slots=True)
class WorkspaceState:
    """What the workspace tools keep for the length of a conversation."""

    file_versions: MutableMapping[str, str] = field(default_factory=dict)
    """By absolute path, each file's version when the model last read or wrote it. Opaque."""
    checkpoints: Checkpointer = NO_CHECKPOINTS
    sent_results: SentResults = field(default_factory=SentResults)


@dataclass(frozen=True, slots=True)
class CallEnvironment:
    call_id: str = ""
    state: WorkspaceState = field(default_factory=WorkspaceState)
    read_filter: ReadFilter = ALLOW_ALL_READS
    result_masker: Masker | None = None
    """What the policy will mask the result with. A tool masks a text before it takes a slice."""
    authorization: Authorization = Authorization()
    sandbox: SandboxSettings = field(default_factory=SandboxSettings)
    get_protected_paths: Callable[[], Sequence[Path]] = tuple
    """Returns the policy's own files, which a tool must not modify."""
