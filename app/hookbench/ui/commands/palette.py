"""The command palette, which finds a command by part of its name."""

from collections.abc import Mapping, Sequence
from typing import override

from PySide6.QtCore import QEvent, QObject, QPoint, Qt
from PySide6.QtGui import QKeyEvent
from PySide6.QtWidgets import QApplication, QFrame, QHeaderView, QTreeWidgetItem, QWidget

from hookbench.ui.commands.command import Command
from hookbench.ui.widgets.controls import (
    configure_widget,
    create_label,
    create_search_field,
    create_table,
)
from hookbench.ui.widgets.layouts import create_column
from hookbench.ui.widgets.theme import COLORS

_NAVIGATION_KEYS = (Qt.Key.Key_Up, Qt.Key.Key_Down, Qt.Key.Key_PageUp, Qt.Key.Key_PageDown)


class CommandPalette(QFrame):
    """A popup that lists the enabled commands."""

    def __init__(self, window: QWidget, menus: Mapping[str, Sequence[Command]]) -> None:
        super().__init__(window, Qt.WindowType.Popup)
        configure_widget(self, "popup").setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self._enabled_commands = [
            (title, command)
            for title, menu in menus.items()
            for command in menu
            if command.is_enabled()
        ]
        self._matches: list[Command] = []
        self._search = create_search_field("Find a command")
        self._list = create_table("Commands found", "", "")
        self._list.setHeaderHidden(True)
        self._list.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self._list.header().setStretchLastSection(False)
        self._list.header().setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)
        self._list.setColumnWidth(1, 120)
        self._no_match_label = create_label("No matching command.", "muted")
        self._no_match_label.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.setLayout(
            create_column(self._search, (self._list, 1), (self._no_match_label, 1), margins=8)
        )
        self.resize(520, 400)
        self.move(window.mapToGlobal(QPoint((window.width() - self.width()) // 2, 64)))

        self._search.textChanged.connect(self._update_matches)
        self._search.returnPressed.connect(self._run_selected_command)
        self._search.installEventFilter(self)
        self._list.itemClicked.connect(self._run_selected_command)
        self._search.setFocus()
        self._update_matches()

    @override
    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if isinstance(event, QKeyEvent) and event.key() in _NAVIGATION_KEYS:
            return QApplication.sendEvent(self._list, event)
        return False

    def _update_matches(self) -> None:
        query = self._search.text().casefold().strip()
        self._matches = [
            command
            for title, command in self._enabled_commands
            if all(word in f"{title} {command.name}".casefold() for word in query.split())
        ]
        self._matches.sort(key=lambda command: _get_match_rank(query, command.name.casefold()))
        self._list.clear()
        for command in self._matches:
            item = QTreeWidgetItem(self._list, [command.name, command.native_shortcut])
            item.setForeground(1, COLORS["muted"])
            item.setTextAlignment(1, Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)
        self._list.setCurrentIndex(self._list.model().index(0, 0))
        self._list.setVisible(bool(self._matches))
        self._no_match_label.setVisible(not self._matches)

    def _run_selected_command(self) -> None:
        if self._matches:
            command = self._matches[self._list.currentIndex().row()]
            self.close()
            if command.is_enabled():
                command.run()


def _get_match_rank(query: str, name: str) -> tuple[bool, bool]:
    """Return a sort key: names that start with `query` first, then names with a word that does."""
    return not name.startswith(query), f" {query}" not in f" {name}"
