"""Colors, fonts and icons. Like Qt's palette, they are global to the application."""

from functools import cache
from string import Template

from PySide6.QtCore import QObject, Qt, Signal
from PySide6.QtGui import QColor, QFont, QFontDatabase, QIcon, QPalette
from PySide6.QtWidgets import QApplication, QWidget

from hookbench.engine.home import RESOURCES
from hookbench.ui.widgets.icons import FontIconEngine

LIST_INDENT = 28
"""Pixels per nesting level of a list in rich text."""

# Each role has a light and a dark value. A `wash` is a tinted background.
_COLOR_ROLES = {
    "page": ("#ffffff", "#18181d"),
    "side": ("#f7f7f9", "#131317"),
    "raised": ("#ffffff", "#202027"),
    "hover": ("#ededf1", "#2a2a33"),
    "line": ("#e6e6eb", "#2b2b34"),
    "edge": ("#d3d3db", "#3b3b47"),
    "text": ("#1d1d24", "#e9e9ef"),
    "muted": ("#646471", "#a0a0ae"),
    "faint": ("#9696a2", "#6f6f7d"),
    "accent": ("#514dd0", "#a5a2ff"),
    "solid": ("#5551d6", "#625ee6"),
    "solid_hover": ("#4844c2", "#726eee"),
    "on_solid": ("#ffffff", "#ffffff"),
    "wash": ("#ecebfb", "#2a2946"),
    "wash_strong": ("#dedcf9", "#36345e"),
    "blue": ("#0a62c0", "#7db8ff"),
    "good": ("#17753f", "#5fcf8d"),
    "warn": ("#935c00", "#edb84f"),
    "bad": ("#bf2b33", "#ff8b8b"),
    "good_wash": ("#e2f5e9", "#193225"),
    "warn_wash": ("#fdf3dc", "#342b16"),
    "bad_wash": ("#fdeaea", "#3a1f23"),
    "good_strong_wash": ("#abe6bf", "#245c3b"),
    "bad_strong_wash": ("#f8bfc1", "#6e2d35"),
}
# The colors are mutated in place, so that existing icons follow a change of theme.
COLORS = {color_role: QColor(light) for color_role, (light, _) in _COLOR_ROLES.items()}
_PALETTE_ROLES = {
    "page": ("Window",),
    "raised": ("Base", "Button", "ToolTipBase"),
    "side": ("AlternateBase",),
    "text": ("WindowText", "Text", "ButtonText", "ToolTipText"),
    "muted": ("PlaceholderText",),
    "accent": ("Link", "LinkVisited", "Accent"),
    "solid": ("Highlight",),
    "on_solid": ("HighlightedText",),
}


class Theme(QObject):
    """Applies the light or dark theme, by the user's preference or else the system's."""

    _style_sheet_changed = Signal(str)

    def __init__(self, app: QApplication) -> None:
        super().__init__()
        self._app = app
        self._preference = "system"
        self._is_dark: bool | None = None
        self._style_sheet = ""
        app.setStyle("Fusion")
        app.setWindowIcon(QIcon(str(RESOURCES / "icons" / "hookbench.svg")))
        font = app.font()
        if font.family() in (
            "Sans Serif",
            "DejaVu Sans",
        ):  # Qt's fallbacks when no font is configured.
            font.setFamilies(["Inter", "Noto Sans", font.family()])
        font.setPointSizeF(max(font.pointSizeF(), 10))
        app.setFont(font)
        app.styleHints().colorSchemeChanged.connect(self._update_colors)
        self._update_colors()

    def apply_style(self, window: QWidget) -> None:
        """Apply the style sheet to `window` and its descendants, now and on each change of theme.

        With an application-wide style sheet, Qt restyles a widget each time it is reparented, and
        building a view takes three times as long.
        """
        window.setStyleSheet(self._style_sheet)
        self._style_sheet_changed.connect(window.setStyleSheet)

    def set_preference(self, preference: str) -> None:
        self._preference = preference
        self._update_colors()

    def _update_colors(self) -> None:
        system_dark = self._app.styleHints().colorScheme() == Qt.ColorScheme.Dark
        is_dark = system_dark if self._preference == "system" else self._preference == "dark"
        if is_dark == self._is_dark:
            return
        self._is_dark = is_dark
        colors = {color_role: pair[is_dark] for color_role, pair in _COLOR_ROLES.items()}
        for color_role, value in colors.items():
            COLORS[color_role].setRgba(QColor(value).rgba())
        palette = QPalette(COLORS["raised"], COLORS["page"])
        for color_role, roles in _PALETTE_ROLES.items():
            for role in roles:
                palette.setColor(QPalette.ColorRole[role], COLORS[color_role])
        self._app.setPalette(palette)
        template = Template((RESOURCES / "theme.qss").read_text("utf-8"))
        self._style_sheet = template.substitute(colors, icons=(RESOURCES / "icons").as_posix())
        self._style_sheet_changed.emit(self._style_sheet)


@cache
def get_icon(name: str, color_role: str = "muted") -> QIcon:
    return QIcon(FontIconEngine(name, COLORS[color_role], COLORS["faint"]))


def get_monospace_font() -> QFont:
    font = QFontDatabase.systemFont(QFontDatabase.SystemFont.FixedFont)
    font.setPointSizeF(QApplication.font().pointSizeF() - 1)
    return font
