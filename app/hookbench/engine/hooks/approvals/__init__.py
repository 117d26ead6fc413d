"""The approval interface: the request that an `Approver` receives, and its decisions."""

from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Protocol, override

from hookbench.engine.errors import UsageError
from hookbench.engine.hooks.approvals import formatting
from hookbench.engine.hooks.approvals.formatting import escape_invisible_characters
from hookbench.engine.hooks.breakpoints import BREAKPOINT_REASON
from hookbench.engine.hooks.policy.conditions import Conditions
from hookbench.engine.tools.environment import ToolPreview
from hookbench.engine.utils.json_values import Json


@dataclass(frozen=True, slots=True)
class DenyReason:
    """The `reason` and `message` of one interceptor's deny verdict."""

    reason: str
    message: str
    is_hard: bool = False
    """Whether it is a deny and not an ask. Approving the request then overrides a deny."""

    @override
    def __str__(self) -> str:
        if self.reason == BREAKPOINT_REASON:
            return self.message
        rule = self.reason.replace("rule:", "rule ", 1)
        return f"{self.message} ({rule})" if self.message else rule.capitalize()


@dataclass(frozen=True, slots=True)
class Approval:
    """A request to approve one step."""

    point: str
    subject: str
    """The tool or model name, if the step has one."""
    deny_reasons: Sequence[DenyReason]
    target: Json
    """The complete content to approve: a call's arguments, a result or a message."""
    source: str = ""
    """The tool's source, such as `builtin` or `mcp:git`."""
    preview: ToolPreview = field(default_factory=ToolPreview)
    """What the call would do: its diff, directory, sandbox and options."""
    warning: str = ""
    """Why an existing grant does not apply."""
    suggested_conditions: Sequence[Conditions] = ()
    """Conditions for a grant, narrowest first. Empty if the decision cannot be remembered."""
    error_message: str = ""
    """Why the request is repeated, such as a rejected edit or a file that changed meanwhile."""
    draft: Json = None
    """The edit to continue from, if the request is repeated."""
    action_id: str = ""
    """The id of the tool call or the reply."""
    position: int = 1
    """This request's number, from 1, among those for the calls of one reply."""
    queued_count: int = 0
    """How many later calls of that reply will need approval too."""
    load_queued: Callable[[], Awaitable[Sequence[Approval]]] | None = None
    """Returns the requests for those calls as they are now. Each is still made in its turn."""
    reply_id: str = ""
    """The id of the model's reply that made the call. Its requests share it."""
    trust_option: str = ""
    """The label of the choice `Remember.trust_mcp_results`. Empty if it is not relevant."""

    @property
    def diff(self) -> str:
        """The unified diff of a file write."""
        return self.preview.diff

    @property
    def title(self) -> str:
        return formatting.format_title(self.point, self.subject)

    @property
    def is_breakpoint(self) -> bool:
        return any(deny_reason.reason == BREAKPOINT_REASON for deny_reason in self.deny_reasons)

    @property
    def is_editable(self) -> bool:
        return self.point != "agent_startup"


@dataclass(frozen=True, slots=True)
class Remember:
    """The grant to create for an approved call."""

    always: bool = False
    """Whether the grant applies to all conversations, not only the current one."""
    conditions: Conditions = field(default_factory=dict)
    trust_mcp_results: bool = False
    """Whether the grant stays in force when the chat contains results from MCP servers."""


@dataclass(frozen=True, slots=True)
class Approved:
    """The decision to allow a step."""

    edited: Json = None
    """A replacement for `Approval.target`. `None` keeps the original."""
    remember: Remember | None = None
    step: bool = False
    """Whether to pause again at the next step."""
    options: Collection[str] = ()
    """Ids from `Approval.preview.options`. They apply to this call only, never to a grant."""
    apply_trial: bool = False
    """Whether to apply the result of the last `preview.run_trial()` instead of running again."""

    def __post_init__(self) -> None:
        if not isinstance(self.remember, Remember | None):
            raise UsageError(f"remember must be a Remember() or None, got {self.remember!r}.")


@dataclass(frozen=True, slots=True)
class Denied:
    """The decision to deny a step."""

    note: str = ""
    """An explanation that is sent to the model."""


class Approver(Protocol):
    """Decides approval requests, one at a time. An exception denies the step."""

    async def decide(self, approval: Approval) -> Approved | Denied: ...


def readable(target: Json) -> str:
    """Format all of `target` for review: strings verbatim, and invisible characters escaped."""
    if isinstance(target, str):
        text = target
    elif isinstance(target, dict):
        text = "\n".join(formatting.format_fields(target)) or "(no arguments)"
    else:
        text = formatting.format_json(target)
    return escape_invisible_characters(text)
