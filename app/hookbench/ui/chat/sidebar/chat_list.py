"""The item model and delegate of the chat list."""

from bisect import bisect_left
from collections.abc import Sequence
from datetime import datetime, time, timedelta
from typing import Any, override

from PySide6.QtCore import (
    QAbstractItemModel,
    QEvent,
    QModelIndex,
    QPersistentModelIndex,
    QPoint,
    QRect,
    QSize,
    QStringListModel,
    Qt,
    Signal,
)
from PySide6.QtGui import QFont, QIcon, QMouseEvent, QPainter
from PySide6.QtWidgets import QStyle, QStyledItemDelegate, QStyleOptionViewItem, QWidget

from hookbench.engine.journal.chat_list import ChatListItem
from hookbench.engine.journal.search import SearchHit
from hookbench.ui.engine_client.live_chat import LiveChatRegistry
from hookbench.ui.widgets.banners import StatusIndicator
from hookbench.ui.widgets.controls import create_line_edit, format_tooltip
from hookbench.ui.widgets.theme import COLORS, get_icon

type Index = QModelIndex | QPersistentModelIndex
type ChatListRow = str | ChatListItem | SearchHit
"""A group heading, a chat, or a message that matches the search."""

_Role = Qt.ItemDataRole
_State = QStyle.StateFlag
_GROUP_AGE_DAYS = {"Today": 0, "Yesterday": 1, "Previous 7 days": 7, "Previous 30 days": 30}
_WAITING = StatusIndicator("question", "Waiting for approval", "warn")
_RUNNING = StatusIndicator("spinner-gap", "Running", "accent")
_IMPORTED = StatusIndicator("download-simple", "Imported trace", "muted")
_PADDING = 8
_ICON_SIZE = 16
_MENU_BUTTON_WIDTH = 28
_MAX_TITLE_LENGTH = 200


def group_chats_by_date(chats: Sequence[ChatListItem], now: datetime) -> list[ChatListRow]:
    """Return `chats` with group headings, found by binary search.

    `chats` must be sorted as `list_chats` returns them: pinned first, then newest first.
    """
    pinned_count = bisect_left(chats, True, key=lambda chat: not chat.is_pinned)
    group_ends = {"Pinned": pinned_count}
    for heading, days in _GROUP_AGE_DAYS.items():
        midnight = datetime.combine(now.date() - timedelta(days), time()).timestamp()
        group_ends[heading] = bisect_left(
            chats, True, pinned_count, key=lambda chat: chat.updated_at < midnight
        )
    items: list[ChatListRow] = []
    start = 0
    for heading, end in (group_ends | {"Earlier": len(chats)}).items():
        if end > start:
            items += [heading, *chats[start:end]]
        start = end
    return items


class ChatListModel(QStringListModel):
    """A list model that inherits `rowCount` from C++, because a view calls it once per row."""

    renamed = Signal(str, str)
    """Emitted with a conversation's id and the title that the user entered."""

    def __init__(self, live_chats: LiveChatRegistry) -> None:
        super().__init__()
        self.items: list[ChatListRow] = []
        self.chats: dict[str, ChatListItem] = {}
        self._live_chats = live_chats

    def set_items(self, items: list[ChatListRow]) -> None:
        self.items = items
        self.setStringList([""] * len(items))

    def get_item(self, index: Index) -> ChatListRow:
        return self.items[index.row()] if index.isValid() else ""

    def get_chat(self, index: Index) -> ChatListItem | None:
        item = self.get_item(index)
        if isinstance(item, SearchHit):
            return self.chats.get(item.conversation)
        return item if isinstance(item, ChatListItem) else None

    def get_status_indicator(self, chat: ChatListItem) -> StatusIndicator | None:
        if (live_chat := self._live_chats.open_chats.get(chat.id)) and live_chat.pending_turn:
            return _WAITING if live_chat.pending_approval else _RUNNING
        return _IMPORTED if chat.is_imported else None

    @override
    def flags(self, index: Index) -> Qt.ItemFlag:
        return super().flags(index) if self.get_chat(index) else Qt.ItemFlag.NoItemFlags

    @override
    def data(self, index: Index, role: int = _Role.DisplayRole) -> Any:
        item = self.get_item(index)
        chat = self.get_chat(index)
        if not chat:
            return item if item and isinstance(item, str) and role == _Role.DisplayRole else None
        if role in (_Role.DisplayRole, _Role.EditRole):
            return chat.title or "New chat"
        if role in (_Role.ToolTipRole, _Role.AccessibleTextRole):
            lines = [index.data()]
            if indicator := self.get_status_indicator(chat):
                lines.append(indicator.label)
            if isinstance(item, SearchHit):
                lines.append("".join(item.snippet))
            text = "\n".join(lines)
            return format_tooltip(text) if role == _Role.ToolTipRole else text
        return None

    @override
    def setData(self, index: Index, value: Any, role: int = _Role.EditRole) -> bool:
        if chat := self.get_chat(index):
            title = " ".join(value.split())
            if title and title != chat.title:
                self.renamed.emit(chat.id, title)
        return False  # The row changes when the list reloads.


