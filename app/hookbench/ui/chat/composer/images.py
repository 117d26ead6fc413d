"""Decoding and scaling of attached images. These functions block: call them in a worker thread."""

from dataclasses import replace

from PySide6.QtCore import QBuffer, QByteArray, QSize, Qt
from PySide6.QtGui import QImage, QImageReader, QImageWriter

from hookbench.engine.errors import UsageError
from hookbench.engine.messages import Attachment
from hookbench.engine.tools.documents.attachments import build_data_url

_MAX_IMAGE_SIZE = 2048
_MAX_URL_LENGTH = 4 << 20
_JPEG_QUALITY = 88
_DECODE_CHUNK_LENGTH = 1 << 20
"""Base64 decoding holds the GIL, so it runs in chunks of this many characters."""


def decode_image(url: str, max_size: int) -> QImage:
    """Decode `url`, apply its EXIF orientation, and scale it to at most `max_size` per side.

    Return a null image if `url` is not a valid `data:` URL of an image.
    """
    data = QByteArray()
    if url.startswith("data:"):
        for start in range(url.find(",") + 1, len(url), _DECODE_CHUNK_LENGTH):
            data.append(QByteArray.fromBase64(url[start : start + _DECODE_CHUNK_LENGTH].encode()))
    buffer = QBuffer()
    buffer.setData(data)
    reader = QImageReader(buffer)
    reader.setAutoTransform(True)
    reader.setScaledSize(_clamp_size(reader.size(), max_size))
    return reader.read()


def scale_attachment(attachment: Attachment) -> Attachment:
    """Return `attachment`, with its image scaled down if it exceeds the size limits."""
    if not attachment.image:
        return attachment
    if (image := decode_image(attachment.image, _MAX_IMAGE_SIZE)).isNull():
        raise UsageError(f"{attachment.name}: the image is corrupt or too large to decode")
    if (
        max(image.width(), image.height()) < _MAX_IMAGE_SIZE
        and len(attachment.image) <= _MAX_URL_LENGTH
    ):
        return attachment
    is_photo = attachment.image.startswith("data:image/jpeg")
    return replace(attachment, image=encode_image(image, lossless=not is_photo))


def encode_image(image: QImage, *, lossless: bool = True) -> str:
    """Return `image` as a `data:` URL: PNG if `lossless` and within the size limit, else JPEG."""
    size = _clamp_size(image.size(), _MAX_IMAGE_SIZE)
    image = image.scaled(size, mode=Qt.TransformationMode.SmoothTransformation)
    if lossless and len(url := _build_image_url(image, "png", -1)) <= _MAX_URL_LENGTH:
        return url
    return _build_image_url(image, "jpeg", _JPEG_QUALITY)


def _build_image_url(image: QImage, image_format: str, quality: int) -> str:
    buffer = QBuffer()
    writer = QImageWriter(buffer, image_format.encode())
    writer.setQuality(quality)
    writer.write(image)
    return build_data_url(image_format, bytes(buffer.data().data()))


def _clamp_size(size: QSize, max_size: int) -> QSize:
    scaled = size.scaled(
        size.boundedTo(QSize(max_size, max_size)), Qt.AspectRatioMode.KeepAspectRatio
    )
    return scaled.expandedTo(QSize(1, 1))
