"""Icons drawn from the Phosphor font in the qtawesome package.

Importing qtawesome would slow startup, so this reads its `fonts` directory directly. That layout is
a private API, declared with the version bound in pyproject.toml.
"""

import json
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import override

from PySide6.QtCore import QPoint, QRect, QSize, Qt
from PySide6.QtGui import QColor, QFont, QFontDatabase, QIcon, QIconEngine, QPainter, QPixmap


@cache
def _load_icon_font() -> tuple[str, dict[str, str]]:
    """Register the font. Return its family, and each icon's code point in hexadecimal."""
    package = find_spec("qtawesome")
    assert package and package.origin
    font_directory = Path(package.origin).parent / "fonts"
    [font_path] = font_directory.glob("phosphor*.ttf")
    [character_map_path] = font_directory.glob("phosphor*.json")
    font_id = QFontDatabase.addApplicationFont(str(font_path))
    [family] = QFontDatabase.applicationFontFamilies(font_id)
    return family, json.loads(character_map_path.read_bytes())


class FontIconEngine(QIconEngine):
    """Reads its colors at paint time, so that the icon follows a change of theme."""

    def __init__(self, name: str, color: QColor, disabled_color: QColor) -> None:
        super().__init__()
        self._name = name
        self._color = color
        self._disabled_color = disabled_color
        self._family, code_points = _load_icon_font()
        self._character = chr(int(code_points[name], 16))

    @override
    def clone(self) -> FontIconEngine:
        return FontIconEngine(self._name, self._color, self._disabled_color)

    @override
    def paint(self, painter: QPainter, rect: QRect, mode: QIcon.Mode, state: QIcon.State) -> None:
        font = QFont(self._family)
        font.setPixelSize(max(1, round(0.9 * min(rect.width(), rect.height()))))
        font.setHintingPreference(QFont.HintingPreference.PreferNoHinting)
        painter.save()
        painter.setFont(font)
        painter.setPen(self._disabled_color if mode == QIcon.Mode.Disabled else self._color)
        painter.drawText(rect, Qt.AlignmentFlag.AlignCenter, self._character)
        painter.restore()

    @override
    def pixmap(self, size: QSize, mode: QIcon.Mode, state: QIcon.State) -> QPixmap:
        pixmap = QPixmap(size)
        pixmap.fill(Qt.GlobalColor.transparent)
        if not pixmap.isNull():
            with QPainter(pixmap) as painter:
                self.paint(painter, QRect(QPoint(), size), mode, state)
        return pixmap
