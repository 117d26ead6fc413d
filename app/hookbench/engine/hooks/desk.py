"""`Authority`: the approval settings of a conversation."""

from dataclasses import dataclass, field

from hookbench.engine.hooks.approvals import Approver
from hookbench.engine.hooks.approvals.grants import GrantStore, MemoryGrantStore
from hookbench.engine.hooks.breakpoints import Breakpoints


@dataclass(frozen=True, slots=True)
class Authority:
    """The approver, grants and breakpoints that apply to one conversation."""

    approver: Approver | None = None
    """Without one, a step that needs approval is denied unless a grant matches."""
    grants: GrantStore = field(default_factory=MemoryGrantStore)
    conversation: str = ""
    """The conversation id, which scopes grants that are not global."""
    breakpoints: Breakpoints | None = None