class ChatListDelegate(QStyledItemDelegate):
    menu_requested = Signal(QPoint)
    """Emitted with the viewport position of a click on a row's menu button."""

    def __init__(self, model: ChatListModel) -> None:
        super().__init__()
        self._model = model

    @override
    def sizeHint(self, option: QStyleOptionViewItem, index: Index) -> QSize:
        line_count = 2 if isinstance(self._model.get_item(index), SearchHit) else 1
        return QSize(0, option.fontMetrics.height() * line_count + 14)

    @override
    def createEditor(self, parent: QWidget, option: QStyleOptionViewItem, index: Index) -> QWidget:
        editor = create_line_edit("Title")
        editor.setMaxLength(_MAX_TITLE_LENGTH)
        editor.setParent(parent)
        return editor

    @override
    def updateEditorGeometry(
        self, editor: QWidget, option: QStyleOptionViewItem, index: Index
    ) -> None:
        editor.setGeometry(option.rect)

    @override
    def editorEvent(
        self, event: QEvent, model: QAbstractItemModel, option: QStyleOptionViewItem, index: Index
    ) -> bool:
        if isinstance(event, QMouseEvent) and event.type() == QEvent.Type.MouseButtonRelease:
            position = event.position().toPoint()
            if (
                event.button() == Qt.MouseButton.LeftButton
                and position.x() > option.rect.right() - _MENU_BUTTON_WIDTH
            ):
                self.menu_requested.emit(position)
        return False

    @override
    def paint(self, painter: QPainter, option: QStyleOptionViewItem, index: Index) -> None:
        item = self._model.get_item(index)
        chat = self._model.get_chat(index)
        line_rect = option.rect.adjusted(_PADDING, 7, -_PADDING, 0)
        line_rect.setHeight(option.fontMetrics.height())
        painter.save()
        if chat:
            _paint_background(painter, option)
            if isinstance(item, SearchHit):
                _paint_snippet(
                    painter, line_rect.translated(0, line_rect.height()), item, option.font
                )
            if option.state & _State.State_MouseOver:
                _paint_icon(painter, line_rect, get_icon("dots-three", "text"))
            if indicator := self._model.get_status_indicator(chat):
                _paint_icon(painter, line_rect, indicator.icon)
            _paint_text(painter, line_rect, index.data(), option.font, "text")
        else:
            heading_font = _create_bold_font(option.font)
            heading_font.setPointSizeF(heading_font.pointSizeF() - 1.5)
            _paint_text(
                painter, line_rect.translated(0, 4), index.data() or "", heading_font, "muted"
            )
        painter.restore()


def _paint_background(painter: QPainter, option: QStyleOptionViewItem) -> None:
    if option.state & _State.State_Selected:
        color_role = "wash_strong" if option.state & _State.State_HasFocus else "wash"
    elif option.state & (_State.State_MouseOver | _State.State_HasFocus):
        color_role = "hover"
    else:
        return
    painter.setRenderHint(QPainter.RenderHint.Antialiasing)
    painter.setPen(Qt.PenStyle.NoPen)
    painter.setBrush(COLORS[color_role])
    painter.drawRoundedRect(option.rect, 6, 6)


def _paint_snippet(painter: QPainter, line_rect: QRect, hit: SearchHit, font: QFont) -> None:
    before, match, after = hit.snippet
    painter.setFont(font)
    before = painter.fontMetrics().elidedText(
        before, Qt.TextElideMode.ElideLeft, line_rect.width() // 3
    )
    _paint_text(painter, line_rect, before, font, "muted")
    _paint_text(painter, line_rect, match, _create_bold_font(font), "accent")
    _paint_text(painter, line_rect, after, font, "muted")


def _paint_icon(painter: QPainter, line_rect: QRect, row_icon: QIcon) -> None:
    """Paint `row_icon` at the right of `line_rect`, and shrink `line_rect` to the unused part."""
    row_icon.paint(
        painter,
        QRect(line_rect.right() - _ICON_SIZE, line_rect.top(), _ICON_SIZE, line_rect.height()),
    )
    line_rect.setRight(line_rect.right() - _ICON_SIZE - 4)


def _paint_text(
    painter: QPainter, line_rect: QRect, text: str, font: QFont, color_role: str
) -> None:
    """Paint `text` at the left of `line_rect`, and shrink `line_rect` to the unused part."""
    painter.setFont(font)
    painter.setPen(COLORS[color_role])
    text = painter.fontMetrics().elidedText(text, Qt.TextElideMode.ElideRight, line_rect.width())
    painter.drawText(line_rect, Qt.AlignmentFlag.AlignVCenter | Qt.TextFlag.TextSingleLine, text)
    line_rect.setLeft(line_rect.left() + painter.fontMetrics().horizontalAdvance(text))


def _create_bold_font(font: QFont) -> QFont:
    bold_font = QFont(font)
    bold_font.setWeight(QFont.Weight.DemiBold)
    return bold_font
