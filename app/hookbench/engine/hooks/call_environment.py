"""Builds the environment of a tool call from the session's policy and the turn's labels."""

from collections.abc import Sequence

from hookbench.engine.hooks.policy.read_filter import PolicyReadFilter
from hookbench.engine.hooks.session import HookSession
from hookbench.engine.tools.base import Tool
from hookbench.engine.tools.environment import Authorization, CallEnvironment
from hookbench.engine.tools.read_filter import ALLOW_ALL_READS


def build_call_environment(
    session: HookSession,
    labels: Sequence[str],
    tool: Tool,
    call_id: str,
    authorization: Authorization | None = None,
) -> CallEnvironment:
    """Without `authorization`, the environment is for a preview of the call as if approved."""
    policy, read_filter = session.policy, ALLOW_ALL_READS
    if policy.is_enforcing:
        is_approved = authorization is None or authorization.precondition is not None
        workspace = str(tool.root or session.workspace or "")
        read_filter = PolicyReadFilter(policy, tool, workspace, labels, is_approved)
    return CallEnvironment(
        call_id,
        session.workspace_state,
        read_filter,
        policy.result_masker,
        authorization or Authorization(),
        policy.extension.sandbox,
        policy.get_protected_paths,
    )
