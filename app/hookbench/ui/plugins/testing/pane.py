"""The Tests tab, which runs a function's test cases against the selected models."""

from collections.abc import Awaitable, Callable
from typing import override

from PySide6.QtCore import QEvent, Signal
from PySide6.QtWidgets import QProgressBar, QStackedWidget, QWidget

from hookbench.engine.authoring.run_setup import build_run_setup
from hookbench.engine.authoring.runs import CompletedRun
from hookbench.engine.errors import FileError
from hookbench.engine.evals.prompt_tests.cases import PromptTestCase
from hookbench.engine.evals.prompt_tests.results import CaseResult, format_summary
from hookbench.engine.evals.prompt_tests.runner import PromptTestPlan
from hookbench.engine.evals.prompt_tests.suites import Suite
from hookbench.engine.prompts.loader import FunctionFiles, LoadResult
from hookbench.ui.engine_client.app_context import AppContext
from hookbench.ui.engine_client.latest_task import LatestTask
from hookbench.ui.engine_client.live_chat import LiveChat
from hookbench.ui.engine_client.prompt_test_model import TestRunModel
from hookbench.ui.plugins.testing.details import CaseDetails
from hookbench.ui.plugins.testing.file_dialog import TestsFileDialog
from hookbench.ui.plugins.testing.grid import CaseGrid
from hookbench.ui.plugins.testing.models_button import ModelsButton
from hookbench.ui.plugins.testing.save_dialog import SaveAsTestDialog
from hookbench.ui.widgets.banners import Banner, create_empty_state
from hookbench.ui.widgets.controls import (
    ElidedLabel,
    configure_widget,
    create_button,
    format_tooltip,
)
from hookbench.ui.widgets.dialogs import open_dialog
from hookbench.ui.widgets.layouts import create_column, create_frame, create_row, create_splitter


