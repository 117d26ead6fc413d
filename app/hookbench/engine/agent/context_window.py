"""Fitting a conversation into a model's context window."""

from collections import deque
from collections.abc import Iterator, Reversible, Sequence
from dataclasses import dataclass, replace
from itertools import chain, takewhile, tee
from math import inf

from hookbench.engine.messages import Message, iter_model_messages
from hookbench.engine.models.tokens import BYTES_PER_TOKEN, estimate_tokens
from hookbench.engine.tools.base import Tool
from hookbench.engine.tools.truncation import truncate_text

MAX_CONTEXT_WINDOW = 1_000_000
"""The default when the size is unknown. It keeps a request within a hook context's limit."""
MAX_RESULT_CHARACTERS = 40_000
_MIN_RESULT_CHARACTERS = 200
_INSTRUCTION_ROLES = ("system", "developer")
_REPLY_TOKENS = 4096
_TRUNCATION_RATIO = 0.7
"""Truncation fills this share of the budget, so that the next requests share a cached prefix."""


def truncate_result(message: Message, limit: int) -> Message:
    """Return a tool message truncated to about `limit` characters. The stored one is unchanged."""
    text = message.content
    if message.role != "tool" or len(text) <= limit:
        return message
    return replace(message, content=truncate_text(text, limit), id="")


@dataclass(frozen=True, slots=True)
class FittedRequest:
    messages: list[Message]
    truncated_at: Message | None
    """The oldest message sent, if this request is the first to omit those before it."""


class MeasuredHistory:
    """The messages before a turn, measured once for all of the turn's requests."""

    def __init__(self, history: Reversible[Message], system: str = "") -> None:
        instructions, self._history = _split_instructions(history)
        self.instructions = [Message("system", system), *instructions] if system else instructions
        self._measured: dict[int, Iterator[tuple[list[Message], int]]] = {}

    def iter_turns(self, limit: int) -> Iterator[tuple[list[Message], int]]:
        """Yield each turn and its token count, newest first, with results truncated to `limit`."""
        if limit not in self._measured:
            turns = (
                [truncate_result(m, limit) for m in turn] for turn in _iter_turns(self._history)
            )
            self._measured[limit] = ((turn, estimate_tokens(turn)) for turn in turns)
        turns_copy, self._measured[limit] = tee(self._measured[limit])
        return turns_copy


class ContextWindow:
    """Omits whole turns, oldest first, so that a call is never separated from its result."""

    def __init__(self) -> None:
        self.size: int | None = None
        self._token_limit = inf
        """An upper bound on message tokens, derived from the requests that the server rejected."""
        self._first_message: Message | None = None
        """The first message after the last truncation."""

    def resize(self, size: int | None) -> None:
        if size != self.size:
            self.size, self._token_limit, self._first_message = size, inf, None

    def reduce_limit(self, rejected_request: Sequence[Message]) -> None:
        """Shrink later requests: the token estimate was too low, or `size` too high."""
        self._token_limit = min(
            self._token_limit, estimate_tokens(rejected_request) * _TRUNCATION_RATIO
        )

    def fit_request(
        self, history: MeasuredHistory, turn: Sequence[Message], tools: Sequence[Tool]
    ) -> FittedRequest:
        """Return the instructions, as many of the last turns as fit, and `turn`."""
        token_budget, instructions = self._get_token_budget(tools), history.instructions
        limit = _get_result_limit(token_budget, sum(message.role == "tool" for message in turn))
        current = [truncate_result(message, limit) for message in iter_model_messages(turn)]
        used_tokens = estimate_tokens(chain(instructions, current))

        recent, is_complete = self._select_recent_turns(
            history, token_budget - used_tokens, _get_result_limit(token_budget)
        )
        truncated_at = None
        if not is_complete:
            recent, _ = self._select_recent_turns(
                history,
                token_budget * _TRUNCATION_RATIO - used_tokens,
                _get_result_limit(token_budget),
            )
            if (start := next(chain(recent, current), None)) != self._first_message:
                self._first_message = truncated_at = start
        return FittedRequest([*instructions, *recent, *current], truncated_at)

    def _get_token_budget(self, tools: Sequence[Tool]) -> float:
        """Return the tokens left for messages. The reply and tools take up to a quarter each."""
        size = min(self.size or MAX_CONTEXT_WINDOW, MAX_CONTEXT_WINDOW)
        tool_tokens = sum(tool.definition_length for tool in tools) / BYTES_PER_TOKEN
        return min(
            size - min(_REPLY_TOKENS, size / 4) - min(tool_tokens, size / 4), self._token_limit
        )

    def _select_recent_turns(
        self, history: MeasuredHistory, token_budget: float, limit: int
    ) -> tuple[list[Message], bool]:
        """Return the last turns that fit, and whether they reach back to the last truncation."""
        selected: deque[Message] = deque()
        for messages, tokens in history.iter_turns(limit):
            if (token_budget := token_budget - tokens) < 0:
                return list(selected), False
            selected.extendleft(reversed(messages))
            if self._first_message and messages[0].id and messages[0] == self._first_message:
                break
        return list(selected), True


def _get_result_limit(token_budget: float, result_count: int = 1) -> int:
    """Return the characters for one result: a third of the budget, or less if many share it."""
    share = min(1 / 3, _TRUNCATION_RATIO / max(result_count, 1))
    characters = int(token_budget * share * BYTES_PER_TOKEN)
    return max(_MIN_RESULT_CHARACTERS, min(characters, MAX_RESULT_CHARACTERS))


def _split_instructions(
    history: Reversible[Message],
) -> tuple[list[Message], Reversible[Message]]:
    """Return the leading system messages of a caller's own list, and the remaining messages."""
    if not isinstance(history, Sequence):
        return [], history
    instructions = list(takewhile(lambda m: m.role in _INSTRUCTION_ROLES and not m.id, history))
    return instructions, history[len(instructions) :]


def _iter_turns(history: Reversible[Message]) -> Iterator[list[Message]]:
    """Yield the turns, newest first. A stored history is read lazily."""
    turn: list[Message] = []
    for message in reversed(history):
        # The instructions of a prompt function, unlike a caller's own, are for its turn alone.
        if not (message.id and message.role in _INSTRUCTION_ROLES):
            turn += iter_model_messages([message])
        if message.role == "user":
            yield turn[::-1]
            turn = []
    if turn:
        yield turn[::-1]
