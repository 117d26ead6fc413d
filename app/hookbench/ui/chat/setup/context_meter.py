"""The meter that shows how much of the model's context window a conversation uses."""

from PySide6.QtWidgets import QProgressBar, QWidget

from hookbench.engine.journal.records import StepMetadata
from hookbench.ui.engine_client.app_context import AppContext
from hookbench.ui.engine_client.latest_task import LatestTask
from hookbench.ui.widgets.controls import (
    configure_widget,
    create_label,
    format_tooltip,
    set_color_role,
)
from hookbench.ui.widgets.layouts import create_row

_WARNING_PERCENT = 80
_UNKNOWN_WINDOW_TEXT = (
    "The server does not report its context window. You can set it in the model's profile."
)


class ContextMeter(QWidget):
    def __init__(self, app_context: AppContext) -> None:
        super().__init__()
        self._app_context = app_context
        self._load_task = LatestTask(app_context.bridge)
        self.usage_label = create_label(style_class="muted")
        self._progress_bar = configure_widget(QProgressBar(textVisible=False), name="Context used")
        self._progress_bar.setFixedWidth(48)
        self.setLayout(create_row(self._progress_bar, self.usage_label))
        self.hide()

    def load_usage(self, conversation_id: str) -> None:
        """Show the usage of the active branch, or hide the meter if `conversation_id` is empty."""

        async def read_usage() -> None:
            self._show_usage(
                await self._app_context.conversations.get_context_usage(conversation_id)
            )

        if conversation_id:
            self._load_task.start(read_usage())
        else:
            self._load_task.cancel()
            self.hide()

    def _show_usage(self, usage: StepMetadata | None) -> None:
        if usage is None or usage.context_tokens is None:
            self.hide()
            return
        token_count = usage.context_tokens
        self.show()
        self._progress_bar.setVisible(bool(usage.context_window))
        if usage.context_window:
            percent = min(round(100 * token_count / usage.context_window), 100)
            self._progress_bar.setValue(percent)
            self.usage_label.setText(f"{percent}%")
            set_color_role(self.usage_label, "warn" if percent >= _WARNING_PERCENT else "")
            prefix = "About " if usage.prompt_tokens is None else ""
            tooltip = f"{prefix}{token_count:,} of {usage.context_window:,} context tokens used."
        else:
            self.usage_label.setText(f"{token_count:,} tokens")
            tooltip = _UNKNOWN_WINDOW_TEXT
        self.setToolTip(format_tooltip(tooltip))
