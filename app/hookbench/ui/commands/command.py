"""The `Command` type, and the menu bar that turns commands into actions and shortcuts."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import override

from PySide6.QtCore import QEvent, QObject, Qt
from PySide6.QtGui import QAction, QKeySequence
from PySide6.QtWidgets import QMenuBar, QWidget

from hookbench.ui.widgets.controls import Callback, configure_widget


@dataclass(frozen=True, slots=True)
class Command:
    name: str
    run: Callback
    shortcut: str = ""
    is_enabled: Callable[[], object] = lambda: True
    is_checked: Callable[[], bool] | None = None
    is_local: bool = False
    """The menu only displays the shortcut. The pane that owns the command binds it."""

    @property
    def native_shortcut(self) -> str:
        return QKeySequence(self.shortcut).toString(QKeySequence.SequenceFormat.NativeText)


type Menus = Mapping[str, Sequence[Sequence[Command]]]
"""Maps a menu's title to its groups of commands."""


class CommandBar(QMenuBar):
    """Refreshes each action's state just before a menu opens or a shortcut is matched."""

    def __init__(self, window: QWidget, menus: Menus) -> None:
        super().__init__(window)
        configure_widget(self, name="Menus")
        self.commands = {title: [*group for group in groups] for title, groups in menus.items()}
        self._actions: list[tuple[Command, QAction]] = []
        for title, groups in menus.items():
            menu = self.addMenu(f"&{title}")
            menu.aboutToShow.connect(self._refresh_actions)
            for group in groups:
                menu.addSeparator()  # Qt hides a leading separator.
                menu.addActions([self._create_action(command) for command in group])
        window.installEventFilter(self)

    def share_shortcuts(self, dialog: QWidget) -> None:
        """Make the Ctrl shortcuts work in a modeless `dialog`, which keeps all other keys."""
        dialog.addActions(
            [action for command, action in self._actions if "Ctrl" in command.shortcut]
        )
        dialog.installEventFilter(self)

    @override
    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() == QEvent.Type.ShortcutOverride:
            self._refresh_actions()
        return super().eventFilter(watched, event)

    def _create_action(self, command: Command) -> QAction:
        action = QAction(command.name, self, checkable=command.is_checked is not None)
        action.setShortcut(QKeySequence(command.shortcut))
        if command.is_local:
            action.setShortcutContext(Qt.ShortcutContext.WidgetShortcut)
        action.triggered.connect(lambda: self._run_command(command))
        self._actions.append((command, action))
        return action

    def _run_command(self, command: Command) -> None:
        if command.is_enabled():
            self.window().activateWindow()
            command.run()

    def _refresh_actions(self) -> None:
        for command, action in self._actions:
            action.setEnabled(bool(command.is_enabled()))
            if command.is_checked:
                action.setChecked(command.is_checked())
