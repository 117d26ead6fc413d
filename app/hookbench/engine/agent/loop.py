"""The agent loop: model calls and tool calls until the model answers.

A turn and every prompt nested in it run this loop, so they have the same limits.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from hookbench.engine.agent.context_window import ContextWindow, MeasuredHistory
from hookbench.engine.agent.tool_runner import ToolContextFactory, run_pending_calls
from hookbench.engine.errors import ContextOverflowError, ModelError, RetryableError
from hookbench.engine.events import NoteAdded
from hookbench.engine.hooks.transcript import Transcript
from hookbench.engine.hooks.turn import Turn
from hookbench.engine.messages import Message, Reply
from hookbench.engine.models.base import Model
from hookbench.engine.models.retries import RetryBackoff
from hookbench.engine.tools.base import Tool
from hookbench.engine.tools.sent_results import SentResults
from hookbench.engine.utils.json_values import JsonObject

MAX_INVALID_ROUNDS = 5
_MAX_OVERFLOW_RETRIES = 3
_NOTICE_EXCERPT_LENGTH = 40


@dataclass(frozen=True, slots=True)
class AgentLoop:
    turn: Turn
    model: Model
    transcript: Transcript
    create_tool_context: ToolContextFactory
    history: MeasuredHistory = field(default_factory=lambda: MeasuredHistory(()))
    context_window: ContextWindow = field(default_factory=ContextWindow)

    @property
    def _sent_results(self) -> SentResults:
        return self.turn.hooks.session.workspace_state.sent_results

    async def run_until_answer(self, tools: Sequence[Tool], settings: JsonObject) -> Reply:
        """Return the first reply that has no tool calls."""
        invalid_round_count = 0
        while invalid_round_count < MAX_INVALID_ROUNDS:
            reply = await self._request_reply(tools, settings)
            if not reply.calls:
                return reply
            self._sent_results.record_calls(call.call for call in self.transcript.pending_calls)
            results = [call.result for call in self.transcript.pending_calls]
            await run_pending_calls(self.transcript, self.create_tool_context)
            if not any(result.is_valid for result in results):
                invalid_round_count += 1
                continue
            invalid_round_count = 0
            if settings.get("tool_choice", "auto") != "auto":
                # A model that is still required to call a tool would never answer.
                tools = ()
                settings = {key: value for key, value in settings.items() if key != "tool_choice"}
        raise ModelError(f"The model made no valid tool call in {MAX_INVALID_ROUNDS} replies.")

    async def _request_reply(self, tools: Sequence[Tool], settings: JsonObject) -> Reply:
        """Call the model. Retry after a transient error, and with less history after overflow."""
        sink = self.turn.hooks.session.sink
        backoff = RetryBackoff(sink)
        self.context_window.resize((await self.turn.prepare_model(self.model)).window)
        rejected_requests: list[list[Message]] = []
        while len(rejected_requests) <= _MAX_OVERFLOW_RETRIES:
            if (request := await self._fit_request(tools)) in rejected_requests:
                break
            try:
                return await self.turn.call_model(
                    self.model, request, tools, settings, transcript=self.transcript
                )
            except RetryableError as error:
                await backoff.wait_before_retry(error)
            except ContextOverflowError:
                rejected_requests.append(request)
                self.context_window.reduce_limit(request)
                await sink(NoteAdded("The server rejected the request as too long."))
        size = self.context_window.size
        window = f"context window of {size:,} tokens" if size else "context window"
        raise ContextOverflowError(
            f"This turn does not fit the model's {window}. Shorten it, or use a larger one."
        )

    async def _fit_request(self, tools: Sequence[Tool]) -> list[Message]:
        fitted = self.context_window.fit_request(self.history, self.transcript.messages, tools)
        if fitted.truncated_at:
            await self.transcript.add_message(_build_truncation_notice(fitted.truncated_at))
        self._sent_results.record_request(fitted.messages)
        return fitted.messages


def _build_truncation_notice(oldest_message: Message) -> Message:
    excerpt = " ".join(oldest_message.content[:200].split())
    if len(excerpt) > _NOTICE_EXCERPT_LENGTH:
        excerpt = f"{excerpt[:_NOTICE_EXCERPT_LENGTH]}…"
    return Message(
        "notice",
        f"What came before “{excerpt}” no longer fits the model's context window, and is not sent.",
    )
