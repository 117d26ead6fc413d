"""Replays stored conversations under the policy in the editor."""

from PySide6.QtWidgets import QDialog, QHeaderView, QTreeWidgetItem, QWidget

from hookbench.engine.traces.replay.report import ReplayReport
from hookbench.engine.utils.json_values import Json
from hookbench.engine.utils.pluralize import format_count
from hookbench.ui.engine_client.app_context import AppContext
from hookbench.ui.widgets.controls import (
    configure_widget,
    create_button,
    create_label,
    create_table,
    format_tooltip,
)
from hookbench.ui.widgets.layouts import create_column, create_row
from hookbench.ui.widgets.progress import JobView

MAX_CONVERSATIONS = 100
_MAX_ROWS = 200
_DESCRIPTION = (
    "Replays each conversation's trace under the policy in the editor, including unsaved changes. "
    "No model or tool is called."
)


class ReplayDialog(QDialog):
    def __init__(self, parent: QWidget, app_context: AppContext, document: Json) -> None:
        super().__init__(parent)
        configure_widget(self, windowTitle="Try on past conversations").resize(860, 520)
        self._app_context = app_context
        self.job = JobView(app_context.bridge)
        self.rows = create_table(
            "Verdicts that would change", "Step", "Subject", "Recorded verdict", "New verdict"
        )
        self.rows.setRootIsDecorated(True)
        self.rows.setColumnWidth(0, 250)
        self.rows.header().setSectionResizeMode(3, QHeaderView.ResizeMode.Stretch)
        for index in (1, 2):
            self.rows.setColumnWidth(index, 170)
        self.setLayout(
            create_column(
                create_label(self.windowTitle(), "heading"),
                create_label(_DESCRIPTION, "muted", wrap=True),
                self.job,
                (self.rows, 1),
                create_row(None, create_button("Close", self.reject)),
                spacing=12,
                margins=20,
            )
        )
        self.job.start_job("Replaying", self._run_replay(document))

    async def _run_replay(self, document: Json) -> None:
        replay = await self._app_context.policy.replay_conversations(
            document, MAX_CONVERSATIONS, self.job.report_progress
        )
        for name, report in replay.reports:
            if report.changed or report.unreplayable:
                self._add_report(name, report)
        reports = [report for _, report in replay.reports]
        color_role = "warn" if any(report.changed for report in reports) else "good"
        self.job.status_banner.show_message(
            _format_summary(reports, replay.total_count), color_role
        )

    def _add_report(self, name: str, report: ReplayReport) -> None:
        def add_row(*cells: str) -> None:
            item = QTreeWidgetItem(group, cells)
            item.setFirstColumnSpanned(len(cells) == 1)
            for index, cell in enumerate(cells):
                item.setToolTip(index, format_tooltip(cell))

        group = QTreeWidgetItem(self.rows, [name])
        group.setFirstColumnSpanned(True)
        for change in report.changed[:_MAX_ROWS]:
            step = f"Turn {change.turn}, {change.point}"
            add_row(step, change.subject, str(change.before), str(change.after))
            if change is report.diverged:
                add_row(f"Replay diverges here. {change.diverges}")
        if (omitted_count := len(report.changed) - _MAX_ROWS) > 0:
            add_row(f"{omitted_count:,} more. `hookbench trace replay` lists them all.")
        for reason in dict.fromkeys(step.reason for step in report.unreplayable):
            count = sum(step.reason == reason for step in report.unreplayable)
            add_row(f"{reason} ({format_count(count, 'step')})")
        group.setExpanded(bool(report.changed))


def _format_summary(reports: list[ReplayReport], total_count: int) -> str:
    if not reports:
        return "There are no conversations to replay."
    changed_count = sum(len(report.changed) for report in reports)
    steps = format_count(sum(report.steps for report in reports), "step")
    scope = format_count(len(reports), "conversation")
    if total_count > len(reports):
        scope = f"the latest {scope}"
    return f"{format_count(changed_count, 'verdict')} would change, in {steps} of {scope}."
