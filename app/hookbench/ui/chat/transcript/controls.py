"""The buttons of transcript rows, and the state and signals that all rows share."""

from collections.abc import Callable
from typing import NamedTuple

from PySide6.QtCore import QObject, Signal
from PySide6.QtWidgets import QWidget

from hookbench.ui.chat.changes.tracker import ChangeTracker
from hookbench.ui.engine_client.app_context import AppContext
from hookbench.ui.engine_client.message_pages import Versions
from hookbench.ui.widgets.controls import (
    configure_widget,
    create_copy_button,
    create_icon_button,
    create_label,
)
from hookbench.ui.widgets.layouts import create_row


class TranscriptControls(QObject):
    """The state and signals shared by the row widgets of one transcript."""

    retry_requested = Signal()
    settings_requested = Signal()
    edit_requested = Signal(str)
    """Emitted with the id of the message to edit."""
    regenerate_requested = Signal(str)
    """Emitted with the id of a message of the turn to regenerate."""
    switch_requested = Signal(str, str)
    """Emitted with the row's key and the id of the first message of the requested branch."""
    section_toggled = Signal()
    gap_reached = Signal(object)
    """Emitted with a `GapRow` that scrolled into view."""
    changed = Signal()

    def __init__(self, app_context: AppContext) -> None:
        super().__init__()
        self.bridge = app_context.bridge
        self.changes = ChangeTracker(app_context)
        self.allows_branching = False
        """Whether rows show the controls that create and switch branches."""
        self.is_read_only = False
        self.is_idle = True
        self.expanded_keys: set[str] = set()
        """The keys of expanded rows, which persist when their widgets are deleted."""

    def enable_branching(self, *, is_read_only: bool) -> None:
        self.allows_branching = True
        self.is_read_only = is_read_only
        self.changed.emit()

    def set_idle(self, is_idle: bool) -> None:
        if is_idle != self.is_idle:
            self.is_idle = is_idle
            self.changed.emit()


class BranchAction(NamedTuple):
    """A button that creates another version of a message."""

    icon_name: str
    name: str
    on_click: Callable[[], object]


class ActionBar(QWidget):
    """The controls under a message: a version switcher, Copy, and Edit or Regenerate."""

    def __init__(
        self,
        controls: TranscriptControls,
        noun: str,
        get_text: Callable[[], str],
        branch_action: BranchAction | None,
    ) -> None:
        """`noun`, "message" or "reply", completes the accessible names of the buttons."""
        super().__init__()
        self._controls = controls
        self._noun = noun
        self._version_switcher: QWidget | None = None
        self._copy_button = create_copy_button(f"Copy the {noun}", get_text)
        self._branch_button = create_icon_button(*branch_action) if branch_action else None
        self._layout = create_row(
            *filter(None, [self._copy_button, self._branch_button]), spacing=0
        )
        self.setLayout(self._layout)
        controls.changed.connect(self._update_buttons)
        self._update_buttons()

    def set_versions(self, key: str, versions: Versions) -> None:
        if self._version_switcher:
            self._version_switcher.deleteLater()
        self._version_switcher = self._create_version_switcher(key, versions) if versions else None
        if self._version_switcher:
            self._layout.insertWidget(0, self._version_switcher)
        self.setFocusProxy(self._version_switcher or self._copy_button)
        self._update_buttons()

    def _create_version_switcher(self, key: str, versions: Versions) -> QWidget:
        def create_arrow(icon_name: str, direction: str, index: int) -> QWidget:
            name = f"{direction} version of the {self._noun}"
            arrow_button = create_icon_button(
                icon_name,
                name,
                lambda: self._controls.switch_requested.emit(key, message_ids[index]),
            )
            arrow_button.setEnabled(0 <= index < len(message_ids))
            return arrow_button

        message_ids = versions.message_ids
        current = versions.current_index
        previous_button = create_arrow("caret-left", "Previous", current - 1)
        next_button = create_arrow("caret-right", "Next", current + 1)
        position_label = create_label(f"{current + 1}/{len(message_ids)}", "muted")
        configure_widget(
            position_label,
            "muted",
            f"Version {current + 1} of {len(message_ids)} of the {self._noun}",
        )
        switcher = QWidget(self)
        switcher.setLayout(create_row(previous_button, position_label, next_button, spacing=0))
        switcher.setFocusProxy(previous_button if current else next_button)
        return switcher

    def _update_buttons(self) -> None:
        controls = self._controls
        can_branch = controls.allows_branching and not controls.is_read_only
        for control, is_visible in (
            (self._branch_button, can_branch),
            (self._version_switcher, controls.allows_branching),
        ):
            if control:
                control.setVisible(is_visible)
                control.setEnabled(controls.is_idle)
