"""The breakpoint menus, and the banner that lists the active breakpoints."""

from functools import partial

from PySide6.QtWidgets import QMenu

from hookbench.engine.hooks.policy.binding import POINTS
from hookbench.engine.hooks.policy.rules import Rule
from hookbench.engine.utils.json_values import JsonObject
from hookbench.ui.engine_client.app_context import AppContext
from hookbench.ui.policy.rule_formatting import format_rule_conditions
from hookbench.ui.widgets.banners import Banner
from hookbench.ui.widgets.controls import add_menu_action
from hookbench.ui.widgets.dialogs import open_dialog
lazy from hookbench.ui.policy.rule_dialog import RuleDialog

BREAKPOINT_POINTS = POINTS[:-1]
"""Every hook point except `agent_shutdown`, after which nothing runs."""

_CANNOT_PAUSE_TEXT = "Breakpoints are inactive: this policy cannot request approval."


class BreakpointBar(Banner):
    def __init__(self, app_context: AppContext) -> None:
        super().__init__()
        self._app_context = app_context
        app_context.breakpoints_changed.connect(self._update_view)
        app_context.policy_changed.connect(self._update_view)
        self._update_view()

    def populate_menu(self, menu: QMenu) -> None:
        for point in BREAKPOINT_POINTS:
            self.add_toggle_action(menu, point, point)
        menu.addSeparator()
        add_menu_action(menu, "Conditional breakpoint…", self._open_condition_dialog, "funnel")

    def add_toggle_action(self, menu: QMenu, point: str, text: str, tool: str = "") -> None:
        rule = Rule.model_validate(
            {"id": "pause", "action": "ask", "at": point, "tool": [tool] if tool else []}
        )
        rules = self._app_context.chats.breakpoints
        toggled = [other for other in rules if other != rule] if rule in rules else [*rules, rule]
        add_menu_action(
            menu, text, partial(self._set_breakpoints, toggled), "check" if rule in rules else ""
        )

    def _open_condition_dialog(self) -> None:
        def add_breakpoint(rule: JsonObject) -> None:
            self._set_breakpoints([*self._app_context.chats.breakpoints, Rule.model_validate(rule)])

        async def load_tools_and_open() -> None:
            tools = await self._app_context.policy.list_tools()
            rule: JsonObject = {"id": "pause", "action": "ask"}
            dialog = RuleDialog(self.window(), rule, is_breakpoint=True, tools=tools)
            dialog.saved.connect(add_breakpoint)
            open_dialog(dialog)

        self._app_context.spawn_task(load_tools_and_open(), owner=self)

    def _set_breakpoints(self, rules: list[Rule]) -> None:
        self._app_context.chats.set_breakpoints(rules)
        self._app_context.breakpoints_changed.emit()

    def _update_view(self) -> None:
        clear_breakpoints = partial(self._set_breakpoints, [])

        async def check_policy() -> None:
            policy = await self._app_context.policy.load_policy()
            if not policy.can_pause:
                self.show_message(_CANNOT_PAUSE_TEXT, "warn", "Clear", clear_breakpoints)

        if summary := "; ".join(map(format_rule_conditions, self._app_context.chats.breakpoints)):
            self.show_message(f"Breakpoints: {summary}", "accent", "Clear", clear_breakpoints)
            self._app_context.spawn_task(check_policy(), self.show_message)
        else:
            self.show_message("")
