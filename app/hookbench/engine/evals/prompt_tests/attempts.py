"""Evaluation of a case's assertions against one attempt."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

from hookbench.engine.agent.result import TurnResult
from hookbench.engine.errors import BlockedError, HookbenchError, ModelError
from hookbench.engine.evals.prompt_tests.assertions import (
    Assertion,
    MatchResult,
    evaluate_assertion,
)
from hookbench.engine.evals.prompt_tests.cases import PromptTestCase
from hookbench.engine.evals.prompt_tests.judge import build_judge_invocation, parse_judge_verdict
from hookbench.engine.evals.prompt_tests.results import AssertionResult, Attempt
from hookbench.engine.invocation import Invocation
from hookbench.engine.messages import Message, ToolCall

type Judge = Callable[[Invocation], Awaitable[TurnResult]]


@dataclass(frozen=True, slots=True)
class UncheckedAttempt:
    """An attempt whose assertions have not been evaluated."""

    attempt: Attempt
    template_calls: Sequence[ToolCall] = ()


def build_attempt(
    result: TurnResult, request: Sequence[Message], seconds: float
) -> UncheckedAttempt:
    """Build an attempt from `result`. `request` is the turn's first model request."""
    model_call_ids = {message.call.id for message in result.messages if message.call}
    attempt = Attempt(
        request,
        result.text,
        [call_result for call_result in result.calls if call_result.call.id in model_call_ids],
        error_message="" if result.outcome == "completed" else result.problem or "Stopped.",
        blocked=result.outcome == "blocked",
        notices=[
            message.content
            for message in result.messages
            if message.role == "notice" and message.status == "ok"
        ],
        duration_seconds=seconds,
    )
    calls = (call_result.call for call_result in result.calls)
    return UncheckedAttempt(
        attempt, list(takewhile(lambda call: call.id not in model_call_ids, calls))
    )


async def check_attempt(case: PromptTestCase, unchecked: UncheckedAttempt, judge: Judge) -> Attempt:
    """Evaluate the assertions of `case`, skipping those whose target a failed run lacks."""
    attempt = unchecked.attempt
    checks = [
        await _check_assertion(assertion, unchecked, judge)
        for assertion in case.assertions
        if not attempt.error_message or (assertion.target == "prompt" and attempt.prompt)
    ]
    return replace(attempt, checks=checks)


async def _check_assertion(
    assertion: Assertion, unchecked: UncheckedAttempt, judge: Judge
) -> AssertionResult:
    try:
        match_result = await _match_assertion(assertion, unchecked, judge)
    except HookbenchError as error:
        is_blocked = isinstance(error, BlockedError)
        return AssertionResult(assertion, "blocked" if is_blocked else "error", str(error))
    has_passed = match_result.is_match != assertion.negated
    return AssertionResult(assertion, "passed" if has_passed else "failed", match_result.detail)


async def _match_assertion(
    assertion: Assertion, unchecked: UncheckedAttempt, judge: Judge
) -> MatchResult:
    attempt = unchecked.attempt
    prompt = "\n\n".join(
        message.content for message in attempt.prompt if assertion.role in ("", message.role)
    )
    if assertion.target == "prompt":
        text = prompt
        calls = unchecked.template_calls
        request = ""
    else:
        text = attempt.reply
        calls = [call_result.call for call_result in attempt.calls if call_result.is_valid]
        request = prompt
    if assertion.kind != "judge":
        return await asyncio.to_thread(evaluate_assertion, assertion, text, calls)
    result = await judge(build_judge_invocation(assertion.expected, text, request))
    if result.outcome != "completed":
        error_type = BlockedError if result.outcome == "blocked" else ModelError
        raise error_type(f"The judge gave no verdict: {result.problem}")
    return parse_judge_verdict(result.text)
