"""The row widget for a user, system or developer message."""

import html
from typing import override

from hookbench.ui.chat.attachment_bar import AttachmentBar
from hookbench.ui.chat.transcript import rows
from hookbench.ui.chat.transcript.base_widgets import (
    CollapsibleSection,
    RowWidget,
    create_plain_text_view,
)
from hookbench.ui.chat.transcript.controls import ActionBar, BranchAction, TranscriptControls
from hookbench.ui.widgets.controls import create_label
from hookbench.ui.widgets.layouts import create_column, create_frame, create_row
from hookbench.ui.widgets.text_views import RichTextView

_MAX_INLINE_LENGTH = 2500
_MAX_INLINE_LINES = 40
_PREVIEW_LENGTH = 400
_PREVIEW_LINES = 6


class PromptWidget(RowWidget):
    def __init__(self, controls: TranscriptControls, prompt_row: rows.PromptRow) -> None:
        text = prompt_row.text.strip()
        self._is_user_message = prompt_row.role == "user"
        self._is_long = len(text) > _MAX_INLINE_LENGTH or text.count("\n") > _MAX_INLINE_LINES
        preview_text = text
        if self._is_long:
            preview_text = "\n".join(text[:_PREVIEW_LENGTH].split("\n")[:_PREVIEW_LINES]) + "…"
        text_view = RichTextView(f"Message from the {prompt_row.role}")
        text_view.set_html(f"<div style='white-space:pre-wrap'>{html.escape(preview_text)}</div>")
        text_view.document().setTextWidth(-1)
        self._natural_width = int(text_view.document().idealWidth()) + 32
        bubble_layout = create_column(text_view, spacing=4, margins=(14, 10))
        if not self._is_user_message:
            bubble_layout.insertWidget(0, create_label(prompt_row.role.capitalize(), "muted"))
        if self._is_long:
            full_text_view = create_plain_text_view("The whole message")
            section = CollapsibleSection(
                controls, lambda: full_text_view, lambda: full_text_view.set_source(text)
            )
            bubble_layout.addWidget(section)
            section.set_header(prompt_row.key, f"All {len(prompt_row.text):,} characters")
        self._bubble = create_frame(bubble_layout, "bubble" if self._is_user_message else "code")
        edit_action = BranchAction(
            "pencil-simple",
            "Edit the message",
            lambda: controls.edit_requested.emit(prompt_row.key),
        )
        self._action_bar = ActionBar(
            controls,
            "message",
            lambda: prompt_row.text,
            edit_action if self._is_user_message else None,
        )
        content = create_column(
            create_row(None, self._bubble), create_row(None, self._action_bar), spacing=2
        )
        if prompt_row.attachments:
            attachment_bar = AttachmentBar(controls.bridge, is_sent=True)
            content.insertWidget(0, attachment_bar)
            attachment_bar.set_attachments(prompt_row.attachments)
        super().__init__(content, 6)
        self._bubble.setVisible(bool(text))
        self.setFocusProxy(self._action_bar)

    @override
    def update_content(self, row: rows.PromptRow) -> None:
        self._action_bar.set_versions(row.key, row.versions)

    @override
    def compute_height(self, width: int) -> int:
        """Return the height at `width`, after shrinking a short user message's bubble to fit."""
        is_compact = self._is_user_message and not self._is_long
        self._bubble.setFixedWidth(min(self._natural_width if is_compact else width, width - 48))
        return super().compute_height(width)
