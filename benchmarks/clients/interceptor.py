"""The cheapest possible policy, for the clients that use the hooks SDK."""

from agent_hooks import ALLOW


class AllowInterceptor:
    def intercept(self, context):
        return ALLOW
