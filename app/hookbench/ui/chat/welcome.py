"""The first-run view, which suggests models."""

from typing import override

from PySide6.QtCore import Signal
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QApplication, QWidget

from hookbench.ui.engine_client.app_context import AppContext
from hookbench.ui.settings.suggestion_card import SuggestionCard
from hookbench.ui.widgets.banners import create_empty_state
from hookbench.ui.widgets.controls import create_button, create_label
from hookbench.ui.widgets.layouts import create_column, create_row, create_scroll_area


class WelcomeView(QWidget):
    model_ready = Signal(str)
    """Emitted with the name of a model that is now usable."""

    def __init__(self, app_context: AppContext) -> None:
        super().__init__()
        self._app_context = app_context
        self._cards = create_column()
        self._has_searched = False
        add_button = create_button(
            "Add a model…", lambda: app_context.view_requested.emit("models"), "plus"
        )
        add_model_row = create_row(
            (create_label("Or use a GGUF file, a server or a service.", "muted", wrap=True), 1),
            add_button,
            margins=(16, 0),
        )
        text = "Chat with any model, let it use tools, and see and control every step."
        page = create_empty_state(
            QApplication.windowIcon(), "Welcome to Hookbench", text, self._cards, add_model_row
        )
        self.setLayout(create_column(create_scroll_area(page)))

    @override
    def showEvent(self, event: QShowEvent) -> None:
        if not self._has_searched:
            self._has_searched = True
            self._app_context.spawn_task(self._load_suggestions())

    async def _load_suggestions(self) -> None:
        suggestions = await self._app_context.chat_setup.discover_models()
        for index, suggestion in enumerate(suggestions):
            card = SuggestionCard(self._app_context, suggestion, is_recommended=index == 0)
            card.model_ready.connect(self.model_ready)
            self._cards.addWidget(card)
