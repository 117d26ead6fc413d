"""Role markers such as `system:`, which start a message in Liquid and Prompty templates."""

import re
from collections.abc import Sequence

from hookbench.engine.prompts.chat_markup import MESSAGE_TAG, ROLES, PlaceholderMap
from hookbench.engine.prompts.template import Piece, TemplateFactory, Trust, get_called_functions
from hookbench.engine.tools.base import ToolContext
from hookbench.engine.utils.json_values import JsonObject

_ROLE = "|".join(ROLES)
ROLE_LINE = re.compile(rf"^[ \t#]*+({_ROLE}):[ \t]*+\r?$", re.IGNORECASE | re.MULTILINE)
ROLE_ANYWHERE = re.compile(rf"{ROLE_LINE.pattern}|\b(?-i:({_ROLE})):\s", ROLE_LINE.flags)
_DYNAMIC_ROLE_MARKER = "\ufdd0"
_DYNAMIC_ROLE_LINE = re.compile(
    r"^[ \t]*+(?=\{\{[^{}\n]*\brole\b[^{}\n]*\}\}:[ \t]*\r?$)", re.MULTILINE
)


class RoleMarkerTemplate:
    """Converts role markers to message XML, unless the output contains message XML already.

    An inserted value is never a marker, except in a line of the form `{{ turn.role }}:`.
    """

    def __init__(self, factory: TemplateFactory, marker: re.Pattern[str], source: str) -> None:
        self._template = factory(_DYNAMIC_ROLE_LINE.sub(_DYNAMIC_ROLE_MARKER, source))
        self._marker = marker
        self.calls = get_called_functions(self._template)

    @property
    def variables(self) -> Sequence[str]:
        return self._template.variables

    async def render(self, arguments: JsonObject, trust: Trust, scope: ToolContext) -> list[Piece]:
        pieces = await self._template.render(arguments, trust, scope)
        placeholders = PlaceholderMap()

        def resolve_dynamic_role(match: re.Match[str]) -> str:
            is_role = placeholders.restore_values(match[1]).lower() in ROLES
            return placeholders.resolve_role(match[1]) if is_role else match[1]

        def build_text_piece(start: int, end: int | None) -> Piece:
            return Piece(placeholders.restore_values(text[start:end].strip()), markup=False)

        text = placeholders.build_markup(pieces)
        text = re.sub(rf"{_DYNAMIC_ROLE_MARKER}(\w*)", resolve_dynamic_role, text)
        if MESSAGE_TAG.search(text) or not (markers := list(self._marker.finditer(text))):
            return [
                Piece(piece.text.replace(_DYNAMIC_ROLE_MARKER, "")) if piece.markup else piece
                for piece in pieces
            ]
        result = [build_text_piece(0, markers[0].start())]
        ends = [*(marker.start() for marker in markers[1:]), None]
        for marker, end in zip(markers, ends, strict=True):
            start_tag = Piece(f'<message role="{marker[marker.lastindex or 0]}">')
            result += (start_tag, build_text_piece(marker.end(), end), Piece("</message>"))
        return result
