import base64
import random

import pytest

from hookbench.engine.errors import FileError
from hookbench.engine.messages import Attachment
from hookbench.engine.tools.documents.attachments import (
    MAX_FILE_BYTES,
    MAX_PDF_PAGES,
    read_attachment,
)
from hookbench.engine.utils.files import MAX_TEXT_BYTES
from tests.support.documents import write_pdf, write_png


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_ending", ["\n", "\r\n"])
def test_text_attachment_normalizes_encoding_and_line_endings(tmp_path, encoding, line_ending):
    (path := tmp_path / "notes.TXT").write_bytes(
        f"é one{line_ending}two{line_ending}".encode(encoding)
    )
    assert read_attachment(path) == Attachment("notes.TXT", "é one\ntwo\n")


def test_image_type_is_detected_from_content(tmp_path):
    path = write_png(tmp_path / "photo.JPG")
    url = f"data:image/png;base64,{base64.b64encode(path.read_bytes()).decode()}"
    assert read_attachment(path) == Attachment("photo.JPG", image=url)


@pytest.mark.parametrize("password", [None, ""])
def test_pdf_attachment_extracts_text_and_labels_empty_pages(tmp_path, password):
    path = write_pdf(tmp_path / "a.PDF", "First", "", "Third", password=password)
    assert read_attachment(path).text == "[Page 1]\nFirst\n\n[Page 2]\n(no text)\n\n[Page 3]\nThird"


@pytest.mark.parametrize(
    ("create_file", "expected_error"),
    [
        (lambda path: None, "No such file|cannot find"),
        (lambda path: path.mkdir(), "is a directory"),
        (lambda path: path.write_bytes(b" \n"), "is empty"),
        (lambda path: path.write_bytes(b"PK\3\4\0\0\xff"), "is not text, a PDF, or"),
        (lambda path: path.write_bytes(b"caf\xe9"), "is not UTF-8"),
        (lambda path: path.write_bytes(b"a" * (MAX_TEXT_BYTES + 1)), "limit of 4 MiB"),
        (lambda path: path.write_bytes(bytes(MAX_FILE_BYTES + 1)), "limit of 32 MiB"),
        (lambda path: path.write_bytes(b"%PDF-1.7\nnothing"), "cannot be read as a PDF"),
        (lambda path: write_pdf(path, "Secret", password="key"), "is encrypted"),
        (lambda path: write_pdf(path, "", ""), "contains no text. If it is a scan"),
        (lambda path: write_pdf(path, *["x"] * (MAX_PDF_PAGES + 1)), "more pages than the limit"),
    ],
)
def test_unsupported_attachment_raises_file_error(tmp_path, create_file, expected_error):
    create_file(path := tmp_path / "file")
    with pytest.raises(FileError, match=expected_error):
        read_attachment(path)


def test_corrupt_pdf_is_read_or_raises_file_error(tmp_path):
    path = write_pdf(tmp_path / "a.pdf", "First", "Second")
    original, generator, outcomes = path.read_bytes(), random.Random(1), set()
    for _ in range(60):
        offset = generator.randrange(8, len(original))
        path.write_bytes(
            original[:offset]
            + generator.randbytes(4)
            + original[offset + generator.randrange(40) :]
        )
        try:
            outcomes.add(read_attachment(path).text[:8])
        except FileError:
            outcomes.add("refused")
    assert outcomes == {"[Page 1]", "refused"}
