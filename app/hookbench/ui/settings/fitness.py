"""The settings page for the tool-calling benchmark, which compares the calling modes."""

from pathlib import Path
from typing import override

from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QMenu, QWidget

from hookbench.engine.evals.fitness.cases import BUNDLED_CASES_PATH
from hookbench.engine.evals.fitness.comparison import FitnessReport
from hookbench.engine.models.base import CallingMode
from hookbench.engine.models.registry.profiles import STARTER_PROFILE, Profile
from hookbench.ui.engine_client.app_context import AppContext
from hookbench.ui.settings.fitness_chart import create_fitness_chart
from hookbench.ui.widgets.banners import create_empty_state
from hookbench.ui.widgets.controls import (
    ElidedLabel,
    add_menu_action,
    attach_menu,
    create_button,
    create_combo_box,
)
from hookbench.ui.widgets.dialogs import show_path_dialog
from hookbench.ui.widgets.layouts import create_column, create_row
from hookbench.ui.widgets.progress import JobView

_CASE_FILE_FILTER = "BFCL files (*.jsonl *.json)"


class FitnessSettings(QWidget):
    def __init__(self, app_context: AppContext) -> None:
        super().__init__()
        self._app_context = app_context
        self._case_files: tuple[Path, Path | None] = (BUNDLED_CASES_PATH, None)
        self._model_combo = create_combo_box("Model to measure", {})
        self._source_label = ElidedLabel(style_class="muted")
        self.job = JobView(app_context.bridge)
        start_button = create_button(
            "Measure",
            lambda: self.job.start_job("Starting", self._run_benchmark()),
            "play",
            "primary",
        )
        cases_button = attach_menu(create_button("Cases"), self._populate_cases_menu)
        hint = "Sends each case to the model in every calling mode. No tool is executed."
        self._chart: QWidget = create_empty_state("chart-bar", "Tool-calling benchmark", hint)
        toolbar = create_row(
            (self._model_combo, 1), cases_button, (self._source_label, 1), start_button
        )
        self._layout = create_column(toolbar, self.job, (self._chart, 1), spacing=12, margins=16)
        self.setLayout(self._layout)
        self.job.busy_changed.connect(start_button.setDisabled)
        self._set_case_files(BUNDLED_CASES_PATH)

    @override
    def showEvent(self, event: QShowEvent) -> None:
        selected = self._model_combo.currentText() or self._app_context.settings.model
        self._model_combo.clear()
        self._model_combo.addItems(list(self._get_profiles()))
        self._model_combo.setCurrentText(selected)

    def _get_profiles(self) -> dict[str, Profile]:
        return {
            profile.name: profile
            for profile in (STARTER_PROFILE, *self._app_context.settings.profiles)
        }

    def _populate_cases_menu(self, menu: QMenu) -> None:
        cases = self._case_files[0]
        add_menu_action(menu, "Bundled cases", lambda: self._set_case_files(BUNDLED_CASES_PATH))
        add_menu_action(
            menu,
            "BFCL case file…",
            lambda: show_path_dialog(
                self, "Choose the cases", self._set_case_files, _CASE_FILE_FILTER
            ),
        )
        answers_action = add_menu_action(
            menu,
            "Answer file…",
            lambda: show_path_dialog(
                self,
                "Choose the answers",
                lambda path: self._set_case_files(cases, path),
                _CASE_FILE_FILTER,
            ),
        )
        answers_action.setEnabled(cases != BUNDLED_CASES_PATH)

    def _set_case_files(self, cases: Path, answers: Path | None = None) -> None:
        self._case_files = (cases, answers)
        names = " and ".join(path.name for path in self._case_files if path)
        self._source_label.setText("Bundled cases" if cases == BUNDLED_CASES_PATH else names)

    async def _run_benchmark(self) -> None:
        profile = self._get_profiles()[self._model_combo.currentText()]
        report = await self._app_context.models.measure_fitness(
            profile, *self._case_files, self.job.report_progress, self._update_chart
        )
        self._update_chart(report)
        if not (best_mode := report.best_mode):
            self.job.status_banner.show_message("No mode made a verifiably correct call.", "warn")
            return
        usage = (
            "already use it"
            if best_mode == report.current_mode
            else f"use {report.current_mode} mode"
        )
        self.job.status_banner.show_message(
            f"{best_mode.capitalize()} mode scored best. Chats {usage}.",
            "good",
            "Save the best",
            lambda: self.job.start_job("Saving", self._save_calling_mode(profile, best_mode)),
        )

    async def _save_calling_mode(self, profile: Profile, mode: CallingMode) -> None:
        await self._app_context.models.save_calling_mode(profile, mode)
        await self._app_context.reload_settings()
        self.job.status_banner.show_message(f"Saved: {profile.name} now uses {mode} mode.", "good")

    def _update_chart(self, report: FitnessReport) -> None:
        chart = create_fitness_chart(report.scores, report.best_mode)
        self._layout.replaceWidget(self._chart, chart)
        self._chart.hide()
        self._chart.deleteLater()
        self._chart = chart
