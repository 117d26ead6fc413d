"""The settings dialog: models, external tools and appearance."""

from PySide6.QtCore import QSignalBlocker
from PySide6.QtWidgets import QCheckBox, QDialog, QTabWidget, QWidget

from hookbench.ui.engine_client.app_context import AppContext
from hookbench.ui.widgets.controls import (
    configure_widget,
    create_button,
    create_combo_box,
    create_label,
)
from hookbench.ui.widgets.layouts import create_column, create_form, create_frame, create_row
lazy from hookbench.ui.settings.downloads import DownloadSettings
lazy from hookbench.ui.settings.fitness import FitnessSettings
lazy from hookbench.ui.settings.mcp import McpSettings
lazy from hookbench.ui.settings.models import ModelSettings
lazy from hookbench.ui.settings.python_tools import PythonSettings

PAGES = {
    "models": "Models",
    "downloads": "Downloads",
    "fitness": "Fitness",
    "mcp": "MCP servers",
    "python": "Python tools",
    "general": "General",
}
THEMES = {"system": "System", "light": "Light", "dark": "Dark"}


class SettingsDialog(QDialog):
    """Each page is imported and built when it is first shown."""

    def __init__(
        self, parent: QWidget, app_context: AppContext, page: str, model: str = ""
    ) -> None:
        """Open on `page`, a key of `PAGES`. `model` names the profile to select."""
        super().__init__(parent)
        configure_widget(self, windowTitle="Settings")
        self.resize(840, 600)
        self._app_context = app_context
        self._model = model
        self._placeholders = {index: QWidget() for index in range(len(PAGES))}
        self.tabs = configure_widget(QTabWidget(), name="Settings pages")
        for index, title in enumerate(PAGES.values()):
            self.tabs.addTab(self._placeholders[index], title)
        self.tabs.setCurrentIndex(list(PAGES).index(page))
        self.tabs.currentChanged.connect(self._build_page)
        self._build_page(self.tabs.currentIndex())
        self.setLayout(
            create_column(
                self.tabs,
                create_row(None, create_button("Close", self.reject), margins=(16, 0)),
                margins=(0, 12),
            )
        )

    def _build_page(self, index: int) -> None:
        if placeholder := self._placeholders.pop(index, None):
            name, title = list(PAGES.items())[index]
            with QSignalBlocker(self.tabs):
                self.tabs.insertTab(
                    index, _create_page(name, self._app_context, self._model), title
                )
                self.tabs.setCurrentIndex(index)
                self.tabs.removeTab(index + 1)
            placeholder.deleteLater()


def _create_page(name: str, app_context: AppContext, model: str) -> QWidget:
    match name:
        case "models":
            return ModelSettings(app_context, model)
        case "downloads":
            return DownloadSettings(app_context)
        case "fitness":
            return FitnessSettings(app_context)
        case "mcp":
            return McpSettings(app_context)
        case "python":
            return PythonSettings(app_context)
    return _create_general_page(app_context)


def _create_general_page(app_context: AppContext) -> QWidget:
    theme = create_combo_box("Theme", THEMES, app_context.settings.theme)
    theme.setMaximumWidth(240)
    theme.currentIndexChanged.connect(
        lambda: app_context.change_settings(theme=theme.currentData())
    )
    titles_text = "Generate a title for each chat, with one extra model request"
    titles = configure_widget(
        QCheckBox(titles_text), name="Titles", checked=app_context.settings.titles
    )
    titles.toggled.connect(lambda is_checked: app_context.change_settings(titles=is_checked))
    directory = create_label(str(app_context.home.root), wrap=True)
    fields = create_form(("Theme", theme), ("Titles", titles), ("Data folder", directory))
    return create_frame(create_column(fields, None, margins=16))
