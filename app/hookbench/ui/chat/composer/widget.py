"""The composer: the message editor with its attachments and buttons."""

from pathlib import Path
from typing import override

from PySide6.QtCore import QEvent, QMimeData, Qt, Signal
from PySide6.QtGui import QDragEnterEvent, QFocusEvent, QKeyEvent, QResizeEvent
from PySide6.QtWidgets import QFileDialog, QFrame, QPlainTextEdit

from hookbench.ui.chat.attachment_bar import AttachmentBar
from hookbench.ui.chat.composer.command_popup import CommandPopup
from hookbench.ui.engine_client.app_context import AppContext
from hookbench.ui.engine_client.drafts import DraftMessage
from hookbench.ui.widgets.controls import (
    ElidedLabel,
    configure_widget,
    create_button,
    create_icon_button,
)
from hookbench.ui.widgets.dialogs import open_dialog
from hookbench.ui.widgets.layouts import create_column, create_row

_MAX_VISIBLE_LINES = 8
_MAX_INLINE_PASTE_LENGTH = 5000
_MAX_INLINE_PASTE_LINES = 100
_MAX_COMMAND_NAME_LENGTH = 200


def get_local_paths(data: QMimeData) -> list[Path]:
    return [Path(url.toLocalFile()) for url in data.urls() if url.isLocalFile()]


class _MessageEditor(QPlainTextEdit):
    enter_pressed = Signal()
    escape_pressed = Signal()
    edit_last_requested = Signal()
    files_received = Signal(list)
    image_received = Signal(object)
    large_text_received = Signal(str)

    command_popup: CommandPopup
    handles_escape = False

    @override
    def event(self, event: QEvent) -> bool:
        if isinstance(event, QKeyEvent):
            is_escape = event.key() == Qt.Key.Key_Escape
            if event.type() == QEvent.Type.ShortcutOverride and is_escape:
                event.setAccepted(self.handles_escape or self.command_popup.isVisible())
                return True
            if event.type() == QEvent.Type.KeyPress and self.command_popup.handle_key(event):
                return True
        return super().event(event)

    @override
    def keyPressEvent(self, event: QKeyEvent) -> None:
        match event.key():
            case Qt.Key.Key_Return | Qt.Key.Key_Enter:
                if event.modifiers() & Qt.KeyboardModifier.ShiftModifier:
                    self.insertPlainText("\n")
                else:
                    self.enter_pressed.emit()
            case Qt.Key.Key_Escape if self.handles_escape:
                self.escape_pressed.emit()
            case Qt.Key.Key_Up if self.document().isEmpty():
                self.edit_last_requested.emit()
            case _:
                super().keyPressEvent(event)

    @override
    def focusOutEvent(self, event: QFocusEvent) -> None:
        super().focusOutEvent(event)
        self.command_popup.hide()

    @override
    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        if get_local_paths(event.mimeData()):
            event.ignore()  # `ChatPage` handles dropped files for the whole page.
        else:
            super().dragEnterEvent(event)

    @override
    def canInsertFromMimeData(self, source: QMimeData) -> bool:
        return source.hasText() or source.hasImage() or source.hasUrls()

    @override
    def insertFromMimeData(self, source: QMimeData) -> None:
        """Insert `source` as text, or emit it as an attachment.

        If it has both an image and text, the text wins (spreadsheets copy both), unless it also has
        a URL (browsers copy an image with its URL).
        """
        text = source.text()
        if paths := get_local_paths(source):
            self.files_received.emit(paths)
        elif source.hasImage() and (source.hasUrls() or not text.strip()):
            self.image_received.emit(source.imageData())
        elif len(text) > _MAX_INLINE_PASTE_LENGTH or text.count("\n") > _MAX_INLINE_PASTE_LINES:
            self.large_text_received.emit(text)
        else:
            self.insertPlainText(text)
            self.ensureCursorVisible()


