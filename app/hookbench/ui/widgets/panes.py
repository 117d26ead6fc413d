"""Saves and restores the width and visibility of a page's sidebar and trace panel."""

from PySide6.QtCore import QByteArray
from PySide6.QtWidgets import QSplitter

from hookbench.ui.engine_client.app_context import AppContext


class SidePanes:
    def __init__(self, app_context: AppContext, view: str, splitter: QSplitter) -> None:
        self.splitter = splitter
        self._app_context = app_context
        self._key = f"layout/{view}"
        first, *_, last = filter(None, map(splitter.widget, range(splitter.count())))
        self._panes = {"sidebar": first, "trace": last}
        sizes = app_context.load_ui_state(f"{self._key}/sizes")
        splitter.restoreState(QByteArray.fromHex(sizes.encode()))
        for name, pane in self._panes.items():
            if visibility := app_context.load_ui_state(f"{self._key}/{name}"):
                pane.setHidden(visibility == "hidden")

    def is_visible(self, name: str) -> bool:
        return not self._panes[name].isHidden()

    def toggle_pane(self, name: str) -> None:
        self._panes[name].setHidden(hidden := self.is_visible(name))
        self._app_context.save_ui_state(f"{self._key}/{name}", "hidden" if hidden else "shown")

    def show_pane(self, name: str) -> None:
        if not self.is_visible(name):
            self.toggle_pane(name)

    def save_sizes(self) -> None:
        sizes = self.splitter.saveState().data().hex()
        self._app_context.save_ui_state(f"{self._key}/sizes", sizes)
