"""The dialogs of the Help menu."""

import platform
from collections.abc import Mapping, Sequence

from PySide6.QtCore import qVersion
from PySide6.QtWidgets import QApplication, QDialog, QLayout, QWidget

from hookbench.engine.home import Home
from hookbench.engine.version import __version__
from hookbench.ui.commands.command import Command
from hookbench.ui.widgets.controls import IconView, configure_widget, create_button, create_label
from hookbench.ui.widgets.dialogs import open_dialog
from hookbench.ui.widgets.layouts import create_column, create_form, create_row


def show_shortcuts(parent: QWidget, menus: Mapping[str, Sequence[Command]]) -> None:
    def create_section(title: str) -> QLayout:
        shortcut_commands = (command for command in menus[title] if command.shortcut)
        rows = (
            create_row(
                create_label(command.name.rstrip("…")),
                None,
                create_label(command.native_shortcut, "muted"),
                spacing=16,
            )
            for command in shortcut_commands
        )
        return create_column(create_label(title, "strong"), *rows, spacing=6)

    left = create_column(
        create_section("File"), create_section("View"), create_section("Help"), None, spacing=20
    )
    right = create_column(create_section("Chat"), create_section("Prompt"), None, spacing=20)
    _show_dialog(parent, "Keyboard shortcuts", create_row((left, 1), (right, 1), spacing=40))


def show_about_dialog(parent: QWidget, home: Home) -> None:
    name = create_column(
        create_label(f"Hookbench {__version__}", "title"),
        create_label("Chat with any model, and see and control every step.", "muted"),
        spacing=4,
    )
    details = create_form(
        (
            "Runs on",
            create_label(f"Python {platform.python_version()}, Qt {qVersion()}", wrap=True),
        ),
        ("License", create_label("MIT")),
        ("Data folder", create_label(str(home.root), wrap=True)),
    )
    top = create_row(IconView(QApplication.windowIcon(), 56), (name, 1), spacing=16)
    _show_dialog(parent, "About Hookbench", create_column(top, details, spacing=20))


def _show_dialog(parent: QWidget, title: str, content: QLayout) -> None:
    dialog = configure_widget(QDialog(parent), name=title, windowTitle=title)
    dialog.setLayout(
        create_column(
            content, create_row(None, create_button("Close", dialog.reject)), spacing=16, margins=24
        )
    )
    open_dialog(dialog)
