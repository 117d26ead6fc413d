"""Holding a call's arguments against the conversation.

A small model fills gaps with what nobody said, and passes over what the request names.
Each such doubt is put to the model as a question, so one that is sure of itself has the last word.
"""

from collections.abc import Awaitable, Callable, Sequence

from hookbench.engine.calling.schemas import choices, parameters, required, resolved
from hookbench.engine.calling.words import (
    counts_percent,
    ends_of,
    has_disabling_word,
    is_negated,
    percentages,
    traces,
)
from hookbench.engine.messages import Message
from hookbench.engine.models.base import ToolDefinition
from hookbench.engine.utils.json_values import Json, JsonObject, as_text

type Question = Callable[[str, Json, bool], Awaitable[bool]]
"""Asks whether a parameter should have a value, given whether that seems likely."""


class Grounds:
    def __init__(self, tool: ToolDefinition, messages: Sequence[Message], ask: Question) -> None:
        self._schema, self._ask = tool["schema"], ask
        self._topic = traces(f"{tool['name']} {tool['description']}")
        self._mentioned = traces(" ".join(ends_of(message.full_text) for message in messages))
        request = next((ends_of(m.content) for m in reversed(messages) if m.role == "user"), "")
        self._percentages = percentages(request)
        self._may_enable_flags = not has_disabling_word(request)
        self._wanted = set() if is_negated(request) else traces(request)

    async def revised(self, args: JsonObject) -> JsonObject:
        args = dict(args)
        for name, spec in parameters(self._schema).items():
            used = traces(" ".join(as_text(value) for key, value in args.items() if key != name))
            may_go = name in args and name not in required(self._schema)
            if options := choices(resolved(spec.get("items"), self._schema)):
                if picks := await self._picks(name, args.get(name) or [], options, used):
                    args[name] = picks
                elif may_go and args[name]:
                    del args[name]
                continue
            match self._likely(name, spec, args.get(name), used):
                case [value] if value == args.get(name) or await self._ask(name, value, True):
                    args[name] = value
                case _ if may_go and not await self._stands(name, spec, args[name], used):
                    del args[name]
        return args

    async def _picks(
        self, name: str, given: list[Json], options: list[Json], used: set[str]
    ) -> list[Json]:
        """For a list that takes several of `options`."""
        kept = [
            pick
            for pick in given
            if traces(as_text(pick)) <= self._mentioned or await self._ask(name, [pick], False)
        ]
        missed = [pick for pick in options if pick not in given and self._is_wanted(pick, used)]
        return kept + [pick for pick in missed if await self._ask(name, [pick], True)]

    async def _stands(self, name: str, spec: JsonObject, value: Json, used: set[str]) -> bool:
        """Free text is no answer if it only echoes the tool, its parameter or another argument."""
        clues = traces(as_text(value)) & self._mentioned
        if isinstance(value, str) and not choices(spec):
            clues -= self._topic | traces(name) | used
        return bool(clues) or isinstance(value, bool) or await self._ask(name, value, False)

    def _likely(self, name: str, spec: JsonObject, given: Json, used: set[str]) -> list[Json]:
        """The values that the request points to: a flag or choice by name, or 5% as 0.05."""
        if spec.get("type") == "boolean":
            return [True] if self._may_enable_flags and self._is_wanted(name, used) else []
        if spec.get("type") == "number" and given in self._percentages:
            return [] if counts_percent(f"{name} {spec}") else [round(given / 100, 12)]
        return [option for option in choices(spec) if self._is_wanted(option, used)]

    def _is_wanted(self, label: Json, used: set[str]) -> bool:
        return isinstance(label, str) and set() < traces(label) <= self._wanted - used
