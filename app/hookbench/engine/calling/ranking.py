"""Which tool a request is about, from the words and the kinds of value that they share.

This is only ever advice. It picks a shortlist, and it gives a model a prior that it may overrule.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from hookbench.engine.calling.schemas import choices, parameters, required
from hookbench.engine.calling.words import has_proper_name, intent, kinds_of_value, stems
from hookbench.engine.messages import Message, ToolCall
from hookbench.engine.models.base import ToolDefinition
from hookbench.engine.utils.json_values import JsonObject, as_text

_KINDS = {"integer": "number", "number": "number", "uri": "url", "url": "url", "path": "path"}
_FOLLOW_UP = re.compile(r"\W*(and|(what|how) about)\b", re.IGNORECASE)
_MOST_STEPS = 4
_TELLING = 10


@dataclass(frozen=True, slots=True)
class Match:
    tool: ToolDefinition
    odds: float
    """Above zero if the tool is more likely wanted than not."""


@dataclass(frozen=True, slots=True)
class _Profile:
    tool: ToolDefinition
    name: set[str]
    description: set[str]
    vocabulary: set[str]
    """Those two, and the words of the parameters."""
    needs: Counter[str]
    """The required parameters that take some kind of value, by that kind."""
    needs_text: bool

    @classmethod
    def of(cls, tool: ToolDefinition) -> Self:
        specs = parameters(tool["schema"])
        about = (f"{key} {s.get('description', '')} {choices(s)}" for key, s in specs.items())
        name, description = set(stems(tool["name"])), set(stems(tool["description"]))
        kinds = [_kind(key, specs[key]) for key in required(tool["schema"])]
        vocabulary = {*name, *description, *stems(" ".join(about))}
        return cls(tool, name, description, vocabulary, Counter(filter(None, kinds)), "" in kinds)

    @property
    def takes_input(self) -> bool:
        return self.needs_text or bool(self.needs)


def purpose(tool: ToolDefinition) -> set[str]:
    """The words that a call to it settles. Its plugin's name is left, as other tools share that."""
    return set(stems(f"{tool['name'].rpartition('.')[2]} {tool['description']}"))


class Ranking:
    """Reads the last request of a conversation, less what its calls so far have settled."""

    def __init__(self, tools: Sequence[ToolDefinition], messages: Sequence[Message]) -> None:
        self._profiles = [_Profile.of(tool) for tool in tools]
        self._known = {word for profile in self._profiles for word in profile.vocabulary}
        asked = [i for i, message in enumerate(messages) if message.role == "user"][-2:]
        recent = messages[asked[0] :] if asked else []
        request, *since = messages[asked[-1] :] if asked else [Message("user", "")]
        done = [message.call for message in since if message.call]

        self._words = intent(request.content, self._known)
        self._given = kinds_of_value(request.content)
        is_bare = all(purpose(tool).isdisjoint(self._words) for tool in tools)
        if is_bare and _FOLLOW_UP.match(request.content) and recent:
            self._words = intent(recent[0].content, self._known)
        self._has_name = has_proper_name(request.content)
        self._length = len(self._words)
        self._underway = bool(done)
        self._at_hand = kinds_of_value(" ".join(m.content[:200] for m in recent if m.call))
        if not done:
            self._at_hand += kinds_of_value(" ".join(_used(m.call) for m in recent if m.call))
        for call in done:
            settled = [purpose(tool) for tool in tools if tool["name"] == call.name]
            self._words = _without(self._words, set(intent(_used(call))).union(*settled))
            self._given -= kinds_of_value(_used(call))

    def best_first(self) -> list[Match]:
        odds = ((profile, self._odds(profile, self._words)) for profile in self._profiles)
        return [Match(p.tool, value) for p, value in sorted(odds, key=lambda pair: -pair[1])]

    def next_step(self) -> Match:
        """Of the tools that between them cover the request, the one to call first.

        One that takes no input can only be there to feed the others. The rest go as mentioned.
        """
        steps: list[tuple[bool, int, Match]] = []
        words = self._words
        for _ in range(_MOST_STEPS):
            best = max(self._profiles, key=lambda profile: self._odds(profile, words))
            match = Match(best.tool, self._odds(best, words))
            settled = purpose(best.tool).intersection(words)
            if match.odds <= 0 or not settled:
                break
            steps.append((best.takes_input, min(map(self._words.index, settled)), match))
            words = _without(words, settled)
        return min(steps, key=lambda step: step[:2])[2] if steps else match

    def _odds(self, tool: _Profile, words: Sequence[str]) -> float:
        """A weighted sum of clues. The weights were set on the benchmark's tuning cases."""
        shared = tool.vocabulary.intersection(words)
        strays = len(set(words) - self._known)
        # A number turns up in any talk. A path or an address says something by itself.
        supplied = bool(tool.needs & self._given) and bool(shared or not tool.needs["number"])
        lacking = bool(tool.needs - self._given - self._at_hand)
        has_text = strays > 2 or self._underway or "quote" in self._given
        length = max(self._length, 1)
        return (
            (-4 if self._underway else -3)
            + 2.0 * _share(shared, tool.name)
            + 5.5 * _share(shared, tool.description)
            + 2.5 * len(shared) / length
            + 5.5 * supplied
            - 3.0 * lacking
            + 0.5 * (tool.needs_text and has_text)
            + 0.5 * (tool.needs_text and self._has_name)
            - 6.0 * (not tool.takes_input) * strays / length  # No argument could carry them.
        )


def _share(shared: set[str], words: set[str]) -> float:
    """How much of `words` is shared. A long description must not count against its tool."""
    return min(len(shared & words) / min(len(words) or 1, _TELLING), 1)


def _kind(name: str, spec: JsonObject) -> str:
    clues = (str(spec.get("type")), str(spec.get("format")), name)
    return next((_KINDS[clue] for clue in clues if clue in _KINDS), "")


def _used(call: ToolCall) -> str:
    return " ".join(map(as_text, call.args.values()))


def _without(words: Sequence[str], gone: set[str]) -> list[str]:
    return [word for word in words if word not in gone]
