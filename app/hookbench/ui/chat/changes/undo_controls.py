"""The Undo and Redo buttons of a turn, and the report of its last undo or redo."""

from PySide6.QtWidgets import QPushButton, QWidget

from hookbench.ui.chat.changes.confirmations import confirm_and_force_undo, confirm_and_undo
from hookbench.ui.chat.changes.formatting import describe_restore_warnings, describe_restored_files
from hookbench.ui.chat.changes.tracker import ChangeTracker
from hookbench.ui.widgets.banners import Banner
from hookbench.ui.widgets.controls import create_button, create_label, format_tooltip
from hookbench.ui.widgets.layouts import create_column, create_row


class UndoButtons(QWidget):
    """Shows whichever of Undo and Redo apply, to a whole turn or to one of its files."""

    def __init__(self, tracker: ChangeTracker, noun: str, label_suffix: str = "") -> None:
        """`noun` completes the accessible names of the buttons, and `label_suffix` their text."""
        super().__init__()
        self._tracker = tracker
        self._turn = 0
        self._path: str | None = None
        self._redo_button = create_button(
            f"Redo{label_suffix}", self._start_redo, name=f"Redo {noun}"
        )
        self._undo_button = create_button(
            f"Undo{label_suffix}", self._start_undo, name=f"Undo {noun}"
        )
        self._force_button = create_button(
            "Force undo…", self._start_forced_undo, name=f"Force undo of {noun}"
        )
        self.setLayout(create_row(self._redo_button, self._force_button, self._undo_button))

    def set_turn(self, turn: int) -> None:
        self._turn, self._path = turn, None
        summary = self._tracker.turns.get(turn)
        self._update_buttons(
            can_undo=bool(summary and summary.undone_count < summary.file_count),
            can_redo=bool(summary and summary.undone_count),
        )

    def set_file(self, turn: int, path: str, *, is_undone: bool) -> None:
        self._turn, self._path = turn, path
        restore = self._tracker.find_last_restore(turn)
        skipped = restore.skipped if restore and not is_undone else ()
        can_force = any(file.path == path and file.can_force for file in skipped)
        self._update_buttons(can_undo=not is_undone, can_redo=is_undone, can_force=can_force)

    def _update_buttons(self, *, can_undo: bool, can_redo: bool, can_force: bool = False) -> None:
        tracker = self._tracker
        visibilities = {
            self._undo_button: can_undo,
            self._redo_button: can_redo,
            self._force_button: can_force,
        }
        had_focus = any(button.hasFocus() for button in visibilities)
        visible_buttons: list[QPushButton] = []
        for button, is_visible in visibilities.items():
            # Disabling a button during its own restore would move the keyboard focus elsewhere.
            is_restoring = bool(tracker.progress_text) and button.hasFocus()
            button.setEnabled(is_restoring or not tracker.disabled_reason)
            button.setToolTip(format_tooltip(tracker.disabled_reason or button.accessibleName()))
            button.setVisible(is_visible)
            visible_buttons += [button] * is_visible
        if had_focus and len(visible_buttons) == 1:
            visible_buttons[0].setFocus()

    def _start_undo(self) -> None:
        undo = confirm_and_undo(self.window(), self._tracker, self._turn, self._path)
        self._tracker.app_context.spawn_task(undo)

    def _start_forced_undo(self) -> None:
        assert self._path is not None
        undo = confirm_and_force_undo(self.window(), self._tracker, self._turn, self._path)
        self._tracker.app_context.spawn_task(undo)

    def _start_redo(self) -> None:
        paths = None if self._path is None else [self._path]
        self._tracker.app_context.spawn_task(self._tracker.redo_turn(self._turn, paths))


class RestoreReport(QWidget):
    """Says what the last undo or redo of a turn restored and skipped, or why none can start."""

    def __init__(self, tracker: ChangeTracker) -> None:
        super().__init__()
        self._tracker = tracker
        self._status_label = create_label(style_class="muted", wrap=True)
        self._banner = Banner()
        self.setLayout(create_column(self._status_label, self._banner))

    @property
    def text(self) -> str:
        return "\n".join(filter(None, [self._status_label.text(), self._banner.text]))

    def set_turn(self, turn: int) -> None:
        tracker = self._tracker
        restore = tracker.find_last_restore(turn)
        lines = [describe_restored_files(restore) if restore else "", tracker.disabled_reason]
        self._status_label.setText(tracker.progress_text or "\n".join(filter(None, lines)))
        self._status_label.setVisible(any(lines))
        if error_message := tracker.errors.get(turn):
            self._banner.show_message(error_message, "bad")
        else:
            self._banner.show_message(describe_restore_warnings(restore) if restore else "", "warn")
        self.setVisible(bool(self.text))
