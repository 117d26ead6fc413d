"""The editor of one function's prompt and config."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import override

from PySide6.QtCore import Signal
from PySide6.QtGui import QHideEvent, QKeySequence, QShortcut
from PySide6.QtWidgets import QMenu, QTabWidget, QWidget

from hookbench.engine.authoring.analysis import BufferAnalysis
from hookbench.engine.errors import UsageError
from hookbench.engine.prompts.config import DEFAULT_FORMAT
from hookbench.engine.prompts.diagnostics import Diagnostic
from hookbench.engine.prompts.editing.buffers import ConflictError, FileBuffer, FunctionBuffer
from hookbench.engine.prompts.editing.file_operations import is_bundled
from hookbench.engine.prompts.loader import FunctionFiles, LoadResult
from hookbench.engine.tools.base import Tool
from hookbench.engine.utils.diff import format_unified_diff
from hookbench.ui.engine_client.app_context import AppContext
from hookbench.ui.plugins.debounce import Debouncer
from hookbench.ui.plugins.dialogs import show_diff_dialog
from hookbench.ui.plugins.editor.config_form import ConfigForm
from hookbench.ui.plugins.editor.diagnostics_bar import DiagnosticsBar
from hookbench.ui.plugins.editor.disk_banner import DiskStatusBanner
from hookbench.ui.plugins.editor.document import FunctionDocument
from hookbench.ui.plugins.editor.find_bar import FindBar
from hookbench.ui.plugins.editor.source_view import SourceView, replace_text
from hookbench.ui.plugins.editor.syntax import SYNTAXES, highlight_config
from hookbench.ui.plugins.editor.template_view import TemplateView
from hookbench.ui.widgets.controls import (
    Callback,
    ElidedLabel,
    add_menu_action,
    configure_widget,
    create_button,
    create_icon_button,
    escape_mnemonics,
    format_tooltip,
)
from hookbench.ui.widgets.layouts import (
    create_column,
    create_frame,
    create_header,
    create_row,
    create_splitter,
)

_UPGRADE_DESCRIPTION = (
    "This is Semantic Kernel's current config schema. Comments move to _comments, and keys that "
    "have no effect move to _unused."
)


class FunctionEditor(QWidget):
    analyzed = Signal(object, object)
    """Emitted with two `LoadResult`s: the edited function and the saved one."""

    def __init__(
        self, app_context: AppContext, document: FunctionDocument, *extra_widgets: QWidget
    ) -> None:
        """`extra_widgets` are appended to the header."""
        super().__init__()
        self._app_context = app_context
        self._document = document
        self._is_updating_views = False
        self._analysis: BufferAnalysis | None = None
        self._saved_cache: tuple[FunctionBuffer, LoadResult] | None = None
        self.prompt = TemplateView("Prompt")
        self.config = SourceView("Config")
        self.config.setLineWrapMode(SourceView.LineWrapMode.NoWrap)
        self._views = (self.prompt, self.config)
        self._title = ElidedLabel(style_class="heading")
        self._form = ConfigForm(self.config)
        self._save_button = create_button("Save", self.save_function, "floppy-disk")
        self._revert_button = create_button("Revert", document.revert_edits, style_class="quiet")
        self._undo_button = create_icon_button(
            "arrow-u-up-left", "Undo", lambda: self._current_view.undo()
        )
        self._redo_button = create_icon_button(
            "arrow-u-up-right", "Redo", lambda: self._current_view.redo()
        )
        self._upgrade_button = create_button(
            "Upgrade…", self._show_upgrade_dialog, "magic-wand", "quiet", "Upgrade the config"
        )
        self.disk_banner = DiskStatusBanner(app_context, document, self.save_function)
        self.find_bar = FindBar(self.prompt)
        self.diagnostics_bar = DiagnosticsBar(self._upgrade_button)
        self._analyzer = Debouncer(app_context, self._analyze_buffer, self.disk_banner.show_error)
        self.tabs = configure_widget(QTabWidget(), name="Files")
        self.tabs.addTab(self.prompt, "")
        self.tabs.addTab(create_splitter((self._form, 1000), (self.config, 1000)), "")
        find_button = create_icon_button("magnifying-glass", "Find", self.find_bar.start_search)
        self.tabs.setCornerWidget(
            create_frame(
                create_row(
                    self._undo_button, self._redo_button, find_button, spacing=0, margins=(12, 2)
                )
            )
        )
        header_row = create_header(
            (self._title, 1), self._revert_button, self._save_button, *extra_widgets
        )
        self.setLayout(
            create_column(
                header_row,
                self.disk_banner,
                (self.tabs, 1),
                self.find_bar,
                self.diagnostics_bar,
                spacing=0,
            )
        )
        self.setEnabled(False)

        document.changed.connect(self._show_document)
        self.tabs.currentChanged.connect(self._on_tab_changed)
        self.diagnostics_bar.diagnostic_selected.connect(self._focus_diagnostic)
        for view in self._views:
            view.textChanged.connect(self._on_text_changed)
            view.undoAvailable.connect(self._update_undo_buttons)
            view.redoAvailable.connect(self._update_undo_buttons)
        commands: dict[str, Callback] = {
            "Ctrl+S": self.save_function,
            "Ctrl+F": self.find_bar.start_search,
            "Ctrl+H": partial(self.find_bar.start_search, with_replace=True),
            "F3": self.find_bar.select_next_match,
            "Shift+F3": partial(self.find_bar.select_next_match, backward=True),
            "F8": self.diagnostics_bar.select_next,
        }
        for keys, command in commands.items():
            QShortcut(QKeySequence(keys), self, command)

    async def open_function(self, files: FunctionFiles) -> None:
        self.setEnabled(False)
        await self._document.open_function(files)
        buffer = self._document.buffer
        assert buffer
        self._analysis = None
        self.prompt.inputs = ()
        self._form.clear_config()
        self.prompt.syntax = SYNTAXES[DEFAULT_FORMAT]
        highlighters = (
            self.prompt.syntax.create_highlighter(in_yaml=not files.config),
            highlight_config,
        )
        for view, text, highlight_line in zip(
            self._views, (*buffer.texts, ""), highlighters, strict=False
        ):
            view.set_text(text, highlight_line)
        self.tabs.setTabVisible(1, files.config is not None)
        self._title.setText(f"{files.plugin}.{files.name}")
        self.disk_banner.show_error("")
        self.setEnabled(True)
        self._show_document()
        self._on_tab_changed()

    def set_tools(self, tools: Sequence[Tool]) -> None:
        """Set the tools that a template can call, for completion and linting."""
        self.prompt.tools = tools
        self._analyzer.request_run()

    async def wait_for_analysis(self) -> None:
        """Wait until `analyzed` has been emitted for the latest edit."""
        await self._analyzer.wait_until_idle()

    def save_function(self, *strip_bom_paths: Path) -> None:
        async def write_files() -> None:
            try:
                await self._document.save_files(*strip_bom_paths)
            except ConflictError:
                await self.disk_banner.show_conflict_dialog()
            self.disk_banner.show_error("")

        if strip_bom_paths or self._save_button.isEnabled():
            self._app_context.spawn_task(write_files(), self.disk_banner.show_error)

    async def ensure_writable_copy(self) -> FunctionFiles:
        """Return the open function's files, first saving a bundled one as the user's copy."""
        if self._document.buffer and is_bundled(self._document.buffer.files):
            await self._document.save_files()
            await self.wait_for_analysis()
        if not self._document.buffer:
            raise UsageError("No function is open.")
        return self._document.buffer.files

    def focus_prompt(self) -> None:
        self.tabs.setCurrentIndex(0)
        self.prompt.setFocus()

    def populate_menu(self, menu: QMenu) -> None:
        file_buffers = self._document.buffer.buffers if self._document.buffer else ()
        if bom_paths := [file_buffer.path for file_buffer in file_buffers if file_buffer.has_bom]:
            add_menu_action(
                menu, "Save as plain UTF-8", partial(self.save_function, *bom_paths), "floppy-disk"
            )

    @override
    def hideEvent(self, event: QHideEvent) -> None:
        self._document.flush_drafts()

    @property
    def _current_view(self) -> SourceView:
        return self._views[self.tabs.currentIndex()]

    def _on_text_changed(self) -> None:
        if self.isEnabled() and not self._is_updating_views:
            self._document.set_texts(*(view.text for view in self._views))

    def _on_tab_changed(self) -> None:
        self.find_bar.set_view(self._current_view)
        self._update_undo_buttons()

    def _update_undo_buttons(self) -> None:
        self._undo_button.setEnabled(self._current_view.document().isUndoAvailable())
        self._redo_button.setEnabled(self._current_view.document().isRedoAvailable())

    def _show_document(self) -> None:
        buffer = self._document.buffer
        disk_buffer = self._document.disk_buffer
        if not (buffer and disk_buffer and self.isEnabled()):
            self.setEnabled(False)
            return
        self._is_updating_views = True
        for index, (view, file_buffer) in enumerate(zip(self._views, buffer.buffers, strict=False)):
            replace_text(view, file_buffer.text)
            view.setReadOnly(bool(file_buffer.read_error) and not file_buffer.is_modified)
            modified_marker = " •" if file_buffer.is_modified else ""
            self.tabs.setTabText(index, escape_mnemonics(file_buffer.path.name) + modified_marker)
        self._is_updating_views = False
        self._title.setToolTip(format_tooltip(str(buffer.files.function_path)))
        self._save_button.setText("Save a copy" if is_bundled(buffer.files) else "Save")
        self._save_button.setEnabled(buffer.is_modified or disk_buffer.is_deleted)
        self._revert_button.setVisible(buffer.is_modified)
        self._update_undo_buttons()
        self._analyzer.request_run()

    async def _analyze_buffer(self) -> None:
        buffer = self._document.buffer
        disk_buffer = self._document.disk_buffer
        if not (buffer and disk_buffer and self.isEnabled()):
            return
        cached = (
            self._saved_cache[1]
            if self._saved_cache and self._saved_cache[0] is disk_buffer
            else None
        )
        analysis = await self._app_context.plugins.analyze_buffer(buffer, cached, self.prompt.tools)
        self._saved_cache = disk_buffer, analysis.saved
        current_buffer = self._document.buffer
        if current_buffer and current_buffer.files == buffer.files and self.isEnabled():
            # After a further edit the positions are stale, and another analysis is pending.
            if current_buffer is buffer:
                self._show_analysis(analysis)
            self.analyzed.emit(analysis.edited, analysis.saved)

    def _show_analysis(self, analysis: BufferAnalysis) -> None:
        is_first_analysis = self._analysis is None
        self._analysis = analysis
        files = analysis.edited.files
        function = analysis.edited.function
        for view, path in zip(self._views, (files.prompt, files.config), strict=True):
            view.set_diagnostics(
                [diagnostic for diagnostic in analysis.diagnostics if diagnostic.path == path]
            )
        self.diagnostics_bar.set_diagnostics(analysis.diagnostics)
        self._upgrade_button.setVisible(analysis.upgraded_config is not None)
        self._form.set_config(analysis.config, function.template.variables if function else ())
        self.find_bar.update_match_count()
        if function:
            self._title.setText(function.full_name)
            self.prompt.inputs = function.inputs
            syntax = SYNTAXES[function.config.template_format]
            if syntax is not self.prompt.syntax:
                self.prompt.syntax = syntax
                self.prompt.set_highlighter(syntax.create_highlighter(in_yaml=not files.config))
        elif is_first_analysis:
            self._reveal_diagnostic(analysis.diagnostics[0])

    def _reveal_diagnostic(self, diagnostic: Diagnostic) -> None:
        in_config = self._analysis and diagnostic.path == self._analysis.edited.files.config
        self.tabs.setCurrentIndex(bool(in_config))
        self._current_view.reveal_diagnostic(diagnostic)

    def _focus_diagnostic(self, diagnostic: Diagnostic) -> None:
        self._reveal_diagnostic(diagnostic)
        self._current_view.setFocus()

    def _show_upgrade_dialog(self) -> None:
        async def show_dialog() -> None:
            await self.wait_for_analysis()
            if (
                self._document.buffer
                and self._analysis
                and (upgraded_text := self._analysis.upgraded_config)
            ):
                original = self._document.buffer.buffers[-1]
                diff = await self._app_context.run_in_thread(
                    format_unified_diff, original.path.name, original.text, upgraded_text
                )
                description = _UPGRADE_DESCRIPTION
                if original.has_bom:
                    description += " The byte order mark is removed."
                actions = {"Upgrade and save": partial(apply_upgrade, original, upgraded_text)}
                show_diff_dialog(self, "Upgrade the config", description, diff, actions)

        def apply_upgrade(original: FileBuffer, upgraded_text: str) -> None:
            if self.config.text == original.text:
                replace_text(self.config, upgraded_text)
                self.save_function(original.path)
            else:  # The file changed on disk while the dialog was open.
                self._show_upgrade_dialog()

        self._app_context.spawn_task(show_dialog())
