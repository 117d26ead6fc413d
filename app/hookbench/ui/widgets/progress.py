"""Progress displays for long-running jobs."""

import asyncio
from collections.abc import Coroutine
from typing import Any

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QProgressBar, QWidget
from shiboken6 import isValid

from hookbench.engine.events import Event, Progress
from hookbench.ui.engine_client.bridge import EngineBridge
from hookbench.ui.widgets.banners import Banner
from hookbench.ui.widgets.controls import ElidedLabel, configure_widget, create_button
from hookbench.ui.widgets.layouts import create_column, create_frame, create_row


def format_byte_size(size: int) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.0f} MB"


class ProgressView(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self._text_label = ElidedLabel(style_class="muted")
        self._bar = configure_widget(QProgressBar(textVisible=False), name="Progress")
        self.setLayout(create_column(self._text_label, self._bar))

    def set_progress(self, text: str, fraction: float | None) -> None:
        """Show `text` and a bar, which is indeterminate if `fraction` is `None`."""
        self._text_label.setText(text)
        self._bar.setMaximum(0 if fraction is None else 1000)
        self._bar.setValue(int((fraction or 0) * 1000))


class JobView(QWidget):
    """Runs one job at a time. Shows its progress with a Cancel button, and then its outcome."""

    busy_changed = Signal(bool)

    def __init__(self, bridge: EngineBridge) -> None:
        super().__init__()
        self.status_banner = Banner()
        self._bridge = bridge
        self._task: asyncio.Task[None] | None = None
        self._progress_view = ProgressView()
        self._progress_frame = create_frame(
            create_row(
                (self._progress_view, 1), create_button("Cancel", self.cancel_job), spacing=12
            )
        )
        self.setLayout(create_column(self._progress_frame, self.status_banner))
        self._progress_frame.hide()

    def start_job(self, title: str, job: Coroutine[Any, Any, object]) -> None:
        def on_job_done(task: asyncio.Task[None]) -> None:
            if task is self._task and isValid(self):
                self._progress_frame.hide()
                self.busy_changed.emit(False)

        self.cancel_job()
        self.status_banner.show_message("")
        self._progress_view.set_progress(title, None)
        self._progress_frame.show()
        self.busy_changed.emit(True)
        self._task = self._bridge.spawn_task(job, self.status_banner.show_message, owner=self)
        self._task.add_done_callback(on_job_done)

    async def report_progress(self, event: Event) -> None:
        """Show a `Progress` event. This is a `Sink` that the engine thread may call."""
        self._bridge.ui_loop.call_soon_threadsafe(self._show_progress, event)

    def cancel_job(self) -> None:
        if self._task:
            self._task.cancel()

    def _show_progress(self, event: Event) -> None:
        if isinstance(event, Progress) and isValid(self):
            self._progress_view.set_progress(event.text, event.fraction)
