"""The pane under the editor: the input form, and the Preview, Reply, Compare and Tests tabs."""

from collections.abc import Awaitable, Callable
from itertools import pairwise
from typing import override

from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QResizeEvent
from PySide6.QtWidgets import QStackedWidget, QTabBar, QWidget

from hookbench.engine.authoring.run_setup import build_run_setup
from hookbench.engine.prompts.loader import FunctionFiles, LoadResult
from hookbench.engine.settings import ChatSetup
from hookbench.ui.chat.setup.model_picker import ModelPicker
from hookbench.ui.chat.transcript.view import TranscriptView
from hookbench.ui.engine_client.app_context import AppContext
from hookbench.ui.engine_client.latest_task import LatestTask
from hookbench.ui.engine_client.live_chat import LiveChat
from hookbench.ui.plugins.runner.comparison import ComparisonPane
from hookbench.ui.plugins.runner.input_form import InputForm, format_input_values
from hookbench.ui.plugins.runner.preview import PreviewPane
from hookbench.ui.plugins.runner.run_view import RunView
from hookbench.ui.plugins.testing.pane import TestsPane
from hookbench.ui.widgets.banners import Banner, create_empty_state
from hookbench.ui.widgets.controls import (
    ElidedLabel,
    configure_widget,
    create_button,
    create_icon_button,
    format_tooltip,
)
from hookbench.ui.widgets.layouts import create_column, create_frame, create_row, create_splitter
from hookbench.ui.widgets.theme import get_icon

_THREE_COLUMN_MIN_WIDTH = 760
"""Below this width in pixels, the Compare tab collapses the input form."""


