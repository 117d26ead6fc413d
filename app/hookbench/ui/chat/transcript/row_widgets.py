"""The widget class and the height estimate for each row type."""

from typing import assert_never, override

from PySide6.QtWidgets import QWidget

from hookbench.engine.traces.formatting import describe_masking
from hookbench.ui.chat.changes.notices import format_notice_title
from hookbench.ui.chat.transcript import rows
from hookbench.ui.chat.transcript.base_widgets import (
    CollapsibleSection,
    RowWidget,
    create_plain_text_view,
    create_titled_layout,
)
from hookbench.ui.chat.transcript.code_view import HighlightedCodeView
from hookbench.ui.chat.transcript.controls import ActionBar, BranchAction, TranscriptControls
from hookbench.ui.chat.transcript.prompt_widget import PromptWidget
from hookbench.ui.chat.transcript.tool_call_widget import ToolCallWidget
from hookbench.ui.widgets.banners import Banner
from hookbench.ui.widgets.controls import (
    ElidedLabel,
    IconView,
    configure_widget,
    create_button,
    create_label,
    set_color_role,
)
from hookbench.ui.widgets.layouts import create_column, create_frame, create_row
from hookbench.ui.widgets.progress import ProgressView
from hookbench.ui.widgets.text_views import RichTextView
from hookbench.ui.widgets.theme import LIST_INDENT, get_icon
lazy from hookbench.ui.chat.transcript.changes_widget import ChangesWidget

_MAX_CODE_LINES = 32


class RichTextWidget(RowWidget):
    def __init__(self) -> None:
        self._text_view = RichTextView("Reply")
        super().__init__(create_column(self._text_view), 0)

    @override
    def update_content(self, row: rows.RichTextRow) -> None:
        self._content_layout.setContentsMargins(0, 0, 0, 0 if row.is_continued else 10)
        self._text_view.set_wrap_at_words_only(row.is_table)
        self._text_view.set_html(row.html)


class CodeWidget(RowWidget):
    def __init__(self, controls: TranscriptControls) -> None:
        self._language_label = ElidedLabel(style_class="muted")
        self._code_view = HighlightedCodeView(controls.bridge, _MAX_CODE_LINES)
        layout = create_titled_layout(self._language_label, self._code_view, "code")
        super().__init__(create_column(create_frame(layout, "code")), 0)

    @override
    def update_content(self, row: rows.CodeRow) -> None:
        self._content_layout.setContentsMargins(LIST_INDENT * min(row.depth, 4), 2, 0, 14)
        self._language_label.setText(row.language or "text")
        self._code_view.language = row.language
        self._code_view.set_source(row.source, is_streaming=row.is_streaming)


class CollapsedTextWidget(RowWidget):
    """Secondary text under a header that expands it: reasoning, or a notice for the model."""

    def __init__(self, controls: TranscriptControls, title: str) -> None:
        self._title = title
        self._is_streaming = False
        self._section = CollapsibleSection(controls, self._create_body, self._update_body)
        super().__init__(create_column(self._section), 8)

    @override
    def update_content(self, row: rows.ReasoningRow | rows.ModelNoticeRow) -> None:
        self.row = row
        self._is_streaming = isinstance(row, rows.ReasoningRow) and row.is_streaming
        title = (
            format_notice_title(row.text) if isinstance(row, rows.ModelNoticeRow) else self._title
        )
        self._section.set_header(row.key, "Thinking…" if self._is_streaming else title)

    def _create_body(self) -> QWidget:
        self._view = configure_widget(create_plain_text_view(self._title), "bare", self._title)
        set_color_role(self._view, "muted")
        quote = create_frame(create_column(self._view, margins=(8, 0)), "aside")
        return create_frame(create_column(quote, margins=(16, 4)))

    def _update_body(self) -> None:
        self._view.set_source(self.row.text.lstrip(), is_streaming=self._is_streaming)


