"""The Plugins view: the function browser, editor, runner and trace panel."""

import asyncio
from pathlib import Path
from typing import override

from PySide6.QtCore import QEvent, QObject, QPoint, Qt, QTimer
from PySide6.QtGui import QKeySequence, QShortcut, QShowEvent
from PySide6.QtWidgets import QMenu, QStackedWidget, QWidget

from hookbench.engine.prompts.editing.drafts import DraftStore
from hookbench.engine.prompts.loader import FunctionFiles
from hookbench.ui.chat.transcript.view import TranscriptView
from hookbench.ui.engine_client.app_context import AppContext
from hookbench.ui.engine_client.latest_task import LatestTask
from hookbench.ui.engine_client.live_chat import LiveChat
from hookbench.ui.plugins.browser.function_actions import FunctionActions
from hookbench.ui.plugins.browser.panel import PluginBrowser
from hookbench.ui.plugins.debounce import Debouncer
from hookbench.ui.plugins.dialogs import show_report_dialog
from hookbench.ui.plugins.editor.document import FunctionDocument
from hookbench.ui.plugins.editor.function_editor import FunctionEditor
from hookbench.ui.plugins.runner.function_runner import FunctionRunner
from hookbench.ui.trace.panel import TracePanel
from hookbench.ui.widgets.banners import create_empty_state
from hookbench.ui.widgets.controls import create_button, create_icon_button
from hookbench.ui.widgets.layouts import create_column, create_row, create_splitter
from hookbench.ui.widgets.panes import SidePanes

_LAST_FUNCTION_KEY = "plugins/open"
_TRACE_VISIBILITY_KEY = "layout/plugins/trace"
_FILE_POLL_MS = 1000
_DIRECTORY_POLL_MS = 4000
"""The view polls for external changes, since file watchers miss events on network drives."""


