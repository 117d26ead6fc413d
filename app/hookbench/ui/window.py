"""The main window: a top bar with the view tabs and the menus, above the current page."""

from contextlib import suppress
from functools import cached_property, partial
from typing import override

from PySide6.QtCore import QByteArray, QEvent, QMargins, QSize, QTimer, Signal
from PySide6.QtGui import QCloseEvent, QResizeEvent
from PySide6.QtWidgets import (
    QApplication,
    QMainWindow,
    QPushButton,
    QSizePolicy,
    QStackedWidget,
    QWidget,
)

from hookbench.engine.errors import FileError, HookbenchError
from hookbench.ui.approvals.presenter import ApprovalPresenter
from hookbench.ui.chat.page import ChatPage
from hookbench.ui.chat.transcript.view import TranscriptView
from hookbench.ui.commands.command import CommandBar
from hookbench.ui.commands.definitions import build_menus
from hookbench.ui.engine_client.app_context import AppContext
from hookbench.ui.engine_client.live_chat import LiveChat
from hookbench.ui.page import ConversationPage, Page
from hookbench.ui.settings.dialog import SettingsDialog
from hookbench.ui.widgets.banners import Banner
from hookbench.ui.widgets.controls import (
    IconView,
    configure_widget,
    create_button,
    create_icon_button,
    create_label,
)
from hookbench.ui.widgets.dialogs import open_dialog
from hookbench.ui.widgets.layouts import create_column, create_frame, create_row
from hookbench.ui.widgets.theme import Theme
lazy from hookbench.ui.commands.palette import CommandPalette
lazy from hookbench.ui.plugins.page import PluginPage
lazy from hookbench.ui.policy.page import PolicyPage

_VIEW_ICONS = frozendict(chats="chats-circle", plugins="puzzle-piece", policy="shield-check")
_DRAFT_SAVE_INTERVAL_MS = 2000
_MIN_WIDTH_FOR_APP_NAME = 1120

_DEFAULT_SIZE = QSize(1280, 800)
_FRAME_MARGINS = QMargins(4, 32, 4, 8)
"""An estimate: the window manager reports the frame's size only after the window is shown."""


