"""The list of grants (remembered approvals)."""

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QHeaderView, QStackedWidget, QTreeWidgetItem

from hookbench.engine.hooks.approvals.formatting import escape_invisible_characters
from hookbench.ui.engine_client.app_context import AppContext
from hookbench.ui.widgets.banners import create_empty_state
from hookbench.ui.widgets.controls import create_button, create_table, format_tooltip
from hookbench.ui.widgets.layouts import create_column, create_frame, create_row


class GrantList(QStackedWidget):
    def __init__(self, app_context: AppContext) -> None:
        super().__init__()
        self._app_context = app_context
        self.table = create_table("Remembered approvals", "Allows", "Scope")
        self.table.header().setStretchLastSection(False)
        self.table.header().setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)
        self.table.setColumnWidth(1, 220)
        hint = "Choose Remember in an approval dialog to add one."
        self.addWidget(create_empty_state("user-circle", "No remembered approvals", hint))
        self.addWidget(
            create_frame(
                create_column(
                    self.table,
                    create_row(create_button("Revoke", self._revoke_selected, "trash"), None),
                )
            )
        )
        app_context.chats.changed.connect(self.reload_grants)

    def reload_grants(self) -> None:
        self._app_context.spawn_task(self._load_grants())

    async def _load_grants(self) -> None:
        grants = await self._app_context.policy.list_grants() if self.isVisible() else []
        self.table.clear()
        for grant in grants:
            description = escape_invisible_characters(grant.description)
            title = grant.conversation_title
            scope = "Always" if title is None else f"In “{title}”"
            item = QTreeWidgetItem(self.table, [description, scope])
            item.setToolTip(0, format_tooltip(description))
            item.setData(0, Qt.ItemDataRole.UserRole, grant.id)
        self.table.setCurrentIndex(self.table.model().index(0, 0))
        self.setCurrentIndex(bool(grants))

    def _revoke_selected(self) -> None:
        async def revoke_grant(grant_id: str) -> None:
            await self._app_context.policy.revoke_grant(grant_id)
            await self._load_grants()

        if item := self.table.currentItem():
            self._app_context.spawn_task(revoke_grant(item.data(0, Qt.ItemDataRole.UserRole)))
