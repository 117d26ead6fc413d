"""The row widget that ends a turn which changed files."""

from typing import override

from hookbench.ui.chat.changes.formatting import (
    format_paths,
    format_turn_title,
    format_undone_count,
)
from hookbench.ui.chat.changes.review_dialog import ReviewDialog
from hookbench.ui.chat.changes.tracker import ChangeTracker
from hookbench.ui.chat.changes.undo_controls import RestoreReport, UndoButtons
from hookbench.ui.chat.transcript.base_widgets import RowWidget
from hookbench.ui.chat.transcript.rows import ChangesRow
from hookbench.ui.widgets.controls import ElidedLabel, IconView, create_button
from hookbench.ui.widgets.dialogs import open_dialog
from hookbench.ui.widgets.layouts import create_column, create_frame, create_row
from hookbench.ui.widgets.theme import get_icon


class ChangesWidget(RowWidget):
    def __init__(self, tracker: ChangeTracker, changes_row: ChangesRow) -> None:
        self._tracker = tracker
        self._turn = changes_row.turn
        self.title_label = ElidedLabel(style_class="strong")
        self._paths_text = ""
        self.subtitle_label = ElidedLabel(style_class="muted")
        self._undo_buttons = UndoButtons(tracker, "the file changes")
        self.report = RestoreReport(tracker)
        review_button = create_button("Review", self._open_review, name="Review the file changes")
        header = create_row(
            IconView(get_icon("files", "accent"), 20),
            (create_column(self.title_label, self.subtitle_label, spacing=0), 1),
            review_button,
            self._undo_buttons,
        )
        card = create_frame(create_column(header, self.report, margins=(12, 8)), "code")
        super().__init__(create_column(card), 8)
        self.setFocusProxy(review_button)
        tracker.changed.connect(self._update_view)
        tracker.app_context.spawn_task(self._load_paths(), self.subtitle_label.setText, self)

    @override
    def update_content(self, row: ChangesRow) -> None:
        self._update_view()

    def _update_view(self) -> None:
        if summary := self._tracker.turns.get(self._turn):
            self.title_label.setText(format_turn_title(summary))
            self.subtitle_label.setText(format_undone_count(summary) or self._paths_text)
        self._undo_buttons.set_turn(self._turn)
        self.report.set_turn(self._turn)

    async def _load_paths(self) -> None:
        if live_chat := self._tracker.live_chat:
            service = self._tracker.app_context.changes
            changes = await service.list_changes(live_chat.id, self._turn)
            self._paths_text = format_paths([change.path for change in changes])
            self._update_view()

    def _open_review(self) -> None:
        if self._turn in self._tracker.turns:
            open_dialog(ReviewDialog(self.window(), self._tracker, self._turn))
