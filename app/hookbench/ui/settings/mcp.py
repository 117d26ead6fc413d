"""The settings page that adds MCP servers from JSON and shows their status."""

import asyncio
import shlex
from pathlib import Path

from PySide6.QtCore import QSignalBlocker, QTimer
from PySide6.QtWidgets import QListWidget, QListWidgetItem, QStackedWidget, QWidget

from hookbench.engine.errors import FileError
from hookbench.engine.hooks.approvals.formatting import escape_invisible_characters
from hookbench.engine.tools.mcp.config import McpConfig, parse_server_configs
from hookbench.engine.tools.mcp.server import McpStatus
from hookbench.ui.engine_client.app_context import AppContext
from hookbench.ui.widgets.banners import Banner, StatusIndicator, StatusLabel
from hookbench.ui.widgets.controls import ElidedLabel, configure_widget, create_button, create_label
from hookbench.ui.widgets.dialogs import show_confirmation
from hookbench.ui.widgets.layouts import create_column, create_frame, create_row
from hookbench.ui.widgets.text_views import CodeView, create_pattern_highlighter, highlight_json
from hookbench.ui.widgets.theme import get_icon

_STATE_INDICATORS = {
    "off": StatusIndicator("minus-circle", "disabled", "muted"),
    "idle": StatusIndicator("circle", "starts when needed", "muted"),
    "starting": StatusIndicator("spinner-gap", "starting", "accent"),
    "running": StatusIndicator("check-circle", "running", "good"),
    "failed": StatusIndicator("warning-circle", "failed", "bad"),
}
_EXAMPLE = '{"mcpServers": {"time": {"command": "uvx", "args": ["mcp-server-time"]}}}'
_NO_KEYCHAIN_WARNING = (
    "This system has no keychain, so the secrets last until you quit. "
    "Use ${NAME} to read one from the environment."
)
_POLL_INTERVAL_MS = 500
_highlight_headings = create_pattern_highlighter(
    (r"^(Command|Address|Tools|Standard error)$", "accent")
)


