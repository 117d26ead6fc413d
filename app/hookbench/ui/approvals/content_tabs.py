"""The tabs of a request's content. Unlike `QTabWidget`, it builds a view when it is first shown."""

from collections.abc import Callable, Mapping
from typing import override

from PySide6.QtCore import QSignalBlocker, Signal
from PySide6.QtGui import QResizeEvent
from PySide6.QtWidgets import QStackedWidget, QTabBar, QWidget

from hookbench.ui.approvals.editor import TargetEditor
from hookbench.ui.widgets.controls import configure_widget
from hookbench.ui.widgets.diff_view import PagedTextView
from hookbench.ui.widgets.layouts import create_column, create_frame

type ContentView = PagedTextView | TargetEditor
type ViewFactory = Callable[[], ContentView]

_SPACING = 8


class ContentTabs(QWidget):
    view_added = Signal()

    def __init__(self) -> None:
        super().__init__()
        self._factories: list[ViewFactory] = []
        self._views: dict[int, ContentView] = {}
        self._tab_bar = configure_widget(
            QTabBar(autoHide=True, drawBase=False, expanding=False), name="What would happen"
        )
        self._stack = QStackedWidget()
        self._tab_bar.currentChanged.connect(self._show_view)
        self._body = create_frame(create_column(self._tab_bar, (self._stack, 1), spacing=_SPACING))
        self._body.setParent(self)

    @override
    def resizeEvent(self, event: QResizeEvent) -> None:
        # With a layout here, the parent's layout would treat the views' heights as a minimum.
        self._body.resize(self.size())

    def set_tabs(self, factories: Mapping[str, ViewFactory]) -> None:
        """Replace the tabs, and show the first. `factories` is keyed by title."""
        with QSignalBlocker(self._tab_bar):
            while self._tab_bar.count():
                self._tab_bar.removeTab(0)
            for title in factories:
                self._tab_bar.addTab(title)
        for view in self._views.values():
            self._stack.removeWidget(view)
            view.deleteLater()
        self._views = {}
        self._factories = list(factories.values())
        self._show_view(0)

    def measure_height(self, width: int) -> int:
        """Return the height that fits every view shown so far, at `width`."""
        self.ensurePolished()
        tab_height = self._tab_bar.sizeHint().height() + _SPACING if len(self._factories) > 1 else 0
        return tab_height + max(view.measure_height(width) for view in self._views.values())

    def _show_view(self, index: int) -> None:
        is_new = index not in self._views
        if is_new:
            self._views[index] = self._factories[index]()
            self._stack.addWidget(self._views[index])
        self._stack.setCurrentWidget(self._views[index])
        if is_new:
            self.view_added.emit()
