"""The prompt test runner. Each attempt that calls a model is stored as a conversation."""

import asyncio
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from hookbench.engine.agent.result import TurnResult
from hookbench.engine.chat import Chat, get_profile
from hookbench.engine.errors import HookbenchError, UsageError
from hookbench.engine.evals.prompt_tests.attempts import (
    UncheckedAttempt,
    build_attempt,
    check_attempt,
)
from hookbench.engine.evals.prompt_tests.dry_run import DryRunFactory
from hookbench.engine.evals.prompt_tests.results import Attempt, CaseResult
from hookbench.engine.evals.prompt_tests.suites import Suite
from hookbench.engine.events import Event, StepRecorded
from hookbench.engine.invocation import Invocation
from hookbench.engine.messages import Message
from hookbench.engine.settings import ChatSetup
from hookbench.engine.workbench import Workbench

TRACE_RETENTION_DAYS = 7


@dataclass(frozen=True, slots=True)
class PromptTestPlan:
    suites: Sequence[Suite]
    models: Sequence[ChatSetup] = ()
    """One setup per model to test. If empty, cases that need a reply are skipped."""
    judge: ChatSetup | None = None
    """One judge for all models, so that results are comparable. Defaults to the first model."""
    setup: ChatSetup = ChatSetup()  # noqa: RUF009 (it is frozen)
    """Determines the tools that a template can reference in a dry run."""
    jobs: int = 4
    """Concurrent turns per served model. A local model runs one turn at a time."""


class PromptTestRunner:
    """Runs a plan once. There is no approver, so a step that needs approval is denied."""

    def __init__(
        self,
        workbench: Workbench,
        plan: PromptTestPlan,
        on_result: Callable[[int, CaseResult], object] = lambda index, result: None,
        on_event: Callable[[Event], object] = lambda event: None,
    ) -> None:
        """`on_result` receives each updated result and its index; `on_event`, every turn event."""
        self._workbench = workbench
        self._plan = plan
        self._on_result = on_result
        self._on_event = on_event
        self._models = {setup.model: setup for setup in plan.models}
        self._judge = plan.judge or next(iter(plan.models), None)
        self._profiles = {
            setup.model: get_profile(workbench, setup)
            for setup in filter(None, (self._judge, *plan.models))
        }
        if plan.jobs < 1:
            raise UsageError(f"--jobs must be at least 1, got {plan.jobs}.")
        self.results: list[CaseResult] = []
        self._function_paths: list[Path] = []
        for suite in plan.suites:
            results = list(self._create_results(suite))
            self.results += results
            self._function_paths += [suite.function_path] * len(results)
        model_name = next((self._profiles[name].model or name for name in self._models), "")
        self._dry_runs = DryRunFactory(workbench, plan.setup, model_name)
        self._local_model_lock = asyncio.Lock()
        self._model_tasks: list[asyncio.Task[None]] = []
        self._is_stopped = False

    async def run(self) -> list[CaseResult]:
        """Run all cases. After `stop`, return with the unfinished results cancelled."""
        self._delete_expired_traces()
        self._model_tasks = [
            asyncio.create_task(self._run_model_cases(name)) for name in ("", *self._models)
        ]
        try:
            await asyncio.wait(self._model_tasks, return_when=asyncio.FIRST_EXCEPTION)
        finally:
            self.stop()
            outcomes = await asyncio.gather(*self._model_tasks, return_exceptions=True)
            for index, result in enumerate(self.results):
                if not result.is_finished:
                    self._update_result(index, replace(result, status="cancelled"))
        for outcome in outcomes:
            if isinstance(outcome, Exception):
                raise outcome
        return self.results

    def stop(self) -> None:
        """Cancel the run. A second call does nothing, so it cannot interrupt the cleanup."""
        # `Task.cancelling()` cannot replace the flag: anyio cancels a task while it connects.
        if not self._is_stopped:
            self._is_stopped = True
            for task in self._model_tasks:
                task.cancel()

    def _create_results(self, suite: Suite) -> Iterator[CaseResult]:
        for case in suite.cases:
            if case.needs_reply and self._models:
                yield from (CaseResult(suite.function, case, model) for model in self._models)
            else:
                can_run = not case.needs_reply and (self._judge or not case.needs_judge)
                yield CaseResult(suite.function, case, "", "waiting" if can_run else "skipped")

    async def _run_model_cases(self, model: str) -> None:
        """Run the cases of `model`. The name "" selects the cases that need no reply."""
        if self._is_stopped:
            return
        results = {
            index: result
            for index, result in enumerate(self.results)
            if result.model == model and not result.is_finished
        }
        queue = (index for index, result in results.items() for _ in range(result.run_count))

        async def run_worker() -> None:
            for index in queue:
                if self._is_stopped:
                    return
                self._update_result(index, replace(self.results[index], status="running"))
                attempt = await self._run_attempt(results[index], self._function_paths[index])
                self._update_result(index, self.results[index].with_attempt(attempt))

        model_names = [model] if model and results else []
        if self._judge and any(result.case.needs_judge for result in results.values()):
            model_names.append(self._judge.model)
        local_profiles = [
            self._profiles[name] for name in model_names if not self._profiles[name].is_served
        ]
        attempt_count = sum(result.run_count for result in results.values())
        worker_count = 1 if local_profiles else min(self._plan.jobs, attempt_count)
        async with AsyncExitStack() as stack:
            if local_profiles:  # Run one at a time, or local models would evict each other.
                await stack.enter_async_context(self._local_model_lock)
            for profile in local_profiles:
                await stack.enter_async_context(self._workbench.models.acquire_model(profile))
            workers = await stack.enter_async_context(asyncio.TaskGroup())
            for _ in range(worker_count):
                workers.create_task(run_worker())

    async def _run_attempt(self, result: CaseResult, function_path: Path) -> Attempt:
        case_run = _CaseRun(self._workbench, result, function_path, self._on_event)

        async def run_judge(invocation: Invocation) -> TurnResult:
            assert self._judge
            return await case_run.send_invocation(invocation, self._judge)

        try:
            if result.model:
                unchecked = await case_run.run_function(self._models[result.model])
            else:
                dry_run = await self._dry_runs.get_dry_run(function_path.parent)
                unchecked = await dry_run.render_prompt(result.function, result.case.inputs)
            attempt = await check_attempt(result.case, unchecked, run_judge)
        except HookbenchError as error:
            attempt = Attempt(error_message=str(error))
        finally:
            await case_run.aclose()
        return replace(attempt, conversation_id=case_run.conversation_id)

    def _update_result(self, index: int, result: CaseResult) -> None:
        self.results[index] = result
        self._on_result(index, result)

    def _delete_expired_traces(self) -> None:
        journal = self._workbench.journal
        cutoff_time = time.time() - TRACE_RETENTION_DAYS * 86_400
        for suite in self._plan.suites:
            for conversation in journal.list_conversations(
                str(_get_trace_path(suite.function_path))
            ):
                if conversation.updated_at < cutoff_time:
                    journal.delete_conversations(conversation.id)


