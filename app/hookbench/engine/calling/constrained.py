"""Constrained calling: the server holds the model to a choice of tool, then to its arguments.

A tiny model cannot tell which tool fits, but can fill in one that is put before it. So the ranking
puts one forward, and its opinion joins the model's own as a bias, which a sure model overrules.
"""

import re
from collections.abc import Sequence
from contextlib import aclosing, suppress
from dataclasses import replace
from functools import partial

from hookbench.engine.calling import grammar
from hookbench.engine.calling.grounds import Grounds
from hookbench.engine.calling.ranking import Ranking
from hookbench.engine.calling.replies import with_usage
from hookbench.engine.calling.syntax import Cursor, write_arguments
from hookbench.engine.calling.transcript import plain_request
from hookbench.engine.calling.validation import get_validation_error
from hookbench.engine.calling.words import ends_of, stems
from hookbench.engine.calling.worksheet import NO, OTHER, YES, worksheet
from hookbench.engine.errors import ModelError
from hookbench.engine.messages import Message, ToolCall, Usage, generate_id
from hookbench.engine.models.base import Delta, Finish, Model, Note, Request, Stream, ToolDefinition
from hookbench.engine.utils.json_values import Json, JsonObject

PRIOR = 5.0
"""In logits. To overrule the ranking, a model must find its own answer 150 times as likely."""
COPYING = 2.0
"""In logits, for the words of the request, in the first try at some arguments."""
QUICK_TOKENS = 160
"""Longer arguments are composed and not copied, so they are left to the second try."""
_LOOP = 40
"""A text whose last so many characters came before is going round in circles."""
_GREEDY = {"temperature": 0, "chat_template_kwargs": {"enable_thinking": False}}
"""A grammar starts at the first token, so it leaves no room for reasoning."""
_REPORTING = {"temperature": 0.1}
"""At a server's usual temperature, a small model reports the wrong one of several results."""
_UNFINISHED = "The arguments broke off, or cannot be read."


class ConstrainedReply:
    """One reply, made of a few short requests. Without `has_grammar` they use JSON Schema."""

    def __init__(self, model: Model, request: Request, has_grammar: bool) -> None:
        self._model, self._request, self._has_grammar = model, request, has_grammar
        self._spent: list[Usage | None] = []
        self._notes: list[Note] = []

    async def stream(self) -> Stream:
        tool = await self._choose()
        calls = await self._fill(tool) if tool else []
        for note in self._notes:
            yield note
        if calls:
            yield with_usage(Finish("tool_calls", calls), self._spent)
            return
        request = plain_request(self._request)
        if any(message.call for message in self._request.messages[-1:]):
            request = replace(request, settings=_REPORTING | request.settings)
        async with aclosing(self._model.stream(request)) as answer:
            async for part in answer:
                yield with_usage(part, self._spent) if isinstance(part, Finish) else part

    async def _choose(self) -> ToolDefinition | None:
        tools = self._request.tools
        match = Ranking(tools, self._request.messages).next_step()
        others = {f"{OTHER}{tool['name']}": tool for tool in tools if tool is not match.tool}
        options = {YES: match.tool, NO: None, **others}
        if self._request.must_call:
            del options[NO]
        favoured = NO if match.odds <= 0 and NO in options else YES
        return options[await self._pick(match.tool, list(options), favoured)]

    async def _fill(self, tool: ToolDefinition) -> list[ToolCall]:
        """Our grammar is the quicker. The server's own, made from the schema, holds more of it."""
        if self._has_grammar:
            calls = await self._fill_quickly(tool)
            faults = (get_validation_error(call, [tool]) for call in calls)
            if not (fault := "".join(faults) if calls else "Its arguments are long."):
                return calls
            self._notes.append(Note(f"A call to {tool['name']} is written again. {fault}"))
        sheet = self._sheet(tool, "Give the arguments as a JSON object.")
        request = replace(self._request.without_tools(sheet), json_schema=tool["schema"])
        args = _object_in(said := await self._ask(request))
        if args is None and said[-_LOOP:] in said[:-1]:  # A last resort, as it spoils copying.
            self._notes.append(Note(f"A call to {tool['name']} went in circles, and is redone."))
            penalised = request.settings | {"frequency_penalty": 1}
            args = _object_in(await self._ask(replace(request, settings=penalised)))
        return [ToolCall(generate_id(), tool["name"], args or {}, _UNFINISHED * (args is None))]

    async def _fill_quickly(self, tool: ToolDefinition) -> list[ToolCall]:
        """Empty if the arguments did not come to an end."""
        said = [m.content for m in self._request.messages if m.role == "user"][-1:]
        words = sorted(filter(stems, set(re.findall(r"[^\W\d]+", ends_of("".join(said))))))
        bias = {gap + word: COPYING for word in words for gap in ("", " ")}
        settings = _GREEDY | {"max_tokens": QUICK_TOKENS, "logit_bias": bias}
        shape = grammar.argument_lists(YES, tool["schema"])
        cursor = Cursor(await self._ask(Request(self._sheet(tool), (), settings, shape)))
        lists: list[JsonObject] = []
        try:
            while not lists or not cursor.take(r"\Z"):
                cursor.take(rf"(?:{YES}|; )\(")
                lists.append(cursor.arguments(()))
        except ValueError:
            return []
        grounds = Grounds(tool, self._request.messages, partial(self._confirm, tool))
        return [
            ToolCall(generate_id(), tool["name"], await grounds.revised(args)) for args in lists
        ]

    async def _confirm(self, tool: ToolDefinition, name: str, value: Json, likely: bool) -> bool:
        question = f"Does the request call for {write_arguments({name: value})}?"
        return await self._pick(tool, [YES, NO], YES if likely else NO, question) == YES

    async def _pick(
        self, tool: ToolDefinition, options: Sequence[str], favoured: str, question: str = ""
    ) -> str:
        if self._has_grammar:
            settings = _GREEDY | {"logit_bias": {favoured: PRIOR}}
            sheet = self._sheet(tool, question)
            said = await self._ask(Request(sheet, (), settings, grammar.one_of(options)))
        else:
            schema = {
                "type": "object",
                "properties": {"reply": {"type": "string", "enum": options}},
                "required": ["reply"],
                "additionalProperties": False,
            }
            wish = 'Give only your decision, as a JSON object with the key "reply".'
            request = Request(self._sheet(tool, wish), (), {"temperature": 0}, json_schema=schema)
            found = _object_in(await self._ask(request))
            said = str(found and found.get("reply"))
        if said not in options:
            raise ModelError("The server did not hold the model to a choice. Use text calling.")
        return said

    def _sheet(self, tool: ToolDefinition, question: str = "") -> list[Message]:
        return worksheet(tool, self._request.tools, self._request.messages, question)

    async def _ask(self, request: Request) -> str:
        """The model's answer, which is never shown."""
        said = ""
        async with aclosing(self._model.stream(request)) as parts:
            async for part in parts:
                match part:
                    case Delta(text):
                        said += text
                    case Note():
                        self._notes.append(part)
                    case Finish(usage=usage):
                        self._spent.append(usage)
        return said


def _object_in(said: str) -> JsonObject | None:
    with suppress(ValueError):
        if isinstance(value := Cursor(said).value(), dict):
            return value
    return None
