"""What the main window requires of its pages. Each page is also a `QWidget`."""

from typing import Protocol, runtime_checkable

from hookbench.ui.chat.transcript.view import TranscriptView
from hookbench.ui.engine_client.live_chat import LiveChat
from hookbench.ui.trace.panel import TracePanel
from hookbench.ui.widgets.panes import SidePanes


class Page(Protocol):
    def save_draft(self) -> None:
        """Persist unsaved input. Called periodically, after an unhandled error, and on close."""


@runtime_checkable
class ConversationPage(Page, Protocol):
    """A page that runs turns, and shows a conversation beside its trace."""

    @property
    def live_chat(self) -> LiveChat | None: ...

    @property
    def transcript(self) -> TranscriptView: ...

    @property
    def trace(self) -> TracePanel: ...

    @property
    def panes(self) -> SidePanes: ...

    def open_chat(self, conversation_id: str, /) -> None: ...

    def stop_turn(self) -> None: ...
