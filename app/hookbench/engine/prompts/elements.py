"""Parsing message XML into elements with source offsets, so that content is kept verbatim."""

import re
from collections.abc import Container
from dataclasses import dataclass, field
from xml.parsers import expat

_ROOT_START_TAG = b"<prompt>"
_ROOT_END_TAG = b"</prompt>"
_START_TAG = re.compile(rb"""<(?:[^'">]++|'[^']*+'|"[^"]*+")*+>""")
_MISMATCH = expat.errors.codes[expat.errors.XML_ERROR_TAG_MISMATCH]
_UNKNOWN_ENTITY = expat.errors.codes[expat.errors.XML_ERROR_UNDEFINED_ENTITY]


class MalformedXmlError(Exception):
    def __init__(self, reason: str, offset: int) -> None:
        super().__init__(reason)
        self.offset = offset


@dataclass(slots=True)
class Element:
    """An XML element, with the byte offsets of the element and of its content."""

    name: str
    """The tag in its original case. `tag` and the attribute names are in lower case."""
    tag: str
    attributes: dict[str, str]
    start: int
    inner_start: int
    inner_end: int = 0
    end: int = 0
    children: list[Element] = field(default_factory=list)

    @property
    def inner(self) -> slice:
        return slice(self.inner_start, self.inner_end)

    def split_content(self, tags: Container[str]) -> list[Element | slice]:
        """Return the children whose tag is in `tags`, alternating with the slices around them."""
        parts: list[Element | slice] = []
        position = self.inner_start
        for child in self.children:
            if child.tag in tags:
                parts += (slice(position, child.start), child)
                position = child.end
        return [*parts, slice(position, self.inner_end)]


def parse_elements(source: bytes) -> Element:
    """Parse `source`, which may have several top-level elements, under a synthetic root."""
    parser = expat.ParserCreate("utf-8")
    root = Element("", "", {}, 0, 0, len(source), len(source))
    open_elements: list[Element] = []

    def on_start_tag(name: str, attributes: dict[str, str]) -> None:
        if not open_elements:
            open_elements.append(root)
            return
        match = _START_TAG.match(source, parser.CurrentByteIndex - len(_ROOT_START_TAG))
        assert match
        lowered = {key.lower(): value for key, value in attributes.items()}
        element = Element(name, name.lower(), lowered, *match.span())
        open_elements[-1].children.append(element)
        open_elements.append(element)

    def on_end_tag(_: str) -> None:
        if (element := open_elements.pop()) is root:
            return
        if source.endswith(b"/>", 0, element.inner_start):
            element.inner_end = element.end = element.inner_start
        else:
            element.inner_end = parser.CurrentByteIndex - len(_ROOT_START_TAG)
            element.end = source.find(b">", element.inner_end) + 1 or len(source)

    parser.StartElementHandler, parser.EndElementHandler = on_start_tag, on_end_tag
    try:
        parser.Parse(_ROOT_START_TAG + source + _ROOT_END_TAG, True)
    except expat.ExpatError as error:
        offset = min(parser.ErrorByteIndex - len(_ROOT_START_TAG), len(source))
        raise _build_xml_error(error.code, source, offset, open_elements[1:]) from error
    finally:
        parser.StartElementHandler = parser.EndElementHandler = None  # Breaks a reference cycle.
    return root


def _build_xml_error(
    code: int, source: bytes, offset: int, unclosed: list[Element]
) -> MalformedXmlError:
    """Build an error at the cause of expat's error `code`, which may be well before `offset`."""
    if code == _MISMATCH:
        closed = source[offset:].partition(b">")[0].decode(errors="replace").strip()
        if unclosed and (not closed or any(closed == element.name for element in unclosed)):
            return MalformedXmlError(f"<{unclosed[-1].name}> is never closed", unclosed[-1].start)
        return MalformedXmlError(f"</{closed}> has no start tag", offset - 2)
    bare_ampersand = re.search(rb"&#?[\w.:\x80-\xff-]*\Z", source[:offset])
    if bare_ampersand or code == _UNKNOWN_ENTITY:
        return MalformedXmlError(
            "& must be written &amp;", bare_ampersand.start() if bare_ampersand else offset
        )
    tag = source.rfind(b"<", 0, offset)
    if tag > source.rfind(b">", 0, offset) and not source.startswith(b"<!", tag):
        return MalformedXmlError("< starts no valid tag; as text it is written &lt;", tag)
    return MalformedXmlError(expat.ErrorString(code), offset)
