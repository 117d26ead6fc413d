"""The diff in a tool call's card, and the line counts in its header."""

from typing import override

from PySide6.QtGui import QResizeEvent
from PySide6.QtWidgets import QWidget

from hookbench.ui.chat.changes.formatting import count_changed_lines, format_file_count, format_path
from hookbench.ui.widgets.controls import create_label, set_color_role
from hookbench.ui.widgets.layouts import create_column, create_row
lazy from hookbench.ui.engine_client.changes import CallDiff
lazy from hookbench.ui.widgets.diff_view import DiffView

_MAX_DIFF_LINES = 20


class LineCountLabel(QWidget):
    """Shows the added and removed lines, and the number of files unless that is redundant."""

    def __init__(self) -> None:
        super().__init__()
        self._labels = [create_label() for _ in range(3)]
        for label, color_role in zip(self._labels, ("muted", "good", "bad"), strict=True):
            set_color_role(label, color_role)
        self.setLayout(create_row(*self._labels, spacing=6))

    @property
    def text(self) -> str:
        return " ".join(filter(None, (label.text() for label in self._labels)))

    def set_diff(self, call_diff: CallDiff) -> None:
        """Omit the line counts if `call_diff` lacks some files, since they would be too low."""
        added_count, removed_count = count_changed_lines(diff.text for _, diff in call_diff.files)
        file_count = len(call_diff.files) + call_diff.omitted_count
        has_counts = bool(added_count or removed_count) and not call_diff.omitted_count
        texts = (
            format_file_count(file_count) if file_count > 1 or not has_counts else "",
            f"+{added_count:,}" if has_counts else "",
            f"\u2212{removed_count:,}" if has_counts else "",
        )
        for label, text in zip(self._labels, texts, strict=True):
            label.setText(text)
            label.setVisible(bool(text))


class CallDiffView(QWidget):
    """The line changes of a call, followed by its other changes in words."""

    def __init__(self) -> None:
        super().__init__()
        self.diff_view = DiffView("Diff", _MAX_DIFF_LINES)
        self.notes_label = create_label(style_class="muted", wrap=True)
        self.setLayout(create_column(self.diff_view, self.notes_label))
        self.show_message("")

    def show_message(self, text: str) -> None:
        """Show `text` instead of a diff."""
        self.diff_view.hide()
        self.notes_label.setText(text)
        self.setVisible(bool(text))

    def set_diff(self, call_diff: CallDiff) -> None:
        notes = [
            format_path(f"{change.path} ({change.change_type}): {'; '.join(diff.notes)}")
            if diff.notes
            else format_path(f"{change.path} ({change.change_type})")
            for change, diff in call_diff.files
            if diff.notes or not diff.text
        ]
        if call_diff.omitted_count:
            omitted_text = format_file_count(call_diff.omitted_count)
            notes.append(f"Not shown here: {omitted_text}. Review lists them when the turn ends.")
        self.notes_label.setText("\n".join(notes))
        self.notes_label.setVisible(bool(notes))
        texts = [diff.text.removesuffix("\n") for _, diff in call_diff.files if diff.text]
        self.diff_view.set_diff("\n".join(texts))
        self.diff_view.setVisible(bool(texts))
        self.show()
        self._fit_diff_view()

    @override
    def resizeEvent(self, event: QResizeEvent) -> None:
        self._fit_diff_view()

    def _fit_diff_view(self) -> None:
        """The transcript measures rows by `heightForWidth`, which ignores the view's size hint."""
        self.diff_view.setFixedHeight(self.diff_view.measure_height(self.width()))
