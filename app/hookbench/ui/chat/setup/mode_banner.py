"""The banner above the composer that warns of a policy that is invalid or checks nothing."""

from functools import partial

from hookbench.engine.errors import PolicyError
from hookbench.engine.hooks.policy.coverage import UNCHECKED_CALLS_WARNING, checks_tool_calls
from hookbench.ui.chat.setup.bar import SetupBar
from hookbench.ui.engine_client.app_context import AppContext
from hookbench.ui.engine_client.latest_task import LatestTask
from hookbench.ui.widgets.banners import Banner
from hookbench.ui.widgets.dialogs import show_confirmation

_EVALUATE_ONLY_TEXT = (
    "Evaluate only: verdicts are recorded, but not enforced, and no approval is requested."
)


class PolicyModeBanner(Banner):
    def __init__(self, app_context: AppContext, setup_bar: SetupBar) -> None:
        super().__init__()
        self._app_context = app_context
        self._setup_bar = setup_bar
        self._check_task = LatestTask(app_context.bridge)
        app_context.policy_changed.connect(self.refresh_mode)

    def refresh_mode(self) -> None:
        self._check_task.start(self._check_policy())

    async def _check_policy(self) -> None:
        try:
            policy = await self._app_context.policy.load_policy()
        except PolicyError as error:
            self._show_policy_error(str(error))
            return
        if policy.is_enforcing:
            self._show_policy_error("" if checks_tool_calls(policy) else UNCHECKED_CALLS_WARNING)
        elif self._setup_bar.setup.unlocked:
            text = f"{_EVALUATE_ONLY_TEXT} All tools run without approval."
            self.show_message(text, "bad", "Lock", lambda: self._set_unlocked(False))
        else:
            text = f"{_EVALUATE_ONLY_TEXT} Only read-only tools are enabled."
            self.show_message(text, "warn", "Unlock…", self._confirm_unlock)

    def _show_policy_error(self, text: str) -> None:
        open_policy = partial(self._app_context.view_requested.emit, "policy")
        self.show_message(text, "bad", "Open", open_policy)

    def _confirm_unlock(self) -> None:
        text = "In this chat, writes, network requests and commands would run without approval."
        show_confirmation(
            self,
            "Enable tools with side effects?",
            text,
            "Unlock",
            lambda: self._set_unlocked(True),
        )

    def _set_unlocked(self, unlocked: bool) -> None:
        self._setup_bar.update_setup(unlocked=unlocked)
        self.refresh_mode()
