"""The menu of grants that a request offers."""

from collections.abc import Callable
from functools import partial

from PySide6.QtWidgets import QMenu

from hookbench.engine.hooks.approvals import Approval, Remember
from hookbench.engine.hooks.approvals.formatting import (
    escape_invisible_characters,
    format_grant_scope,
)
from hookbench.ui.widgets.controls import add_menu_action, escape_mnemonics, format_tooltip

_MAX_TEXT_LENGTH = 90


def populate_grant_menu(
    menu: QMenu, approval: Approval, has_options: bool, on_selected: Callable[[Remember], object]
) -> None:
    """`has_options` is whether the user checked a per-call option, which no grant includes."""
    for submenu in menu.findChildren(QMenu):  # `QMenu.clear` does not delete them.
        submenu.deleteLater()
    if has_options:
        menu.addAction("The checked options apply to this call only").setEnabled(False)
    _add_grant_actions(menu, approval, on_selected, trust_mcp_results=False)
    if approval.trust_option:
        menu.addSeparator()
        submenu = QMenu(escape_mnemonics(escape_invisible_characters(approval.trust_option)), menu)
        menu.addMenu(submenu)
        _add_grant_actions(submenu, approval, on_selected, trust_mcp_results=True)


def _add_grant_actions(
    menu: QMenu,
    approval: Approval,
    on_selected: Callable[[Remember], object],
    *,
    trust_mcp_results: bool,
) -> None:
    menu.setToolTipsVisible(True)
    for always, heading in ((False, "Allow in this chat"), (True, "Always allow")):
        menu.addSeparator()
        menu.addAction(heading).setEnabled(False)
        for conditions in approval.suggested_conditions:
            scope = format_grant_scope(approval.subject, conditions)
            text = " ".join(scope.split())
            if len(text) > _MAX_TEXT_LENGTH:  # The end tells a prefix from an exact match.
                text = f"{text[: _MAX_TEXT_LENGTH - 30]}…{text[-30:]}"
            remember = Remember(always, conditions, trust_mcp_results=trust_mcp_results)
            action = add_menu_action(menu, text, partial(on_selected, remember))
            if text != scope:
                action.setToolTip(format_tooltip(scope))