class PluginPage(QWidget):
    def __init__(self, app_context: AppContext) -> None:
        super().__init__()
        self._app_context = app_context
        self._open_task = LatestTask(app_context.bridge)
        self._open_files: FunctionFiles | None = None
        drafts = DraftStore(app_context.home.drafts)
        self.document = FunctionDocument(app_context, drafts)
        new_button = create_button(
            "New", lambda: self.function_actions.show_create_dialog(), "plus", name="New function"
        )
        self.browser = PluginBrowser(app_context, drafts, new_button)
        self.function_actions = FunctionActions(app_context, self.document, self.browser)
        menu_button = create_icon_button(
            "dots-three-bold", "Function commands", lambda: self._open_button_menu(menu_button)
        )
        self._trace_button = create_icon_button(
            "path", "Show the trace", lambda: self.panes.toggle_pane("trace")
        )
        self._trace_button.setCheckable(True)
        self.editor = FunctionEditor(app_context, self.document, self._trace_button, menu_button)
        self.runner = FunctionRunner(
            app_context, self.editor.wait_for_analysis, self.editor.ensure_writable_copy
        )
        self.trace = TracePanel(app_context)
        self._disk_poller = Debouncer(
            app_context, self.document.sync_with_disk, self.document.failed.emit
        )
        self._stack = QStackedWidget()
        self._stack.addWidget(self._create_empty_state())
        self._editor_splitter = create_splitter(
            (self.editor, 340), (self.runner, 360), vertical=True
        )
        self._other_tab_heights = [4600, 2400]
        """The splitter sizes of the hidden editor tab. The config tab starts taller."""
        self._stack.addWidget(self._editor_splitter)
        splitter = create_splitter((self.browser, 230), (self._stack, 700), (self.trace, 350))
        self.setLayout(create_column(splitter))
        self.setFocusProxy(self.browser)
        self.trace.hide()
        self.trace.installEventFilter(self)
        self.panes = SidePanes(app_context, "plugins", splitter)
        self._connect_signals()
        self._show_trace(None)

    @property
    def live_chat(self) -> LiveChat | None:
        return self.runner.live

    @property
    def transcript(self) -> TranscriptView:
        return self.runner.transcript

    @override
    def showEvent(self, event: QShowEvent) -> None:
        self._disk_poller.request_run()
        self.browser.request_refresh(force=True)

    @override
    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() in (QEvent.Type.ShowToParent, QEvent.Type.HideToParent):
            self._trace_button.setChecked(not self.trace.isHidden())
        return False

    def save_draft(self) -> None:
        """Do nothing: the editor saves drafts as the user types."""

    def open_chat(self, conversation: str) -> None:
        """Open the function whose runs are stored in `conversation`."""

        async def find_and_open() -> None:
            function_path = await self._app_context.plugins.get_function_path(conversation)
            await self.browser.reload_catalog()
            if item := self.browser.functions.get(function_path):
                self._open_in_editor(item.files)

        self._app_context.spawn_task(find_and_open())

    def open_function(self, name: str) -> None:
        """Open the function whose full name is `name`."""

        async def find_and_open() -> None:
            await self.browser.reload_catalog()
            if matches := [f.files for f in self.browser.functions.values() if f.full_name == name]:
                self._open_in_editor(
                    self._open_files if self._open_files in matches else matches[-1]
                )
            else:
                show_report_dialog(
                    self, "Function not found", f"No open folder contains the function {name}."
                )

        self._app_context.spawn_task(find_and_open())

    def stop_turn(self) -> None:
        self.runner.stop_run()

    def _create_empty_state(self) -> QWidget:
        hint = "Select one on the left, or open a folder of Semantic Kernel plugins."
        open_button = create_button(
            "Open a folder…", self.browser.browse_for_directory, "folder-open"
        )
        return create_empty_state(
            "puzzle-piece", "Choose a prompt function", hint, create_row(None, open_button, None)
        )

    def _connect_signals(self) -> None:
        tree = self.browser.tree
        self.browser.function_selected.connect(self._open_in_editor)
        self.browser.catalog_updated.connect(self._on_catalog_updated)
        self.browser.directory_closed.connect(self._on_directory_closed)
        self.function_actions.function_created.connect(self._open_and_focus)
        self.browser.function_activated.connect(self._open_and_focus)
        self.document.changed.connect(self._on_document_changed)
        self.document.files_changed.connect(lambda _: self.browser.request_refresh())
        self.editor.analyzed.connect(self.runner.set_function)
        self.editor.tabs.currentChanged.connect(self._swap_heights)
        self.runner.traced_chat_changed.connect(self._show_trace)
        self.runner.maximize_toggled.connect(self.editor.setHidden)
        self.runner.maximize_toggled.connect(self.browser.setHidden)
        self.trace.connect_transcript(self.transcript)
        self._app_context.prompt_requested.connect(self.open_function)
        tree.setContextMenuPolicy(Qt.ContextMenuPolicy.CustomContextMenu)
        tree.customContextMenuRequested.connect(self._open_tree_menu)
        QShortcut(QKeySequence("Ctrl+Return"), self, self.runner.start_run)
        QShortcut(QKeySequence("Ctrl+P"), self, self.browser.start_search)
        for keys, command in {
            "F2": self.function_actions.show_rename_dialog,
            "Del": self.function_actions.show_delete_dialog,
        }.items():
            QShortcut(QKeySequence(keys), tree, command, context=Qt.ShortcutContext.WidgetShortcut)
        for interval_ms, poll in {
            _FILE_POLL_MS: self._disk_poller.request_run,
            _DIRECTORY_POLL_MS: self.browser.request_refresh,
        }.items():
            timer = QTimer(self, interval=interval_ms)
            timer.timeout.connect(lambda poll=poll: self.isVisible() and poll())
            timer.start()

    def _open_in_editor(self, files: FunctionFiles) -> None:
        self.browser.reveal_function(files.function_path)
        if files == self._open_files:
            return
        self._open_files = files
        self.editor.setEnabled(False)
        self.runner.clear_function()
        self._stack.setCurrentIndex(1)
        self._open_task.start(self.editor.open_function(files))

    def _open_and_focus(self, files: FunctionFiles) -> None:
        self._open_in_editor(files)
        if task := self._open_task.task:
            task.add_done_callback(lambda _: self.editor.focus_prompt())

    def _on_document_changed(self) -> None:
        if not (buffer := self.document.buffer):
            self._open_files = None
            self.runner.clear_function()
            self._stack.setCurrentIndex(0)
            return
        self.browser.tree.update_row(function_path := buffer.files.function_path)
        if self.editor.isEnabled():  # Saving a bundled function changes its path.
            self._open_files = buffer.files
        if self._app_context.load_ui_state(_LAST_FUNCTION_KEY) != str(function_path):
            self._app_context.save_ui_state(_LAST_FUNCTION_KEY, str(function_path))

    def _on_catalog_updated(self) -> None:
        self.editor.set_tools(self.browser.catalog.tools)
        files = self._open_files
        self.browser.tree.select_function(files.function_path if files else None)
        last_item = self.browser.functions.get(
            Path(self._app_context.load_ui_state(_LAST_FUNCTION_KEY))
        )
        if last_item and not self._open_task.task:
            self._open_in_editor(last_item.files)

    def _on_directory_closed(self) -> None:
        if self._open_files and self._open_files.function_path not in self.browser.functions:
            self.document.close_function()

    def _show_trace(self, live: LiveChat | None) -> None:
        """Attach the trace panel to `live`, and show the panel unless the user closed it."""
        self.trace.set_chat(live)
        if live and self._app_context.load_ui_state(_TRACE_VISIBILITY_KEY) != "hidden":
            self.trace.show()
        self._app_context.view_changed.emit()

    def _swap_heights(self) -> None:
        heights = self._other_tab_heights
        self._other_tab_heights = self._editor_splitter.sizes()
        self._editor_splitter.setSizes(heights)

    def _open_tree_menu(self, position: QPoint) -> None:
        if self.browser.tree.indexAt(position).parent().isValid():
            self._app_context.spawn_task(
                self._open_menu(self.browser.tree.viewport().mapToGlobal(position))
            )

    def _open_button_menu(self, anchor: QWidget) -> None:
        self._app_context.spawn_task(
            self._open_menu(anchor.mapToGlobal(anchor.rect().bottomRight()), align_right=True)
        )

    async def _open_menu(self, position: QPoint, *, align_right: bool = False) -> None:
        if task := self._open_task.task:  # The right-click may have selected another function.
            await asyncio.wait([task])
        menu = QMenu(self)
        menu.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.editor.populate_menu(menu)
        self.function_actions.populate_menu(menu)
        if align_right:
            position -= QPoint(menu.sizeHint().width(), 0)
        menu.popup(position)
