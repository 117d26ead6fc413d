"""Loading of stored messages as transcript rows, one page at a time."""

import asyncio
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, replace

from hookbench.ui.chat.changes.tracker import ChangeTracker
from hookbench.ui.chat.transcript.row_builder import build_message_rows
from hookbench.ui.chat.transcript.rows import ChangesRow, FooterRow, GapRow, TranscriptRow
from hookbench.ui.engine_client.app_context import AppContext
from hookbench.ui.engine_client.message_pages import MessagePage

_SUMMARY_TIMEOUT_SECONDS = 0.05
"""A chat with thousands of changed files opens without its `ChangesRow`s, and adds them later."""


@dataclass(frozen=True, slots=True)
class TranscriptPage:
    rows: list[TranscriptRow]
    message_ids: Sequence[str] = ()
    previous_message_id: str = ""
    """The id of the last message that is not covered by `rows`, or "" if there is none."""
    open_footer: FooterRow | None = None
    """The footer of a last turn that is still running. It is not in `rows`."""
    deferred_rows: Mapping[ChangesRow, str] = frozendict()
    """The rows to insert if their turns changed files, with the key of the preceding row."""


class TranscriptLoader:
    """Reads messages from the engine, and parses their Markdown in a worker thread."""

    def __init__(self, app_context: AppContext, changes: ChangeTracker) -> None:
        self._app_context = app_context
        self._changes = changes

    async def load_last_page(
        self, conversation_id: str, required_message_id: str
    ) -> TranscriptPage | None:
        """Return the end of the active branch, or `None` if there are no messages.

        If `required_message_id` is earlier, its page is included, with gap rows for the others.
        """
        messages = await self._app_context.conversations.read_last_page(conversation_id)
        if not messages:
            return None
        summary_task = self._changes.schedule_reload()
        if not messages.is_running:
            await asyncio.wait([summary_task], timeout=_SUMMARY_TIMEOUT_SECONDS)
        page = await self._app_context.run_in_thread(_build_page, messages, self._changes.turns)
        if not required_message_id or required_message_id in page.message_ids:
            return page
        earlier_rows: list[TranscriptRow] = []
        for gap in await self.list_gaps(conversation_id, page.previous_message_id):
            if required_message_id in gap.message_ids:
                earlier_rows += await self.load_gap(conversation_id, gap)
            else:
                earlier_rows.append(gap)
        return replace(page, rows=earlier_rows + page.rows, previous_message_id="")

    async def list_gaps(self, conversation_id: str, last_message_id: str) -> list[GapRow]:
        """Return one gap row for each page up to `last_message_id`."""
        pages = await self._app_context.conversations.list_page_ids(
            conversation_id, last_message_id
        )
        return [GapRow(message_ids) for message_ids in pages]

    async def load_gap(self, conversation_id: str, gap: GapRow) -> list[TranscriptRow]:
        messages = await self._app_context.conversations.read_page(conversation_id, gap.message_ids)
        await self._changes.wait_for_summary()
        page = await self._app_context.run_in_thread(_build_page, messages, self._changes.turns)
        return page.rows


def _build_page(page: MessagePage, changed_turns: Container[int]) -> TranscriptPage:
    rows: list[TranscriptRow] = []
    footer = FooterRow("", is_answered=True)
    deferred_rows: dict[ChangesRow, str] = {}

    def end_turn(footer: FooterRow) -> None:
        if footer.turn and footer.turn not in changed_turns:
            deferred_rows[footer.changes_row] = rows[-1].key
        rows.extend(footer.build_rows(changed_turns))

    for message in page.messages:
        turn = page.turn_numbers[message.id]
        if turn_start := page.turn_starts.get(message.id):
            end_turn(footer)
            rows += build_message_rows(message, turn_start.edits)
            footer = FooterRow(turn_start.first_message_id, versions=turn_start.retries, turn=turn)
        elif message.is_for_model and not turn:
            end_turn(footer)
            rows += build_message_rows(message)
            footer = FooterRow("", is_answered=True)
        else:
            rows += build_message_rows(message)
            footer = footer.with_message(message, turn)
    message_ids = [message.id for message in page.messages]
    previous_message_id = page.messages[0].parent
    if page.is_running:
        return TranscriptPage(rows, message_ids, previous_message_id, footer, deferred_rows)
    end_turn(footer)
    return TranscriptPage(rows, message_ids, previous_message_id, None, deferred_rows)
