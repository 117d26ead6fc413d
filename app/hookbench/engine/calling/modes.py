"""Choosing how a model asks for tools, and choosing again when its server lets it down."""

import json
from collections.abc import Callable
from contextlib import aclosing
from dataclasses import replace

from hookbench.engine.calling.catalogue import format_signature, summary
from hookbench.engine.calling.constrained import ConstrainedReply
from hookbench.engine.calling.ranking import Ranking
from hookbench.engine.calling.replies import with_usage, with_written_calls
from hookbench.engine.calling.shortlist import FEWEST, shortlist
from hookbench.engine.calling.transcript import plain_request, text_request
from hookbench.engine.errors import ModelError, ToolsRefusedError, UsageError
from hookbench.engine.events import Sink
from hookbench.engine.models.base import (
    CALLING_SETTINGS,
    Abilities,
    CallingMode,
    CallingSetting,
    Finish,
    Model,
    Note,
    Request,
    Stream,
    ToolDefinition,
)

_WRITTEN: dict[CallingMode, Callable[[ToolDefinition], str]] = {
    "native": json.dumps,
    "constrained": summary,
    "text": format_signature,
}
_DENSEST = 8
"""No tokeniser fits more characters of ordinary text than this into a token."""


def get_supported_modes(abilities: Abilities) -> list[CallingMode]:
    """Return the modes that `abilities` allow, in the order that `auto` prefers them."""
    possible: dict[CallingMode, bool] = {
        "native": abilities.native_tools,
        "constrained": abilities.grammar or abilities.json_schema,
        "text": True,
    }
    return [mode for mode, can in possible.items() if can]


class CallingModel:
    """Wraps `model`, so that it makes tool calls in the mode that `calling` selects."""

    def __init__(self, model: Model, calling: CallingSetting = "auto") -> None:
        if calling not in CALLING_SETTINGS:
            choices = ", ".join(CALLING_SETTINGS)
            raise UsageError(f"calling must be one of {choices}, got {calling!r}.")
        self._model, self._calling = model, calling
        self._abilities = Abilities()
        self._native_fails = False

    @property
    def name(self) -> str:
        return self._model.name

    @property
    def mode(self) -> CallingMode:
        """The mode that the next request will use."""
        if self._calling != "auto":
            return self._calling
        return self._fallback if self._native_fails else get_supported_modes(self._abilities)[0]

    async def prepare(self, sink: Sink) -> Abilities:
        self._abilities = await self._model.prepare(sink)
        if self._calling == "constrained" and self._fallback != "constrained":
            raise ModelError(
                f"The server of {self.name} takes no grammar or schema, which constrained "
                "calling needs. Use auto or text."
            )
        return self._abilities

    def stream(self, request: Request) -> Stream:
        if not request.tools:
            return self._model.stream(request if self.mode == "native" else plain_request(request))
        if self._calling == "auto" and self.mode == "native":
            return self._native_or_fallback(request)
        return self._stream_in(self.mode, request)

    async def aclose(self) -> None:
        await self._model.aclose()

    @property
    def _fallback(self) -> CallingMode:
        return get_supported_modes(replace(self._abilities, native_tools=False))[0]

    async def _stream_in(self, mode: CallingMode, request: Request) -> Stream:
        tools = shortlist(request, self._abilities.window, _WRITTEN[mode])
        if len(tools) < len(request.tools):
            names = ", ".join(tool["name"] for tool in tools)
            yield Note(f"{len(tools)} of {len(request.tools)} tools are offered: {names}.")
        offer = replace(request, tools=tools)
        if mode == "constrained":
            stream = ConstrainedReply(self._model, offer, self._abilities.grammar).stream()
        else:
            sent = offer if mode == "native" else text_request(offer)
            stream = with_written_calls(self._model.stream(sent), request)
        async with aclosing(stream):
            async for part in stream:
                yield part

    async def _native_or_fallback(self, request: Request) -> Stream:
        try:
            async with aclosing(self._stream_in("native", request)) as native:
                async for part in native:
                    if isinstance(part, Finish) and _seems_ignored(request, part):
                        yield Note(f"The server seems to ignore tools. Trying {self._fallback}.")
                        part = await self._second_opinion(request, part)
                    yield part
        except ToolsRefusedError:
            self._native_fails = True
            yield Note(f"The server refuses tools. Calling is {self.mode} from here on.")
            async with aclosing(self._stream_in(self.mode, request)) as fallback:
                async for part in fallback:
                    yield part

    async def _second_opinion(self, request: Request, first: Finish) -> Finish:
        """The first reply's words have been shown, so only calls are taken from the second."""
        second = Finish()
        async with aclosing(self._stream_in(self._fallback, request)) as stream:
            async for part in stream:
                second = part if isinstance(part, Finish) else second
        self._native_fails = bool(second.calls)
        return (
            with_usage(second, [first.usage]) if second.calls else with_usage(first, [second.usage])
        )


def _seems_ignored(request: Request, finish: Finish) -> bool:
    """A tool was plainly wanted, and the server counted the messages' tokens but not the tools'."""
    if finish.calls or not finish.usage or any(message.call for message in request.messages):
        return False
    messages = sum(len(message.full_text) + 100 for message in request.messages) / _DENSEST
    tools = sum(len(format_signature(tool)) for tool in request.tools[:FEWEST]) / _DENSEST
    return (
        messages <= finish.usage.prompt_tokens < messages + tools
        and Ranking(request.tools, request.messages).next_step().odds > 0
    )
