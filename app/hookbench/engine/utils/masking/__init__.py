"""Masking of secrets and personal data in text and JSON values. See docs/secrets.md."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from pathlib import PurePath
from typing import NamedTuple
from urllib.parse import quote

from hookbench.engine.utils.json_values import Json, JsonObject
from hookbench.engine.utils.masking.detectors import (
    ASSIGNMENT_DETECTOR,
    FILE_FORMAT_DETECTORS,
    HIGH_CONFIDENCE_DETECTORS,
    PERSONAL_DATA_DETECTORS,
    SECRET_DETECTORS,
    SECRET_FILE_DETECTOR,
    Detector,
)
from hookbench.engine.utils.masking.names import classify_name
from hookbench.engine.utils.masking.values import (
    MIN_KEY_LENGTH,
    is_long_random,
    is_placeholder,
    is_placeholder_key,
    is_secret_value,
)
from hookbench.engine.utils.secret_files import is_secret_file

__all__ = [
    "MASK_PATTERN",
    "PERSONAL_DATA_DETECTORS",
    "SECRET_DETECTORS",
    "Finding",
    "Masker",
    "mask_known_secrets",
    "merge_findings",
]

MASK_PATTERN = re.compile(r"\[masked(?:-in-export)?:[a-z-]+\]")
_MAX_CACHED_LENGTH = 64
_MAX_NAME_LENGTH = 100


class Finding(NamedTuple):
    """The range of a secret in a text."""

    start: int
    end: int
    kind: str


def mask_known_secrets(text: str, secrets: Iterable[str]) -> str:
    """Replace each of `secrets` in `text`, except placeholder keys."""
    return Masker((), {key for key in secrets if not is_placeholder_key(key)}).mask_text(text)


class Masker:
    """Masks the matches of `detectors`, and every string in `known_secrets`.

    `known_secrets` defaults to the API keys and tokens in the process's environment.
    """

    def __init__(
        self,
        detectors: Iterable[Detector] = SECRET_DETECTORS,
        known_secrets: set[str] | None = None,
    ):
        self._detectors = tuple(detectors)
        self._keyword_index = _build_keyword_index(self._detectors)
        self._uses_names = ASSIGNMENT_DETECTOR in self._detectors
        # Short strings, such as names and object keys, recur in every step.
        self._run_detectors_cached = lru_cache(4096)(self._run_detectors)
        self.known_secrets = set() if known_secrets is None else known_secrets
        if known_secrets is None:
            for secret in _iter_environment_secrets():
                self.add_secret(secret)

    @cached_property
    def high_confidence(self) -> Masker:
        """The masker for what the user or the model wrote. It shares `known_secrets`."""
        detectors = (each for each in self._detectors if each in HIGH_CONFIDENCE_DETECTORS)
        return Masker(detectors, self.known_secrets)

    def add_secret(self, secret: str) -> None:
        """Mask `secret` and its URL-encoded form from now on, unless it is a placeholder key."""
        if not is_placeholder_key(secret):
            self.known_secrets.update((secret, quote(secret, safe="", errors="replace")))

    def find_secrets(self, text: str, path: str = "") -> list[Finding]:
        """Return the disjoint ranges to mask, in order. `path` is the file that holds `text`."""
        findings = [
            Finding(*match.span(), "key")
            for secret in tuple(self.known_secrets)  # Another thread may add one.
            if secret in text
            for match in re.finditer(re.escape(secret), text)
        ]
        is_short = len(text) < _MAX_CACHED_LENGTH
        findings += self._run_detectors_cached(text) if is_short else self._run_detectors(text)
        if path and self._uses_names and is_secret_file(path):
            format_detector = FILE_FORMAT_DETECTORS.get(PurePath(path).name.lower())
            detectors = filter(None, (format_detector, SECRET_FILE_DETECTOR))
            findings += _iter_findings(detectors, text, _to_ascii_lowercase(text))
        return merge_findings(findings) if len(findings) > 1 else findings

    def mask_text(self, text: str) -> str:
        return self._replace_findings(text, self.find_secrets(text))

    def mask_file(self, text: str, path: str | os.PathLike[str]) -> str:
        """Mask `text`, the whole content of the file at `path`, preserving its line breaks."""
        return self._replace_findings(
            text, self.find_secrets(text, os.fspath(path)), preserve_lines=True
        )

    def mask_value(self, value: Json, name: str = "", parent: JsonObject | None = None) -> Json:
        """Mask every string in `value`. `name` is its key in the enclosing object `parent`."""
        if isinstance(value, list):
            return [self.mask_value(item, name, parent) for item in value]
        if isinstance(value, dict):
            return {
                self._mask_key(key): self.mask_value(item, key, value)
                for key, item in value.items()
            }
        if not isinstance(value, str):
            return value
        findings = self.find_secrets(value)
        if self._uses_names and _is_secret_member(name, value, parent or {}):
            findings = merge_findings([*findings, Finding(0, len(value), "secret")])
        return self._replace_findings(value, findings)

    def format_mask(self, secret: str, kind: str) -> str:
        """Return the replacement for `secret`."""
        return f"[masked:{kind}]"

    def _replace_findings(
        self, text: str, findings: Sequence[Finding], *, preserve_lines: bool = False
    ) -> str:
        if not findings:
            return text
        parts: list[str] = []
        offset = 0
        for start, end, kind in findings:
            mask = self.format_mask(text[start:end], kind)
            if preserve_lines:
                mask = re.sub(r"[^\r\n]+", mask, text[start:end])
            parts += text[offset:start], mask
            offset = end
        return "".join((*parts, text[offset:]))

    def _run_detectors(self, text: str) -> list[Finding]:
        lowercase_text = _to_ascii_lowercase(text)
        indexes = [each for keyword, each in self._keyword_index if keyword in lowercase_text]
        if not indexes:
            return []
        detectors = (self._detectors[index] for index in sorted(set().union(*indexes)))
        return list(_iter_findings(detectors, text, lowercase_text))

    def _mask_key(self, key: str) -> str:
        return self.mask_text(key) if len(key) >= MIN_KEY_LENGTH else key


def _build_keyword_index(detectors: Sequence[Detector]) -> list[tuple[str, list[int]]]:
    """Return each keyword with the indexes of the detectors that it activates."""
    indexes: dict[str, list[int]] = {}
    for index, detector in enumerate(detectors):
        for keyword in detector.keywords:
            indexes.setdefault(keyword, []).append(index)
    return list(indexes.items())


def _to_ascii_lowercase(text: str) -> str:
    """Return `text` with "?" for non-ASCII characters, as `str.lower` can change the length."""
    return text.lower() if text.isascii() else text.encode("ascii", "replace").lower().decode()


def _iter_findings(
    detectors: Iterable[Detector], text: str, lowercase_text: str
) -> Iterator[Finding]:
    for detector in detectors:
        for start, end in detector.find_spans(text, lowercase_text):
            if not _overlaps_mask(text, start, end):
                yield Finding(start, end, detector.kind)


def _overlaps_mask(text: str, start: int, end: int) -> bool:
    masks = MASK_PATTERN.finditer(text, max(0, start - 32), end + 32)
    return any(mask.start() < end and start < mask.end() for mask in masks)


def merge_findings(findings: Sequence[Finding]) -> list[Finding]:
    """Unite overlapping ranges. A union has the kind of its member that is first in `findings`."""
    merged: list[Finding] = []
    kind_index = 0
    for index, finding in sorted(enumerate(findings), key=lambda item: item[1].start):
        if merged and finding.start < merged[-1].end:
            kind_index = min(kind_index, index)
            end = max(merged[-1].end, finding.end)
            merged[-1] = Finding(merged[-1].start, end, findings[kind_index].kind)
        else:
            kind_index = index
            merged.append(finding)
    return merged


def _is_secret_member(name: str, value: str, parent: JsonObject) -> bool:
    """Return whether `value` is a secret by its key, or by the name in a name/value pair."""
    if name in ("value", "Value"):
        pair_names = (parent.get(key) for key in ("name", "Name", "key", "Key"))
        name = next((each for each in pair_names if isinstance(each, str)), name)
    if len(name) > _MAX_NAME_LENGTH or not (name_class := classify_name(name)):
        return False
    siblings = (f"{key}: {parent[key]}\n" for key in ("user", "username", "host") if key in parent)
    return not MASK_PATTERN.search(value) and is_secret_value(name_class, value, "".join(siblings))


def _iter_environment_secrets() -> Iterator[str]:
    for name, raw_value in os.environ.items():
        value = raw_value.strip()
        is_key = name.endswith("_API_KEY") or (classify_name(name) and is_long_random(value))
        if is_key and not is_placeholder(value):
            yield value
