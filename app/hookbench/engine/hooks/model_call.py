"""One model call, from `pre_model_call` to the message that stores its reply."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager

from hookbench.engine.errors import ContextOverflowError, ModelError, RetryableError
from hookbench.engine.events import NoteAdded, Progress, RequestSent, TextReleased
from hookbench.engine.hooks.context import INCREMENTAL
from hookbench.engine.hooks.segments import Segmenter, join_deltas
from hookbench.engine.hooks.steps import StepLocation
from hookbench.engine.hooks.transcript import Transcript, TurnTranscript
from hookbench.engine.hooks.turn_hooks import TurnHooks
from hookbench.engine.messages import Message, Reply, Status, generate_id
from hookbench.engine.models.base import (
    SENT_REQUEST_BODIES,
    Delta,
    Finish,
    Model,
    Note,
    Request,
    Stream,
)
from hookbench.engine.models.think_tags import split_unopened_reasoning
from hookbench.engine.models.tokens import estimate_tokens
from hookbench.engine.tools.base import Tool
from hookbench.engine.utils.json_values import JsonObject, replace_surrogates

MAX_REPLY_CHARACTERS = 2_000_000


class ModelCall:
    """Releases text live, one segment per verdict, unless the policy buffers output."""

    def __init__(
        self, hooks: TurnHooks, transcript: Transcript, model_name: str, segmenter: Segmenter
    ) -> None:
        self._hooks = hooks
        self._sink = hooks.session.sink
        self._transcript = transcript
        self._segmenter = segmenter
        self._location = StepLocation(model_name, generate_id(), transcript.parent_action)
        self._is_nested = not isinstance(transcript, TurnTranscript)
        self._is_live = False
        self._deltas: list[Delta] = []
        self._finish = Finish()
        self._released = Delta()

    @property
    def reply_id(self) -> str:
        return self._location.action

    async def request_reply(
        self,
        model: Model,
        messages: Sequence[Message],
        tools: Sequence[Tool],
        settings: JsonObject,
        context_window: int | None,
    ) -> Reply:
        """Return the permitted reply. One that has tool calls joins the transcript now."""
        async with self._store_released_text_on_failure():
            messages = await self._hooks.check_request(self._location, messages, tools, settings)
            self._is_live = not (self._is_nested or self._hooks.session.buffers_output)
            request = Request(messages, [tool.definition for tool in tools], settings)
            reply = await self._receive_reply(model, request)
            if usage := reply.usage:
                token_count = usage.prompt_tokens + usage.completion_tokens
            else:
                token_count = estimate_tokens([*messages, Message("assistant", reply.text)])
            self._hooks.meter.token_count += token_count
            metadata = {"context_tokens": token_count, "window": context_window}
            reply = await self._hooks.check_reply(self._location, reply, metadata)
            if self._is_live:
                await self._release_text(reply)
        if reply.calls:
            await self._store_preamble(reply)
        return reply

    async def check_output(self, reply: Reply) -> Reply:
        """Return the permitted answer, which is then released and joins the transcript."""
        async with self._store_released_text_on_failure():
            reply = await self._hooks.check_output(self._location, reply)
        await self._store_reply(reply, "ok")
        return reply

    async def _receive_reply(self, model: Model, request: Request) -> Reply:
        try:
            async with self._report_request_bodies(), aclosing(model.stream(request)) as stream:
                await self._check_segments(stream)
        except ModelError:
            if self._is_live and (received := self._join_received_text()) != self._released:
                incomplete = Reply(received.text, received.reasoning)
                await self._hooks.deny_incomplete_reply(self._location, incomplete)
            raise
        received, finish = self._join_received_text(), self._finish
        if not received.reasoning:  # A chat template may open `<think>`, leaving only its end tag.
            received = split_unopened_reasoning(received.text)
        return Reply(
            received.text,
            received.reasoning,
            finish.calls,
            finish.reason,
            finish.usage,
            finish.provider_state,
        )

    async def _check_segments(self, stream: Stream) -> None:
        text = reasoning = ""
        async with aclosing(self._segmenter(self._iter_deltas(stream))) as segments:
            async for segment in segments:
                self._hooks.raise_if_stopped()
                text += segment.text
                reasoning += segment.reasoning
                if self._is_live:
                    await self._check_prefix(text, reasoning)
                elif not self._is_nested:
                    length = len(text) + len(reasoning)
                    await self._sink(
                        Progress(f"Holding the reply for the policy: {length:,} characters")
                    )

    async def _check_prefix(self, text: str, reasoning: str) -> None:
        prefix = Reply(_trim_prefix(text), _trim_prefix(reasoning), finish_reason=INCREMENTAL)
        # After a transform of a prefix, only the final verdict determines the text.
        self._is_live = await self._hooks.check_reply(self._location, prefix) is prefix
        if self._is_live:
            await self._release_text(prefix)

    async def _iter_deltas(self, stream: Stream) -> AsyncIterator[Delta]:
        length = 0
        async for part in stream:
            if isinstance(part, Finish):
                self._finish = part
            elif isinstance(part, Note):
                await self._sink(NoteAdded(part.text))
            elif (length := length + len(part.text) + len(part.reasoning)) > MAX_REPLY_CHARACTERS:
                raise ModelError(f"The reply exceeded {MAX_REPLY_CHARACTERS:,} characters.")
            else:
                self._deltas.append(part)
                yield part

    def _join_received_text(self) -> Delta:
        joined = join_deltas(self._deltas)
        return Delta(replace_surrogates(joined.text), replace_surrogates(joined.reasoning))

    async def _release_text(self, reply: Reply) -> None:
        """Emit what `reply` appends to the text released so far."""
        old, new = self._released, Delta(reply.text, reply.reasoning)
        if new != old and new.text.startswith(old.text) and new.reasoning.startswith(old.reasoning):
            self._released = new
            text, reasoning = new.text[len(old.text) :], new.reasoning[len(old.reasoning) :]
            await self._sink(TextReleased(self._location.action, text, reasoning))

    async def _store_preamble(self, reply: Reply) -> None:
        """Text beside a tool call skips `output`, so it is withheld if the policy checks there."""
        is_checked_at_output = "output" in self._hooks.session.policy.buffering_points
        if (reply.text or reply.reasoning) and is_checked_at_output and not self._is_nested:
            await self._store_reply(Reply(), "blocked")
        else:
            await self._store_reply(reply, "ok")

    async def _store_reply(self, reply: Reply, status: Status) -> None:
        if not self._is_nested:
            await self._release_text(reply)
        message = Message(
            "assistant",
            reply.text,
            reply.reasoning,
            status=status,
            id=self._location.action,
            provider_state=reply.provider_state,
        )
        await self._transcript.add_message(message)

    @asynccontextmanager
    async def _store_released_text_on_failure(self) -> AsyncIterator[None]:
        """Keep the text that the user has seen if the reply fails or is cancelled."""
        try:
            yield
        except (ModelError, asyncio.CancelledError) as error:
            if self._released == Delta():
                raise
            status: Status = "error" if isinstance(error, ModelError) else "cancelled"
            await self._store_reply(Reply(self._released.text, self._released.reasoning), status)
            if isinstance(error, RetryableError | ContextOverflowError):
                raise ModelError(str(error)) from error  # A retry would repeat the released text.
            raise

    @asynccontextmanager
    async def _report_request_bodies(self) -> AsyncIterator[None]:
        token = SENT_REQUEST_BODIES.set(bodies := list[bytes]())
        try:
            yield
        finally:
            SENT_REQUEST_BODIES.reset(token)
            if bodies:
                await self._sink(RequestSent(self._location.action, bodies))


def _trim_prefix(prefix: str) -> str:
    """Drop a trailing high surrogate: a server may split a pair across two deltas."""
    return replace_surrogates(prefix[:-1] if "\ud800" <= prefix[-1:] <= "\udbff" else prefix)