class NoticeWidget(RowWidget):
    def __init__(self, controls: TranscriptControls) -> None:
        self._controls = controls
        self._banner = Banner()
        self._settings_button = create_button(
            "Model settings…", controls.settings_requested.emit, "gear", "quiet"
        )
        super().__init__(
            create_column(self._banner, create_row(None, self._settings_button), spacing=4), 12
        )

    @override
    def update_content(self, row: rows.NoticeRow) -> None:
        color_role = {"error": "bad", "blocked": "warn"}.get(row.status, "muted")
        can_retry = row.can_retry and not self._controls.is_read_only
        self._banner.show_message(
            row.text,
            color_role,
            "Try again" if can_retry else "",
            self._controls.retry_requested.emit,
        )
        self._settings_button.setVisible(
            can_retry and self._controls.allows_branching and row.status == "error"
        )


class MaskingWidget(RowWidget):
    def __init__(self) -> None:
        self.label = create_label(style_class="muted", wrap=True)
        super().__init__(create_row(IconView(get_icon("eye-slash", "warn")), (self.label, 1)), 12)

    @override
    def update_content(self, row: rows.MaskingRow) -> None:
        self.label.setText(describe_masking(row.masked_count))


class FooterWidget(RowWidget):
    def __init__(self, controls: TranscriptControls, footer_row: rows.FooterRow) -> None:
        regenerate_action = BranchAction(
            "arrows-clockwise",
            "Regenerate",
            lambda: controls.regenerate_requested.emit(footer_row.prompt_id),
        )
        self._action_bar = ActionBar(controls, "reply", lambda: self.row.text, regenerate_action)
        super().__init__(create_row(self._action_bar, None), 16)
        self.setFocusProxy(self._action_bar)

    @override
    def update_content(self, row: rows.FooterRow) -> None:
        self._action_bar.set_versions(row.key, row.versions)


class GapWidget(RowWidget):
    def __init__(self, controls: TranscriptControls) -> None:
        super().__init__(create_column(), 0)
        self._controls = controls

    @override
    def update_content(self, row: rows.GapRow) -> None:
        self._controls.gap_reached.emit(row)

    @override
    def compute_height(self, width: int) -> int:
        return estimate_row_height(self.row)


class ProgressWidget(RowWidget):
    def __init__(self) -> None:
        self._progress_view = configure_widget(ProgressView(), maximumWidth=420)
        super().__init__(create_column(self._progress_view), 12)

    @override
    def update_content(self, row: rows.ProgressRow) -> None:
        self._progress_view.set_progress(row.text, row.fraction)


def estimate_row_height(transcript_row: rows.TranscriptRow) -> int:
    """Return an approximate height in pixels, for the scroll bar until the row is measured."""
    match transcript_row:
        case rows.RichTextRow():
            return 28 * transcript_row.html.count("\n") + len(transcript_row.html) // 16
        case rows.CodeRow():
            return 70 + 15 * min(transcript_row.source.count("\n"), _MAX_CODE_LINES)
        case rows.GapRow():
            return 120 * len(transcript_row.message_ids)
    return 60


def create_row_widget(
    controls: TranscriptControls, transcript_row: rows.TranscriptRow
) -> RowWidget:
    match transcript_row:
        case rows.RichTextRow():
            return RichTextWidget()
        case rows.CodeRow():
            return CodeWidget(controls)
        case rows.PromptRow():
            return PromptWidget(controls, transcript_row)
        case rows.ReasoningRow():
            return CollapsedTextWidget(controls, "Reasoning")
        case rows.ModelNoticeRow():
            return CollapsedTextWidget(controls, "Notice for the model")
        case rows.MaskingRow():
            return MaskingWidget()
        case rows.ChangesRow():
            return ChangesWidget(controls.changes, transcript_row)
        case rows.ToolCallRow():
            return ToolCallWidget(controls)
        case rows.NoticeRow():
            return NoticeWidget(controls)
        case rows.FooterRow():
            return FooterWidget(controls, transcript_row)
        case rows.GapRow():
            return GapWidget(controls)
        case rows.ProgressRow():
            return ProgressWidget()
    assert_never(transcript_row)
