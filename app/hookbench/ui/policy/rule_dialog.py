"""The dialog that edits one rule or breakpoint."""

import copy
from collections.abc import Sequence
from contextlib import suppress
from typing import get_args

from pydantic import ValidationError
from PySide6.QtCore import Signal
from PySide6.QtWidgets import QDialog, QWidget

from hookbench.engine.hooks.policy.binding import POINTS, TEXT_POINTS, TOOL_POINTS
from hookbench.engine.hooks.policy.rules import Rule
from hookbench.engine.tools.base import Effect
from hookbench.engine.utils.json_values import JsonObject, load_json
from hookbench.engine.utils.validation import format_validation_error
from hookbench.ui.engine_client.policy import ToolSignature
from hookbench.ui.policy.condition_list import ConditionList
from hookbench.ui.policy.fields import FieldBinder
from hookbench.ui.policy.known_tools import NameCompleter, describe_unknown_names, select_tools
from hookbench.ui.widgets.banners import Banner
from hookbench.ui.widgets.controls import (
    configure_widget,
    create_button,
    create_label,
)
from hookbench.ui.widgets.layouts import create_column, create_form, create_frame, create_row

_ACTION_LABELS = {
    "ask": "Ask for approval",
    "allow": "Allow",
    "deny": "Deny",
    "warn": "Allow with a warning",
    "rewrite": "Rewrite",
}


class RuleDialog(QDialog):
    saved = Signal(object)

    def __init__(
        self,
        parent: QWidget,
        rule: JsonObject,
        is_breakpoint: bool = False,
        tools: Sequence[ToolSignature] = (),
    ) -> None:
        """Edit a copy of `rule`. With `is_breakpoint`, only the conditions are shown.

        Tool and argument names are completed from `tools`, and checked against them.
        """
        super().__init__(parent)
        configure_widget(
            self, windowTitle="Breakpoint" if is_breakpoint else "Rule", minimumWidth=620
        )
        self._fields = fields = FieldBinder(copy.deepcopy(rule), self._update_fields)
        self._error_banner = Banner()
        self._tools = tools
        self._accepted_warnings: list[str] = []
        """Those of the previous attempt to save. A second attempt saves in spite of them."""
        self._conditions = ConditionList(fields.get_value("args", {}))
        self._conditions.name_edited.connect(self._show_unknown_names)
        tool_edit = fields.create_list_field(
            "Tools", "tool", "Any tool, or e.g. files.write, git.*"
        )
        NameCompleter(tool_edit, (tool.name for tool in tools))
        tool_edit.editingFinished.connect(self._show_unknown_names)
        self._tool_fields: dict[str, QWidget] = {
            "tool": tool_edit,
            "effect": create_frame(
                fields.create_checkbox_grid("effect", get_args(Effect.__value__))
            ),
            "args": self._conditions,
        }
        self._rewrite_fields: dict[str, QWidget] = {
            "replace": fields.create_text_field(
                "Replacement", "replace", r"Replaces each match; \1 is the first group"
            ),
            "set": fields.create_text_field(
                "Set arguments", "set", 'JSON object, e.g. {"seconds": 10}', load_json
            ),
        }
        self._prefix_safe = fields.create_checkbox(
            "Evaluate partial output while streaming", "prefix_safe"
        )
        self._form = create_form(
            ("Name", fields.create_text_field("Name", "id", "e.g. no-env-files")),
            ("Action", fields.create_combo_box("Action", "action", _ACTION_LABELS)),
            (
                "Reason",
                fields.create_text_field("Reason", "message", "Shown to the user and the model"),
            ),
            ("Hook points", fields.create_checkbox_grid("at", POINTS, ["pre_tool_call"])),
            *zip(("Tools", "Effects", "Arguments"), self._tool_fields.values(), strict=True),
            (
                "Text",
                fields.create_text_field(
                    "Text", "text", "Any content, or a regular expression to search for"
                ),
            ),
            (
                "Labels",
                fields.create_list_field("Labels", "labels", "Any labels, or e.g. untrusted:*"),
            ),
            *zip(("Replace with", "Set arguments"), self._rewrite_fields.values(), strict=True),
            ("", self._prefix_safe),
        )
        self._form.setVerticalSpacing(12)
        for row_index in range(3):  # Name, Action and Reason.
            self._form.setRowVisible(row_index, not is_breakpoint)
        hint = create_label("All conditions must match.", "muted")
        done_button = create_button("Done", self._save_rule, style_class="primary")
        buttons = create_row(hint, None, create_button("Cancel", self.reject), done_button)
        self.setLayout(
            create_column(self._form, None, self._error_banner, buttons, spacing=12, margins=20)
        )
        done_button.setDefault(True)
        self._update_fields()
        self._show_unknown_names()

    def _get_conditional_fields(self) -> dict[str, tuple[QWidget, bool]]:
        at = set(self._fields.get_list("at") or ["pre_tool_call"])
        action = self._fields.get_value("action")
        return {
            **{key: (widget, at <= TOOL_POINTS) for key, widget in self._tool_fields.items()},
            **{key: (widget, action == "rewrite") for key, widget in self._rewrite_fields.items()},
            "prefix_safe": (
                self._prefix_safe,
                bool(at & TEXT_POINTS) and action in ("deny", "warn"),
            ),
        }

    def _update_fields(self) -> None:
        """Hide fields that do not apply, unless they have a value that would be saved."""
        fields = self._fields
        for key, (widget, applies) in self._get_conditional_fields().items():
            is_filled = self._conditions.is_filled if key == "args" else fields.get_value(key)
            self._form.setRowVisible(widget, applies or bool(is_filled))
        tools = select_tools(self._tools, fields.get_list("tool"), fields.get_list("effect"))
        self._conditions.set_argument_names({*tool.argument_names for tool in tools})

    def _build_rule(self) -> JsonObject:
        raw_rule = self._fields.document | {"args": self._conditions.get_conditions()}
        rule = {key: value for key, value in raw_rule.items() if value or key == "at"}
        if rule["action"] == "rewrite" and "text" in rule and "set" not in rule:
            rule.setdefault("replace", "")
        return rule

    def _show_unknown_names(self) -> None:
        with suppress(ValueError):  # An incomplete rule is reported when it is saved.
            rule = Rule.model_validate(self._build_rule() | {"id": "draft"})
            self._show_message("\n".join(describe_unknown_names(rule, self._tools)), "warn")

    def _show_message(self, text: str, color_role: str = "bad") -> None:
        self._error_banner.show_message(text, color_role)
        self.resize(self.width(), max(self.height(), self.heightForWidth(self.width())))

    def _save_rule(self) -> None:
        try:
            rule = self._build_rule()
            warnings = describe_unknown_names(Rule.model_validate(rule), self._tools)
        except ValidationError as error:
            has_invalid_id = error.errors()[0]["loc"] == ("id",)
            self._show_message(
                "The name must be 1 to 64 letters, digits, dots, dashes or underscores."
                if has_invalid_id
                else format_validation_error(error).lstrip("/")
            )
        except ValueError as error:
            self._show_message(str(error))
        else:
            if warnings and warnings != self._accepted_warnings:
                self._accepted_warnings = warnings
                hint = "Choose Done again to keep the rule as it is."
                self._show_message("\n".join([*warnings, hint]), "warn")
            else:
                self.saved.emit(rule)
                self.accept()
