"""Attachment chips, and the dialog that previews what the model receives."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import override

from PySide6.QtCore import QPoint, QRect, QSize, Qt, Signal
from PySide6.QtGui import QBrush, QImage, QPainter, QPaintEvent, QResizeEvent, QTransform
from PySide6.QtWidgets import QDialog, QPushButton, QWidget

from hookbench.engine.hooks.approvals.formatting import escape_invisible_characters
from hookbench.engine.messages import Attachment
from hookbench.ui.chat.composer.images import decode_image
from hookbench.ui.chat.transcript.code_view import IncrementalTextView
from hookbench.ui.engine_client.bridge import EngineBridge
from hookbench.ui.widgets.controls import (
    ElidedLabel,
    IconView,
    configure_widget,
    create_button,
    create_copy_button,
    format_tooltip,
)
from hookbench.ui.widgets.dialogs import open_dialog
from hookbench.ui.widgets.layouts import create_column, create_frame, create_row
from hookbench.ui.widgets.theme import get_icon

_CHIP_WIDTH = 190
_CHIP_HEIGHT = 52
_SENT_THUMBNAIL_SIZE = 128
_SPACING = 8
_CORNER_RADIUS = 7
_MAX_PREVIEW_SIZE = 2048


class _ImageView(QWidget):
    """An image, cropped to fill the widget or scaled to fit. An icon shows until it is decoded."""

    def __init__(
        self, bridge: EngineBridge, url: str, max_size: int, *, crop_to_fill: bool
    ) -> None:
        super().__init__()
        self.image = QImage()
        self._crop_to_fill = crop_to_fill

        async def decode_in_thread() -> None:
            self.image = await bridge.run_in_thread(decode_image, url, max_size)
            self.update()

        bridge.spawn_task(decode_in_thread(), owner=self)

    @override
    def paintEvent(self, event: QPaintEvent) -> None:
        size = self.image.size()
        with QPainter(self) as painter:
            if self.image.isNull():
                get_icon("image").paint(
                    painter, QRect(self.rect().center() - QPoint(9, 9), QSize(20, 20))
                )
                return
            if self._crop_to_fill:
                size.scale(self.size(), Qt.AspectRatioMode.KeepAspectRatioByExpanding)
            else:
                size.scale(size.boundedTo(self.size()), Qt.AspectRatioMode.KeepAspectRatio)
            target_rect = QRect(QPoint(), size)
            target_rect.moveCenter(self.rect().center())
            scale = size.width() / self.image.width()
            brush = QBrush(self.image)
            brush.setTransform(QTransform(scale, 0, 0, scale, target_rect.x(), target_rect.y()))
            hints = QPainter.RenderHint
            painter.setRenderHints(hints.SmoothPixmapTransform | hints.Antialiasing)
            painter.setPen(Qt.PenStyle.NoPen)
            painter.setBrush(brush)
            radius = _CORNER_RADIUS if self._crop_to_fill else 0
            painter.drawRoundedRect(target_rect & self.rect(), radius, radius)


class AttachmentChip(QPushButton):
    def __init__(
        self, bridge: EngineBridge, attachment: Attachment, on_remove: Callable[[], object] | None
    ) -> None:
        super().__init__(autoDefault=False)
        name = escape_invisible_characters(attachment.name)
        configure_widget(self, "chip", f"Show {name}", toolTip=format_tooltip(name))
        self.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.clicked.connect(
            lambda: open_dialog(_AttachmentDialog(self.window(), bridge, attachment))
        )
        if attachment.image:
            thumbnail_size = _CHIP_HEIGHT if on_remove else _SENT_THUMBNAIL_SIZE
            thumbnail = _ImageView(bridge, attachment.image, 4 * thumbnail_size, crop_to_fill=True)
            self.setLayout(create_row(thumbnail, margins=1))
            self.setFixedSize(thumbnail_size, thumbnail_size)
        else:
            file_icon = IconView(
                get_icon("file-pdf" if name.lower().endswith(".pdf") else "file-text", "accent"), 24
            )
            size_text = f"{len(attachment.text):,} characters"
            labels = create_column(ElidedLabel(name), ElidedLabel(size_text, "muted"), spacing=0)
            self.setLayout(create_row(file_icon, (labels, 1), margins=(10, 8)))
            labels.setContentsMargins(0, 0, 10 if on_remove else 0, 0)
            self.setFixedSize(_CHIP_WIDTH, _CHIP_HEIGHT)
        if on_remove:
            remove_button = create_button("", on_remove, "x", "badge", f"Remove {name}")
            remove_button.setParent(self)
            remove_button.setIconSize(QSize(10, 10))
            remove_button.setGeometry(self.width() - 19, 3, 16, 16)


class AttachmentBar(QWidget):
    """A wrapping row of chips: removable in the composer, right-aligned in a sent message."""

    remove_requested = Signal(int)

    def __init__(self, bridge: EngineBridge, *, is_sent: bool = False) -> None:
        super().__init__()
        self.attachments: tuple[Attachment, ...] = ()
        self._bridge = bridge
        self._is_sent = is_sent
        self._chips: list[AttachmentChip] = []

    def set_attachments(self, attachments: Sequence[Attachment]) -> None:
        if tuple(attachments) == self.attachments:
            return
        self.attachments = tuple(attachments)
        for chip in self._chips:
            chip.hide()
            chip.deleteLater()
        self._chips = [
            AttachmentChip(
                self._bridge,
                attachment,
                None if self._is_sent else partial(self.remove_requested.emit, index),
            )
            for index, attachment in enumerate(attachments)
        ]
        for chip in self._chips:
            chip.setParent(self)
            chip.show()
        self._arrange_chips()

    @override
    def resizeEvent(self, event: QResizeEvent) -> None:
        self._arrange_chips()

    def _arrange_chips(self) -> None:
        lines: list[list[AttachmentChip]] = []
        for chip in self._chips:
            if not lines or _compute_line_width([*lines[-1], chip]) > self.width():
                lines.append([])
            lines[-1].append(chip)
        bottom = 0
        for line in lines:
            x = self.width() - _compute_line_width(line) if self._is_sent else 0
            bottom += max(chip.height() for chip in line)
            for chip in line:
                chip.move(x, bottom - chip.height())
                x += chip.width() + _SPACING
            bottom += _SPACING
        self.setFixedHeight(bottom)


def _compute_line_width(line: Sequence[AttachmentChip]) -> int:
    return sum(chip.width() + _SPACING for chip in line) - _SPACING


class _AttachmentDialog(QDialog):
    def __init__(self, parent: QWidget, bridge: EngineBridge, attachment: Attachment) -> None:
        super().__init__(parent)
        name = escape_invisible_characters(attachment.name)
        self.setWindowTitle(name)
        title_row = create_row((ElidedLabel(name, "heading"), 1))
        content: QWidget
        if attachment.image.startswith("data:"):
            content = _ImageView(bridge, attachment.image, _MAX_PREVIEW_SIZE, crop_to_fill=False)
            configure_widget(content, name="Attached image")
        else:
            content = view = IncrementalTextView("Attached text")
            view.set_source(attachment.text or attachment.image)
            title_row.addWidget(create_copy_button("Copy the text", lambda: view.source))
        body = create_frame(create_column(content, margins=8), "code")
        self.setLayout(
            create_column(
                title_row,
                (body, 1),
                create_row(None, create_button("Close", self.reject)),
                margins=16,
            )
        )
        self.resize(760, 560)