class FunctionRunner(QWidget):
    traced_chat_changed = Signal(object)
    """Emitted with the `LiveChat` for the trace panel, or None."""
    maximize_toggled = Signal(bool)
    """Emitted with True to hide the editor and the browser, and with False to restore them."""

    def __init__(
        self,
        app_context: AppContext,
        wait_for_analysis: Callable[[], Awaitable[None]],
        ensure_writable_copy: Callable[[], Awaitable[FunctionFiles]],
    ) -> None:
        """Create the runner with two of the editor's methods.

        `wait_for_analysis` returns once `set_function` has received the latest edit.
        `ensure_writable_copy` returns the files beside which tests can be written.
        """
        super().__init__()
        self.live: LiveChat | None = None
        self.edited: LoadResult | None = None
        self.saved: LoadResult | None = None
        self._app_context = app_context
        self._wait_for_analysis = wait_for_analysis
        self._restore_task = LatestTask(app_context.bridge)
        self.inputs = InputForm()
        self.preview = PreviewPane(app_context)
        self.banner = Banner()
        self.reply = RunView(
            app_context, create_empty_state("play", "Not run yet", "Fill in the inputs, and run.")
        )
        self.comparison = ComparisonPane(app_context)
        self.tests = TestsPane(app_context, wait_for_analysis, ensure_writable_copy)
        self._model_picker = ModelPicker(app_context)
        self._values_label = ElidedLabel(style_class="muted")
        self._run_button = create_button("Run", self.start_run, "play", "primary")
        self._stop_button = create_button("Stop", self.stop_run, "stop")
        self._maximize_button = create_icon_button("arrows-out-simple", "Enlarge")
        self._tabs = configure_widget(
            QTabBar(drawBase=False, expanding=False), name="Ways to try the prompt"
        )
        # By default, a stack's minimum width is that of its widest page.
        self._pages = configure_widget(QStackedWidget(), minimumWidth=300)
        self._form = create_frame(
            create_column(
                create_row(self._model_picker, None, margins=(8, 4)), (self.inputs, 1), spacing=0
            )
        )
        inputs_button = create_button(
            "Inputs", self._show_form, "list-dashes", "quiet", "Change the inputs"
        )
        self._collapsed_form = create_frame(
            create_row(inputs_button, (self._values_label, 1), margins=(8, 2)), "footer"
        )
        self._build_layout()
        self._connect_signals()
        self.clear_function()

    @property
    def transcript(self) -> TranscriptView:
        """The transcript that shows pending approvals."""
        is_comparing = self._active_pane is self.comparison
        return (self.comparison.traced_view if is_comparing else self.reply).transcript

    def clear_function(self) -> None:
        """Reset every tab, for example while another function loads."""
        self._restore_task.cancel()
        self.edited = self.saved = None
        self.banner.show_message("")
        self.reply.show_chat(None)
        self.comparison.clear_function()
        self.tests.clear_function()
        if self._active_pane is not self.tests:
            self._show_page(self.preview)

    def set_function(self, edited: LoadResult, saved: LoadResult) -> None:
        """Show the function. `edited` is loaded from the editor's text, and `saved` from disk."""
        if not self.saved:
            self._restore_task.start(self._restore_last_run(saved), self.banner.show_message)
            if not edited.function:  # Remove the previous function's fields.
                self.inputs.set_inputs([])
        self.edited = edited
        self.saved = saved
        if edited.function:
            self.inputs.set_inputs(edited.function.inputs)
            for earlier, later in pairwise([self._stop_button, *self.inputs.fields.values()]):
                self.setTabOrder(earlier, later)  # By default, new widgets come last in tab order.
        self.comparison.set_function(edited, saved)
        self.tests.set_function(edited)
        self._update_preview()

    def start_run(self) -> None:
        """Run the function, the comparison or the tests, depending on the current tab."""

        async def run_latest(active: QWidget) -> None:
            await self._wait_for_analysis()
            if not (self.edited and self.edited.function):
                return
            if active is self.comparison:
                self.comparison.start_run(self.inputs.get_values())
            else:
                self._show_page(self.reply)
                self.reply.start_run(self.edited, self.inputs.get_values(), self._setup)

        if self._active_pane is self.tests:
            self.tests.start_run()
        else:
            self._app_context.spawn_task(run_latest(self._active_pane), self.banner.show_message)

    def stop_run(self) -> None:
        self._active_pane.stop_run()

    @override
    def resizeEvent(self, event: QResizeEvent) -> None:
        self._update_controls()

    @property
    def _active_pane(self) -> RunView | ComparisonPane | TestsPane:
        page = self._pages.currentWidget()
        return page if isinstance(page, ComparisonPane | TestsPane) else self.reply

    @property
    def _setup(self) -> ChatSetup:
        return build_run_setup(self._app_context.settings.model, self._app_context.settings)

    def _build_layout(self) -> None:
        pages = {
            "Preview": self.preview,
            "Reply": self.reply,
            "Compare": self.comparison,
            "Tests": self.tests,
        }
        for name, page in pages.items():
            self._tabs.addTab(name)
            self._pages.addWidget(page)
        self._maximize_button.setCheckable(True)
        top = create_row(
            self._tabs, None, self._maximize_button, self._run_button, self._stop_button, spacing=4
        )
        top.setContentsMargins(0, 0, 12, 0)
        top.setAlignment(self._tabs, Qt.AlignmentFlag.AlignBottom)
        bar = create_frame(top, "header")
        bar.setFixedHeight(44)
        body = create_splitter((self._form, 220), (self._pages, 460))
        self.setLayout(
            create_column(
                bar,
                (body, 1),
                self._collapsed_form,
                create_column(self.banner, margins=(12, 0)),
                spacing=0,
            )
        )

    def _connect_signals(self) -> None:
        app_context = self._app_context
        self._tabs.currentChanged.connect(self._pages.setCurrentIndex)
        self._maximize_button.toggled.connect(self._set_maximized)
        self.inputs.changed.connect(self._update_preview)
        self.tests.case_added.connect(lambda: self._show_page(self.tests))
        for view in (self.reply, *self.comparison.views):
            view.retry_requested.connect(self.start_run)
            view.save_test_requested.connect(self.tests.save_as_test)
        for pane in (self.reply, self.comparison, self.tests):
            pane.changed.connect(self._update_controls)
        self._pages.currentChanged.connect(self._update_controls)
        app_context.settings_changed.connect(self._update_controls)
        self._model_picker.model_selected.connect(
            lambda name: app_context.spawn_task(
                app_context.update_settings(lambda _: {"model": name})
            )
        )

    def _show_page(self, page: QWidget) -> None:
        self._tabs.setCurrentIndex(self._pages.indexOf(page))

    def _show_form(self) -> None:
        self._show_page(self.preview)
        self.inputs.focus_first_field()

    def _set_maximized(self, is_maximized: bool) -> None:
        self._maximize_button.setIcon(
            get_icon("arrows-in-simple" if is_maximized else "arrows-out-simple")
        )
        self._maximize_button.setToolTip(
            format_tooltip("Show the editor again" if is_maximized else "Enlarge")
        )
        self.maximize_toggled.emit(is_maximized)

    async def _restore_last_run(self, saved: LoadResult) -> None:
        """Show the run that has a pending approval, or else the most recent run."""
        chats = self._app_context.chats
        plugins = self._app_context.plugins
        conversation_ids = await plugins.list_conversation_ids(saved.files.function_path)
        awaiting_approval = [
            conversation_id
            for conversation_id in conversation_ids
            if (live := chats.open_chats.get(conversation_id)) and live.pending_approval
        ]
        if conversation_ids:
            live = await chats.open_chat((awaiting_approval or conversation_ids)[0])
            if not (self.reply.live or self.reply.is_running):
                self.reply.show_chat(live)
        if awaiting_approval:
            self._show_page(self.reply)

    def _update_controls(self) -> None:
        active = self._active_pane
        is_comparing = self._active_pane is self.comparison
        is_narrow = is_comparing and self.width() < _THREE_COLUMN_MIN_WIDTH
        has_form = active is not self.tests and not is_narrow
        if not has_form and self.inputs.is_focused:
            self._tabs.setFocus()
        self._form.setVisible(has_form)
        self._collapsed_form.setVisible(is_narrow)
        self._model_picker.setVisible(not is_comparing)
        self._model_picker.set_model_name(self._app_context.settings.model)
        can_run = bool(self.tests.cases) or active is not self.tests
        self._run_button.setEnabled(bool(self.edited and self.edited.function) and can_run)
        visible_button, hidden_button = (
            (self._stop_button, self._run_button)
            if active.is_running
            else (self._run_button, self._stop_button)
        )
        visible_button.show()
        if hidden_button.hasFocus():
            visible_button.setFocus()
        hidden_button.hide()
        live = active.traced_view.live if isinstance(active, ComparisonPane) else active.live
        if live is not self.live:
            self.live = live
            self.traced_chat_changed.emit(live)

    def _update_preview(self) -> None:
        values = self.inputs.get_values()
        self._values_label.setText(format_input_values(values))
        self.preview.request_preview(
            self.edited.function if self.edited else None, values, self._setup
        )
