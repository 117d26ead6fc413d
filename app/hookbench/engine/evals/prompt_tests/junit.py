"""JUnit XML reports of prompt tests."""

import re
from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from hookbench.engine.evals.prompt_tests.results import CaseResult
from hookbench.engine.prompts.diagnostics import Diagnostic

_INVALID_XML_CHARACTER = re.compile(
    "[^\t\n\r\x20-\x7e\xa0-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]"
)
_MAX_TEXT_LENGTH = 100_000
"""In characters. Common XML parsers reject a text node larger than 10 MB."""
_FAILURE_TAGS = {"failed": "failure", "error": "error", "blocked": "error"}
_SKIP_MESSAGES = {"cancelled": "The run was stopped.", "skipped": "The case needs a model."}


def build_junit_report(
    results: Sequence[CaseResult], diagnostics: Sequence[Diagnostic] = ()
) -> bytes:
    """Return a report with one suite per function, and an errored test per diagnostic."""
    root = Element("testsuites", name="hookbench")
    suites: dict[str, Element] = {}

    def add_case(suite: str, name: str, seconds: float = 0) -> Element:
        if suite not in suites:
            suites[suite] = _add_element(root, "testsuite", name=suite)
        return _add_element(
            suites[suite], "testcase", classname=suite, name=name, time=f"{seconds:.3f}"
        )

    for result in results:
        name = f"{result.case.name} [{result.model}]" if result.model else result.case.name
        case = add_case(result.function.full_name, name, result.duration_seconds)
        if tag := _FAILURE_TAGS.get(result.status):
            message = result.failures[0]
            if result.run_count > 1:
                message = f"{result.pass_count} of {result.run_count} runs passed. {message}"
            _add_element(case, tag, "\n".join(result.failures), message=message)
        elif result.status in _SKIP_MESSAGES:
            _add_element(case, "skipped", message=_SKIP_MESSAGES[result.status])
        if replies := [attempt.reply for attempt in result.attempts if attempt.reply]:
            _add_element(case, "system-out", "\n\n---\n\n".join(replies))
    for diagnostic in diagnostics:
        _add_element(
            add_case("files", str(diagnostic.path)),
            "error",
            str(diagnostic),
            message=diagnostic.message,
        )
    for group in (root, *suites.values()):
        counts = {"tests": "testcase", "failures": "failure", "errors": "error"}
        for key, tag in (counts if group is root else counts | {"skipped": "skipped"}).items():
            group.set(key, str(len(group.findall(f".//{tag}"))))
        seconds = sum(float(case.attrib["time"]) for case in group.iter("testcase"))
        group.set("time", f"{seconds:.3f}")
    indent(root)
    return bytes(tostring(root, "utf-8", xml_declaration=True)) + b"\n"


def _add_element(parent: Element, tag: str, text: str = "", /, **attributes: str) -> Element:
    child = SubElement(
        parent, tag, {key: _sanitize_text(value) for key, value in attributes.items()}
    )
    child.text = _sanitize_text(text) or None
    return child


def _sanitize_text(text: str) -> str:
    """Truncate `text`, and write characters that XML forbids as code point escapes."""
    if len(text) > _MAX_TEXT_LENGTH:
        omitted_count = len(text) - _MAX_TEXT_LENGTH
        text = f"{text[:_MAX_TEXT_LENGTH]}\n[{omitted_count:,} more characters are left out]"
    return _INVALID_XML_CHARACTER.sub(lambda match: f"\\u{ord(match[0]):04x}", text)
