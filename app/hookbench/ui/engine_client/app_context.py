"""The state, signals and engine services that all views share."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from PySide6.QtCore import QObject, Signal

from hookbench.engine.errors import JournalError
from hookbench.engine.home import Home
from hookbench.engine.journal import deletion
from hookbench.engine.journal.drafts import get_ui_state_path
from hookbench.engine.settings import Settings
from hookbench.ui.engine_client.bridge import EngineBridge
from hookbench.ui.engine_client.live_chat import LiveChatRegistry
from hookbench.ui.engine_client.title_scheduler import TitleScheduler
from hookbench.ui.engine_client.ui_state import UiState
lazy from hookbench.ui.engine_client.changes import ChangeService
lazy from hookbench.ui.engine_client.chat_setup import ChatSetupService
lazy from hookbench.ui.engine_client.conversations import ConversationService
lazy from hookbench.ui.engine_client.drafts import DraftService
lazy from hookbench.ui.engine_client.models import ModelService
lazy from hookbench.ui.engine_client.plugins import PluginService
lazy from hookbench.ui.engine_client.policy import PolicyService
lazy from hookbench.ui.engine_client.tools import ToolService
lazy from hookbench.ui.engine_client.traces import TraceService


class AppContext(QObject):
    """Passed to every view. Each service is imported and created on first use."""

    settings_changed = Signal()
    policy_changed = Signal()
    breakpoints_changed = Signal()
    prompt_requested = Signal(str)
    """Requests the editor for the prompt function with this full name."""
    model_settings_requested = Signal(str)
    """Requests the settings of the model profile with this name."""
    model_renamed = Signal(str, str)
    """Emitted with a model profile's old and new names."""
    chat_purged = Signal(str)
    """Emitted with the id of a chat that was permanently deleted."""
    view_changed = Signal()
    """Emitted when the visible page or conversation changes."""
    view_requested = Signal(str)
    """Requests a view, such as `policy`, or a page of the settings, such as `models`."""

    def __init__(self, bridge: EngineBridge, home: Home) -> None:
        super().__init__()
        self.bridge = bridge
        self.home = home
        self.run_in_thread = bridge.run_in_thread
        self.spawn_task = bridge.spawn_task
        self.chats = LiveChatRegistry(bridge)
        self.settings = Settings()
        self.ui_state = UiState(get_ui_state_path(home.root))
        self.ui_state.failed.connect(bridge.failed)
        self.load_ui_state = self.ui_state.load_text
        self.save_ui_state = self.ui_state.save_text
        self._is_closing = False
        self.title_scheduler = TitleScheduler(
            bridge, self.chats, lambda: self.settings.titles and not self._is_closing
        )

    @cached_property
    def conversations(self) -> ConversationService:
        return ConversationService(self.bridge)

    @cached_property
    def changes(self) -> ChangeService:
        return ChangeService(self.bridge)

    @cached_property
    def drafts(self) -> DraftService:
        return DraftService(self.bridge)

    @cached_property
    def chat_setup(self) -> ChatSetupService:
        return ChatSetupService(self.bridge)

    @cached_property
    def traces(self) -> TraceService:
        return TraceService(self.bridge)

    @cached_property
    def policy(self) -> PolicyService:
        return PolicyService(self.bridge)

    @cached_property
    def models(self) -> ModelService:
        return ModelService(self.bridge)

    @cached_property
    def tools(self) -> ToolService:
        return ToolService(self.bridge)

    @cached_property
    def plugins(self) -> PluginService:
        return PluginService(self.bridge)

    async def aclose(self) -> None:
        self._is_closing = True
        await self.chats.aclose()
        with suppress(JournalError):  # The next start tries again.
            await self.purge_deleted_chats()

    async def purge_deleted_chats(self) -> None:
        """Permanently delete the chats whose deletion could still be undone."""
        purged_ids = await self.bridge.run_in_engine(
            lambda workbench: deletion.purge_discarded(workbench.journal)
        )
        for conversation_id in purged_ids:
            self.save_ui_state(f"drafts/{conversation_id}", "")
            self.chat_purged.emit(conversation_id)

    async def is_evaluate_only(self) -> bool:
        """Return whether the active policy records verdicts without enforcing them."""
        policy = await self.bridge.run_in_engine(lambda workbench: workbench.policy.load_policy())
        return not policy.is_enforcing

    async def quarantine_settings(self) -> Path:
        """Rename an invalid settings file, so that the defaults apply. Return its new path."""
        return await self.bridge.run_in_engine(lambda workbench: workbench.settings.quarantine())

    async def reload_settings(self) -> None:
        settings = await self.bridge.run_in_engine(lambda workbench: workbench.settings.read())
        if settings != self.settings:
            self.settings = settings
            self.settings_changed.emit()

    def change_settings(self, **values: object) -> None:
        """Save `values` in the background. An error appears in the window's banner."""
        self.spawn_task(self.update_settings(lambda _: values))

    async def update_settings(self, change: Callable[[Settings], dict[str, Any]]) -> None:
        """Save the values that `change` computes from the settings file's current content."""
        await self.bridge.run_in_engine(lambda workbench: workbench.settings.update(change))
        await self.reload_settings()
