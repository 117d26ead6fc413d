"""The Preview tab: the messages that the edited function would send."""

import json
from collections.abc import Sequence
from typing import override

from PySide6.QtCore import Qt
from PySide6.QtGui import QFont, QPainter, QPaintEvent
from PySide6.QtWidgets import QApplication, QWidget

from hookbench.engine.messages import Message
from hookbench.engine.models.tokens import estimate_tokens
from hookbench.engine.prompts.chat_markup import serialize_message
from hookbench.engine.prompts.diagnostics import RenderError
from hookbench.engine.prompts.editing.line_endings import normalize_newlines
from hookbench.engine.prompts.function import PromptFunction
from hookbench.engine.settings import ChatSetup
from hookbench.engine.utils.pluralize import format_count
from hookbench.ui.engine_client.app_context import AppContext
from hookbench.ui.plugins.debounce import Debouncer
from hookbench.ui.plugins.editor.source_view import get_visible_lines, replace_text
from hookbench.ui.widgets.banners import Banner
from hookbench.ui.widgets.controls import ElidedLabel, create_copy_button, format_tooltip
from hookbench.ui.widgets.layouts import create_column, create_frame, create_row
from hookbench.ui.widgets.text_views import CodeView
from hookbench.ui.widgets.theme import COLORS

_MAX_PREVIEW_CHARACTERS = 1_000_000


class PreviewPane(QWidget):
    def __init__(self, app_context: AppContext) -> None:
        super().__init__()
        self.messages: Sequence[Message] = ()
        self._app_context = app_context
        self._request: tuple[PromptFunction, dict[str, str], ChatSetup] | None = None
        self._renderer = Debouncer(app_context, self._render_request, self._show_error)
        self._view = _MessageView()
        self.banner = Banner()
        self.summary_label = ElidedLabel(style_class="muted")
        self._copy_button = create_copy_button("Copy the messages as JSON", self._format_json)
        footer = create_frame(
            create_row((self.summary_label, 1), self._copy_button, margins=(12, 2)), "footer"
        )
        body = create_column(self.banner, (self._view, 1), margins=(8, 4), spacing=4)
        self.setLayout(create_column((body, 1), footer, spacing=0))

    @property
    def text(self) -> str:
        return self._view.text

    def request_preview(
        self, function: PromptFunction | None, values: dict[str, str], setup: ChatSetup
    ) -> None:
        self._request = (function, values, setup) if function else None
        self._renderer.request_run()

    async def _render_request(self) -> None:
        if not self._request:
            self._show_messages([], "No preview: fix the error above")
            return
        function, values, setup = self._request
        try:
            preview = await self._app_context.plugins.render_preview(function, values, setup)
        except RenderError as error:
            self._show_error(_format_render_error(error, function))
            return
        summary_parts = [
            format_count(len(preview.messages), "message"),
            f"about {estimate_tokens(preview.messages):,} tokens",
        ]
        if preview.skipped_calls:
            summary_parts.append(f"not run in the preview: {', '.join(preview.skipped_calls)}")
        self._show_messages(preview.messages, " · ".join(summary_parts), preview.warning)

    def _show_error(self, error_message: str) -> None:
        self._show_messages([], "No preview")
        self.banner.show_message(error_message)

    def _show_messages(self, messages: Sequence[Message], summary: str, warning: str = "") -> None:
        self.messages = messages
        self._view.set_messages(messages)
        self._copy_button.setEnabled(bool(messages))
        self.summary_label.setText(summary)
        self.summary_label.setToolTip(format_tooltip(summary))
        self.banner.show_message(warning, "warn")

    def _format_json(self) -> str:
        return json.dumps(
            [serialize_message(m) for m in self.messages], indent=2, ensure_ascii=False
        )


def _format_render_error(error: RenderError, function: PromptFunction) -> str:
    """Format `error`, with only the file name if it is in the template of `function`."""
    path = error.path.name if error.path == function.path else error.path
    location = f"{path}:{error.line}" if error.line else path
    return f"{location}: {error.reason}"


def _format_message(message: Message) -> str:
    images = (f"[image: {a.name}]" for a in message.attachments if a.image)
    return "\n".join((f"[{message.role}]", normalize_newlines(message.content), *images))


class _MessageView(CodeView):
    """Tracks role headings by line index, so that message text cannot imitate one."""

    def __init__(self) -> None:
        super().__init__("Preview")
        self.setUndoRedoEnabled(False)
        self.headings: dict[int, Message] = {}

    def set_messages(self, messages: Sequence[Message]) -> None:
        parts = [_format_message(message) for message in messages]
        self.headings = {}
        line_index = 0
        for message, part in zip(messages, parts, strict=True):
            self.headings[line_index] = message
            line_index += part.count("\n") + 2
        text = "\n\n".join(parts)
        if (hidden_count := len(text) - _MAX_PREVIEW_CHARACTERS) > 0:
            notice = f"[{hidden_count:,} more characters are sent, but not shown here]"
            text = f"{text[:_MAX_PREVIEW_CHARACTERS]}\n{notice}"
        replace_text(self, text)
        self.viewport().update()

    @override
    def paintEvent(self, event: QPaintEvent) -> None:
        super().paintEvent(event)
        font = QApplication.font()
        font.setPointSizeF(font.pointSizeF() - 1)
        with QPainter(self.viewport()) as painter:
            for block, rect in get_visible_lines(self):
                if message := self.headings.get(block.blockNumber()):
                    painter.fillRect(rect, COLORS["page"])
                    text_rect = rect.adjusted(4, -2, -8, 0)
                    for text, alignment, color_role, weight in (
                        (message.role.capitalize(), "AlignLeft", "accent", "DemiBold"),
                        (f"≈ {estimate_tokens([message]):,}", "AlignRight", "muted", "Normal"),
                    ):
                        font.setWeight(QFont.Weight[weight])
                        painter.setFont(font)
                        painter.setPen(COLORS[color_role])
                        painter.drawText(text_rect, Qt.AlignmentFlag[alignment], text)
