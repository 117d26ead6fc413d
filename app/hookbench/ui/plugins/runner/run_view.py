"""Shows the last run of a function, with its duration and token count."""

import asyncio

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QStackedWidget, QWidget

from hookbench.engine.authoring.runs import CompletedRun
from hookbench.engine.prompts.loader import LoadResult
from hookbench.engine.settings import ChatSetup
from hookbench.ui.chat.transcript.view import TranscriptView
from hookbench.ui.engine_client.app_context import AppContext
from hookbench.ui.engine_client.latest_task import LatestTask
from hookbench.ui.engine_client.live_chat import LiveChat
from hookbench.ui.widgets.banners import Banner
from hookbench.ui.widgets.controls import ElidedLabel, create_button, format_tooltip
from hookbench.ui.widgets.layouts import create_column, create_frame, create_row


class RunView(QWidget):
    changed = Signal()
    """Emitted when the chat is replaced, or its turn starts, ends or requests an approval."""
    retry_requested = Signal()
    save_test_requested = Signal(object)
    """Emitted with the `CompletedRun` to save as a test."""

    def __init__(self, app_context: AppContext, placeholder: QWidget, side: str = "") -> None:
        """`side` is "left" or "right" in a comparison, where the save button has no text."""
        super().__init__()
        self.live: LiveChat | None = None
        self.last_run: CompletedRun | None = None
        self._app_context = app_context
        self._summary_prefix = ""
        self._start_task: asyncio.Task[None] | None = None
        self._read_task = LatestTask(app_context.bridge)
        self.transcript = TranscriptView(app_context)
        self.banner = Banner()
        self.summary_label = ElidedLabel(style_class="muted")
        self._stack = QStackedWidget()
        self._stack.addWidget(placeholder)
        self._stack.addWidget(self.transcript)
        button_name = f"Save the {side} run as a test…" if side else "Save as test…"
        save_button = create_button(
            "" if side else button_name, self._request_save_test, "flask", "quiet", button_name
        )
        self._footer = create_frame(
            create_row((self.summary_label, 1), save_button, margins=(12, 2)), "footer"
        )
        banner_layout = create_column(self.banner, margins=(8, 0))
        self.setLayout(create_column((self._stack, 1), banner_layout, self._footer, spacing=0))
        self.transcript.retry_requested.connect(self.retry_requested)
        app_context.chats.changed.connect(self._on_chat_changed)
        self.show_chat(None)

    @property
    def is_running(self) -> bool:
        return bool(self._start_task or (self.live and self.live.pending_turn))

    def show_chat(self, live: LiveChat | None) -> None:
        self.live = live
        self._summary_prefix = ""
        self._start_task = None
        self.transcript.set_chat(live)
        self.banner.show_message("")
        self._stack.setCurrentIndex(live is not None)
        self._on_chat_changed(live)

    def start_run(
        self, loaded: LoadResult, inputs: dict[str, str], setup: ChatSetup, summary_prefix: str = ""
    ) -> None:
        """Run `loaded` with `inputs`. `summary_prefix` is prepended to the run's summary."""

        async def run_turn() -> None:
            assert loaded.function
            function_path = loaded.files.function_path
            live = self.live
            plugins = self._app_context.plugins
            conversation_ids = await plugins.list_conversation_ids(function_path)
            # Saving a bundled function changes its path, so `live` may belong to the original.
            if not (live and live.id in conversation_ids):
                live = await self._app_context.chats.create_chat(setup, function_path)
            if self._start_task is not task:  # Stopped, or another function was opened.
                return
            self.show_chat(live)
            self._summary_prefix = summary_prefix
            invocation = loaded.function.invocation(dict(inputs))
            result = await live.run_turn(invocation, after="", setup=setup)
            if not result.messages and live is self.live:
                self.banner.show_message(result.problem)

        def on_done(_: object) -> None:
            if self._start_task is task:
                self.stop_run()

        if not setup.model:
            self.banner.show_message("Choose a model to run this with.", "warn")
        elif not self.is_running:
            self._start_task = task = self._app_context.spawn_task(
                run_turn(), self.banner.show_message
            )
            task.add_done_callback(on_done)
            self.changed.emit()

    def stop_run(self) -> None:
        self._start_task = None
        if self.live:
            self.live.stop_turn()
        self.changed.emit()

    def _request_save_test(self) -> None:
        self.save_test_requested.emit(self.last_run)

    def _on_chat_changed(self, live: LiveChat | None) -> None:
        if live is not self.live:
            return
        self._read_task.cancel()
        self._footer.hide()
        if live and not live.pending_turn:
            self._read_task.start(self._load_last_run(live.id), self.banner.show_message)
        self.changed.emit()

    async def _load_last_run(self, conversation_id: str) -> None:
        self.last_run = await self._app_context.plugins.find_last_run(conversation_id)
        if self.last_run:
            summary = _format_summary(self.last_run, self._summary_prefix)
            self.summary_label.setText(summary)
            self.summary_label.setToolTip(format_tooltip(summary))
            self._footer.show()


def _format_summary(run: CompletedRun, prefix: str) -> str:
    tokens = f"{run.completion_tokens:,} tokens" if run.completion_tokens else ""
    return " · ".join(filter(None, [prefix, f"{run.duration_seconds:.1f} s", tokens, run.model]))