class Composer(QFrame):
    submitted = Signal()
    stop_requested = Signal()
    attachment_removed = Signal()

    def __init__(self, app_context: AppContext) -> None:
        super().__init__()
        configure_widget(self, "composer")
        self.editor = editor = configure_widget(
            _MessageEditor(tabChangesFocus=True), "bare", "Message"
        )
        editor.setPlaceholderText("Write a message, or / for a prompt")
        editor.command_popup = CommandPopup(app_context, self)
        self.attachment_bar = AttachmentBar(app_context.bridge)
        self._hint_label = ElidedLabel(style_class="muted")
        self._send_button = create_button("Send", self._submit_message, "arrow-up", "primary")
        self._stop_button = create_button("Stop", self.stop_requested.emit, "stop")
        self._branch_parent_id: str | None = None
        self._is_running = False
        self._loading_hint = self._usage_hint = ""
        attach_button = create_icon_button("paperclip", "Attach files", self.open_file_dialog)
        button_row = create_row(
            attach_button, (self._hint_label, 1), self._send_button, self._stop_button
        )
        self.setLayout(
            create_column(
                self.attachment_bar,
                create_column(editor, margins=(4, 0)),
                button_row,
                spacing=0,
                margins=8,
            )
        )
        self.setFocusProxy(editor)
        self.attachment_bar.setFixedHeight(0)
        self.attachment_bar.remove_requested.connect(self._remove_attachment)
        editor.enter_pressed.connect(self._submit_message)
        editor.textChanged.connect(self._on_text_changed)
        editor.document().documentLayout().documentSizeChanged.connect(self._update_view)
        editor.command_popup.command_selected.connect(self.set_text)
        editor.command_popup.usage_changed.connect(self._set_usage_hint)
        self._update_view()

    @property
    def text(self) -> str:
        return self.editor.toPlainText()

    @property
    def draft_message(self) -> DraftMessage:
        return DraftMessage(self.text, self.attachment_bar.attachments, self._branch_parent_id)

    def set_text(self, text: str) -> None:
        self.editor.setPlainText(text)
        self.editor.moveCursor(self.editor.textCursor().MoveOperation.End)

    def set_draft_message(self, draft_message: DraftMessage) -> None:
        self._branch_parent_id = draft_message.branch_parent_id
        self.editor.handles_escape = draft_message.branch_parent_id is not None
        self.attachment_bar.set_attachments(draft_message.attachments)
        if draft_message.text != self.text:
            self.set_text(draft_message.text)
        self._update_view()

    def set_running(self, is_running: bool) -> None:
        self._is_running = is_running
        self._update_view()

    def set_loading_file(self, name: str) -> None:
        """Disable sending while the file `name` is being read. An empty name enables it."""
        self._loading_hint = f"Reading {name}…" if name else ""
        self._update_view()

    def open_file_dialog(self) -> None:
        dialog = QFileDialog(self, "Attach files", str(Path.home()))
        dialog.setFileMode(QFileDialog.FileMode.ExistingFiles)
        dialog.filesSelected.connect(
            lambda names: self.editor.files_received.emit([*map(Path, names)])
        )
        open_dialog(dialog)

    @override
    def resizeEvent(self, event: QResizeEvent) -> None:
        self.editor.command_popup.hide()

    def _submit_message(self) -> None:
        has_content = self.text.strip() or self.attachment_bar.attachments
        if has_content and not (self._is_running or self._loading_hint):
            self.submitted.emit()

    def _remove_attachment(self, index: int) -> None:
        attachments = self.attachment_bar.attachments
        self.attachment_bar.set_attachments(attachments[:index] + attachments[index + 1 :])
        self.setFocus()
        self._update_view()
        self.attachment_removed.emit()

    def _on_text_changed(self) -> None:
        document = self.editor.document()
        first_line = document.firstBlock().text()[:_MAX_COMMAND_NAME_LENGTH]
        is_multiline = document.blockCount() > 1
        self.editor.command_popup.set_prefix(f"{first_line}\n" if is_multiline else first_line)
        self._update_view()

    def _set_usage_hint(self, usage: str) -> None:
        self._usage_hint = usage
        self._update_view()

    def _update_view(self) -> None:
        document = self.editor.document()
        line_count = min(max(int(document.size().height()), 2), _MAX_VISIBLE_LINES)
        self.editor.setFixedHeight(line_count * (self.editor.fontMetrics().lineSpacing() + 1) + 10)
        has_content = bool(self.attachment_bar.attachments) or not document.isEmpty()
        busy_hint = "Wait for the reply, or stop it" if has_content and self._is_running else ""
        self._hint_label.setText(self._loading_hint or busy_hint or self._usage_hint)
        self._send_button.setEnabled(has_content and not self._loading_hint)
        self._send_button.setVisible(not self._is_running)
        self._stop_button.setVisible(self._is_running)
