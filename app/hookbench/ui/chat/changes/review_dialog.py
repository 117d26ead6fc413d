"""The dialog that lists a turn's changed files with their diffs."""

from collections.abc import Mapping, Sequence

from PySide6.QtWidgets import QDialog, QWidget

from hookbench.engine.hooks.approvals.formatting import escape_invisible_characters
from hookbench.engine.tools.workspace.checkpoints.results import FileChange
from hookbench.ui.chat.changes.file_list import FileListModel, create_file_list, get_indicator
from hookbench.ui.chat.changes.formatting import (
    count_changed_lines,
    format_file_count,
    format_path,
    format_paths,
    format_turn_title,
)
from hookbench.ui.chat.changes.tracker import ChangeTracker
from hookbench.ui.chat.changes.undo_controls import RestoreReport, UndoButtons
from hookbench.ui.engine_client.latest_task import LatestTask
from hookbench.ui.widgets.banners import Banner, create_empty_state
from hookbench.ui.widgets.controls import (
    configure_widget,
    create_button,
    create_combo_box,
    create_label,
    create_search_field,
)
from hookbench.ui.widgets.diff_view import DiffView
from hookbench.ui.widgets.layouts import create_column, create_frame, create_row, create_splitter

_MAX_WIDTH = 1200
_MAX_HEIGHT = 800
_WINDOW_MARGIN = 64


class FilePane(QWidget):
    """One file's kind of change and its diff, with Undo for that file."""

    def __init__(self, tracker: ChangeTracker) -> None:
        super().__init__()
        self._tracker = tracker
        self._load_task = LatestTask(tracker.app_context.bridge, self)
        self._diff_key: object = None
        self._path_label = create_label(style_class="strong", wrap=True)
        self.notes_label = create_label(style_class="muted", wrap=True)
        self.banner = Banner()
        self.diff_view = DiffView("Diff", has_header=False)
        self._no_diff_state = create_empty_state("file", "No line changes to show", "")
        self._undo_buttons = UndoButtons(tracker, "this file", " this file")
        titles = create_column(self._path_label, self.notes_label, spacing=2)
        layout = create_column(
            create_row((titles, 1), self._undo_buttons),
            self.banner,
            (self.diff_view, 1),
            (self._no_diff_state, 1),
        )
        layout.setContentsMargins(12, 0, 0, 0)
        self.setLayout(layout)
        self._no_diff_state.hide()

    def show_change(self, change: FileChange, skip_reason: str, predicted_reason: str) -> None:
        self._path_label.setText(format_path(change.path))
        self._undo_buttons.set_file(change.turn, change.path, is_undone=change.is_undone)
        warning = (
            f"Undo will skip this file: {predicted_reason}" if predicted_reason else change.warning
        )
        if skip_reason:
            warning = f"Skipped: {skip_reason}"
        self.banner.show_message(escape_invisible_characters(warning), "warn")
        if (diff_key := (change.turn, change.root, change.path)) != self._diff_key:
            self._diff_key = diff_key
            self.notes_label.setText(change.change_type.capitalize())
            self.diff_view.set_lines([])
            self._load_task.start(self._load_diff(change), self.banner.show_message)

    async def _load_diff(self, change: FileChange) -> None:
        if not (live_chat := self._tracker.live_chat):
            return
        diff = await self._tracker.app_context.changes.load_diff(live_chat.id, change)
        # A note such as "Deleted directory" already states the change type.
        is_stated = any(note.startswith(("Deleted ", "New ")) for note in diff.notes)
        notes = [] if is_stated else [change.change_type.capitalize()]
        if diff.text:
            notes.append("+{:,} \u2212{:,}".format(*count_changed_lines([diff.text])))
        self.notes_label.setText(" · ".join(map(format_path, [*notes, *diff.notes])))
        self.diff_view.set_diff(diff.text)
        self.diff_view.setVisible(bool(diff.text))
        self._no_diff_state.setVisible(not diff.text)


