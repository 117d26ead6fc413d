"""The tabs that describe the selected trace row."""

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QTabWidget, QWidget

from hookbench.engine.journal.entries import MessageEntry, StepEntry
from hookbench.ui.engine_client.app_context import AppContext
from hookbench.ui.engine_client.latest_task import LatestTask
from hookbench.ui.engine_client.live_chat import LiveChat
from hookbench.ui.trace.details import (
    StepDetails,
    build_entry_details,
    build_notice_details,
    build_step_details,
)
from hookbench.ui.trace.tree import TraceNode
from hookbench.ui.widgets.controls import configure_widget, create_button
from hookbench.ui.widgets.layouts import LayoutItem, create_column, create_frame, create_row
from hookbench.ui.widgets.text_views import (
    CodeView,
    create_pattern_highlighter,
    highlight_diff,
    highlight_json,
)

_highlight_summary = create_pattern_highlighter((r"^[A-Z][a-z ]+:", "muted"))
_highlight_content = create_pattern_highlighter((r"^\[[a-z_]+\]$", "accent"))


class StepInspector(QTabWidget):
    def __init__(self, app_context: AppContext) -> None:
        super().__init__(usesScrollButtons=False, elideMode=Qt.TextElideMode.ElideRight)
        # Narrower than the theme's tabs, so that they fit the panel's minimum width.
        self.tabBar().setStyleSheet("QTabBar::tab { padding: 8px; }")
        configure_widget(self, name="The selected step").hide()
        self._app_context = app_context
        self._load_task = LatestTask(app_context.bridge)
        self._prompt_name = ""
        self._open_prompt_button = create_button(
            "Open the prompt",
            lambda: app_context.prompt_requested.emit(self._prompt_name),
            "file-text",
        )
        self._summary_view = CodeView("Verdicts")
        self._content_view = CodeView("Context")
        self._changes_view = CodeView("Changes")
        self._record_view = CodeView("Record")
        self._request_view = CodeView("Sent")
        self._add_tab("Summary", self._summary_view, create_row(self._open_prompt_button, None))
        self._add_tab("Input/Output", self._content_view)
        self._changes_index = self._add_tab("Changes", self._changes_view)
        self._add_tab("Record", self._record_view)
        self._request_index = self._add_tab("Raw request", self._request_view)

    def show_node(self, live_chat: LiveChat | None, node: TraceNode | None) -> None:
        """Describe `node`. Hide the inspector if `node` is `None` or has no entry."""
        self._load_task.cancel()
        self.setVisible(bool(node and node.entry))
        if not (live_chat and node and node.entry):
            return
        if isinstance(node.entry, StepEntry):
            self._load_task.start(self._load_step(live_chat, node.entry))
        elif isinstance(node.entry, MessageEntry):
            self._load_task.start(self._load_notice(live_chat, node.entry))
        else:
            self._show_details(build_entry_details(node.entry, node.end_entry))

    def _add_tab(self, title: str, view: QWidget, *footer_items: LayoutItem) -> int:
        return self.addTab(create_frame(create_column(view, *footer_items, margins=8)), title)

    async def _load_step(self, live_chat: LiveChat, step: StepEntry) -> None:
        request_bodies = next(
            (sent.bodies for sent in live_chat.sent_requests if sent.action == step.action_id), ()
        )
        stored = await self._app_context.traces.read_step_content(
            live_chat.id, step, request_bodies
        )
        self._show_details(await self._app_context.run_in_thread(build_step_details, step, stored))

    async def _load_notice(self, live_chat: LiveChat, entry: MessageEntry) -> None:
        text = await self._app_context.traces.read_message_text(live_chat.id, entry.message_id)
        self._show_details(build_notice_details(entry, text))

    def _show_details(self, details: StepDetails) -> None:
        self._summary_view.set_text(details.summary, _highlight_summary)
        self._content_view.set_text(details.content, _highlight_content)
        self._changes_view.set_text(details.changes, highlight_diff)
        self._record_view.set_text(details.record, highlight_json)
        self._request_view.set_text(details.raw_request, highlight_json)
        self.setTabVisible(self._request_index, bool(details.raw_request))
        self.setTabVisible(self._changes_index, bool(details.changes))
        self._prompt_name = details.prompt_name
        self._open_prompt_button.setVisible(bool(details.prompt_name))
