"""The dialog that edits a function's tests file."""

from collections.abc import Awaitable, Callable
from typing import override

from PySide6.QtCore import QTimer
from PySide6.QtGui import QKeySequence, QShortcut, QTextCursor
from PySide6.QtWidgets import QDialog, QWidget

from hookbench.engine.errors import FileError
from hookbench.engine.evals.prompt_tests.assertions import ASSERTION_KINDS
from hookbench.engine.evals.prompt_tests.case_writer import (
    build_example_file,
)
from hookbench.engine.prompts.case_paths import find_tests_file
from hookbench.engine.prompts.diagnostics import Diagnostic
from hookbench.engine.prompts.editing.buffers import ConflictError
from hookbench.engine.prompts.loader import FunctionFiles, LoadResult
from hookbench.engine.utils.files import TextFile
from hookbench.engine.utils.pluralize import format_count
from hookbench.ui.engine_client.app_context import AppContext
from hookbench.ui.engine_client.latest_task import LatestTask
from hookbench.ui.plugins.editor.source_view import SourceView
from hookbench.ui.widgets.banners import Banner
from hookbench.ui.widgets.controls import (
    ElidedLabel,
    configure_widget,
    create_button,
    create_label,
    format_tooltip,
)
from hookbench.ui.widgets.dialogs import show_confirmation
from hookbench.ui.widgets.layouts import create_column, create_frame, create_row
from hookbench.ui.widgets.text_views import create_pattern_highlighter

_VALIDATION_DELAY_MS = 300
_HELP_TEXT = (
    f"Assertions for a prompt or a reply: {', '.join(ASSERTION_KINDS)}. Negate one with not_."
)
_highlight_yaml = create_pattern_highlighter(
    (r"(?<![^\s{\[,])[A-Za-z_]\w*+(?=:(?:\s|$))", "accent"),
    (rf"\b(?:not_)?(?:{'|'.join(ASSERTION_KINDS)})(?=:(?:\s|$))", "good"),
    (r"^\s*#.*", "muted"),
)


class TestsFileDialog(QDialog):
    def __init__(
        self,
        parent: QWidget,
        app_context: AppContext,
        loaded: LoadResult,
        ensure_writable_copy: Callable[[], Awaitable[FunctionFiles]],
        line: int | None,
    ) -> None:
        super().__init__(parent)
        title = f"Tests of {loaded.files.plugin}.{loaded.files.name}"
        configure_widget(self, windowTitle=title).resize(840, 600)
        self._app_context = app_context
        self._ensure_writable_copy = ensure_writable_copy
        self._path = find_tests_file(loaded.files.prompt)
        self._original_file = TextFile("")
        self._validation_task = LatestTask(app_context.bridge, owner=self)
        self.source = SourceView("Tests file")
        self.validation_banner = Banner()
        self.banner = Banner()
        self._count_label = ElidedLabel(style_class="muted")
        self._count_label.setToolTip(format_tooltip(str(self._path)))
        self._save_button = create_button("Save tests", self.save_file, style_class="primary")
        buttons = create_row(
            (self._count_label, 1), create_button("Cancel", self.reject), self._save_button
        )
        top = create_column(
            ElidedLabel(title, "heading"), create_label(_HELP_TEXT, "muted", wrap=True), spacing=4
        )
        editor = create_frame(create_column(self.source, margins=2), "card")
        self.setLayout(
            create_column(
                top,
                (editor, 1),
                self.validation_banner,
                self.banner,
                buttons,
                spacing=12,
                margins=20,
            )
        )
        timer = QTimer(self, singleShot=True, interval=_VALIDATION_DELAY_MS)
        timer.timeout.connect(self._start_validation)
        self.source.document().contentsChange.connect(lambda *_: timer.start())
        QShortcut(QKeySequence.StandardKey.Save, self, self.save_file)
        for control in (self.source, self._save_button):
            control.setEnabled(False)  # Enabled once the file has been read.
        app_context.spawn_task(self._load_file(loaded, line), self.banner.show_message, owner=self)

    def save_file(self, overwrite: bool = False) -> None:
        async def write_file(text: str) -> None:
            path = find_tests_file((await self._ensure_writable_copy()).prompt)
            try:
                await self._app_context.plugins.save_tests_file(
                    path, self._original_file, text, overwrite=overwrite
                )
            except ConflictError as error:
                message = f"{path.name} {error.reason}."
                self.banner.show_message(
                    message, "warn", "Overwrite", lambda: self.save_file(overwrite=True)
                )
            else:
                self.accept()

        if self._save_button.isEnabled():
            self._app_context.spawn_task(
                write_file(self.source.text), self.banner.show_message, owner=self
            )

    @override
    def reject(self) -> None:
        if self.source.document().isModified():
            text = f"Your changes to {self._path.name} are not saved."
            show_confirmation(self, "Discard the changes?", text, "Discard", super().reject)
        else:
            super().reject()

    async def _load_file(self, loaded: LoadResult, line: int | None) -> None:
        self._original_file = await self._app_context.plugins.read_tests_file(self._path)
        inputs = [variable.name for variable in loaded.function.inputs] if loaded.function else []
        self.source.set_text(
            self._original_file.text or build_example_file(inputs), _highlight_yaml
        )
        block = self.source.document().findBlockByNumber(
            min(line or 1, self.source.blockCount()) - 1
        )
        self.source.setTextCursor(QTextCursor(block))
        self.source.centerCursor()
        for control in (self.source, self._save_button):
            control.setEnabled(True)
        self.source.setFocus()

    def _start_validation(self) -> None:
        async def validate_text(text: str) -> None:
            try:
                cases = await self._app_context.plugins.parse_cases(text, self._path)
            except FileError as error:
                self.source.set_diagnostics([Diagnostic.from_file_error(error)])
                location = f"Line {error.line}: " if error.line else ""
                self.validation_banner.show_message(f"{location}{error.reason}.")
            else:
                self.source.set_diagnostics([])
                self.validation_banner.show_message("")
                self._count_label.setText(
                    f"{format_count(len(cases), 'case')} in {self._path.name}"
                )

        self._validation_task.start(validate_text(self.source.text))
