"""Reading of files that are attached to a message."""

import base64
import codecs
import io
import re
from pathlib import Path

lazy from pypdf import PdfReader

from hookbench.engine.errors import FileError
from hookbench.engine.messages import Attachment
from hookbench.engine.utils.files import MAX_TEXT_BYTES, read_text, reject_special_file
from hookbench.engine.utils.json_values import replace_surrogates

MAX_FILE_BYTES = 32 << 20
MAX_PDF_PAGES = 500

_IMAGE_SIGNATURES = {
    "png": re.compile(rb"\x89PNG\r\n\x1a\n"),
    "jpeg": re.compile(rb"\xff\xd8\xff"),
    "gif": re.compile(rb"GIF8[79]a"),
    "webp": re.compile(rb"RIFF....WEBP", re.DOTALL),
}
_SNIFF_BYTES = 8000
_UTF16_BOMS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


def read_attachment(path: Path) -> Attachment:
    """Read `path` as text, a PDF or an image, detecting the type from its content.

    This blocks, so call it in a thread.
    """
    name = replace_surrogates(path.name)
    data = _read_bytes(path)
    for image_type, signature in _IMAGE_SIGNATURES.items():
        if signature.match(data):
            return Attachment(name, image=build_data_url(image_type, data))
    if data.startswith(b"%PDF-"):
        return Attachment(name, _extract_pdf_text(path, data))
    if b"\0" in data[:_SNIFF_BYTES] and not data.startswith(_UTF16_BOMS):
        raise FileError(path, "is not text, a PDF, or a PNG, JPEG, GIF or WebP image")
    if not (text := read_text(path).text.replace("\r\n", "\n")).strip():
        raise FileError(path, "is empty")
    return Attachment(name, text)


def build_data_url(image_type: str, image: bytes) -> str:
    return f"data:image/{image_type};base64,{base64.b64encode(image).decode()}"


def _read_bytes(path: Path) -> bytes:
    try:
        if path.is_dir():
            raise FileError(path, "is a directory")
        reject_special_file(path)
        if path.stat().st_size > MAX_FILE_BYTES:
            raise FileError(path, f"is larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
        return path.read_bytes()
    except OSError as error:
        raise FileError(path, error.strerror or str(error)) from error


def _extract_pdf_text(path: Path, data: bytes) -> str:
    try:
        pages = _extract_pdf_pages(path, data)
    except FileError:
        raise
    except Exception as error:  # pypdf raises many exception types for a corrupt file.
        raise FileError(path, f"cannot be read as a PDF: {error}") from error
    if not any(pages):
        raise FileError(path, "contains no text. If it is a scan, attach its pages as images")
    labeled_pages = (f"[Page {n}]\n{text or '(no text)'}" for n, text in enumerate(pages, 1))
    return replace_surrogates("\n\n".join(labeled_pages))


def _extract_pdf_pages(path: Path, data: bytes) -> list[str]:
    reader = PdfReader(io.BytesIO(data))
    # A file that is only locked against printing or editing opens with the empty password.
    if reader.is_encrypted and not reader.decrypt(""):
        raise FileError(path, "is encrypted. Save a copy without its password, and attach that")
    if len(reader.pages) > MAX_PDF_PAGES:
        raise FileError(path, f"has more pages than the limit of {MAX_PDF_PAGES}")
    pages = []
    character_count = 0
    for page in reader.pages:
        pages.append(page.extract_text().strip())
        character_count += len(pages[-1])
        if character_count > MAX_TEXT_BYTES:
            raise FileError(
                path, f"contains more text than the limit of {MAX_TEXT_BYTES >> 20} MiB"
            )
    return pages
