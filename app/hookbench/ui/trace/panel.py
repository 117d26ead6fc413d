"""The panel that shows the trace of the displayed conversation."""

from functools import partial

from PySide6.QtCore import QPoint, Qt, Signal
from PySide6.QtWidgets import QFrame, QMenu, QStackedWidget

from hookbench.ui.chat.transcript.view import TranscriptView
from hookbench.ui.engine_client.app_context import AppContext
from hookbench.ui.engine_client.live_chat import LiveChat
from hookbench.ui.trace.breakpoints import BREAKPOINT_POINTS, BreakpointBar
from hookbench.ui.trace.feed import TraceFeed
from hookbench.ui.trace.filter_bar import TraceFilterBar
from hookbench.ui.trace.import_export import ImportExportBar
from hookbench.ui.trace.inspector import StepInspector
from hookbench.ui.widgets.banners import create_empty_state
from hookbench.ui.widgets.controls import (
    add_menu_action,
    attach_menu,
    configure_widget,
    create_button,
    create_label,
)
from hookbench.ui.widgets.layouts import create_column, create_frame, create_header, create_splitter


class TracePanel(QFrame):
    message_selected = Signal(str)
    imported = Signal(str)
    """Emitted with the conversation id of an imported trace, for the window to open."""

    def __init__(self, app_context: AppContext) -> None:
        super().__init__()
        configure_widget(self, "side", minimumWidth=340)
        self._app_context = app_context
        self._full_feed = TraceFeed(app_context, "Trace")
        self.filtered_feed = TraceFeed(app_context, "Steps found")
        self.model = self._full_feed.model
        self.view = self._full_feed.view
        self._filter_bar = TraceFilterBar(self._get_tool_names)
        self._inspector = StepInspector(app_context)
        self._breakpoint_bar = BreakpointBar(app_context)
        self._import_export_bar = ImportExportBar(app_context)
        self.status_banner = self._import_export_bar.status_banner
        export_button = attach_menu(
            create_button("Export", None, "export", "quiet"), self._populate_export_menu
        )
        breakpoints_button = attach_menu(
            create_button("Breakpoints", None, "pause-circle", "quiet", "Pause at"),
            self._breakpoint_bar.populate_menu,
        )
        hint = "Each model call and tool call appears here with its policy verdict."
        self._empty_state = create_empty_state("path", "No steps yet", hint)
        self._no_match_state = create_empty_state(
            "funnel", "No matching steps", "Change or clear the filter."
        )
        self._stack = QStackedWidget()
        for page in (
            self._empty_state,
            self._no_match_state,
            self._full_feed.view,
            self.filtered_feed.view,
        ):
            self._stack.addWidget(page)
        body = create_splitter(
            (create_frame(create_column(self._stack, margins=4)), 420),
            (self._inspector, 280),
            vertical=True,
        )
        header_bar = create_header(
            create_label("Trace", "heading"), None, breakpoints_button, export_button
        )
        footer = create_column(
            self._breakpoint_bar, self._import_export_bar, spacing=4, margins=(8, 4)
        )
        self.setLayout(create_column(header_bar, self._filter_bar, (body, 1), footer, spacing=0))
        for feed in (self._full_feed, self.filtered_feed):
            feed.changed.connect(self._update_stack)
            feed.model.modelReset.connect(self._update_inspector)
            feed.view.selectionModel().currentRowChanged.connect(self._update_inspector)
            feed.view.selectionModel().currentRowChanged.connect(self._emit_message_selected)
            feed.view.setContextMenuPolicy(Qt.ContextMenuPolicy.CustomContextMenu)
            feed.view.customContextMenuRequested.connect(self._open_menu)
        self._import_export_bar.imported.connect(self.imported)
        self._filter_bar.changed.connect(self._apply_filter)

    def set_chat(self, live_chat: LiveChat | None) -> None:
        self._filter_bar.clear_filter()
        self._full_feed.set_chat(live_chat)
        if live_chat and live_chat.id != self._import_export_bar.last_imported_id:
            self.status_banner.show_message("")

    def connect_transcript(self, transcript: TranscriptView) -> None:
        """Synchronize the selected step with the highlighted message of `transcript`."""

        def select_message_step(message_id: str) -> None:
            self._app_context.spawn_task(
                self._active_feed.select_step(lambda step: step.message_id == message_id)
            )

        transcript.message_clicked.connect(select_message_step)
        self.message_selected.connect(transcript.reveal_message)

    def focus_filter(self) -> None:
        self._filter_bar.setFocus()

    def export_trace(self) -> None:
        if live_chat := self._full_feed.live_chat:
            self._import_export_bar.open_export_dialog(live_chat.id)

    def import_trace(self) -> None:
        self._import_export_bar.open_import_dialog()

    @property
    def _active_feed(self) -> TraceFeed:
        return self.filtered_feed if self._filter_bar.trace_filter else self._full_feed

    def _get_tool_names(self) -> set[str]:
        steps = (*turn.iter_subtree() for turn in self.model.root_nodes)
        return {step.tool_name for step in steps if step.tool_name}

    def _apply_filter(self) -> None:
        """Reload the filtered view. Clearing the filter selects the same step in the full trace."""
        trace_filter = self._filter_bar.trace_filter
        step = self.filtered_feed.selected_node
        self.filtered_feed.set_chat(
            self._full_feed.live_chat if trace_filter else None, trace_filter
        )
        if step and not trace_filter:
            self._app_context.spawn_task(self._full_feed.select_step(step.has_same_entry))

    def _update_stack(self) -> None:
        feed = self._active_feed
        placeholder = self._empty_state if feed is self._full_feed else self._no_match_state
        self._stack.setCurrentWidget(feed.view if feed.model.root_nodes else placeholder)
        self._filter_bar.setVisible(bool(self.model.root_nodes))

    def _update_inspector(self) -> None:
        self._inspector.show_node(self._full_feed.live_chat, self._active_feed.selected_node)

    def _emit_message_selected(self) -> None:
        node = self._active_feed.selected_node
        self.message_selected.emit(node.message_id if node else "")

    def _populate_export_menu(self, menu: QMenu) -> None:
        if live_chat := self._full_feed.live_chat:
            self._import_export_bar.populate_menu(menu, live_chat.id)
            menu.addSeparator()
        add_menu_action(menu, "Import a trace…", self.import_trace, "download-simple")

    def _open_menu(self, position: QPoint) -> None:
        node = self._active_feed.selected_node
        live_chat = self._full_feed.live_chat
        if not (node and live_chat):
            return
        menu = QMenu(self)
        menu.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        add_toggle = partial(self._breakpoint_bar.add_toggle_action, menu, node.title)
        if node.title in BREAKPOINT_POINTS:
            add_toggle(f"Break at {node.title}")
        if node.tool_name:
            add_toggle(f"Break at {node.title} for {node.tool_name}", node.tool_name)
        if turn := node.turn.turn_number:
            self._import_export_bar.populate_menu(
                menu.addMenu(f"Export turn {turn}"), live_chat.id, turn
            )
        if not menu.isEmpty():
            menu.popup(self._active_feed.view.viewport().mapToGlobal(position))
