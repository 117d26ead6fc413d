"""PDFs and images to attach."""

import struct
import zlib

from pypdf import PdfWriter
from pypdf.generic import ContentStream, DictionaryObject, NameObject


def write_pdf(path, *pages, password=None):
    """Each page is one line of text, or is blank as a scan is."""
    writer = PdfWriter()
    font = _make_dictionary(Type="/Font", Subtype="/Type1", BaseFont="/Helvetica")
    for text in pages:
        page, content = writer.add_blank_page(300, 300), ContentStream(None, writer)
        page[NameObject("/Resources")] = _make_dictionary(Font=_make_dictionary(F1=font))
        content.set_data(f"BT /F1 12 Tf 20 200 Td ({text}) Tj ET".encode())
        page.replace_contents(content)
    if password is not None:
        writer.encrypt(password, "owner")
    writer.write(path)
    return path


def write_png(path, width=8, height=8):
    """A red rectangle."""

    def encode_chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    header = encode_chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0))
    pixels = encode_chunk(b"IDAT", zlib.compress((b"\0" + b"\xff\0\0" * width) * height))
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + header + pixels + encode_chunk(b"IEND", b""))
    return path


def _make_dictionary(**entries):
    named = {k: NameObject(v) if isinstance(v, str) else v for k, v in entries.items()}
    return DictionaryObject({NameObject(f"/{key}"): value for key, value in named.items()})