class TestsPane(QWidget):
    changed = Signal()
    """Emitted when the run state, the cases or the traced chat change."""
    case_added = Signal()
    """Emitted when a run has been saved as a test case."""

    def __init__(
        self,
        app_context: AppContext,
        wait_for_analysis: Callable[[], Awaitable[None]],
        ensure_writable_copy: Callable[[], Awaitable[FunctionFiles]],
    ) -> None:
        super().__init__()
        self.live: LiveChat | None = None
        self.cases: list[PromptTestCase] = []
        self._app_context = app_context
        self._wait_for_analysis = wait_for_analysis
        self._ensure_writable_copy = ensure_writable_copy
        self._loaded: LoadResult | None = None
        self._run_model = TestRunModel(app_context.bridge)
        self._run_models: dict[str, TestRunModel] = {}
        self._traced_conversation = ""
        self._trace_task = LatestTask(app_context.bridge)
        self.grid = CaseGrid()
        self.details = CaseDetails()
        self.banner = Banner()
        self._models_button = ModelsButton(app_context)
        self.summary_label = ElidedLabel(style_class="muted")
        self._progress_bar = configure_widget(
            QProgressBar(textVisible=False), name="Progress of the tests"
        )
        hint = "Run the prompt and save its reply as a test, or write test cases in YAML."
        write_row = create_row(
            None, create_button("Write a test…", self.edit_tests, "pencil-simple"), None
        )
        self._stack = QStackedWidget()
        self._stack.addWidget(create_empty_state("flask", "No tests yet", hint, write_row))
        grid = create_frame(create_column(self.grid, margins=(8, 0)))
        self._stack.addWidget(create_splitter((grid, 200), (self.details, 300), vertical=True))
        edit_button = create_button(
            "Edit…", self.edit_tests, "pencil-simple", "quiet", "Edit the tests…"
        )
        footer = create_frame(
            create_row(self._models_button, (self.summary_label, 1), edit_button, margins=(8, 2)),
            "footer",
        )
        banner_layout = create_column(self.banner, margins=(8, 0))
        self.setLayout(
            create_column((self._stack, 1), banner_layout, self._progress_bar, footer, spacing=0)
        )

        self._models_button.changed.connect(self._update_results)
        self.grid.selection_changed.connect(self._update_details)
        self.details.changed.connect(self._update_trace)
        self.details.closed.connect(self.grid.clearSelection)
        self.details.run_requested.connect(lambda: self.start_run(self._selected_case))
        self.details.edit_requested.connect(lambda: self.edit_tests(self._selected_case))

    @property
    def is_running(self) -> bool:
        return self._run_model.is_running

    def clear_function(self) -> None:
        self._loaded = None
        self.cases = []
        self.banner.show_message("")
        self._update_results()

    def set_function(self, edited: LoadResult) -> None:
        """Set the function under test, including its unsaved edits."""
        is_new = not self._loaded or self._loaded.files != edited.files
        self._loaded = edited
        if (name := f"{edited.files.plugin}.{edited.files.name}") not in self._run_models:
            self._run_models[name] = TestRunModel(self._app_context.bridge)
            self._run_models[name].changed.connect(self._update_results)
        self._run_model = self._run_models[name]
        self._update_results()
        if is_new and self.isVisible():
            self._app_context.spawn_task(self._reload_cases())

    def start_run(self, only_case: PromptTestCase | None = None) -> None:
        async def run_latest(run_model: TestRunModel) -> None:
            await self._wait_for_analysis()
            await self._reload_cases()
            loaded = self._loaded
            settings = self._app_context.settings
            cases = [case for case in self.cases if not only_case or case.name == only_case.name]
            if (
                loaded
                and loaded.function
                and cases
                and run_model is self._run_model
                and not run_model.is_running
            ):
                models = [build_run_setup(name, settings) for name in self._models_button.models]
                judge = (
                    build_run_setup(name, settings) if (name := self._models_button.judge) else None
                )
                suite = Suite(loaded.function, loaded.files.function_path, cases)
                await run_model.run_plan(
                    PromptTestPlan([suite], models, judge, build_run_setup("", settings))
                )
                self._select_first_failure()

        self._app_context.spawn_task(run_latest(self._run_model), self.banner.show_message)

    def stop_run(self) -> None:
        self._run_model.stop_run()

    def edit_tests(self, case: PromptTestCase | None = None, line: int | None = None) -> None:
        if self._loaded:
            line_number = case.line if case else line
            dialog = TestsFileDialog(
                self, self._app_context, self._loaded, self._ensure_writable_copy, line_number
            )
            dialog.accepted.connect(lambda: self._app_context.spawn_task(self._reload_cases()))
            open_dialog(dialog)

    def save_as_test(self, run: CompletedRun) -> None:
        async def show_new_case() -> None:
            await self._wait_for_analysis()
            await self._reload_cases()
            self.grid.select_cell(len(self.cases) - 1, 0)
            self.case_added.emit()

        async def show_dialog() -> None:
            await self._reload_cases()
            used_names = {case.name for case in self.cases}
            dialog = SaveAsTestDialog(
                self, self._app_context, run, self._ensure_writable_copy, used_names
            )
            dialog.accepted.connect(lambda: self._app_context.spawn_task(show_new_case()))
            open_dialog(dialog)

        self._app_context.spawn_task(show_dialog())

    @override
    def event(self, event: QEvent) -> bool:
        """Reload the cases on show and activation, since the file may have changed on disk."""
        if event.type() in (QEvent.Type.Show, QEvent.Type.WindowActivate):
            self._app_context.spawn_task(self._reload_cases())
        return super().event(event)

    @property
    def _column_models(self) -> list[str]:
        return self._models_button.models or [""]

    @property
    def _selected_case(self) -> PromptTestCase | None:
        return self.cases[selected_cell[0]] if (selected_cell := self.grid.selected_cell) else None

    async def _reload_cases(self) -> None:
        if not self._loaded:
            return
        files = self._loaded.files
        load_error = None
        try:
            cases = await self._app_context.plugins.load_cases(files)
        except FileError as error:
            cases = []
            load_error = error
        if self._loaded and self._loaded.files == files:
            self.cases = cases
            self._show_load_error(load_error)
            self._update_results()

    def _show_load_error(self, error: FileError | None) -> None:
        if error:
            location = f"{error.path.name}, line {error.line}" if error.line else error.path.name
            self.banner.show_message(
                f"{location}: {error.reason}.",
                "bad",
                "Fix…",
                lambda: self.edit_tests(None, error.line),
            )
        else:
            self.banner.show_message("")

    def _is_stale(self, result: CaseResult, case: PromptTestCase) -> bool:
        function = self._loaded and self._loaded.function
        return not function or function.digest != result.function.digest or case != result.case

    def _update_results(self) -> None:
        run_model = self._run_model
        columns = self._column_models
        self.grid.set_headers([case.name for case in self.cases], columns)
        results: dict[int, CaseResult] = {}
        any_stale = False
        for case_index, case in enumerate(self.cases):
            for model_index, model in enumerate(columns):
                result = run_model.get_result(case, model)
                is_stale = bool(result and self._is_stale(result, case))
                self.grid.set_result(case_index, model_index, result, is_stale=is_stale)
                any_stale |= is_stale
                if result:
                    results[id(result)] = result
        finished_count = sum(len(c.attempts) for c in run_model.latest_results)
        total_count = sum(c.run_count for c in run_model.latest_results)
        if run_model.is_running:
            text = run_model.activity or (
                f"{finished_count:,} of {total_count:,} runs" if total_count else "Starting"
            )
        else:
            text = "Edited since this run" if any_stale else format_summary(results.values())
        self.summary_label.setText(text)
        self.summary_label.setToolTip(format_tooltip(text))
        self._progress_bar.setVisible(run_model.is_running)
        self._progress_bar.setRange(0, total_count)
        self._progress_bar.setValue(finished_count)
        self._stack.setCurrentIndex(bool(self.cases or self.banner.text))
        self.details.run_button.setEnabled(not run_model.is_running)
        self._update_details()
        self.changed.emit()

    def _select_first_failure(self) -> None:
        if self.grid.selected_cell:
            return
        for case_index, case in enumerate(self.cases):
            for model_index, model in enumerate(self._column_models):
                result = self._run_model.get_result(case, model)
                if result and result.status in ("failed", "error", "blocked"):
                    self.grid.select_cell(case_index, model_index)
                    return

    def _update_details(self) -> None:
        selected_cell = self.grid.selected_cell
        self.details.setVisible(selected_cell is not None)
        if selected_cell:
            case = self.cases[selected_cell[0]]
            self.details.set_case(
                case, self._run_model.get_result(case, self._column_models[selected_cell[1]])
            )
        self._update_trace()

    def _update_trace(self) -> None:
        async def open_chat() -> None:
            self.live = (
                await self._app_context.chats.open_chat(conversation_id)
                if conversation_id
                else None
            )
            self.changed.emit()

        attempt = self.details.attempt if self.grid.selected_cell else None
        conversation_id = attempt.conversation_id if attempt else ""
        if conversation_id != self._traced_conversation:
            self._traced_conversation = conversation_id
            self._trace_task.start(open_chat(), self.banner.show_message)
