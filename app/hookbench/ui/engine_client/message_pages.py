"""Pages of a conversation's messages, split at turn boundaries, with each turn's versions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from hookbench.engine.journal.store import Branch, Journal
from hookbench.engine.messages import Message
from hookbench.engine.traces.queries.message_entries import read_message_entries
from hookbench.engine.traces.queries.turn_inputs import get_turn_input

MIN_PAGE_MESSAGES = 24
"""A page has at least this many messages, plus those that complete a turn."""


@dataclass(frozen=True, slots=True)
class Versions:
    """Alternative branches, each identified by its first message. False if there is only one."""

    message_ids: tuple[str, ...] = ()
    current_index: int = 0

    def __bool__(self) -> bool:
        return len(self.message_ids) > 1


SINGLE_VERSION = Versions()


@dataclass(frozen=True, slots=True)
class TurnStart:
    """The position of a turn in the conversation's message tree."""

    first_message_id: str
    """The turn's prompt, or a notice before it if the branch forks there."""
    edits: Versions = SINGLE_VERSION
    """One branch for each distinct input."""
    retries: Versions = SINGLE_VERSION
    """The branches that have the same input as this turn."""


@dataclass(frozen=True, slots=True)
class MessagePage:
    messages: Sequence[Message]
    turn_starts: Mapping[str, TurnStart]
    """By the id of each turn's first prompt message."""
    turn_numbers: Mapping[str, int]
    """By message id. It is 0 for a message between turns, such as the notice of an undo."""
    is_running: bool = False
    """Whether the last turn is still running."""


def is_prompt_role(role: str) -> bool:
    return role in ("system", "developer", "user")


def read_message_page(
    journal: Journal, conversation_id: str, last_message_id: str, min_count: int
) -> MessagePage:
    """Return whole turns that end at `last_message_id`, with at least `min_count` messages."""
    messages: list[Message] = []
    for message in reversed(Branch(journal, conversation_id, last_message_id)):
        if len(messages) >= min_count and _is_turn_start(messages[0].role, message.role):
            break
        messages.insert(0, message)
    siblings = journal.find_siblings(conversation_id, (message.id for message in messages))
    turn_starts: dict[str, TurnStart] = {}
    fork_id = previous_role = ""
    for message in messages:
        if message.id in siblings:
            fork_id = message.id
        if _is_turn_start(message.role, previous_role):
            turn_starts[message.id] = (
                _find_versions(journal, conversation_id, fork_id, siblings[fork_id])
                if fork_id
                else TurnStart(message.id)
            )
            fork_id = ""
        previous_role = message.role
    entries = read_message_entries(journal, conversation_id, (message.id for message in messages))
    return MessagePage(messages, turn_starts, {entry.message_id: entry.turn for entry in entries})


def list_page_ids(
    journal: Journal, conversation_id: str, last_message_id: str
) -> list[tuple[str, ...]]:
    """Return the message ids of each page up to `last_message_id`, without reading any content."""
    pages: list[list[str]] = []
    previous_role = ""
    for message_id, role in journal.get_lineage(conversation_id, last_message_id):
        if not pages or (
            len(pages[-1]) >= MIN_PAGE_MESSAGES and _is_turn_start(role, previous_role)
        ):
            pages.append([])
        pages[-1].append(message_id)
        previous_role = role
    return [tuple(page) for page in pages]


def _find_versions(
    journal: Journal, conversation_id: str, fork_id: str, sibling_ids: Sequence[str]
) -> TurnStart:
    ids_by_input: dict[str, list[str]] = {}
    for sibling_id in sibling_ids:
        turn_input = get_turn_input(journal, conversation_id, sibling_id)
        ids_by_input.setdefault(turn_input.input_hash or sibling_id, []).append(sibling_id)
    edits = list(ids_by_input.values())
    retries = next(ids for ids in edits if fork_id in ids)
    return TurnStart(
        fork_id,
        Versions(tuple(ids[-1] for ids in edits), edits.index(retries)),
        Versions(tuple(retries), retries.index(fork_id)),
    )


def _is_turn_start(role: str, previous_role: str) -> bool:
    return is_prompt_role(role) and not is_prompt_role(previous_role)
