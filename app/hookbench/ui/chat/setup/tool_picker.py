"""The popup that enables and disables tools for one chat."""

from itertools import groupby

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QFrame, QTreeWidget, QTreeWidgetItem

from hookbench.engine.tool_catalog import ToolCatalog
from hookbench.engine.tools.base import Tool
from hookbench.ui.engine_client.app_context import AppContext
from hookbench.ui.widgets.banners import Banner
from hookbench.ui.widgets.controls import configure_widget, create_button, format_tooltip
from hookbench.ui.widgets.layouts import create_column

_SOURCE_LABELS = frozendict(prompt="prompts", python="Python", mcp="MCP")


class ToolPicker(QFrame):
    """A tree of check boxes, one per tool, grouped by plugin."""

    tools_toggled = Signal(object)
    """Emitted with a dict that maps a tool's name to whether it is now enabled."""

    def __init__(self, parent: QFrame, app_context: AppContext) -> None:
        super().__init__(parent, Qt.WindowType.Popup)
        configure_widget(self, "popup").resize(340, 380)
        self.tree = configure_widget(QTreeWidget(), name="Tools for this chat", headerHidden=True)
        self.tree.setMinimumHeight(240)  # A long warning enlarges the popup, not shrinks the tree.
        self.error_banner = Banner()
        settings_button = create_button("MCP servers and Python tools…", self.hide, "gear", "quiet")
        settings_button.clicked.connect(lambda: app_context.view_requested.emit("mcp"))
        self._layout = create_column(self.tree, self.error_banner, settings_button, margins=8)
        self.setLayout(self._layout)
        self.tree.itemChanged.connect(self._on_item_changed)

    def set_catalog(self, catalog: ToolCatalog) -> None:
        def get_group_label(tool: Tool) -> str:
            source_label = _SOURCE_LABELS.get(tool.source_kind)
            return f"{tool.plugin}  ({source_label})" if source_label else tool.plugin

        enabled_names = {tool.name for tool in catalog.enabled_tools}
        groups = []
        for name, tools in groupby(catalog.tools, get_group_label):
            group = QTreeWidgetItem([name])
            groups.append(group)
            group.setFlags(group.flags() | Qt.ItemFlag.ItemIsAutoTristate)
            for tool in tools:
                item = QTreeWidgetItem(group, [tool.name])
                item.setToolTip(0, format_tooltip(tool.description))
                is_enabled = tool.name in enabled_names
                item.setCheckState(
                    0, Qt.CheckState.Checked if is_enabled else Qt.CheckState.Unchecked
                )
        self.tree.clear()
        self.tree.addTopLevelItems(groups)
        self.error_banner.show_message("\n".join(catalog.warnings), "warn")
        self.resize(
            self.width(), max(self.height(), self._layout.minimumHeightForWidth(self.width()))
        )

    def _on_item_changed(self, item: QTreeWidgetItem) -> None:
        if not item.childCount():
            self.tools_toggled.emit({item.text(0): item.checkState(0) == Qt.CheckState.Checked})
