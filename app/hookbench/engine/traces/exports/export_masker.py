"""Masking of exported text, which also covers other occurrences of each detected secret."""

import re
from typing import override

from hookbench.engine.utils.json_values import Json, JsonObject
from hookbench.engine.utils.masking import Finding, Masker, merge_findings

_WORD = re.compile(r"\w+")
_MIN_RECURRING_LENGTH = 6
_MIN_TITLE_FRAGMENT_LENGTH = 3


class ExportMasker(Masker):
    """Collects secrets until `finish_collection`, and then also masks them without their names.

    Its mask differs from the journal's, because the model received the clear text.
    """

    def __init__(self) -> None:
        super().__init__()
        self.collected_secrets: set[str] = set()
        self._secrets_by_word: dict[str, list[str]] = {}

    def finish_collection(self) -> None:
        """Index the secrets by their longest word. A plain word is masked only after its name."""
        for secret in self.collected_secrets:
            is_plain = re.fullmatch(r"[a-z_ -]+|[A-Z][a-z]+|[A-Z_]+|\d+", secret)
            if len(secret) >= _MIN_RECURRING_LENGTH and not is_plain:
                word = max(_WORD.findall(secret), key=len, default="")
                self._secrets_by_word.setdefault(word, []).append(secret)

    def mask_title(self, title: str) -> str:
        """Mask `title`, a message whose line breaks are removed and whose end may be truncated."""
        findings = self.find_secrets(title)
        stem = title.removesuffix("…")
        for secret in self.collected_secrets:
            matches = re.finditer(re.escape(secret), title) if secret in title else ()
            findings += (Finding(*match.span(), "secret") for match in matches)
            if stem != title:
                findings += (
                    Finding(len(stem) - length, len(stem), "secret")
                    for length in range(_MIN_TITLE_FRAGMENT_LENGTH, min(len(secret), len(stem) + 1))
                    if stem.endswith(secret[:length])
                )
        return self._replace_findings(title, merge_findings(findings))

    @override
    def find_secrets(self, text: str, path: str = "") -> list[Finding]:
        findings = super().find_secrets(text, path)
        if not self._secrets_by_word:
            return findings
        for word in _WORD.finditer(text):
            for secret in self._secrets_by_word.get(word[0], ()):
                start = word.start() - secret.index(word[0])
                if start >= 0 and text.startswith(secret, start):
                    findings.append(Finding(start, start + len(secret), "secret"))
        return merge_findings(findings)

    @override
    def mask_value(self, value: Json, name: str = "", parent: JsonObject | None = None) -> Json:
        if isinstance(value, str) and parent:
            if name == "image" and value.startswith("data:"):
                return value
            # An attachment is `{name, text}`, and a file tool's arguments are `{path, ...}`.
            path = parent.get("name" if name == "text" else "path")
            if isinstance(path, str) and name != "path":
                value = self._replace_findings(value, self.find_secrets(value, path))
        return super().mask_value(value, name, parent)

    @override
    def format_mask(self, secret: str, kind: str) -> str:
        self.collected_secrets.add(secret)
        return f"[masked-in-export:{kind}]"
