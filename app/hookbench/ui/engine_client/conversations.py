"""Stored conversations: the chat list, search, messages and branches."""

from collections.abc import Sequence
from dataclasses import replace

from hookbench.engine.journal import chat_list
from hookbench.engine.journal.chat_list import ChatListItem
from hookbench.engine.journal.records import StepMetadata
from hookbench.engine.journal.search import SearchHit
from hookbench.engine.traces.queries.context_usage import get_context_usage
from hookbench.ui.engine_client.message_pages import (
    MIN_PAGE_MESSAGES,
    MessagePage,
    list_page_ids,
    read_message_page,
)
from hookbench.ui.engine_client.service import EngineService, engine_method


class ConversationService(EngineService):
    @engine_method
    def list_chats(self) -> list[ChatListItem]:
        """Return the chats: pinned first, then newest first."""
        return chat_list.list_chats(self._workbench.journal)

    @engine_method
    async def search_messages(self, query: str) -> list[SearchHit]:
        return await self._workbench.journal.search_messages(query)

    @engine_method
    def rename_chat(self, conversation_id: str, title: str) -> None:
        self._workbench.journal.rename_conversation(conversation_id, title)

    @engine_method
    def set_pinned(self, conversation_id: str, is_pinned: bool) -> None:
        chat_list.set_pinned(self._workbench.journal, conversation_id, is_pinned)

    @engine_method
    def discard_chat(self, conversation_id: str) -> None:
        """Mark a chat as deleted. `restore_chat` undoes this until deleted chats are purged."""
        chat_list.discard_chat(self._workbench.journal, conversation_id)

    @engine_method
    def restore_chat(self, conversation_id: str) -> None:
        chat_list.restore_chat(self._workbench.journal, conversation_id)

    @engine_method
    def is_imported(self, conversation_id: str) -> bool:
        return self._workbench.journal.get_conversation(conversation_id).is_imported

    @engine_method
    def get_context_usage(self, conversation_id: str) -> StepMetadata | None:
        """Return the metadata of the last complete reply on the active branch, if there is one."""
        return get_context_usage(self._workbench.journal, conversation_id)

    @engine_method
    def read_last_page(self, conversation_id: str) -> MessagePage | None:
        """Return the last page of the active branch, or `None` if there are no messages."""
        journal = self._workbench.journal
        conversation = journal.get_conversation(conversation_id)
        if not conversation.head_message_id:
            return None
        page = read_message_page(
            journal, conversation_id, conversation.head_message_id, MIN_PAGE_MESSAGES
        )
        return replace(page, is_running=conversation.is_running)

    @engine_method
    def list_page_ids(self, conversation_id: str, last_message_id: str) -> list[tuple[str, ...]]:
        """Return the message ids of each page of the branch that ends at `last_message_id`."""
        return list_page_ids(self._workbench.journal, conversation_id, last_message_id)

    @engine_method
    def read_page(self, conversation_id: str, message_ids: Sequence[str]) -> MessagePage:
        """Return the page for `message_ids`, an item of `list_page_ids`."""
        return read_message_page(
            self._workbench.journal, conversation_id, message_ids[-1], len(message_ids)
        )

    @engine_method
    def is_on_active_branch(self, conversation_id: str, message_id: str) -> bool:
        return self._is_on_active_branch(conversation_id, message_id)

    @engine_method
    def switch_branch(self, conversation_id: str, message_id: str) -> None:
        self._workbench.journal.switch_branch(conversation_id, message_id)

    @engine_method
    def activate_message(self, conversation_id: str, message_id: str) -> None:
        """Switch to a branch with `message_id`, unless one is active or a turn is running."""
        journal = self._workbench.journal
        is_running = journal.get_conversation(conversation_id).is_running
        if not (is_running or self._is_on_active_branch(conversation_id, message_id)):
            journal.switch_branch(conversation_id, message_id)

    def _is_on_active_branch(self, conversation_id: str, message_id: str) -> bool:
        journal = self._workbench.journal
        head_message_id = journal.get_conversation(conversation_id).head_message_id
        return message_id in dict(journal.get_lineage(conversation_id, head_message_id))
