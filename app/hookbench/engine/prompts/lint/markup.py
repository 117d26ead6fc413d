"""Checks of message XML: malformed markup, invalid messages and non-portable constructs."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from hookbench.engine.prompts.chat_markup import (
    ENTITY_REFERENCE,
    INVALID_XML_CHARACTER,
    MESSAGE_TAG,
    PART_TAGS,
    ROLES,
    decode_outside_text,
    iter_top_level_parts,
)
from hookbench.engine.prompts.config import DEFAULT_FORMAT, format_suggestion
from hookbench.engine.prompts.diagnostics import Diagnostic, RuleId, Severity
from hookbench.engine.prompts.elements import Element, MalformedXmlError, parse_elements
from hookbench.engine.prompts.lint.context import (
    DOTNET_RUNTIME,
    PYTHON_RUNTIME,
    LintContext,
    TemplateSource,
)

_SINGLE_MESSAGE_NOTE = "The whole prompt would be sent as one user message."
_COMMENT_WARNING = f"{PYTHON_RUNTIME} removes comments. Hookbench sends them."
_CDATA_WARNING = f"{DOTNET_RUNTIME} sends the CDATA delimiters unless they start the message."


def check_markup(context: LintContext) -> Iterator[Diagnostic]:
    template = context.template
    text = context.masked_text
    if not MESSAGE_TAG.search(text):
        yield from _check_plain_prompt(template, text)
        return
    # The other formats have conditionals, so their rendered XML may still be well-formed.
    severity: Severity = "error" if context.template_format == DEFAULT_FORMAT else "warning"
    if match := INVALID_XML_CHARACTER.search(text):
        message = f"Message XML cannot contain U+{ord(match[0]):04X}. {_SINGLE_MESSAGE_NOTE}"
        yield template.report_span(*match.span(), "malformed-xml", message, severity)
        return
    try:
        root = parse_elements(text.encode())
    except MalformedXmlError as error:
        end = min(error.offset + 1, len(text))
        message = f"The message XML is malformed: {error}. {_SINGLE_MESSAGE_NOTE}"
        yield template.report_span(max(end - 1, 0), end, "malformed-xml", message, severity)
        return
    yield from _MessageChecker(context, text).check_messages(root)


def _check_plain_prompt(template: TemplateSource, text: str) -> Iterator[Diagnostic]:
    """Check a prompt with no messages, which Semantic Kernel for Python still parses as XML."""
    message = "A <message> without a role is sent as text."
    yield from template.report_matches("(?i)<message>", "invalid-message", message, text)
    message = f"{PYTHON_RUNTIME} decodes this reference."
    yield from template.report_matches(ENTITY_REFERENCE.pattern, "portability", message, text)
    if "<" in text:
        with suppress(MalformedXmlError):
            tags = parse_elements(text.encode()).children
            yield from template.report_matches("<!--", "portability", _COMMENT_WARNING, text)
            if tags and (prefix := text[: tags[0].start]).strip() and prefix[-1].isspace():
                message = f"{PYTHON_RUNTIME} drops the whitespace before the first tag."
                start, end = tags[0].start, tags[0].inner_start
                yield template.report_span(start, end, "portability", message)


@dataclass(frozen=True, slots=True)
class _MessageChecker:
    context: LintContext
    text: str
    """The context's `masked_text`."""

    def check_messages(self, root: Element) -> Iterator[Diagnostic]:
        parts = list(iter_top_level_parts(root))
        if not (messages := [part for part in parts if isinstance(part, Element)]):
            warning = f"There is no top-level <message>. {_SINGLE_MESSAGE_NOTE}"
            yield from self.context.template.report_matches(
                MESSAGE_TAG.pattern, "invalid-message", warning, self.text
            )
            return
        for part in parts:
            if isinstance(part, Element):
                yield from self._check_role(part)
                yield from self._check_content(part)
            elif self._has_text(part):
                warning = f"{DOTNET_RUNTIME} drops text outside a <message>."
                yield self._report_part(part, "portability", warning)
        for child in root.children:
            if child.tag == "chat_history":
                warning = f"{DOTNET_RUNTIME} does not support <chat_history>."
                yield self._report_part(child, "portability", warning)
        outside_text = "".join(self.text[part] for part in parts if isinstance(part, slice))
        roles = [message.attributes.get("role") for message in messages]
        if roles == ["system"] and not decode_outside_text(outside_text.encode()):
            warning = f"{PYTHON_RUNTIME} sends a lone system message with the role user."
            yield self._report_part(messages[0], "portability", warning)

    def _has_text(self, part: slice) -> bool:
        """Return whether `part`, which is outside all messages, renders as text.

        Code there does not count if it may be a loop, or a trusted value that contains messages.
        """
        config = self.context.function.config
        text = decode_outside_text(self.text[part].encode())
        has_trust = config.trusts_results or any(variable.trusted for variable in config.inputs)
        if has_trust or self.context.template_format != DEFAULT_FORMAT:
            return bool(re.search(r"[^\s_]", text))
        return bool(text)

    def _check_role(self, message: Element) -> Iterator[Diagnostic]:
        role = message.attributes.get("role", "").strip()
        if "__" in role:  # Masked code: the role is known only at render time.
            return
        if role.lower() not in ROLES:
            description = f'the role "{role}"' if role else "no role"
            hint = format_suggestion(role, ROLES) or f" Use one of: {', '.join(ROLES)}."
            error = f"This message has {description}.{hint}"
            yield self._report_part(message, "invalid-message", error, "error")
        elif message.name != message.tag or role != role.lower():
            warning = f"{PYTHON_RUNTIME} needs the tag and the role in lower case."
            yield self._report_part(message, "portability", warning)

    def _check_content(self, message: Element) -> Iterator[Diagnostic]:
        parts = message.split_content(PART_TAGS)
        for part in parts:
            if isinstance(part, Element):
                yield from self._check_part(part)
            elif len(parts) > 1 and decode_outside_text(self.text[part].encode()):
                warning = f"{DOTNET_RUNTIME} drops text beside parts. Put it in a <text>."
                yield self._report_part(part, "portability", warning)
        for child in message.children:
            if child.tag == "message":
                warning = "A <message> inside another is sent as text."
                yield self._report_part(child, "invalid-message", warning)
        content = self.text[message.inner]
        text_start = len(content) - len(content.lstrip()) if len(parts) == 1 else len(content)
        for delimiter, warning, search_start in (
            ("<!--", _COMMENT_WARNING, 0),
            ("<![CDATA[", _CDATA_WARNING, text_start + 1),
        ):
            if (offset := content.find(delimiter, search_start)) >= 0:
                start = message.inner_start + offset
                span = slice(start, start + len(delimiter))
                yield self._report_part(span, "portability", warning)

    def _check_part(self, part: Element) -> Iterator[Diagnostic]:
        content = self.text[part.inner].strip()
        if part.tag not in ("text", "image"):
            error = f"<{part.tag}> is not supported, only text and images."
            yield self._report_part(part, "invalid-message", error, "error")
        elif part.tag == "text" or content.startswith(("data:", "__", "<![CDATA[")):
            return
        elif content.lower().startswith(("http://", "https://")):
            warning = f"{PYTHON_RUNTIME} reads an image's URL only from the attribute uri."
            yield self._report_part(part, "portability", warning)
        elif content:
            error = "<image> needs an http(s) or data:image/… URL."
            yield self._report_part(part, "invalid-message", error, "error")
        elif "uri" in part.attributes:
            warning = f"{DOTNET_RUNTIME} reads an image's URL only from the element's content."
            yield self._report_part(part, "portability", warning)

    def _report_part(
        self, part: Element | slice, rule: RuleId, message: str, severity: Severity = "warning"
    ) -> Diagnostic:
        """Build a diagnostic at an element's start tag, or at a slice without its padding."""
        if isinstance(part, Element):
            start, end = part.start, part.inner_start
        else:
            text = self.text[part].lstrip()
            start = part.stop - len(text)
            end = start + len(text.rstrip())
        return self.context.template.report_span(start, end, rule, message, severity)