class _CaseRun:
    """The turns of one attempt: the function's, then the judge's. The first creates the chat."""

    def __init__(
        self,
        workbench: Workbench,
        result: CaseResult,
        function_path: Path,
        on_event: Callable[[Event], object],
    ) -> None:
        self.conversation_id = ""
        self._workbench = workbench
        self._case_result = result
        self._function_path = function_path
        self._on_event = on_event
        self._chat: Chat | None = None
        self._first_request: Sequence[Message] = ()

    async def run_function(self, setup: ChatSetup) -> UncheckedAttempt:
        start_time = time.monotonic()
        result = await self.send_invocation(
            self._case_result.function.invocation(self._case_result.case.inputs), setup
        )
        return build_attempt(result, self._first_request, time.monotonic() - start_time)

    async def send_invocation(self, request: Invocation, setup: ChatSetup) -> TurnResult:
        if not self._chat:
            self.conversation_id = Chat.create(
                self._workbench, setup, _get_trace_path(self._function_path)
            )
            title = f"Test of {self._case_result.function.full_name}: {self._case_result.case.name}"
            self._workbench.journal.rename_conversation(self.conversation_id, title)
            self._chat = Chat(self._workbench, self.conversation_id, listener=self._handle_event)
        return await self._chat.send(request, after="", setup=setup)

    async def aclose(self) -> None:
        if self._chat:
            await self._chat.aclose()

    def _handle_event(self, event: Event, _: object) -> None:
        if isinstance(event, StepRecorded) and not event.parent_action:
            self._first_request = self._first_request or event.request
        self._on_event(event)


def _get_trace_path(function_path: Path) -> Path:
    """Return the `prompt_path` that separates test traces from chats and from manual runs."""
    return function_path.with_name(f"{function_path.name}#tests")
