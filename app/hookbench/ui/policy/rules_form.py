"""The list of rules in a `hookbench.rules` binding."""

from collections.abc import Sequence
from functools import partial

from pydantic import ValidationError
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QTreeWidgetItem, QWidget

from hookbench.engine.hooks.policy.binding import POINTS
from hookbench.engine.hooks.policy.rules import Rule
from hookbench.engine.utils.json_values import JsonObject
from hookbench.ui.engine_client.policy import ToolSignature
from hookbench.ui.policy.fields import FieldBinder
from hookbench.ui.policy.known_tools import describe_unknown_names
from hookbench.ui.policy.rule_dialog import RuleDialog
from hookbench.ui.policy.rule_formatting import format_rule_conditions
from hookbench.ui.widgets.banners import StatusIndicator
from hookbench.ui.widgets.controls import (
    create_button,
    create_icon_button,
    create_table,
    format_tooltip,
)
from hookbench.ui.widgets.dialogs import open_dialog
from hookbench.ui.widgets.layouts import create_column, create_form, create_row
from hookbench.ui.widgets.theme import get_icon

_ACTION_INDICATORS = {
    "allow": StatusIndicator("check", "Allow", "good"),
    "warn": StatusIndicator("warning", "Warn", "warn"),
    "ask": StatusIndicator("question", "Ask", "warn"),
    "deny": StatusIndicator("prohibit", "Deny", "bad"),
    "rewrite": StatusIndicator("pencil-simple", "Rewrite", "accent"),
}


class RulesForm(QWidget):
    def __init__(self, binding: FieldBinder) -> None:
        super().__init__()
        self._binding = binding
        self._tools: Sequence[ToolSignature] = ()
        self.table = create_table("Rules", "Action", "Name", "Conditions")
        self.table.setColumnWidth(1, 170)
        self.table.itemActivated.connect(self._edit_selected)
        buttons = create_row(
            create_button("Add a rule", partial(self._edit_rule, None), "plus"),
            create_button("Edit…", self._edit_selected),
            None,
            create_icon_button("arrow-up", "Move the rule up", partial(self._move_rule, -1)),
            create_icon_button("arrow-down", "Move the rule down", partial(self._move_rule, 1)),
            create_icon_button("trash", "Remove the rule", self._remove_rule),
        )
        options = {"ask": "Ask for approval", "deny": "Deny", "allow": "Allow"}
        unmatched = binding.create_combo_box(
            "Other calls with side effects", "config/unmatched", options
        )
        self.setLayout(
            create_column(
                (self.table, 1), buttons, create_form(("Other calls with side effects", unmatched))
            )
        )
        self._populate_table(0)

    def set_tools(self, tools: Sequence[ToolSignature]) -> None:
        """Set the tools against which rules are completed and checked."""
        self._tools = tools
        self._populate_table(self._selected_index)

    @property
    def _rules(self) -> list[JsonObject]:
        return list(self._binding.get_list("config/rules"))

    @property
    def _selected_index(self) -> int:
        return self.table.currentIndex().row()

    def _populate_table(self, selected_index: int) -> None:
        self.table.clear()
        for raw_rule in self._rules:
            warnings = []
            try:
                rule = Rule.model_validate(raw_rule)
                indicator = _ACTION_INDICATORS[rule.action]
                cells = [rule.id, format_rule_conditions(rule)]
                warnings = describe_unknown_names(rule, self._tools)
            except ValidationError:
                indicator = StatusIndicator("warning-circle", "Invalid", "bad")
                cells = ["", "Fix this rule in the JSON section."]
            item = QTreeWidgetItem(self.table, [indicator.label, *cells])
            item.setIcon(0, indicator.icon)
            item.setToolTip(2, format_tooltip("\n".join([cells[1], *warnings])))
            if warnings:
                item.setIcon(2, get_icon("warning", "warn"))
                item.setData(2, Qt.ItemDataRole.AccessibleDescriptionRole, " ".join(warnings))
        self.table.setCurrentIndex(self.table.model().index(selected_index, 0))

    def _store_rules(self, rules: list[JsonObject], selected_index: int) -> None:
        self._binding.set_value("config/rules", rules)
        self._populate_table(selected_index)

    def _edit_selected(self) -> None:
        if (item := self.table.currentItem()) and item.text(1):
            self._edit_rule(self._selected_index)

    def _edit_rule(self, index: int | None) -> None:
        def save_rule(rule: JsonObject) -> None:
            rules = self._rules
            if index is None:
                rules.insert(0, rule)  # The first match wins, so a new rule takes precedence.
            else:
                rules[index] = rule
            if bound_points := self._binding.get_value("at"):
                required_points = Rule.model_validate(rule).at
                self._binding.set_value(
                    "at",
                    [
                        point
                        for point in POINTS
                        if point in bound_points or point in required_points
                    ],
                )
            self._store_rules(rules, index or 0)

        initial_rule = {"action": "ask"} if index is None else self._rules[index]
        dialog = RuleDialog(self, initial_rule, tools=self._tools)
        dialog.saved.connect(save_rule)
        open_dialog(dialog)

    def _move_rule(self, offset: int) -> None:
        rules = self._rules
        index = self._selected_index
        if index >= 0 and 0 <= index + offset < len(rules):
            rules.insert(index + offset, rules.pop(index))
            self._store_rules(rules, index + offset)

    def _remove_rule(self) -> None:
        if (index := self._selected_index) >= 0:
            rules = self._rules
            del rules[index]
            self._store_rules(rules, max(index - 1, 0))
