"""Shows a chat's pending approval while that chat is visible."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import override

from PySide6.QtCore import QEvent, QMargins, QObject, QPoint, QRect, Qt, Signal
from PySide6.QtWidgets import QApplication, QSystemTrayIcon, QWidget

from hookbench.engine.hooks.approvals import Approved, Denied
from hookbench.ui.approvals.dialog import ApprovalDialog
from hookbench.ui.chat.transcript.view import TranscriptView
from hookbench.ui.chat.transcript.virtual_list import MAX_CONTENT_WIDTH
from hookbench.ui.engine_client.app_context import AppContext
from hookbench.ui.engine_client.live_chat import LiveChat, PendingApproval

type VisibleChatGetter = Callable[[], tuple[LiveChat | None, TranscriptView | None]]
_MARGIN = 8
_TITLE_BAR_HEIGHT = 32
_LARGE_WIDTH = 1100


class ApprovalPresenter(QObject):
    """Positions the dialog at the bottom of the transcript, which is inset to stay readable.

    A dialog whose content does not fit there grows up to the size of the screen.
    """

    dialog_created = Signal(object)
    """Emitted with each new `ApprovalDialog`."""

    def __init__(
        self, window: QWidget, app_context: AppContext, get_visible_chat: VisibleChatGetter
    ) -> None:
        super().__init__(window)
        self.dialog: ApprovalDialog | None = None
        self._window = window
        self._bridge = app_context.bridge
        self._get_visible_chat = get_visible_chat
        self._pending_approval: PendingApproval | None = None
        self._dialogs: dict[asyncio.Future[Approved | Denied], ApprovalDialog] = {}
        """Dialogs by pending decision, so that a note or an edit survives a switch of chats."""
        self._transcript: TranscriptView | None = None
        self._tray: QSystemTrayIcon | None = None
        app_context.chats.changed.connect(self._on_chat_changed)
        app_context.view_changed.connect(self._update_dialog)
        window.installEventFilter(self)

    def focus_dialog(self) -> None:
        if self.dialog:
            self.dialog.activateWindow()

    @override
    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() in (QEvent.Type.Move, QEvent.Type.Resize):
            self._position_dialog()
        elif event.type() == QEvent.Type.WindowActivate and self._tray:
            self._tray.hide()
        return False

    def _on_chat_changed(self, live_chat: LiveChat) -> None:
        if live_chat.pending_approval and QApplication.activeWindow() is None:
            self._show_notification()
        self._update_dialog()

    def _show_notification(self) -> None:
        QApplication.alert(self._window)
        if QSystemTrayIcon.isSystemTrayAvailable():
            self._tray = self._tray or QSystemTrayIcon(QApplication.windowIcon(), self)
            self._tray.show()
            # Include no model output: some desktops interpret notifications as markup.
            self._tray.showMessage("Hookbench", "A step is waiting for your approval.")

    def _update_dialog(self) -> None:
        live_chat, transcript = self._get_visible_chat()
        pending_approval = live_chat.pending_approval if live_chat else None
        if pending_approval is not self._pending_approval:
            self._show_approval(live_chat, transcript)
        for future, dialog in list(self._dialogs.items()):
            if future.done() and dialog is not self.dialog:
                self._dialogs.pop(future).deleteLater()

    def _show_approval(self, live_chat: LiveChat | None, transcript: TranscriptView | None) -> None:
        pending_approval = live_chat.pending_approval if live_chat else None
        if self.dialog and self._transcript:
            had_focus = self.dialog.isActiveWindow()
            self.dialog.hide()
            self._transcript.set_bottom_inset(0)
            if had_focus:
                self._window.activateWindow()
        self.dialog = None
        self._pending_approval = pending_approval
        self._transcript = transcript
        if live_chat and pending_approval:
            if pending_approval.decision not in self._dialogs:
                dialog = ApprovalDialog(
                    self._window, pending_approval.approval, live_chat, self._bridge
                )
                dialog.answered.connect(partial(_submit_decision, pending_approval))
                # Queued, because Qt shows a new child widget only in the next event cycle.
                dialog.content_changed.connect(
                    self._position_dialog, Qt.ConnectionType.QueuedConnection
                )
                self._dialogs[pending_approval.decision] = dialog
                self.dialog_created.emit(dialog)
            self.dialog = self._dialogs[pending_approval.decision]
            self._position_dialog()
            self.dialog.show()

    def _position_dialog(self) -> None:
        if not ((dialog := self.dialog) and (view := self._transcript)):
            return
        margins = QMargins(_MARGIN, _TITLE_BAR_HEIGHT, _MARGIN, _MARGIN)
        screen = self._window.screen().availableGeometry().marginsRemoved(margins)
        width = min(view.width() - 32, MAX_CONTENT_WIDTH)
        height = dialog.measure_height(width)
        if width < dialog.minimumSizeHint().width():
            width = dialog.minimumSizeHint().width()
            height = dialog.measure_height(width)
        if dialog.is_showing_queue or height > screen.height():
            width = max(
                width, min(self._window.width() - 2 * _MARGIN, _LARGE_WIDTH, screen.width())
            )
            height = dialog.measure_height(width)
        height = min(height, screen.height())
        corner = view.mapToGlobal(
            QPoint((view.width() - width - 10) // 2, view.height() - height - _MARGIN)
        )
        left = max(screen.left(), min(corner.x(), screen.right() + 1 - width))
        top = max(screen.top(), min(corner.y(), screen.bottom() + 1 - height))
        dialog.setGeometry(QRect(left, top, width, height))
        view.set_bottom_inset(height + 2 * _MARGIN if height < view.height() else 0)


def _submit_decision(pending_approval: PendingApproval, decision: Approved | Denied) -> None:
    """Answer only the request that the emitting dialog shows, never a later one."""
    if not pending_approval.decision.done():
        pending_approval.decision.set_result(decision)
