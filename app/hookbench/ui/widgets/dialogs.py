"""Non-blocking dialogs, including confirmations and file choosers."""

from collections.abc import Callable
from pathlib import Path

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QDialog, QFileDialog, QWidget

from hookbench.ui.widgets.controls import Callback, configure_widget, create_button, create_label
from hookbench.ui.widgets.layouts import create_column, create_row


def open_dialog(dialog: QDialog) -> None:
    """Show `dialog` and delete it on close. `exec()` would nest an event loop and break asyncio."""
    dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
    dialog.open()


def show_confirmation(
    parent: QWidget, title: str, text: str, action_label: str, on_confirmed: Callback
) -> None:
    dialog = configure_widget(QDialog(parent), windowTitle=title, minimumWidth=440)
    buttons = create_row(
        None,
        create_button("Cancel", dialog.reject),
        create_button(action_label, dialog.accept, style_class="primary"),
    )
    dialog.setLayout(
        create_column(
            create_label(title, "heading"),
            create_label(text, wrap=True),
            buttons,
            spacing=12,
            margins=20,
        )
    )
    dialog.accepted.connect(on_confirmed)
    dialog.ensurePolished()
    dialog.resize(440, dialog.heightForWidth(440))
    open_dialog(dialog)


def show_path_dialog(
    parent: QWidget,
    title: str,
    on_selected: Callable[[Path], object],
    name_filter: str = "",
    save_as: str = "",
) -> None:
    """Ask for a path, and pass it to `on_selected`.

    With `save_as`, this is a save dialog that suggests that name. Otherwise it asks for an existing
    file that matches `name_filter`, or for a directory if `name_filter` is empty.
    """
    dialog = QFileDialog(parent, title, str(Path.home()), name_filter)
    if save_as:
        dialog.setAcceptMode(QFileDialog.AcceptMode.AcceptSave)
        dialog.selectFile(save_as)
    elif name_filter:
        dialog.setFileMode(QFileDialog.FileMode.ExistingFile)
    else:
        dialog.setFileMode(QFileDialog.FileMode.Directory)
        dialog.setOption(QFileDialog.Option.ShowDirsOnly)
    dialog.fileSelected.connect(lambda name: on_selected(Path(name)))
    open_dialog(dialog)
