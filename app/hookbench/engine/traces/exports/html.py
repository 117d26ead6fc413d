"""A trace as one self-contained HTML page, with no scripts or external resources."""

import json
from collections.abc import Iterator
from html import escape
from string.templatelib import Template

from hookbench.engine.home import RESOURCES
from hookbench.engine.hooks.approvals import readable
from hookbench.engine.journal.entries import (
    EndEntry,
    Entry,
    MessageEntry,
    NoteEntry,
    SessionEntry,
    StepEntry,
    TurnEntry,
)
from hookbench.engine.journal.requests import MessageRange, RequestPart, get_request_parts
from hookbench.engine.journal.step_tree import StepTree
from hookbench.engine.messages import Message
from hookbench.engine.traces.formatting import (
    describe_masking,
    describe_step,
    escape_terminal_characters,
    get_verdict_label,
)
from hookbench.engine.traces.queries.stored_trace import StoredTrace
from hookbench.engine.utils.json_values import Json, JsonObject, as_text
from hookbench.engine.version import __version__

_BADGE_STYLES = frozendict(
    {
        **dict.fromkeys(("allowed", "approved", "granted", "edited", "completed"), ("✓", "good")),
        **dict.fromkeys(("masked", "changed"), ("✎", "accent")),
        **dict.fromkeys(("denied", "blocked", "error"), ("✕", "bad")),
        **dict.fromkeys(("stopped", "cancelled"), ("■", "muted")),
    }
)
"""The icon and CSS class of each label."""
_REPEATED_PREVIEW_LENGTH = 200
_IMAGE_PLACEHOLDER = "Image omitted. The signed JSONL export contains it."


class _Markup(str):
    """HTML that `_render_template` inserts without escaping."""

    __slots__ = ()


def _render_template(template: Template) -> _Markup:
    """Return `template` as HTML. Every interpolated value but a `_Markup` is escaped."""
    return _Markup(
        "".join([part if isinstance(part, str) else _escape_value(part.value) for part in template])
    )


def _escape_value(value: object) -> str:
    if isinstance(value, _Markup):
        return value
    if isinstance(value, list):
        return "".join(map(_escape_value, value))
    return escape(escape_terminal_characters(str(value)))


def iter_html_lines(trace: StoredTrace) -> Iterator[str]:
    yield _render_page_header(trace)
    renderer = _EntryRenderer(trace)
    yield from filter(None, map(renderer.render_entry, trace.iter_entries()))
    yield _render_template(t"""</section>
<footer>Exported by Hookbench {__version__}. Times are UTC. This report is not signed: use the
signed JSONL export as evidence.</footer>
</body>
</html>""")


def _render_page_header(trace: StoredTrace) -> _Markup:
    title = trace.title or "Untitled"
    style = _Markup((RESOURCES / "trace.css").read_text("utf-8"))
    subtitle = f"Conversation {trace.conversation_id}"
    if trace.turn:
        subtitle += f", turn {trace.turn}"
    if trace.imported_frame:
        subtitle += " (imported)"
    return _render_template(t"""<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<style>
{style}</style>
</head>
<body>
<header><h1>{title}</h1><p>{subtitle}</p></header>
<section>""")


