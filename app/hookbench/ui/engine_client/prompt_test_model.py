"""The window's model of one function's prompt tests, which run on the engine thread."""

import asyncio

from PySide6.QtCore import QObject, Signal

from hookbench.engine.evals.prompt_tests.cases import PromptTestCase
from hookbench.engine.evals.prompt_tests.results import CaseResult
from hookbench.engine.evals.prompt_tests.runner import PromptTestPlan, PromptTestRunner
from hookbench.engine.events import Event, Progress
from hookbench.engine.workbench import Workbench
from hookbench.ui.engine_client.bridge import EngineBridge

_UPDATE_INTERVAL_SECONDS = 0.05


class TestRunModel(QObject):
    """Holds the latest result per case and model. A run continues while its view is hidden."""

    changed = Signal()

    def __init__(self, bridge: EngineBridge) -> None:
        super().__init__()
        self.is_running = False
        self.latest_results: list[CaseResult] = []
        self.activity = ""
        """A description of what the run is waiting for, such as a download."""
        self._bridge = bridge
        self._results: dict[tuple[str, str], CaseResult] = {}
        self._runner: PromptTestRunner | None = None
        self._update_timer: asyncio.TimerHandle | None = None

    def get_result(self, case: PromptTestCase, model: str) -> CaseResult | None:
        return self._results.get((case.name, model if case.needs_reply else ""))

    async def run_plan(self, plan: PromptTestPlan) -> None:
        call_in_ui = self._bridge.ui_loop.call_soon_threadsafe

        def on_result(index: int, result: CaseResult) -> None:
            call_in_ui(self._set_result, index, result)

        def on_event(event: Event) -> None:
            if isinstance(event, Progress):
                call_in_ui(self._set_activity, event.text)

        async def run_tests(workbench: Workbench) -> None:
            self._runner = PromptTestRunner(workbench, plan, on_result, on_event)
            call_in_ui(self._set_results, list(self._runner.results))
            await self._runner.run()

        self.is_running = True
        self.latest_results = []
        self.changed.emit()
        try:
            await self._bridge.run_in_engine(run_tests)
        finally:
            self.is_running = False
            self.activity = ""
            self._emit_changed()

    def stop_run(self) -> None:
        def stop_tests(_: Workbench) -> None:
            if self._runner:
                self._runner.stop()

        self._bridge.spawn_task(self._bridge.run_in_engine(stop_tests))

    def _set_results(self, results: list[CaseResult]) -> None:
        self.latest_results = results
        for index, result in enumerate(results):
            self._set_result(index, result)

    def _set_result(self, index: int, result: CaseResult) -> None:
        self.latest_results[index] = self._results[result.case.name, result.model] = result
        self._set_activity("")

    def _set_activity(self, activity: str) -> None:
        self.activity = activity
        if self.is_running and not self._update_timer:
            self._update_timer = self._bridge.ui_loop.call_later(
                _UPDATE_INTERVAL_SECONDS, self._emit_changed
            )

    def _emit_changed(self) -> None:
        if self._update_timer:
            self._update_timer.cancel()
        self._update_timer = None
        self.changed.emit()
