"""Dialogs that show a diff or a report, and a shortcut to the file manager."""

from collections.abc import Mapping
from pathlib import Path

from PySide6.QtCore import QUrl
from PySide6.QtGui import QDesktopServices
from PySide6.QtWidgets import QDialog, QWidget

from hookbench.ui.widgets.controls import Callback, configure_widget, create_button, create_label
from hookbench.ui.widgets.dialogs import open_dialog
from hookbench.ui.widgets.layouts import create_column, create_row
from hookbench.ui.widgets.text_views import CodeView, highlight_diff


def show_diff_dialog(
    parent: QWidget, title: str, description: str, diff: str, actions: Mapping[str, Callback]
) -> None:
    """Show `diff` with a button for each of `actions`. The last one is the primary button."""
    dialog = configure_widget(QDialog(parent), windowTitle=title)
    diff_view = CodeView("Changes", "code")
    diff_view.set_text(diff, highlight_diff)
    buttons = [create_button(name, dialog.accept) for name in actions]
    for action_button, callback in zip(buttons, actions.values(), strict=True):
        action_button.clicked.connect(lambda _=False, action=callback: action())
    configure_widget(buttons[-1], "primary", buttons[-1].text())
    labels = create_label(title, "heading"), create_label(description, wrap=True)
    button_row = create_row(None, create_button("Cancel", dialog.reject), *buttons)
    dialog.setLayout(create_column(*labels, (diff_view, 1), button_row, spacing=12, margins=20))
    dialog.resize(680, 560)
    open_dialog(dialog)


def show_report_dialog(parent: QWidget, title: str, text: str) -> None:
    dialog = configure_widget(QDialog(parent), windowTitle=title)
    report_view = CodeView(title, "code")
    report_view.set_text(text)
    button_row = create_row(None, create_button("Close", dialog.reject))
    dialog.setLayout(
        create_column(
            create_label(title, "heading"), (report_view, 1), button_row, spacing=12, margins=20
        )
    )
    dialog.resize(600, 320)
    open_dialog(dialog)


def open_in_file_manager(directory: Path) -> None:
    QDesktopServices.openUrl(QUrl.fromLocalFile(directory))