class MainWindow(QMainWindow):
    closed = Signal()

    def __init__(self, app_context: AppContext, theme: Theme) -> None:
        super().__init__()
        configure_widget(self, windowTitle="Hookbench")
        self.app_context = app_context
        self.pages: dict[str, Page] = {}
        """The pages that have been built, by view name."""
        self.current_view = "chats"
        self.chat_page = ChatPage(app_context)
        self._register_page("chats", self.chat_page)
        self.error_banner = Banner()
        self._stack = QStackedWidget()
        self._stack.addWidget(self.chat_page)
        self._tabs = {view: self._create_tab(view) for view in _VIEW_ICONS}
        self._app_name_label = create_label("Hookbench", "heading")
        self._approval_button = create_button(
            "Approval waiting", self.show_pending_approval, "question"
        )
        self._evaluate_only_button = create_button(
            "Evaluate only", partial(self.show_view, "policy"), "eye"
        )
        self.approvals = ApprovalPresenter(self, app_context, self._get_visible_chat)
        self.command_bar = CommandBar(self, build_menus(self))
        top_bar = self._create_top_bar()
        layout = create_column(top_bar, self.error_banner, (self._stack, 1), spacing=0)
        self.setCentralWidget(create_frame(layout))
        self._approval_button.hide()
        self._evaluate_only_button.hide()
        self.resize(compute_initial_size(self.screen().availableSize()))
        self.restoreGeometry(QByteArray.fromHex(app_context.load_ui_state("geometry").encode()))
        self._connect_signals(theme)

    @property
    def current_page(self) -> Page:
        return self.pages[self.current_view]

    @property
    def conversation_page(self) -> ConversationPage | None:
        """The current page, if it shows a conversation."""
        page = self.current_page
        return page if isinstance(page, ConversationPage) else None

    @property
    def live_chat(self) -> LiveChat | None:
        page = self.conversation_page
        return page.live_chat if page else None

    @cached_property
    def plugin_page(self) -> PluginPage:
        """The Plugins page, which is imported and built on first use."""
        page = PluginPage(self.app_context)
        self._register_page("plugins", page)
        return page

    @cached_property
    def policy_page(self) -> PolicyPage:
        """The Policy page, which is imported and built on first use."""
        page = PolicyPage(self.app_context)
        self._register_page("policy", page)
        return page

    async def restore_session(self) -> None:
        await self._reload_settings()
        await self.chat_page.restore_state()
        self.app_context.policy_changed.emit()
        # A crash may have left chats that were deleted but not yet purged.
        self.app_context.spawn_task(self.app_context.purge_deleted_chats())

    def build_page(self, view: str) -> QWidget:
        """Return the page of `view`, building it if this is its first use."""
        match view:
            case "chats":
                return self.chat_page
            case "plugins":
                return self.plugin_page
            case "policy":
                return self.policy_page
        raise ValueError(f"view must be one of {list(_VIEW_ICONS)}, got {view!r}")

    def show_view(self, name: str) -> None:
        """Show the view `name`, or else the page of the settings dialog with that name."""
        if name not in _VIEW_ICONS:
            open_dialog(SettingsDialog(self, self.app_context, name))
            return
        page = self.build_page(name)
        # Adding a page styles it, which costs as much as building it, so the two are kept apart.
        if self._stack.indexOf(page) < 0:
            self._stack.addWidget(page)
        self.current_view = name
        self._stack.setCurrentWidget(page)
        page.setFocus()
        for view, tab in self._tabs.items():
            tab.setChecked(view == name)
        self.app_context.view_changed.emit()

    def show_pending_approval(self) -> None:
        """Focus the approval dialog, or else open a chat that is waiting for an approval."""
        chats = self.app_context.chats.open_chats.values()
        if self.approvals.dialog:
            self.approvals.focus_dialog()
        elif chat := next((chat for chat in chats if chat.pending_approval), None):
            if self.chat_page.sidebar.has_chat(chat.id):
                self.show_view("chats")
                self.chat_page.open_chat(chat.id)
            else:
                self.show_view("plugins")
                self.plugin_page.open_chat(chat.id)

    def open_palette(self) -> None:
        CommandPalette(self, self.command_bar.commands).show()

    def save_drafts(self) -> None:
        """Save unsent text, unsaved edits and the layout."""
        for page in self.pages.values():
            page.save_draft()
            if isinstance(page, ConversationPage):
                page.panes.save_sizes()
        self.app_context.save_ui_state("geometry", self.saveGeometry().data().hex())

    @override
    def changeEvent(self, event: QEvent) -> None:
        """On activation, reload the state that a command or an editor may have changed."""
        super().changeEvent(event)
        if event.type() == QEvent.Type.ActivationChange and self.isActiveWindow():
            self.app_context.spawn_task(self._reload_settings())
            self.app_context.spawn_task(self.chat_page.sidebar.reload_chats())
            self.app_context.policy_changed.emit()

    @override
    def resizeEvent(self, event: QResizeEvent) -> None:
        self._app_name_label.setVisible(self.width() >= _MIN_WIDTH_FOR_APP_NAME)

    @override
    def closeEvent(self, event: QCloseEvent) -> None:
        self.save_drafts()
        self.closed.emit()

    def _connect_signals(self, theme: Theme) -> None:
        context = self.app_context
        context.bridge.failed.connect(self._show_error)
        context.view_requested.connect(self.show_view)
        context.prompt_requested.connect(self._open_prompt)
        context.model_settings_requested.connect(self._open_model_settings)
        context.chats.changed.connect(self._update_approval_button)
        context.view_changed.connect(self._update_approval_button)
        context.settings_changed.connect(lambda: theme.set_preference(context.settings.theme))
        context.policy_changed.connect(lambda: context.spawn_task(self._update_policy_mode()))
        self.approvals.dialog_created.connect(self.command_bar.share_shortcuts)
        draft_timer = QTimer(self, interval=_DRAFT_SAVE_INTERVAL_MS)
        draft_timer.timeout.connect(self.save_drafts)
        draft_timer.start()

    def _create_tab(self, view: str) -> QPushButton:
        show_view = partial(self.show_view, view)
        tab = create_button(view.capitalize(), show_view, _VIEW_ICONS[view], "quiet")
        tab.setCheckable(True)
        tab.setChecked(view == self.current_view)
        return tab

    def _create_top_bar(self) -> QWidget:
        brand = create_row(IconView(QApplication.windowIcon(), 22), self._app_name_label)
        brand.setContentsMargins(0, 0, 20, 0)
        self.command_bar.setSizePolicy(QSizePolicy.Policy.Maximum, QSizePolicy.Policy.Maximum)
        layout = create_row(
            brand,
            *self._tabs.values(),
            None,
            self._evaluate_only_button,
            self._approval_button,
            self.command_bar,
            create_icon_button("command", "Command palette", self.open_palette),
            create_icon_button("gear", "Settings", partial(self.show_view, "models")),
            spacing=4,
            margins=(12, 8),
        )
        return create_frame(layout, "bar")

    def _register_page(self, view: str, page: Page) -> None:
        assert isinstance(page, QWidget)
        self.pages[view] = page
        self.destroyed.connect(page.deleteLater)  # A page has no parent until it is first shown.
        if isinstance(page, ConversationPage):
            page.trace.imported.connect(self._open_imported_chat)

    def _open_imported_chat(self, conversation_id: str) -> None:
        async def reload_and_open() -> None:
            self.show_view("chats")
            await self.chat_page.sidebar.reload_chats()
            self.chat_page.open_chat(conversation_id)

        self.app_context.spawn_task(reload_and_open())

    def _open_prompt(self, function_name: str) -> None:
        self.show_view("plugins")
        self.plugin_page.open_function(function_name)

    def _open_model_settings(self, model_name: str) -> None:
        open_dialog(SettingsDialog(self, self.app_context, "models", model_name))

    def _get_visible_chat(self) -> tuple[LiveChat | None, TranscriptView | None]:
        page = self.conversation_page
        return (page.live_chat, page.transcript) if page else (None, None)

    def _update_approval_button(self) -> None:
        visible_chat = self.live_chat
        chats = self.app_context.chats.open_chats.values()
        self._approval_button.setVisible(
            any(chat.pending_approval for chat in chats if chat is not visible_chat)
        )

    async def _update_policy_mode(self) -> None:
        self._evaluate_only_button.hide()
        with suppress(
            HookbenchError
        ):  # The Policy page and the next turn report an invalid policy.
            self._evaluate_only_button.setVisible(await self.app_context.is_evaluate_only())

    async def _reload_settings(self) -> None:
        def quarantine_settings() -> None:
            self.app_context.spawn_task(self._quarantine_settings())

        try:
            await self.app_context.reload_settings()
        except FileError as error:
            self.error_banner.show_message(str(error), "bad", "Set it aside", quarantine_settings)

    async def _quarantine_settings(self) -> None:
        quarantined_path = await self.app_context.quarantine_settings()
        self._show_error(f"The settings were reset. The old file is now {quarantined_path}.")

    def _show_error(self, message: str) -> None:
        banner = self.error_banner
        if message not in banner.text:
            banner.show_message(f"{banner.text}\n{message}".strip(), "bad", "Dismiss", banner.hide)


def compute_initial_size(available_size: QSize) -> QSize:
    """Return the default size, reduced so that the window and its frame fit `available_size`."""
    return _DEFAULT_SIZE.boundedTo(available_size.shrunkBy(_FRAME_MARGINS))
