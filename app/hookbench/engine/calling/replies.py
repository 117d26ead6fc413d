"""Taking the calls out of a reply's text as it streams, so that their markup is never shown."""

from collections.abc import Iterable, Iterator
from contextlib import aclosing
from dataclasses import replace

from hookbench.engine.calling.dialects import Dialects, Reading
from hookbench.engine.messages import Usage
from hookbench.engine.models.base import Delta, Finish, Request, Stream
from hookbench.engine.models.think_tags import split_unopened_reasoning

_CONTEXT = 16
"""How much of the text before decides whether a call may start next."""


async def with_written_calls(stream: Stream, request: Request) -> Stream:
    """Reasoning is not searched. A call that only repeats one in a result or a file stays text."""
    sieve = _Sieve(Dialects(request.tools))
    async with aclosing(stream):
        async for part in stream:
            if isinstance(part, Delta):
                if (free := sieve.feed(part.text)) or part.reasoning:
                    yield Delta(free, part.reasoning)
                continue
            if isinstance(part, Finish):
                reading = sieve.rest(_quotable(request))
                if reading.text:
                    yield Delta(reading.text)
                if reading.calls and not part.calls:  # A server may both print and report a call.
                    part = replace(part, reason="tool_calls", calls=reading.calls)
            yield part


class _Sieve:
    """Text waits from where a call may start. What proves to be no call is given after all."""

    def __init__(self, dialects: Dialects) -> None:
        self._dialects = dialects
        self._pieces: list[str] = []
        self._passed = ""
        """The end of the text that is known to be words."""
        self._line_ends = 0
        """Those at its very end. They are not shown if only calls follow."""
        self._held = ""
        self._is_undecided = True

    def feed(self, piece: str) -> str:
        """What can be shown now."""
        self._pieces.append(piece)
        self._held += piece
        if not (piece and self._is_undecided):
            return ""
        text, position = self._passed + self._held, len(self._passed)
        start, self._is_undecided = self._dialects.possible_start(text, position)
        words, self._passed, self._held = (
            text[position:start],
            text[:start][-_CONTEXT:],
            text[start:],
        )
        if not (free := words.rstrip("\n")):
            self._line_ends += len(words)
            return ""
        gap, self._line_ends = "\n" * self._line_ends, len(words) - len(free)
        return gap + free

    def rest(self, sources: Iterable[str]) -> Reading:
        words, passed, held = "\n" * self._line_ends, self._passed, self._held
        if not held:
            return Reading(words, [])
        # Only a lone `</think>` shows that what came before it was reasoning.
        if (thought := len(held) - len(split_unopened_reasoning("".join(self._pieces)).text)) > 0:
            words, passed, held = words + held[:thought], "", held[thought:]
        reading = self._dialects.read(passed + held, len(passed), sources)
        words += reading.text
        return Reading(words.rstrip() if reading.calls else words, reading.calls)


def _quotable(request: Request) -> Iterator[str]:
    for message in request.messages:
        yield from (attachment.text for attachment in message.attachments)
        if message.role == "tool":
            yield message.content


def with_usage(finish: Finish, earlier: Iterable[Usage | None]) -> Finish:
    """`finish`, answering also for the requests that led up to it.

    Each of them held the same conversation. So only the longest prompt counts, which is what
    filled the window, with all that was written.
    """
    if not (counts := [usage for usage in (*earlier, finish.usage) if usage]):
        return finish
    read, written = max(u.prompt_tokens for u in counts), sum(u.completion_tokens for u in counts)
    return replace(finish, usage=Usage(read, written))
