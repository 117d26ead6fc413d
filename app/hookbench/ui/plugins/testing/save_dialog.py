"""The dialog that saves a run as a test case."""

import asyncio
from collections.abc import Awaitable, Callable, Collection
from itertools import count
from textwrap import shorten

from PySide6.QtWidgets import QCheckBox, QDialog, QWidget

from hookbench.engine.authoring.runs import CompletedRun
from hookbench.engine.evals.prompt_tests.case_writer import Expectation
from hookbench.engine.prompts.loader import FunctionFiles
from hookbench.ui.engine_client.app_context import AppContext
from hookbench.ui.plugins.runner.input_form import format_input_values
from hookbench.ui.widgets.banners import Banner
from hookbench.ui.widgets.controls import (
    ElidedLabel,
    configure_widget,
    create_button,
    create_combo_box,
    create_label,
    create_line_edit,
    escape_mnemonics,
)
from hookbench.ui.widgets.layouts import create_column, create_form, create_row
from hookbench.ui.widgets.text_views import CodeView

_ASSERTION_LABELS = {
    "contains": ("contains", "Keep only the text that every correct reply contains."),
    "equals": ("is exactly", "Leading and trailing whitespace is ignored."),
    "pattern": ("matches a pattern", "A regular expression, which may match anywhere."),
    "judge": ("meets a judge's criterion", "State the criterion in one sentence."),
}
_MAX_NAME_LENGTH = 40


class SaveAsTestDialog(QDialog):
    def __init__(
        self,
        parent: QWidget,
        app_context: AppContext,
        run: CompletedRun,
        ensure_writable_copy: Callable[[], Awaitable[FunctionFiles]],
        used_names: Collection[str],
    ) -> None:
        super().__init__(parent)
        configure_widget(self, windowTitle="Save as test").resize(520, 400)
        self._app_context = app_context
        self._run = run
        self._ensure_writable_copy = ensure_writable_copy
        self._name_field = create_line_edit(
            "Name of the test", _suggest_unique_name(run, used_names)
        )
        self._kind_box = create_combo_box(
            "The reply", {kind: text for kind, (text, _) in _ASSERTION_LABELS.items()}
        )
        self._expected_field = CodeView("Expected", "", editable=True)
        self._hint_label = create_label(style_class="muted", wrap=True)
        self._call_checkboxes = {
            tool: configure_widget(
                QCheckBox(escape_mnemonics(f"The model calls {tool}")),
                name=f"Calls {tool}",
                checked=True,
            )
            for tool in run.tools
        }
        self._save_task: asyncio.Task[None] | None = None
        self.banner = Banner()
        self._save_button = create_button("Save test", self._start_saving, style_class="primary")
        self._save_button.setDefault(True)
        fields = create_form(
            ("Name", self._name_field),
            ("Inputs", ElidedLabel(format_input_values(run.inputs))),
            ("The reply", self._kind_box),
            (
                "",
                create_column(
                    self._expected_field,
                    self._hint_label,
                    *self._call_checkboxes.values(),
                    spacing=4,
                ),
            ),
        )
        buttons = create_row(None, create_button("Cancel", self.reject), self._save_button)
        title = create_label("Save as test", "heading")
        self.setLayout(
            create_column(title, (fields, 1), self.banner, buttons, spacing=12, margins=20)
        )
        self._kind_box.currentIndexChanged.connect(self._suggest_expected_value)
        self._suggest_expected_value()
        self._name_field.selectAll()

    def _suggest_expected_value(self) -> None:
        kind = self._kind_box.currentData()
        self._hint_label.setText(_ASSERTION_LABELS[kind][1])
        if self._expected_field.text in ("", self._run.reply.strip()):
            is_literal = kind in ("contains", "equals")
            self._expected_field.set_text(self._run.reply.strip() if is_literal else "")

    def _start_saving(self) -> None:
        name = self._name_field.text()
        kind = self._kind_box.currentData()
        value = self._expected_field.text.strip()
        expectations = [Expectation("reply", kind, value)] if value else []
        expectations += (
            Expectation("reply", "called", tool)
            for tool, checkbox in self._call_checkboxes.items()
            if checkbox.isChecked()
        )

        async def save_case() -> None:
            plugins = self._app_context.plugins
            if error_message := await plugins.get_assertion_error(kind, value):
                self.banner.show_message(f"The pattern is not valid: {error_message}.")
                return
            files = await self._ensure_writable_copy()
            await plugins.add_case(files, name, self._run.inputs, expectations)
            self.accept()

        if not name.strip():
            self.banner.show_message("Enter a name for the test.", "warn")
        elif not expectations:
            self.banner.show_message("Enter an expected value for the reply.", "warn")
        elif not self._save_task or self._save_task.done():
            self._save_task = self._app_context.spawn_task(
                save_case(), self.banner.show_message, owner=self
            )


def _suggest_unique_name(run: CompletedRun, used_names: Collection[str]) -> str:
    stem = (
        shorten(next(iter(run.inputs.values()), "")[:1000], _MAX_NAME_LENGTH, placeholder="")
        or "Case"
    )
    names = (f"{stem} {n}" if n > 1 else stem for n in count(1))
    return next(name for name in names if name not in used_names)
