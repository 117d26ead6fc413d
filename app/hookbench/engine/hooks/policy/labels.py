"""`hookbench.labels`: labels tool results that come from untrusted sources."""

from typing import ClassVar, Self, override

from agent_hooks import ALLOW, AgentContext, Decision, Verdict

from hookbench.engine.hooks.context import get_host_metadata
from hookbench.engine.hooks.policy.binding import BindingConfig, Point
from hookbench.engine.utils.masking import Masker

UNTRUSTED_PREFIX = "untrusted:"


class LabelsConfig(BindingConfig):
    kind: ClassVar[str] = "hookbench.labels"

    trusted_servers: list[str] = []

    @override
    def create_interceptor(self, masker: Masker) -> Self:
        return self

    @override
    def get_required_points(self) -> set[Point]:
        return {"post_tool_call"}

    def intercept(self, context: AgentContext, /) -> Verdict:
        if context["interception_point"] != "post_tool_call":
            return ALLOW
        tool = get_host_metadata(context)["tool"]
        kind, _, server = tool["source"].partition(":")
        if kind == "mcp" and server not in self.trusted_servers:
            return Verdict(Decision.ALLOW, result_labels=(UNTRUSTED_PREFIX + tool["source"],))
        if tool["effect"] == "network":
            return Verdict(Decision.ALLOW, result_labels=(UNTRUSTED_PREFIX + "web",))
        return ALLOW