class McpSettings(QWidget):
    def __init__(self, app_context: AppContext) -> None:
        super().__init__()
        self._app_context = app_context
        self._statuses: list[McpStatus] = []
        self._poll_task: asyncio.Task[None] | None = None
        self.server_list = configure_widget(QListWidget(), "card", "MCP servers", maximumWidth=220)
        self.json_editor = CodeView("Server JSON", "", editable=True)
        self.details = CodeView("Server details", "code")
        self.json_editor.set_text("", highlight_json)
        self.json_editor.setPlaceholderText(_EXAMPLE)
        self._name_label = ElidedLabel(style_class="heading")
        self.state_label = StatusLabel()
        self._error_banner = Banner()
        self.status = Banner()
        description = (
            "Paste the mcpServers JSON from a server's instructions. "
            "Its secrets are stored in the keychain."
        )
        add_layout = create_column(
            create_label(description, "muted", wrap=True),
            self.json_editor,
            create_row(None, create_button("Add…", self._confirm_add, "plus", "primary")),
        )
        buttons = create_row(
            create_button("Remove…", self._confirm_remove, "trash"),
            None,
            create_button("Restart", self._restart_server, "arrow-clockwise"),
        )
        details_layout = create_column(
            create_row((self._name_label, 1), self.state_label),
            self._error_banner,
            self.details,
            buttons,
        )
        self._stack = QStackedWidget()
        self._stack.addWidget(create_frame(add_layout))
        self._stack.addWidget(create_frame(details_layout))
        self.setLayout(
            create_row(
                self.server_list,
                (create_column((self._stack, 1), self.status), 1),
                spacing=16,
                margins=16,
            )
        )
        self.server_list.currentRowChanged.connect(self._show_selected_server)
        timer = QTimer(self, interval=_POLL_INTERVAL_MS)
        timer.timeout.connect(self._poll_statuses)
        timer.start()
        self._populate_list("")
        self._poll_statuses()

    @property
    def _selected_status(self) -> McpStatus | None:
        index = self.server_list.currentRow()
        return self._statuses[index] if 0 <= index < len(self._statuses) else None

    def _poll_statuses(self, selected_name: str | None = None) -> None:
        if self._poll_task and not self._poll_task.done() and not selected_name:
            return
        self._poll_task = self._app_context.spawn_task(
            self._update_statuses(selected_name), self.status.show_message, owner=self
        )

    async def _update_statuses(self, selected_name: str | None) -> None:
        statuses = await self._app_context.tools.list_mcp_statuses()
        if statuses == self._statuses:
            return
        if statuses and not self._statuses:
            default_name = statuses[0].name
        else:
            default_name = self._selected_status.name if self._selected_status else ""
        self._statuses = statuses
        self._populate_list(selected_name or default_name)

    def _populate_list(self, selected_name: str) -> None:
        names = [status.name for status in self._statuses]
        with QSignalBlocker(self.server_list):
            self.server_list.clear()
            for status in self._statuses:
                QListWidgetItem(_STATE_INDICATORS[status.state].icon, status.name, self.server_list)
            QListWidgetItem(get_icon("plus"), "Add servers…", self.server_list)
        self.server_list.setCurrentRow(
            names.index(selected_name) if selected_name in names else len(names)
        )

    def _show_selected_server(self) -> None:
        self._stack.setCurrentIndex(self._selected_status is not None)
        if status := self._selected_status:
            self._name_label.setText(status.name)
            self.state_label.set_indicator(_STATE_INDICATORS[status.state])
            self._error_banner.show_message(
                status.error_message[:1].upper() + status.error_message[1:]
            )
            parts = {
                "Address" if status.target.startswith("http") else "Command": status.target,
                "Tools": "\n".join(tool.name for tool in status.tools),
                "Standard error": status.stderr.replace("\r", ""),
            }
            text = "\n\n".join(f"{heading}\n{part}" for heading, part in parts.items() if part)
            self.details.set_text(escape_invisible_characters(text), _highlight_headings)

    def _confirm_add(self) -> None:
        try:
            configs = parse_server_configs(self.json_editor.text, Path("JSON"))
        except FileError as error:
            location = f"Line {error.line}" if error.line else "The JSON"
            self.status.show_message(f"{location}: {error.reason}")
            return
        if not configs:
            self.status.show_message("The JSON defines no server.")
            return
        self.status.show_message("")
        summary = "\n\n".join(_describe_server(name, config) for name, config in configs.items())
        show_confirmation(
            self,
            "Add these servers?",
            f"{escape_invisible_characters(summary)}\n\n"
            "A command runs with your permissions. Add only servers that you trust.",
            "Add and start",
            lambda: self._app_context.spawn_task(
                self._add_servers(configs), self.status.show_message, owner=self
            ),
        )

    async def _add_servers(self, configs: dict[str, McpConfig]) -> None:
        is_persistent = await self._app_context.tools.add_mcp_servers(configs)
        self.json_editor.clear()
        self.status.show_message("" if is_persistent else _NO_KEYCHAIN_WARNING, "warn")
        self._poll_statuses(next(iter(configs)))
        await self._app_context.tools.start_mcp_servers()

    def _restart_server(self) -> None:
        if status := self._selected_status:
            self._app_context.spawn_task(self._app_context.tools.restart_mcp_server(status.name))

    def _confirm_remove(self) -> None:
        if status := self._selected_status:
            name = status.name
            show_confirmation(
                self,
                "Remove this server?",
                f"This deletes the settings and secrets of {escape_invisible_characters(name)}.",
                "Remove",
                lambda: self._app_context.spawn_task(
                    self._app_context.tools.remove_mcp_server(name)
                ),
            )


def _describe_server(name: str, config: McpConfig) -> str:
    """Summarize what adding `config` will do, without the values of its variables."""
    if config.url:
        parts = [f"{name} connects to {config.url}"]
    else:
        parts = [f"{name} runs {shlex.join([config.command, *config.args])}"]
    if config.env:
        parts.append(f"with the variables {' '.join(config.env)}")
    if config.ignored_keys:
        parts.append(f"ignoring {' '.join(config.ignored_keys)}")
    return ", ".join(parts)
