"""Maps a server's error body to an exception type, a message and a retry delay."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

from hookbench.engine.errors import ContextOverflowError, ModelError, RetryableError
from hookbench.engine.utils.json_values import Json, as_text

_CONTEXT_OVERFLOW = re.compile(
    r"exceed_context_size|context_length_exceeded|maximum context length|prompt is too long"
    r"|exceeds? the (available )?context|input token count.{0,40}exceeds|context overflows",
    re.IGNORECASE,
)
_TOOLS_UNSUPPORTED = re.compile(
    r"(not support|unsupported|unrecognized|unknown|found that support)[\w :'`\"\\]{0,32}\btools?\b"
    r"|\b(tools?|function.call\w*)\b[\w '`\"\\]{0,24}(not (\w+ )?(supported|enabled)|unsupported)"
    r"|requires --(jinja|enable-auto-tool-choice)",
    re.IGNORECASE,
)
_IMAGES_UNSUPPORTED = re.compile(
    r"image input is not supported|(not|found that) support (image|vision|multimodal)"
    r"|image_url.{0,3}(expected|is only supported)|not a multimodal model|at most 0 image"
    r"|content must be a string",
    re.IGNORECASE,
)
_QUOTA_EXHAUSTED = re.compile(r"insufficient_quota|spend(ing)?[ _](cap|limit)|usage limits|PerDay")
_STATUS_BY_ERROR_TYPE = {
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "api_error": 500,
    "server_error": 500,
    "overloaded_error": 529,
}


class RequestRejectedError(ModelError):
    """The server rejected the request. A modified request may succeed."""

    def __init__(self, message: str, error_body: Json) -> None:
        super().__init__(message)
        self.details = get_error_details(error_body)
        self.body_text = as_text(error_body)
        self.rejects_tools = bool(_TOOLS_UNSUPPORTED.search(self.body_text))
        self.rejects_images = bool(_IMAGES_UNSUPPORTED.search(self.body_text))


def classify_error(
    message: str, error_body: Json, is_transient: bool, headers: Mapping[str, str]
) -> ModelError:
    text = as_text(error_body)
    if _CONTEXT_OVERFLOW.search(text):
        return ContextOverflowError(message)
    permanent_patterns = (_QUOTA_EXHAUSTED, _TOOLS_UNSUPPORTED, _IMAGES_UNSUPPORTED)
    if is_transient and not any(pattern.search(text) for pattern in permanent_patterns):
        return RetryableError(message, _parse_retry_delay(headers, text))
    return RequestRejectedError(message, error_body)


def get_error_details(error_body: Json) -> Mapping[str, Json]:
    """Return the object that describes the error, unwrapped from lists and `error` keys."""
    match error_body:
        case [inner, *_] | {"error": dict(inner) | str(inner)}:
            return get_error_details(inner)
        case dict():
            return error_body
    return {"message": error_body}


def get_error_message(error_body: Json) -> str:
    details = get_error_details(error_body)
    return as_text(details.get("message") or details.get("detail") or error_body)


def get_error_status(error_body: Json) -> int:
    """Return the HTTP status that corresponds to an error event in a stream."""
    details = get_error_details(error_body)
    if isinstance(code := details.get("code"), int):
        return code
    return _STATUS_BY_ERROR_TYPE.get(str(code or details.get("type")), 400)


def _parse_retry_delay(headers: Mapping[str, str], text: str) -> float | None:
    retry_after = headers.get("retry-after", "")
    for value, unit in ((headers.get("retry-after-ms", ""), 0.001), (retry_after, 1)):
        if re.fullmatch(r"\d+(\.\d+)?", value):
            return float(value) * unit
    with suppress(ValueError, TypeError, OverflowError):
        return max(0, (parsedate_to_datetime(retry_after) - datetime.now(UTC)).total_seconds())
    match = re.search(r'"retryDelay": "(\d+(\.\d+)?)s"', text)  # Gemini puts it in the body.
    return float(match[1]) if match else None
