"""The completion popup for slash commands."""

import re

from PySide6.QtCore import QModelIndex, QPoint, Qt, Signal
from PySide6.QtGui import QKeyEvent
from PySide6.QtWidgets import QHeaderView, QTreeWidget, QTreeWidgetItem, QWidget

from hookbench.ui.engine_client.app_context import AppContext
from hookbench.ui.widgets.controls import configure_widget, format_tooltip
from hookbench.ui.widgets.theme import COLORS, get_icon
lazy from hookbench.engine.prompts.commands import SlashCommands, format_usage, get_command_name

_COMMAND_PATTERN = re.compile(r"/([^\s/]*)(\s|$)")
_MAX_VISIBLE_ROWS = 7
_MAX_COMPLETIONS = 100


class CommandPopup(QTreeWidget):
    """A list of matching prompt functions. It never has focus: the editor calls `handle_key`."""

    command_selected = Signal(str)
    """Emitted with the completed command and a trailing space."""
    usage_changed = Signal(str)
    """Emitted with the usage line of the typed command, or with ""."""

    def __init__(self, app_context: AppContext, composer: QWidget) -> None:
        super().__init__(composer, columnCount=2)
        configure_widget(self, "card", "Prompts", rootIsDecorated=False, headerHidden=True)
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.header().setSectionResizeMode(0, QHeaderView.ResizeMode.ResizeToContents)
        self._app_context = app_context
        self._composer = composer
        self._commands: SlashCommands | None = None
        self._command_match: re.Match[str] | None = None
        self.clicked.connect(self._select_command)
        self.hide()

    def set_prefix(self, prefix: str) -> None:
        """Complete `prefix`, the start of the message. A new slash reloads the commands."""
        was_command = self._command_match is not None
        self._command_match = _COMMAND_PATTERN.match(prefix)
        if self._command_match and not was_command:
            self._app_context.spawn_task(self._load_commands(), owner=self)
        self._update_completions()

    def handle_key(self, event: QKeyEvent) -> bool:
        """Handle a key press from the editor, and return whether the popup consumed it."""
        if not self.isVisible():
            return False
        key = Qt.Key
        if step := {key.Key_Up: -1, key.Key_Down: 1}.get(key(event.key())):
            index = (self.currentIndex().row() + step) % self.topLevelItemCount()
            self.setCurrentIndex(self.model().index(index, 0))
        elif event.key() in (key.Key_Return, key.Key_Enter, key.Key_Tab):
            self._select_command(self.currentIndex())
        elif event.key() == key.Key_Escape:
            self.hide()
        else:
            return False
        return True

    async def _load_commands(self) -> None:
        self._commands = await self._app_context.chat_setup.load_commands()
        self._update_completions()

    def _select_command(self, index: QModelIndex) -> None:
        self.command_selected.emit(f"{index.siblingAtColumn(0).data()} ")

    def _update_completions(self) -> None:
        if not (self._commands and self._command_match):
            self.usage_changed.emit("")
            self.hide()
            return
        name, terminator = self._command_match.groups()
        completions = self._commands.find_matches(name)
        exact_matches = (
            function
            for function in completions
            if f".{get_command_name(function)}".lower().endswith(f".{name.lower()}")
        )
        self.usage_changed.emit(next(map(format_usage, exact_matches), "") if terminator else "")
        if terminator or not completions or not self._composer.hasFocus():
            self.hide()
            return
        self.clear()
        for function in completions[:_MAX_COMPLETIONS]:
            description = " ".join(function.config.description[:200].split())
            item = QTreeWidgetItem(self, [f"/{get_command_name(function)}", description])
            item.setIcon(0, get_icon("puzzle-piece", "accent"))
            item.setForeground(1, COLORS["muted"])
            item.setToolTip(1, format_tooltip(f"{format_usage(function)}\n{description}"))
        self.setCurrentIndex(self.model().index(0, 0))
        self._show_popup(min(len(completions), _MAX_VISIBLE_ROWS))

    def _show_popup(self, row_count: int) -> None:
        window = self._composer.window()
        self.setParent(window)
        self.ensurePolished()
        height = row_count * self.sizeHintForRow(0) + 2 * self.frameWidth()
        corner = self._composer.mapTo(window, QPoint(0, -height - 6))
        self.setGeometry(corner.x(), corner.y(), self._composer.width(), height)
        self.show()
        self.raise_()
