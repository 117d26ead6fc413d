"""The menus and dialogs that export and import traces, and their progress bar."""

from functools import partial
from pathlib import Path

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QCheckBox, QDialog, QMenu

from hookbench.engine.errors import HookbenchError
from hookbench.engine.traces.exports.export import FILE_SUFFIXES, ExportFormat
from hookbench.ui.engine_client.app_context import AppContext
from hookbench.ui.widgets.controls import (
    add_menu_action,
    configure_widget,
    create_button,
    create_label,
    create_line_edit,
)
from hookbench.ui.widgets.dialogs import open_dialog, show_path_dialog
from hookbench.ui.widgets.layouts import create_column, create_form, create_row
from hookbench.ui.widgets.progress import JobView

_FORMATS: dict[ExportFormat, tuple[str, str]] = {
    "jsonl": ("Signed JSONL", "lock-simple"),
    "html": ("HTML report", "browser"),
    "records": ("Records only (no content)", "list-dashes"),
    "otlp": ("OpenTelemetry spans", "chart-bar-horizontal"),
}
_INCLUDE_CONTENT_LABEL = "Include messages, arguments and results"


class ImportExportBar(JobView):
    """Runs one export or import at a time. A `turn` argument limits an export to that turn."""

    imported = Signal(str)
    """Emitted with the id of the read-only conversation that an import created."""

    def __init__(self, app_context: AppContext) -> None:
        super().__init__(app_context.bridge)
        self._app_context = app_context
        self.last_imported_id = ""

    def populate_menu(self, menu: QMenu, conversation_id: str, turn: int | None = None) -> None:
        for export_format, (text, icon_name) in _FORMATS.items():
            add_menu_action(
                menu,
                f"{text}…",
                partial(self.open_export_dialog, conversation_id, turn, export_format),
                icon_name,
            )
        menu.addSeparator()
        add_menu_action(
            menu,
            "Send to a collector…",
            partial(self._open_collector_dialog, conversation_id, turn),
            "broadcast",
        )

    def open_export_dialog(
        self, conversation_id: str, turn: int | None = None, export_format: ExportFormat = "jsonl"
    ) -> None:
        async def export_to_path(path: Path) -> None:
            await self._app_context.traces.export_trace(
                conversation_id, path, export_format, turn, self.report_progress
            )
            self.status_banner.show_message(f"Exported to {path}", "good")

        format_name, _ = _FORMATS[export_format]
        suffix = FILE_SUFFIXES[export_format]
        stem = f"trace-{conversation_id}-turn-{turn}" if turn else f"trace-{conversation_id}"
        show_path_dialog(
            self,
            f"Export turn {turn}" if turn else "Export the trace",
            lambda path: self.start_job("Exporting", export_to_path(path)),
            f"{format_name} (*{suffix})",
            save_as=f"{stem}{suffix}",
        )

    def open_import_dialog(self) -> None:
        show_path_dialog(
            self,
            "Import a trace",
            lambda path: self.start_job("Importing", self._import_file(path)),
            "Signed JSONL (*.jsonl)",
        )

    async def _import_file(self, path: Path) -> None:
        try:
            result = await self._app_context.traces.import_trace(path, self.report_progress)
        except HookbenchError as error:
            self.status_banner.show_message(f"Not imported: {error}")
            return
        self.last_imported_id = result.conversation_id
        self.imported.emit(result.conversation_id)
        signer = "this installation" if result.is_local_signer else f"the key {result.signer}"
        self.status_banner.show_message(f"Verified {path.name}: signed by {signer}.", "good")

    def _open_collector_dialog(self, conversation_id: str, turn: int | None) -> None:

        async def send_to_collector(url: str, include_content: bool) -> None:
            span_count = await self._app_context.traces.send_spans(
                conversation_id,
                url,
                turn=turn,
                include_content=include_content,
                sink=self.report_progress,
            )
            self._app_context.save_ui_state("collector", url)
            self.status_banner.show_message(f"Sent {span_count:,} spans to {url}", "good")

        dialog = configure_widget(
            QDialog(self), windowTitle="Send to a collector", minimumWidth=460
        )
        url_field = create_line_edit(
            "Address", self._app_context.load_ui_state("collector"), "http://localhost:4318"
        )
        content_checkbox = configure_widget(
            QCheckBox(_INCLUDE_CONTENT_LABEL), name=_INCLUDE_CONTENT_LABEL
        )
        send_button = create_button("Send", dialog.accept, style_class="primary")
        send_button.setDefault(True)
        send_button.setEnabled(bool(url_field.text()))
        url_field.textChanged.connect(lambda text: send_button.setEnabled(bool(text.strip())))
        description = (
            "Any receiver of OTLP over HTTP, such as Jaeger or the OpenTelemetry Collector."
        )
        dialog.setLayout(
            create_column(
                create_label(dialog.windowTitle(), "heading"),
                create_label(description, "muted", wrap=True),
                create_form(("Address", url_field), ("", content_checkbox)),
                create_row(None, create_button("Cancel", dialog.reject), send_button),
                spacing=12,
                margins=20,
            )
        )
        dialog.accepted.connect(
            lambda: self.start_job(
                "Sending", send_to_collector(url_field.text().strip(), content_checkbox.isChecked())
            )
        )
        open_dialog(dialog)