class ReviewDialog(QDialog):
    def __init__(self, parent: QWidget, tracker: ChangeTracker, turn: int) -> None:
        super().__init__(parent)
        configure_widget(self, windowTitle="Review file changes")
        self._tracker = tracker
        self._load_task = LatestTask(tracker.app_context.bridge, self)
        self._changes: Sequence[FileChange] = ()
        self._loaded_state: object = None
        self._title_label = create_label(style_class="heading")
        turn_labels = {
            str(number): f"Turn {number}: {format_turn_title(summary)}"
            for number, summary in tracker.turns.items()
        }
        self._turn_picker = create_combo_box("Turn to review", turn_labels, str(turn))
        self._turn_picker.setMinimumContentsLength(20)
        self._filter_field = create_search_field("Filter the files")
        self.model = FileListModel()
        self._file_list = create_file_list(self.model)
        self.file_pane = FilePane(tracker)
        self._no_match_state = create_empty_state(
            "funnel", "No matching files", "Change or clear the filter."
        )
        self.report = RestoreReport(tracker)
        self.conflict_banner = Banner()
        self._undo_buttons = UndoButtons(tracker, "all files", " all")
        self._build_layout()
        self._turn_picker.setVisible(len(turn_labels) > 1)
        self._no_match_state.hide()
        self._turn_picker.currentIndexChanged.connect(self._update_view)
        self._filter_field.textChanged.connect(self._apply_filter)
        self._file_list.selectionModel().currentRowChanged.connect(self._show_selected_file)
        tracker.changed.connect(self._update_view)
        self.resize(
            min(parent.width() - _WINDOW_MARGIN, _MAX_WIDTH),
            min(parent.height() - _WINDOW_MARGIN, _MAX_HEIGHT),
        )
        self._file_list.setFocus()
        self._update_view()

    @property
    def turn(self) -> int:
        return int(self._turn_picker.currentData())

    @property
    def selected_change(self) -> FileChange | None:
        index = self._file_list.currentIndex()
        return self.model.changes[index.row()] if index.isValid() else None

    def _build_layout(self) -> None:
        list_layout = create_column(self._filter_field, (self._file_list, 1))
        list_layout.setContentsMargins(0, 0, 12, 0)
        detail_pane = create_frame(create_column(self.file_pane, self._no_match_state))
        panes = create_splitter((create_frame(list_layout), 300), (detail_pane, 660))
        close_button = create_button("Close", self.reject, style_class="primary")
        self.setLayout(
            create_column(
                create_row(self._title_label, None, self._turn_picker),
                (panes, 1),
                self.conflict_banner,
                self.report,
                create_row(None, self._undo_buttons, close_button),
                spacing=12,
                margins=20,
            )
        )

    def _update_view(self) -> None:
        tracker, turn = self._tracker, self.turn
        if not (tracker.live_chat and (summary := tracker.turns.get(turn))):
            self.reject()
            return
        self._title_label.setText(format_turn_title(summary))
        self._undo_buttons.set_turn(turn)
        self.report.set_turn(turn)
        self._show_selected_file()
        if (state := (summary, tracker.find_last_restore(turn))) != self._loaded_state:
            self._loaded_state = state
            load_changes = self._load_changes(tracker.live_chat.id)
            self._load_task.start(load_changes, self.file_pane.banner.show_message)

    async def _load_changes(self, conversation_id: str) -> None:
        service = self._tracker.app_context.changes
        self._changes = await service.list_changes(conversation_id, self.turn)
        self._set_predicted_skips({})
        turns = [turn for turn in self._tracker.undoable_turns if turn >= self.turn]
        if reasons := await service.predict_skips(conversation_id, turns):
            self._set_predicted_skips(reasons)

    def _set_predicted_skips(self, reasons: Mapping[str, str]) -> None:
        self.model.predicted_skips = {
            change.path: reasons[change.path]
            for change in self._changes
            if change.path in reasons and not change.is_undone
        }
        self._apply_filter()
        paths = [path for path in self.model.predicted_skips if path not in self.model.skip_reasons]
        message = f"Undo will skip {format_file_count(len(paths))}: {format_paths(paths)}"
        self.conflict_banner.show_message(message if paths else "", "warn")

    def _apply_filter(self) -> None:
        """List the files whose path or status contains the query, and keep the selection."""
        query = self._filter_field.text().strip().casefold()
        selected_path = self.selected_change.path if self.selected_change else None
        restore = self._tracker.find_last_restore(self.turn)
        skip_reasons = {file.path: file.reason for file in restore.skipped} if restore else {}
        changes = [
            change
            for change in self._changes
            if query in change.path.casefold()
            or query == get_indicator(change, skip_reasons, self.model.predicted_skips).label
        ]
        self.model.set_changes(changes, skip_reasons)
        row_indexes = (
            index for index, change in enumerate(changes) if change.path == selected_path
        )
        self._file_list.setCurrentIndex(self.model.index(next(row_indexes, 0), 0))
        self.file_pane.setVisible(bool(changes))
        self._no_match_state.setVisible(not changes)

    def _show_selected_file(self) -> None:
        if change := self.selected_change:
            self.file_pane.show_change(
                change,
                self.model.skip_reasons.get(change.path, ""),
                self.model.predicted_skips.get(change.path, ""),
            )
