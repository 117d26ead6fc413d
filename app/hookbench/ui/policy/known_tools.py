"""Completion and checking of the tool and argument names in a rule."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from fnmatch import fnmatchcase
from typing import override

from PySide6.QtCore import QModelIndex, QPersistentModelIndex, QStringListModel, Qt
from PySide6.QtWidgets import QCompleter, QLineEdit, QStyledItemDelegate

from hookbench.engine.hooks.policy.rules import Rule
from hookbench.ui.engine_client.policy import ToolSignature
from hookbench.ui.widgets.controls import configure_widget


class NameCompleter(QCompleter):
    """Completes the last item of a comma-separated list."""

    def __init__(self, line_edit: QLineEdit, names: Iterable[str] = ()) -> None:
        super().__init__(line_edit)
        self._line_edit = line_edit
        self._names = QStringListModel(sorted(names), self)
        self.setModel(self._names)
        self.setCaseSensitivity(Qt.CaseSensitivity.CaseInsensitive)
        self.setFilterMode(Qt.MatchFlag.MatchContains)
        line_edit.setCompleter(self)
        if popup := self.popup():
            popup.setParent(line_edit, popup.windowFlags())  # To inherit the style sheet.
            configure_widget(popup, "popup", f"Suggestions for {line_edit.accessibleName()}")
            popup.setItemDelegate(QStyledItemDelegate(popup))  # The default ignores styles.

    def set_names(self, names: Iterable[str]) -> None:
        if (sorted_names := sorted(names)) != self._names.stringList():
            self._names.setStringList(sorted_names)

    @override
    def splitPath(self, path: str, /) -> list[str]:
        return [path.rpartition(",")[2].strip()]

    @override
    def pathFromIndex(self, index: QModelIndex | QPersistentModelIndex, /) -> str:
        earlier_items, comma, _ = self._line_edit.text().rpartition(",")
        return f"{earlier_items}, {index.data()}" if comma else str(index.data())


def select_tools(
    tools: Sequence[ToolSignature], globs: Sequence[str], effects: Sequence[str] = ()
) -> list[ToolSignature]:
    """Return the `tools` that a rule with these conditions can match."""
    return [
        tool
        for tool in tools
        if (not globs or any(fnmatchcase(tool.name.lower(), glob.lower()) for glob in globs))
        and (not effects or tool.effect in effects)
    ]


def describe_unknown_names(rule: Rule, tools: Sequence[ToolSignature]) -> list[str]:
    """Return a warning for each name that no tool has. Without `tools`, nothing is checked."""
    if not tools:
        return []
    warnings = [
        f"No known tool matches “{glob}”.{_suggest_name(glob, (tool.name for tool in tools))}"
        for glob in rule.tool
        if not select_tools(tools, [glob])
    ]
    selected = select_tools(tools, rule.tool, rule.effect)
    if not selected:
        is_contradictory = rule.tool and not warnings
        return ["None of these tools has a selected effect."] if is_contradictory else warnings
    names = sorted({*tool.argument_names for tool in selected})
    subject = f"{selected[0].name} has no" if len(selected) == 1 else "No matching tool has the"
    hint = f" Its arguments are {', '.join(names)}." if len(selected) == 1 and names else ""
    return warnings + [
        f"{subject} argument “{name}”.{hint or _suggest_name(name, names)}"
        for name in rule.args | rule.set
        if name not in names
    ]


def _suggest_name(name: str, names: Iterable[str]) -> str:
    return "".join(f" Did you mean {match}?" for match in get_close_matches(name, list(names), 1))