class _EntryRenderer:
    def __init__(self, trace: StoredTrace) -> None:
        self._trace = trace
        self._step_tree = StepTree()
        self._last_message_id: str | None = None

    def render_entry(self, entry: Entry) -> str:
        """Return the HTML of `entry`, or "" if the report omits it."""
        match entry:
            case SessionEntry():
                return self._render_session(entry)
            case TurnEntry():
                self._step_tree = StepTree()
                subtitle = f"{entry.model} · {entry.time:%Y-%m-%d %H:%M:%S}"
                return _render_template(
                    t"</section><section><h2>Turn {entry.turn} <small>{subtitle}</small></h2>"
                )
            case StepEntry() if not entry.is_partial or entry.record.verdict.decision == "deny":
                return self._render_step(entry)
            case MessageEntry():
                return self._render_message(entry)
            case NoteEntry():
                return _render_template(t'<p class="note">{entry.text}</p>')
            case EndEntry():
                badge = _render_badge(entry.outcome)
                return _render_template(
                    t'<p class="end">{badge} {entry.error_message}</p></section><section>'
                )
        return ""

    def _render_session(self, entry: SessionEntry) -> _Markup:
        policy = self._trace.get_body(entry.policy_hash)
        tools = self._trace.get_body(entry.tools_hash)
        fields = {
            "Session id": entry.session_id,
            "Workspace": entry.workspace,
            "Tools": ", ".join(tool["name"] for tool in tools if tool["offered"]),
            "Policy": _render_code(json.dumps(policy, indent=2, ensure_ascii=False)),
        }
        if entry.side_call:
            subject = f"{entry.side_call} generation"
        else:
            subject = f"policy {as_text(policy.get('id', '(no id)'))}"
        return _render_row(entry, "session", subject, _Markup("<span></span>"), fields)

    def _render_step(self, step: StepEntry) -> _Markup:
        depth = self._step_tree.add_step(step).depth
        content = self._trace.get_body(step.content_hash)
        fields = describe_step(step) | {
            "Content": "" if content is None else _render_code(readable(content)),
            "Changes": self._render_changes(step),
            "Request": self._render_request(step),
        }
        badge = _render_badge(get_verdict_label(step))
        return _render_row(step, "↳ " * depth + step.point, step.subject, badge, fields)

    def _is_repeated(self, digest: str, step: StepEntry) -> bool:
        """Return whether an earlier step showed the body. Repeats would make the page quadratic."""
        return self._trace.turn is None and digest not in step.new_body_hashes

    def _render_changes(self, step: StepEntry) -> str:
        if not step.changes_hash:
            return ""
        if step.has_request and self._is_repeated(step.changes_hash, step):
            return "Same as in an earlier request"
        changes = [_render_change(change) for change in self._trace.get_body(step.changes_hash)]
        return _render_template(t"{changes}")

    def _render_request(self, step: StepEntry) -> str:
        if not step.has_request:
            return ""
        blocks: list[_Markup] = []

        def get_prefix(digest: str) -> Json:
            if not self._is_repeated(digest, step):
                return self._trace.get_body(digest)
            blocks.append(_Markup("<p>Starts with the same messages as an earlier request</p>"))
            return []

        for part in get_request_parts(step, get_prefix):
            blocks.append(self._render_request_part(part, step))
        return _render_template(t"{blocks}")

    def _render_request_part(self, part: RequestPart, step: StepEntry) -> _Markup:
        if isinstance(part, MessageRange):
            if self._trace.turn is not None:  # The page lacks the messages of earlier turns.
                return _Markup("<p>Conversation history</p>")
            return _render_template(
                t'<p>Conversation history, <a href="#m-{part.first_id}">first</a> '
                t'to <a href="#m-{part.last_id}">last</a></p>'
            )
        text = part.load_message(self._trace.get_body).full_text
        if len(text) > _REPEATED_PREVIEW_LENGTH and self._is_repeated(part.content_hash, step):
            text = f"{text[:_REPEATED_PREVIEW_LENGTH]}… (shown in full at its first occurrence)"
        return _render_code(f"[{part.role}]\n{text}")

    def _render_message(self, entry: MessageEntry) -> _Markup:
        message = entry.load_message(self._trace.get_body)
        starts_branch = self._last_message_id not in (None, message.parent)
        self._last_message_id = message.id
        if not (body := _render_message_body(message)):
            return _render_template(t'<span id="m-{message.id}"></span>')
        heading = t"{message.call.name if message.call else message.role.capitalize()}"
        if message.status != "ok":
            # A message is `blocked` when its step was denied. Use the step's term for both.
            label = "denied" if message.status == "blocked" else message.status
            heading += t" {_render_badge(label)}"
        if message.masked_count:
            heading += t"<small>{describe_masking(message.masked_count)}</small>"
        if starts_branch and message.parent:
            link = t'<a href="#m-{message.parent}">an earlier message</a>'
            heading += t"<small>new branch, after {_render_template(link)}</small>"
        elif starts_branch:
            heading += t"<small>new branch, from the start</small>"
        return _render_template(
            t'<article class="{message.role}" id="m-{message.id}">'
            t"<h3>{_render_template(heading)}</h3>{body}</article>"
        )


def _render_message_body(message: Message) -> list[_Markup]:
    if message.call:
        return [_render_code(readable(message.call.args)), _render_code(message.content)]
    sections = [("Reasoning", message.reasoning)] if message.reasoning else []
    for attachment in message.attachments:
        text = _IMAGE_PLACEHOLDER if attachment.image else attachment.text
        sections.append((attachment.name, text))
    blocks = [
        _render_template(t"<details><summary>{name}</summary>{_render_code(text)}</details>")
        for name, text in sections
    ]
    if message.content:
        blocks.append(_render_template(t'<div class="text">{message.content}</div>'))
    return blocks


def _render_change(change: JsonObject) -> _Markup:
    content = t"{change['path']}"
    if "before" in change:
        content += t"<del>- {change['before']}</del>"
    if "after" in change:
        content += t"<ins>+ {change['after']}</ins>"
    return _render_template(t"<pre>" + content + t"</pre>")


def _render_row(
    entry: Entry, title: str, subject: str, badge: _Markup, fields: dict[str, str]
) -> _Markup:
    """Return a one-line summary of `entry` that expands to its non-empty `fields`."""
    items = [
        _render_template(t"<dt>{name}</dt><dd>{value}</dd>")
        for name, value in fields.items()
        if value
    ]
    return _render_template(
        t'<details class="step" id="e-{entry.seq}"><summary>{badge}<code>{title}</code>'
        t'<span class="subject">{subject}</span><span class="time">{entry.timestamp[11:23]}</span>'
        t"</summary><dl>{items}</dl></details>"
    )


def _render_badge(label: str) -> _Markup:
    icon, css_class = _BADGE_STYLES.get(label, ("!", "warn"))
    return _render_template(t'<span class="mark {css_class}">{icon} {label}</span>')


def _render_code(text: str) -> _Markup:
    return _render_template(t"<pre>\n{text}</pre>")  # Browsers drop a newline after <pre>.
